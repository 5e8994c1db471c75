//! How a thread begins and ends its time as a worker.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;
use std::{io, ptr};

use super::tasks::offer_turn;
use super::{LocalQueues, SpinBudget, Timers, Turns, Worker, WorkerStacks};
use crate::base::{Defer, PerPriority, Priority, fatal};
use crate::fiber::raw;
use crate::runtime::workers::WorkerParts;
use crate::runtime::{ForkList, GuestKind, JobRef, Purpose, Role, Runtime};
use crate::runtime::{local_queues::Access, threads::lower_priority};
use crate::wait::{self, LocalScheduler, Reason, WaitQueue};
use crate::{context, sys::CpuClock, wake::ReadyQueue};

impl Worker {
    fn new(runtime: &Runtime, parts: WorkerParts) -> Worker {
        let WorkerParts { shared, deques, forks, registry } = parts;
        let (role, is_simulated) = (shared.role, runtime.is_simulated());
        let queues = match (role, &runtime.background) {
            (Role::Spare | Role::Dedicated { .. }, _) => Arc::default(),
            (Role::Background, Some(background)) => Arc::clone(background),
            _ => Arc::clone(&runtime.queues),
        };
        let has_deque = match role {
            Role::Guest(_) => runtime.workers.len() == 0,
            _ => !matches!(role, Role::Dedicated { .. }),
        };
        let has_thieves = queues.workers.len() != 1 && !is_simulated;
        let access = Access { has_deque, has_thieves, takes_batches: runtime.stacks.limit.is_none() };
        let now = runtime.simulation.as_ref().map_or_else(wait::now, |simulation| simulation.now());
        let ready = ReadyQueue::new(Arc::clone(&shared.mailbox));
        let (retired_when_reported, awaiting_once, has_started_partner, thread_fiber) = Default::default();
        let (running, leaving, simulated, backtrace, finished_children) = Default::default();
        Worker {
            runtime: runtime.handle().0,
            keeps: PerPriority::from_fn(|priority| match role {
                Role::Pool(_) | Role::Guest(_) => priority != Priority::Low || runtime.background.is_none(),
                _ => priority == Priority::Low && role == Role::Background,
            }),
            may_need_standby: matches!(role, Role::Dedicated { .. }) && runtime.workers.len() == 0,
            is_instrumented: runtime.config.observer.is_some() || is_simulated,
            scheduler: LocalScheduler::new(ready, (super::suspend, offer_turn), runtime.simulation.clone()),
            queues: LocalQueues::new((Arc::clone(&shared), deques, forks), queues, access),
            until_tick: Cell::new(if is_simulated { 1 } else { crate::base::tuning::DISPATCHES_PER_TICK }),
            turns: Turns::new(now),
            timers: Timers::new(Arc::clone(&shared), Arc::clone(&runtime.timer), now),
            slice_end: Cell::new(now),
            spin_budget: SpinBudget::new(Instant::now()),
            stacks: WorkerStacks::new(Arc::clone(&runtime.stacks), role.is_low()),
            untrimmed: (Default::default(), Cell::new(now)),
            retired_when_reported,
            awaiting_once,
            has_started_partner,
            finished_children,
            thread_fiber,
            running,
            leaving,
            simulated,
            backtrace,
            shared,
            registry,
        }
    }

    /// The whole service of one of the scheduler's own workers.
    pub(in crate::runtime) fn serve_until_stop(runtime: &Runtime, parts: WorkerParts) {
        Worker::serve(runtime, parts, |_| {
            _ = runtime.is_stopping.wait_until_set(&wait::Wait::uncancellable(Reason::Shutdown))
        });
    }

    /// Makes the calling thread a worker while `body` runs, and then until all that has started on it has ended. Also
    /// gives the report, if a simulation deadlocked. The process aborts if `body` unwinds.
    fn serve<R>(runtime: &Runtime, parts: WorkerParts, body: impl FnOnce(&Worker) -> R) -> (R, Option<String>) {
        // SAFETY: the service ends with this call.
        let service = unsafe { Service::begin(runtime, parts) };
        let abort_on_unwind = Defer(|| fatal(format_args!("a worker's own stack has unwound")));
        let result = body(&service.0);
        std::mem::forget(abort_on_unwind);
        service.0.wait_for_last_fiber();
        (result, service.0.simulated.deadlock.take())
    }

    /// As [`Worker::serve`], for a thread that is not one of the scheduler's own.
    pub(crate) fn serve_as_guest<R>(
        runtime: &Runtime,
        kind: GuestKind,
        body: impl FnOnce(&Worker) -> R,
    ) -> io::Result<(R, Option<String>)> {
        Ok(Worker::serve(runtime, runtime.parts_for_guest(kind)?, body))
    }

