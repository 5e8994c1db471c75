//! A thread that runs tasks. It holds one of each per-worker part, and only its own thread uses it.
//!
//! | File | What the worker does there |
//! |---|---|
//! | this one | begins and ends its service, and accepts jobs |
//! | `fibers` | suspends a fiber, and starts or resumes another |
//! | `dispatch` | chooses what runs next |
//! | `yielding` | steps aside for other work, when asked to or when its time slice is over |
//! | `idle` | searches and sleeps when there is nothing |
//! | `strand` | enters a task, and counts it |
//! | `in_place` | runs jobs out of turn, under `isolate` or for a sweep |
//! | `panics` | holds its thread for a wait in a panic hook |
//! | `stack_trim` | gives back the unused pages of parked stacks |
//! | `simulation`, `backtraces` | does what only those features need |

#[cfg(feature = "backtrace")]
mod backtraces;
mod dispatch;
mod fibers;
mod idle;
mod in_place;
mod panics;
mod simulation;
mod stack_trim;
mod strand;
mod yielding;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::{io, ptr};

use dispatch::Ticks;
use fibers::Fiber;
use stack_trim::StackTrimmer;

use super::Runtime;
use super::counters::Counters;
use super::idle::{Sleepers, SpinBudget};
use super::inspect::RegistryOwner;
use super::lifecycle::{Config, LowPriority, Role, WorkerShared};
use super::memory::WorkerStacks;
use super::queue::{FinishedChildren, ForkList, GuestKind, JobRef, LocalQueues, QueueOwner, SharedQueues, Turns};
use super::simulate::SimulatedQueues;
use super::time::{TimeSlice, WorkerTimers};
use crate::base::{Defer, Id, PerPriority, fatal};
use crate::context::{self, Priority, Region};
use crate::fiber::{StackSize, raw};
use crate::wait::{self, LocalScheduler};
use crate::wake::{ReadyQueue, Waiter};

thread_local! {
    static CURRENT: Cell<*const Worker> = const { Cell::new(ptr::null()) };
}

/// The parts of a worker that other threads must know of before it starts.
pub(super) struct WorkerParts {
    pub(super) shared: Arc<WorkerShared>,
    pub(super) queues: QueueOwner,
    registry: RegistryOwner,
}

impl WorkerParts {
    pub(super) fn new(config: &Config, role: Role) -> WorkerParts {
        let (queues, registry) = (QueueOwner::new(), RegistryOwner::new(config.observer.is_some()));
        WorkerParts { shared: WorkerShared::new(role, &queues, &registry), queues, registry }
    }
}

/// What came of a thread's time as a worker.
pub(crate) struct ServeResult<R> {
    pub(crate) result: R,
    /// The report, if a simulation deadlocked.
    pub(crate) deadlock: Option<String>,
}

pub(crate) struct Worker {
    runtime: Arc<Runtime>,
    shared: Arc<WorkerShared>,
    counters: Arc<Counters>,
    role: Role,
    /// Whether a task of each priority that it spawns goes to its own deque.
    keeps: PerPriority<bool>,
    /// Whether there is an observer or a simulation, either of which must hear of every wait.
    is_instrumented: bool,
    scheduler: LocalScheduler,
    queues: LocalQueues,
    ticks: Ticks,
    turns: Turns,
    finished_children: FinishedChildren,
    /// The count of retired tasks when [`Worker::report_retired_tasks`] was last called.
    retired_when_reported: Cell<u64>,
    timers: WorkerTimers,
    slice: TimeSlice,
    stacks: WorkerStacks,
    stack_trimmer: StackTrimmer,
    spin_budget: SpinBudget,
    registry: RegistryOwner,
    /// The thread's own stack.
    thread_fiber: Fiber,
    running: Cell<*const Fiber>,
    /// The waiter of the thread's own stack, while that waits for the last fiber to end.
    leaving: Cell<*const Waiter>,
    simulated: SimulatedQueues,
    /// The report of a simulation's deadlock, for the call that made this thread a guest to fail with.
    deadlock: RefCell<Option<String>>,
    #[cfg(feature = "backtrace")]
    backtrace_exchange: backtraces::Exchange,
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
            scheduler: LocalScheduler::new(ready, fibers::suspend, runtime.simulation.clone())
                .with_turns(yielding::offer_turn),
            queues: LocalQueues::new(queues, Arc::clone(shared_queues), shares_work, !runtime.stacks.is_limited()),
            ticks: Ticks::new(runtime.is_simulated()),
            turns: Turns::new(now),
            finished_children: FinishedChildren::default(),
            retired_when_reported: Cell::new(0),
            timers: WorkerTimers::new(Arc::clone(&counters)),
            slice: TimeSlice::new(Arc::clone(&runtime.timer), mailbox, now),
            stacks: WorkerStacks::new(Arc::clone(&runtime.stacks), Arc::clone(&counters), is_low),
            stack_trimmer: StackTrimmer::default(),
            spin_budget: SpinBudget::default(),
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

