//! What running code asks of its worker: to queue a job, to enter and count a task, and to step aside for other work,
//! because it has asked to or because its time slice is over.

use std::panic::Location;
use std::sync::Arc;
use std::time::Instant;
use std::{io, ptr};

use super::RunningStack::InUse;
use super::{CURRENT, Worker};
use crate::base::tuning::CALLS_BEFORE_FIRST_LOOK;
use crate::base::{Defer, Id};
use crate::context::{self, Env, Priority, Region, strand};
use crate::fiber::StackSize;
use crate::runtime::Runtime;
use crate::runtime::inspect::{Moment, Observed, TaskRecord};
use crate::runtime::lifecycle::Role;
use crate::runtime::queue::{ForkList, GroupPtr, IsolatedJobs, JobRef, Parent};
use crate::wait::{self, Reason, Site};
use crate::wake::ReadyQueue;

impl Worker {
    #[inline(always)]
    pub(crate) fn with_current<R>(f: impl FnOnce(Option<&Worker>) -> R) -> R {
        // SAFETY: a worker is current only during its service, which encloses this call.
        f(unsafe { CURRENT.get().as_ref() })
    }

    /// # Safety
    /// The calling thread is a worker, and the reference does not outlive the calling function.
    #[inline(always)]
    pub(crate) unsafe fn current<'a>() -> &'a Worker {
        // SAFETY: the pointer is not null on a worker, which outlives the code that it runs.
        unsafe { &*CURRENT.get() }
    }

    #[inline(always)]
    pub(crate) fn serves(&self, runtime: &Runtime) -> bool {
        ptr::eq(&*self.runtime, runtime)
    }

    pub(in crate::runtime) fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// `None` unless this is one of the pool's workers.
    #[inline(always)]
    pub(crate) fn index(&self) -> Option<usize> {
        if let Role::Pool(index) = self.role { Some(index) } else { None }
    }

    #[inline(always)]
    pub(crate) fn is_background(&self) -> bool {
        self.role == Role::Background
    }

    /// Whether it is this thread's business to run any of the scheduler's tasks, however long they last.
    pub(crate) fn is_for_any_task(&self) -> bool {
        matches!(self.role, Role::Pool(_) | Role::Background) || self.runtime.workers.len() == 0
    }

    /// Whether the running code is on the stack that a dedicated thread was given for its task.
    pub(crate) fn is_on_dedicated_stack(&self) -> bool {
        matches!(self.role, Role::Dedicated { .. })
            && context::with_current(|region| region.env().task.is_none() && region.env().stack.is_none())
    }

    #[inline(always)]
    pub(super) fn ready(&self) -> &ReadyQueue {
        self.scheduler.ready()
    }

    /// Whether this thread has a deque. A guest has one only if the scheduler has no workers.
    #[inline(always)]
    pub(crate) fn shares_work(&self) -> bool {
        self.queues.shares_work()
    }

    /// The parent region of a task from `spawn` that starts here.
    #[inline(always)]
    pub(crate) fn cancel_root(&self) -> &Region {
        &self.shared.cancel_root
    }

    /// Queues a job for any worker, this one first.
    ///
    /// # Safety
    /// The job may run on any thread of the scheduler, and its scope, if it has one, outlasts it.
    #[inline(always)]
    pub(crate) unsafe fn push(&self, job: JobRef, priority: Priority) {
        // SAFETY: the caller's contract.
        let is_ordered = job.group().is_none_or(|group| unsafe { group.as_ref() }.is_ordered());
        let parent = Parent::new(context::with_current(|region| region.env().record), job.group());
        self.queues.note_spawn(&job, &self.running().tenure);
        self.queues.push(job, priority, is_ordered.then_some(parent));
    }

    /// Whether [`Worker::push`] leads to the workers that start tasks of this priority.
    #[inline(always)]
    pub(crate) fn keeps(&self, priority: Priority) -> bool {
        self.keeps[priority]
    }

    /// The identity of the inbox that [`Worker::pin`] uses.
    pub(crate) fn inbox_id(&self) -> Id {
        self.queues.inbox_id()
    }

