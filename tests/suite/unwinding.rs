//! `thread::panicking` is true of the stack that is unwinding, and of no other that shares its thread.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::thread::panicking;

use marline::task::{self, spawn_local, timeout, with_stack};
use marline::{effect, fiber, join, scope, sleep};

use crate::common::{each_pool, watchdog};
use crate::support::*;

/// Calls `f` from a destructor while a panic unwinds.
pub fn while_unwinding<R>(f: impl FnOnce() -> R) -> R {
    let mut result = None;
    let unwind = AssertUnwindSafe(|| {
        let _call = OnDrop::new(|| result = Some(f()));
        throw("unwinding")
    });
    assert!(panic::catch_unwind(unwind).is_err() && result.is_some());
    result.unwrap()
}

/// Whether the calling task is panicking after a wait in a destructor, and whether a neighbour was during that wait.
pub fn who_is_panicking() -> (bool, bool) {
    while_unwinding(|| {
        let neighbour = spawn_local(panicking).join().unwrap();
        (panicking(), neighbour)
    })
}

fn everywhere(test: fn()) {
    watchdog(test);
    each_pool(|_| {
        test();
        in_task(test).unwrap();
    });
}

#[test]
fn a_neighbour_is_not_panicking_however_many_panics_wait() {
    each_pool(|_| {
        assert_eq!(who_is_panicking(), (true, false));
        assert_eq!(while_unwinding(|| while_unwinding(who_is_panicking)), (true, false));
        let many = Vec::from_iter((0..100).map(|_| spawn_local(who_is_panicking)));
        assert!(many.into_iter().all(|task| task.join().unwrap() == (true, false)));
        assert!(!panicking());
    });
}

#[test]
fn a_closure_that_is_simply_called_is_panicking_and_other_tasks_and_stacks_are_not() {
    everywhere(|| {
        while_unwinding(|| {
            assert_eq!(timeout(AMPLE, panicking), Ok(true));
            assert!(task::shield(panicking) && task::isolate(panicking) && with_stack(8 * MIB, panicking));
            assert!(scope(|_| panicking()) && fiber::scope(|_| panicking()));

            let (child, other_fiber) = (Flag::default(), Cell::new(true));
            scope(|s| _ = s.spawn(|| panicking().then(|| child.set())));
            fiber::scope(|s| s.spawn(|| other_fiber.set(panicking())).switch_to());
            let generator = effect::scope(|s| s.generate(|out| out.emit(panicking())).next());
            assert_eq!((child.is_set(), other_fiber.get(), generator), (false, false, Some(false)));
            assert_eq!(join(panicking, panicking), (false, false));
            assert!(panicking());
        });
    });
}

#[test]
fn a_timeout_in_a_destructor_expires_but_does_not_cut_short_the_destructors_inside_it() {
    everywhere(|| {
        let finished = Counter::new();
        let flush = || {
            let _inner = OnDrop::new(|| {
                // The sleep is a wait under test.
                sleep(BRIEF / 10);
                assert!(timeout(BRIEF / 10, forever).is_err());
                finished.bump();
            });
            forever();
        };
        assert!(while_unwinding(|| timeout(BRIEF / 10, flush)).is_err());
        assert_eq!((finished.get(), panicking()), (1, false));
    });
}

#[test]
fn a_neighbour_times_out_after_a_catch_and_finishes_its_clean_up_after_resume_unwind() {
    each_pool(|_| {
        let flushed = Rc::new(Cell::new(false));
        let flag = Rc::clone(&flushed);
        let neighbour = move || {
            let after_catch = || {
                assert!(panic::catch_unwind(|| throw("caught")).is_err());
                forever();
            };
            assert!(timeout(BRIEF / 10, after_catch).is_err());
            timeout(BRIEF / 10, || {
                // The sleep is a wait under test.
                let _flush = OnDrop::new(|| (sleep(BRIEF), flag.set(true)).1);
                throw("resumed")
            })
        };
        assert!(while_unwinding(|| spawn_local(neighbour).join()).unwrap_err().is_panic() && flushed.get());
    });
}

#[test]
fn a_kept_exit_is_not_taken_for_that_of_a_later_region() {
    each_pool(|_| {
        let mut payload = None;
        let keep = || payload = panic::catch_unwind(|| task::exit()).err();
        in_task(keep).unwrap();
        let rethrown = in_task(|| timeout(AMPLE, || panic::resume_unwind(payload.unwrap())));
        assert!(rethrown.unwrap_err().is_cancelled());
    });
}
