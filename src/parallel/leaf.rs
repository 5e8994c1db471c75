//! A *leaf*: items that one fiber runs in order, as the first side of a `join` whose second side is all that it has not
//! reached. It stops as soon as that is wanted elsewhere.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use super::claims::{Claimant, Claims};
use super::feed::Feed;
use super::part::Part;
use crate::base::BiasedLock;
use crate::context::Region;
use crate::context::item_group::{INTERRUPTED, ItemGroup, RestOfGroup};
use crate::runtime::{ForkList, Worker};

/// Each item goes to exactly one of the [`Owner`], the rest of its last group, and the rest of the leaf.
pub(super) struct Leaf<P> {
    part: ManuallyDrop<P>,
    /// The place of the first item in the whole loop.
    first: usize,
    len: usize,
    claims: Claims,
    /// How many items of the last claim have not run, because their group was interrupted.
    unrun: AtomicU16,
}

// SAFETY: other threads use the part only to `take` from it, and what they take is `Send`.
unsafe impl<P: Part> Sync for Leaf<P> {}

/// The right to the items that an owner leaves. Dropping it drops them.
pub(super) struct Rest<'a, P: Part> {
    leaf: &'a Leaf<P>,
    is_of_group: bool,
}

impl<P: Part> Leaf<P> {
    #[inline]
    pub(super) fn new(first: usize, part: P) -> Leaf<P> {
        assert!(P::HAS_RANDOM_ACCESS);
        Leaf { len: part.len(), part: ManuallyDrop::new(part), first, claims: Claims::new(), unrun: AtomicU16::new(0) }
    }

    /// The items that the owner does not claim.
    ///
    /// # Safety
    /// Called once. The result goes into the second side of the `join` whose first side makes the owner.
    #[inline]
    pub(super) unsafe fn rest(&self) -> Rest<'_, P> {
        Rest { leaf: self, is_of_group: false }
    }

    /// The items that the owner has claimed, and has left because their group was interrupted.
    ///
    /// # Safety
    /// Called at most once. The result is not used or dropped until the owner has run its last group, or has queued it.
    #[inline]
    pub(super) unsafe fn rest_of_group(&self) -> Rest<'_, P> {
        Rest { leaf: self, is_of_group: true }
    }
}

impl<P: Part> Rest<'_, P> {
    /// The items, and the place of the first in the whole loop.
    #[inline]
    pub(super) fn into_part(self) -> (usize, P) {
        // SAFETY: this is the one use, since the value is not dropped.
        unsafe { ManuallyDrop::new(self).take() }
    }

    /// # Safety
    /// Called once.
    #[inline]
    unsafe fn take(&self) -> (usize, P) {
        let Leaf { part, first, len, claims, unrun } = self.leaf;
        let (start, end) = match unrun.load(Relaxed) {
            _ if !self.is_of_group => (claims.settle(), *len),
            0 => (*len, *len),
            unrun => (claims.last_claim() - usize::from(unrun), claims.last_claim()),
        };
        // SAFETY: the owner runs none of these items, and the two rests do not overlap.
        (first + start, unsafe { part.take(start..end) })
    }
}

impl<P: Part> Drop for Rest<'_, P> {
    fn drop(&mut self) {
        // SAFETY: this is the last use.
        drop(unsafe { self.take() });
    }
}

/// The fiber that runs a leaf. As a [`Feed`] it claims one item at a time.
pub(super) struct Owner<'a, P> {
    leaf: &'a Leaf<P>,
    claimant: Claimant<'a>,
    next: usize,
    /// Where the current stretch ends. After a stop, this and `end` equal `next`.
    stretch_end: usize,
    end: usize,
}

impl<'a, P: Part> Owner<'a, P> {
    /// # Safety
    /// Called once, directly in the first side of the `join` that has [`Leaf::rest`]. `fork` and `forks` are current.
    #[inline]
    pub(super) unsafe fn new(leaf: &'a Leaf<P>, fork: &'a Region, forks: Option<&'a ForkList>) -> Owner<'a, P> {
        Owner { leaf, claimant: Claimant::new(&leaf.claims, forks, fork), next: 0, stretch_end: 0, end: leaf.len }
    }

    /// Lets the feed give up to `len` more items.
    #[inline]
    pub(super) fn begin_stretch(&mut self, len: usize) {
        self.stretch_end = self.end.min(self.next.saturating_add(len));
    }

    /// Whether it has run every item, or has stopped for good.
    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.next == self.end
    }

    #[inline]
    fn stop_at(&mut self, next: usize) {
        (self.next, self.stretch_end, self.end) = (next, next, next);
    }

    /// The items from the next one on.
    #[inline(always)]
    fn cursor(&self) -> Cursor<P> {
        // SAFETY: the copy is never dropped, and only claimed items are taken from it.
        let rest = ManuallyDrop::new(unsafe { self.leaf.part.take(self.next..self.leaf.len) });
        Cursor { rest, len: self.leaf.len - self.next }
    }
}

/// Steps through a leaf's items as an iterator would, which is the form that the compiler vectorises best.
struct Cursor<P> {
    rest: ManuallyDrop<P>,
    len: usize,
}

impl<P: Part> Cursor<P> {
    /// # Safety
    /// The owner has claimed the next item.
    #[inline(always)]
    unsafe fn next(&mut self) -> P::Item {
        // SAFETY: a claimed item exists, and is the owner's alone.
        let (first, rest) = unsafe { (self.rest.take(0..1), self.rest.take(1..self.len)) };
        (self.rest, self.len) = (ManuallyDrop::new(rest), self.len - 1);
        first.into_item()
    }
}

