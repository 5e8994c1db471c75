//! How a thread begins and ends its time as a worker.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;
use std::{io, ptr};

use super::stack_trim::StackTrimmer;
use super::{CURRENT, Fiber, Ticks, Worker};
use crate::base::{Defer, PerPriority, fatal};
use crate::context::{self, Priority};
use crate::fiber::raw;
use crate::runtime::Runtime;
use crate::runtime::idle::{Sleepers, SpinBudget};
use crate::runtime::inspect::RegistryOwner;
use crate::runtime::lifecycle::{Config, Role, WorkerShared};
use crate::runtime::memory::WorkerStacks;
use crate::runtime::queue::{
    FinishedChildren, ForkList, GuestKind, JobRef, LocalQueues, QueueOwner, SharedQueues, Turns,
};
use crate::runtime::simulate::SimulatedQueues;
use crate::runtime::threads::LowPriority;
use crate::runtime::time::{TimeSlice, WorkerTimers};
use crate::sys::CpuClock;
use crate::wait::{self, LocalScheduler};
use crate::wake::ReadyQueue;

/// The parts of a worker that other threads must know of before it starts.
pub(in crate::runtime) struct WorkerParts {
    pub(in crate::runtime) shared: Arc<WorkerShared>,
    pub(in crate::runtime) queues: QueueOwner,
    registry: RegistryOwner,
}

impl WorkerParts {
    pub(in crate::runtime) fn new(config: &Config, role: Role) -> WorkerParts {
        let (queues, registry) = (QueueOwner::new(), RegistryOwner::new(config.observer.is_some()));
        WorkerParts { shared: WorkerShared::new(role, &queues, &registry), queues, registry }
    }
}

impl Worker {
    fn new(runtime: &Runtime, parts: WorkerParts, shared_queues: &Arc<SharedQueues>) -> Worker {
        let role = parts.shared.role;
        let shares_work = match role {
            Role::Pool(_) | Role::Background | Role::Spare => true,
            Role::Guest => runtime.workers.len() == 0,
            Role::Dedicated { .. } => false,
        };
        let keeps = PerPriority::from_fn(|priority| match role {
            Role::Pool(_) | Role::Guest => priority != Priority::Low || runtime.background.is_none(),
            Role::Background => priority == Priority::Low,
            Role::Spare | Role::Dedicated { .. } => false,
        });
        let is_low = matches!(role, Role::Background | Role::Dedicated { is_low: true });
        let WorkerParts { shared, queues, registry } = parts;
        let (mailbox, counters) = (Arc::clone(&shared.mailbox), Arc::clone(&shared.counters));
        let now = runtime.simulation.as_ref().map_or_else(wait::now, |simulation| simulation.now());
        let ready = ReadyQueue::new(Arc::clone(&mailbox));
        Worker {
            is_instrumented: runtime.observer().is_some() || runtime.is_simulated(),
            scheduler: LocalScheduler::new(ready, super::suspend, runtime.simulation.clone())
                .with_turns(super::tasks::offer_turn),
            queues: LocalQueues::new(queues, Arc::clone(shared_queues), shares_work, !runtime.stacks.is_limited())
                .without_thieves_if(runtime.is_simulated()),
            ticks: Ticks::new(runtime.is_simulated()),
            turns: Turns::new(now),
            finished_children: FinishedChildren::default(),
            retired_when_reported: Cell::new(0),
            awaiting_once: Cell::new(0),
            has_started_partner: Cell::new(false),
            timers: WorkerTimers::new(Arc::clone(&counters)),
            slice: TimeSlice::new(Arc::clone(&runtime.timer), mailbox, now),
            stacks: WorkerStacks::new(Arc::clone(&runtime.stacks), Arc::clone(&counters), is_low),
            stack_trimmer: StackTrimmer::default(),
            spin_budget: SpinBudget::new(Instant::now()),
            thread_fiber: Fiber::default(),
            running: Cell::new(ptr::null()),
            leaving: Cell::new(ptr::null()),
            simulated: SimulatedQueues::default(),
            deadlock: RefCell::default(),
            #[cfg(feature = "backtrace")]
            backtrace_exchange: Default::default(),
            runtime: runtime.handle().0,
            shared,
            counters,
            role,
            keeps,
            registry,
        }
    }

    /// Lowers the priority of this worker's thread for good.
    pub(in crate::runtime) fn lower_priority(&self, low_priority: LowPriority) {
        self.shared.mailbox.note_low_priority();
        low_priority.apply();
    }
}

/// What came of a thread's time as a worker.
pub(crate) struct ServeResult<R> {
    pub(crate) result: R,
    /// The report, if a simulation deadlocked.
    pub(crate) deadlock: Option<String>,
}

/// Keeps the calling thread a worker. Dropping it waits until all that has started on the thread has ended.
///
/// The worker is on the heap, since a leak checker does not search the thread's stack while a fiber is running.
struct Service(Rc<Worker>);

impl Service {
    /// # Safety
    /// The result is dropped on the stack that this is called on, outside any wait or `join` that began in between.
    unsafe fn begin(runtime: &Runtime, parts: WorkerParts, queues: &Arc<SharedQueues>) -> Service {
        assert!(CURRENT.get().is_null(), "a thread serves as one worker at a time");
        let worker = Rc::new(Worker::new(runtime, parts, queues));
        if !matches!(worker.role, Role::Pool(_)) {
            runtime.cancel_roots.add_guest(Arc::clone(&worker.shared));
        }
        worker.shared.cpu_clock.get_or_init(CpuClock::of_this_thread);
        worker.shared.mailbox.set_idle(false);
        // A worker of the scheduler's own has nothing to run yet.
        if !matches!(worker.role, Role::Pool(_) | Role::Background) {
            runtime.watch_for_stalls();
        }
        // SAFETY: the worker stays where it is, and is current, until `drop` has waited for its last fiber.
        unsafe {
            Worker::set_current(Some(&worker));
            worker.adopt_thread_stack();
        }
        Service(worker)
    }

