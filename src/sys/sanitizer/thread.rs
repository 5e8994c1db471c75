//! ThreadSanitizer treats each stack as a thread, with a call stack of its own. A switch orders what came before it
//! with what comes after, as it does on the processor.

use std::cell::Cell;
use std::ffi::{c_uint, c_void};
use std::ptr;

unsafe extern "C" {
    fn __tsan_get_current_fiber() -> *mut c_void;
    fn __tsan_create_fiber(flags: c_uint) -> *mut c_void;
    fn __tsan_switch_to_fiber(fiber: *mut c_void, flags: c_uint);
    fn __tsan_destroy_fiber(fiber: *mut c_void);
}

/// The sanitizer's fiber. It is null until the stack starts, so that a context that is never resumed leaks nothing.
pub(crate) type Notes = *mut c_void;

thread_local!(static EXITED: Cell<Notes> = const { Cell::new(ptr::null_mut()) });

pub(crate) fn notes_for(_stack: &crate::sys::StackBounds) -> Notes {
    ptr::null_mut()
}

/// # Safety
/// The switch follows at once, in the same function: a return in between would be taken off the wrong call stack.
#[inline(always)]
pub(crate) unsafe fn leave(from: *mut Notes, to: *const Notes, for_good: bool) {
    // SAFETY: the caller's contract.
    unsafe {
        *from = __tsan_get_current_fiber();
        if for_good {
            EXITED.set(*from);
        }
        __tsan_switch_to_fiber(if (*to).is_null() { __tsan_create_fiber(0) } else { *to }, 0);
    }
}

/// # Safety
/// This follows a [`leave`] and its switch.
#[inline(never)]
pub(crate) unsafe fn arrive() {
    let exited = EXITED.replace(ptr::null_mut());
    if !exited.is_null() {
        // SAFETY: nothing resumes a stack that has exited.
        unsafe { __tsan_destroy_fiber(exited) };
    }
}
