//! Moving items out of a `Vec`, and into one, from several threads at once.

use std::mem::{MaybeUninit, needs_drop};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::ParallelIterator;
use super::driver::Plan;
use super::plumbing::{Batch, Consumer, Indices, Producer, keep, redeem, sources};
use super::sources::IterMut;
use crate::base::impl_debug;
use crate::context::cancel;

/// Owns the items at some indices of a buffer that outlives it. It moves them out in order, and drops the rest.
struct Stretch<T> {
    buffer: *const T,
    indices: Range<usize>,
}

// SAFETY: it is the only owner of its items.
unsafe impl<T: Send> Send for Stretch<T> {}

impl<T> Iterator for Stretch<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        // SAFETY: the item is there and is this value's, and each index comes once.
        self.indices.next().map(|index| unsafe { self.buffer.add(index).read() })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.indices.size_hint()
    }
}

impl<T> Drop for Stretch<T> {
    #[inline]
    fn drop(&mut self) {
        if needs_drop::<T>() && !self.indices.is_empty() {
            cancel::drop_each(self);
        }
    }
}

/// The items of a `Vec`. It drops those that no run has taken.
pub struct Owned<T> {
    /// Once a loop has begun, only its length and its pointer may be used, since runs move the items out.
    buffer: Vec<T>,
    /// A bit for each item that a run has taken. It is empty if the items need no drop.
    taken: Box<[AtomicU64]>,
}

// SAFETY: each item goes to one thread, and none is shared.
unsafe impl<T: Send> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// A `Vec` keeps its buffer.
    pub(super) fn new(items: impl IntoIterator<Item = T>) -> Owned<T> {
        let buffer = Vec::from_iter(items);
        let len = buffer.len();
        let taken = (0..if needs_drop::<T>() { len.div_ceil(64) } else { 0 }).map(|_| AtomicU64::new(0)).collect();
        Owned { buffer, taken }
    }
}

impl<T: Clone + Sync> Clone for Owned<T> {
    fn clone(&self) -> Self {
        // A loop takes the iterator by value, so none has begun.
        Owned::new(self.buffer.clone())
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
        let len = self.buffer.len();
        // SAFETY: an empty `Vec` is valid. The items that are left are dropped below.
        unsafe { self.buffer.set_len(0) };
        let words = self.taken.iter().map(|word| word.load(Relaxed)).enumerate().filter(|&(_, word)| word != u64::MAX);
        let left =
            words.flat_map(|(at, word)| (0..64).filter(move |bit| word >> bit & 1 == 0).map(move |bit| at * 64 + bit));
        let item_at = |index| Stretch { buffer: self.buffer.as_ptr(), indices: index..index + 1 }.next();
        cancel::drop_each(left.filter(|&index| index < len).filter_map(item_at));
    }
}

sources! {
    impl[T: Send] Owned<T> => T {
        |it| it.buffer.len(),
        |start, end| {
            if needs_drop::<T>() {
                mark_taken(&it.taken, start..end);
            }
            Stretch { buffer: it.buffer.as_ptr(), indices: start..end }
        }
    }
}

impl_debug!([T] Owned<T>, |_| {} ..);

/// Collects an indexed iterator, each item straight into its place. The result is empty if the loop has ended early.
pub(super) fn collect_in_place<I: ParallelIterator>(items: I, plan: Plan<'_>) -> Vec<I::Item> {
    assert!(I::IS_INDEXED);
    let len = items.known_len();
    let mut results = Vec::with_capacity(len);
    let places = InPlace(IterMut::new(&mut results.spare_capacity_mut()[..len]), Indices::default());
    let filled = items.drive(Plan { indices: Some(&places.1), ..plan }, &places);
    if filled.filter(|filled| filled.indices.len() == len).map(std::mem::forget).is_some() {
        // SAFETY: every place is filled, and the only other owner of the items has been forgotten.
        unsafe { results.set_len(len) };
    }
    results
}

/// For an indexed iterator, whose runs are those of the result. It panics if a run has no claim to its places.
struct InPlace<'a, T>(IterMut<'a, MaybeUninit<T>>, Indices);

impl<T: Send> Consumer<T> for InPlace<'_, T> {
    type Output = Stretch<T>;
    type State = ();

    #[inline]
    fn consume(&self, batch: Batch<'_, (), Stretch<T>, impl Iterator<Item = T>>) -> Option<Stretch<T>> {
        let Range { start, end } = redeem(batch.claim, &self.1);
        let mut filled = Stretch { buffer: self.0.as_ptr().cast(), indices: start..start };
        // SAFETY: no index is redeemed twice.
        let places = unsafe { self.0.part(start, end) };
        places.iter_mut().zip(batch.items).for_each(|(place, item)| {
            place.write(item);
            filled.indices.end += 1;
        });
        self.merge_any(batch.before, Some(filled))
    }

    /// There is a gap only in a loop that has ended early, which has no use for any result.
    #[inline]
    fn merge(&self, mut left: Stretch<T>, mut right: Stretch<T>) -> Stretch<T> {
        if left.indices.end == right.indices.start {
            left.indices.end = std::mem::take(&mut right.indices).end;
        }
        keep(left, right)
    }
}
