//! While one task waits as it unwinds, each of its neighbours must still be cancelled, and never while it is unwinding
//! itself.

use std::panic::{self, AssertUnwindSafe};

use marline::sync::Event;
use marline::task::{checkpoint, shield, timeout};

use crate::common::{in_child, with_pool};
use crate::support::*;

/// Runs its argument inside a construct that catches whatever unwinds there.
type Construct = fn(&(dyn Fn() + Sync));

const CONSTRUCTS: [Construct; 5] = [
    |body| _ = marline::join(body, || ()),
    |body| marline::parallel::for_each(0..2, |item| (item == 0).then(body).unwrap_or_default()),
    |body| marline::scope(|_| body()),
    |body| _ = timeout(AMPLE * 2, body),
    |body| marline::fiber::scope(|_| body()),
];

/// Ends the calling task, and parks it in mid-unwinding until it `may_end`.
fn unwind_until(is_unwinding: &Event, may_end: &Event) {
    let _guard = OnDrop::new(|| {
        is_unwinding.signal();
        may_end.wait();
    });
    marline::task::exit()
}

/// Runs `task` on one worker, cancelled, and signals its argument once a neighbour is parked in mid-unwinding.
fn beside_an_unwinding_neighbour(task: impl FnOnce(&Event) + Send) {
    with_pool(1, |_| {
        let (is_unwinding, may_end) = (Event::manual(), Event::manual());
        marline::scope(|s| {
            let task = s.spawn(|| {
                s.spawn(|| unwind_until(&is_unwinding, &may_end));
                cancel_self();
                task(&is_unwinding);
            });
            let outcome = task.join();
            may_end.signal();
            assert!(outcome.unwrap_err().is_cancelled());
        });
    });
}

#[test]
fn a_cancellation_that_is_caught_and_resumed_after_a_wait_lets_destructors_wait() {
    let exit = in_child(|| {
        beside_an_unwinding_neighbour(|neighbour| {
            // The sleep is a wait under test.
            let _guard = OnDrop::new(|| marline::sleep(BRIEF));
            let payload = panic::catch_unwind(checkpoint).unwrap_err();
            shield(|| neighbour.wait());
            panic::resume_unwind(payload)
        });
    });
    exit.assert_finished();
}

#[test]
fn a_cancellation_that_is_caught_after_a_destructor_waited_is_thrown_again() {
    beside_an_unwinding_neighbour(|neighbour| {
        drop(panic::catch_unwind(AssertUnwindSafe(|| {
            let _guard = OnDrop::new(|| neighbour.wait());
            checkpoint();
        })));
        checkpoint();
    });
}

#[test]
fn a_panic_that_one_task_caught_does_not_keep_the_next_from_being_cancelled() {
    beside_an_unwinding_neighbour(|neighbour| {
        shield(|| {
            neighbour.wait();
            marline::scope(|s| _ = s.spawn(|| panic::catch_unwind(|| panic!("caught at once")).is_err()));
        });
        checkpoint();
    });
}

#[test]
fn a_panic_caught_inside_a_cancelled_scope_or_join_does_not_let_it_pass_for_complete() {
    fn catch() {
        assert!(panic::catch_unwind(|| panic!("caught")).is_err());
    }
    let constructs: [fn(); 2] = [|| marline::scope(|_| catch()), || _ = marline::join(catch, || ())];
    for construct in constructs {
        beside_an_unwinding_neighbour(|neighbour| {
            shield(|| neighbour.wait());
            construct();
            unreachable!("cancelled work passed for complete");
        });
    }
}