    /// Makes the calling thread a worker while `body` runs, and then until all that has started on it has ended.
    ///
    /// The process aborts if `body` unwinds, since fibers that refer to the worker would outlive it.
    pub(super) fn serve<R>(
        runtime: &Runtime,
        parts: WorkerParts,
        queues: &Arc<SharedQueues>,
        body: impl FnOnce(&Worker) -> R,
    ) -> ServeResult<R> {
        assert!(CURRENT.get().is_null(), "a thread serves as one worker at a time");
        // Boxed, since a leak checker does not search this stack while a fiber is running.
        let worker = Box::new(Worker::new(runtime, parts, queues));
        let abort_on_unwind = Defer(|| fatal(format_args!("a worker's own stack has unwound")));
        CURRENT.set(&*worker);
        worker.shared.mailbox.set_idle(false);
        let run = || worker.queues.with_lazy_joins(|| worker.run_on_thread_stack(|| body(&worker)));
        // SAFETY: `run_on_thread_stack` outlasts every fiber, and the worker that `suspend` needs is current
        // throughout.
        let result = runtime.make_current(|| unsafe { worker.scheduler.make_current(run) });
        CURRENT.set(ptr::null());
        std::mem::forget(abort_on_unwind);
        worker.queues.note_no_forks();
        worker.simulated.return_jobs(&worker.queues);
        worker.queues.give_up_jobs();
        ServeResult { result, deadlock: worker.deadlock.take() }
    }

    /// As [`Worker::serve`], for a thread that is not one of the scheduler's own.
    pub(crate) fn serve_as_guest<R>(
        runtime: &Runtime,
        kind: GuestKind,
        body: impl FnOnce(&Worker) -> R,
    ) -> io::Result<ServeResult<R>> {
        raw::prepare_thread()?;
        Ok(Worker::visit(runtime, &runtime.queues, (Role::Guest, kind), body))
    }

    /// As [`Worker::serve`], for a spare thread that takes its jobs from a team's `queues`.
    pub(super) fn serve_as_spare(runtime: &Runtime, queues: &Arc<SharedQueues>, body: impl FnOnce(&Worker)) {
        // Jobs are waiting for this very thread. Without its signal stack an overflow still ends the process, but with
        // no report.
        let _ = raw::prepare_thread();
        Worker::visit(runtime, queues, (Role::Spare, GuestKind::Standby), body);
    }

    /// Runs `job` on the calling thread's own stack, as a worker that takes only what is pinned to it.
    pub(super) fn serve_as_dedicated(runtime: &Runtime, job: JobRef, low_priority: Option<LowPriority>) {
        // As for a spare thread, the job cannot go anywhere else.
        let _ = raw::prepare_thread();
        let (queues, is_low) = (Arc::new(SharedQueues::new([], Sleepers::new())), low_priority.is_some());
        Worker::visit(runtime, &queues, (Role::Dedicated { is_low }, GuestKind::Standby), |worker| {
            if let Some(low_priority) = low_priority {
                worker.lower_priority(low_priority);
            }
            worker.run_to_end(job);
        });
    }

    /// For the thread that has called `fork`, in the child: stops being a worker, unless the scheduler still works.
    pub(super) fn leave_if_inherited(&self) {
        if self.runtime.is_inherited() {
            CURRENT.set(ptr::null());
            LocalScheduler::forget_current();
            ForkList::forget_current();
            // The code around the running task still has this worker at hand, and would go on to the parent's jobs.
            self.ticks.make_due();
        }
    }

    /// Lowers the priority of this worker's thread for good.
    pub(super) fn lower_priority(&self, low_priority: LowPriority) {
        self.shared.mailbox.note_low_priority();
        low_priority.apply();
    }

    /// Serves as one of the guests of `queues`.
    fn visit<R>(
        runtime: &Runtime,
        queues: &Arc<SharedQueues>,
        (role, kind): (Role, GuestKind),
        body: impl FnOnce(&Worker) -> R,
    ) -> ServeResult<R> {
        let parts = WorkerParts::new(&runtime.config, role);
        let handle = Arc::clone(parts.queues.handle());
        queues.add_guest(Arc::clone(&handle), kind);
        let outcome = Worker::serve_listed(runtime, parts, queues, body);
        queues.remove_guest(&handle, kind);
        outcome
    }

