//! A fence that one thread makes on behalf of all the others, which then need only a compiler fence.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use super::affinity;

use crate::sys::sanitizer::IS_BLIND_TO_FENCES;

/// A sandbox has begun to refuse the call since this process registered for it.
static IS_REFUSED: AtomicBool = AtomicBool::new(false);

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Whether [`all_threads`] is cheap enough to rely on. Once this is false it stays so.
pub(crate) fn is_available() -> bool {
    static REGISTERED: LazyLock<bool> = LazyLock::new(|| membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED));
    // Before version 10, Android kills an app that makes the call.
    !IS_BLIND_TO_FENCES && !cfg!(target_os = "android") && *REGISTERED && !IS_REFUSED.load(Ordering::Relaxed)
}

/// Acts as a sequentially consistent fence at some point in every thread. False if the system refused.
#[must_use]
pub(crate) fn all_threads() -> bool {
    fence(Ordering::SeqCst);
    let done = (!IS_REFUSED.load(Ordering::Relaxed) && membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)) || {
        IS_REFUSED.store(true, Ordering::Relaxed);
        // Threads that relied on the call still need one last fence. Running on a core forces a context switch there, which is
        // a full fence for whichever thread it displaces.
        affinity::visit_every_core().is_ok()
    };
    fence(Ordering::SeqCst);
    done
}
