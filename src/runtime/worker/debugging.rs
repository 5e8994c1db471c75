//! What a worker does only for debugging. Under a simulation the seed picks what runs next, and time passes only when
//! nothing can. For a dump with backtraces each parked fiber is resumed for just long enough to take its own.

use std::backtrace::Backtrace;
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::iter;
use std::ptr::NonNull;

use super::{Fiber, InUse, JobRef, Next, RunningStack, Source, Waiter, Worker, raw};
use crate::base::tuning::{FREE_YIELDS, TIME_SLICE};
use crate::base::{PRIORITIES, PerPriority, Priority, fatal, warn};
use crate::wait::{Reason, Simulation};

/// How many fibers of one thread that wait at one line give a backtrace.
const MOST_FOR_ONE_SITE: usize = 64;

impl Worker {
    /// Picks a job to start, or else leaves at most one fiber in the ready queue. Every choice is a tick, which leads
    /// here.
    pub(super) fn pick(&self, simulation: &Simulation, stack: RunningStack) -> Option<JobRef> {
        self.turns.until_tick.set(1);
        self.timers.fire(simulation.now());
        let (mut fibers, queues) = (self.simulated.ready.borrow_mut(), &self.queues);
        fibers.extend(iter::from_fn(|| self.ready().pop()));
        for priority in PRIORITIES {
            let queued = iter::from_fn(|| queues.take(priority, &[Source::Oldest, Source::Injector, Source::Steal]));
            self.simulated.jobs[priority].borrow_mut().extend(queued);
        }
        let top = self.jobs_to_pick().filter(|_| stack != InUse || self.stacks.is_available());
        let index = simulation.random_below(fibers.len() + top.map_or(0, |(_, count)| count));
        if index < fibers.len() {
            // SAFETY: the waiter came out of that queue, and has not been resumed.
            unsafe { self.ready().push(fibers.swap_remove(index).as_ptr()) };
            return None;
        }
        let (mut index, (priority, _)) = (index - fibers.len(), top?);
        let mut take_or_pass = |jobs: &mut VecDeque<JobRef>| {
            let job = jobs.swap_remove_back(index);
            index = index.wrapping_sub(jobs.len());
            job
        };
        self.with_stack(stack, || {
            let pinned = queues.find_in_inboxes(|inbox| inbox.find_in(priority as usize, &mut take_or_pass));
            pinned.or_else(|| take_or_pass(&mut self.simulated.jobs[priority].borrow_mut()))
        })
    }

    /// The highest priority that has jobs to pick from, and how many it has.
    fn jobs_to_pick(&self) -> Option<(Priority, usize)> {
        PRIORITIES.into_iter().find_map(|priority| {
            let mut count = self.simulated.jobs[priority].borrow().len();
            self.queues.find_in_inboxes(|inbox| {
                count += inbox.count(priority);
                None::<()>
            });
            (count > 0).then_some((priority, count))
        })
    }

    /// Puts the jobs and fibers that have not been picked back in the real queues.
    pub(super) fn put_back_unpicked(&self) {
        for priority in PRIORITIES {
            self.simulated.jobs[priority].take().into_iter().for_each(|job| self.queues.push_quietly(job, priority));
        }
        for waiter in self.simulated.ready.take() {
            // SAFETY: the waiter came out of that queue, and has not been resumed.
            unsafe { self.ready().push(waiter.as_ptr()) };
        }
    }

    /// Code that yields in a loop may be waiting for time to pass, so after many yields each takes some.
    #[cold]
    pub(super) fn note_simulated_wait(&self, reason: Reason) {
        let yields = &self.simulated.yields_in_a_row;
        yields.set(if reason == Reason::Yield { yields.get().saturating_add(1) } else { 0 });
        if let Some(simulation) = self.scheduler.simulation.as_ref().filter(|_| yields.get() > FREE_YIELDS) {
            simulation.advance(self.timers.next_deadline().into_iter().chain([simulation.now() + TIME_SLICE]).min());
        }
    }

