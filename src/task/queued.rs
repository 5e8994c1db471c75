//! What can be done with a task while it is in a queue.
//!
//! No entry can be taken out of the middle of a deque. So a task that must start sooner gets a further entry, which
//! holds a reference of its own. The first entry to be run *claims* the task, and the others then do nothing.

use std::ptr::NonNull;

use super::header::Header;
use crate::base::Id;
use crate::context::{self, Priority, Region};
use crate::runtime::{self, Job, JobOps, JobRef, Runtime, TaskGroup, Worker, isolate};

/// The operations of a task whose cell is run by `run`.
pub(super) const fn job_ops(run: unsafe fn(NonNull<Job>)) -> JobOps {
    // SAFETY: each function is given an entry for a task, which has a reference to the header.
    unsafe {
        JobOps {
            run,
            is_claimed: |job| job.cast::<Header>().as_ref().state.is_claimed(),
            settle_if_cancelled: |job| settle_if_cancelled(job.cast().as_ref()),
            release: |job| Header::release(job.cast()),
            is_optional: false,
        }
    }
}

fn settle_if_cancelled(header: &Header) -> bool {
    // SAFETY: the task cannot finish while this is called, so its scope is still open.
    let is_scope_cancelled = || unsafe { header.group() }.is_some_and(|group| group.children().observe_cancellation());
    // Only a scoped closure is sure to be `Send`, and only a scope has to wait for one that is cancelled.
    let is_cancelled = header.job.group.is_some() && header.state.is_cancelled_unclaimed(is_scope_cancelled);
    if is_cancelled {
        header.cancel();
    }
    is_cancelled
}

/// A further entry for a task, unless it has been claimed.
///
/// # Safety
/// The caller has a reference, and runs the entry only where the task may run.
unsafe fn duplicate(task: NonNull<Header>) -> Option<JobRef> {
    // SAFETY: the caller has a reference, and the new one goes with the entry.
    unsafe {
        (!task.as_ref().state.is_claimed()).then(|| {
            task.as_ref().retain();
            JobRef::new(task.cast())
        })
    }
}

/// Gives a task that is still queued the priority of the task that is about to wait for it, if that is higher.
///
/// # Safety
/// The caller has the task's join handle.
#[inline(always)]
pub(super) unsafe fn lend_priority(task: NonNull<Header>) {
    #[cold]
    unsafe fn lend(task: NonNull<Header>, priority: Priority, runtime: &Runtime, worker: Option<&Worker>) {
        // SAFETY: the caller has the handle, which is a reference, and which the task's scope outlives.
        let (header, group) = unsafe { (task.as_ref(), task.as_ref().group()) };
        // The child of an `isolate` must stay in the queue of that call, where priorities play no part.
        let Some(home) = header.home().filter(|_| group.and_then(TaskGroup::isolated).is_none()) else { return };
        let is_pinned_here = worker.is_some_and(|worker| worker.inbox_id() == home);
        let is_reachable = is_pinned_here || home == Id::of(runtime) || runtime.queues.has_inbox(home);
        // SAFETY: the further entry goes to the queues that the first is in.
        let Some(job) =
            (is_reachable && header.state.raise_priority(priority)).then(|| unsafe { duplicate(task) }).flatten()
        else {
            return;
        };
        match worker {
            Some(worker) if is_pinned_here => worker.pin(job, priority),
            _ if home != Id::of(runtime) => runtime.queues.pin_to_inbox(home, job, priority),
            // SAFETY: the first entry is in a queue of any worker too, and the handle keeps the scope open.
            Some(worker) if worker.keeps(priority) => unsafe { worker.push(job, priority) },
            _ => runtime.inject(job, priority),
        }
    }
    let (priority, is_task) = context::with_current(|region| (region.env().priority, region.env().task.is_some()));
    // SAFETY: the caller has a reference.
    if priority.outranks(unsafe { task.as_ref() }.state.priority()) && is_task {
        runtime::with_current(|runtime| {
            // SAFETY: the caller has the handle.
            Worker::with_current(|worker| unsafe { lend(task, priority, runtime, worker) })
        });
    }
}

/// Whether a background worker must pass over its entry for a task, because the lender of a priority has made another
/// for the workers. An isolated thread runs only what it is waiting for, so that passes over nothing.
#[cold]
pub(super) fn has_moved_to_workers(task: &Header) -> bool {
    let is_for_workers = |runtime: &Runtime| runtime.workers.len() > 0 && task.home() == Some(Id::of(runtime));
    task.state.priority() != Priority::Low && !context::is_isolated() && runtime::with_current(is_for_workers)
}

/// An isolated thread starts no unrelated task, and every other thread may be blocked by a lock that it holds. So it
/// takes a task that it is about to wait for, if the task has not started and may run on this thread.
///
/// A thread of the user's cannot leave a task that has started on it, and the task may be waiting for what that thread
/// does next. So it leaves the task to the workers if it `may_give_up` its wait, or a `timeout` may end that.
///
/// # Safety
/// The caller has a reference.
#[inline(always)]
pub(super) unsafe fn run_here_if_isolated(task: NonNull<Header>, may_give_up: bool) {
    #[cold]
    unsafe fn take(task: NonNull<Header>, runtime: &Runtime, may_give_up: bool) {
        // SAFETY: the caller has a reference.
        let Some(home) = unsafe { task.as_ref() }.home() else { return };
        let may_take = |worker: Option<&Worker>| {
            if home != Id::of(runtime) {
                return worker.is_some_and(|it| it.has_inbox(home));
            }
            worker.is_some_and(Worker::is_for_any_task)
                || !(may_give_up || context::with_current(Region::is_under_timeout))
        };
        if Worker::with_current(may_take)
            && let Some(isolated) = isolate::queue_for_children(runtime)
            // SAFETY: the task is queued for this thread, or for any of the scheduler that this thread serves.
            && let Some(job) = unsafe { duplicate(task) }
        {
            isolated.push_awaited(job);
        }
    }
    if context::is_isolated() {
        runtime::with_started(|runtime| {
            if let Some(runtime) = runtime {
                // SAFETY: the caller has a reference.
                unsafe { take(task, runtime, may_give_up) };
            }
        });
    }
}

/// For the end of a wait for a task. An isolated thread does not reach the entries that it has left behind in its own
/// queues, so they would pile up.
#[inline(always)]
pub(super) fn tidy_if_isolated() {
    if context::is_isolated() {
        Worker::with_current(|worker| {
            if let Some(worker) = worker {
                worker.drop_claimed_jobs();
            }
        });
    }
}
