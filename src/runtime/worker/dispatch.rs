//! What a worker does next.
//!
//! It works depth first: ready fibers, its inboxes, its own newest job, the injector, and then stealing. Otherwise a
//! tree of tasks would hold a stack for each inner node. That order alone could starve timers and jobs from outside, so
//! every few dozen dispatches are followed by a *tick*, which looks at those.

use std::cell::Cell;
use std::panic::Location;
use std::ptr::NonNull;
use std::time::Instant;

use super::Worker;
use crate::context::{self, Priority};
use crate::runtime::queue::Source::{self, Inboxes, Injector, Newest};
use crate::runtime::queue::{Job, JobRef, TaskGroup};
use crate::wait::{self, Reason, Site};
use crate::wake::Waiter;

const DISPATCHES_PER_TICK: u32 = 32;
/// A job from outside may leave one more parent parked on its children, holding a stack. With more such parents than
/// this, the job has to wait for a turn (`queue::turns`), which is rarer than a tick.
const MAX_PARKED_PARENTS: u64 = 4;

pub(super) enum Next {
    Resume(NonNull<Waiter>),
    Start(JobRef),
}

/// Whether a job could run on the stack that the worker is on, or needs another to be reserved for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RunningStack {
    Free,
    InUse,
}

/// Counts dispatches.
pub(super) struct Ticks {
    left: Cell<u32>,
    period: u32,
}

impl Ticks {
    /// Under a simulation every dispatch is a tick, which is where the seed makes its choice.
    pub(super) fn new(is_simulated: bool) -> Ticks {
        let period = if is_simulated { 1 } else { DISPATCHES_PER_TICK };
        Ticks { left: Cell::new(period), period }
    }

    /// Counts a dispatch, and says whether a tick is due.
    #[inline(always)]
    fn count(&self) -> bool {
        let left = self.left.get() - 1;
        self.left.set(if left == 0 { self.period } else { left });
        left == 0
    }
}

impl Worker {
    /// The next thing to do. A fiber that is waiting does not steal here, but only once it counts as idle.
    #[inline(always)]
    pub(super) fn next_work(&self, stack: RunningStack) -> Option<Next> {
        if self.ticks.count()
            && let Some(job) = self.tick(stack)
        {
            return Some(Next::Start(job));
        }
        match self.ready().pop() {
            Some(waiter) => Some(Next::Resume(waiter)),
            None if stack == RunningStack::Free => self.queues.next_job(true).map(Next::Start),
            None => self.next_job_with_stack(false).map(Next::Start),
        }
    }

    /// The next job, with a stack reserved for it.
    #[inline(never)]
    pub(super) fn next_job_with_stack(&self, may_steal: bool) -> Option<JobRef> {
        self.stacks.reserve_for(|| self.queues.next_job(may_steal))
    }

    /// Attends to what depth-first order would neglect, and gives a job that should start out of that order.
    #[cold]
    #[inline(never)]
    fn tick(&self, stack: RunningStack) -> Option<JobRef> {
        if let Some(simulation) = self.scheduler.simulation() {
            return self.pick(simulation, stack);
        }
        let with_stack = |find: &dyn Fn() -> Option<JobRef>| {
            if stack == RunningStack::Free { find() } else { self.stacks.reserve_for(find) }
        };
        let now = wait::now();
        self.timers.fire(now);
        let parked_parents = self.counters.parked_mid_computation.get();
        if self.turns.is_due(now) {
            self.turns.schedule_next(now, parked_parents);
            self.do_upkeep(now);
            return with_stack(&|| self.turns.take(&self.queues, now));
        }
        // Fibers that keep waking each other would otherwise starve this worker's own deque.
        let sources: &[Source] =
            if self.ready().is_empty() { &[Inboxes, Injector] } else { &[Inboxes, Injector, Newest] };
        let priority = self.queues.top_priority().filter(|_| parked_parents <= MAX_PARKED_PARENTS)?;
        with_stack(&|| self.queues.take(priority, sources))
    }

    /// What an idle worker does anyway, and a busy one must do now and then.
    fn do_upkeep(&self, now: Instant) {
        self.catch_up_with_panics();
        self.report_want_of_stacks(now, self.stacks.is_available());
        self.stacks.forget_refusal();
        self.trim_memory(now);
        self.queues.note_responsive();
        self.answer_backtrace_requests();
        if self.runtime.tasks.is_awaited() {
            self.runtime.tasks.notify_if_drained();
        }
    }

