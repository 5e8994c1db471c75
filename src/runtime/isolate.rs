//! Where the children of an `isolate` run.
//!
//! Isolated code often holds a lock of the operating system. A child that had started on another worker and then waited
//! would never resume, if that worker next ran a task that blocked on the same lock. So the children stay on the
//! isolated thread. From the first of them on, its worker starts only the jobs of that call's own queue, and resumes
//! only the fibers that began to wait inside the call. A thread that is no worker becomes a guest until the call ends.

use std::sync::Arc;

use super::queues::{IsolatedJobs, without_fork_list};
use super::{GuestKind, Runtime, Worker, worker::Service};

use crate::context;

/// Runs `f` with the thread to itself and its children.
pub(crate) fn run<R>(f: impl FnOnce() -> R) -> R {
    context::isolate(|| {
        // `f` may block the thread without any wait of ours.
        context::shut_out_others();
        without_fork_list(f)
    })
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
            let arrive = |parts| unsafe { Service::begin(runtime, parts) };
            let guest = if is_worker { None } else { Some(arrive(runtime.parts_for_guest(GuestKind::Standby).ok()?)) };
            let isolation = Worker::with_current(|worker| worker.expect("the thread is a worker").isolate());
            // The worker goes back to its other jobs first, and only then may a guest leave.
            context::admit_children(Box::new((isolation, guest)));
        }
        Worker::with_current(|worker| worker?.queues.isolated())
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
