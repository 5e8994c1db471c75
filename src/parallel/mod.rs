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
//! The [`Items`] run in order until a worker is free or an item waits, and what is left is then halved by
//! [`join`](crate::join). So there is no chunk size to choose, and an item may wait for anything, any other item
//! included.
//!
//! The closures are part of the calling task, and each item has its own [`task_local!`](crate::task_local)s. Every loop
//! waits for its items and is a cancellation point. If the caller is cancelled or a closure panics, the running items
//! are cancelled, the rest are skipped, and the call unwinds once every item and result has been dropped.
//!
//! A loop may run other tasks on the calling thread, even if no item waits. So it must not be called with a lock from
//! `std` held, except under [`isolate`](crate::task::isolate).
//!
//! Loops may nest to any depth. One that begins inside another moves to a new stack if under half of its own is left
//! or, on a thread's own stack, once eight have nested there.
//!
//! # Cheap items
//!
//! In a loop of 128 items or more, items that have proved to take a few nanoseconds run in *groups*, which the compiler
//! can vectorise. A group has up to 32 items, or up to 1,024 of those that take under a nanosecond. With debug
//! assertions, items may be about a hundred times as slow and still count. An item that yields, or has to wait in any
//! of marline's calls, ends its group. One that computes for long, polls or blocks its thread holds up the rest of its
//! own group, and no other item. A cancellation from another thread is noticed between groups.
//!
//! # Items in flight
//!
//! Items that sleep, or wait for a [`blocking`](crate::blocking) call or an event, all overlap: a loop over a million
//! of them may have a million in flight. Use [`stream`] for a hard limit.
//!
//! Items that queue for a lock, a semaphore, a pool or room in a channel are different. While 32 of them are queued for
//! the same one, the loop starts no more, unless none of its items is finishing. The queue may then grow by 100 in a
//! tenth of a second and by 10,000 in a second, in case it is waiting for a later item, and may stay that long.
//!
//! Under `panic = "abort"` an error or a find still skips the items that have not started, but ends no wait.
#![allow(unsafe_code)]

mod adaptors;
mod brief;
mod claims;
mod collect;
mod driver;
mod early_exit;
mod feed;
mod fold;
#[cfg(feature = "rayon")]
mod from_rayon;
mod in_order;
mod items;
mod leaf;
mod owned;
mod pace;
mod part;
mod reduce;
mod sort;
mod stream;
mod throttle;

pub use adaptors::{chunks, chunks_mut, enumerate, zip};
#[cfg(feature = "rayon")]
pub use from_rayon::from_rayon;
pub use items::Items;
pub use sort::{sort_unstable, sort_unstable_by};
pub use stream::stream;

use collect::Collect;
use driver::Call;
use early_exit::{Earliest, EarlyExit};
use fold::Fold;
use reduce::MapReduce;

/// Calls `f` on each item. It may wait, and is a cancellation point.
///
/// ```
/// let mut samples = vec![0.5f32; 48_000];
/// marline::parallel::for_each(&mut samples, |sample| *sample *= 2.0);
/// assert_eq!(samples[9], 1.0);
/// ```
///
/// # Panics
/// If `f` does.
#[track_caller]
pub fn for_each<I: Items>(items: I, f: impl Fn(I::Item) + Sync) {
    map(items, f);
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
    items.with_part(Collect(Call::new(None), move |_, item| Some(f(item)))).expect("a loop that returns is complete")
}

/// Combines what `map` makes of each item, or gives `None` if there are no items. It may wait, and is a cancellation
/// point.
///
/// `reduce` must be associative, and need not be commutative: its first argument always stands for the items just
/// before those of the second. For one type of result, the grouping depends only on the number of items, so a sum of
/// floats is the same in every run.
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
    items.with_part(MapReduce(Call::new(None), map, reduce))
}

/// As [`for_each`], until `f` gives an error. See [`try_map`].
///
/// ```
/// let check = |n: &i32| if *n < 0 { Err(format!("{n} is negative")) } else { Ok(()) };
/// assert_eq!(marline::parallel::try_for_each(&[1, -2, 3], check).unwrap_err(), "-2 is negative");
/// ```
///
/// # Panics
/// If `f` does.
#[track_caller]
pub fn try_for_each<I: Items, E: Send>(items: I, f: impl Fn(I::Item) -> Result<(), E> + Sync) -> Result<(), E> {
    try_map(items, f).map(drop)
}