    /// The process aborts if `body` unwinds.
    fn run<R>(&self, body: impl FnOnce(&Worker) -> R) -> ServeResult<R> {
        let abort_on_unwind = Defer(|| fatal(format_args!("a worker's own stack has unwound")));
        let result = body(&self.0);
        std::mem::forget(abort_on_unwind);
        self.0.wait_for_last_fiber();
        ServeResult { result, deadlock: self.0.deadlock.take() }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let worker = &*self.0;
        worker.wait_for_last_fiber();
        // SAFETY: no fiber is left, and the thread's own stack is in no wait or `join` of this worker's.
        unsafe {
            worker.release_thread_stack();
            Worker::set_current(None);
        }
        worker.queues.note_no_forks();
        worker.simulated.put_back((worker.ready(), &worker.queues));
        worker.queues.give_up_jobs();
        if !matches!(worker.role, Role::Pool(_)) {
            worker.runtime.workers.remove_guest(&worker.shared);
            worker.runtime.trim_later();
        }
    }
}

/// As [`Service`], for a thread that joins a set of queues only for a time.
pub(in crate::runtime) struct Guest {
    // These two are dropped in this order.
    service: Service,
    _leave: Defer<Box<dyn FnMut()>>,
}

impl Guest {
    /// # Safety
    /// As for [`Service::begin`].
    pub(in crate::runtime) unsafe fn arrive(runtime: &Runtime, kind: GuestKind) -> io::Result<Guest> {
        raw::prepare_thread()?;
        // SAFETY: the caller's contract.
        Ok(unsafe { Guest::visit(runtime, Arc::clone(&runtime.queues), Role::Guest, kind) })
    }

    /// # Safety
    /// As for [`Service::begin`].
    unsafe fn visit(runtime: &Runtime, queues: Arc<SharedQueues>, role: Role, kind: GuestKind) -> Guest {
        let parts = WorkerParts::new(&runtime.config, role);
        let handle = Arc::clone(parts.queues.handle());
        queues.add_guest(Arc::clone(&handle), kind);
        // SAFETY: the caller's contract.
        let service = unsafe { Service::begin(runtime, parts, &queues) };
        Guest { service, _leave: Defer(Box::new(move || queues.remove_guest(&handle, kind))) }
    }
}

impl Worker {
    /// Makes the calling thread a worker while `body` runs, and then until all that has started on it has ended.
    ///
    /// The process aborts if `body` unwinds.
    pub(in crate::runtime) fn serve<R>(
        runtime: &Runtime,
        parts: WorkerParts,
        queues: &Arc<SharedQueues>,
        body: impl FnOnce(&Worker) -> R,
    ) -> ServeResult<R> {
        // SAFETY: the service ends with this call.
        unsafe { Service::begin(runtime, parts, queues) }.run(body)
    }

    /// As [`Worker::serve`], for a thread that is not one of the scheduler's own.
    pub(crate) fn serve_as_guest<R>(
        runtime: &Runtime,
        kind: GuestKind,
        body: impl FnOnce(&Worker) -> R,
    ) -> io::Result<ServeResult<R>> {
        // SAFETY: the guest leaves with this call.
        Ok(unsafe { Guest::arrive(runtime, kind) }?.service.run(body))
    }

    /// As [`Worker::serve`], for a thread that has no share in any other's jobs.
    pub(in crate::runtime) fn serve_alone(runtime: &Runtime, role: Role, body: impl FnOnce(&Worker)) {
        // Jobs are waiting for this very thread. Without its signal stack an overflow still ends the process, but with
        // no report.
        let _ = raw::prepare_thread();
        let queues = Arc::new(SharedQueues::new([], Sleepers::new()));
        runtime.run_own_thread(|| {
            // SAFETY: the guest leaves with this call.
            _ = unsafe { Guest::visit(runtime, queues, role, GuestKind::Standby) }.service.run(body)
        });
    }

    /// Runs `job` on the calling thread's own stack, as a worker that takes only what is pinned to it.
    pub(in crate::runtime) fn serve_as_dedicated(runtime: &Runtime, job: JobRef, low_priority: Option<LowPriority>) {
        Worker::serve_alone(runtime, Role::Dedicated { is_low: low_priority.is_some() }, |worker| {
            if let Some(low_priority) = low_priority {
                worker.lower_priority(low_priority);
            }
            worker.run_to_end(job);
        });
    }

    /// For the thread that has called `fork`, in the child: stops being a worker.
    pub(in crate::runtime) fn leave_to_parent(&self) {
        // SAFETY: the child must exit or exec before it goes back to any wait or `join` of its parent's.
        unsafe { Worker::set_current(None) };
        // The code around the running task still has this worker at hand, and would go on to the parent's jobs.
        self.ticks.make_due();
    }

    /// # Safety
    /// The worker stays where it is until another call replaces it, and none of its fibers runs afterwards.
    unsafe fn set_current(worker: Option<&Worker>) {
        CURRENT.set(worker.map_or(std::ptr::null(), std::ptr::from_ref));
        let forks = worker.filter(|_| !context::is_isolated()).map_or(std::ptr::null(), |it| it.queues.fork_list());
        // SAFETY: both are parts of the worker, which is all that its `suspend` needs.
        unsafe {
            LocalScheduler::set_current(worker.map(|worker| &worker.scheduler));
            ForkList::replace_current(forks);
        }
    }
}
