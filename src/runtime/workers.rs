//! Every thread that runs a scheduler's tasks, as the other threads see it.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, RwLock, mpsc};
use std::time::Duration;

use crossbeam_deque::Stealer;
use crossbeam_utils::CachePadded;

use super::inspect::{Activity, FiberRegistry, ParkedWait, RegistryOwner, TaskBacktrace, TaskRecord};
use super::load::Residents;
use super::queues::{Deque, ForkList, ForkOwner, Inbox, JobRef};
use crate::base::{BiasedLock, IgnorePoison, PRIORITIES, PerPriority, Priority, SpinLock};
use crate::context::Region;
use crate::sys::CpuClock;
use crate::wake::Mailbox;

/// The guests are kept in this order, and the first serves `Place::Main` unless it is apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum GuestKind {
    /// A caller of `enter`.
    Entered,
    /// A thread that waits for all tasks, and meanwhile runs those that would otherwise have no thread. Also one that
    /// runs the children of its `isolate`.
    Standby,
    /// A thread that runs only the tasks that it pins to itself.
    Apart,
}

/// Why a thread is a worker.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Role {
    /// It is the scheduler's own worker with this index.
    Pool(usize),
    /// It runs `Low` tasks, at a low priority of the operating system. Such workers have queues and stacks of their
    /// own, so one that is preempted holds nothing that the others need in order to find work.
    Background,
    /// It is a worker only for a time.
    Guest(GuestKind),
    /// It discards the jobs that a sweep has found.
    Spare,
    /// It runs one task. `is_low` says that it has a low priority of the operating system.
    Dedicated { is_low: bool },
}

impl Role {
    /// Whether the thread has a low priority of the operating system.
    pub(super) fn is_low(self) -> bool {
        matches!(self, Role::Background | Role::Dedicated { is_low: true })
    }

    pub(super) fn index(self) -> Option<usize> {
        if let Role::Pool(index) = self { Some(index) } else { None }
    }
}

/// What a dump calls the thread.
impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Role::Pool(index) => return write!(f, "worker {index}"),
            Role::Background => "a background worker",
            Role::Guest(_) => "an entered thread",
            Role::Spare => "a spare thread",
            Role::Dedicated { .. } => "a dedicated thread",
        })
    }
}

/// Written by one thread, so it needs no read-modify-write.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    pub(crate) fn add(&self, change: i64) {
        self.0.store(self.0.load(Relaxed).wrapping_add_signed(change), Release);
    }

    #[inline(always)]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }
}

/// The numbers that a worker keeps of itself. Aligned so that no two workers write the same cache line.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    pub(crate) spawned: Counter,
    /// Tasks counted just before they show as finished, so that the metrics never lag `JoinHandle::join`.
    pub(crate) ended: Counter,
    /// The same tasks counted just after, so that `wait_for_all` never runs ahead of `is_finished`.
    pub(super) retired: Counter,
    pub(super) steals: Counter,
    /// How often this worker has looked at another for jobs or forks.
    pub(crate) steal_attempts: Counter,
    pub(super) switches: Counter,
    /// Waits that ended with no switch, since nothing else had run meanwhile.
    pub(super) resumed_in_place: Counter,
    /// The stacks in use, by running and parked tasks.
    pub(super) fibers: Counter,
    pub(super) parked: Counter,
    /// The parked fibers that are in the middle of a computation, such as those that wait for their own children.
    pub(super) parked_mid_computation: Counter,
    /// The stacks, the thread's own among them, that are waiting for a lock or for a task.
    pub(super) parked_for_others: Counter,
    /// Those of them that are waiting for a `Once`.
    pub(super) awaiting_once: Counter,
    /// The parked fibers that have a deadline.
    pub(super) timers: Counter,
}

/// The parts of a worker that any thread may use.
pub(crate) struct WorkerShared {
    pub(crate) role: Role,
    pub(super) mailbox: Arc<Mailbox>,

