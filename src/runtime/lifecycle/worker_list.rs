//! Every thread that runs a scheduler's tasks, as the other threads see it.

use std::fmt;
use std::sync::{Arc, OnceLock, RwLock};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::base::IgnorePoison;
use crate::context::Region;
use crate::runtime::counters::{Counter, Counters};
use crate::runtime::inspect::{Activity, FiberRegistry, RegistryOwner, TaskRecord};
use crate::runtime::queue::{QueueHandle, QueueOwner};
use crate::sys::CpuClock;
use crate::wake::Mailbox;

/// Why a thread is a worker.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// It is the scheduler's own worker with this index.
    Pool(usize),
    Background,
    /// It has entered the scheduler, or is waiting for all its tasks.
    Guest,
    /// It discards the jobs that a sweep has found.
    Spare,
    /// It runs one task. `is_low` says that it has a low priority of the operating system.
    Dedicated {
        is_low: bool,
    },
}

/// What a dump calls the thread.
impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Role::Pool(index) => write!(f, "worker {index}"),
            Role::Background => f.write_str("a background worker"),
            Role::Guest => f.write_str("an entered thread"),
            Role::Spare => f.write_str("a spare thread"),
            Role::Dedicated { .. } => f.write_str("a dedicated thread"),
        }
    }
}

/// The parts of a worker, other than its queues, that any thread may use.
pub(in crate::runtime) struct WorkerShared {
    pub(in crate::runtime) role: Role,
    pub(in crate::runtime) mailbox: Arc<Mailbox>,
    pub(in crate::runtime) counters: Arc<Counters>,
    /// The parent of the tasks from `spawn` that start here, through which `cancel_all` reaches them.
    pub(in crate::runtime) cancel_root: CachePadded<Region>,
    /// Set when the thread begins to serve.
    pub(in crate::runtime) cpu_clock: OnceLock<Option<CpuClock>>,
    queues: Arc<QueueHandle>,
    registry: Arc<FiberRegistry>,
    #[cfg(feature = "backtrace")]
    pub(in crate::runtime) backtrace_requests: crate::runtime::inspect::BacktraceRequests,
}

impl WorkerShared {
    pub(in crate::runtime) fn new(role: Role, queues: &QueueOwner, registry: &RegistryOwner) -> Arc<WorkerShared> {
        Arc::new(WorkerShared {
            role,
            mailbox: Arc::clone(queues.mailbox()),
            counters: Arc::clone(queues.counters()),
            cancel_root: CachePadded::new(Region::cancel_root()),
            cpu_clock: OnceLock::new(),
            queues: Arc::clone(queues.handle()),
            registry: Arc::clone(registry.registry()),
            #[cfg(feature = "backtrace")]
            backtrace_requests: Default::default(),
        })
    }
}

/// How one thread of a scheduler is getting on.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub(crate) role: Role,
    /// Changes whenever the thread switches, or ends a wait or a task.
    pub(crate) events: u64,
    pub(crate) is_idle: bool,
    /// It is under `isolate`, so that even if it is idle, not all of its tasks can run.
    pub(crate) is_shut: bool,
    pub(crate) has_pinned_jobs: bool,
    /// How many of its tasks are waiting for a lock or for a task, without which there is no cycle of waits.
    pub(crate) waits_for_others: u64,
    cpu_clock: Option<CpuClock>,
}

impl Progress {
    pub(crate) fn cpu_time(&self) -> Option<Duration> {
        self.cpu_clock?.read()
    }
}

pub(crate) struct WorkerList {
    workers: Box<[Arc<WorkerShared>]>,
    guests: RwLock<Guests>,
}

#[derive(Default)]
struct Guests {
    present: Vec<Arc<WorkerShared>>,
    /// The totals of those that have left.
    departed: Counters,
}

impl WorkerList {
    pub(in crate::runtime) fn new(workers: impl IntoIterator<Item = Arc<WorkerShared>>) -> WorkerList {
        WorkerList { workers: workers.into_iter().collect(), guests: RwLock::default() }
    }

    /// How many threads the scheduler has of its own.
    pub(crate) fn len(&self) -> usize {
        self.workers.len()
    }

    pub(super) fn add_guest(&self, guest: Arc<WorkerShared>) {
        self.guests.write().ignore_poison().present.push(guest);
    }

    pub(in crate::runtime) fn remove_guest(&self, guest: &Arc<WorkerShared>) {
        let mut guests = self.guests.write().ignore_poison();
        guests.present.retain(|other| !Arc::ptr_eq(other, guest));
        guests.departed.absorb(&guest.counters);
    }

    /// The workers, and then the guests. No two ever change places.
    pub(in crate::runtime) fn all(&self) -> Vec<Arc<WorkerShared>> {
        self.workers.iter().chain(&self.guests.read().ignore_poison().present).cloned().collect()
    }

    pub(in crate::runtime) fn sum(&self, field: fn(&Counters) -> &Counter) -> u64 {
        let guests = self.guests.read().ignore_poison();
        let present = self.workers.iter().chain(&guests.present).map(|worker| &*worker.counters);
        present.chain([&guests.departed]).map(|counters| field(counters).get()).sum()
    }

    /// One for each worker, and then for each guest.
    pub(crate) fn progress(&self) -> Vec<Progress> {
        let progress = |worker: Arc<WorkerShared>| Progress {
            role: worker.role,
            events: worker.counters.switches.get()
                + worker.counters.resumed_in_place.get()
                + worker.counters.ended.get(),
            is_idle: worker.mailbox.is_idle(),
            is_shut: worker.mailbox.is_shut(),
            has_pinned_jobs: worker.queues.has_unclaimed_pinned_job(),
            waits_for_others: worker.counters.parked_for_others.get(),
            cpu_clock: worker.cpu_clock.get().copied().flatten(),
        };
        self.all().into_iter().map(progress).collect()
    }

    /// Shows `visit` every started task, with the index and the role of its thread. See [`FiberRegistry::visit_all`].
    pub(crate) fn visit_tasks(&self, mut visit: impl FnMut((usize, Role), &TaskRecord<'_>, Activity<'_>)) -> bool {
        let all = self.all();
        let registries: Vec<_> = all.iter().map(|worker| &*worker.registry).collect();
        FiberRegistry::visit_all(&registries, |index, record, activity| {
            visit((index, all[index].role), record, activity)
        })
    }

    /// The backtraces that the workers give in time. `answer_own` answers for the calling thread, if that is a worker.
    #[cfg(feature = "backtrace")]
    pub(crate) fn backtraces(&self, answer_own: impl FnOnce()) -> Vec<crate::runtime::inspect::TaskBacktrace> {
        let all = self.all();
        crate::runtime::inspect::BacktraceRequests::ask(all.iter().map(|worker| &worker.backtrace_requests), || {
            all.iter().for_each(|worker| worker.mailbox.alert());
            answer_own();
        })
    }
}
