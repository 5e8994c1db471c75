//! Items that are made of other items.

use std::ops::Range;
use std::{iter, slice};

use super::items::{Items, PartUser, Sealed};
use super::part::{Part, SliceMut, SlicePart};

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
    assert!(size > 0, "the chunk size is 0, and the least is 1");
    Chunks { slice, size }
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
    assert!(size > 0, "the chunk size is 0, and the least is 1");
    Chunks { slice: SliceMut::new(slice), size }
}

/// The items of `a` and `b` in pairs, as many as the shorter has. A loop drops the others before it begins.
///
/// ```
/// use marline::parallel::{for_each, zip};
///
/// let (mut positions, speeds) = ([0.0, 1.0], [2.0, 3.0, 4.0]);
/// for_each(zip(&mut positions, &speeds), |(position, speed)| *position += speed);
/// assert_eq!(positions, [2.0, 4.0]);
/// ```
pub fn zip<A: Items, B: Items>(a: A, b: B) -> impl Items<Item = (A::Item, B::Item)> {
    Zip(a, b)
}

/// Each item with its index.
///
/// ```
/// use marline::parallel::{enumerate, map};
///
/// assert_eq!(map(enumerate(&["a", "b"]), |(index, name)| format!("{index}{name}")), ["0a", "1b"]);
/// ```
pub fn enumerate<I: Items>(items: I) -> impl Items<Item = (usize, I::Item)> {
    Zip(0..usize::MAX, items)
}

struct Chunks<S> {
    slice: S,
    size: usize,
}

impl<'a, T> IntoIterator for Chunks<&'a [T]> {
    type Item = &'a [T];
    type IntoIter = slice::Chunks<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.slice.chunks(self.size)
    }
}

impl<'a, T: Send> IntoIterator for Chunks<SliceMut<'a, T>> {
    type Item = &'a mut [T];
    type IntoIter = slice::ChunksMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.slice.into_slice().chunks_mut(self.size)
    }
}

impl<S: SlicePart> Sealed for Chunks<S>
where
    Chunks<S>: IntoIterator<Item = S::Slice>,
{
    fn with_part<U: PartUser<Self::Item>>(self, user: U) -> U::Output {
        user.call(self)
    }
}

// SAFETY: it only passes `take` on to the slice.
unsafe impl<S: SlicePart> Part for Chunks<S> {
    type Item = S::Slice;

    #[inline(always)]
    fn len(&self) -> usize {
        self.slice.len().div_ceil(self.size)
    }

    #[inline(always)]
    unsafe fn take(&self, range: Range<usize>) -> Self {
        let element = |chunk: usize| chunk.saturating_mul(self.size).min(self.slice.len());
        // SAFETY: different chunks have different elements, all within the slice.
        Chunks { slice: unsafe { self.slice.take(element(range.start)..element(range.end)) }, size: self.size }
    }

    #[inline(always)]
    fn into_item(self) -> S::Slice {
        self.slice.into_slice()
    }
}

/// Two collections, or two parts of the same length.
struct Zip<A, B>(A, B);

impl<A: IntoIterator, B: IntoIterator> IntoIterator for Zip<A, B> {
    type Item = (A::Item, B::Item);
    type IntoIter = iter::Zip<A::IntoIter, B::IntoIter>;

    fn into_iter(self) -> Self::IntoIter {
        iter::zip(self.0, self.1)
    }
}

impl<A: Sealed, B: Sealed> Sealed for Zip<A, B> {
    fn with_part<U: PartUser<Self::Item>>(self, user: U) -> U::Output {
        self.0.with_part(WithFirst { second: self.1, user })
    }
}

struct WithFirst<B, U> {
    second: B,
    user: U,
}

impl<Item, B: Sealed, U: PartUser<(Item, B::Item)>> PartUser<Item> for WithFirst<B, U> {
    type Output = U::Output;

    fn call<P: Part<Item = Item>>(self, first: P) -> U::Output {
        self.second.with_part(WithSecond { first, user: self.user })
    }
}

struct WithSecond<A, U> {
    first: A,
    user: U,
}

impl<Item, A: Part, U: PartUser<(A::Item, Item)>> PartUser<Item> for WithSecond<A, U> {
    type Output = U::Output;

    fn call<P: Part<Item = Item>>(self, second: P) -> U::Output {
        let len = self.first.len().min(second.len());
        let pairs = Zip(truncate(self.first, len), truncate(second, len));
        self.user.call(pairs)
    }
}

fn truncate<P: Part>(part: P, len: usize) -> P {
    if part.len() == len {
        return part;
    }
    let (kept, excess) = part.split(len);
    drop(excess);
    kept
}

// SAFETY: the two parts have the same length, and it only passes `take` on to them.
unsafe impl<A: Part, B: Part> Part for Zip<A, B> {
    type Item = (A::Item, B::Item);

    const HAS_RANDOM_ACCESS: bool = A::HAS_RANDOM_ACCESS && B::HAS_RANDOM_ACCESS;

    #[inline(always)]
    fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    unsafe fn take(&self, range: Range<usize>) -> Self {
        // SAFETY: the caller's promises hold for both parts.
        unsafe { Zip(self.0.take(range.clone()), self.1.take(range)) }
    }

    #[inline(always)]
    fn into_item(self) -> Self::Item {
        (self.0.into_item(), self.1.into_item())
    }

    #[inline]
    fn split(self, at: usize) -> (Self, Self) {
        let (first, second) = (self.0.split(at), self.1.split(at));
        (Zip(first.0, second.0), Zip(first.1, second.1))
    }
}
