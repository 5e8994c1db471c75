//! The end of a scope, whose owner frees the latch and reads the children's results as soon as its wait returns.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::panic::Location;

use crate::base::Defer;
use crate::context::Region;
use crate::harness::{Data, as_fiber, check, check_outcomes, race};
use crate::shim::Arc;
use crate::wait::{Latch, Reason};
use crate::wake::Mailbox;

struct Scope {
    /// Dropped in place, so that loom can still report an access that comes too late.
    latch: std::cell::UnsafeCell<ManuallyDrop<Latch>>,
    results: [Data; 2],
}

impl Scope {
    fn new() -> Scope {
        Scope { latch: ManuallyDrop::new(Latch::new()).into(), results: [Data::new(0), Data::new(0)] }
    }

    fn latch(&self) -> *mut Latch {
        self.latch.get().cast()
    }

    fn add(&self) {
        // SAFETY: the caller is the owner or an unfinished child.
        unsafe { (*self.latch()).add() };
    }

    fn run_child(&self, index: usize) {
        self.results[index].set(1);
        // SAFETY: each child is counted, by `add` or in the tally, and run once.
        unsafe { Latch::count_down(self.latch(), 1) };
    }

    fn end(&self, tally: isize) {
        self.end_with(tally, None::<(_, fn())>);
    }

    /// The calls of `TaskGroup::wait`.
    fn end_with<G>(&self, tally: isize, on_cancel: Option<(&Region, impl FnOnce() -> G)>) {
        // SAFETY: the owner calls this once, and does not use the latch afterwards. Nothing else waits in the region.
        unsafe {
            if !(*self.latch()).is_done(tally) {
                (*self.latch()).wait(tally, (Reason::Scope, Location::caller()), on_cancel);
            }
            self.latch().drop_in_place();
        }
        assert_eq!(self.results.each_ref().map(Data::get), [1, 1]);
    }
}

#[test]
fn a_thread_waits_for_two_stolen_children() {
    check(5, || {
        let scope = Scope::new();
        race(|| scope.end(2), &[&|| scope.run_child(0), &|| scope.run_child(1)]);
    });
}

#[test]
fn a_fiber_waits_for_a_tallied_child_and_an_added_one() {
    check(3, || {
        let scope = Scope::new();
        scope.add();
        let owner = || as_fiber(&Arc::new(Mailbox::new(false)), || scope.end(1));
        race(owner, &[&|| scope.run_child(0), &|| scope.run_child(1)]);
    });
}

#[test]
fn a_stolen_child_spawns_another() {
    check(5, || {
        let scope = Scope::new();
        let child = || {
            scope.add();
            race(|| scope.run_child(0), &[&|| scope.run_child(1)]);
        };
        race(|| scope.end(1), &[&child]);
    });
}

/// A child that was added elsewhere and ends at home takes the tally below zero.
#[test]
fn the_tally_may_be_negative() {
    check(5, || {
        let scope = Scope::new();
        (0..2).for_each(|_| scope.add());
        let owner = || {
            scope.results[0].set(1);
            scope.end(-1);
        };
        race(owner, &[&|| scope.run_child(1)]);
    });
}

/// The cancellation only interrupts the wait, which must go on until the child has let go of the latch.
#[test]
fn a_cancellation_races_with_the_last_child() {
    fn model() -> bool {
        let (scope, children, was_called) = (Scope::new(), Region::cancel_root(), Cell::new(false));
        scope.results[0].set(1);
        let on_cancel = || {
            assert!(children.is_cancelled_directly());
            was_called.set(true);
            Defer(|| assert_eq!(scope.results[1].get(), 1, "the closure's result was dropped before the end"))
        };
        race(|| scope.end_with(1, Some((&children, on_cancel))), &[&|| scope.run_child(1), &|| children.cancel()]);
        was_called.get()
    }
    check_outcomes(2, [false, true], model);
    check_outcomes(2, [false, true], || as_fiber(&Arc::new(Mailbox::new(false)), model));
}

/// One child stays queued until the closure has it swept, so a cancellation that is missed shows as a deadlock.
#[test]
fn a_cancellation_reaches_an_owner_whose_child_needs_a_sweep() {
    check(3, || {
        let (scope, children) = (Scope::new(), Region::cancel_root());
        let owner = || scope.end_with(2, Some((&children, || scope.run_child(0))));
        race(owner, &[&|| scope.run_child(1), &|| children.cancel()]);
    });
}
