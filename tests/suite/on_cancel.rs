//! A hook that runs when a cancellation comes, whatever the cancelled code is doing.

use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::mpsc;
use std::time::Duration;

use marline::sync::Event;
use marline::task::{self, is_cancellation, on_cancel, timeout};
use marline::{Scheduler, blocking, effect, scope};

use crate::common::{each_pool, panic_message, watchdog, with_pool};
use crate::support::*;

/// Blocks the thread until the hook runs, after calling `started`. Gives the name of the hook's thread.
fn block_until_cancelled(started: impl FnOnce()) -> String {
    let (sender, receiver) = mpsc::channel();
    let body = || {
        started();
        receiver.recv().unwrap()
    };
    on_cancel(move || sender.send(thread_name()).unwrap(), body)
}

#[test]
fn every_way_to_cancel_reaches_a_task_that_blocks_its_thread() {
    for way in ["handle", "scope", "timeout", "cancel_all"] {
        with_pool(1, |scheduler| {
            let (has_started, (name, names)) = (Flag::default(), mpsc::channel());
            let work = || name.send(block_until_cancelled(|| has_started.set())).unwrap();
            scope(|s| {
                let task = s.spawn(|| if way == "timeout" { assert!(timeout(BRIEF, work).is_err()) } else { work() });
                until(|| has_started.is_set());
                match way {
                    "handle" => task.cancel(),
                    "scope" => s.cancel(),
                    "cancel_all" => scheduler.cancel_all(),
                    _ => {}
                }
            });
            assert_eq!(names.try_recv().unwrap(), "marline-blocking", "{way}");
        });
    }
}

#[test]
fn it_works_on_a_plain_thread_and_for_code_that_is_cancelled_already() {
    watchdog(|| {
        for limit in [Duration::ZERO, BRIEF] {
            assert!(timeout(limit, || block_until_cancelled(|| ())).is_err());
        }
    });
}

#[test]
fn the_hook_is_dropped_unrun_without_a_cancellation_that_reaches_the_whole_body() {
    each_pool(|_| {
        let (runs, drops) = (Counter::new(), Counter::new());
        let hook = || {
            let (runs, dropped) = (&runs, drops.bump_on_drop());
            move || drop((runs.bump(), dropped))
        };
        assert!(on_cancel(hook(), || timeout(Duration::ZERO, forever).is_err()));
        assert_eq!(panic_message(|| on_cancel(hook(), || panic!("planned"))), "planned");
        assert_eq!(timeout(Duration::ZERO, || task::shield(|| on_cancel(hook(), || 7))), Ok(7));
        assert_eq!((runs.get(), drops.get()), (0, 3));
    });
}

#[test]
fn the_call_outlasts_a_hook_that_waits_and_passes_on_its_panic() {
    each_pool(|_| {
        let hook = || {
            // The sleep stands for slow work, which must be waited for.
            marline::sleep(BRIEF);
            panic!("planned");
        };
        assert_eq!(panic_message(|| timeout(BRIEF / 10, || on_cancel(hook, forever))), "planned");
    });
}

#[test]
fn a_body_that_has_seen_its_cancellation_has_had_its_hook_run() {
    with_pool(2, |_| {
        for round in 0..300 {
            let (has_run, mut has_seen) = (Flag::default(), false);
            let body = || {
                spin_for(Duration::from_micros(100));
                has_seen = task::is_cancelled();
            };
            let outcome = timeout(Duration::from_micros(round / 2), || on_cancel(|| has_run.set(), body));
            assert_eq!(outcome.is_err(), has_run.is_set());
            assert!(has_run.is_set() || !has_seen);
        }
    });
}

#[test]
fn the_hook_does_not_queue_behind_the_blocking_call_that_it_is_to_end() {
    let scheduler = Scheduler::builder().workers(1).max_blocking_threads(1).build().unwrap();
    let (has_started, (sender, receiver)) = (Flag::default(), mpsc::channel());
    let call = || {
        let has_started = &has_started;
        blocking(move || {
            has_started.set();
            receiver.recv()
        })
    };
    watchdog(|| {
        scheduler.enter(|| {
            scope(|s| {
                s.spawn(|| on_cancel(move || sender.send(()).unwrap(), call));
                until(|| has_started.is_set());
                s.cancel();
            })
        })
    });
}

#[test]
fn a_hook_can_block_spawn_and_nest_while_the_only_worker_and_the_pool_are_held() {
    let hooks: [fn(); 3] = [
        || blocking(|| ()),
        || scope(|s| s.spawn(|| marline::join(|| (), || ())).join().map(drop).unwrap()),
        || assert!(timeout(BRIEF, || block_until_cancelled(|| ())).is_err()),
    ];
    for (hook, is_pool_held) in hooks.into_iter().flat_map(|hook| [(hook, false), (hook, true)]) {
        let scheduler = Scheduler::builder().workers(1).max_blocking_threads(1).build().unwrap();
        let (has_started, (sender, receiver)) = (Flag::default(), mpsc::channel());
        let started = &has_started;
        let hold = move || {
            started.set();
            receiver.recv().unwrap()
        };
        let body = || if is_pool_held { task::isolate(|| blocking(hold)) } else { hold() };
        let release = move || {
            hook();
            sender.send(()).unwrap();
        };
        let guarded = || on_cancel(release, body);
        let cancel_it = || {
            scope(|s| {
                s.spawn(guarded);
                hold_thread_until(|| has_started.is_set());
                s.cancel();
            })
        };
        watchdog(|| scheduler.enter(cancel_it));
    }
}

