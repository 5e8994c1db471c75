//! What running code asks of its worker: to queue a job, to enter and count a task, and to step aside for other work,
//! because it has asked to or because its time slice is over.

use std::panic::Location;
use std::sync::Arc;
use std::time::Instant;
use std::{io, iter, ptr};

use super::{Counters, InUse, Source, Worker};
use crate::base::tuning::{CALLS_BEFORE_FIRST_LOOK, IN_FLIGHT_PER_WORKER, LONGEST_TICKET_POLL, TIME_SLICE};
use crate::base::{Defer, Id, Priority, spin_until};
use crate::context::{self, Env, Region, strand};
use crate::fiber::StackSize;
use crate::runtime::queues::{IsolatedJobs, Parent};
use crate::runtime::{ForkList, JobRef, Moment, Runtime, TaskRecord};
use crate::wait::{self, Reason, Site};
use crate::wake::ReadyQueue;

impl Worker {
    #[inline(always)]
    pub(crate) fn with_current<R>(f: impl FnOnce(Option<&Worker>) -> R) -> R {
        // SAFETY: the current queue is the start of a worker, whose service encloses this call.
        f(unsafe { ReadyQueue::current().cast::<Worker>().as_ref() })
    }

    /// Calls `f` if the calling thread is a worker.
    #[inline(always)]
    pub(crate) fn if_current<R>(f: impl FnOnce(&Worker) -> R) -> Option<R> {
        Worker::with_current(|worker| worker.map(f))
    }

    /// # Safety
    /// The calling thread is a worker, and the reference does not outlive the calling function.
    pub(crate) unsafe fn current<'a>() -> &'a Worker {
        // SAFETY: the pointer is not null on a worker, which outlives the code that it runs.
        unsafe { &*ReadyQueue::current().cast() }
    }

    pub(crate) fn serves(&self, runtime: &Runtime) -> bool {
        ptr::eq(&*self.runtime, runtime)
    }

    /// `None` unless this is one of the pool's workers.
    pub(crate) fn index(&self) -> Option<usize> {
        self.shared.role.index()
    }

    #[inline(always)]
    pub(super) fn ready(&self) -> &ReadyQueue {
        &self.scheduler.ready
    }

    pub(super) fn counters(&self) -> &Counters {
        &self.shared.counters
    }

    /// The parent region of a task from `spawn` that starts here.
    pub(crate) fn cancel_root(&self) -> &Region {
        &self.shared.cancel_root
    }

    /// The stack size of a task that asks for none.
    pub(crate) fn stack_size(&self) -> StackSize {
        self.runtime.stacks.size
    }

    /// Calls `f` on a stack of its own. The process aborts if `f` unwinds.
    pub(crate) fn call_on_stack(&self, size: StackSize, f: &mut dyn FnMut()) -> io::Result<()> {
        self.stacks.cache.pool().call_on_stack(size, f)
    }

    /// Queues a job for any worker, this one first. If it `is_ordered`, it starts after its earlier siblings.
    #[inline(always)]
    pub(crate) fn push(&self, job: JobRef, priority: Priority, is_ordered: bool) {
        let parent = Parent(context::with_current(|region| region.env().record), job.group());
        self.queues.placement.last_spawn.set(self.running().tenure.kind.get().map(|spawner| (job.kind(), spawner)));
        self.queues.push(job, priority, is_ordered.then_some(parent));
    }

    /// From now on starts only the children of the innermost `isolate`, until the result is dropped.
    pub(in crate::runtime) fn isolate(&self) -> impl Sized + use<> {
        self.put_back_unpicked();
        let mut outer = self.queues.set_isolated(Some(IsolatedJobs::new(Arc::clone(&self.shared.mailbox))));
        let mut end = move |worker: &Worker| {
            let left = worker.queues.set_isolated(outer.take()).into_iter().flat_map(|jobs| jobs.close());
            left.for_each(|child| worker.runtime.inject(child, Priority::Normal));
        };
        Defer(move || _ = Worker::if_current(&mut end))
    }
}

