//! Loops whose items run in parallel.
//!
//! [`marline::prelude`](crate::prelude) brings in the iterators, which have rayon's names. The functions here are short
//! forms that need no prelude.
//!
//! ```
//! use marline::prelude::*;
//!
//! let words = ["fiber", "task", "thread"];
//! assert_eq!(words.par_iter().map(|word| word.len()).filter(|len| *len > 4).sum::<usize>(), 11);
//! assert_eq!(marline::parallel::map(&words, |word| word.len()), [5, 4, 6]);
//! ```
//!
//! # What runs when
//!
//! A loop is cut into about a thousand *blocks*, whose items run one after another. The caller works on them, and so
//! does every worker that is free, so there is no chunk size to choose. Blocks of items that have just taken
//! nanoseconds each are joined into runs of up to 256 items.
//!
//! An item may wait, and another block then starts. At most four items for each worker are in flight, or as many as
//! [`limit`](ParallelIterator::limit) says. So an item may wait for an earlier one, and for a later one only if the
//! limit is no less than the length. A loop that hangs for that reason is reported on stderr.
//!
//! The closures are part of the calling task. Items that run one after another share their
//! [`task_local!`](crate::task_local)s, which are not the caller's. A loop may run other tasks on the calling thread,
//! even if no item waits. So it must not be called with a lock from `std` held, except under
//! [`isolate`](crate::task::isolate).
//!
//! Loops may nest to any depth. One moves to a new stack if under half of its own is left or, on a thread's own stack,
//! once about sixteen have nested there. A loop has at most `usize::MAX` items. It panics if the default scheduler is
//! needed and cannot start.
//!
//! # Ending early
//!
//! An error or a find skips the later items, and lets those that have started finish.
//!
//! Every loop is a cancellation point. If the caller is cancelled or a closure panics, the running items are cancelled,
//! and no other run starts. The call unwinds once every item and result has been dropped, unless the cancellation came
//! too late to cut anything short.
#![allow(unsafe_code)]

mod adaptors;
mod bridge;
mod collect;
mod consumers;
mod driver;
#[cfg(feature = "rayon")]
mod from_rayon;
mod iter;
mod merge;
mod owned;
mod plumbing;
mod ranges;
mod slice;
mod sort;
mod sources;
mod stream;

use std::cmp::Ordering;

