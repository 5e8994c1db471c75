//! What the threads of one scheduler have in common.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io};

use crossbeam_utils::CachePadded;

use super::inspect::{Observer, WatchedLoops};
use super::lifecycle::{CancelRoots, Config, Role, TaskCount, WorkerList};
use super::memory::StackSupply;
use super::queue::{JobRef, SharedQueues};
use super::sweep::CancelledWaits;
use super::threads::{
    BlockingPool, Chore, Roster, Starter, ThreadPool, ThreadSpec, TimerThread, UsableCores, WhenFull, abort_child,
};
use crate::base::tuning::SYSTEM_SLICES;
use crate::context::{self, Env, Priority, Region, SchedulerRef};
use crate::sys::fork::{self, PerProcess};
use crate::wait::{LocalScheduler, Reason, Simulation, Wait, WaitQueue};

pub(super) const INHERITED: &str = "this scheduler was inherited through `fork`, which left its threads in the parent process; \
                      build a new one in the child";

/// Refers to a scheduler, from any thread. It stays safe to use after the [`Scheduler`](crate::Scheduler) has gone.
///
/// ```
/// let scheduler = marline::Scheduler::new()?;
/// let handle = scheduler.handle();
/// assert_eq!(handle.spawn(|| 1).join().unwrap(), 1);
/// drop(scheduler);
/// assert!(handle.spawn(|| 2).join().unwrap_err().is_cancelled());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Runtime>);

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("workers", &self.0.workers.len()).finish_non_exhaustive()
    }
}

impl std::panic::UnwindSafe for Handle {}
impl std::panic::RefUnwindSafe for Handle {}

/// The parts of a scheduler. None is ever replaced, and each keeps its own state private.
pub(crate) struct Runtime {
    pub(super) this: Weak<Runtime>,
    /// The process that it was built in: see `fork`.
    pub(crate) generation: u32,
    pub(super) config: Config,
    pub(super) cores: Option<UsableCores>,
    /// There are more workers than cores.
    pub(super) is_oversubscribed: bool,
    pub(crate) workers: Arc<WorkerList>,
    pub(crate) queues: Arc<SharedQueues>,
    /// The queues of the background workers, if there are any.
    pub(super) background: Option<Arc<SharedQueues>>,
    pub(crate) tasks: TaskCount,
    pub(crate) cancel_roots: CachePadded<CancelRoots>,
    pub(crate) blocking: BlockingPool,
    pub(crate) loops: CachePadded<WatchedLoops>,
    pub(super) stacks: Arc<StackSupply>,
    pub(super) timer: Arc<TimerThread>,
    pub(super) is_stopping: WaitQueue<bool>,
    pub(super) worker_threads: Roster,
    pub(super) dedicated_roster: Arc<Roster>,
    /// For work that is too long for the timer thread, or runs user code.
    pub(super) spares: Arc<ThreadPool>,
    pub(super) dedicated_threads: AtomicUsize,
    pub(super) starter: Starter,
    pub(super) cancelled_waits: CancelledWaits,
    pub(super) sweep_chore: Arc<Chore>,
    pub(super) trim_chore: Arc<Chore>,
    /// With the time between its steps. A simulation reports its deadlocks by itself.
    pub(super) stall_chore: Option<(Arc<Chore>, Duration)>,
    pub(super) simulation: Option<Arc<Simulation>>,
}

impl Runtime {
    pub(crate) fn handle(&self) -> Handle {
        Handle(self.this.upgrade().expect("a borrowed runtime is alive"))
    }

