//! ThreadSanitizer treats each stack as a thread, with a call stack of its own. A switch orders what came before it
//! with what comes after, as it does on the processor.

use std::cell::Cell;
use std::ffi::{c_uint, c_void};
use std::ptr;

use crate::sys::StackBounds;
use crate::sys::switch::Entry;

unsafe extern "C" {
    fn __tsan_get_current_fiber() -> *mut c_void;
    fn __tsan_create_fiber(flags: c_uint) -> *mut c_void;
    fn __tsan_switch_to_fiber(fiber: *mut c_void, flags: c_uint);
    fn __tsan_destroy_fiber(fiber: *mut c_void);
}

#[derive(Default)]
pub(crate) struct Notes {
    /// Null until the stack starts, so that a context that is never resumed leaks nothing.
    fiber: *mut c_void,
    entry: Option<Entry>,
}

thread_local! {
    static STARTING: Cell<Option<Entry>> = const { Cell::new(None) };
    static EXITED: Cell<*mut c_void> = const { Cell::new(ptr::null_mut()) };
}

impl Notes {
    /// The notes for a new stack, and the function to start it with.
    pub(crate) fn new(_stack: &StackBounds, entry: Entry) -> (Notes, Entry) {
        (Notes { fiber: ptr::null_mut(), entry: Some(entry) }, begin)
    }
}

unsafe extern "C" fn begin(start: *mut u8) -> ! {
    // SAFETY: a switch to a new context has just been made.
    unsafe {
        arrive();
        STARTING.take().expect("a new context has an entry")(start)
    }
}

/// # Safety
/// The switch follows at once, in the same function: a return in between would be taken off the wrong call stack.
#[inline(always)]
pub(crate) unsafe fn leave(from: *mut Notes, to: *const Notes, for_good: bool) {
    // SAFETY: the caller's contract.
    unsafe {
        (*from).fiber = __tsan_get_current_fiber();
        if for_good {
            EXITED.set((*from).fiber);
        }
        let mut fiber = (*to).fiber;
        if fiber.is_null() {
            STARTING.set((*to).entry);
            fiber = __tsan_create_fiber(0);
        }
        __tsan_switch_to_fiber(fiber, 0);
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
