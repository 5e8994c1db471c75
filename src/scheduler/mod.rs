//! Making a scheduler, giving it work, and shutting it down.
//!
//! A program that makes none gets a default one on first use, which runs until the process ends.
//!
//! # After `fork`
//!
//! A child process has none of its parent's threads. The default scheduler starts afresh there on first use, with the
//! parent's settings and none of its tasks. Any other scheduler panics with that reason in each
//! call that needs its threads, as does a wait for one of its tasks, and its drop does nothing.
//!
//! A child that was forked inside a task, a scope or `blocking` must exit or `exec` before that ends. It is aborted
//! rather than go on to its parent's work. One that was forked inside a `join` or a loop must too, since the wait for
//! the rest of that may never end. A `timeout` around the fork does not expire in the child.
//!
//! On macOS and iOS a child must not use marline before `exec`: std parks on a dispatch semaphore, which traps there.

mod builder;
mod handle;

use std::{io, ops::Deref};

pub use builder::Builder;

use crate::base::tuning::PATIENCE_AFTER_PANIC;
use crate::base::{Defer, impl_debug, warn};
use crate::diagnostics::Dump;
use crate::runtime::{self, Runtime};
pub use crate::runtime::{Affinity, Handle, Metrics};
use crate::task::main_task::{CallerKind, caller_kind};
use crate::task::standby::standing_by;
use crate::task::{self, JoinHandle, Place, SpawnOptions};
use crate::wait::{Reason, Wait};

/// Owns a pool of worker threads. Its methods are those of [`Handle`].
///
/// Dropping it waits for every task, and then joins every thread. If that could only wait for itself, as in one of
/// its own tasks, the drop returns at once and the shutdown goes on in the background. A panic or a cancellation that
/// drops it cancels the tasks first, and names on standard error those that have not ended after three seconds.
/// [`Builder::cancel_on_drop`] makes every drop cancel them.
///
/// A main task can outlast the drop. A `spawn` there joins as cancelled, and a `join`, a `scope` or a `blocking` call
/// that needs the scheduler's threads panics. A pooled thread that may be running part of one is not joined.
///
/// ```
/// let scheduler = marline::Scheduler::builder().workers(2).build()?;
/// let (a, b) = scheduler.enter(|| marline::join(|| 1, || 2));
/// assert_eq!(scheduler.spawn(move || a + b).join()?, 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Scheduler {
    handle: Handle,
    /// A destructor may build and drop a scheduler during a panic, which is then not the cause of that drop.
    was_built_in_panic: bool,
}

impl Scheduler {
    /// A scheduler with a worker for each usable core, or as many as a positive `MARLINE_WORKERS` says.
    pub fn new() -> io::Result<Scheduler> {
        Scheduler::builder().build()
    }

    /// The settings of [`Scheduler::new`], to change.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A handle that may outlive this borrow.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }
}

impl Deref for Scheduler {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        shut_down(&self.handle, std::thread::panicking() && !self.was_built_in_panic);
    }
}

/// Waits for all of a scheduler's tasks, from wherever the caller is, and ends its threads.
///
/// `has_failed` says that a panic or a cancellation is dropping the scheduler.
fn shut_down(scheduler: &Handle, has_failed: bool) {
    let runtime = &*scheduler.0;
    if runtime.is_inherited() {
        // Its parts may be in any state, so they are never dropped either.
        return std::mem::forget(scheduler.clone());
    }
    if matches!(caller_kind(runtime), CallerKind::Task | CallerKind::OtherWork) {
        let scheduler = scheduler.clone();
        // With no thread to be had, the workers finish their tasks and then sleep until the process ends.
        drop(runtime.spec.named("drain").spawn(move || shut_down(&scheduler, has_failed)));
        return;
    }
    let wait = Wait::uncancellable(Reason::AllTasks);
    let _stop = Defer(|| runtime.stop_threads());
    let _cancelling = (has_failed || runtime.config.cancels_on_drop).then(|| runtime.cancel_roots.cancel_all());
    standing_by(runtime, &|| {
        if has_failed && !runtime.is_simulated() {
            if runtime.tasks.close(&wait.timeout(PATIENCE_AFTER_PANIC)) {
                return;
            }
            let dump = Dump::of(runtime);
            warn(format_args!("a panic is dropping the scheduler, which waits for its cancelled tasks to end\n{dump}"));
        }
        runtime.tasks.close(&wait);
    });
}

impl_debug!([] Scheduler, |it| { workers: it.workers() } ..);

/// Starts a task on the [current] scheduler. Never waits.
///
/// The task's panic goes to the panic hook and to [`JoinHandle::join`], and harms nothing else.
///
/// # Panics
/// If the default scheduler is needed and cannot start.
#[inline]
#[track_caller]
pub fn spawn<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let options = SpawnOptions::inherited();
    runtime::with_current(|runtime| task::spawn_detached(runtime, Place::Any, options, f))
}

/// The scheduler of the running task, else the one that this thread has entered, else the default one.
///
/// # Panics
/// If the default scheduler is needed and cannot start.
pub fn current() -> Handle {
    runtime::with_current(Runtime::handle)
}