    /// Lets the ready fibers run or, with none, one job start.
    pub(crate) fn yield_now(&self, site: Site) {
        self.timers.poll();
        if !self.ready().is_empty() || self.scheduler.simulation().is_some() {
            return self.requeue_and_suspend(Reason::Yield, site, None);
        }
        let is_tick = self.ticks.count();
        let out_of_order = if is_tick { self.tick(RunningStack::InUse) } else { None };
        match out_of_order.or_else(|| self.next_job_with_stack(true)) {
            Some(job) => self.requeue_and_suspend(Reason::Yield, site, Some(job)),
            // What the caller is waiting for must be on another thread, which may need this core.
            None if is_tick => std::thread::yield_now(),
            None => {}
        }
    }

    /// For a `join` that has found the attention flag set. Queues its forks if they are wanted, and lets the thread's
    /// other fibers, timers and pinned jobs run if the time slice is over.
    #[cold]
    #[inline(never)]
    pub(crate) fn answer_attention(&self) {
        self.queues.answer_fork_request();
        if context::is_isolated() || self.scheduler.simulation().is_some() {
            return;
        }
        self.answer_backtrace_requests();
        self.timers.poll();
        let others_are_waiting = || !self.ready().is_empty() || self.queues.has_inbox_jobs();
        if others_are_waiting() && wait::now() >= self.slice.end() {
            // The others get a whole slice, and so does this computation once it is back.
            self.slice.restart(wait::now());
            let job = self.stacks.reserve_for(|| self.queues.take_from_inboxes());
            self.requeue_and_suspend(Reason::TimeSlice, Location::caller(), job);
            self.slice.restart(wait::now());
        }
        if let Some(due) = if others_are_waiting() { Some(self.slice.end()) } else { self.timers.next_deadline() } {
            self.slice.request_attention_by(due, wait::now());
        }
    }

    /// Takes the second side of a `join` back out of this worker's deque, and says whether it was still there.
    pub(in crate::runtime) fn take_back(&self, job: &Job, priority: Priority) -> bool {
        // An isolated thread will not get to the jobs on top while it waits, so it has to look below them.
        if context::is_isolated() {
            self.queues.dig_for(priority, &|it| it.is(job)).is_some()
        } else {
            self.queues.pop_if(priority, |it| it.is(job)).is_some()
        }
    }

    /// Runs those children of the caller's scope that are still in this worker's deque, on the caller's stack. The
    /// thread must not be isolated.
    pub(crate) fn run_children(&self, group: &TaskGroup<'_>) {
        let (env, is_child) = (group.children().env(), |job: &JobRef| job.group() == Some(group.as_ptr()));
        // Under a simulation the seed must choose the order. And each child is promised a whole stack's worth of room.
        if !self.shares_work() || self.scheduler.simulation().is_some() || !env.has_room_for(self.stack_size().bytes())
        {
            return;
        }
        while !group.is_done() {
            self.timers.poll();
            let out_of_order = if self.ticks.count() { self.tick(RunningStack::InUse) } else { None };
            if out_of_order.is_some() || !self.ready().is_empty() {
                self.requeue_and_suspend(Reason::TimeSlice, group.site(), out_of_order);
            }
            let may_start = self.queues.is_top_priority(env.priority);
            let Some(child) = may_start.then(|| self.queues.pop_if(env.priority, is_child)).flatten() else { return };
            self.run_job(child);
        }
    }

    /// Lets a task that is about to end go on as a new one, which saves a trip through the deque. That is allowed if a
    /// job pushed now would run next anyway, and `renew` agrees. It then counts one task's end and another's spawn.
    #[inline(always)]
    pub(crate) fn reuse_task(&self, renew: impl FnOnce() -> bool) -> bool {
        let counters = &*self.counters;
        let others_are_due = (self.ticks.left.get() == 1 && self.has_work_for_tick())
            || !self.ready().is_empty()
            || counters.timers.get() != 0;
        let is_reused = !others_are_due && self.queues.newest_goes_next() && !self.is_instrumented && renew();
        if is_reused {
            self.ticks.count();
            counters.spawned.add(1);
            counters.ended.add(1);
            counters.retired.add(1);
        }
        is_reused
    }

    #[inline(never)]
    fn has_work_for_tick(&self) -> bool {
        self.queues.has_incoming_jobs() || self.turns.is_due(wait::now())
    }
}
