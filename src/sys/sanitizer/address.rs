//! AddressSanitizer needs the bounds of the running stack. It also keeps locals on a *fake stack*, to catch their use
//! after a return, and each real stack has its own.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

unsafe extern "C" {
    fn __sanitizer_start_switch_fiber(save_fake_stack: *mut *mut c_void, bottom: usize, size: usize);
    fn __sanitizer_finish_switch_fiber(fake_stack: *mut c_void, old_bottom: *mut usize, old_size: *mut usize);
    fn __asan_unpoison_memory_region(start: usize, size: usize);
    fn __asan_get_current_fake_stack() -> *mut c_void;
    fn __asan_addr_is_in_fake_stack(stack: *mut c_void, at: *const u8, start: *mut usize, end: *mut usize) -> usize;
}

/// More than the frames that are left on a stack when it exits: its entry, with whatever has been inlined there.
const LAST_FRAMES: usize = 64 * 1024;

#[derive(Default)]
pub(crate) struct Notes {
    bottom: usize,
    size: usize,
    fake_stack: *mut c_void,
}

struct Passage {
    from: *mut Notes,
    to: *const Notes,
    for_good: bool,
}

// The switch that is under way. There is none when a stack switches to itself.
thread_local!(static PASSAGE: Cell<Option<Passage>> = const { Cell::new(None) });

pub(crate) fn notes_for(stack: &crate::sys::StackBounds) -> Notes {
    Notes { bottom: stack.limit, size: stack.top - stack.limit, fake_stack: ptr::null_mut() }
}

/// # Safety
/// The switch follows at once, and both notes stay where they are until [`arrive`] has returned.
#[inline(always)]
pub(crate) unsafe fn leave(from: *mut Notes, to: *const Notes, for_good: bool) {
    if !ptr::eq(from, to) {
        PASSAGE.set(Some(Passage { from, to, for_good }));
        // SAFETY: the caller's contract.
        unsafe { __sanitizer_start_switch_fiber(&raw mut (*from).fake_stack, (*to).bottom, (*to).size) };
    }
}

/// # Safety
/// This follows a [`leave`] and its switch.
#[inline(never)]
pub(crate) unsafe fn arrive() {
    let Some(Passage { from, to, for_good }) = PASSAGE.take() else { return };
    // SAFETY: the caller's contract. The notes of a stack that has exited are not read once its fake stack has gone.
    unsafe {
        let fake_stack = if for_good { (*from).fake_stack } else { (*to).fake_stack };
        // This is also how the bounds of a thread's own stack become known.
        __sanitizer_finish_switch_fiber(fake_stack, &raw mut (*from).bottom, &raw mut (*from).size);
        if for_good {
            // Frames that never return leave their red zones behind, for the stack's next user to trip over.
            let dirty = (*from).size.min(LAST_FRAMES);
            __asan_unpoison_memory_region((*from).bottom + (*from).size - dirty, dirty);
            // The only way to free a fake stack is to hold it, and then switch without saving it.
            __sanitizer_start_switch_fiber(ptr::null_mut(), (*to).bottom, (*to).size);
            __sanitizer_finish_switch_fiber((*to).fake_stack, ptr::null_mut(), ptr::null_mut());
        }
    }
}

/// Where the frame that owns `local` is on the running stack, though the local itself may be on the fake one.
pub(crate) fn on_real_stack(local: &u8) -> usize {
    let unwanted = ptr::null_mut();
    // SAFETY: the calls only look at the sanitizer's own records, and accept null for each of these arguments.
    match unsafe { __asan_addr_is_in_fake_stack(__asan_get_current_fake_stack(), local, unwanted, unwanted) } {
        0 => ptr::from_ref(local).addr(),
        frame => frame,
    }
}
