//! The signal handler that recognises a fault in a fiber's guard, and passes every other fault on.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, mem, ptr};

use super::signal_stack::ensure_signal_stack;
use crate::sys::{OnFault, stay_loaded};

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// What a signal did before our handler was installed.
struct Previous {
    action: libc::sigaction,
    /// The action has `SA_RESETHAND` and has been taken, so the kernel would have put the default in its place.
    is_spent: AtomicBool,
}

static PREVIOUS: [OnceLock<Previous>; 2] = [const { OnceLock::new() }; 2];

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
pub(crate) fn watch_for_overflow(on_fault: OnFault) -> io::Result<()> {
    stay_loaded();
    let watch = WATCH.get_or_init(|| Watch::install(on_fault)).as_ref();
    watch.map_err(|&code| io::Error::from_raw_os_error(code))?.add_this_thread()?;
    ensure_signal_stack()
}

impl Watch {
    fn install(on_fault: OnFault) -> Result<Watch, c_int> {
        let mut runs_fibers = 0;
        // SAFETY: the pointer is to a local.
        if let code @ 1.. = unsafe { libc::pthread_key_create(&mut runs_fibers, None) } {
            return Err(code);
        }
        SIGNALS.into_iter().zip(&PREVIOUS).for_each(|(signal, previous)| install_handler(signal, previous));
        Ok(Watch { on_fault, runs_fibers })
    }

    fn has_this_thread(&self) -> bool {
        // SAFETY: the key is never deleted.
        !unsafe { libc::pthread_getspecific(self.runs_fibers) }.is_null()
    }

    fn add_this_thread(&self) -> io::Result<()> {
        if self.has_this_thread() {
            return Ok(());
        }
        // No guard is at address zero, so this call does nothing but make the first read of its thread-local.
        (self.on_fault)(0, &|_| ());
        // SAFETY: the key is never deleted, and its value is never dereferenced.
        match unsafe { libc::pthread_setspecific(self.runs_fibers, ptr::dangling()) } {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }
}

fn install_handler(signal: c_int, previous: &OnceLock<Previous>) {
    // SAFETY: all zeros is a valid `sigaction`, and `on_signal` has the signature that `SA_SIGINFO` calls for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        let _ = previous.set(Previous { action, is_spent: AtomicBool::new(false) });
        // Ours keeps the previous handler's mask and these flags, so the kernel blocks what that handler expects.
        action.sa_flags &= libc::SA_NODEFER | libc::SA_RESTART;
        action.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
        action.sa_sigaction = on_signal as Handler as usize;
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, machine: *mut c_void) {
    if let Some(Ok(watch)) = WATCH.get()
        && watch.has_this_thread()
    {
        // SAFETY: the kernel passes a valid `info`.
        let address = unsafe { (*info).si_addr() } as usize;
        (watch.on_fault)(address, &write_to_stderr);
    }
    if let Some(previous) = PREVIOUS[usize::from(signal != SIGNALS[0])].get() {
        // SAFETY: these are the kernel's arguments.
        unsafe { previous.deliver(signal, info, machine) }
    }
}

fn write_to_stderr(text: &[u8]) {
    // SAFETY: the call only reads the text.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
}

impl Previous {
    /// Does what the kernel would have done with the signal.
    ///
    /// # Safety
    /// The arguments are those that the kernel gave to the running handler.
    unsafe fn deliver(&self, signal: c_int, info: *mut libc::siginfo_t, machine: *mut c_void) {
        let flags = self.action.sa_flags;
        let is_spent = flags & libc::SA_RESETHAND != 0 && self.is_spent.swap(true, Relaxed);
        // SAFETY: these calls are allowed in a signal handler, and a handler has the signature that its flags declare.
        unsafe {
            match if is_spent { libc::SIG_DFL } else { self.action.sa_sigaction } {
                disposition @ (libc::SIG_DFL | libc::SIG_IGN) => {
                    libc::signal(signal, disposition);
                    libc::raise(signal);
                }
                handler if flags & libc::SA_SIGINFO != 0 => {
                    mem::transmute::<usize, Handler>(handler)(signal, info, machine);
                }
                handler => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal),
            }
        }
    }
}
