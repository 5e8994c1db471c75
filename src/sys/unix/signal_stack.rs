//! Somewhere for the fault handler to run when the running stack is full.

use std::cell::OnceCell;
use std::{io, mem, ptr};

use super::{Mapping, check, install_guard, page_size};

const SIGNAL_STACK_SIZE: usize = 64 * 1024;

/// Gives the calling thread a signal stack, unless it has one.
pub(super) fn ensure_signal_stack() -> io::Result<()> {
    thread_local!(static SIGNAL_STACK: OnceCell<Option<SignalStack>> = const { OnceCell::new() });

    let prepared = SIGNAL_STACK.try_with(|stack| {
        if stack.get().is_none() {
            let _ = stack.set(SignalStack::install_if_missing()?);
        }
        Ok(())
    });
    // In a thread-local's destructor the guard still stops an overflow, though perhaps without the report.
    prepared.unwrap_or(Ok(()))
}

/// The signal stack of a thread that std has not given one.
struct SignalStack {
    _memory: Mapping,
}

impl SignalStack {
    fn install_if_missing() -> io::Result<Option<SignalStack>> {
        // SAFETY: all zeros is a valid `stack_t`, and the new mapping stays until `drop` has withdrawn it.
        unsafe {
            let mut stack: libc::stack_t = mem::zeroed();
            check(libc::sigaltstack(ptr::null(), &mut stack))?;
            if stack.ss_flags & libc::SS_DISABLE == 0 {
                return Ok(None);
            }
            let memory = Mapping::new(page_size() + SIGNAL_STACK_SIZE)?;
            let bottom = memory.start() + page_size();
            install_guard(memory.start()..bottom)?;
            (stack.ss_sp, stack.ss_size, stack.ss_flags) = (bottom as *mut _, SIGNAL_STACK_SIZE, 0);
            check(libc::sigaltstack(&stack, ptr::null_mut()))?;
            Ok(Some(SignalStack { _memory: memory }))
        }
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        // SAFETY: all zeros is a valid `stack_t`, and disabling the signal stack has no preconditions.
        unsafe {
            let disabled = libc::stack_t { ss_flags: libc::SS_DISABLE, ss_size: SIGNAL_STACK_SIZE, ..mem::zeroed() };
            libc::sigaltstack(&disabled, ptr::null_mut());
        }
    }
}
