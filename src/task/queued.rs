//! What can be done with a task while it is in a queue.
//!
//! No entry can be taken out of the middle of a deque. So a task that must start sooner gets a further entry, which
//! holds a reference of its own. The first entry to be run *claims* the task, and the others then do nothing.

use std::ptr::NonNull;

use super::{Place, Task, header::Header};
use crate::base::Id;
use crate::context::{self, Priority, Region};
use crate::runtime::{self, Job, JobOps, JobRef, Role, Runtime, Worker, isolate};

/// The operations of a task whose cell is run by `run`.
pub(super) const fn job_ops(run: unsafe fn(NonNull<Job>)) -> JobOps {
    // SAFETY: each function is given an entry for a task, which has a reference to the header.
    unsafe {
        JobOps {
            run,
            is_claimed: |job| job.cast::<Header>().as_ref().state.is_claimed(),
            settle_if_cancelled: |job| settle_if_cancelled(job.cast().as_ref()),
            release: |job| drop(Task(job.cast())),
            is_optional: false,
        }
    }
}

fn settle_if_cancelled(header: &Header) -> bool {
    // SAFETY: the task cannot finish while this is called, so its scope is still open.
    let is_scope_cancelled = || unsafe { header.group() }.is_some_and(|group| group.children.observe_cancellation());
    // Only a scoped closure is sure to be `Send`, and only a scope has to wait for one that is cancelled.
    let is_cancelled = header.job.group.is_some() && header.state.is_cancelled_unclaimed(is_scope_cancelled);
    if is_cancelled {
        header.cancel();
    }
    is_cancelled
}

/// A task's place and its scheduler, and the caller's worker.
type Destination<'a> = (Place, &'a Runtime, Option<&'a Worker>);

/// The identity of the queues that a new task with this place goes to. `worker` is the caller's.
pub(super) fn home_of(place: Place, runtime: &Runtime, worker: Option<&Worker>) -> Id {
    match (place, worker) {
        (Place::Here, Some(worker)) => Id::of(&worker.shared.pinned),
        (Place::Worker(index), _) => Id::of(&runtime.queues.workers[index].pinned),
        (Place::Main, _) => Id::of(&runtime.queues.main),
        _ => Id::of(runtime),
    }
}

/// Puts an entry in those queues.
#[inline(always)]
pub(super) fn enqueue(job: JobRef, priority: Priority, to: Destination<'_>, is_ordered: bool) {
    let (place, runtime, worker) = to;
    match (place, worker) {
        (Place::Here, Some(worker)) => worker.queues.shared.pin(Some(&worker.shared), job, priority),
        (Place::Worker(index), _) => runtime.queues.pin(Some(&runtime.queues.workers[index]), job, priority),
        (Place::Main, _) => runtime.queues.pin(None, job, priority),
        (_, Some(worker)) if worker.keeps[priority] => worker.push(job, priority, is_ordered),
        _ => runtime.inject(job, priority),
    }
}

/// Gives a task that is still queued the priority of the task that is about to wait for it, if that is higher.
pub(super) fn lend_priority(task: &Task) {
    let (priority, is_task) = context::with_current(|region| (region.env().priority, region.env().task.is_some()));
    let lend = |runtime: &Runtime, worker: Option<&Worker>| {
        let (home, workers) = (task.header().home(), (0..runtime.workers.len()).map(Place::Worker));
        let mut places = [Place::Any, Place::Here, Place::Main].into_iter().chain(workers);
        if let Some(place) = places.find(|&it| Some(home_of(it, runtime, worker)) == home)
            && task.header().state.raise_priority(priority)
            && let Some(job) = task.retain_job()
        {
            // SAFETY: the new reference goes with the entry, which goes to the queues that the first is in.
            enqueue(unsafe { JobRef::new(job) }, priority, (place, runtime, worker), true);
        }
    };
    if priority.outranks(task.header().state.priority()) && is_task {
        runtime::with_current(|runtime| Worker::with_current(|worker| lend(runtime, worker)));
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
pub(super) fn run_here_if_isolated(task: &Task, may_give_up: bool) {
    let Some(home) = task.header().home().filter(|_| context::is_isolated()) else { return };
    let takes_any =
        |it: &Worker| matches!(it.shared.role, Role::Pool(_) | Role::Background) || it.runtime.workers.len() == 0;
    let is_endless = !may_give_up && !context::with_current(Region::is_under_timeout);
    let is_pinned_here = |it: &Worker| it.queues.own_inboxes().any(|own| Id::of(own) == home);
    let may_take = |runtime: &&Runtime| match home == Id::of(*runtime) {
        true => is_endless || Worker::if_current(takes_any) == Some(true),
        false => Worker::if_current(is_pinned_here) == Some(true),
    };
    if let Some(isolated) = runtime::with_started(|runtime| isolate::queue_for_children(runtime.filter(may_take)?))
        && let Some(job) = task.retain_job()
    {
        // SAFETY: the new reference goes with the entry. The task is queued for this thread, or for any of the
        // scheduler that this thread serves.
        isolated.inbox.push(unsafe { JobRef::new(job) }, Priority::High);
    }
}

/// For the end of a wait for a task. An isolated thread does not reach the entries that it has left behind in its own
/// queues, so they would pile up.
pub(super) fn tidy_if_isolated() {
    if context::is_isolated() {
        Worker::if_current(|worker| worker.queues.drop_claimed_jobs());
    }
}
