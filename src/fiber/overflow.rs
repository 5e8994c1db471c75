//! The report of a stack overflow. It is written inside a fault handler, so it must not allocate.

use std::io::{Cursor, Write};

use crate::context;

/// If `address` is in the guard of the running fiber, passes the text of the report to `emit` and aborts.
pub(super) fn abort_if_in_guard(address: usize, emit: &dyn Fn(&[u8])) {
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
