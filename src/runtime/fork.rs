//! What becomes of a scheduler in a child process, which has none of its threads.
//!
//! It is *inherited*: its calls panic, its drop does nothing, and if it was the default scheduler another starts in its
//! place.

use std::sync::Once;

use super::{Worker, shared::INHERITED};
use crate::context;
use crate::sys::fork;

/// Prepares for a `fork`, and gives the generation of this process.
pub(super) fn watch() -> u32 {
    static WATCHING: Once = Once::new();
    fork::watch();
    // SAFETY: the handler only stores to a lock word and to thread-locals.
    WATCHING.call_once(|| unsafe { fork::call_in_children(leave_inherited_scheduler) });
    fork::generation()
}

/// For code that is about to wait for a task, whose `origin` is the low byte of its scheduler's generation.
///
/// # Panics
/// If the task's scheduler is inherited.
#[inline]
pub(crate) fn refuse_foreign_origin(origin: u8) {
    assert!(origin == fork::generation() as u8, "this task cannot finish: {INHERITED}");
}

/// Makes the thread that has forked a plain one.
extern "C" fn leave_inherited_scheduler() {
    // SAFETY: the child has no other thread, and `fork` is never called under this lock.
    unsafe { context::Region::release_move_lock() };
    // SAFETY: this handler runs only in a child, on its one thread.
    Worker::if_current(|worker| unsafe { worker.leave_to_parent() });
}
