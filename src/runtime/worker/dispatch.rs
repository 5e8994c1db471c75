//! What a worker does next.
//!
//! It takes the highest priority first, and within one it works depth first: ready fibers, its inboxes, its own deque
//! (in the order of `queue::deque`), the shared queues, and then stealing. Otherwise a tree of tasks would hold a stack
//! for each inner node. That order alone could starve timers and jobs from outside, so every few dozen dispatches are
//! followed by a *tick*, which looks at those. It starts a job out of order only when there is room (see
//! `queue::turns`), or the job is `High` or has aged.

use std::cell::Cell;
use std::ptr::NonNull;
use std::time::Instant;

use super::Worker;
use crate::base::tuning::{DISPATCHES_PER_TICK, IN_FLIGHT_PER_WORKER};
use crate::context::{self, Priority, switch_hooks, unwind};
use crate::runtime::queue::Source::{self, Deferred, Inboxes, Injector, Next as Own};
use crate::runtime::queue::{Job, JobRef, TaskGroup};
use crate::wait::{self, Reason};
use crate::wake::Waiter;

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
    left: Cell<u8>,
    period: u8,
}

impl Ticks {
    /// Under a simulation every dispatch is a tick, which is where the seed makes its choice.
    pub(super) fn new(is_simulated: bool) -> Ticks {
        let period = if is_simulated { 1 } else { DISPATCHES_PER_TICK };
        Ticks { left: Cell::new(period), period }
    }

    pub(super) fn make_due(&self) {
        self.left.set(1);
    }

    /// Counts a dispatch, and says whether a tick is due.
    #[inline(always)]
    pub(super) fn count(&self) -> bool {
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
            && let Some(job) = self.tick(stack, Priority::Low)
        {
            return Some(Next::Start(job));
        }
        self.next_in_order(stack, stack == RunningStack::Free)
    }

    #[inline(always)]
    pub(super) fn next_in_order(&self, stack: RunningStack, may_steal: bool) -> Option<Next> {
        let ready = self.ready();
        ready.collect_mail();
        if self.queues.uses_priorities() || !ready.has_only_normal() {
            return self.next_by_priority(stack, may_steal);
        }
        match ready.pop_with(Priority::Normal) {
            Some(waiter) => Some(Next::Resume(waiter)),
            None if stack == RunningStack::Free => self.queues.next_normal_job(may_steal).map(Next::Start),
            None => self.next_normal_job_with_stack(may_steal).map(Next::Start),
        }
    }

    #[inline(never)]
    fn next_normal_job_with_stack(&self, may_steal: bool) -> Option<JobRef> {
        self.stacks.reserve_for(|| self.queues.next_normal_job(may_steal))
    }

    #[inline(never)]
    fn next_by_priority(&self, stack: RunningStack, may_steal: bool) -> Option<Next> {
        let ready = self.ready();
        if let Some(waiter) = self.turns.favoured().and_then(|priority| ready.pop_with(priority)) {
            return Some(Next::Resume(waiter));
        }
        let top = ready.top_priority();
        // A job goes before a ready fiber only if it is more important. Under a simulation, the seed has chosen.
        let job = match top {
            None => self.next_job(stack, Priority::Low, may_steal),
            Some(_) if self.scheduler.simulation().is_some() => None,
            Some(Priority::Low) => self.next_job(stack, Priority::Normal, true),
            Some(Priority::Normal) => self.next_job(stack, Priority::High, false),
            Some(Priority::High) => None,
        };
        job.map(Next::Start).or_else(|| {
            self.turns.note_served(top?);
            ready.pop_with(top?).map(Next::Resume)
        })
    }

    /// The next job that has at least the priority `lowest`.
    pub(super) fn next_job(&self, stack: RunningStack, lowest: Priority, may_steal: bool) -> Option<JobRef> {
        let (job, priority) = self.with_stack(stack, || self.queues.next_job(lowest, may_steal))?;
        self.turns.note_served(priority);
        Some(job)
    }

    /// Calls `find` if there is a stack for the job that it finds.
    fn with_stack<T>(&self, stack: RunningStack, find: impl FnOnce() -> Option<T>) -> Option<T> {
        if stack == RunningStack::Free { find() } else { self.stacks.reserve_for(find) }
    }

