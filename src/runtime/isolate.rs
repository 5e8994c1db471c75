//! Where the children of an `isolate` run.
//!
//! Isolated code often holds a lock of the operating system. A child that had started on another worker and then waited
//! would never resume, if that worker next ran a task that blocked on the same lock. So the children stay on the
//! isolated thread. From the first of them on, its worker starts only the jobs of that call's own queue, and resumes
//! only the fibers that began to wait inside the call. A thread that is no worker becomes a guest until the call ends.

use std::ptr;
use std::sync::Arc;

use super::queue::{ForkList, GuestKind, IsolatedJobs};
use super::worker::Guest;
use super::{Runtime, Worker};
use crate::base::Defer;
use crate::context;

/// Runs `f` with the thread to itself and its children.
pub(crate) fn run<R>(f: impl FnOnce() -> R) -> R {
    context::isolate(|| {
        // `f` may block the thread without any wait of ours.
        context::shut_out_others();
        without_fork_list(f)
    })
}

/// Runs `f`, on a thread that is isolated, with no list of forks. That list leads to the ordinary queues.
pub(crate) fn without_fork_list<R>(f: impl FnOnce() -> R) -> R {
    assert!(context::is_isolated());
    // SAFETY: the `join`s around the isolation, and those of the fibers that it shuts out, go on only after its end.
    let list = unsafe { ForkList::replace_current(ptr::null()) };
    let _restore = Defer(|| {
        // A child process has left its parent's worker for good.
        if Worker::with_current(|worker| worker.is_some()) {
            // SAFETY: the list was current when this call began, so its worker is still serving.
            unsafe { ForkList::replace_current(list) };
        }
    });
    f()
}

/// The queue for what the running code forks on `runtime`, if that code is isolated. There is none on a worker of
/// another scheduler, or on a thread that cannot run fibers.
#[inline(always)]
pub(crate) fn queue_for_children(runtime: &Runtime) -> Option<Arc<IsolatedJobs>> {
    #[cold]
    fn find_or_open(runtime: &Runtime) -> Option<Arc<IsolatedJobs>> {
        if Worker::with_current(|worker| worker.is_some_and(|worker| !worker.serves(runtime))) {
            return None;
        }
        if context::holds_thread() {
            context::shut_out_others();
            let is_worker = Worker::with_current(|worker| worker.is_some());
            // SAFETY: the guest leaves when an isolation around this call ends, and nothing inside that can outlast it
            // but the guest's own fibers.
            let arrive = || unsafe { Guest::arrive(runtime, GuestKind::Standby) };
            let guest = if is_worker { None } else { Some(arrive().ok()?) };
            let outer = Worker::with_current(|worker| worker.expect("the thread is a worker").isolate());
            context::admit_children(Box::new(IsolatedWorker { outer, _guest: guest }));
        }
        Worker::with_current(|worker| worker?.isolated_jobs())
    }
    if context::is_isolated() { find_or_open(runtime) } else { None }
}

/// As [`queue_for_children`], for a scope. One in an effect computation may stay open after the isolation. Outside a
/// task the thread is no worker by then, and could not go on with the children, so they go to the workers.
#[inline(always)]
pub(crate) fn queue_for_scope(runtime: &Runtime) -> Option<Arc<IsolatedJobs>> {
    #[cold]
    fn may_outlast_guest(runtime: &Runtime) -> bool {
        runtime.workers.len() > 0 && context::with_current(|it| it.env().task.is_none() && it.may_be_suspended())
    }
    if !context::is_isolated() || may_outlast_guest(runtime) { None } else { queue_for_children(runtime) }
}

/// Lets the thread's worker go back to its other jobs when this is dropped.
struct IsolatedWorker {
    outer: Option<Arc<IsolatedJobs>>,
    _guest: Option<Guest>,
}

impl Drop for IsolatedWorker {
    fn drop(&mut self) {
        Worker::with_current(|worker| {
            if let Some(worker) = worker {
                worker.end_isolation(self.outer.take());
            }
        });
    }
}
