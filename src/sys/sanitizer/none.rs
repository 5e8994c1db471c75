//! An ordinary build, in which all this comes to nothing.

use crate::sys::StackBounds;
use crate::sys::switch::Entry;

#[derive(Default)]
pub(crate) struct Notes {}

impl Notes {
    #[inline(always)]
    pub(crate) fn new(_stack: &StackBounds, entry: Entry) -> (Notes, Entry) {
        (Notes {}, entry)
    }
}

#[inline(always)]
pub(crate) unsafe fn leave(_from: *mut Notes, _to: *const Notes, _for_good: bool) {}

#[inline(always)]
pub(crate) unsafe fn arrive() {}