pub use bridge::ParallelBridge;
pub use collect::FromParallelIterator;
#[cfg(feature = "rayon")]
pub use from_rayon::from_rayon;
pub use iter::{IndexedParallelIterator, ParallelIterator};
pub use slice::{ParallelSlice, ParallelSliceMut};
pub use sources::{IntoParallelIterator, IntoParallelRefIterator, IntoParallelRefMutIterator, Items, Source};
pub use stream::stream;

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
pub fn for_each<I: Source>(items: I, f: impl Fn(I::Item) + Sync) {
    items.into_par_iter().for_each(f);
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
pub fn map<I: Source, R: Send>(items: I, f: impl Fn(I::Item) -> R + Sync) -> Vec<R> {
    items.into_par_iter().map(&f).collect()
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
pub fn map_reduce<I: Source, R: Send>(
    items: I,
    map: impl Fn(I::Item) -> R + Sync,
    reduce: impl Fn(R, R) -> R + Sync,
) -> Option<R> {
    items.into_par_iter().map(&map).reduce_with(reduce)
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
pub fn try_for_each<I: Source, E: Send>(items: I, f: impl Fn(I::Item) -> Result<(), E> + Sync) -> Result<(), E> {
    items.into_par_iter().try_for_each(f)
}

/// As [`map`], until `f` gives an error. It may wait, and is a cancellation point.
///
/// An error skips the later items, and lets those that have started finish. The call gives the error of the earliest
/// item that has one.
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
pub fn try_map<I: Source, R: Send, E: Send>(items: I, f: impl Fn(I::Item) -> Result<R, E> + Sync) -> Result<Vec<R>, E> {
    items.into_par_iter().map(&f).collect()
}

/// The result of the first item, in their order, for which `f` gives one. It may wait, and is a cancellation point.
///
/// The items before it all run. Of those after it, the ones that have started finish, and the rest are skipped.
///
/// ```
/// let root = marline::parallel::find_map(0..usize::MAX, |n| (n.checked_mul(n)? >= 1_000_000).then_some(n));
/// assert_eq!(root, Some(1000));
/// ```
///
/// # Panics
/// If `f` does, even for an item after the one that is found.
#[track_caller]
pub fn find_map<I: Source, R: Send>(items: I, f: impl Fn(I::Item) -> Option<R> + Sync) -> Option<R> {
    items.into_par_iter().find_map_first(f)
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
pub fn filter_map<I: Source, R: Send>(items: I, f: impl Fn(I::Item) -> Option<R> + Sync) -> Vec<R> {
    items.into_par_iter().filter_map(&f).collect()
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
pub fn fold<I: Source, A: Send>(
    items: I,
    init: impl Fn() -> A + Sync,
    step: impl Fn(A, I::Item) -> A + Sync,
    merge: impl Fn(A, A) -> A + Sync,
) -> A {
    items.into_par_iter().fold(&init, &step).reduce(&init, merge)
}

/// The slice in pieces of `size` elements. The last may be shorter.
///
/// ```
/// use marline::parallel::{chunks, map};
///
/// assert_eq!(map(chunks(&[1, 2, 3, 4, 5], 2), |pair| pair.iter().sum::<i32>()), [3, 7, 5]);
/// ```
///
/// # Panics
/// If `size` is zero.
#[track_caller]
pub fn chunks<T: Sync>(slice: &[T], size: usize) -> impl Items<Item = &[T]> {
    slice.par_chunks(size)
}

/// As [`chunks`], for pieces that can be changed.
///
/// ```
/// use marline::parallel::{chunks_mut, enumerate, for_each};
///
/// let mut pixels = vec![0; 64 * 64];
/// for_each(enumerate(chunks_mut(&mut pixels, 64)), |(y, row)| row.fill(y));
/// assert_eq!(pixels[64 * 9], 9);
/// ```
///
/// # Panics
/// If `size` is zero.
#[track_caller]
pub fn chunks_mut<T: Send>(slice: &mut [T], size: usize) -> impl Items<Item = &mut [T]> {
    slice.par_chunks_mut(size)
}

/// The items of `a` and `b` in pairs, as many as the shorter has.
///
/// ```
/// use marline::parallel::{for_each, zip};
///
/// let (mut positions, speeds) = ([0.0, 1.0], [2.0, 3.0, 4.0]);
/// for_each(zip(&mut positions, &speeds), |(position, speed)| *position += speed);
/// assert_eq!(positions, [2.0, 4.0]);
/// ```
pub fn zip<A: Items, B: Items>(a: A, b: B) -> impl Items<Item = (A::Item, B::Item)> {
    a.into_par_iter().zip(b)
}

/// Each item with its index.
///
/// ```
/// use marline::parallel::{enumerate, map};
///
/// assert_eq!(map(enumerate(&["a", "b"]), |(index, name)| format!("{index}{name}")), ["0a", "1b"]);
/// ```
pub fn enumerate<I: Items>(items: I) -> impl Items<Item = (usize, I::Item)> {
    items.into_par_iter().enumerate()
}

/// Sorts in parallel, and not keeping the order of equal elements. See [`sort_unstable_by`].
///
/// ```
/// let mut words = ["task", "fiber", "thread"];
/// marline::parallel::sort_unstable(&mut words);
/// assert_eq!(words, ["fiber", "task", "thread"]);
/// ```
///
/// # Panics
/// If `cmp` does. It may if `cmp` is not a total order.
#[track_caller]
pub fn sort_unstable<T: Ord + Send>(slice: &mut [T]) {
    slice.par_sort_unstable();
}

/// Sorts in parallel, as [`ParallelSliceMut`] describes. It may wait, and is a cancellation point.
///
/// ```
/// let mut depths = [0.5, -1.0, 2.0];
/// marline::parallel::sort_unstable_by(&mut depths, |a, b| f64::total_cmp(b, a));
/// assert_eq!(depths, [2.0, 0.5, -1.0]);
/// ```
///
/// # Panics
/// If `compare` does. It may if `compare` is not a total order.
#[track_caller]
pub fn sort_unstable_by<T: Send>(slice: &mut [T], compare: impl Fn(&T, &T) -> Ordering + Sync) {
    slice.par_sort_unstable_by(compare);
}
