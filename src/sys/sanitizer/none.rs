//! An ordinary build, in which all this comes to nothing.

#[derive(Default)]
pub(crate) struct Notes {}

#[inline(always)]
pub(crate) fn notes_for(_stack: &crate::sys::StackBounds) -> Notes {
    Notes {}
}

#[inline(always)]
pub(crate) unsafe fn leave(_from: *mut Notes, _to: *const Notes, _for_good: bool) {}

#[inline(always)]
pub(crate) unsafe fn arrive() {}