/// Parks a task that has caught its own panic beside a neighbour in mid-unwinding. `victim` is given that code to run.
/// The task's handle is cancelled, if at all, before or after the neighbour has finished.
fn assert_cancelled_after_catching(victim: fn(&dyn Fn()), cancels_first: Option<bool>) {
    with_pool(1, |_| {
        let [is_unwinding, may_end, has_caught] = [(); 3].map(|()| Event::manual());
        let was_left = Flag::default();
        let catch_and_wait = || {
            assert!(panic::catch_unwind(|| panic!("caught")).is_err());
            has_caught.signal();
            // Only a cancellation ends this sleep.
            marline::sleep(AMPLE);
            was_left.set();
        };
        marline::scope(|s| {
            let neighbour = s.spawn(|| unwind_until(&is_unwinding, &may_end));
            is_unwinding.wait();
            let task = s.spawn(|| victim(&catch_and_wait));
            has_caught.wait();
            if cancels_first == Some(true) {
                task.cancel();
            }
            // The only worker starts this once the task has parked, and has acted on a cancellation if it can.
            s.spawn(marline::yield_now).join().unwrap();
            if cancels_first.is_none() {
                // This only gives the shorter of the victims' timeouts the time to pass. Either order must work.
                marline::sleep(BRIEF);
            }
            may_end.signal();
            assert!(neighbour.join().is_err());
            if cancels_first == Some(false) {
                task.cancel();
            }
            assert_eq!(task.join().is_err_and(|error| error.is_cancelled()), cancels_first.is_some());
        });
        assert!(!was_left.is_set(), "the task waited out its time");
    });
}

#[test]
fn a_task_that_caught_a_panic_beside_an_unwinding_neighbour_is_cancelled_once_that_has_finished() {
    for cancels_first in [true, false] {
        assert_cancelled_after_catching(|body| body(), Some(cancels_first));
        assert_cancelled_after_catching(|body| marline::scope(|_| body()), Some(cancels_first));
        assert_cancelled_after_catching(|body| _ = timeout(AMPLE * 2, body), Some(cancels_first));
    }
}

#[test]
fn a_task_that_caught_a_panic_beside_an_unwinding_neighbour_times_out_once_that_has_finished() {
    assert_cancelled_after_catching(|body| assert!(timeout(BRIEF / 5, body).is_err()), None);
    assert_cancelled_after_catching(|body| assert!(timeout(BRIEF * 5, body).is_err()), None);
}

#[test]
fn a_cancellation_that_leaves_a_construct_is_not_thrown_again_in_a_destructor() {
    let exit = in_child(|| CONSTRUCTS.into_iter().for_each(cancel_inside_after_the_doubt_is_over));
    exit.assert_finished();
}

/// A task enters `construct` while it only seems to be unwinding, because it has caught a panic beside a neighbour.
/// That neighbour finishes, another begins to unwind, and then the task is cancelled.
fn cancel_inside_after_the_doubt_is_over(construct: Construct) {
    with_pool(1, |_| {
        let [first_unwinds, first_may_end, second_unwinds, second_may_end, is_inside] =
            [(); 5].map(|()| Event::manual());
        let has_cleaned_up = Flag::default();
        marline::scope(|s| {
            let first = s.spawn(|| unwind_until(&first_unwinds, &first_may_end));
            first_unwinds.wait();
            let task = s.spawn(|| {
                assert!(panic::catch_unwind(|| panic!("caught")).is_err());
                let _guard = OnDrop::new(|| {
                    checkpoint();
                    has_cleaned_up.set();
                });
                construct(&|| {
                    is_inside.signal();
                    forever();
                });
            });
            is_inside.wait();
            first_may_end.signal();
            assert!(first.join().is_err());
            s.spawn(|| unwind_until(&second_unwinds, &second_may_end));
            second_unwinds.wait();
            task.cancel();
            assert!(task.join().unwrap_err().is_cancelled());
            second_may_end.signal();
        });
        assert!(has_cleaned_up.is_set());
    });
}

#[test]
fn a_throw_that_is_caught_inside_a_destructor_does_not_end_the_unwinding_around_it() {
    use marline::task::exit;
    let throws: [fn(); 4] =
        [|| exit(), || _ = marline::join(|| exit(), || ()), || marline::scope(|_| exit()), || panic!("caught")];
    let exit = in_child(|| {
        for throw in throws {
            beside_an_unwinding_neighbour(|neighbour| {
                shield(|| neighbour.wait());
                let _guard = OnDrop::new(|| {
                    assert!(panic::catch_unwind(throw).is_err());
                    checkpoint();
                });
                checkpoint();
            });
        }
    });
    exit.assert_finished();
}