#[test]
fn a_hook_keeps_its_variables_while_its_generator_is_stepped_under_others() {
    marline::task_var! { static STEP: usize; }
    with_pool(1, |_| {
        let (is_stepped, seen) = (Flag::default(), std::sync::OnceLock::new());
        let hook = || {
            hold_thread_until(|| is_stepped.is_set());
            seen.set(STEP.get()).unwrap();
        };
        effect::scope(|s| {
            let mut steps = s.generate(|out| {
                let body = || {
                    task::shield(|| {
                        out.emit(STEP.get());
                        is_stepped.set();
                        hold_thread_until(|| seen.get().is_some());
                        out.emit(STEP.get());
                    })
                };
                _ = timeout(Duration::ZERO, || on_cancel(hook, body));
            });
            assert_eq!([1, 2].map(|step| STEP.bind(step, || steps.next().unwrap())), [Some(1), Some(2)]);
        });
        assert_eq!(seen.get(), Some(&Some(1)));
    });
}

#[test]
fn a_hook_can_use_a_timeout_after_its_scheduler_has_shut_down() {
    for is_pool_started in [false, true] {
        let scheduler = Scheduler::builder().workers(1).build().unwrap();
        let (handle, has_run) = (scheduler.handle(), Flag::default());
        let hook = || {
            assert!(std::thread::current().name().is_some_and(|name| name.starts_with("marline")));
            assert!(timeout(BRIEF, forever).is_err());
            has_run.set();
        };
        let main_task = || {
            if is_pool_started {
                assert!(timeout(Duration::ZERO, || block_until_cancelled(|| ())).is_err());
            }
            let body = || {
                drop(scheduler);
                forever();
            };
            timeout(10 * BRIEF, || on_cancel(hook, body))
        };
        assert!(watchdog(|| handle.enter(main_task)).is_err() && has_run.is_set());
    }
}

#[test]
fn a_simulation_runs_the_hook_of_isolated_code() {
    let (scheduler, has_run) = (Scheduler::builder().simulate(1).build().unwrap(), Flag::default());
    let isolated = || task::isolate(|| timeout(AMPLE, || on_cancel(|| has_run.set(), forever)));
    assert!(watchdog(|| scheduler.enter(isolated)).is_err() && has_run.is_set());
}

#[test]
fn dropping_a_generator_runs_the_hook_around_its_emit() {
    each_pool(|_| {
        let runs = Counter::new();
        effect::scope(|s| {
            let mut items = s.generate(|out| on_cancel(|| _ = runs.bump(), || (0..9).for_each(|n| out.emit(n))));
            assert_eq!((items.nth(2), runs.get()), (Some(2), 0));
            drop(items);
            assert_eq!(runs.get(), 1);
        });
    });
}

#[test]
fn a_simulation_runs_the_hook_on_its_own_thread() {
    for seed in 0..10 {
        let (scheduler, has_run, own) =
            (Scheduler::builder().simulate(seed).build().unwrap(), Event::manual(), this_thread());
        let hook = || {
            assert_eq!(this_thread(), own);
            has_run.signal();
        };
        let guarded = || on_cancel(hook, || task::shield(|| has_run.wait()));
        assert!(watchdog(|| scheduler.enter(|| timeout(AMPLE, guarded))).is_err());
    }
}

#[test]
fn a_cancellation_is_told_from_a_panic_through_the_box_too() {
    let caught = || {
        let payload = catch_unwind(forever).unwrap_err();
        assert!(is_cancellation(&*payload) && is_cancellation(&payload));
    };
    assert!(timeout(Duration::ZERO, caught).is_err());
    let payload = catch_unwind(|| throw(7)).unwrap_err();
    assert!(!is_cancellation(&*payload) && !is_cancellation(&payload));
}

#[test]
fn a_simulated_call_outlasts_the_wake_of_a_slow_canceller() {
    /// Holds up the canceller, which spawns the first hook, before it has woken the waiter of the second.
    struct Slow(Arc<Flag>);
    impl marline::diagnostics::Observer for Slow {
        fn on_spawn(&self, _: &marline::diagnostics::TaskEvent<'_>) {
            if self.0.is_set() {
                spin_for(BRIEF);
            }
        }
    }
    #[inline(never)]
    fn overwrite_stack() {
        std::hint::black_box(&mut [0x41u8; 64 << 10]);
    }
    watchdog(|| {
        let (is_inside, hooks) = (Arc::new(Flag::default()), Arc::new(Counter::new()));
        let observer = Arc::new(Slow(Arc::clone(&is_inside)));
        let scheduler = marline::Scheduler::builder().simulate(1).observer(observer).build().unwrap();
        let (entered, count) = (Arc::clone(&is_inside), Arc::clone(&hooks));
        let handle = scheduler.spawn(move || {
            let hook = || _ = count.bump();
            let body = || {
                entered.set();
                hold_thread_until(task::is_cancelled);
            };
            task::isolate(|| task::on_cancel(hook, || task::on_cancel(hook, body)));
            overwrite_stack();
            spin_for(2 * BRIEF);
        });
        let target = handle.task();
        std::thread::scope(|threads| {
            threads.spawn(|| {
                until(|| is_inside.is_set());
                target.cancel();
            });
            handle.join().unwrap();
        });
        assert_eq!(hooks.get(), 2);
    });
}
