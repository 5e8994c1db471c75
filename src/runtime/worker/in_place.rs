//! Running jobs out of their turn, for a thread that may not run others or has none.

use std::panic::Location;

use super::Worker;
use crate::base::Id;
use crate::context::{self, switch_hooks};
use crate::runtime::queue::{JobRef, PRIORITIES};
use crate::wait::Reason;

impl Worker {
    /// Runs the children of an isolated scope: those that are pinned here, and those that `next` gives.
    pub(in crate::runtime) fn run_isolated_children(
        &self,
        is_child: &dyn Fn(&JobRef) -> bool,
        next: &dyn Fn() -> Option<JobRef>,
        is_done: &dyn Fn() -> bool,
    ) {
        self.simulated.return_jobs(&self.queues);
        self.with_whole_stack(&mut || {
            loop {
                // The children that run here may pin more.
                let pinned = self.queues.remove_from_inboxes(is_child);
                let ran = pinned.into_iter().chain(std::iter::from_fn(next)).map(|job| self.run_in_place(job)).count();
                // With no workers, nobody else would start a child that another thread has spawned.
                let injected =
                    || self.runtime.queues.dig_in_injectors(is_child).into_iter().map(|job| self.run_in_place(job));
                if ran == 0 && (self.runtime.workers.len() > 0 || is_done() || injected().count() == 0) {
                    return;
                }
            }
        });
    }

    /// Takes the newest `wanted` job of this worker's deques, however deep it lies.
    pub(in crate::runtime) fn dig_for(&self, wanted: &dyn Fn(&JobRef) -> bool) -> Option<JobRef> {
        PRIORITIES.iter().find_map(|&priority| self.queues.dig_for(priority, wanted))
    }

    /// Whether an isolated thread that joins a task has to run it: its own inbox holds the task, or there is no other
    /// worker. A scoped task is always run. `home` is what [`Worker::inbox_id`] or its scheduler's identity gives.
    pub(crate) fn must_run_joined(&self, home: Id, is_scoped: bool) -> bool {
        let is_only_worker = self.runtime.workers.len() == usize::from(self.index().is_some());
        (home == Id::of(&*self.runtime) && (is_scoped || is_only_worker))
            || self.queues.inboxes().any(|inbox| Id::of(inbox) == home)
    }

    /// Runs a further entry for a queued task on the caller's stack, and tidies away the entries that this leaves.
    pub(crate) fn run_joined(&self, job: JobRef) {
        let mut job = Some(job);
        self.with_whole_stack(&mut || job.take().map_or((), |job| self.run_in_place(job)));
        self.queues.drop_claimed_jobs();
    }

    fn run_in_place(&self, job: JobRef) {
        self.runtime.abort_if_inherited();
        // SAFETY: the result is dropped at the end of this call, when the job has ended.
        let _absence = unsafe { switch_hooks::leave() };
        self.run_job(job);
    }

    /// Calls `run_jobs` with as much stack as each job is promised, if the system has that to give.
    fn with_whole_stack(&self, run_jobs: &mut dyn FnMut()) {
        let has_room = context::with_current(|region| region.env().has_room_for(self.stack_size().bytes()));
        if has_room || self.call_on_stack(self.stack_size(), run_jobs).is_err() {
            run_jobs();
        }
        self.finished_children.flush_unless(None);
    }

    /// Runs a job until it ends or waits. If no stack can be had, it runs to its end on the caller's.
    pub(in crate::runtime) fn start_now(&self, job: JobRef) {
        if self.stacks.reserve_for(|| Some(())).is_some() {
            return self.requeue_and_suspend(Reason::TimeSlice, Location::caller(), Some(job));
        }
        self.run_to_end(job);
    }

    /// Runs a job on the caller's stack, which is in no task.
    pub(in crate::runtime) fn run_to_end(&self, job: JobRef) {
        self.run_job(job);
        self.finished_children.flush_unless(None);
    }
}