    #[inline(always)]
    pub(crate) fn erased(&self) -> SchedulerRef<'_> {
        // SAFETY: this is the type of a scheduler.
        unsafe { SchedulerRef::new(self) }
    }

    /// Runs `f` in a new region, with this as its scheduler.
    pub(super) fn make_current<R>(&self, f: impl FnOnce() -> R) -> R {
        context::with_current(|it| context::nest_with(&Env { scheduler: Some(self.erased()), ..*it.env() }, |_| f()))
    }

    /// The scheduler of the code in `region`, unless that uses the default one.
    #[inline(always)]
    pub(super) fn of(region: &Region) -> Option<&Runtime> {
        // SAFETY: this is the type of a scheduler.
        region.env().scheduler.map(|scheduler| unsafe { scheduler.get() })
    }

    /// Calls `f` with the scheduler of the running code, unless that uses the default one or has lost its own to a
    /// `fork`.
    #[inline(always)]
    pub(super) fn with_explicit<R>(f: impl FnOnce(Option<&Runtime>) -> R) -> R {
        context::with_current(|region| f(Runtime::of(region).filter(|runtime| !runtime.is_inherited())))
    }

    /// Sees to it that the memory of free stacks and tasks goes back to the system, unless it is used again soon.
    pub(super) fn trim_later(&self) {
        if self.stacks.has_unused_memory() {
            self.timer.schedule(&self.trim_chore, Duration::ZERO);
        }
    }

    /// Runs `work`, which does not unwind, on a spare thread. False if there is none to be had.
    pub(crate) fn on_spare_thread(&self, work: impl Fn() + Send + Sync + 'static) -> bool {
        self.spares.execute(Arc::new(work), WhenFull::Refuse).is_ok()
    }

    /// Runs the whole of one of this scheduler's own threads.
    pub(crate) fn run_own_thread(&self, f: impl FnOnce()) {
        Region::enter_new_base(&Env { scheduler: Some(self.erased()), ..Env::EMPTY }, f);
    }

    #[inline(always)]
    pub(crate) fn observer(&self) -> Option<&Observer> {
        self.config.observer.as_ref()
    }

    pub(crate) fn thread_name(&self) -> &str {
        &self.config.thread_name
    }

    pub(crate) fn cancels_on_drop(&self) -> bool {
        self.config.cancels_on_drop
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.simulation.is_some()
    }

    pub(crate) fn has_guest(&self) -> bool {
        self.workers.all().iter().any(|worker| worker.role == Role::Guest)
    }

    pub(crate) fn idle_workers(&self) -> usize {
        self.queues.idle_workers()
    }

    pub(crate) fn steal_attempts(&self) -> u64 {
        self.workers.sum(|it| &it.steal_attempts)
    }

    /// Whether a timer, a timeout or a blocking call is going to wake something.
    pub(crate) fn has_pending_wake(&self) -> bool {
        self.workers.sum(|it| &it.timers) != 0 || self.blocking.is_busy() || self.timer.has_timeouts()
    }

    /// For a thread that has stopped being idle. The watch ends by itself once they all are idle again.
    #[inline]
    pub(crate) fn watch_for_stalls(&self) {
        if let Some((chore, period)) = &self.stall_chore {
            // Either the chore sees that the thread is not idle, or the thread sees that the chore has ended.
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            self.timer.schedule(chore, *period);
        }
    }

    /// Queues a job for any of the workers that start jobs of its priority.
    pub(crate) fn inject(&self, job: JobRef, priority: Priority) {
        self.background.as_ref().filter(|_| priority == Priority::Low).unwrap_or(&self.queues).inject(job, priority);
    }

    #[inline(always)]
    pub(crate) fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// # Panics
    /// If it is inherited.
    #[inline]
    #[track_caller]
    pub(crate) fn refuse_if_inherited(&self) {
        assert!(!self.is_inherited(), "{INHERITED}");
    }

    /// For code that can neither unwind nor go on without the scheduler's threads.
    #[inline]
    pub(crate) fn abort_if_inherited(&self) {
        if self.is_inherited() {
            abort_child();
        }
    }

    /// Sees to it that cancelled jobs do not stay queued for long, until the result is dropped.
    #[cold]
    pub(crate) fn sweep_while_waiting(&self) -> impl Sized + '_ {
        let counted = self.cancelled_waits.count();
        self.timer.schedule(&self.sweep_chore, SYSTEM_SLICES);
        counted
    }

    /// How to start a thread of this scheduler that is no worker.
    pub(crate) fn thread_spec(&self, role: &str) -> ThreadSpec {
        ThreadSpec::new(format!("{}-{role}", self.config.thread_name), self.cores.as_ref())
    }

    /// What a worker's own stack does. The worker runs jobs meanwhile, as it would for any waiting fiber.
    pub(super) fn wait_for_stop(&self) {
        self.is_stopping.wait_until_set(&Wait::uncancellable(Reason::Shutdown));
    }

    /// Whether there is a job that any worker could start.
    pub(crate) fn has_queued_jobs(&self) -> bool {
        // Moving a job would make a simulation unrepeatable.
        if self.is_simulated() { self.queues.has_any_stealable() } else { self.queues.has_unclaimed_job() }
    }
}

/// Runs `f`, and cancels `region` if that is still going on at `deadline`. An error means that `f` has not run.
pub(crate) fn cancelling_at<R>(deadline: Instant, region: &Region, f: impl FnOnce() -> R) -> io::Result<R> {
    // A plain thread's timeout is no reason to start the default scheduler's workers.
    static UNSCHEDULED: PerProcess<Arc<TimerThread>> =
        PerProcess::new(|| TimerThread::new(ThreadSpec::new("marline-timer".into(), None)));
    LocalScheduler::with_current(|local| match local.and_then(LocalScheduler::simulation) {
        Some(simulation) => Ok(simulation.cancelling_at(deadline, region, f)),
        None => Runtime::with_explicit(|runtime| {
            runtime.map_or_else(|| UNSCHEDULED.get(), |runtime| &runtime.timer).cancelling_at(deadline, region, f)
        }),
    })
}
