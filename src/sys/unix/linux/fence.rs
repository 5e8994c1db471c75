//! A fence that one thread makes on behalf of all the others, which then need only a compiler fence.
//!
//! A process has to register for it first. That is instant while it has one thread. Otherwise it waits for a grace
//! period of the kernel, which takes 5 to 25 ms, and the process cannot end meanwhile. So a thread is started that
//! registers once the process has proved to last. Until then the fence is not available, as on a system without one.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};
use std::time::Instant;
use std::{fs, process, thread};

use super::affinity;
use crate::base::tuning::{MOST_SLOW_FENCES, REGISTER_FENCE_AFTER, SLOW_FENCE};
use crate::sys::sanitizer::IS_BLIND_TO_FENCES;
use crate::sys::stay_loaded;

static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
/// How many of the latest fences were slow. A refusal counts as the most.
static SLOW_FENCES: AtomicU32 = AtomicU32::new(0);

/// False if the system refused.
fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

fn register() {
    IS_REGISTERED.fetch_or(membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED), Relaxed);
}

/// Makes the fence available, now or later, if the system allows. Call this before starting threads.
pub(crate) fn prepare() {
    // The child of a `fork` has lost the thread that was going to register, and can tell by the id.
    static PREPARED_IN: AtomicU32 = AtomicU32::new(0);
    // Before version 10, Android kills an app that makes the call.
    if IS_BLIND_TO_FENCES || cfg!(target_os = "android") || PREPARED_IN.swap(process::id(), Relaxed) == process::id() {
        return;
    }
    // The directory has a link for each thread, and two more.
    if fs::metadata("/proc/self/task").is_ok_and(|threads| threads.nlink() == 3) {
        return register();
    }
    stay_loaded();
    // If this thread is refused, the process does without the fence.
    let _ = thread::Builder::new().name("marline-fence".into()).stack_size(128 * 1024).spawn(|| {
        thread::sleep(REGISTER_FENCE_AFTER);
        register();
    });
}

/// Whether [`all_threads`] is cheap enough to rely on. The answer can change either way.
pub(crate) fn is_available() -> bool {
    IS_REGISTERED.load(Relaxed) && SLOW_FENCES.load(Relaxed) < MOST_SLOW_FENCES
}

/// Acts as a sequentially consistent fence at some point in every thread. False if the system refused.
///
/// It still works once it has ceased to be available, since the threads that relied on it need one last fence.
#[must_use]
pub(crate) fn all_threads() -> bool {
    fence(SeqCst);
    let start = Instant::now();
    let is_expedited = IS_REGISTERED.load(Relaxed) && membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    if !is_expedited {
        SLOW_FENCES.store(MOST_SLOW_FENCES, Relaxed);
    } else if start.elapsed() >= SLOW_FENCE {
        SLOW_FENCES.fetch_add(1, Relaxed);
    } else if SLOW_FENCES.load(Relaxed) != 0 {
        // Workers read this often, so a needless store would cost each a cache miss.
        SLOW_FENCES.store(0, Relaxed);
    }
    // Running on a core forces a context switch there, which is a full fence for whichever thread it displaces.
    let is_done = is_expedited || affinity::visit_every_core().is_ok();
    fence(SeqCst);
    is_done
}