/// As [`map`], until `f` gives an error. It may wait, and is a cancellation point.
///
/// An error cancels the other items, those that wait too, and skips those that have not started. The call returns once
/// all have ended. If several have failed by then, it gives the error of the earliest item among them.
///
/// ```
/// use marline::parallel::try_map;
///
/// assert_eq!(try_map(&["1", "2"], |text| text.parse::<u8>()), Ok(vec![1, 2]));
/// assert!(try_map(&["1", "two"], |text| text.parse::<u8>()).is_err());
/// ```
///
/// # Panics
/// If `f` does, or if the results would take more than `isize::MAX` bytes.
#[track_caller]
pub fn try_map<I: Items, R: Send, E: Send>(items: I, f: impl Fn(I::Item) -> Result<R, E> + Sync) -> Result<Vec<R>, E> {
    let (exit, errors) = (EarlyExit::new(), Earliest::new());
    let fail = |index, error| {
        let _unused = errors.offer(index, error);
        exit.end_at(0);
    };
    let attempt = move |index, item| f(item).map_err(|error| fail(index, error)).ok();
    let results = items.with_part(Collect(Call::new(Some(&exit)), attempt));
    errors.into_inner().map_or_else(|| Ok(results.expect("a loop with no error is complete")), Err)
}

/// The result of the first item, in their order, for which `f` gives one. It may wait, and is a cancellation point.
///
/// A result cancels the items after it, those that wait too. The items before it all run to their end. So that
/// those are reached, a long loop goes in blocks that double in length, from 16,384 items. A block begins when the
/// earlier ones have ended, or after a delay in case they are waiting for it.
///
/// ```
/// let root = marline::parallel::find_map(0..usize::MAX, |n| (n.checked_mul(n)? >= 1_000_000).then_some(n));
/// assert_eq!(root, Some(1000));
/// ```
///
/// # Panics
/// If `f` does, even for an item after the one that is found.
#[track_caller]
pub fn find_map<I: Items, R: Send>(items: I, f: impl Fn(I::Item) -> Option<R> + Sync) -> Option<R> {
    let (exit, finds) = (EarlyExit::new(), Earliest::new());
    let note_find = |index: usize, found| {
        let _unused = finds.offer(index, found);
        exit.end_at(index + 1);
    };
    let look = move |index, item| f(item).map(|found| note_find(index, found)).is_none().then_some(());
    items.with_part(Collect(Call { is_in_order: true, ..Call::new(Some(&exit)) }, look));
    finds.into_inner()
}

/// The results that `f` gives, in the order of the items. It may wait, and is a cancellation point.
///
/// ```
/// assert_eq!(marline::parallel::filter_map(&["1", "two", "3"], |text| text.parse::<u8>().ok()), [1, 3]);
/// ```
///
/// # Panics
/// If `f` does.
#[track_caller]
pub fn filter_map<I: Items, R: Send>(items: I, f: impl Fn(I::Item) -> Option<R> + Sync) -> Vec<R> {
    let keep = move |mut kept: Vec<R>, item| {
        kept.extend(f(item));
        kept
    };
    fold(items, Vec::new, keep, |mut left, mut right| {
        left.append(&mut right);
        left
    })
}

/// Folds runs of neighbouring items into accumulators, and merges those in order. It may wait, and is a cancellation
/// point.
///
/// An accumulator is made only for a run that begins while the one before it is unfinished: when a worker takes a share
/// of the loop, or an item waits. So where the runs end differs from call to call. Use [`map_reduce`] for a sum of
/// floats that must not. With no items, the result is `init()`.
///
/// ```
/// let count = |mut counts: Vec<u32>, &byte: &u8| {
///     counts[usize::from(byte)] += 1;
///     counts
/// };
/// let add = |left: Vec<u32>, right: Vec<u32>| left.iter().zip(right).map(|(a, b)| a + b).collect();
/// let histogram = marline::parallel::fold(b"parallel", || vec![0; 256], count, add);
/// assert_eq!(histogram[usize::from(b'l')], 3);
/// ```
///
/// # Panics
/// If `init`, `step` or `merge` does.
#[track_caller]
pub fn fold<I: Items, A: Send>(
    items: I,
    init: impl Fn() -> A + Sync,
    step: impl Fn(A, I::Item) -> A + Sync,
    merge: impl Fn(A, A) -> A + Sync,
) -> A {
    items.with_part(Fold { call: Call::new(None), init, step, merge })
}
