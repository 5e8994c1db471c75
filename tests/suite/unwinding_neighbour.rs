//! While one task waits as it unwinds, `thread::panicking` is true for every task of its thread. Each of the others must
//! still be cancelled, and never while it is unwinding itself.

use std::panic::{self, AssertUnwindSafe};

use marline::sync::Event;

use crate::common::{in_child, with_pool};
use crate::support::*;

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
                marline::task::current().unwrap().cancel();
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
            let _guard = OnDrop::new(|| marline::sleep(BRIEF));
            let payload = panic::catch_unwind(marline::task::checkpoint).unwrap_err();
            marline::task::shield(|| neighbour.wait());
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
            marline::task::checkpoint();
        })));
        marline::task::checkpoint();
    });
}

#[test]
fn a_panic_that_one_task_caught_does_not_keep_the_next_from_being_cancelled() {
    beside_an_unwinding_neighbour(|neighbour| {
        marline::task::shield(|| {
            neighbour.wait();
            marline::scope(|s| _ = s.spawn(|| panic::catch_unwind(|| panic!("caught at once")).is_err()));
        });
        marline::task::checkpoint();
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
            marline::task::shield(|| neighbour.wait());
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
            marline::sleep(BRIEF);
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
        assert_cancelled_after_catching(|body| _ = marline::task::timeout(AMPLE * 2, body), Some(cancels_first));
    }
}

#[test]
fn a_task_that_caught_a_panic_beside_an_unwinding_neighbour_times_out_once_that_has_finished() {
    assert_cancelled_after_catching(|body| assert!(marline::task::timeout(BRIEF / 5, body).is_err()), None);
    assert_cancelled_after_catching(|body| assert!(marline::task::timeout(BRIEF * 5, body).is_err()), None);
}

#[test]
fn a_cancellation_that_leaves_a_construct_is_not_thrown_again_in_a_destructor() {
    let constructs: [fn(&(dyn Fn() + Sync)); 4] = [
        |body| _ = marline::join(body, || ()),
        |body| marline::parallel::for_each(0..2, |item| (item == 0).then(body).unwrap_or_default()),
        |body| marline::scope(|_| body()),
        |body| _ = marline::task::timeout(AMPLE, body),
    ];
    let exit = in_child(|| {
        for construct in constructs {
            cancel_inside_after_the_doubt_is_over(construct);
        }
    });
    exit.assert_finished();
}

/// A task enters `construct` while it only seems to be unwinding, because it has caught a panic beside a neighbour.
/// That neighbour finishes, another begins to unwind, and then the task is cancelled.
fn cancel_inside_after_the_doubt_is_over(construct: fn(&(dyn Fn() + Sync))) {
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
                    marline::task::checkpoint();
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
                marline::task::shield(|| neighbour.wait());
                let _guard = OnDrop::new(|| {
                    assert!(panic::catch_unwind(throw).is_err());
                    marline::task::checkpoint();
                });
                marline::task::checkpoint();
            });
        }
    });
    exit.assert_finished();
}
