//! A count of unfinished children, which their owner may free as soon as its wait returns.
//!
//! The owner holds a large share of the count, so no child can bring it to zero early. It gives that share up when it
//! begins to wait. The child that then reaches zero is the only one left, and opens the latch.
//!
//! Model: `models::latch`.

use std::ptr::NonNull;

use super::park::{new_waiter, park_in};
use super::{Reason, Site, Subject, Wait};
use crate::base::{Id, SpinLock};
use crate::context::Region;
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::wake::{Outcome, Waiter, WakeList};

const OWNER_SHARE: usize = usize::MAX / 2;

enum Gate {
    Closed,
    Awaited(NonNull<Waiter>),
    Open,
}

// SAFETY: any thread may claim and wake a waiter.
unsafe impl Send for Gate {}

pub(crate) struct Latch {
    count: AtomicUsize,
    gate: SpinLock<Gate>,
}

impl Latch {
    #[inline(always)]
    pub(crate) fn new() -> Latch {
        Latch { count: AtomicUsize::new(OWNER_SHARE), gate: SpinLock::new(Gate::Closed) }
    }

    /// Counts a child. Only the owner, before it waits, or an unfinished child may call this.
    #[inline(always)]
    pub(crate) fn add(&self) {
        self.count.fetch_add(1, Relaxed);
    }

    /// Counts this many `children` as finished.
    ///
    /// # Safety
    /// Each child is counted once. The latch may be gone before this returns, which is why `this` is no reference.
    #[inline(always)]
    pub(crate) unsafe fn count_down(this: *const Latch, children: usize) {
        // SAFETY: the owner stays until these have been counted and, if they are the last, until it is open.
        unsafe {
            if (*this).count.fetch_sub(children, AcqRel) == children {
                Latch::open(this);
            }
        }
    }

    /// # Safety
    /// The caller has brought the count to zero.
    #[inline(never)]
    unsafe fn open(this: *const Latch) {
        let wakes = WakeList::default();
        // SAFETY: the owner stays until it has been woken, or has seen the gate open under this lock.
        let mut gate = unsafe { (*this).gate.lock() };
        if let Gate::Awaited(waiter) = std::mem::replace(&mut *gate, Gate::Open) {
            // SAFETY: a waiter that somebody else has claimed takes this lock before it ends.
            unsafe { wakes.claim(waiter.as_ref(), Outcome(0)) };
        }
    }

    /// Whether no child is left, given the owner's tally as for [`Latch::wait`].
    #[inline(always)]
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
        let replace_unless_open = |new| match &mut *self.gate.lock() {
            Gate::Open => true,
            gate => {
                *gate = new;
                false
            }
        };
        let ((mut region, mut on_cancel), mut _kept) = (on_cancel.unzip(), None);
        // Only the first round can be cancelled.
        loop {
            let waiter = new_waiter();
            if replace_unless_open(Gate::Awaited(NonNull::from(&waiter))) {
                return;
            }
            // SAFETY: the waiter is new, and nothing else waits in the region.
            unsafe { park_in(region.take(), &waiter, &wait) };
            if waiter.outcome() != Outcome::CANCELLED || replace_unless_open(Gate::Closed) {
                return;
            }
            _kept = on_cancel.take().map(|f| f());
        }
    }
}
