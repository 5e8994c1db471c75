//! Starting a closure on a stack, and switching between stacks that have started.

use std::io;

use super::stack::Stack;
use crate::context::{self, Env};
use crate::sys::{self, Context, StackBounds};

/// Readies the calling thread to run fibers.
pub(crate) fn prepare_thread() -> io::Result<()> {
    sys::check_shadow_stack()?;

    sys::watch_for_overflow(super::overflow::abort_if_in_guard)
}

/// A context that runs `body` on `stack`, and then leaves for the context that `body` returns.
///
/// # Safety
/// The stack is unused, and stays so until `body` has returned and been left. `body` is small, sets the current region
/// before it relies on one, and does not unwind. It is leaked if the context is never resumed.
#[inline(always)]
pub(crate) unsafe fn prepare<F: FnOnce() -> *const Context>(stack: StackBounds, body: F) -> Context {
    unsafe extern "C" fn enter<F: FnOnce() -> *const Context>(body: *mut u8) -> ! {
        // SAFETY: `prepare` put an `F` here, and nothing is left on this stack once it has returned.
        unsafe { Context::exit(body.cast::<F>().read()()) }
    }
    const { assert!(size_of::<F>() <= 256 && align_of::<F>() <= 16) };
    let start = ((staggered_top(&stack) - size_of::<F>()) & !15) as *mut u8;
    // SAFETY: `start` is aligned and inside the unused stack, with room for an `F` above it.
    unsafe {
        start.cast::<F>().write(body);
        Context::new(&stack, start, enter::<F>)
    }
}

/// Where the first frame goes. Neighbours differ by cache lines, or their busy ends would share cache sets.
#[inline(always)]
fn staggered_top(stack: &StackBounds) -> usize {
    let colour = ((stack.top >> 12) as u32).wrapping_mul(0x9E37_79B9) >> 28;
    stack.top - sys::STACK_HEADER - colour as usize * 64
}

/// Suspends the running stack in `from` and resumes `to`.
///
/// # Safety
/// As for [`Context::switch`].
#[inline(always)]
pub(crate) unsafe fn switch(from: &Context, to: *const Context) {
    // SAFETY: `to` may be resumed. The region encloses this call, so it is alive when the switch returns.
    unsafe {
        let region = context::current();
        from.switch(to, 0);
        context::set_current(region);
    }
}

/// Calls `f` on `stack`, as part of the running region.
///
/// # Safety
/// The stack is unused.
pub(super) unsafe fn call_on(stack: &Stack, f: &mut dyn FnMut()) {
    let caller = Context::default();
    // SAFETY: the caller stays suspended here, with all that the body borrows, until the body has ended. If `f`
    // unwinds, the process aborts at the stack's `extern "C"` entry.
    unsafe {
        let parent = context::current();
        let callee = prepare(*stack.bounds(), || {
            context::nest_with(&Env { stack: Some(stack.bounds()), ..*parent.env() }, |_| f());
            &raw const caller
        });
        switch(&caller, &raw const callee);
    }
}
