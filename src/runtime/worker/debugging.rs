//! What a worker does only for debugging. Under a simulation the seed picks what runs next, and time passes only when
//! nothing can. For a dump with backtraces each parked fiber is resumed for just long enough to take its own.

use super::{Next, RunningStack, Worker};
use crate::base::tuning::TIME_SLICE;
use crate::base::{fatal, warn};
use crate::runtime::queue::JobRef;
use crate::wait::{Reason, Simulation};

#[cfg(feature = "backtrace")]
pub(super) use backtraces::Exchange;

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

#[cfg(not(feature = "backtrace"))]
impl Worker {
    pub(super) fn is_asked_for_backtraces(&self) -> bool {
        false
    }

    pub(super) fn answer_backtrace_requests(&self) {}

    #[inline(always)]
    pub(super) fn give_backtrace_if_asked(&self, _: &super::Fiber) {}
}

#[cfg(feature = "backtrace")]
mod backtraces {
    use std::backtrace::Backtrace;
    use std::cell::Cell;
    use std::collections::HashMap;
    use std::ptr;

    use crate::fiber::raw;
    use crate::runtime::inspect::TaskBacktrace;
    use crate::runtime::worker::{Fiber, Worker};

    /// How many fibers of one thread that wait at one line give a backtrace.
    const MOST_FOR_ONE_SITE: usize = 64;

    /// The fiber to go back to, and the place for the backtrace.
    #[derive(Default)]
    pub(in crate::runtime::worker) struct Exchange {
        asker: Cell<*const Fiber>,
        answer: Cell<Option<Backtrace>>,
    }

    impl Worker {
        pub(in crate::runtime::worker) fn is_asked_for_backtraces(&self) -> bool {
            !self.shared.backtrace_requests.is_empty()
        }

        pub(crate) fn answer_backtrace_requests(&self) {
            for request in self.shared.backtrace_requests.take() {
                let mut taken = HashMap::new();
                // SAFETY: this is the registry's owner, and no fiber gets any further while it looks.
                let parked =
                    unsafe { self.registry.registry().entries().map(|it| it.records().next().zip(it.parked_in())) };
                for (record, (waiter, wait)) in parked.flatten() {
                    let count = taken.entry(wait.site).or_insert(0);
                    *count += 1;
                    if *count <= MOST_FOR_ONE_SITE {
                        // SAFETY: the fiber is parked.
                        let backtrace = self.backtrace_of(unsafe { Fiber::waiting_in(waiter) });
                        let _ = request.send(TaskBacktrace { record: record.id, site: wait.site, backtrace });
                    }
                }
            }
        }

        fn backtrace_of(&self, parked: &Fiber) -> Backtrace {
            let me = self.running();
            if !ptr::eq(parked, me) {
                self.backtrace_exchange.asker.set(me);
                // SAFETY: every fiber but the running one is suspended, and calls `give_backtrace_if_asked` when
                // resumed.
                unsafe { raw::switch(&me.context, &raw const parked.context) };
            }
            self.backtrace_exchange.answer.take().unwrap_or_else(Backtrace::force_capture)
        }

        /// For a fiber that has just been switched to.
        #[inline(always)]
        pub(in crate::runtime::worker) fn give_backtrace_if_asked(&self, me: &Fiber) {
            #[cold]
            fn give(exchange: &Exchange, me: &Fiber) {
                // SAFETY: the asker is suspended in `backtrace_of` until this switches back.
                while let Some(asker) = unsafe { exchange.asker.take().as_ref() } {
                    exchange.answer.set(Some(Backtrace::force_capture()));
                    // SAFETY: as above.
                    unsafe { raw::switch(&me.context, &raw const asker.context) };
                }
            }
            if me.entry.is_parked() {
                give(&self.backtrace_exchange, me);
            }
        }
    }
}
