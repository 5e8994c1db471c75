//! Handlers together with tasks: waits, forks, cancellation and variables.

use std::hint::black_box;
use std::time::Duration;

use marline::effect::{self, Handler, Next, perform, provide};
use marline::sync::{Event, WaitGroup};
use marline::task::{self, shield, timeout};

use super::{Ask, Pause, fail, past_pause, to_end};
use crate::common::{each_pool, panic_message, with_pool, with_scheduler};
use crate::support::{AMPLE, BRIEF, Counter, Flag, OnDrop, below, cancel_self, forever, in_task, until_parked};

marline::task_var! {
    static INNER: u32;
    static OUTER: u32;
}

#[test]
fn tasks_that_wait_under_handlers_never_see_each_others() {
    each_pool(|_| {
        let all_inside = &WaitGroup::new(8);
        marline::scope(|tasks| {
            for own in 0..8 {
                let body = move || {
                    all_inside.done();
                    all_inside.wait();
                    let (left, right) = marline::join(|| 1, || 2);
                    let mut sum = left + right;
                    for _ in 0..4 {
                        perform(Pause);
                        marline::yield_now();
                        sum += perform(Ask);
                    }
                    sum
                };
                let handled = move || {
                    effect::scope(|s| {
                        Handler::new()
                            .on(|_, (), Pause, rest| {
                                marline::yield_now();
                                Next::Resume((), rest.reply(()))
                            })
                            .run((), s.start(body))
                    })
                };
                tasks.spawn(move || assert_eq!(provide(|Ask| own, handled), 4 * own + 3));
            }
        });
    });
}

#[test]
fn a_cancelled_task_unwinds_its_running_and_its_suspended_computations() {
    each_pool(|scheduler| {
        let unwound = Counter::new();
        marline::scope(|tasks| {
            let task = tasks.spawn(|| {
                effect::scope(|s| {
                    let _suspended = past_pause(s.start(|| {
                        let _witness = unwound.bump_on_drop();
                        perform(Pause);
                    }));
                    let waiting = s.start(|| {
                        let _witness = unwound.bump_on_drop();
                        forever();
                    });
                    Handler::new().on_panic(|(), _| Next::Answer(())).run((), waiting)
                })
            });
            until_parked(scheduler, 1);
            task.cancel();
            assert!(task.join().unwrap_err().is_cancelled());
        });
        assert_eq!(unwound.get(), 2);
    });
}

#[test]
fn a_timeout_around_a_later_step_wakes_a_computation_that_has_waited_before() {
    with_pool(1, |_| {
        effect::scope(|s| {
            let wait_twice = || {
                // The sleep is a wait under test.
                marline::sleep(Duration::from_micros(1));
                perform(Pause);
                forever();
            };
            for body in [s.start(wait_twice), s.start(move || INNER.bind(0, wait_twice))] {
                let rest = timeout(AMPLE, || past_pause(body)).unwrap();
                assert!(timeout(BRIEF, || to_end(rest)).is_err());
            }
        })
    });
}

#[test]
fn a_computation_is_cancelled_only_while_its_step_is() {
    with_pool(1, |_| {
        let seen = in_task(|| {
            effect::scope(|s| {
                let look = || {
                    let is_cancelled = task::is_cancelled();
                    perform(Pause);
                    is_cancelled
                };
                let body = s.start(move || INNER.bind(0, || [look(), look(), look()]));
                cancel_self();
                let body = shield(|| past_pause(body));
                let body = past_pause(body);
                to_end(shield(|| past_pause(body)))
            })
        });
        assert_eq!(seen.unwrap(), [false, true, false]);
    });
}

#[test]
fn a_step_alone_is_no_cancellation_point() {
    effect::scope(|s| {
        let body = || {
            perform(Pause);
            1
        };
        assert_eq!(timeout(Duration::ZERO, || to_end(past_pause(s.start(body)))), Ok(1));
    });
}

#[test]
fn shields_and_timeouts_suspend_with_their_computation() {
    with_pool(1, |_| {
        effect::scope(|s| {
            let expired = past_pause(s.start(|| {
                timeout(Duration::ZERO, || {
                    perform(Pause);
                    forever();
                })
            }));
            assert!(!task::is_cancelled());
            assert!(to_end(expired).is_err());

            let shielded = s.start(|| {
                shield(|| {
                    perform(Pause);
                    task::is_cancelled()
                })
            });
            let seen = timeout(Duration::ZERO, || assert!(!to_end(past_pause(shielded)) && task::is_cancelled()));
            assert!(seen.is_err());
        })
    });
}

#[test]
fn variables_are_those_bound_inside_and_then_those_around_the_step() {
    each_pool(|_| {
        let look = || {
            let both = || (INNER.get(), OUTER.get());
            assert_eq!(marline::spawn(both).join().unwrap(), both());
            assert_eq!(marline::join(both, || OUTER.bind(9, both)), (both(), (INNER.get(), Some(9))));
            let seen = both();
            perform(Pause);
            seen
        };
        effect::scope(|s| {
            let body = s.start(move || INNER.bind(1, || [look(), look(), look()]));
            let body = OUTER.bind(2, || INNER.bind(7, || past_pause(body)));
            assert_eq!((INNER.get(), OUTER.get()), (None, None));
            let body = OUTER.bind(3, || past_pause(body));
            assert_eq!(to_end(past_pause(body)), [(Some(1), Some(2)), (Some(1), Some(3)), (Some(1), None)]);
        })
    });
}

