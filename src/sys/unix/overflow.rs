//! The signal handler that recognises a fault in a fiber's guard and passes every other fault on, and the stack that it
//! runs on.

use std::cell::OnceCell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, mem, ptr};

use super::{Mapping, check, check_number, guard_stack, page_size};
use crate::sys::{OnFault, StackBounds, stay_loaded};

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
const SIGNAL_STACK_SIZE: usize = 64 * 1024;

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// What each signal did before our handler was installed.
static PREVIOUS: [OnceLock<libc::sigaction>; 2] = [const { OnceLock::new() }; 2];
/// That action has `SA_RESETHAND` and has been taken, so the kernel would have put the default in its place.
static IS_SPENT: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

struct Watch {
    on_fault: OnFault,
    /// Has a value on the threads that may run fibers.
    ///
    /// `on_fault` reads a thread-local. In a shared library a thread's first such read calls `malloc`, which may be
    /// the very function that has faulted. Reading a key never allocates, so the handler does that first.
    runs_fibers: libc::pthread_key_t,
}

/// The error is the number that `pthread_key_create` gave.
static WATCH: OnceLock<Result<Watch, c_int>> = OnceLock::new();

/// Prepares the calling thread to report an overflow of any fiber that it runs.
///
/// # Safety
/// `on_fault` does only what a signal handler may: it neither allocates nor waits for a lock.
pub(crate) unsafe fn watch_for_overflow(on_fault: OnFault) -> io::Result<()> {
    stay_loaded();
    let watch = WATCH.get_or_init(|| Watch::install(on_fault)).as_ref();
    let watch = watch.map_err(|&code| io::Error::from_raw_os_error(code))?;
    if watch.has_this_thread() {
        return Ok(());
    }
    SignalStack::install_if_missing()?;
    // No guard is at address zero, so this call does nothing but make the first read of its thread-local.
    on_fault(0, &|_| ());
    // SAFETY: the key is never deleted, and its value is never dereferenced.
    check_number(unsafe { libc::pthread_setspecific(watch.runs_fibers, ptr::dangling()) })
}

impl Watch {
    fn install(on_fault: OnFault) -> Result<Watch, c_int> {
        let mut runs_fibers = 0;
        // SAFETY: the pointer is to a local.
        if let code @ 1.. = unsafe { libc::pthread_key_create(&mut runs_fibers, None) } {
            return Err(code);
        }
        for (signal, previous) in SIGNALS.into_iter().zip(&PREVIOUS) {
            // SAFETY: all zeros is a valid `sigaction`, and `on_signal` has the signature that `SA_SIGINFO` calls for.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut action);
                let _ = previous.set(action);
                // Ours keeps the previous handler's mask and these flags, so the kernel blocks what that one expects.
                action.sa_flags &= libc::SA_NODEFER | libc::SA_RESTART;
                action.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
                action.sa_sigaction = on_signal as Handler as usize;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
        Ok(Watch { on_fault, runs_fibers })
    }

    fn has_this_thread(&self) -> bool {
        // SAFETY: the key is never deleted.
        !unsafe { libc::pthread_getspecific(self.runs_fibers) }.is_null()
    }
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, machine: *mut c_void) {
    if let Some(Ok(watch)) = WATCH.get()
        && watch.has_this_thread()
    {
        // SAFETY: the call only reads the text.
        let write = |text: &[u8]| _ = unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
        // SAFETY: the kernel passes a valid `info`.
        (watch.on_fault)(unsafe { (*info).si_addr() } as usize, &write);
    }
    // It was no fiber's overflow, so this does what the kernel would have done with the signal.
    let index = usize::from(signal != SIGNALS[0]);
    let Some(&libc::sigaction { sa_flags: flags, sa_sigaction: handler, .. }) = PREVIOUS[index].get() else { return };
    let is_spent = flags & libc::SA_RESETHAND != 0 && IS_SPENT[index].swap(true, Relaxed);
    // SAFETY: these calls are allowed in a signal handler, and a handler has the signature that its flags declare.
    unsafe {
        match if is_spent { libc::SIG_DFL } else { handler } {
            disposition @ (libc::SIG_DFL | libc::SIG_IGN) => {
                libc::signal(signal, disposition);
                libc::raise(signal);
            }
            _ if flags & libc::SA_SIGINFO != 0 => mem::transmute::<usize, Handler>(handler)(signal, info, machine),
            _ => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

/// The signal stack of a thread that std has not given one.
struct SignalStack(Mapping);

impl SignalStack {
    fn install_if_missing() -> io::Result<()> {
        thread_local!(static OWN: OnceCell<SignalStack> = const { OnceCell::new() });

        // SAFETY: all zeros is a valid `stack_t`, and the new mapping stays until `drop` has withdrawn it.
        unsafe {
            let mut stack: libc::stack_t = mem::zeroed();
            check(libc::sigaltstack(ptr::null(), &mut stack))?;
            if stack.ss_flags & libc::SS_DISABLE != 0 {
                let new = SignalStack(Mapping::new(page_size() + SIGNAL_STACK_SIZE)?);
                let (guard, limit) = (new.0.start(), new.0.start() + page_size());
                guard_stack(&StackBounds { guard, limit, top: limit + SIGNAL_STACK_SIZE, size: SIGNAL_STACK_SIZE })?;
                (stack.ss_sp, stack.ss_size, stack.ss_flags) = (limit as *mut _, SIGNAL_STACK_SIZE, 0);
                check(libc::sigaltstack(&stack, ptr::null_mut()))?;
                // In a thread-local's destructor the guard still stops an overflow, though perhaps without the report.
                let _ = OWN.try_with(|own| own.set(new));
            }
        }
        Ok(())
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
