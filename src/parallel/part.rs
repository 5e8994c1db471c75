//! Consecutive items that can be divided, and the plain kinds of them.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Range;

/// Some consecutive items, which it owns.
///
/// # Safety
/// `len` is exact, and several threads may call `take` at once, even if the type is not `Sync`.
pub unsafe trait Part: Send + Sized {
    type Item;

    /// Whether [`Part::take`] works. Without it a part can only be halved, down to single items.
    const HAS_RANDOM_ACCESS: bool = true;

    fn len(&self) -> usize;

    /// A part that owns the items in `range`.
    ///
    /// # Safety
    /// This type has random access, and the range is within `0..len`. Of all the parts that cover an item, at most one
    /// is dropped or used for anything but `take`.
    unsafe fn take(&self, range: Range<usize>) -> Self;

    /// The item of a part that has just one.
    fn into_item(self) -> Self::Item;

    #[inline]
    fn split(self, at: usize) -> (Self, Self) {
        let (len, whole) = (self.len(), ManuallyDrop::new(self));
        assert!(Self::HAS_RANDOM_ACCESS && at <= len);
        // SAFETY: the two ranges divide the items between them.
        unsafe { (whole.take(0..at), whole.take(at..len)) }
    }

    /// Calls `f` with its arguments.
    ///
    /// Being a method of a generic type, it is still a call when LLVM gets it, which thus learns that an item or a slot
    /// that is a reference aliases nothing else that `f` touches. Items of one or two bytes are vectorised only then.
    #[inline]
    fn call_unaliased<X, R>(item: Self::Item, slot: X, f: impl FnOnce(Self::Item, X) -> R) -> R {
        f(item, slot)
    }
}

// SAFETY: a range is only numbers.
unsafe impl Part for Range<usize> {
    type Item = usize;

    #[inline(always)]
    fn len(&self) -> usize {
        self.end.saturating_sub(self.start)
    }

    #[inline(always)]
    unsafe fn take(&self, range: Range<usize>) -> Self {
        self.start + range.start..self.start + range.end
    }

    #[inline(always)]
    fn into_item(self) -> usize {
        self.start
    }
}

/// A part of a borrowed slice.
pub trait SlicePart: Part {
    type Slice;

    fn into_slice(self) -> Self::Slice;
}

// SAFETY: a shared slice of `Sync` values is itself `Sync`.
unsafe impl<'a, T: Sync> Part for &'a [T] {
    type Item = &'a T;

    #[inline(always)]
    fn len(&self) -> usize {
        <[T]>::len(self)
    }

    #[inline(always)]
    unsafe fn take(&self, range: Range<usize>) -> Self {
        // SAFETY: the caller has checked the range.
        unsafe { self.get_unchecked(range) }
    }

    #[inline(always)]
    fn into_item(self) -> &'a T {
        &self[0]
    }
}

impl<'a, T: Sync> SlicePart for &'a [T] {
    type Slice = &'a [T];

    #[inline(always)]
    fn into_slice(self) -> &'a [T] {
        self
    }
}

/// A `&mut [T]` as a pointer, since a part of one cannot be taken through a shared reference.
#[derive(Debug)]
pub struct SliceMut<'a, T>(*mut [T], PhantomData<&'a mut [T]>);

// SAFETY: this stands for a `&mut [T]`.
unsafe impl<T: Send> Send for SliceMut<'_, T> {}

impl<'a, T> SliceMut<'a, T> {
    pub(super) fn new(slice: &'a mut [T]) -> SliceMut<'a, T> {
        SliceMut(slice, PhantomData)
    }
}

// SAFETY: `take` reads only the pointer.
unsafe impl<'a, T: Send> Part for SliceMut<'a, T> {
    type Item = &'a mut T;

    #[inline(always)]
    fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    unsafe fn take(&self, range: Range<usize>) -> Self {
        // SAFETY: the caller has checked the range.
        let first = unsafe { self.0.cast::<T>().add(range.start) };
        SliceMut(std::ptr::slice_from_raw_parts_mut(first, range.end - range.start), PhantomData)
    }

    #[inline(always)]
    fn into_item(self) -> &'a mut T {
        &mut self.into_slice()[0]
    }
}

impl<'a, T: Send> SlicePart for SliceMut<'a, T> {
    type Slice = &'a mut [T];

    #[inline(always)]
    fn into_slice(self) -> &'a mut [T] {
        // SAFETY: this part alone has these elements, for as long as they are borrowed.
        unsafe { &mut *self.0 }
    }
}
