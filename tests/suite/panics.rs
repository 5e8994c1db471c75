//! A panic reaches whoever joins its task, and harms nothing else.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use marline::sync::{Event, Mutex, WaitGroup};

use crate::common::{each_pool, each_scheduler, in_child, message, panic_message, with_pool};
use crate::support::*;

#[test]
fn a_panic_reaches_the_joiner() {
    each_pool(|_| {
        let task = marline::spawn(|| {
            marline::yield_now();
            panic!("out of {}", "cheese")
        });
        let error = task.join().unwrap_err();
        assert!(error.is_panic() && !error.is_cancelled());
        assert_eq!(message(error.into_panic()), "out of cheese");
    });
}

#[test]
fn panicking_tasks_take_down_no_worker_and_lose_no_other_task() {
    each_pool(|scheduler| {
        let ran = Arc::new(Counter::new());
        for n in 0..600 {
            let ran = Arc::clone(&ran);
            marline::spawn(move || if n % 2 == 0 { throw(n) } else { ran.bump() });
        }
        scheduler.wait_for_all();
        assert_eq!(ran.get(), 300);

        let started = Counter::new();
        let meet = || {
            started.bump();
            hold_thread_until(|| started.get() == scheduler.workers());
        };
        marline::scope(|s| (0..scheduler.workers()).for_each(|_| _ = s.spawn(meet)));
    });
}

#[test]
fn a_detached_result_or_payload_that_panics_when_dropped_harms_nothing() {
    each_pool(|scheduler| {
        let gate = Arc::new(Event::manual());
        let (first, second) = (Arc::clone(&gate), Arc::clone(&gate));
        marline::spawn(move || {
            first.wait();
            OnDrop::new(|| throw("from a result"))
        });
        marline::spawn(move || {
            second.wait();
            throw(OnDrop::new(|| throw("from a payload")))
        });
        gate.signal();
        scheduler.wait_for_all();
        assert_eq!(marline::spawn(|| 7).join().unwrap(), 7);
    });
}

#[test]
fn a_detached_panic_reaches_the_panic_hook() {
    let exit = in_child(|| with_pool(1, |_| drop(marline::spawn(|| panic!("nobody joins this")))));
    exit.assert_finished();
    assert!(exit.stderr.contains("nobody joins this"), "{}", exit.stderr);
}

#[test]
fn a_panic_in_the_main_task_leaves_through_enter_and_the_scheduler_stays_usable() {
    each_scheduler(|scheduler| {
        assert_eq!(panic_message(|| scheduler.enter(|| throw("main"))), "main");
        assert_eq!(scheduler.enter(|| marline::spawn(|| 7).join().unwrap()), 7);
    });
}

#[test]
fn a_joined_childs_panic_goes_to_that_join_and_not_through_the_scope() {
    each_pool(|_| {
        let error = marline::scope(|s| s.spawn(|| throw("child")).join().unwrap_err());
        assert_eq!(message(error.into_panic()), "child");
    });
}

#[test]
fn an_unjoined_childs_panic_leaves_through_the_scope_after_its_siblings_have_ended() {
    each_pool(|_| {
        let ended = Counter::new();
        let message = panic_message(|| {
            marline::scope(|s| {
                for _ in 0..20 {
                    let witness = ended.bump_on_drop();
                    s.spawn(move || {
                        // The sleep stands for slow work, which must be waited for.
                        marline::sleep(BRIEF);
                        drop(witness);
                    });
                }
                s.spawn(|| throw("child"));
            })
        });
        assert_eq!((&*message, ended.get()), ("child", 20));
    });
}

#[test]
fn a_panic_in_the_body_leaves_the_scope_only_after_its_children_have_ended() {
    each_pool(|_| {
        let (started, ended) = (WaitGroup::new(20), Counter::new());
        let child = || {
            let _witness = OnDrop::new(|| {
                // The sleep stands for slow work, which must be waited for.
                marline::sleep(BRIEF);
                ended.bump();
            });
            started.done();
            // Only a destructor that runs by unwinding is safe from the cancellation.
            marline::sleep(AMPLE);
        };
        let message = panic_message(|| {
            marline::scope(|s| {
                (0..20).for_each(|_| _ = s.spawn(child));
                started.wait();
                throw("body")
            })
        });
        assert_eq!((&*message, ended.get()), ("body", 20));
    });
}

#[test]
fn a_panic_on_one_side_of_a_join_leaves_only_after_the_other_has_ended() {
    each_pool(|_| {
        for swapped in [false, true] {
            let (started, ended) = (Event::manual(), Counter::new());
            let failing = || {
                started.wait();
                throw("side")
            };
            let other = || {
                let _witness = ended.bump_on_drop();
                started.signal();
                // The sleep stands for slow work, which must be waited for.
                marline::sleep(BRIEF);
            };
            let message = match swapped {
                false => panic_message(|| marline::join::<_, _, (), ()>(failing, other)),
                true => panic_message(|| marline::join::<_, _, (), ()>(other, failing)),
            };
            assert_eq!((&*message, ended.get()), ("side", 1));
        }
    });
}

#[test]
fn a_destructor_waits_during_a_panic_while_neighbours_run_and_panic() {
    each_pool(|_| {
        let unwinding = Arc::new(WaitGroup::new(40));
        let spawn_one = |n: usize| {
            let unwinding = Arc::clone(&unwinding);
            marline::spawn(move || {
                let _waits = OnDrop::new(|| {
                    unwinding.done();
                    unwinding.wait();
                    marline::yield_now();
                });
                // Only a few go through the hook, which is slow when it prints a backtrace.
                if n.is_multiple_of(10) { panic::panic_any(n) } else { throw(n) }
            })
        };
        let tasks: Vec<_> = (0..40).map(spawn_one).collect();
        for (n, task) in tasks.into_iter().enumerate() {
            assert_eq!(task.join().unwrap_err().into_panic().downcast_ref(), Some(&n));
        }
    });
}

#[test]
fn a_destructor_may_fork_and_join_during_a_panic() {
    each_pool(|_| {
        let ran = Counter::new();
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            let _forks = OnDrop::new(|| {
                marline::scope(|s| {
                    for _ in 0..10 {
                        s.spawn(|| {
                            marline::yield_now();
                            ran.bump();
                        });
                    }
                });
                marline::join(|| ran.bump(), || ran.bump());
            });
            throw("first")
        }));
        assert_eq!((&*message(outcome.unwrap_err()), ran.get()), ("first", 12));
    });
}

#[test]
fn a_panic_releases_a_lock_and_a_wait_group_and_poisons_nothing() {
    each_pool(|_| {
        let (value, group) = (Mutex::new(0), WaitGroup::new(0));
        marline::scope(|s| {
            let member = group.guard();
            let task = s.spawn(|| {
                let (_member, mut value) = (member, value.lock());
                *value = 1;
                throw("holder")
            });
            group.wait();
            assert_eq!(*value.lock(), 1);
            assert!(task.join().unwrap_err().is_panic());
        });
    });
}
