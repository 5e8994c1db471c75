//! The signal handler that recognises a fault in a fiber's guard, and passes every other fault on.

use std::cell::OnceCell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{io, mem, ptr};

use super::{Mapping, check, install_guard, page_size};
use crate::sys::OnFault;

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
const SIGNAL_STACK_SIZE: usize = 64 * 1024;

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

static PREVIOUS: [OnceLock<libc::sigaction>; 2] = [const { OnceLock::new() }; 2];

static ON_FAULT: OnceLock<OnFault> = OnceLock::new();

/// Prepares the calling thread to report an overflow of any fiber that it runs.
pub(crate) fn watch_for_overflow(on_fault: OnFault) -> io::Result<()> {
    thread_local!(static SIGNAL_STACK: OnceCell<Option<SignalStack>> = const { OnceCell::new() });

    ON_FAULT.get_or_init(|| {
        install_handler();
        on_fault
    });
    let prepared = SIGNAL_STACK.try_with(|stack| {
        if stack.get().is_none() {
            let _ = stack.set(SignalStack::install_if_missing()?);
        }
        Ok(())
    });
    // In a thread-local's destructor the guard still stops an overflow, though perhaps without the report.
    prepared.unwrap_or(Ok(()))
}

fn install_handler() {
    for (signal, previous) in SIGNALS.into_iter().zip(&PREVIOUS) {
        // SAFETY: all zeros is a valid `sigaction`, and `on_fault` has the signature that `SA_SIGINFO` calls for.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            let _ = previous.set(action);
            action.sa_sigaction = on_fault as Handler as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, machine: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, and a previous handler has the signature that its flags declare.
    unsafe {
        if let Some(on_fault) = ON_FAULT.get() {
            on_fault((*info).si_addr() as usize, &|text| {
                libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
            });
        }
        let Some(previous) = PREVIOUS[usize::from(signal != SIGNALS[0])].get() else { return };
        match previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, previous, ptr::null_mut());
                libc::raise(signal);
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(handler)(signal, info, machine);
            }
            handler => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

/// Somewhere for the handler to run, on a thread that std has not given a signal stack.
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
