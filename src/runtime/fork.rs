//! What becomes of a scheduler in a child process, which has none of its threads.
//!
//! It is *inherited*: its calls panic, its drop does nothing, and if it was the default scheduler another starts in its
//! place.

use std::sync::Once;

use super::{Runtime, Worker};
use crate::base::fatal;
use crate::context;
use crate::sys::fork;

const REASON: &str = "this scheduler was inherited through `fork`, which left its threads in the parent process; \
                      build a new one in the child";

/// Prepares for a `fork`, and gives the generation of this process.
pub(super) fn watch() -> u32 {
    static WATCHING: Once = Once::new();
    fork::watch();
    WATCHING.call_once(|| fork::call_in_children(leave_inherited_scheduler));
    fork::generation()
}

/// Ends a child process that is about to go on with its parent's work, or to wait for that.
#[cold]
pub(super) fn abort_child() -> ! {
    fatal(format_args!("a child process must exit or exec before it leaves the task, scope or `blocking` that forked"))
}

/// For code that is about to wait for a task, whose `origin` is the low byte of its scheduler's generation.
///
/// # Panics
/// If the task's scheduler is inherited.
#[inline]
pub(crate) fn refuse_foreign_origin(origin: u8) {
    assert!(origin == fork::generation() as u8, "this task cannot finish: {REASON}");
}

/// Makes the thread that has forked a plain one.
extern "C" fn leave_inherited_scheduler() {
    // SAFETY: the child has no other thread, and `fork` is never called under this lock.
    unsafe { context::Region::release_move_lock() };
    Worker::with_current(|worker| {
        if let Some(worker) = worker {
            worker.leave_to_parent();
        }
    });
}

/// For code that has no current scheduler, and would use the default one.
///
/// # Panics
/// If it has lost a scheduler of its own to a `fork`.
#[inline]
pub(super) fn refuse_if_inside_inherited() {
    let has_own = context::with_current(|region| Runtime::of(region).is_some_and(|it| !it.config.is_permanent));
    assert!(!has_own, "{REASON}");
}

impl Runtime {
    #[inline(always)]
    pub(crate) fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// # Panics
    /// If it is inherited.
    #[inline]
    #[track_caller]
    pub(crate) fn refuse_if_inherited(&self) {
        assert!(!self.is_inherited(), "{REASON}");
    }

    /// For code that can neither unwind nor go on without the scheduler's threads.
    #[inline]
    pub(crate) fn abort_if_inherited(&self) {
        if self.is_inherited() {
            abort_child();
        }
    }
}
