//! A worker with nothing to do: it searches for as long as its `SpinBudget` allows, and then sleeps until it is needed.
//!
//! At first a search leaves a task that is alone in its deque and of a kind that waits, since it may be the partner of
//! its spawner.

use std::iter;
use std::time::{Duration, Instant};

use super::Worker;
use super::dispatch::{Next, RunningStack};
use crate::base::tuning::{FREE_SEARCH, IN_FLIGHT_PER_WORKER, LONGEST_TICKET_POLL, SYSTEM_SLICES, WAKE_TIME};
use crate::base::{PRIORITIES, fatal, spin_until, warn};

impl Worker {
    /// Idles until there is something to do. A job comes with a reserved stack.
    #[cold]
    #[inline(never)]
    pub(super) fn wait_for_work(&self) -> Next {
        if let Some(simulation) = self.scheduler.simulation() {
            return self.skip_to_work(simulation);
        }

        self.shared.mailbox.set_idle(true);
        self.queues.do_upkeep();
        self.queues.note_no_forks();
        self.runtime.tasks.notify_if_drained();
        let sleepers = self.queues.sleepers();
        let (mut is_searcher, mut has_slept, since) = (false, false, Instant::now());
        self.spin_budget.note_idle(since);
        let (mut now, mut lone_task_seen) = (since, None);
        let next = loop {
            let has_stack = self.stacks.is_available();

            if self.ready().is_empty() {
                self.queues.end_reservation_if_last();
            }
            let reserved_until = self.queues.reserved_until(Instant::now);
            if reserved_until.is_none() {
                PRIORITIES.into_iter().for_each(|priority| self.turns.note_served(priority));
            }
            // A worker that could not start every job must not count as a searcher, or it would take wakes meant for
            // them.
            let can_start_jobs = has_stack && self.shares_work() && reserved_until.is_none();
            match (is_searcher, can_start_jobs) {
                (false, true) => sleepers.start_search(),
                (true, false) => sleepers.stop_search(|| true),
                _ => {}
            }
            is_searcher = can_start_jobs;
            let busy = self.queues.shared().busy_workers();
            let began = now;
            let next = self.search(
                began,
                self.spin_budget.allowance(busy, sleepers.sleeping()),
                &mut now,
                &mut lone_task_seen,
            );
            self.spin_budget.spend(now - began);
            if let Some(next) = next {
                break next;
            }
            self.answer_backtrace_requests();
            self.sleep(now, has_stack, is_searcher, reserved_until);
            (has_slept, now) = (true, Instant::now());
        };
        self.spin_budget.note_busy(now);
        self.ready().leave_idle(if let Next::Resume(waiter) = next { Some(waiter) } else { None });
        self.runtime.watch_for_stalls();
        self.scheduler.expect_quick_wakes(matches!(next, Next::Resume(_)) && now - since < FREE_SEARCH);
        if is_searcher {
            self.queues.stop_search(has_slept && matches!(next, Next::Start(_)));
        }
        next
    }

    /// Polls for a while until no task is `ahead` of the running one, if the other workers may be about to finish those
    /// that are. It gives up when another fiber is ready here.
    pub(crate) fn poll_for_others(ahead: impl Fn() -> usize) {
        Worker::with_current(|worker| {
            let is_near = |it: &&Worker| ahead() < IN_FLIGHT_PER_WORKER * it.runtime.workers.len().saturating_sub(1);
            let Some(worker) = worker.filter(is_near).filter(|it| !it.runtime.is_oversubscribed) else { return };
            let end = Instant::now() + LONGEST_TICKET_POLL;
            while !spin_until(iter::repeat_n(1, 16), || ahead() == 0 || !worker.ready().is_empty())
                && Instant::now() < end
            {}
        });
    }

