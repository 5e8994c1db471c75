//! Loops whose items run in parallel.
//!
//! ```
//! use marline::parallel;
//!
//! let mut lengths = parallel::map(&["fiber", "task", "thread"], |word| word.len());
//! parallel::for_each(&mut lengths, |length| *length *= 2);
//! assert_eq!(parallel::map_reduce(lengths, |length| length, usize::max), Some(12));
//! ```
//!
//! The [`Items`] are halved by [`join`] down to single ones, and a half moves to another worker only when one is free.
//! So there is no chunk size to choose, and an item may wait for anything, any other item included. The price is a few
//! nanoseconds for each item: where the work is smaller than that, make the items rows or chunks.
//!
//! The closures are part of the calling task, and each item has its own [`task_local!`](crate::task_local)s. Every call
//! here waits for its items and is a cancellation point. If the caller is cancelled or a closure panics, the running
//! items are cancelled, the rest are skipped, and the call unwinds once every item and result has been dropped.
//!
//! A loop may run other tasks on the calling thread, even if no item waits. So it must not be called with a lock from
//! `std` held, except under [`isolate`](crate::task::isolate).
#![allow(unsafe_code)]

mod items;
mod run;

pub use items::Items;

use std::panic::Location;

use crate::task::{join, join_at};
use items::Part;
use run::{Run, Slots};

/// Calls `f` on each item. It may wait, and is a cancellation point.
///
/// ```
/// let mut pixels = vec![0u8; 64 * 64];
/// let rows: Vec<_> = pixels.chunks_mut(64).zip(0..).collect();
/// marline::parallel::for_each(rows, |(row, y)| row.fill(y));
/// assert_eq!(pixels[64 * 9], 9);
/// ```
///
/// # Panics
/// If `f` does.
#[track_caller]
pub fn for_each<I: Items>(items: I, f: impl Fn(I::Item) + Sync) {
    map_reduce(items, f, |(), ()| ());
}

/// What `f` makes of each item, in the order of the items. It may wait, and is a cancellation point.
///
/// ```
/// assert_eq!(marline::parallel::map(0..5, |n| n * n), [0, 1, 4, 9, 16]);
/// ```
///
/// # Panics
/// If `f` does, or if the results would take more than `isize::MAX` bytes.
#[track_caller]
pub fn map<I: Items, R: Send>(items: I, f: impl Fn(I::Item) -> R + Sync) -> Vec<R> {
    // SAFETY: the part is gone by the end of `fold`, or else is dropped before the buffer, which is declared first.
    let (_buffer, part) = unsafe { items.into_part() };
    let mut results = Vec::with_capacity(part.len());
    let slots = Slots::of(&mut results);
    // SAFETY: `fold` gives each index below the length once, and merges only neighbours, in order. The runs end inside
    // it or are forgotten just below, so the vector outlasts them, and the last one covers every slot.
    unsafe {
        let all = fold(part, |index, item| slots.fill(index, f(item)), |left, right| left.append(right));
        results.set_len(all.map_or(0, Run::release));
    }
    results
}

/// Combines what `map` makes of each item, or gives `None` if there are no items. It may wait, and is a cancellation
/// point.
///
/// `reduce` must be associative, and need not be commutative: its first argument always stands for the items just
/// before those of the second. The grouping depends only on the number of items, so a sum of floats is the same in
/// every run.
///
/// ```
/// let digits = marline::parallel::map_reduce(0..10, |n| n.to_string(), |left, right| left + &right);
/// assert_eq!(digits.unwrap(), "0123456789");
/// ```
///
/// # Panics
/// If `map` or `reduce` does.
#[track_caller]
pub fn map_reduce<I: Items, R: Send>(
    items: I,
    map: impl Fn(I::Item) -> R + Sync,
    reduce: impl Fn(R, R) -> R + Sync,
) -> Option<R> {
    // SAFETY: the part is gone by the end of `fold`.
    let (_buffer, part) = unsafe { items.into_part() };
    fold(part, |_, item| map(item), reduce)
}

/// Calls `leaf` with each item and its index, and `merge` on the results of neighbouring stretches.
#[track_caller]
fn fold<P: Part, R: Send>(
    part: P,
    leaf: impl Fn(usize, P::Item) -> R + Sync,
    merge: impl Fn(R, R) -> R + Sync,
) -> Option<R> {
    crate::task::checkpoint();
    let fold = Fold { leaf, merge, site: Location::caller() };
    // The `join` keeps even a lone item, and the last merge, apart from the caller's locals.
    if part.len() == 0 { None } else { Some(join(|| fold.divide(0, part), || ()).0) }
}

struct Fold<L, M> {
    leaf: L,
    merge: M,
    site: &'static Location<'static>,
}

impl<L: Sync, M: Sync> Fold<L, M> {
    /// `part` is not empty, and its first item has the index `first`.
    #[inline(always)]
    fn divide<P: Part, R: Send>(&self, first: usize, part: P) -> R
    where
        L: Fn(usize, P::Item) -> R,
        M: Fn(R, R) -> R,
    {
        if part.len() == 1 { (self.leaf)(first, part.into_item()) } else { self.halve(first, part) }
    }

    fn halve<P: Part, R: Send>(&self, first: usize, part: P) -> R
    where
        L: Fn(usize, P::Item) -> R,
        M: Fn(R, R) -> R,
    {
        let half = part.len() / 2;
        let (left, right) = part.split(half);
        let (left, right) =
            join_at(self.site, move || self.divide(first, left), move || self.divide(first + half, right));
        (self.merge)(left, right)
    }
}
