//! Moving items out of a `Vec`, and into one, from several threads at once.

use std::mem::{MaybeUninit, needs_drop};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::ParallelIterator;
use super::driver::{Plan, Run};
use super::merge::Needs;
use super::plumbing::{Consumer, Producer, opaque, sources};
use super::sources::IterMut;
use crate::context::cancel;

/// The items of a `Vec`. It drops those that no run has taken.
pub struct Owned<T> {
    /// Has no length, and `len` items in its spare capacity.
    buffer: Vec<T>,
    len: usize,
    /// A bit for each item that a run has taken. It is empty if the items need no drop.
    taken: Box<[AtomicU64]>,
}

// SAFETY: each item goes to one thread, and none is shared.
unsafe impl<T: Send> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// A `Vec` keeps its buffer.
    pub(super) fn new(items: impl IntoIterator<Item = T>) -> Owned<T> {
        let mut buffer = Vec::from_iter(items);
        let len = buffer.len();
        let taken = (0..if needs_drop::<T>() { len.div_ceil(64) } else { 0 }).map(|_| AtomicU64::new(0)).collect();
        // SAFETY: the items now belong to the result.
        unsafe { buffer.set_len(0) };
        Owned { buffer, len, taken }
    }

    /// # Safety
    /// The item has not been read before.
    #[inline]
    unsafe fn read(&self, index: usize) -> T {
        // SAFETY: the item is there, and is the caller's.
        unsafe { self.buffer.as_ptr().add(index).read() }
    }
}

impl<T: Clone + Sync> Clone for Owned<T> {
    fn clone(&self) -> Self {
        // SAFETY: a loop takes the iterator by value, so none has begun and every item is there.
        Owned::new(unsafe { std::slice::from_raw_parts(self.buffer.as_ptr(), self.len) }.to_vec())
    }
}

fn mark_taken(words: &[AtomicU64], mut items: Range<usize>) {
    while !items.is_empty() {
        let count = items.len().min(64 - items.start % 64);
        words[items.start / 64].fetch_or(u64::MAX >> (64 - count) << (items.start % 64), Relaxed);
        items.start += count;
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        let words = self.taken.iter().map(|word| word.load(Relaxed)).enumerate().filter(|&(_, word)| word != u64::MAX);
        let left =
            words.flat_map(|(at, word)| (0..64).filter(move |bit| word >> bit & 1 == 0).map(move |bit| at * 64 + bit));
        // SAFETY: no run has had these items.
        cancel::drop_each(left.filter(|&index| index < self.len).map(|index| unsafe { self.read(index) }));
    }
}

/// The items of one run.
struct Taken<'a, T> {
    owned: &'a Owned<T>,
    indices: Range<usize>,
}

impl<T> Iterator for Taken<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        // SAFETY: the items are this run's, and each index comes once.
        self.indices.next().map(|index| unsafe { self.owned.read(index) })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.indices.size_hint()
    }
}

impl<T> Drop for Taken<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if needs_drop::<T>() && !self.indices.is_empty() {
            cancel::drop_each(self);
        }
    }
}

impl<T: Send> Producer for Owned<T> {
    type Element = T;
    type State = ();

    #[inline]
    fn length(&self) -> usize {
        self.len
    }

    #[inline]
    unsafe fn items(&self, (): &mut (), start: usize, end: usize) -> impl Iterator<Item = T> {
        if needs_drop::<T>() {
            mark_taken(&self.taken, start..end);
        }
        Taken { owned: self, indices: start..end }
    }
}

sources!([T: Send] Owned<T>;);

opaque!(Owned<T>);

/// Collects an indexed iterator, each item straight into its place. The result is empty if the loop has ended early.
pub(super) fn collect_in_place<I: ParallelIterator>(items: I, plan: Plan<'_>) -> Vec<I::Item> {
    assert!(I::IS_INDEXED);
    let len = items.known_len();
    let mut results = Vec::with_capacity(len);
    let places = IterMut::new(&mut results.spare_capacity_mut()[..len]);
    let whole = items.drive(plan, &InPlace(&places)).filter(|filled| filled.places.len() == len);
    if whole.map(std::mem::forget).is_some() {
        // SAFETY: every place is filled, and the only other owner of the items has been forgotten.
        unsafe { results.set_len(len) };
    }
    results
}

/// Only for an indexed iterator, whose runs are those of the result.
struct InPlace<'a, T>(&'a IterMut<'a, MaybeUninit<T>>);

/// Owns the items in some neighbouring places.
struct Filled<'a, T> {
    all: &'a IterMut<'a, MaybeUninit<T>>,
    places: Range<usize>,
}

impl<T> Drop for Filled<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if needs_drop::<T>() && !self.places.is_empty() {
            // SAFETY: the places are filled, and the references that filled them have ended.
            let items = unsafe { self.all.part(self.places.start, self.places.end) };
            // SAFETY: the items belong to this value.
            cancel::drop_each(items.iter().map(|item| unsafe { ptr::read(item.as_ptr()) }));
        }
    }
}

impl<'a, T: Send> Consumer<T> for InPlace<'a, T> {
    type Output = Filled<'a, T>;
    type State = ();

    const NEEDS: Needs = Needs::NONE;

    #[inline]
    fn consume(
        &self,
        (): &mut (),
        run: &Run<'_>,
        before: Option<Filled<'a, T>>,
        items: impl Iterator<Item = T>,
    ) -> Option<Filled<'a, T>> {
        let mut filled = Filled { all: self.0, places: run.items.start..run.items.start };
        // SAFETY: runs do not overlap, and each comes here once.
        let places = unsafe { self.0.part(run.items.start, run.items.end) };
        places.iter_mut().zip(items).for_each(|(place, item)| {
            place.write(item);
            filled.places.end += 1;
        });
        self.merge_any(before, Some(filled))
    }

    /// There is a gap only in a loop that has ended early, which has no use for any result.
    #[inline]
    fn merge(&self, mut left: Filled<'a, T>, mut right: Filled<'a, T>) -> Filled<'a, T> {
        if left.places.end == right.places.start {
            left.places.end = std::mem::take(&mut right.places).end;
        }
        left
    }
}
