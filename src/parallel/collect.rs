//! Writing each item's result straight to its place in a vector.

use std::mem::MaybeUninit;
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;
use std::ptr;

use super::driver::Call;
use super::feed::{Consumer, Feed};
use super::items::PartUser;
use super::part::Part;

/// A loop whose closure gets each index and item, and gives a result or else stops its leaf. The output is `None`
/// unless every item has given a result.
pub(super) struct Collect<'a, F>(pub(super) Call<'a>, pub(super) F);

impl<Item, R: Send, F: Fn(usize, Item) -> Option<R> + Sync> PartUser<Item> for Collect<'_, F> {
    type Output = Option<Vec<R>>;

    #[inline]
    fn call<P: Part<Item = Item>>(self, part: P) -> Option<Vec<R>> {
        let (len, mut results) = (part.len(), Vec::with_capacity(part.len()));
        let writer = Writer { slots: Slots(results.as_mut_ptr()), f: self.1 };
        let mut filled = self.0.run(part, &writer, |filled| filled);
        if filled.len() < len {
            return None;
        }
        filled.range = 0..0;
        // SAFETY: every slot has been filled, and `filled` has given its values up.
        unsafe { results.set_len(len) };
        drop(filled);
        Some(results)
    }
}

/// The memory of an empty vector, which has room for the result of every item.
struct Slots<R>(*mut R);

// SAFETY: each thread only moves values into or out of slots of its own.
unsafe impl<R: Send> Sync for Slots<R> {}
// SAFETY: as above.
unsafe impl<R: Send> Send for Slots<R> {}

/// Owns the results in some consecutive slots.
struct Filled<R> {
    slots: Slots<R>,
    range: Range<usize>,
}

impl<R> Filled<R> {
    fn len(&self) -> usize {
        self.range.end - self.range.start
    }
}

impl<R> Drop for Filled<R> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: these slots have been filled, and the vector outlasts the loop.
        unsafe { ptr::slice_from_raw_parts_mut(self.slots.0.add(self.range.start), self.len()).drop_in_place() };
    }
}

struct Writer<R, F> {
    slots: Slots<R>,
    f: F,
}

impl<Item, R: Send, F: Fn(usize, Item) -> Option<R> + Sync> Consumer<Item> for Writer<R, F> {
    type Output = Filled<R>;

    #[inline]
    fn empty(&self) -> Filled<R> {
        Filled { slots: Slots(self.slots.0), range: 0..0 }
    }

    #[inline]
    fn consume(&self, before: Filled<R>, feed: &mut impl Feed<Item = Item>) -> Filled<R> {
        let Some(first) = feed.next_index() else { return before };
        let (slots, f) = (self.slots.0.cast::<MaybeUninit<R>>(), &self.f);
        // SAFETY: a feed names each index of the loop at most once.
        let slot = move |index: usize| unsafe { &mut *slots.add(index) };
        let write = move |mut filled: Filled<R>, slot: &mut MaybeUninit<R>, item| {
            let Some(result) = f(filled.range.end, item) else { return Break(filled) };
            slot.write(result);
            filled.range.end += 1;
            Continue(filled)
        };
        let none_yet = Filled { slots: Slots(self.slots.0), range: first..first };
        let filled = feed.fold(usize::MAX, none_yet, slot, write);
        self.merge(before, filled)
    }

    /// There is a gap only in a loop that has ended early, which has no use for any result.
    #[inline]
    fn merge(&self, mut left: Filled<R>, mut right: Filled<R>) -> Filled<R> {
        if left.range.is_empty() {
            return right;
        }
        if left.range.end == right.range.start {
            left.range.end = std::mem::take(&mut right.range).end;
        }
        left
    }
}