    pub(crate) counters: Counters,
    pub(super) stealers: PerPriority<Stealer<JobRef>>,
    pub(super) forks: Arc<ForkList>,
    /// Jobs that must run on this thread.
    pub(crate) pinned: Inbox,
    pub(super) residents: CachePadded<Residents>,
    /// It is reserved: see `local_queues::Reservation`.
    pub(super) is_reserved: AtomicBool,
    /// This is the guest that runs `Place::Main` tasks.
    pub(super) serves_main: AtomicBool,
    /// The parent of the tasks from `spawn` that start here, through which `cancel_all` reaches them.
    pub(super) cancel_root: CachePadded<Region>,
    /// Set when the thread begins to serve.
    pub(super) cpu_clock: OnceLock<Option<CpuClock>>,
    registry: Arc<FiberRegistry>,
    /// Those who are waiting for its backtraces. Dropping a sender says that it has no more to send.
    pub(super) backtrace_requests: SpinLock<Vec<mpsc::Sender<TaskBacktrace>>>,
}

impl WorkerShared {
    /// Whether a thief could get a job of one of these priorities, or perhaps a fork.
    pub(super) fn may_have_work(&self, priorities: &[Priority]) -> bool {
        self.forks.may_hide_forks() || priorities.iter().any(|&priority| !self.stealers[priority].is_empty())
    }

    /// A hint that this worker would start a job of this priority at once.
    pub(super) fn is_free_for(&self, priority: Priority) -> bool {
        let is_reserved = priority != Priority::High && self.is_reserved.load(Relaxed);
        self.mailbox.is_idle() && !self.mailbox.is_shut() && !is_reserved
    }
}

/// The owner's ends of a worker's queues.
pub(super) type OwnQueues = (PerPriority<Deque>, ForkOwner);

/// What a worker is made of, which other threads must know of before it starts. It can be sent to its thread.
pub(super) struct WorkerParts {
    pub(super) shared: Arc<WorkerShared>,
    pub(super) queues: OwnQueues,
    pub(super) registry: RegistryOwner,
}

impl WorkerParts {
    pub(super) fn new(role: Role, is_observed: bool) -> WorkerParts {
        let (mailbox, deques) = (Arc::new(Mailbox::new(role.is_low())), PerPriority(PRIORITIES.map(|_| Deque::new())));
        // SAFETY: the mailbox is new.
        let (forks, registry) = (unsafe { ForkOwner::new(Arc::clone(&mailbox)) }, RegistryOwner::new(is_observed));
        let shared = Arc::new(WorkerShared {
            role,

            mailbox,
            counters: Counters::default(),
            stealers: PerPriority(PRIORITIES.map(|priority| deques[priority].oldest.clone())),
            forks: Arc::clone(&forks.list),
            pinned: Inbox::default(),
            residents: CachePadded::default(),
            is_reserved: AtomicBool::new(false),
            serves_main: AtomicBool::new(false),
            cancel_root: CachePadded::new(Region::cancel_root()),
            cpu_clock: OnceLock::new(),
            registry: Arc::clone(&registry.registry),
            backtrace_requests: SpinLock::default(),
        });
        WorkerParts { shared, queues: (deques, forks), registry }
    }
}

/// How one thread of a scheduler is getting on.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub(crate) role: Role,
    /// Changes whenever the thread switches, or ends a wait or a task.
    pub(crate) events: u64,
    /// It is not idle, or else it is under `isolate`, where not all of its tasks can run.
    pub(crate) is_at_work: bool,
    pub(crate) has_pinned_jobs: bool,
    /// Some of its tasks are waiting for a lock or for a task.
    pub(crate) may_be_in_cycle: bool,
    /// Read only while it is at work.
    pub(crate) cpu_time: Option<Duration>,
}

pub(crate) struct WorkerList {
    workers: Box<[Arc<WorkerShared>]>,
    /// Every other thread that is serving, and the totals of those that have left.
    others: RwLock<(Vec<Arc<WorkerShared>>, Counters)>,
}

impl WorkerList {
    pub(super) fn new(workers: Box<[Arc<WorkerShared>]>) -> WorkerList {
        WorkerList { workers, others: RwLock::default() }
    }