#[test]
fn children_run_on_while_their_computation_moves_between_steps() {
    each_pool(|_| {
        let (stop, rounds) = (Flag::default(), Counter::new());
        let child = || {
            while !stop.is_set() {
                // Each cancellation sends every task's next check up the whole tree.
                assert!(timeout(Duration::ZERO, task::checkpoint).is_err());
                marline::yield_now();
            }
            rounds.bump();
        };
        effect::scope(|s| {
            let open_scope = || {
                marline::scope(|tasks| {
                    (0..3).for_each(|_| drop(tasks.spawn(child)));
                    for _ in 0..100 {
                        marline::yield_now();
                        perform(Pause);
                    }
                    stop.set();
                })
            };
            let inner = move || effect::scope(|s| drop(s.start(open_scope).step::<Ask>()));
            let mut body = s.start(inner);
            for _ in 0..100 {
                body = timeout(Duration::MAX, || past_pause(body)).unwrap();
                // Overwrites the frame that the step was taken in.
                below(4096, || black_box(()));
            }
            to_end(body);
        });
        assert_eq!(rounds.get(), 3);
    });
}

/// Leaves a child waiting, pauses twice, and waits for the child.
fn with_waiting_child(go: &Event, ended: &Counter) {
    marline::scope(|tasks| {
        tasks.spawn(|| {
            let _witness = ended.bump_on_drop();
            go.wait();
        });
        perform(Pause);
        perform(Pause);
    })
}

#[test]
fn dropping_a_continuation_cancels_its_children_and_waits_for_them() {
    each_pool(|scheduler| {
        let (never, ended) = (Event::manual(), Counter::new());
        effect::scope(|s| {
            let rest = past_pause(s.start(|| with_waiting_child(&never, &ended)));
            until_parked(scheduler, 1);
            drop(rest);
            assert_eq!(ended.get(), 1);
        });
    });
}

#[test]
fn a_timeout_around_a_step_reaches_children_that_already_wait() {
    each_pool(|scheduler| {
        for limit in [Duration::ZERO, BRIEF] {
            let (never, ended) = (Event::manual(), Counter::new());
            effect::scope(|s| {
                let rest = past_pause(past_pause(s.start(|| with_waiting_child(&never, &ended))));
                until_parked(scheduler, 1);
                assert!(timeout(limit, || to_end(rest)).is_err());
                assert_eq!(ended.get(), 1);
            });
        }
    });
}

#[test]
fn work_that_an_earlier_step_cancelled_never_passes_for_complete() {
    with_pool(1, |scheduler| {
        let (never, ended) = (Event::manual(), Counter::new());
        effect::scope(|s| {
            let rest = past_pause(s.start(|| with_waiting_child(&never, &ended)));
            until_parked(scheduler, 1);
            let mut kept = None;
            assert!(timeout(Duration::ZERO, || kept = Some(past_pause(rest))).is_err());
            assert!(panic_message(|| to_end(kept.unwrap())).contains("work is incomplete"));
        });
    });
}

#[test]
fn a_neighbour_that_waits_in_a_panic_does_not_stop_an_operation() {
    with_pool(0, |scheduler| {
        let go = Event::manual();
        marline::scope(|tasks| {
            let neighbour = tasks.spawn(|| {
                let _waits = OnDrop::new(|| go.wait());
                fail("neighbour");
            });
            until_parked(scheduler, 1);
            let sum: u32 = effect::scope(|s| s.generate(|out| (1..100).for_each(|n| out.emit(n))).take(3).sum());
            go.signal();
            assert!(neighbour.join().is_err_and(|error| error.is_panic()));
            assert_eq!(sum, 6);
        });
    });
}

#[test]
fn a_step_from_another_task_is_a_panic_and_the_scope_still_unwinds() {
    with_scheduler(1, |scheduler| {
        let unwound = Counter::new();
        effect::scope(|s| {
            let rest = past_pause(s.start(|| {
                let _witness = unwound.bump_on_drop();
                perform(Pause);
            }));
            let text = scheduler.enter(|| panic_message(|| to_end(rest)));
            assert!(text.contains("outside the task that opened"), "{text}");
            assert_eq!(unwound.get(), 0);
        });
        assert_eq!(unwound.get(), 1);
    });
}

#[test]
fn a_shield_around_every_step_keeps_the_children_safe_between_the_steps() {
    with_pool(1, |_| {
        let (go, finished) = (Event::manual(), Counter::new());
        let body = || {
            marline::scope(|tasks| {
                tasks.spawn(|| {
                    go.wait();
                    finished.bump();
                });
                perform(Pause);
                go.signal();
            })
        };
        let outcome = in_task(|| {
            effect::scope(|s| {
                shield(|| {
                    let rest = past_pause(s.start(body));
                    cancel_self();
                    marline::yield_now();
                    to_end(rest)
                })
            })
        });
        assert!(outcome.is_ok());
        assert_eq!(finished.get(), 1);
    });
}