    /// As [`Worker::serve`], for any thread but a pool worker. Meanwhile dumps, counts and `cancel_all` include it.
    pub(super) fn serve_listed<R>(
        runtime: &Runtime,
        parts: WorkerParts,
        queues: &Arc<SharedQueues>,
        body: impl FnOnce(&Worker) -> R,
    ) -> ServeResult<R> {
        let shared = Arc::clone(&parts.shared);
        runtime.cancel_roots.add_guest(Arc::clone(&shared));
        let outcome = Worker::serve(runtime, parts, queues, body);
        runtime.workers.remove_guest(&shared);
        runtime.trim_later();
        outcome
    }

    #[inline(always)]
    pub(crate) fn with_current<R>(f: impl FnOnce(Option<&Worker>) -> R) -> R {
        // SAFETY: a worker is current only inside its `serve`, which encloses this call.
        f(unsafe { CURRENT.get().as_ref() })
    }

    /// # Safety
    /// The calling thread is a worker, and the reference does not outlive the calling function.
    #[inline(always)]
    pub(crate) unsafe fn current<'a>() -> &'a Worker {
        // SAFETY: the pointer is not null on a worker, which outlives the code that it runs.
        unsafe { &*CURRENT.get() }
    }

    #[inline(always)]
    pub(crate) fn serves(&self, runtime: &Runtime) -> bool {
        ptr::eq(&*self.runtime, runtime)
    }

    /// `None` unless this is one of the pool's workers.
    #[inline(always)]
    pub(crate) fn index(&self) -> Option<usize> {
        if let Role::Pool(index) = self.role { Some(index) } else { None }
    }

    #[inline(always)]
    pub(crate) fn is_background(&self) -> bool {
        self.role == Role::Background
    }

    /// Whether this thread has entered a scheduler that has no workers of either kind.
    pub(super) fn is_guest_without_workers(&self) -> bool {
        self.role == Role::Guest && self.runtime.workers.len() == 0 && self.runtime.background.is_none()
    }

    /// Whether the running code is on the stack that a dedicated thread was given for its task.
    pub(crate) fn is_on_dedicated_stack(&self) -> bool {
        matches!(self.role, Role::Dedicated { .. })
            && context::with_current(|region| region.env().task.is_none() && region.env().stack.is_none())
    }

    #[inline(always)]
    fn ready(&self) -> &ReadyQueue {
        self.scheduler.ready()
    }

    /// Whether this thread has a deque. A guest has one only if the scheduler has no workers.
    #[inline(always)]
    pub(crate) fn shares_work(&self) -> bool {
        self.queues.shares_work()
    }

    /// The parent region of a task from `spawn` that starts here.
    #[inline(always)]
    pub(crate) fn cancel_root(&self) -> &Region {
        &self.shared.cancel_root
    }

    /// Queues a job for any worker, this one first.
    #[inline(always)]
    pub(crate) fn push(&self, job: JobRef, priority: Priority) {
        self.queues.push(job, priority);
    }

    /// Whether [`Worker::push`] leads to the workers that start tasks of this priority.
    #[inline(always)]
    pub(crate) fn keeps(&self, priority: Priority) -> bool {
        self.keeps[priority]
    }

    /// The identity of the inbox that [`Worker::pin`] uses.
    pub(crate) fn inbox_id(&self) -> Id {
        self.queues.inbox_id()
    }

    /// Queues a job that must run on this thread.
    pub(crate) fn pin(&self, job: JobRef, priority: Priority) {
        self.queues.pin(job, priority);
    }

    /// The stack size of a task that asks for none.
    #[inline(always)]
    pub(crate) fn stack_size(&self) -> StackSize {
        self.runtime.stacks.size()
    }

    /// Calls `f` on a stack of its own. The process aborts if `f` unwinds.
    pub(crate) fn call_on_stack(&self, size: StackSize, f: &mut dyn FnMut()) -> io::Result<()> {
        self.stacks.pool().call_on_stack(size, f)
    }
}

#[cfg(not(feature = "backtrace"))]
impl Worker {
    fn is_asked_for_backtraces(&self) -> bool {
        false
    }

    fn answer_backtrace_requests(&self) {}

    #[inline(always)]
    fn give_backtrace_if_asked(&self, _: &Fiber) {}
}
