//! What the threads of one scheduler have in common, and which timer serves a `timeout`.

use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::all_tasks::AllTasks;
use super::threads::{Chore, Roster, ThreadPool, ThreadSpec, TimerThread, UNSCHEDULED, abort_child};
use super::workers::{Role, WorkerList};
use super::{Config, JobRef, inspect::WatchedLoops};
use super::{shared_queues::SharedQueues, stacks::StackSupply, sweep::CancelledWaits};
use crate::base::{PRIORITIES, Priority, impl_debug, tuning::SYSTEM_SLICES};
use crate::context::{self, Env, Region};
use crate::sys::fork;
use crate::wait::{LocalScheduler, Simulation, WaitQueue};

pub(crate) const INHERITED: &str = "this scheduler was inherited through `fork`, which left its threads in the \
                                    parent process; build a new one in the child";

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

impl Handle {
    /// # Panics
    /// If the scheduler is inherited.
    #[inline]
    #[track_caller]
    pub(crate) fn runtime(&self) -> &Runtime {
        assert!(!self.0.is_inherited(), "{INHERITED}");
        &self.0
    }
}

impl_debug!([] Handle, |it| { workers: it.0.workers.len() } ..);

impl std::panic::UnwindSafe for Handle {}
impl std::panic::RefUnwindSafe for Handle {}

/// The parts of a scheduler. None is ever replaced, and each keeps its own state private.
pub(crate) struct Runtime {
    pub(super) this: Weak<Runtime>,
    /// The process that it was built in: see `process`.
    pub(crate) generation: u32,
    pub(crate) config: Config,
    /// How to start a thread that is no worker.
    pub(crate) spec: ThreadSpec,
    /// There are more workers than cores.
    pub(super) is_oversubscribed: bool,
    pub(crate) workers: Arc<WorkerList>,
    pub(crate) queues: Arc<SharedQueues>,
    /// The queues of the background workers, if there are any.
    pub(super) background: Option<Arc<SharedQueues>>,
    pub(crate) tasks: AllTasks,
    pub(crate) pool: Arc<ThreadPool>,
    pub(crate) loops: CachePadded<WatchedLoops>,
    pub(super) stacks: Arc<StackSupply>,
    pub(super) timer: Arc<TimerThread>,
    pub(super) is_stopping: WaitQueue<bool>,
    pub(super) worker_threads: Roster,
    pub(super) dedicated_threads: Roster,
    pub(super) cancelled_waits: CancelledWaits,
    pub(super) sweep_chore: Arc<Chore>,
    pub(super) trim_chore: Arc<Chore>,
    /// With the time between its steps. A simulation reports its deadlocks by itself.
    pub(super) stall_chore: Option<(Duration, Arc<Chore>)>,
    pub(super) simulation: Option<Arc<Simulation>>,
    /// While anyone holds this, a pooled thread runs the jobs of a scheduler that has no workers.
    pub(super) standby: Mutex<Option<Weak<dyn Send + Sync>>>,
}

// SAFETY: no other type implements it.
unsafe impl context::AnyScheduler for Runtime {}

impl Runtime {
    pub(crate) fn handle(&self) -> Handle {
        Handle(self.this.upgrade().expect("a borrowed runtime is alive"))
    }

    /// The scheduler of the code in `region`, unless that uses the default one.
    pub(crate) fn of(region: &Region) -> Option<&Runtime> {
        // SAFETY: this is the one type of scheduler.
        region.env().scheduler.map(|scheduler| unsafe { &*std::ptr::from_ref(scheduler).cast() })
    }

    /// Calls `f` with the scheduler of the running code, unless that uses the default one or has lost its own to a
    /// `fork`.
    #[inline(always)]
    pub(super) fn with_explicit<R>(f: impl FnOnce(Option<&Runtime>) -> R) -> R {
        context::with_current(|region| f(Runtime::of(region).filter(|runtime| !runtime.is_inherited())))
    }

    /// Runs the whole of one of this scheduler's own threads.
    pub(crate) fn run_own_thread(&self, f: impl FnOnce()) {
        // SAFETY: the environment has no hooks, variables or stack.
        unsafe { Region::enter_new_base(&Env { scheduler: Some(self), ..Env::EMPTY }, f) };
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.simulation.is_some()
    }

    /// Whether this is a simulation that has its thread. A second one would make it unrepeatable.
    pub(crate) fn admits_no_guest(&self) -> bool {
        self.is_simulated() && self.workers.all().iter().any(|it| matches!(it.role, Role::Guest(_)))
    }

    /// Whether every thread is idle, and no timer, timeout or blocking call is going to wake anything.
    pub(crate) fn is_at_standstill(&self) -> bool {
        let has_pending_wake =
            || self.workers.sum(|it| &it.timers) != 0 || self.pool.is_awaited() || self.timer.is_awaited();
        self.workers.all().iter().all(|it| it.mailbox.is_idle()) && !has_pending_wake()
    }

    /// For a thread that has stopped being idle. The watch ends by itself once they all are idle again.
    pub(crate) fn watch_for_stalls(&self) {
        if let Some((period, chore)) = &self.stall_chore {
            // Either the chore sees that the thread is not idle, or the thread sees that the chore has ended.
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            self.timer.schedule(chore, *period);
        }
    }

    /// Has the timer thread give back the memory of free stacks, once it has gone unused.
    pub(super) fn trim_stacks_later(&self) {
        if self.stacks.pools.iter().any(|pool| pool.warm() != 0) {
            self.timer.schedule(&self.trim_chore, Duration::ZERO);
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

    /// For code that can neither unwind nor go on without the scheduler's threads.
    pub(crate) fn abort_if_inherited(&self) {
        if self.is_inherited() {
            abort_child();
        }
    }

    /// Sees to it that cancelled jobs do not stay queued for long, until the result is dropped.
    #[cold]
    pub(crate) fn sweep_while_waiting(&self) -> impl Sized + '_ {
        let counted = self.cancelled_waits.count(Instant::now());
        self.timer.schedule(&self.sweep_chore, SYSTEM_SLICES);
        counted
    }

    /// Whether there is a job that any worker could start.
    pub(crate) fn has_queued_jobs(&self) -> bool {
        // Moving a job would make a simulation unrepeatable. Under a limit on stacks, it could take a child from the
        // only stack that is left to run it on, which is its parent's.
        let may_move = !self.is_simulated() && self.stacks.limit.is_none();
        let has_job = if may_move { SharedQueues::has_unclaimed_job } else { SharedQueues::has_stealable };
        PRIORITIES.into_iter().any(|priority| has_job(&self.queues, priority))
    }
}

/// Runs `f`, and cancels `region` if that is still going on at `deadline`. An error means that `f` has not run.
pub(crate) fn cancelling_at<R>(deadline: Instant, region: &Region, f: impl FnOnce() -> R) -> io::Result<R> {
    if let Some(simulation) = LocalScheduler::if_current(|local| local.simulation.clone()).flatten() {
        return Ok(simulation.cancelling_at(deadline, region, f));
    }
    Runtime::with_explicit(|it| it.map_or_else(|| UNSCHEDULED.get(), |it| &it.timer).cancelling_at(deadline, region, f))
}