/// Entering and counting tasks.
impl Worker {
    /// The one way into a spawned task, a main task, or a side of a `join` that runs apart from the other side.
    ///
    /// It runs `body` as a strand below `parent`, where dumps and the observer see it, and drops its task-locals. Then,
    /// with the strand's region still current but no longer listed, it runs `finish`, which may free the task.
    ///
    /// `env` gives the task, its variables and its priority. `join` is the latch that a side of a `join` counts down.
    ///
    /// # Safety
    /// `body` does not unwind. The hooks in `env` are those of the running code, or none.
    #[inline(always)]
    pub(crate) unsafe fn run_strand<T, R>(
        &self,
        parent: &Region,
        (env, join): (Env<'_>, Option<Id>),
        body: impl FnOnce(&Region) -> T,
        finish: impl FnOnce(&Region, T) -> R,
    ) -> R {
        let entry = &self.running().entry;
        let record = self.registry.new_record(entry, env.task, join);
        // SAFETY: the stack is the running one, and the caller vouches for the hooks. The record is new, and comes off
        // again after any that `body` has pushed, since that does not unwind.
        unsafe {
            let stack = context::current().env().stack;
            let env = Env { stack, record: Some(record.id), scheduler: Some(&*self.runtime), ..env };
            strand::run(
                parent,
                &env,
                #[inline(always)]
                |root| {
                    entry.push_record(&record);
                    if self.is_instrumented {
                        // A task that runs another in place counts as parked meanwhile.
                        self.observe_running(1, Moment::Park(None));
                        self.observe(&record, Moment::Start);
                    }
                    let value = body(root);
                    strand::drop_locals_of(root);
                    entry.pop_record(&record);
                    // This is always true if there is an observer, so that one load tests for both.
                    if self.registry.wait_for_readers() {
                        self.observe(&record, Moment::Finish);
                        self.observe_running(0, Moment::Resume);
                    }
                    finish(root, value)
                },
            )
        }
    }

    /// Tells the observer, if there is one, of the task that has `depth` others inside it on the running stack.
    #[cold]
    pub(super) fn observe_running(&self, depth: usize, moment: Moment) {
        // SAFETY: the records are further up this stack.
        if let Some(record) = unsafe { self.running().entry.records() }.nth(depth) {
            self.observe(record, moment);
        }
    }

    #[cold]
    fn observe(&self, record: &TaskRecord<'_>, moment: Moment) {
        if let Some(observer) = &self.runtime.config.observer {
            // SAFETY: a record is on the stack of the code that runs its task or side, which is the caller.
            unsafe { observer.tell(record.task, record.join.is_some(), self.index(), moment) };
        }
    }

    /// Counts a task that has been shown as finished.
    pub(crate) fn count_retired(&self) {
        self.counters().retired.add(1);
        self.has_retired_task.set(true);
        // A pool worker checks when it goes idle or starts a side of a `join`. A guest may never do either.
        if self.index().is_none() {
            self.runtime.tasks.notify_if_drained();
        }
    }
}

pub(super) fn running_priority() -> Priority {
    context::with_current(|region| region.env().priority)
}

/// The `wait::OfferTurn` of every worker.
pub(super) fn offer_turn() -> u8 {
    Worker::with_current(|worker| {
        let has_company = |it: &&Worker| it.others_are_waiting() || it.tasks_are_waiting() || !it.timers.is_empty();
        let Some(worker) = worker.filter(has_company).filter(|it| it.may_step_aside()) else {
            return CALLS_BEFORE_FIRST_LOOK;
        };
        let now = wait::now();
        worker.timers.fire(now);
        worker.step_aside_if_due(|| now);
        worker.timers.note_look(now)
    })
}

/// Stepping aside.
///
/// A fiber cannot move, so a long computation would starve the other fibers of its thread. Nothing is preempted, but
/// every `join` tests the worker's attention flag. When that is set and the computation has had its *time slice*, it
/// steps aside. The timer thread sets the flag when a slice ends or a timer of this worker is due.
///
/// It steps aside for ready fibers, for jobs in its inboxes and for queued tasks of a higher priority. For a queued
/// task of its own priority it does so only if no worker is idle, and `turns` says that the task's time has
/// come.
///
/// A call that could have waited does the same, but it finds out by the clock, which it reads as seldom as it can.
impl Worker {
    /// Lets the ready fibers run or, with none, one job start. Those of a lower priority go first only if they have
    /// aged. A thread that runs no other fibers yields its core.
    pub(crate) fn yield_now(site: Site) {
        Worker::with_current(|worker| {
            let Some(worker) = worker.filter(|_| !context::holds_thread()) else { return std::thread::yield_now() };
            worker.timers.poll();
            let priority = running_priority();
            if worker.has_ready_rival(priority) || worker.scheduler.simulation.is_some() {
                // Yields may be far apart, so a queued task cannot wait for a number of them. A task's first
                // yield does not count, or a chain of new tasks would starve the ready ones.
                if !worker.running().has_job_never_parked.get() && worker.queues.has_waiting_tasks(priority) {
                    worker.turns.until_tick.set(1);
                }
                return worker.requeue_and_suspend(Reason::Yield, site, None);
            }
            worker.queues.flush_forks();
            let is_tick = worker.count_choice();
            let out_of_order = if is_tick { worker.tick(InUse, priority) } else { None };
            match out_of_order.or_else(|| worker.next_job(InUse, priority, true)) {
                Some(job) => worker.requeue_and_suspend(Reason::Yield, site, Some(job)),
                // What the caller is waiting for must be on another thread, which may need this core.
                None if is_tick => std::thread::yield_now(),
                None => {}
            }
        });
    }

