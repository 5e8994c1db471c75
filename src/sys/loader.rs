//! A shared library that has used marline stays loaded until the process ends.
//!
//! Fault handlers and threads run this library's code long after the call that set them up. They
//! cannot be withdrawn as it unloads: another handler may have been chained in front of ours, and the default
//! scheduler's threads may be in the middle of a task.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Call this before leaving behind a thread or a pointer to a function.
pub(crate) fn stay_loaded() {
    // A `Once` could deadlock: its first caller needs the loader's lock, which a second may hold in a constructor.
    static IS_PINNED: AtomicBool = AtomicBool::new(false);
    if !IS_PINNED.swap(true, Relaxed) {
        super::os::pin_own_library();
    }
}