#[test]
fn a_cancellation_that_is_held_during_a_clean_up_and_then_resumed_lets_destructors_wait() {
    let check = |clean_up: &(dyn Fn() + Sync)| {
        for is_neighbour_first in [false, true] {
            with_pool(1, |_| hold_and_resume(is_neighbour_first, clean_up));
        }
    };
    let exit = in_child(|| {
        CONSTRUCTS.iter().for_each(|construct| check(&|| shield(|| construct(&|| ()))));
        check(&|| assert!(shield(|| timeout(BRIEF, forever)).is_err()));
        // A second cancellation is thrown only if no neighbour is unwinding yet.
        with_pool(1, |_| hold_and_resume(false, &|| assert!(panic::catch_unwind(checkpoint).is_err())));
    });
    exit.assert_finished();
}

/// A task catches its cancellation, cleans up, and throws the cancellation again beside an unwinding neighbour.
fn hold_and_resume(is_neighbour_first: bool, clean_up: &(dyn Fn() + Sync)) {
    let (is_unwinding, may_end, has_waited) = (Event::manual(), Event::manual(), Flag::default());
    marline::scope(|s| {
        let start_neighbour = || {
            s.spawn(|| unwind_until(&is_unwinding, &may_end));
            shield(|| is_unwinding.wait());
        };
        let has_waited = &has_waited;
        let task = s.spawn(move || {
            let _guard = OnDrop::new(|| {
                // The sleep is a wait under test.
                marline::sleep(BRIEF / 10);
                has_waited.set();
            });
            cancel_self();
            let payload = panic::catch_unwind(checkpoint).unwrap_err();
            is_neighbour_first.then(start_neighbour);
            clean_up();
            (!is_neighbour_first).then(start_neighbour);
            panic::resume_unwind(payload)
        });
        assert!(task.join().unwrap_err().is_cancelled());
        may_end.signal();
    });
    assert!(has_waited.is_set());
}

#[test]
fn a_cancellation_that_is_caught_inside_a_construct_and_resumed_outside_lets_destructors_wait() {
    let exit = in_child(|| {
        for construct in CONSTRUCTS {
            beside_an_unwinding_neighbour(|neighbour| {
                // The sleep is a wait under test.
                let (_guard, payload) = (OnDrop::new(|| marline::sleep(BRIEF / 10)), std::sync::Mutex::new(None));
                shield(|| {
                    neighbour.wait();
                    construct(&|| *payload.lock().unwrap() = panic::catch_unwind(|| marline::task::exit()).err());
                });
                panic::resume_unwind(payload.into_inner().unwrap().unwrap())
            });
        }
    });
    exit.assert_finished();
}

#[test]
fn a_cancellation_that_is_held_does_not_let_a_cancelled_scope_join_or_loop_pass_for_complete() {
    for construct in &CONSTRUCTS[..3] {
        with_pool(1, |_| {
            let (is_unwinding, may_end, held) = (Event::manual(), Event::manual(), std::sync::Mutex::new(None));
            marline::scope(|s| {
                let task = s.spawn(|| {
                    construct(&|| {
                        cancel_self();
                        *held.lock().unwrap() = panic::catch_unwind(checkpoint).err();
                        s.spawn(|| unwind_until(&is_unwinding, &may_end));
                        shield(|| is_unwinding.wait());
                    });
                });
                let outcome = task.join();
                may_end.signal();
                assert!(outcome.is_err_and(|error| error.is_cancelled()), "cancelled work passed for complete");
            });
        });
    }
}

