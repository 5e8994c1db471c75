//! What the threads of one scheduler have in common.

use std::cell::Cell;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io, ptr, thread};

use crossbeam_utils::CachePadded;

use super::blocking::BlockingPool;
use super::dedicated::DedicatedThreads;
use super::fork::{self, Lineage};
use super::inspect::Observer;
use super::lifecycle::{CancelRoots, Config, HelperThreads, Starter, TaskCount, Threads, UsableCores, WorkerList};
use super::memory::StackSupply;
use super::queue::SharedQueues;
use super::spares::{MAX_SPARE_THREADS, SpareThreads};
use super::sweep::{self, CancelledWaits};
use super::thread_pool::PoolSettings;
use super::time::{Chore, TimerThread};
use crate::base::{Defer, Id};
use crate::context::{Env, Region, cancel, unwind};
use crate::fiber::StackSize;
use crate::sys::fork::PerProcess;
use crate::wait::{LocalScheduler, Simulation};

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

thread_local! {
    /// The scheduler that `spawn` uses on this thread. Null stands for the default one.
    static CURRENT: Cell<*const Runtime> = const { Cell::new(ptr::null()) };
}

/// The parts of a scheduler. None is ever replaced, and each keeps its own state private.
pub(crate) struct Runtime {
    this: Weak<Runtime>,
    pub(super) lineage: Lineage,
    /// What its tasks are marked with: see `fork::origin`.
    pub(crate) origin: u8,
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
    pub(super) stacks: Arc<StackSupply>,
    pub(super) timer: Arc<TimerThread>,
    pub(super) threads: Threads,
    pub(super) spares: SpareThreads,
    pub(super) dedicated: DedicatedThreads,
    pub(super) starter: Starter,
    pub(super) cancelled_waits: CancelledWaits,
    pub(super) sweep_chore: Arc<Chore>,
    trim_chore: Arc<Chore>,
    pub(super) simulation: Option<Arc<Simulation>>,
}

impl Runtime {
    /// A scheduler whose threads have not been started.
    pub(super) fn new(
        config: Config,
        cores: Option<UsableCores>,
        stack_size: StackSize,
        workers: WorkerList,
        (queues, background): (SharedQueues, Option<SharedQueues>),
    ) -> Arc<Runtime> {
        let helpers = |role| HelperThreads::new(format!("{}-{role}", config.thread_name), cores.as_ref());
        let (timer, workers) = (TimerThread::new(helpers("timer")), Arc::new(workers));
        let pool = |role, max_threads| PoolSettings::new(helpers(role), &timer, max_threads, stack_size, &config);
        let blocking = BlockingPool::new(pool("blocking", config.max_blocking_threads));
        let spares = SpareThreads::new(pool("spare", MAX_SPARE_THREADS));
        let stacks = Arc::new(StackSupply::new(stack_size, config.max_stacks));
        let starter = Starter::new(helpers("starter"));
        Arc::new_cyclic(|this| Runtime {
            this: this.clone(),
            lineage: Lineage::new(),
            origin: fork::origin(workers.len() > 0 || background.is_some()),
            is_oversubscribed: workers.len() > super::lifecycle::count_cores(cores.as_ref()),
            background: background.map(Arc::new),
            dedicated: DedicatedThreads::default(),
            starter,
            queues: Arc::new(queues),
            tasks: TaskCount::new(Arc::clone(&workers)),
            cancel_roots: CachePadded::new(CancelRoots::new(Arc::clone(&workers))),
            cancelled_waits: CancelledWaits::default(),
            sweep_chore: Chore::new({
                let this = this.clone();
                move |now| sweep::end_period(&this, now)
            }),
            trim_chore: Chore::new({
                let stacks = Arc::clone(&stacks);
                move |now| stacks.trim(now)
            }),
            stacks,
            spares,
            threads: Threads::new(),
            simulation: config.simulate.map(|(seed, _)| Arc::new(Simulation::new(seed))),
            blocking,
            timer,
            workers,
            cores,
            config,
        })
    }

