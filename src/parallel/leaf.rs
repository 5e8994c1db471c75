//! A *leaf*: items that one fiber runs in order, as the first side of a `join` whose second side is all that it has not
//! reached. It stops as soon as that is wanted elsewhere.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::claims::Claims;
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
    unrun: AtomicU8,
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
        Leaf { len: part.len(), part: ManuallyDrop::new(part), first, claims: Claims::new(), unrun: AtomicU8::new(0) }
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
    forks: Option<&'a ForkList>,
    /// The region of the leaf's fork.
    fork: &'a Region,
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
        Owner { leaf, forks, fork, next: 0, stretch_end: 0, end: leaf.len }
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

    /// # Safety
    /// The item has been claimed, and is taken once.
    #[inline(always)]
    unsafe fn item(part: &P, index: usize) -> P::Item {
        // SAFETY: the caller's contract.
        unsafe { part.take(index..index + 1) }.into_item()
    }

    /// The same items, in a local whose fields the compiler can keep in registers.
    #[inline(always)]
    fn local_part(&self) -> ManuallyDrop<P> {
        // SAFETY: the copy is never dropped, and only claimed items are taken from it.
        ManuallyDrop::new(unsafe { self.leaf.part.take(0..self.leaf.len) })
    }
}

/// Whether a `join` on this thread puts its fork in a queue at once, always.
#[inline]
pub(super) fn forks_are_always_queued(forks: Option<&ForkList>) -> bool {
    forks.is_none() || !BiasedLock::can_be_biased()
}

/// Decides a claim that has met with something unusual.
#[cold]
#[inline(never)]
fn confirm(claims: &Claims, (start, end): (usize, usize), forks: Option<&ForkList>, fork: &Region) -> bool {
    // Where every fork is queued, that does not show that anyone wants it, so the owner goes on until it has started.
    let is_wanted = || fork.is_fork_queued() || forks.is_some_and(ForkList::needs_attention);
    let would_stop = fork.has_locals() || fork.is_cancelled() || (!forks_are_always_queued(forks) && is_wanted());
    claims.confirm(start, end, would_stop)
}

/// An owner that goes on although its attention flag is set has to do what the end of its `join` would have.
#[inline]
pub(super) fn attend_if_needed(forks: Option<&ForkList>) {
    if forks.is_some_and(ForkList::needs_attention) && !BiasedLock::can_be_biased() {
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
        let (part, first, claims, forks, fork) =
            (self.local_part(), self.leaf.first, &self.leaf.claims, self.forks, self.fork);
        let (start, stop) = (self.next, self.stretch_end.min(self.next.saturating_add(most)));
        // Any way out but the last leaves the owner stopped, unwinding included.
        let (stretch_end, end) = (self.stretch_end, self.end);
        self.stop_at(start);
        for index in start..stop {
            if !claims.claim(index + 1, forks, fork) {
                if !confirm(claims, (index, index + 1), forks, fork) {
                    return state;
                }
                attend_if_needed(forks);
            }
            // SAFETY: the item has just been claimed.
            match step(state, slot(first + index), unsafe { Self::item(&part, index) }) {
                Continue(next) => state = next,
                Break(last) => return last,
            }
        }
        (self.next, self.stretch_end, self.end) = (stop, stretch_end, end);
        state
    }
}

/// An owner as a [`Feed`] that claims several items at a time (see `context::item_group`).
pub(super) struct Grouped<'o, 'a, P> {
    owner: &'o mut Owner<'a, P>,
    size: u8,
    /// The region of the fork that has the rest of the group.
    group_fork: &'o Region,
    queue_rest: &'o dyn Fn(),
}

impl<'o, 'a, P: Part> Grouped<'o, 'a, P> {
    /// # Safety
    /// `queue_rest` queues the fork that has [`Leaf::rest_of_group`], whose region is `group_fork`.
    #[inline]
    pub(super) unsafe fn new(owner: &'o mut Owner<'a, P>, size: u8, group_fork: &'o Region, queue_rest: &'o dyn Fn()) -> Self {
        assert!((1..INTERRUPTED).contains(&size));
        Grouped { owner, size, group_fork, queue_rest }
    }
}

struct Unrun<'a> {
    len: &'a AtomicU8,
    queue: &'a dyn Fn(),
}

impl RestOfGroup for Unrun<'_> {
    fn set_len(&self, len: u8) {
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
        let (leaf, part, forks, fork) = (owner.leaf, owner.local_part(), owner.forks, owner.fork);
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
            if !leaf.claims.claim(group_end, forks, fork) && !confirm(&leaf.claims, (start, group_end), forks, fork) {
                return state;
            }
            for index in start..group_end {
                // SAFETY: the item has been claimed, and an interruption gives away only those after it.
                let item = unsafe { Owner::<P>::item(&part, index) };
                let (left, countdown, step) = ((group_end - 1 - index) as u8, &countdown, &step);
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
            start = group_end;
        }
        (owner.next, owner.stretch_end, owner.end) = (stop, stretch_end, end);
        state
    }
}