/// Where the attention flag is always set, an owner goes on regardless. So it has to do what a `join` would for it.
pub(super) fn attend_if_unbiased() {
    // SAFETY: the reference ends with this call.
    if !BiasedLock::can_be_biased() && unsafe { ForkList::current() }.is_some() {
        Worker::answer_current_attention();
    }
}

// SAFETY: it gives each item that it has claimed once, in order.
unsafe impl<P: Part> Feed for Owner<'_, P> {
    type Item = P::Item;

    #[inline]
    fn next_index(&self) -> Option<usize> {
        (self.next < self.stretch_end).then(|| self.leaf.first + self.next)
    }

    #[inline]
    fn fold<S, X>(
        &mut self,
        most: usize,
        mut state: S,
        slot: impl Fn(usize) -> X,
        step: impl Fn(S, X, P::Item) -> ControlFlow<S, S>,
    ) -> S {
        let (mut cursor, first, mut claimant) = (self.cursor(), self.leaf.first, self.claimant);
        let (start, stop) = (self.next, self.stretch_end.min(self.next.saturating_add(most)));
        // Any way out but the last leaves the owner stopped, unwinding included.
        let (stretch_end, end) = (self.stretch_end, self.end);
        self.stop_at(start);
        for index in start..stop {
            if !claimant.claim(index, index + 1, attend_if_unbiased) {
                return state;
            }
            // SAFETY: the item has just been claimed.
            match step(state, slot(first + index), unsafe { cursor.next() }) {
                Continue(next) => state = next,
                Break(last) => return last,
            }
        }
        (self.next, self.stretch_end, self.end, self.claimant) = (stop, stretch_end, end, claimant);
        state
    }
}

/// An owner as a [`Feed`] that claims several items at a time (see `context::item_group`).
pub(super) struct Grouped<'o, 'a, P> {
    owner: &'o mut Owner<'a, P>,
    size: u16,
    /// The region of the fork that has the rest of the group.
    group_fork: &'o Region,
    queue_rest: &'o dyn Fn(),
}

impl<'o, 'a, P: Part> Grouped<'o, 'a, P> {
    /// # Safety
    /// `queue_rest` queues the fork that has [`Leaf::rest_of_group`], whose region is `group_fork`.
    #[inline]
    pub(super) unsafe fn new(
        owner: &'o mut Owner<'a, P>,
        size: u16,
        group_fork: &'o Region,
        queue_rest: &'o dyn Fn(),
    ) -> Self {
        assert!((1..INTERRUPTED).contains(&size));
        Grouped { owner, size, group_fork, queue_rest }
    }
}

struct Unrun<'a> {
    len: &'a AtomicU16,
    queue: &'a dyn Fn(),
}

impl RestOfGroup for Unrun<'_> {
    fn set_len(&self, len: u16) {
        self.len.store(len, Relaxed);
    }

    fn queue(&self) {
        (self.queue)();
    }
}

// SAFETY: it gives each item that it has claimed once, in order.
unsafe impl<P: Part> Feed for Grouped<'_, '_, P> {
    type Item = P::Item;

    #[inline]
    fn next_index(&self) -> Option<usize> {
        self.owner.next_index()
    }

    #[inline]
    fn fold<S, X>(
        &mut self,
        most: usize,
        mut state: S,
        slot: impl Fn(usize) -> X,
        step: impl Fn(S, X, P::Item) -> ControlFlow<S, S>,
    ) -> S {
        let (owner, size) = (&mut *self.owner, usize::from(self.size));
        let (leaf, mut cursor, mut claimant) = (owner.leaf, owner.cursor(), owner.claimant);
        let (first, mut start, stop) = (leaf.first, owner.next, owner.stretch_end.min(owner.next.saturating_add(most)));
        // An owner that has stopped must not begin another group, which would forget the rest of its last.
        if start == stop {
            return state;
        }
        // Any way out but the last leaves the owner stopped, unwinding included.
        let (stretch_end, end) = (owner.stretch_end, owner.end);
        owner.stop_at(start);
        // The user's code between two folds may have made task-locals, which the next item must not see.
        if !self.group_fork.is_untouched() {
            return state;
        }
        let (countdown, unrun) = (Cell::new(0), Unrun { len: &leaf.unrun, queue: self.queue_rest });
        let group = ItemGroup { countdown: &countdown, rest: &unrun };
        // SAFETY: the guard is dropped at the end of this function.
        let _running = unsafe { group.enter() };
        while start < stop {
            let group_end = start + size.min(stop - start);
            // Attending could suspend the fiber before the countdown is set. The driver does it between stretches.
            if !claimant.claim(start, group_end, || ()) {
                return state;
            }
            for index in start..group_end {
                // SAFETY: the item has been claimed, and an interruption gives away only those after it.
                let item = unsafe { cursor.next() };
                let (left, countdown, step) = ((group_end - 1 - index) as u16, &countdown, &step);
                let (outcome, is_interrupted) = P::call_unaliased(item, slot(first + index), move |item, slot| {
                    countdown.set(left);
                    let outcome = step(state, slot, item);
                    (outcome, countdown.get() != left)
                });
                match outcome {
                    Continue(next) if !is_interrupted => state = next,
                    Continue(last) | Break(last) => return last,
                }
            }
            // The cell is zero already. Saying so spares a vectorised loop from working out its last value.
            countdown.set(0);
            start = group_end;
        }
        (owner.next, owner.stretch_end, owner.end, owner.claimant) = (stop, stretch_end, end, claimant);
        state
    }
}
