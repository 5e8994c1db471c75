//! A thread that runs tasks. It holds one of each per-worker part, and only its own thread uses it.
//!
//! | File | What the worker does there |
//! |---|---|
//! | this one | accepts jobs |
//! | `service` | begins and ends its time as a worker |
//! | `fibers` | suspends a fiber, and starts or resumes another |
//! | `dispatch` | chooses what runs next |
//! | `yielding` | steps aside for other work, when asked to or when its time slice is over |
//! | `idle` | searches and sleeps when there is nothing |
//! | `strand` | enters a task, and counts it |
//! | `stack_trim` | gives back the unused pages of parked stacks |
//! | `simulation`, `backtraces` | does what only those features need |

#[cfg(feature = "backtrace")]
mod backtraces;
mod dispatch;
mod fibers;
mod idle;
mod service;

mod simulation;
mod stack_trim;
mod strand;
mod yielding;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Instant;
use std::{io, ptr};

use dispatch::Ticks;
use fibers::Fiber;
pub(super) use service::Guest;
pub(crate) use service::{ServeResult, with_fibers};
use stack_trim::StackTrimmer;

use super::Runtime;
use super::counters::Counters;
use super::idle::SpinBudget;
use super::inspect::RegistryOwner;
use super::lifecycle::{Config, LowPriority, Role, WorkerShared};
use super::memory::WorkerStacks;
use super::queue::{FinishedChildren, IsolatedJobs, JobRef, LocalQueues, Parent, QueueOwner, SharedQueues, Turns};
use super::simulate::SimulatedQueues;
use super::time::{TimeSlice, WorkerTimers};
use crate::base::{Id, PerPriority};
use crate::context::{self, Priority, Region};
use crate::fiber::StackSize;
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
    /// How many of its fibers are waiting for a `Once`.
    awaiting_once: Cell<i64>,
    has_started_partner: Cell<bool>,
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
    pub(super) fn lower_priority(&self, low_priority: LowPriority) {
        self.shared.mailbox.note_low_priority();
        low_priority.apply();
    }

    #[inline(always)]
    pub(crate) fn with_current<R>(f: impl FnOnce(Option<&Worker>) -> R) -> R {
        // SAFETY: a worker is current only during its service, which encloses this call.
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

    pub(super) fn runtime(&self) -> &Runtime {
        &self.runtime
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

    /// Whether it is this thread's business to run any of the scheduler's tasks, however long they last.
    pub(crate) fn is_for_any_task(&self) -> bool {
        matches!(self.role, Role::Pool(_) | Role::Background) || self.runtime.workers.len() == 0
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
        // SAFETY: a scope outlasts its queued children.
        let is_ordered = job.group().is_none_or(|group| unsafe { group.as_ref() }.is_ordered());
        let parent = Parent::new(context::with_current(|region| region.env().record), job.group());
        self.queues.note_spawn(&job, &self.running().tenure);
        self.queues.push(job, priority, is_ordered.then_some(parent));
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

    /// Whether the jobs of the inbox with this identity are for this thread.
    pub(crate) fn has_inbox(&self, inbox: Id) -> bool {
        self.queues.own_inboxes().any(|own| Id::of(own) == inbox)
    }

    /// From now on starts only the children of the innermost `isolate`. Gives the jobs of the one around that.
    pub(super) fn isolate(&self) -> Option<Arc<IsolatedJobs>> {
        self.simulated.put_back((self.ready(), &self.queues));
        self.queues.isolate()
    }

    pub(super) fn isolated_jobs(&self) -> Option<Arc<IsolatedJobs>> {
        self.queues.isolated()
    }

    pub(super) fn end_isolation(&self, outer: Option<Arc<IsolatedJobs>>) {
        for child in self.queues.end_isolation(outer) {
            self.runtime.inject(child, Priority::Normal);
        }
    }

    /// Gives up the entries of tasks that this thread has started through others.
    pub(crate) fn drop_claimed_jobs(&self) {
        self.queues.drop_claimed_jobs();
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
