//! What the prelude adds to slices: chunks, windows and sorts.

use std::cmp::Ordering;

use super::driver::Plan;
use super::plumbing::{Consumer, Producer, sources};

use super::sources::IterMut;
use super::{IndexedParallelIterator, sort};

/// Loops over the parts of a slice.
///
/// ```
/// use marline::prelude::*;
///
/// let rises: Vec<_> = [1, 4, 9, 16].par_windows(2).map(|pair| pair[1] - pair[0]).collect();
/// assert_eq!(rises, [3, 5, 7]);
/// ```
///
/// # Panics
/// Each method does if `size` is zero.
pub trait ParallelSlice<T: Sync> {
    /// The slice that the other methods go over.
    fn as_parallel_slice(&self) -> &[T];

    /// The slice in pieces of `size` elements. The last may be shorter.
    #[track_caller]
    fn par_chunks(&self, size: usize) -> Chunks<'_, T> {
        Chunks { slice: self.as_parallel_slice(), size: checked(size, "chunk") }
    }

    /// As [`par_chunks`](Self::par_chunks), without a last piece that is shorter.
    #[track_caller]
    fn par_chunks_exact(&self, size: usize) -> ChunksExact<'_, T> {
        ChunksExact { slice: self.as_parallel_slice(), size: checked(size, "chunk") }
    }

    /// Every `size` neighbouring elements.
    #[track_caller]
    fn par_windows(&self, size: usize) -> Windows<'_, T> {
        Windows { slice: self.as_parallel_slice(), size: checked(size, "window") }
    }
}

/// Loops over the parts of a slice that can be changed, and sorts.
///
/// A sort may wait, and is a cancellation point. So may its comparisons, but up to a million elements are compared one
/// after another. However it ends, every element is in the slice once. It takes O(n log n) comparisons at worst, and
/// O(n) for a slice that is nearly sorted. A stable sort may allocate as much as the slice takes. An unstable one
/// allocates little, and orders equal elements in the same way in every run.
///
/// ```
/// use marline::prelude::*;
///
/// let mut words = ["thread", "task", "fiber", "pool"];
/// words.par_sort_by_key(|word| word.len());
/// assert_eq!(words, ["task", "pool", "fiber", "thread"]);
/// ```
///
/// # Panics
/// The chunks do if `size` is zero. A sort does if a comparison does, and may if the order is not total.
pub trait ParallelSliceMut<T: Send> {
    /// The slice that the other methods go over.
    fn as_parallel_slice_mut(&mut self) -> &mut [T];

    /// The slice in pieces of `size` elements. The last may be shorter.
    #[track_caller]
    fn par_chunks_mut(&mut self, size: usize) -> ChunksMut<'_, T> {
        ChunksMut { slice: IterMut::new(self.as_parallel_slice_mut()), size: checked(size, "chunk") }
    }

    /// As [`par_chunks_mut`](Self::par_chunks_mut), without a last piece that is shorter.
    #[track_caller]
    fn par_chunks_exact_mut(&mut self, size: usize) -> ChunksExactMut<'_, T> {
        ChunksExactMut { slice: IterMut::new(self.as_parallel_slice_mut()), size: checked(size, "chunk") }
    }

    /// Sorts, and keeps the order of equal elements.
    #[track_caller]
    fn par_sort(&mut self)
    where
        T: Ord,
    {
        sort::stable(self.as_parallel_slice_mut(), &T::cmp);
    }

    /// As [`par_sort`](Self::par_sort), in the order of `compare`.
    #[track_caller]
    fn par_sort_by<F: Fn(&T, &T) -> Ordering + Sync>(&mut self, compare: F) {
        sort::stable(self.as_parallel_slice_mut(), &compare);
    }

    /// As [`par_sort`](Self::par_sort), in the order of the keys, which are made anew for each comparison.
    #[track_caller]
    fn par_sort_by_key<K: Ord, F: Fn(&T) -> K + Sync>(&mut self, key: F) {
        self.par_sort_by(|a, b| key(a).cmp(&key(b)));
    }

    /// Sorts, and may change the order of equal elements.
    #[track_caller]
    fn par_sort_unstable(&mut self)
    where
        T: Ord,
    {
        sort::unstable(self.as_parallel_slice_mut(), &T::cmp);
    }

    /// As [`par_sort_unstable`](Self::par_sort_unstable), in the order of `compare`.
    #[track_caller]
    fn par_sort_unstable_by<F: Fn(&T, &T) -> Ordering + Sync>(&mut self, compare: F) {
        sort::unstable(self.as_parallel_slice_mut(), &compare);
    }

    /// As [`par_sort_unstable`](Self::par_sort_unstable), in the order of the keys.
    #[track_caller]
    fn par_sort_unstable_by_key<K: Ord, F: Fn(&T) -> K + Sync>(&mut self, key: F) {
        self.par_sort_unstable_by(|a, b| key(a).cmp(&key(b)));
    }
}

