//! The items of a vector, owned where they lie in its memory, so that they can be moved out in any order.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr;

use super::part::Part;

/// Owns some consecutive values, and borrows their memory.
#[derive(Debug)]
pub(super) struct Owned<'a, T> {
    first: *mut T,
    len: usize,
    _memory: PhantomData<&'a mut [T]>,
}

// SAFETY: this is the only way to its values.
unsafe impl<T: Send> Send for Owned<'_, T> {}

impl<'a, T> Owned<'a, T> {
    /// Takes over the values of `vector`, which is left empty.
    pub(super) fn drain(vector: &'a mut Vec<T>) -> Owned<'a, T> {
        let len = vector.len();
        // SAFETY: a length of zero is always valid.
        unsafe { vector.set_len(0) };
        Owned { first: vector.as_mut_ptr(), len, _memory: PhantomData }
    }
}

// SAFETY: `take` reads only the pointer.
unsafe impl<T: Send> Part for Owned<'_, T> {
    type Item = T;

    #[inline(always)]
    fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    unsafe fn take(&self, range: Range<usize>) -> Self {
        // SAFETY: the caller has checked the range.
        Owned { first: unsafe { self.first.add(range.start) }, len: range.end - range.start, _memory: PhantomData }
    }

    #[inline(always)]
    fn into_item(self) -> T {
        assert!(self.len == 1);
        // SAFETY: the part owns this value, and is not dropped.
        unsafe { ManuallyDrop::new(self).first.read() }
    }
}

impl<T> Drop for Owned<'_, T> {
    fn drop(&mut self) {
        // SAFETY: the part owns these values.
        unsafe { ptr::slice_from_raw_parts_mut(self.first, self.len).drop_in_place() };
    }
}