#[test]
fn a_child_that_runs_in_place_does_not_inherit_what_its_parent_has_caught() {
    let catches: [fn() -> Box<dyn std::any::Any + Send>; 2] = [
        || panic::catch_unwind(|| marline::task::exit()).unwrap_err(),
        || panic::catch_unwind(|| panic!("caught")).unwrap_err(),
    ];
    for catch in catches {
        with_pool(1, |_| {
            let (is_unwinding, may_end, was_left) = (Event::manual(), Event::manual(), Flag::default());
            marline::scope(|outer| {
                let child = || {
                    outer.spawn(|| unwind_until(&is_unwinding, &may_end));
                    cancel_self();
                    // This thread is not panicking yet, and is by the time of the checkpoint.
                    shield(|| is_unwinding.wait());
                    checkpoint();
                    was_left.set();
                };
                let parent = outer.spawn(move || {
                    let _held = catch();
                    shield(|| marline::scope(|s| _ = s.spawn(child)));
                });
                _ = parent.join();
                may_end.signal();
            });
            assert!(!was_left.is_set(), "the child ran past its cancellation");
        });
    }
}

#[test]
fn a_construct_that_never_waits_again_is_cancelled_once_the_neighbour_has_caught_its_own_throw() {
    for construct in CONSTRUCTS {
        with_pool(1, |_| {
            let [is_unwinding, may_end, has_caught] = [(); 3].map(|()| Event::manual());
            let was_left = Flag::default();
            marline::scope(|s| {
                s.spawn(|| {
                    let _caught = panic::catch_unwind(AssertUnwindSafe(|| unwind_until(&is_unwinding, &may_end)));
                    has_caught.signal();
                });
                is_unwinding.wait();
                let task = s.spawn(|| {
                    assert!(panic::catch_unwind(|| panic!("caught")).is_err());
                    construct(&|| {
                        may_end.signal();
                        shield(|| has_caught.wait());
                        cancel_self();
                        checkpoint();
                        was_left.set();
                    });
                });
                _ = task.join();
            });
            assert!(!was_left.is_set(), "the task ran past its cancellation");
        });
    }
}

#[test]
fn a_neighbour_whose_throw_went_unseen_only_delays_a_cancellation() {
    let direct: Construct = |body| body();
    for construct in CONSTRUCTS.into_iter().chain([direct]) {
        with_pool(1, |_| {
            let [first_unwinds, first_may_end, second_unwinds, second_may_end, is_inside] =
                [(); 5].map(|()| Event::manual());
            let was_left = Flag::default();
            marline::scope(|s| {
                let first = s.spawn(|| unwind_until(&first_unwinds, &first_may_end));
                first_unwinds.wait();
                let second = s.spawn(|| {
                    let _guard = OnDrop::new(|| {
                        second_unwinds.signal();
                        shield(|| second_may_end.wait());
                    });
                    throw("no hook sees this")
                });
                second_unwinds.wait();
                first_may_end.signal();
                assert!(first.join().is_err());
                let task = s.spawn(|| {
                    construct(&|| {
                        is_inside.signal();
                        // Only a cancellation ends this sleep.
                        marline::sleep(AMPLE / 10);
                        was_left.set();
                    })
                });
                is_inside.wait();
                task.cancel();
                second_may_end.signal();
                assert!(second.join().is_err());
                _ = task.join();
            });
            assert!(!was_left.is_set(), "the task waited out its time");
        });
    }
}

#[test]
fn cancel_all_does_not_reach_a_scope_in_the_destructor_of_a_main_task() {
    let exit = in_child(|| {
        with_pool(0, |scheduler| {
            let (is_unwinding, may_end, has_run) = (Event::manual(), Event::manual(), Flag::default());
            let witness = marline::spawn(forever);
            let clean_up = || {
                std::thread::scope(|threads| {
                    let canceller = threads.spawn(|| scheduler.cancel_all());
                    until(|| witness.is_finished());
                    marline::scope(|s| _ = s.spawn(|| has_run.set()));
                    may_end.signal();
                    until(|| canceller.is_finished());
                })
            };
            _ = panic::catch_unwind(AssertUnwindSafe(|| {
                marline::scope(|s| {
                    s.spawn(|| unwind_until(&is_unwinding, &may_end));
                    is_unwinding.wait();
                    let _guard = OnDrop::new(clean_up);
                    panic!("the main task fails")
                })
            }));
            assert!(has_run.is_set());
        });
    });
    exit.assert_finished();
}