    /// What a simulated worker does instead of sleeping.
    pub(super) fn skip_to_work(&self, simulation: &Simulation) -> Next {
        let runtime = &self.runtime;
        loop {
            // This is read before the look for work, since another thread may wake a fiber here and then leave.
            let has_company = runtime.workers.all().len() > 1;
            runtime.tasks.notify_if_drained();
            if let Some(next) =
                self.pick(simulation, InUse).map(Next::Start).or_else(|| self.ready().pop().map(Next::Resume))
            {
                return next;
            }
            if simulation.advance(self.timers.next_deadline()) {
                self.simulated.yields_in_a_row.set(0);
            } else if has_company || runtime.tasks.keep_open().is_none() && runtime.pool.is_awaited() {
                // Another thread has entered, or is running the hook of a main task that has outlasted its scheduler.
                std::thread::sleep(TIME_SLICE);
            } else {
                self.report_deadlock(simulation.seed);
            }
        }
    }

    /// Prints a report, and cancels every task so that the call which entered the simulation can fail with a panic.
    fn report_deadlock(&self, seed: u64) {
        if self.simulated.deadlock.borrow().is_some() {
            let why = "some of its waits are for locks, or shielded";
            fatal(format_args!("the deadlock with seed {seed} cannot be unwound: {why}"));
        }
        let mut dump = String::new();
        self.runtime.run_own_thread(|| dump.extend(self.runtime.config.simulate.map(|(_, describe)| describe())));
        let lacks_stacks = !self.stacks.is_available() && self.jobs_to_pick().is_some();
        let cause = lacks_stacks.then_some(": queued tasks can get no stack (max_stacks, or the system's limit)");
        let report = format!("deadlock in the simulation with seed {seed}{}\n{dump}", cause.unwrap_or_default());
        warn(format_args!("{report}"));
        self.simulated.deadlock.replace(Some(report));
        self.cancel_root().cancel();
    }

    pub(super) fn is_asked_for_backtraces(&self) -> bool {
        cfg!(feature = "backtrace") && !self.shared.backtrace_requests.lock().is_empty()
    }

    pub(crate) fn answer_backtrace_requests(&self) {
        let next_request = || self.shared.backtrace_requests.lock().pop();
        while let Some(request) = cfg!(feature = "backtrace").then(next_request).flatten() {
            let (mut taken, (asker, answer), me) = (HashMap::new(), &self.backtrace, self.running());
            // SAFETY: this is the registry's owner, and no fiber gets any further while it looks.
            let parked = unsafe { self.registry.registry.fibers() };
            for (record, (waiter, wait)) in parked.filter_map(|(mut records, wait)| records.next().zip(wait)) {
                if *taken.entry(wait.site).and_modify(|count| *count += 1).or_insert(0) >= MOST_FOR_ONE_SITE {
                    continue;
                }
                // SAFETY: only this thread uses the token.
                let fiber = unsafe { *waiter.resume_token.get() }.cast::<Fiber>();
                if !std::ptr::eq(fiber, me) {
                    asker.set(Some(me.into()));
                    // SAFETY: the token is a parked fiber, which calls `give_backtrace_if_asked` when it is resumed.
                    unsafe { raw::switch(&me.context, &raw const (*fiber).context) };
                }
                let backtrace = answer.take().unwrap_or_else(Backtrace::force_capture);
                let _ = request.send(((record.id, wait.site), backtrace));
            }
        }
    }

    /// For a fiber that has just been switched to, although its wait goes on.
    #[cold]
    pub(super) fn give_backtrace_if_asked(&self, me: &Fiber) {
        while let Some(asker) = self.backtrace.0.take() {
            self.backtrace.1.set(Some(Backtrace::force_capture()));
            // SAFETY: the asker is suspended in `answer_backtrace_requests` until this switches back.
            unsafe { raw::switch(&me.context, &raw const (*asker.as_ptr()).context) };
        }
    }
}

/// The real queues give only their first or last entry, so their contents are moved here, where any can be picked.
/// Pinned jobs stay in their inboxes.
#[derive(Default)]
pub(super) struct SimulatedQueues {
    ready: RefCell<Vec<NonNull<Waiter>>>,
    jobs: PerPriority<RefCell<VecDeque<JobRef>>>,
    yields_in_a_row: Cell<u32>,
    /// The report of a deadlock, for the call that made this thread a guest to fail with.
    pub(super) deadlock: RefCell<Option<String>>,
}