    /// Whether a ready fiber would go before one of this priority that joined the queue now.
    #[inline]
    pub(super) fn has_ready_rival(&self, priority: Priority) -> bool {
        let is_favoured = || self.turns.favoured().is_some_and(|favoured| self.ready().has(favoured));
        self.ready().top_priority().is_some_and(|top| !priority.outranks(top) || is_favoured())
    }

    /// For code that has found the attention flag set. Queues its forks if they are wanted, and lets the thread's other
    /// fibers, timers and pinned jobs run if the time slice is over.
    #[cold]
    pub(crate) fn answer_attention(may_hide_forks: bool) {
        Worker::if_current(|worker| {
            // The flag stays set while forks are queued at once, and then there is no need to take its lock.
            if may_hide_forks {
                worker.queues.answer_fork_request();
            }
            if worker.may_step_aside() {
                worker.attend_to_others();
            }
        });
    }

    /// What a `join` does for the other fibers and workers, for code that computes and makes no `join`s.
    pub(crate) fn give_turn_if_due() {
        // SAFETY: the reference ends with this call.
        if let Some(forks) = unsafe { ForkList::current() }.filter(|forks| forks.lock().is_requested()) {
            Worker::answer_attention(forks.may_hide_forks());
        }
    }

    /// Whether the running fiber holds up no other by going on.
    pub(crate) fn is_alone() -> bool {
        Worker::if_current(|it| !it.others_are_waiting() && it.timers.is_empty() && it.may_step_aside()) == Some(true)
    }

    /// Whether another fiber of this thread could run in place of the running one. In a simulation this is false.
    #[inline]
    pub(crate) fn has_ready_neighbour() -> bool {
        Worker::with_current(|worker| worker.is_some_and(|it| !it.ready().is_empty() && it.may_step_aside()))
    }

    /// Polls for a while until no task is `ahead` of the running one, if the other workers may be about to finish those
    /// that are. It gives up when another fiber is ready here.
    pub(crate) fn poll_for_others(ahead: impl Fn() -> usize) {
        Worker::with_current(|worker| {
            let is_near = |it: &&Worker| ahead() < IN_FLIGHT_PER_WORKER * it.runtime.workers.len().saturating_sub(1);
            let Some(worker) = worker.filter(is_near).filter(|it| !it.runtime.is_oversubscribed) else { return };
            let (end, is_over) = (Instant::now() + LONGEST_TICKET_POLL, || ahead() == 0 || !worker.ready().is_empty());
            while !spin_until(iter::repeat_n(1, 16), is_over) && Instant::now() < end {}
        });
    }

    fn attend_to_others(&self) {
        self.answer_backtrace_requests();
        self.timers.poll();
        self.step_aside_if_due(wait::now);
        let (end, is_urgent) = (self.turns.slice_end.get(), |it| self.queues.has_waiting_tasks(it));
        let due = if self.others_are_waiting() || running_priority().higher().is_some_and(is_urgent) {
            Some(end)
        } else {
            self.tasks_are_waiting().then(|| end.max(self.turn_for_equals(wait::now())))
        };
        // While other fibers are waiting, a timer can only add one more to them.
        let timer = self.timers.next_deadline().filter(|_| !self.others_are_waiting());
        if let Some(due) = due.into_iter().chain(timer).min() {
            self.timers.request_attention_by(due, wait::now());
        }
    }

    pub(super) fn may_step_aside(&self) -> bool {
        !context::holds_thread() && self.scheduler.simulation.is_none()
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
        self.turns.room_at(self.computing()).max(self.turns.held_up_at(self.counters().ended.get(), now))
    }

    fn step_aside_if_due(&self, now: impl FnOnce() -> Instant) {
        let has_company = self.others_are_waiting() || self.tasks_are_waiting();
        let Some(now) = has_company.then(now).filter(|&now| now >= self.turns.slice_end.get()) else { return };
        // The others get a whole slice, and so does this computation once it is back.
        self.turns.slice_end.set(now + TIME_SLICE);
        // An idle worker would start a queued task without holding anything up.
        let is_needed = now >= self.turn_for_equals(now) && self.queues.shared.sleepers.idle() == 0;
        let (lowest, queues) = (self.top_runnable(running_priority()), &self.queues);
        let longest_waiting = || queues.take(lowest, &[Source::Deferred, Source::Injector, Source::TowardTask]);
        let take = || queues.take_urgent(lowest).or_else(|| self.out_of_order(now, is_needed, longest_waiting));
        let job = self.stacks.reserve_for(take);
        if job.is_some() || !self.ready().is_empty() {
            self.requeue_and_suspend(Reason::TimeSlice, Location::caller(), job);
            self.turns.slice_end.set(wait::now() + TIME_SLICE);
            self.turns.note_return(self.counters().ended.get());
        }
    }
}