    /// Queues a job that must run on this thread.
    pub(crate) fn pin(&self, job: JobRef, priority: Priority) {
        self.queues.pin(job, priority);
    }

    /// Whether the jobs of the inbox with this identity are for this thread.
    pub(crate) fn has_inbox(&self, inbox: Id) -> bool {
        self.queues.own_inboxes().any(|own| Id::of(own) == inbox)
    }

    /// From now on starts only the children of the innermost `isolate`. Gives the jobs of the one around that.
    pub(in crate::runtime) fn isolate(&self) -> Option<Arc<IsolatedJobs>> {
        self.simulated.put_back((self.ready(), &self.queues));
        self.queues.isolate()
    }

    pub(in crate::runtime) fn isolated_jobs(&self) -> Option<Arc<IsolatedJobs>> {
        self.queues.isolated()
    }

    pub(in crate::runtime) fn end_isolation(&self, outer: Option<Arc<IsolatedJobs>>) {
        for child in self.queues.end_isolation(outer) {
            self.runtime.inject(child, Priority::Normal);
        }
    }

    /// Gives up the entries of tasks that this thread has started through others.
    pub(crate) fn drop_claimed_jobs(&self) {
        self.queues.drop_claimed_jobs();
    }

    /// The stack size of a task that asks for none.
    #[inline(always)]
    pub(crate) fn stack_size(&self) -> StackSize {
        self.runtime.stacks.size()
    }

    /// Calls `f` on a stack of its own. The process aborts if `f` unwinds.
    pub(crate) fn call_on_stack(&self, size: StackSize, f: &mut dyn FnMut()) -> io::Result<()> {
        self.stacks.pool().call_on_stack(size, f)
    }
}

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

pub(super) fn running_priority() -> Priority {
    context::with_current(|region| region.env().priority)
}

/// The `wait::OfferTurn` of every worker.
pub(super) fn offer_turn() -> u8 {
    Worker::with_current(|worker| {
        let has_company =
            |it: &&Worker| it.others_are_waiting() || it.tasks_are_waiting() || it.counters.timers.get() != 0;
        let Some(worker) = worker.filter(has_company).filter(|it| it.may_step_aside()) else {
            return CALLS_BEFORE_FIRST_LOOK;
        };
        let now = wait::now();
        worker.timers.fire(now);
        worker.step_aside_if_due(|| now);
        worker.slice.note_look(now)
    })
}

impl Worker {
    /// Lets the ready fibers run or, with none, one job start. Those of a lower priority go first only if they have
    /// aged.
    pub(crate) fn yield_now(&self, site: Site) {
        self.timers.poll();
        let priority = running_priority();
        if self.has_ready_rival(priority) || self.scheduler.simulation().is_some() {
            // Yields may be far apart, so a queued task cannot wait for a number of them. A task's first
            // yield does not count, or a chain of new tasks would starve the ready ones.
            if !self.running().has_job_never_parked.get() && self.queues.has_waiting_tasks(priority) {
                self.ticks.make_due();
            }
            return self.requeue_and_suspend(Reason::Yield, site, None);
        }
        self.queues.flush_forks();
        let is_tick = self.ticks.count();
        let out_of_order = if is_tick { self.tick(InUse, priority) } else { None };
        match out_of_order.or_else(|| self.next_job(InUse, priority, true)) {
            Some(job) => self.requeue_and_suspend(Reason::Yield, site, Some(job)),
            // What the caller is waiting for must be on another thread, which may need this core.
            None if is_tick => std::thread::yield_now(),
            None => {}
        }
    }

    /// Whether a ready fiber would go before one of this priority that joined the queue now.
    #[inline]
    pub(super) fn has_ready_rival(&self, priority: Priority) -> bool {
        let is_favoured = || self.turns.favoured().is_some_and(|favoured| self.ready().has(favoured));
        self.ready().top_priority().is_some_and(|top| !priority.outranks(top) || is_favoured())
    }