    /// Runs `jobs` on a new thread of the scheduler's, as a worker that has no share in any other's.
    pub(in crate::runtime) fn serve_alone(runtime: &Runtime, role: Role, jobs: Vec<JobRef>) {
        // Jobs are waiting for this very thread. Without its signal stack an overflow still ends the process, but with
        // no report.
        let (_, parts) = (raw::prepare_thread(), WorkerParts::new(role, runtime.config.observer.is_some()));
        // A spare thread starts the next job when one waits, if it can get a stack.
        let run = |worker: &Worker, job| {
            if role == Role::Spare && worker.stacks.reserve_for(|| Some(())).is_some() {
                worker.requeue_and_suspend(Reason::TimeSlice, std::panic::Location::caller(), Some(job));
            } else {
                worker.run_job(job);
            }
        };
        runtime
            .run_own_thread(|| _ = Worker::serve(runtime, parts, |it| jobs.into_iter().for_each(|job| run(it, job))));
    }

    /// Has a pooled thread run the scheduler's jobs until the result is dropped, if this wait is for some. A thread
    /// that has entered cannot be relied on, since it may leave without running them.
    pub(super) fn call_standby(&self, reason: Reason) -> Option<impl Sized> {
        if !self.may_need_standby || !matches!(reason, Reason::JoinHandle | Reason::Scope | Reason::Join) {
            return None;
        }
        let (runtime, is_over) = (Arc::clone(&self.runtime), Arc::new(WaitQueue::new(false)));
        let (awaited, wait) = (Arc::clone(&is_over), wait::Wait::uncancellable(reason));
        let serve = move || _ = Worker::serve_as_guest(&runtime, GuestKind::Standby, |_| awaited.wait_until_set(&wait));
        // With no thread to be had, the jobs wait for one that enters.
        self.runtime.pool.execute(Purpose::Standby, serve).ok()?;
        Some(Defer(move || is_over.set()))
    }

    /// Stops being a worker.
    ///
    /// # Safety
    /// The caller is the thread that has called `fork`, in the child.
    pub(in crate::runtime) unsafe fn leave_to_parent(&self) {
        // SAFETY: the child must exit or exec before it goes back to any wait or `join` of its parent's.
        unsafe { Worker::set_current(None) };
        // The code around the running task still has this worker at hand, and would go on to the parent's jobs.
        self.until_tick.set(1);
    }

    /// # Safety
    /// The worker stays where it is until another call replaces it, and none of its fibers runs afterwards.
    unsafe fn set_current(worker: Option<&Worker>) {
        let forks = worker.filter(|_| !context::is_isolated()).map_or(ptr::null(), |it| it.queues.fork_list());
        // SAFETY: a worker begins with its ready queue, and owns the list.
        unsafe {
            ReadyQueue::set_current(worker.map_or(ptr::null(), ptr::from_ref).cast());
            ForkList::set_current(forks);
        }
    }
}

/// Keeps the calling thread a worker. Dropping it waits until all that has started on the thread has ended.
///
/// The worker is on the heap, since a leak checker does not search the thread's stack while a fiber is running.
pub(in crate::runtime) struct Service(Rc<Worker>);

impl Service {
    /// # Safety
    /// The result is dropped on the stack that this is called on, outside any wait or `join` that began in between.
    pub(in crate::runtime) unsafe fn begin(runtime: &Runtime, parts: WorkerParts) -> Service {
        assert!(ReadyQueue::current().is_null(), "a thread serves as one worker at a time");
        let worker = Rc::new(Worker::new(runtime, parts));
        let own = &worker.shared;
        if worker.index().is_none() {
            runtime.cancel_roots.add_guest(Arc::clone(own));
        }
        own.cpu_clock.get_or_init(CpuClock::of_this_thread);
        own.mailbox.set_idle(false);
        // A worker of the scheduler's own has nothing to run yet.
        if !matches!(own.role, Role::Pool(_) | Role::Background) {
            worker.queues.shared.list_guest(own, true);
            runtime.watch_for_stalls();
        }
        if own.role.is_low() {
            lower_priority(&runtime.timer);
        }
        worker.running.set(&worker.thread_fiber);
        // SAFETY: the worker stays where it is, and is current, until `drop` has waited for its last fiber.
        unsafe {
            Worker::set_current(Some(&worker));
            worker.registry.insert(&worker.thread_fiber.entry);
        }
        Service(worker)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let worker = &*self.0;
        worker.wait_for_last_fiber();
        // SAFETY: no fiber is left, and the thread's own stack is in no wait or `join` of this worker's.
        unsafe {
            worker.registry.remove(&worker.thread_fiber.entry);
            Worker::set_current(None);
        }
        worker.timers.withdraw_alarm();
        worker.put_back_unpicked();
        worker.queues.leave();
        if worker.index().is_none() {
            worker.runtime.workers.remove(&worker.shared);
            worker.stacks.cache.shrink_to(0);
            worker.runtime.trim_stacks_later();
        }
    }
}
