//! A count of unfinished children, which their owner may free as soon as its wait returns.
//!
//! The owner holds a large share of the count, so no child can bring it to zero early. It gives that share up when it
//! begins to wait. The child that then reaches zero is the only one left, and opens the latch.
//!
//! Model: `models::latch`.

use super::{Reason, Site, Subject, Wait, WaitQueue};
use crate::base::Id;
use crate::context::Region;
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed};

const OWNER_SHARE: usize = usize::MAX / 2;

pub(crate) struct Latch {
    count: AtomicUsize,
    is_open: WaitQueue<bool>,
}

impl Latch {
    pub(crate) fn new() -> Latch {
        Latch { count: AtomicUsize::new(OWNER_SHARE), is_open: WaitQueue::new(false) }
    }

    /// Counts a child. Only the owner, before it waits, or an unfinished child may call this.
    pub(crate) fn add(&self) {
        self.count.fetch_add(1, Relaxed);
    }

    /// Counts this many `children` as finished.
    ///
    /// # Safety
    /// Each child is counted once. The latch may be gone before this returns, which is why `this` is no reference.
    pub(crate) unsafe fn count_down(this: *const Latch, children: usize) {
        // SAFETY: the owner stays until these have been counted and, if they are the last, until it is open.
        unsafe {
            if (*this).count.fetch_sub(children, AcqRel) == children {
                // A call of `set` would still hold its reference to the latch after the unlock.
                let mut is_open = (*this).is_open.lock();
                *is_open = true;
                is_open.notify_all();
            }
        }
    }

    /// Whether no child is left, given the owner's tally as for [`Latch::wait`].
    pub(crate) fn is_done(&self, tally: isize) -> bool {
        self.count.load(Acquire).wrapping_add_signed(tally) == OWNER_SHARE
    }

    /// Waits for every child, with no timeout, and never unwinds. `tally` is what the owner has counted privately, to
    /// spare itself atomic operations: children that were not added here, less those that were not counted down here.
    ///
    /// If the region of `on_cancel` is cancelled meanwhile, this calls the closure, and keeps its result until the end.
    ///
    /// # Safety
    /// Called at most once, by the owner. No other wait is made directly in that region meanwhile.
    pub(crate) unsafe fn wait<G>(
        &self,
        tally: isize,
        (reason, site): (Reason, Site),
        on_cancel: Option<(&Region, impl FnOnce() -> G)>,
    ) {
        let share = OWNER_SHARE.wrapping_add_signed(-tally);
        if self.count.fetch_sub(share, AcqRel) == share {
            return;
        }
        let wait = Wait::uncancellable(reason).at(site).on(Subject::Work(Id::of(self)));
        let ((watched, on_cancel), is_open) = (on_cancel.unzip(), self.is_open.lock());
        // SAFETY: the closure does nothing, and the caller answers for the region.
        if !*is_open && unsafe { is_open.wait_releasing(|| (), 0, (&wait, watched), ()) }.is_err() {
            let _kept = on_cancel.map(|f| f());
            self.is_open.wait_until_set(&wait);
        }
    }
}
