//! Every thread of a scheduler. [`ThreadSpec::spawn`] starts them all, and a [`Roster`] joins them.
//!
//! | Thread | Starts | Ends |
//! |---|---|---|
//! | workers, and background workers | with the scheduler (`launch`) | with it |
//! | the timer | on first use | with it |
//! | the starter, for threads of low priority | with the first of those | with it |
//! | pooled: for `blocking`, for hooks, and spares for a sweep or a report | on demand | when they have been idle |
//! | dedicated | with their task | with it |
//! | drain: one that waits for tasks in a caller's stead | with that wait | with it |

mod affinity;
mod blocking;
mod chore;
mod low_priority;
mod pool;
mod roster;
mod timer;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

pub use affinity::Affinity;
pub(super) use affinity::UsableCores;
pub(super) use blocking::BlockingPool;
pub(crate) use blocking::Call;
pub(super) use chore::Chore;
pub(crate) use low_priority::at_ordinary_priority;
pub(super) use low_priority::{LowPriority, Starter};
pub(super) use pool::{PoolSettings, ThreadPool, WhenFull};
pub(super) use roster::Roster;
pub(super) use timer::{AlarmKey, TimerThread};

use crate::base::fatal;
use crate::sys;

/// How to start one kind of thread.
#[derive(Clone)]
pub(crate) struct ThreadSpec {
    name: String,
    /// Without these a thread would inherit the one core of whichever worker started it.
    cores: Option<Arc<[usize]>>,
    stack_size: Option<usize>,
}

impl ThreadSpec {
    pub(super) fn new(name: String, cores: Option<&UsableCores>) -> ThreadSpec {
        ThreadSpec { name, cores: cores.map(|cores| Arc::clone(&cores.allowed)), stack_size: None }
    }

    pub(super) fn with_stack(self, bytes: usize) -> ThreadSpec {
        ThreadSpec { stack_size: Some(bytes), ..self }
    }

    pub(crate) fn spawn(&self, f: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
        // SAFETY: the closure borrows nothing.
        unsafe { self.spawn_unchecked(f) }
    }

    /// # Safety
    /// The thread is joined before anything that `f` or its result borrows ends.
    pub(crate) unsafe fn spawn_unchecked<R: Send>(&self, f: impl FnOnce() -> R + Send) -> io::Result<JoinHandle<R>> {
        sys::stay_loaded();
        let (cores, mut builder) = (self.cores.clone(), thread::Builder::new().name(self.name.clone()));
        if let Some(bytes) = self.stack_size {
            builder = builder.stack_size(bytes);
        }
        let run = move || {
            // On fewer cores it still works.
            let _ = cores.map(|cores| sys::affinity::confine_to(&cores));
            f()
        };
        // SAFETY: the caller's contract.
        at_ordinary_priority(move || unsafe { builder.spawn_unchecked(run) })
    }
}

/// Ends a child process that is about to go on with its parent's work, or to wait for that.
#[cold]
pub(super) fn abort_child() -> ! {
    fatal(format_args!("a child process must exit or exec before it leaves the task, scope or `blocking` that forked"))
}
