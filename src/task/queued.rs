//! What can be done with a task while it is in a queue.
//!
//! No entry can be taken out of the middle of a deque. So a task that must start sooner gets a further entry, which
//! holds a reference of its own. The first entry to be run *claims* the task, and the others then do nothing.

use std::ptr::NonNull;

use super::Task;
use super::header::Header;
use crate::base::Id;
use crate::context::{self, Priority, unwind};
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

impl isolate::AwaitedTask for Task {
    fn id(&self) -> Id {
        Id::of(self.header())
    }

    fn is_finished(&self) -> bool {
        self.header().state.is_finished()
    }

    fn queued_priority(&self, runtime: &Runtime) -> Option<Priority> {
        (self.header().home() == Some(Id::of(runtime))).then(|| self.header().state.priority())
    }

    fn duplicate(&self) -> Option<JobRef> {
        // SAFETY: this has a reference, and a task that has had a queued priority has no place.
        unsafe { duplicate(self.pointer()) }
    }
}

/// Sees to it that a task which the caller is about to wait for is not left in its queue.
///
/// # Safety
/// The caller has a reference.
#[inline(always)]
pub(super) unsafe fn hasten(task: NonNull<Header>) {
    #[cold]
    unsafe fn for_team(task: NonNull<Header>) {
        // SAFETY: the caller has a reference.
        let task = unsafe { Task::retain(task) };
        runtime::with_started(|runtime| runtime.map_or((), |runtime| isolate::rescue_if_stuck(runtime, task)));
    }
    if isolate::is_member() {
        // SAFETY: the caller has a reference.
        unsafe { for_team(task) };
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
        let Some(home) = header.home() else { return };
        let is_pinned_here = worker.is_some_and(|worker| worker.inbox_id() == home);
        let is_reachable = is_pinned_here || home == Id::of(runtime) || runtime.queues.has_inbox(home);
        // SAFETY: the further entry goes to the queues that the first is in.
        let Some(job) =
            (is_reachable && header.state.raise_priority(priority)).then(|| unsafe { duplicate(task) }).flatten()
        else {
            return;
        };
        match (worker, group.and_then(TaskGroup::team)) {
            (Some(worker), _) if is_pinned_here => worker.pin(job, priority),
            _ if home != Id::of(runtime) => runtime.queues.pin_to_inbox(home, job, priority),
            (_, Some(team)) => isolate::push(team, job, priority),
            (Some(worker), None) if worker.keeps(priority) => worker.push(job, priority),
            (_, None) => runtime.inject(job, priority),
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

/// An isolated thread runs nothing while it waits, so it must run a task that it joins if nobody else would.
///
/// # Safety
/// The caller has a reference.
#[inline(always)]
pub(super) unsafe fn run_if_isolated(task: NonNull<Header>) {
    #[cold]
    unsafe fn run(task: NonNull<Header>, worker: &Worker) {
        // SAFETY: the caller has a reference.
        let header = unsafe { task.as_ref() };
        if header.home().is_some_and(|home| worker.must_run_joined(home, header.job.group.is_some()))
            // SAFETY: the task is queued for this thread, or for any of this scheduler.
            && let Some(job) = unsafe { duplicate(task) }
        {
            unwind::with_unwinding_hidden(|| worker.run_joined(job));
        }
    }
    if context::is_isolated() {
        // SAFETY: the caller has a reference.
        Worker::with_current(|worker| worker.map_or((), |worker| unsafe { run(task, worker) }));
    }
}