    pub(crate) fn handle(&self) -> Handle {
        Handle(self.this.upgrade().expect("a borrowed runtime is alive"))
    }

    /// Runs `f` with this as the calling thread's scheduler.
    pub(crate) fn make_current<R>(&self, f: impl FnOnce() -> R) -> R {
        let outer = CURRENT.replace(self);
        let _restore = Defer(|| CURRENT.set(outer));
        f()
    }

    /// Leaves the calling thread with no scheduler until the innermost [`Runtime::make_current`] ends.
    pub(super) fn forget_current() {
        CURRENT.set(ptr::null());
    }

    /// Calls `f` with the scheduler that has been made current on this thread, if any.
    #[inline(always)]
    pub(super) fn with_explicit<R>(f: impl FnOnce(Option<&Runtime>) -> R) -> R {
        // SAFETY: a runtime is current only while `make_current` borrows it, and that call encloses this one.
        f(unsafe { CURRENT.get().as_ref() })
    }

    /// Whether this is the scheduler that `spawn` would use on this thread.
    pub(super) fn is_current(&self) -> bool {
        Runtime::with_explicit(|runtime| runtime.map_or(self.config.is_permanent, |runtime| ptr::eq(runtime, self)))
    }

    /// Sees to it that the memory of free stacks and tasks goes back to the system, unless it is used again soon.
    pub(super) fn trim_later(&self) {
        if self.stacks.has_unused_memory() {
            self.timer.schedule(&self.trim_chore, Duration::ZERO);
        }
    }

    /// Runs the whole of one of this scheduler's own threads.
    pub(super) fn run_own_thread(&self, f: impl FnOnce()) {
        self.make_current(|| Region::enter_new_base(&Env { scheduler: Some(Id::of(self)), ..Env::EMPTY }, f));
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

    pub(crate) fn steal_attempts(&self) -> u64 {
        self.workers.sum(|it| &it.steal_attempts)
    }

    /// Whether a timer, a timeout or a blocking call is going to wake something.
    pub(crate) fn has_pending_wake(&self) -> bool {
        self.workers.sum(|it| &it.timers) != 0 || self.blocking.is_busy() || self.timer.has_timeouts()
    }

    /// Starts a thread that calls `look` every `period` until the shutdown, with this scheduler current.
    pub(crate) fn start_watchdog(
        &self,
        period: Duration,
        mut look: impl FnMut(&Runtime) + Send + 'static,
    ) -> io::Result<()> {
        let runtime = self.handle().0;
        let threads = HelperThreads::new(format!("{}-watch", self.thread_name()), self.cores.as_ref());
        self.threads.add(threads.spawn(thread::Builder::new(), move || {
            runtime.run_own_thread(|| {
                while !runtime.threads.wait_for_stop(period) {
                    unwind::catch(|| look(&runtime)).unwrap_or_else(cancel::discard);
                }
            });
        })?);
        Ok(())
    }

    /// Ends and joins every thread. No task may be left.
    pub(crate) fn stop_threads(&self) {
        self.threads.stop_and_join();
        self.dedicated.stop();
        self.blocking.stop();
        self.timer.stop();
        self.spares.stop();
        self.starter.stop();
        self.stacks.release_all();
    }
}

/// Runs `f`, and cancels `region` if that is still going on at `deadline`. An error means that `f` has not run.
pub(crate) fn cancelling_at<R>(deadline: Instant, region: &Region, f: impl FnOnce() -> R) -> io::Result<R> {
    // A plain thread's timeout is no reason to start the default scheduler's workers.
    static UNSCHEDULED: PerProcess<Arc<TimerThread>> =
        PerProcess::new(|| TimerThread::new(HelperThreads::new("marline-timer".into(), None)));
    LocalScheduler::with_current(|local| match local.and_then(LocalScheduler::simulation) {
        Some(simulation) => Ok(simulation.cancelling_at(deadline, region, f)),
        None => Runtime::with_explicit(|runtime| {
            runtime.map_or_else(|| UNSCHEDULED.get(), |runtime| &runtime.timer).cancelling_at(deadline, region, f)
        }),
    })
}
