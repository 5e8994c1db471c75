//! A fence that one thread makes on behalf of all the others, which then need only a compiler fence.
//!
//! A process has to register for it first. That is instant while it has one thread, and otherwise waits for a grace
//! period of the kernel, which takes 5 to 25 ms. So a thread is started to do the waiting. Other threads may rely on
//! the fence at once, because whoever needs it before that thread has finished registers too.

use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering, fence};
use std::{fs, process, thread};

use super::affinity;
use crate::sys::sanitizer::IS_BLIND_TO_FENCES;
use crate::sys::stay_loaded;

/// A sandbox refuses the call, although the kernel has said that it has it.
static IS_REFUSED: AtomicBool = AtomicBool::new(false);

/// The id of the process while a thread of its own is registering it, and otherwise zero. The child of a `fork` does
/// not inherit that thread, and can tell by the id.
static REGISTERING: AtomicU32 = AtomicU32::new(0);

fn membarrier(command: libc::c_int) -> libc::c_long {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }
}

fn register() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0
}

/// False if the call is known not to work.
fn start_registering() -> bool {
    // The directory has a link for each thread, and two more.
    if fs::metadata("/proc/self/task").is_ok_and(|threads| threads.nlink() == 3) {
        return register();
    }
    let commands = membarrier(libc::MEMBARRIER_CMD_QUERY);
    if commands < 0 || commands & libc::c_long::from(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0 {
        return false;
    }
    let wait_for_kernel = || {
        IS_REFUSED.fetch_or(!register(), Ordering::Relaxed);
        REGISTERING.store(0, Ordering::Relaxed);
    };
    stay_loaded();
    REGISTERING.store(process::id(), Ordering::Relaxed);
    if thread::Builder::new().name("marline-fence".into()).stack_size(128 * 1024).spawn(wait_for_kernel).is_err() {
        REGISTERING.store(0, Ordering::Relaxed);
    }
    true
}

/// Whether [`all_threads`] is cheap enough to rely on. Once this is false it stays so.
pub(crate) fn is_available() -> bool {
    static IS_SUPPORTED: LazyLock<bool> = LazyLock::new(start_registering);
    // Before version 10, Android kills an app that makes the call.
    !IS_BLIND_TO_FENCES && !cfg!(target_os = "android") && *IS_SUPPORTED && !IS_REFUSED.load(Ordering::Relaxed)
}

/// A hint that [`all_threads`] would block for some milliseconds now, and will soon cease to.
pub(crate) fn is_warming_up() -> bool {
    let id = REGISTERING.load(Ordering::Relaxed);
    id != 0 && id == process::id()
}

/// Acts as a sequentially consistent fence at some point in every thread. False if the system refused.
#[must_use]
pub(crate) fn all_threads() -> bool {
    // The kernel refuses this until the process has been registered.
    let expedite = || membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0;
    fence(Ordering::SeqCst);
    let done = (is_available() && (expedite() || (register() && expedite()))) || {
        IS_REFUSED.store(true, Ordering::Relaxed);
        // Threads that relied on the call still need one last fence. Running on a core forces a context switch there,
        // which is a full fence for whichever thread it displaces.
        affinity::visit_every_core().is_ok()
    };
    fence(Ordering::SeqCst);
    done
}
