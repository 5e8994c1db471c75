//! Running on stacks: readying a thread for it, calling a closure on one, and switching between them.

use std::io::{self, Cursor, Write};

use super::Stack;
use crate::context::{self, Env};
pub(crate) use crate::sys::prepare;
use crate::sys::{self, Context};

/// Readies the calling thread to run fibers.
pub(crate) fn prepare_thread() -> io::Result<()> {
    sys::check_shadow_stack()?;
    // SAFETY: the function reads the current region and its task's name, and writes without allocating.
    unsafe { sys::watch_for_overflow(abort_if_in_guard) }
}

/// If `address` is in the guard of the running fiber, passes the text of the report to `emit` and aborts. It runs
/// inside a fault handler, so it must not allocate.
fn abort_if_in_guard(address: usize, emit: &dyn Fn(&[u8])) {
    context::with_current(|region| {
        let env = region.env();
        let Some(stack) = env.stack.filter(|stack| (stack.guard..stack.limit).contains(&address)) else { return };
        match env.task {
            Some(task) => {
                emit(b"\nmarline: task '");
                emit(task.info().name().unwrap_or("<unnamed>").as_bytes());
                emit(b"'");
            }
            None => emit(b"\nmarline: a fiber"),
        }
        let mut text = Cursor::new([0; 160]);
        let (bytes, kib) = (stack.size, stack.size / 1024);
        let _ = writeln!(text, " has overflowed its stack of {bytes} bytes ({kib} KiB)");
        let _ = writeln!(text, "marline: stack overflow, aborting; `stack_size` asks for a larger one");
        emit(&text.get_ref()[..text.position() as usize]);
        std::process::abort();
    });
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

/// Calls `f` on `stack`, as part of the running region. The process aborts if `f` unwinds.
pub(super) fn call_on(stack: &mut Stack, f: &mut dyn FnMut()) {
    let (caller, stack) = (Context::default(), stack.bounds());
    let body = || {
        // SAFETY: only the stack changes, to the one that this runs on.
        unsafe { context::nest_with(&Env { stack: Some(stack), ..*context::current().env() }, |_| f()) };
        &raw const caller
    };
    // SAFETY: this call has the sole right to the stack, and stays suspended here, with all that the body borrows,
    // until the body has ended. An unwind stops at the stack's `extern "C"` entry.
    unsafe { switch(&caller, &prepare(*stack, body)) };
}