    /// How many workers the pool has. Background workers do not count.
    pub(crate) fn len(&self) -> usize {
        self.workers.len()
    }

    pub(super) fn add(&self, other: Arc<WorkerShared>) {
        self.others.write().ignore_poison().0.push(other);
    }

    pub(super) fn remove(&self, other: &Arc<WorkerShared>) {
        let (present, departed) = &mut *self.others.write().ignore_poison();
        present.retain(|it| !Arc::ptr_eq(it, other));
        let totals: [fn(&Counters) -> &Counter; 5] =
            [|it| &it.spawned, |it| &it.ended, |it| &it.retired, |it| &it.steals, |it| &it.switches];
        totals.into_iter().for_each(|field| field(departed).add(field(&other.counters).get() as i64));
    }

    /// The workers, and then the others. No two ever change places.
    pub(super) fn all(&self) -> Vec<Arc<WorkerShared>> {
        self.workers.iter().chain(&self.others.read().ignore_poison().0).cloned().collect()
    }

    pub(crate) fn sum(&self, field: fn(&Counters) -> &Counter) -> u64 {
        let (present, departed) = &*self.others.read().ignore_poison();
        let present = self.workers.iter().chain(present).map(|worker| &worker.counters);
        present.chain([departed]).map(|counters| field(counters).get()).sum()
    }

    /// One for each thread, in the order of [`WorkerList::all`].
    pub(crate) fn progress(&self, main: &Inbox) -> Vec<Progress> {
        let has_job = |inbox: &Inbox| inbox.with_lanes(|lanes| lanes.iter().flatten().any(|job| !job.is_claimed()));
        let is_at_work = |it: &WorkerShared| !it.mailbox.is_idle() || it.mailbox.is_shut();
        let progress = |it: Arc<WorkerShared>| Progress {
            role: it.role,
            events: it.counters.switches.get() + it.counters.resumed_in_place.get() + it.counters.ended.get(),
            is_at_work: is_at_work(&it),
            has_pinned_jobs: has_job(&it.pinned) || (it.serves_main.load(Relaxed) && has_job(main)),
            may_be_in_cycle: it.counters.parked_for_others.get() > 0,
            cpu_time: it.cpu_clock.get().filter(|_| is_at_work(&it)).and_then(|&clock| clock?.read()),
        };
        self.all().into_iter().map(progress).collect()
    }

    /// Shows `visit` every started task, with the index and the role of its thread. The threads are held up meanwhile,
    /// so `visit` must not wait for any of them. False, with nothing shown, if the system would not allow a look.
    pub(crate) fn visit_tasks(&self, mut visit: impl FnMut((usize, Role), &TaskRecord<'_>, Activity<'_>)) -> bool {
        let all = self.all();
        let Some(_locks) = BiasedLock::lock_as_reader(all.iter().map(|it| &it.registry.lock)) else { return false };
        for (index, worker) in all.iter().enumerate() {
            // SAFETY: the registry's lock is held.
            for (records, wait) in unsafe { worker.registry.fibers() } {
                let mut activity = wait.map(ParkedWait::of).map_or(Activity::Running, Activity::Parked);
                for record in records {
                    visit((index, worker.role), record, activity);
                    activity = Activity::RunningInPlace(record);
                }
            }
        }
        true
    }

    /// The backtraces that the workers give in time. `answer_own` answers for the calling thread, if that is a worker.
    #[cfg(feature = "backtrace")]
    pub(crate) fn backtraces(&self, answer_own: impl FnOnce()) -> Vec<TaskBacktrace> {
        let (sender, answers) = mpsc::channel();
        for worker in self.all() {
            worker.backtrace_requests.lock().push(sender.clone());
            worker.mailbox.alert();
        }
        drop(sender);
        answer_own();
        let start = std::time::Instant::now();
        let patience = || crate::base::tuning::PATIENCE_WITH_THREADS.saturating_sub(start.elapsed());
        std::iter::from_fn(|| answers.recv_timeout(patience()).ok()).collect()
    }
}
