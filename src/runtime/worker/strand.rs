//! Entering a task on a worker, and counting tasks as they come and go.

use super::Worker;
use crate::base::{Defer, Id};
use crate::context::{self, Env, Region, strand};
use crate::runtime::inspect::{Moment, Observed, TaskRecord};
use crate::runtime::queue::GroupPtr;

impl Worker {
    /// The one way into a spawned task, a main task, or a side of a `join` that runs apart from the other side.
    ///
    /// It runs `body` as a strand below `parent`, where dumps and the observer see it, and drops its task-locals. Then,
    /// with the strand's region still current but no longer listed, it runs `finish`, which may free the task.
    ///
    /// `env` gives the task, its variables and its priority. `join` is the latch that a side of a `join` counts down.
    #[inline(always)]
    pub(crate) fn run_strand<T, R>(
        &self,
        parent: &Region,
        env: Env<'_>,
        join: Option<Id>,
        body: impl FnOnce(&Region) -> T,
        finish: impl FnOnce(&Region, T) -> R,
    ) -> R {
        let entry = &self.running().entry;
        let record = entry.new_record(self.registry.new_id(), env.task, join);
        // SAFETY: the reference ends with this call.
        let stack = unsafe { context::current() }.env().stack;

        let scheduler = Some(self.runtime.erased());
        let env = Env { stack, record: Some(record.id), scheduler, ..env };
        strand::run(
            parent,
            &env,
            #[inline(always)]
            |root| {
                // SAFETY: the record is new, and `unlist` takes it off again on every way out.
                unsafe { entry.push_record(&record) };
                if self.is_instrumented {
                    self.observe_start(&record);
                }
                let unlist = Defer(
                    #[inline(always)]
                    || {
                        // SAFETY: any record that `body` pushed has been popped.
                        unsafe { entry.pop_record(&record) };
                        // This is always true if there is an observer, so that one load tests for both.
                        if self.registry.wait_for_readers() {
                            self.observe_finish(&record);
                        }
                    },
                );
                let value = body(root);
                strand::drop_locals_of(root);
                drop(unlist);
                finish(root, value)
            },
        )
    }

    /// A task that runs another in place counts as parked meanwhile.
    #[cold]
    fn observe_start(&self, record: &TaskRecord<'_>) {
        // SAFETY: the records are further up this stack.
        if let Some(outer) = unsafe { self.running().entry.records() }.nth(1) {
            self.observe(outer, Moment::Park(None));
        }
        self.observe(record, Moment::Start);
    }

    #[cold]
    fn observe_finish(&self, record: &TaskRecord<'_>) {
        self.observe(record, Moment::Finish);
        self.observe_running(Moment::Resume);
    }

    /// Tells the observer, if there is one, of the innermost task on the running stack.
    #[cold]
    #[inline(never)]
    pub(super) fn observe_running(&self, moment: Moment) {
        // SAFETY: the records are further up this stack.
        if let Some(record) = unsafe { self.running().entry.records() }.next() {
            self.observe(record, moment);
        }
    }

    #[cold]
    #[inline(never)]
    fn observe(&self, record: &TaskRecord<'_>, moment: Moment) {
        if let Some(observer) = self.runtime.observer() {
            let task = record.task.filter(|_| record.join.is_none());
            observer.tell(task.map_or(Observed::JoinSide(record.task), Observed::Task), self.index(), moment);
        }
    }

    /// Counts a task that is about to be queued. False if the scheduler has shut down, which only a guest can outlast.
    #[inline(always)]
    pub(crate) fn count_spawn(&self) -> bool {
        if self.index().is_none() {
            return self.runtime.tasks.admit();
        }
        self.counters.spawned.add(1);
        true
    }

    /// For a worker that is about to run a side of a `join`. That is no task, so it must not hold up those who are
    /// waiting for a task that this worker has ended.
    #[inline]
    pub(crate) fn report_retired_tasks(&self) {
        let retired = self.counters.retired.get();
        if self.retired_when_reported.replace(retired) != retired && self.runtime.tasks.is_awaited() {
            self.runtime.tasks.notify_if_drained();
        }
    }

    /// Counts a task that is about to show as finished.
    #[inline(always)]
    pub(crate) fn count_end(&self) {
        self.counters.ended.add(1);
    }

    /// Counts a task that has been shown as finished, and tells its scope if it has one.
    ///
    /// # Safety
    /// This is the last act of a job, and `group` is that job's.
    #[inline(always)]
    pub(crate) unsafe fn retire(&self, group: Option<GroupPtr>) {
        self.counters.retired.add(1);
        // A pool worker checks when it goes idle or starts a side of a `join`. A guest may never do either.
        if self.index().is_none() {
            self.runtime.tasks.notify_if_drained();
        }
        if let Some(group) = group {
            // SAFETY: the job was counted as a child of the group, and ends here.
            unsafe { self.finished_children.add(group) };
        }
    }
}