    /// Attends to what depth-first order would neglect, and gives a job that should start out of that order. If the
    /// running fiber could go on, `running` is its priority.
    #[cold]
    #[inline(never)]
    pub(super) fn tick(&self, stack: RunningStack, running: Priority) -> Option<JobRef> {
        self.runtime.abort_if_inherited();
        if let Some(simulation) = self.scheduler.simulation() {
            return self.pick(simulation, stack);
        }
        let now = wait::now();
        self.timers.fire(now);
        let running = self.ready().top_priority().filter(|ready| ready.outranks(running)).unwrap_or(running);
        let parked_parents = self.counters.parked_mid_computation.get();
        let has_room = now >= self.next_room();
        if self.turns.is_due(now) {
            self.turns.schedule_next(now, parked_parents);
            self.do_upkeep(now);
            let aged = self.turns.age((&self.queues, self.ready()), running, now);
            let may_take = has_room || aged.is_some();
            return self
                .note_turn(now, may_take, || self.with_stack(stack, || self.turns.take(&self.queues, aged, running)));
        }
        // Fibers that keep waking each other would otherwise starve this worker's own deque.
        let sources: &[Source] =
            if self.ready().is_empty() { &[Inboxes, Deferred, Injector] } else { &[Inboxes, Deferred, Injector, Own] };
        let may_start =
            |&priority: &Priority| parked_parents <= IN_FLIGHT_PER_WORKER as u64 && !running.outranks(priority);
        let priority = self.queues.top_priority().filter(may_start)?;
        self.note_turn(now, has_room || priority == Priority::High, || {
            self.with_stack(stack, || self.queues.take(priority, sources))
        })
    }

    /// How many of this worker's tasks are in the middle of a computation that it could go on with: those that have
    /// stepped aside, and, while it has queued jobs, those that may be waiting for them.
    fn computing(&self) -> u64 {
        match self.queues.has_own_jobs() {
            true => self.counters.parked_mid_computation.get(),
            false => self.counters.fibers.get().saturating_sub(self.counters.parked.get() + 1),
        }
    }

    pub(super) fn next_room(&self) -> Instant {
        self.turns.room_at(self.computing())
    }

    /// Looks for a job to start out of order, if it `may`.
    pub(super) fn note_turn(&self, now: Instant, may: bool, take: impl FnOnce() -> Option<JobRef>) -> Option<JobRef> {
        let job = may.then(take)??;
        self.turns.note_start(now, self.computing());
        Some(job)
    }

    /// What an idle worker does anyway, and a busy one must do now and then.
    fn do_upkeep(&self, now: Instant) {
        self.report_want_of_stacks(now, self.stacks.is_available());
        self.stacks.forget_refusal();
        self.trim_memory(now);
        self.queues.do_upkeep();
        self.answer_backtrace_requests();
        if self.runtime.tasks.is_awaited() {
            self.runtime.tasks.notify_if_drained();
        }
    }

    /// Takes the second side of a `join` back out of this worker's queues, if it is still the newest job there.
    pub(crate) fn take_back(&self, job: &Job, priority: Priority) -> Option<JobRef> {
        match self.queues.isolated() {
            Some(isolated) => isolated.pop_child_if(&|it| it.is(job)),
            None => self.queues.pop_if(priority, |it| it.is(job)),
        }
    }

    /// Runs those children of the caller's scope that are still in this worker's deque, on the caller's stack.
    pub(crate) fn run_children(&self, group: &TaskGroup<'_>) {
        let (env, is_child) = (group.children().env(), |job: &JobRef| job.group() == Some(group.as_ptr()));
        // Under a simulation the seed must choose the order. And each child is promised a whole stack's worth of room.
        let has_children = (self.shares_work() || group.isolated().is_some()) && !context::holds_thread();
        if !has_children || self.scheduler.simulation().is_some() || !env.has_room_for(self.stack_size().bytes()) {
            return;
        }
        let mut absence = None;
        while !group.is_done() {
            self.timers.poll();
            let out_of_order = if self.ticks.count() { self.tick(RunningStack::InUse, env.priority) } else { None };
            if out_of_order.is_some() || (!self.ready().is_empty() && self.has_ready_rival(env.priority)) {
                self.requeue_and_suspend(Reason::TimeSlice, group.site(), out_of_order);
            }
            let Some(child) = self.queues.take_child(env.priority, is_child) else { return };
            // SAFETY: the result is dropped at the end of this call, when the children have ended.
            absence.get_or_insert_with(|| (unsafe { switch_hooks::leave() }, unwind::hide_panics()));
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