    /// For a `join` that has found the attention flag set. Queues its forks if they are wanted, and lets the thread's
    /// other fibers, timers and pinned jobs run if the time slice is over.
    #[cold]
    #[inline(never)]
    pub(crate) fn answer_current_attention() {
        Worker::with_current(|worker| worker.map_or((), Worker::answer_attention));
    }

    fn answer_attention(&self) {
        self.queues.answer_fork_request();
        self.attend_to_others();
    }

    /// What a `join` does for the other fibers and workers, for code that computes and makes no `join`s.
    #[inline]
    pub(crate) fn give_turn_if_due() {
        // SAFETY: the reference ends with this call.
        match unsafe { ForkList::current() }.filter(|forks| forks.needs_attention()) {
            Some(forks) if forks.may_hide_forks() => Worker::answer_current_attention(),
            // The flag stays set while forks are queued at once, and there is no need to take its lock.
            Some(_) => Worker::with_current(|worker| worker.map_or((), Worker::attend_to_others)),
            None => {}
        }
    }

    /// Whether the running fiber holds up no other by going on.
    pub(crate) fn is_alone() -> bool {
        Worker::with_current(|worker| {
            worker.is_some_and(|it| !it.others_are_waiting() && it.counters.timers.get() == 0 && it.may_step_aside())
        })
    }

    /// Whether another fiber of this thread could run in place of the running one. In a simulation this is false.
    #[inline]
    pub(crate) fn has_ready_neighbour() -> bool {
        Worker::with_current(|worker| worker.is_some_and(|it| !it.ready().is_empty() && it.may_step_aside()))
    }

    fn attend_to_others(&self) {
        if !self.may_step_aside() {
            return;
        }
        self.answer_backtrace_requests();
        self.timers.poll();
        self.step_aside_if_due(wait::now);
        let due = if self.others_are_waiting() {
            Some(self.slice.end())
        } else {
            let is_urgent = || running_priority().higher().is_some_and(|it| self.queues.has_waiting_tasks(it));
            let start_at =
                || if is_urgent() { self.slice.end() } else { self.slice.end().max(self.turn_for_equals(wait::now())) };
            let for_task = self.tasks_are_waiting().then(start_at);
            [for_task, self.timers.next_deadline()].into_iter().flatten().min()
        };
        if let Some(due) = due {
            self.slice.request_attention_by(due, wait::now());
        }
    }

    fn may_step_aside(&self) -> bool {
        !context::holds_thread() && self.scheduler.simulation().is_none()
    }

    #[inline]
    fn others_are_waiting(&self) -> bool {
        !self.ready().is_empty() || self.queues.has_inbox_jobs()
    }

    #[inline]
    fn tasks_are_waiting(&self) -> bool {
        self.queues.has_waiting_tasks(running_priority())
    }

    /// When the running computation next lets a queued task of its own priority start.
    fn turn_for_equals(&self, now: Instant) -> Instant {
        self.next_room().max(self.turns.held_up_at(self.counters.ended.get(), now))
    }

    fn step_aside_if_due(&self, now: impl FnOnce() -> Instant) {
        if !(self.others_are_waiting() || self.tasks_are_waiting()) {
            return;
        }
        let now = now();
        if now < self.slice.end() {
            return;
        }
        // The others get a whole slice, and so does this computation once it is back.
        self.slice.restart(now);
        let lowest =
            self.ready().top_priority().filter(|top| top.outranks(running_priority())).unwrap_or(running_priority());
        let has_room = now >= self.turn_for_equals(now);
        let job = self.stacks.reserve_for(|| {
            let pinned = self.queues.take_from_inboxes(lowest);
            // An idle worker would start a queued task without holding anything up.
            let is_needed = self.queues.sleepers().idle() == 0;
            pinned.or_else(|| {
                self.queues.take_waiting_task(lowest, false).or_else(|| {
                    self.note_turn(now, has_room && is_needed, || self.queues.take_waiting_task(lowest, true))
                })
            })
        });
        if job.is_some() || !self.ready().is_empty() {
            self.requeue_and_suspend(Reason::TimeSlice, Location::caller(), job);
            self.slice.restart(wait::now());
            self.turns.note_return(self.counters.ended.get());
        }
    }
}
