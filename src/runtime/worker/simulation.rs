//! A worker under a simulation: the seed picks what runs next, and time passes only when nothing can.

use super::Worker;
use super::dispatch::{Next, RunningStack};
use crate::base::tuning::TIME_SLICE;
use crate::base::{fatal, warn};
use crate::runtime::queue::JobRef;
use crate::wait::{Reason, Simulation};

impl Worker {
    /// Picks a job to start, or else leaves at most one fiber in the ready queue.
    pub(super) fn pick(&self, simulation: &Simulation, stack: RunningStack) -> Option<JobRef> {
        self.timers.fire(simulation.now());
        let stacks = (stack == RunningStack::InUse).then_some(&self.stacks);
        self.simulated.pick(simulation, (self.ready(), &self.queues), stacks)
    }

    #[cold]
    pub(super) fn note_simulated_wait(&self, reason: Reason) {
        let Some(simulation) = self.scheduler.simulation() else { return };
        if reason != Reason::Yield {
            self.simulated.note_other_wait();
        } else if self.simulated.note_yield() {
            simulation.advance(self.timers.next_deadline().into_iter().chain([simulation.now() + TIME_SLICE]).min());
        }
    }

    /// What a simulated worker does instead of sleeping.
    pub(super) fn skip_to_work(&self, simulation: &Simulation) -> Next {
        loop {
            self.runtime.tasks.notify_if_drained();
            let picked = self.pick(simulation, RunningStack::InUse).map(Next::Start);
            if let Some(next) = picked.or_else(|| self.ready().pop().map(Next::Resume)) {
                return next;
            }
            if simulation.advance(self.timers.next_deadline()) {
                self.simulated.note_other_wait();
            } else if self.runtime.workers.all().len() > 1
                || self.runtime.tasks.keep_open().is_none() && self.runtime.blocking.is_busy()
            {
                // Another thread has entered, or is running the hook of a main task that has outlasted its scheduler.
                std::thread::sleep(TIME_SLICE);
            } else {
                self.report_deadlock(simulation.seed);
            }
        }
    }

    /// Prints a report, and cancels every task so that the call which entered the simulation can fail with a panic.
    fn report_deadlock(&self, seed: u64) {
        if self.deadlock.borrow().is_some() {
            fatal(format_args!(
                "the deadlock with seed {seed} cannot be unwound: some of its waits are for locks, or shielded"
            ));
        }
        let dump =
            self.runtime.config.simulate.map(|(_, describe)| self.runtime.make_current(describe)).unwrap_or_default();
        let lacks_stacks = !self.stacks.is_available() && self.simulated.top_priority(&self.queues).is_some();
        let cause =
            if lacks_stacks { ": queued tasks can get no stack (max_stacks, or the system's limit)" } else { "" };
        let report = format!("deadlock in the simulation with seed {seed}{cause}\n{dump}");
        warn(format_args!("{report}"));
        self.deadlock.replace(Some(report));
        self.cancel_root().cancel();
    }
}
