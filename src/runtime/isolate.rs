//! Where the children of an `isolate` run.
//!
//! Isolated code often holds a lock of the operating system. A child that had started on another worker and then waited
//! would never resume, if that worker next ran a task that blocked on the same lock. So the children stay on the
//! isolated thread. From the first of them on, its worker starts only the jobs of that call's own queue, and resumes
//! only the fibers that began to wait inside the call. A thread that is no worker becomes a guest until the call ends.

use std::sync::Arc;

use super::queues::IsolatedJobs;
use super::{GuestKind, Runtime, Worker, worker::Service};

use crate::context::{self, Region};

/// Runs `f` with the thread to itself and its children.
pub(crate) fn run<R>(f: impl FnOnce() -> R) -> R {
    context::isolate(|| {
        // `f` may block the thread without any wait of ours.
        context::shut_out_others();
        f()
    })
}

/// The queue for what the running code forks on `runtime`, if that code is isolated. There is none on a worker of
/// another scheduler, or on a thread that cannot run fibers.
pub(crate) fn queue_for_children(runtime: &Runtime) -> Option<Arc<IsolatedJobs>> {
    let is_at_home = Worker::if_current(|worker| worker.serves(runtime));
    if context::holds_thread() && is_at_home != Some(false) {
        context::shut_out_others();
        // SAFETY: the guest leaves when an isolation around this call ends, and nothing inside that can outlast it but
        // the guest's own fibers.
        let guest = is_at_home.is_none().then(|| unsafe { Service::begin_as_guest(runtime, GuestKind::Standby) });
        // The worker goes back to its other jobs first, and only then may a guest leave.
        context::admit_children(Box::new((Worker::if_current(Worker::isolate)?, guest)));
    }
    Worker::if_current(|worker| worker.queues.isolated().filter(|_| worker.serves(runtime) && context::is_isolated()))?
}

/// As [`queue_for_children`], for a scope. One in an effect computation may stay open after the isolation. Outside a
/// task the thread is no worker by then, and could not go on with the children, so they go to the workers.
#[inline(always)]
pub(crate) fn queue_for_scope(runtime: &Runtime) -> Option<Arc<IsolatedJobs>> {
    let may_outlast_guest = |it: &Region| runtime.workers.len() > 0 && it.env().task.is_none() && it.may_be_suspended();
    if !context::is_isolated() || context::with_current(may_outlast_guest) { None } else { queue_for_children(runtime) }
}
