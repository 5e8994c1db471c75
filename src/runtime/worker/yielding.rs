//! A fiber that could go on, and steps aside for other work: because it asks to, or because its time slice is over.

use std::panic::Location;
use std::time::Instant;

use super::Worker;
use super::dispatch::RunningStack::InUse;
use crate::base::tuning::CALLS_BEFORE_FIRST_LOOK;
use crate::context::{self, Priority};
use crate::runtime::ForkList;
use crate::wait::{self, Reason, Site};

fn running_priority() -> Priority {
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
        self.queue_private_work();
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