impl<T: Sync> ParallelSlice<T> for [T] {
    fn as_parallel_slice(&self) -> &[T] {
        self
    }
}

impl<T: Send> ParallelSliceMut<T> for [T] {
    fn as_parallel_slice_mut(&mut self) -> &mut [T] {
        self
    }
}

#[track_caller]
fn checked(size: usize, what: &str) -> usize {
    assert!(size > 0, "the {what} size is 0, and the least is 1");
    size
}

/// Defines iterators over the parts of a slice. What is between the braces is as for [`sources`].
macro_rules! parts {
    ($($(#[$derive:meta])* $name:ident: $bound:ident, $slice:ty => $part:ty { $($how:tt)* })*) => {$(
        $(#[$derive])*
        pub struct $name<'a, T> {
            slice: $slice,
            size: usize,
        }

        sources!(impl['a, T: $bound] $name<'a, T> => $part { $($how)* });
    )*};
}

parts! {
    #[derive(Clone, Debug)]
    Chunks: Sync, &'a [T] => &'a [T] {
        |it| it.slice.len().div_ceil(it.size),
        |start, end| it.slice[start * it.size..end.saturating_mul(it.size).min(it.slice.len())].chunks(it.size)
    }
    #[derive(Clone, Debug)]
    ChunksExact: Sync, &'a [T] => &'a [T] {
        |it| it.slice.len() / it.size,
        |start, end| it.slice[start * it.size..end * it.size].chunks_exact(it.size)
    }
    #[derive(Clone, Debug)]
    Windows: Sync, &'a [T] => &'a [T] {
        |it| it.slice.len().saturating_sub(it.size - 1),
        |start, end| it.slice[start..end + (it.size - 1)].windows(it.size)
    }
    #[derive(Debug)]
    ChunksMut: Send, IterMut<'a, T> => &'a mut [T] {
        |it| it.slice.len().div_ceil(it.size),
        |start, end| {
            let end = end.saturating_mul(it.size).min(it.slice.len());
            // SAFETY: different chunks have different elements.
            unsafe { it.slice.part(start * it.size, end) }.chunks_mut(it.size)
        }
    }
    #[derive(Debug)]
    ChunksExactMut: Send, IterMut<'a, T> => &'a mut [T] {
        |it| it.slice.len() / it.size,
        // SAFETY: different chunks have different elements.
        |start, end| unsafe { it.slice.part(start * it.size, end * it.size) }.chunks_exact_mut(it.size)
    }
}

impl<'a, T> ChunksExact<'a, T> {
    /// The elements that are in no chunk.
    pub fn remainder(&self) -> &'a [T] {
        self.slice.chunks_exact(self.size).remainder()
    }
}

impl<T: Send> ChunksExactMut<'_, T> {
    /// The elements that are in no chunk.
    pub fn remainder(&mut self) -> &mut [T] {
        let len = self.slice.len();
        // SAFETY: no loop has these elements, and the result borrows `self`.
        unsafe { self.slice.part(len - len % self.size, len) }
    }
}
