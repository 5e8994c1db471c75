//! A count of unfinished children, which their owner may free as soon as its wait returns.
//!
//! The owner holds a large share of the count, so no child can bring it to zero early. It gives that share up after
//! leaving its waiter; the child that reaches zero is then the only one left, and touches nothing after the wake.
//! Model: `models::latch`.

use std::ptr;

use super::park::{await_wake, new_waiter};
use super::{Reason, Site, Subject, Wait};
use crate::base::Id;
use crate::shim::SharedCell;
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::wake::{Outcome, Waiter};

const OWNER_SHARE: usize = usize::MAX / 2;

pub(crate) struct Latch {
    count: AtomicUsize,
    waiter: SharedCell<*const Waiter>,
}

// SAFETY: `waiter` is written before the owner's share is given up, and read only by whoever then reaches zero.
unsafe impl Sync for Latch {}

impl Latch {
    #[inline(always)]
    pub(crate) fn new() -> Latch {
        Latch { count: AtomicUsize::new(OWNER_SHARE), waiter: SharedCell::new(ptr::null()) }
    }

    /// Counts a child. Only the owner, before it waits, or an unfinished child may call this.
    #[inline(always)]
    pub(crate) fn add(&self) {
        self.count.fetch_add(1, Relaxed);
    }

    /// Counts some children, at least one, as finished.
    ///
    /// # Safety
    /// Each child is counted once. The latch may be gone before this returns, which is why `this` is no reference.
    #[inline(always)]
    pub(crate) unsafe fn count_down(this: *const Latch, children: usize) {
        // SAFETY: at zero the owner is waiting, and stays until this wakes it.
        unsafe {
            if (*this).count.fetch_sub(children, AcqRel) == children {
                let waiter = (*this).waiter.get();
                (*waiter).claim(Outcome::notified(0));
                Waiter::wake(waiter);
            }
        }
    }

    /// Whether no child is left, given the owner's tally as for [`Latch::wait`].
    #[inline(always)]
    pub(crate) fn is_done(&self, tally: isize) -> bool {
        self.count.load(Acquire).wrapping_add_signed(tally) == OWNER_SHARE
    }

    /// Waits for every child, with no timeout or cancellation. `tally` is what the owner has counted privately, to
    /// spare itself atomic operations: children that were not added here, less those that were not counted down here.
    ///
    /// # Safety
    /// Called at most once, by the owner.
    pub(crate) unsafe fn wait(&self, tally: isize, reason: Reason, site: Site) {
        let waiter = new_waiter();
        self.waiter.set(&waiter);
        let share = OWNER_SHARE.wrapping_add_signed(-tally);
        if self.count.fetch_sub(share, AcqRel) != share {
            let wait = Wait::uncancellable(reason).at(site).on(Subject::Work(Id::of(self)));
            // SAFETY: the waiter is new.
            unsafe { await_wake(&waiter, &wait) };
        }
    }
}