    /// Looks everywhere at least once, and again until `spin` has passed since `began`. Keeps `now` up to date.
    fn search(
        &self,
        began: Instant,
        spin: Duration,
        now: &mut Instant,
        lone_task_seen: &mut Option<Instant>,
    ) -> Option<Next> {
        for round in 0u32.. {
            self.timers.poll();
            if self.has_nothing_left() {
                self.wake_if_leaving();
            }
            let is_early = lone_task_seen.is_none_or(|at| *now < at + WAKE_TIME);
            let (next, has_left_task) =
                self.queues.taking_lone_tasks(!is_early, || self.next_in_order(RunningStack::InUse, true));
            let next = next.or_else(|| self.stacks.reserve_for(|| self.queues.take_posted(*now)).map(Next::Start));
            if next.is_some() {
                return next;
            }
            *lone_task_seen = lone_task_seen.filter(|_| is_early).or(has_left_task.then_some(*now));
            self.queues.request_forks();
            *now = Instant::now();
            if *now >= began + spin && !self.queues.is_pausing(*now) {
                break;
            }
            // The thread that would bring work may be waiting for this core.
            if self.runtime.is_oversubscribed {
                std::thread::yield_now();
            }
            // Other workers' queues are left in peace for a moment. This one's own mail is cheap to watch.
            spin_until(iter::repeat_n(1, 4 << round.min(2)), || !self.ready().is_empty());
        }
        None
    }

    /// Whether the thread's own stack is waiting to leave, and may. A sweep can take away its last pinned job.
    fn has_nothing_left(&self) -> bool {
        !self.leaving.get().is_null() && self.counters.fibers.get() == 0 && !self.queues.has_pinned_jobs()
    }

    /// Sleeps once.
    fn sleep(&self, now: Instant, has_stack: bool, is_searcher: bool, reserved_until: Option<Instant>) {
        self.stacks.share_before_sleep();
        let trim_at = self.trim_memory(now);
        let retry_at = (!has_stack).then(|| now + SYSTEM_SLICES);
        let deadline = [self.timers.next_deadline(), trim_at, retry_at, reserved_until].into_iter().flatten().min();
        let has_other_work = || self.is_asked_for_backtraces() || self.has_nothing_left();
        if is_searcher {
            self.queues.sleep(now, deadline, has_other_work);
        } else {
            let has_job = || self.queues.can_start_job() || (reserved_until.is_some() && self.queues.obtain_forks());
            self.shared.mailbox.sleep(deadline, || has_other_work() || (has_stack && has_job()));
        }
        self.report_want_of_stacks(now, has_stack);
        self.stacks.forget_refusal();
    }

    /// Gives back unused memory, or has that done. Says when to call again.
    pub(super) fn trim_memory(&self, now: Instant) -> Option<Instant> {
        self.runtime.trim_later();
        // SAFETY: a fiber that is not running is in `suspend`, which has noted its stack.
        unsafe { self.stack_trimmer.trim(self.running(), now) }
    }

    /// Aborts if the scheduler can never go on for want of a stack, and warns if it has not for long.
    pub(super) fn report_want_of_stacks(&self, now: Instant, has_stack: bool) {
        let workers = &self.runtime.workers;
        let is_wanting = !has_stack && self.queues.sees_jobs();
        let all_idle = || workers.progress().iter().all(|thread| thread.is_idle);
        let is_stuck = is_wanting && all_idle() && !self.runtime.has_pending_wake();
        let ended = is_wanting.then(|| workers.sum(|it| &it.ended));
        let events = ended.filter(|_| is_stuck).map(|ended| ended + workers.sum(|it| &it.switches));
        let report = |diagnosis: String| {
            let held = workers.sum(|it| &it.fibers);
            format!("out of stacks: {held} are held by waiting tasks, queued tasks cannot start, and {diagnosis}")
        };
        if let Some(diagnosis) = self.stacks.diagnose_standstill(now, events) {
            fatal(format_args!("{}", report(diagnosis)));
        }
        if let Some(diagnosis) = self.stacks.diagnose_shortage(now, ended.filter(|_| !is_stuck)) {
            warn(format_args!("{}", report(diagnosis)));
        }
    }
}
