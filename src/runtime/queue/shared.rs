//! The queues that belong to a whole scheduler, and its list of every worker's queues.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};

use crossbeam_deque::Injector;
use crossbeam_utils::CachePadded;

use super::handle::QueueHandle;
use super::inbox::Inbox;
use super::{JobRef, PRIORITIES, PerPriority};
use crate::base::IgnorePoison;
use crate::context::Priority;
use crate::runtime::idle::Sleepers;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GuestKind {
    /// A caller of `enter`.
    Entered,
    /// A thread that waits for all tasks, and meanwhile runs those that would otherwise have no thread.
    Standby,
}

pub(crate) struct SharedQueues {
    pub(super) workers: Box<[Arc<QueueHandle>]>,
    guests: RwLock<Guests>,
    /// Jobs from threads that have no deque.
    pub(super) injectors: PerPriority<Injector<JobRef>>,
    /// Jobs for the first guest.
    pub(super) main: Inbox,
    /// Some job has had a priority other than `Normal`. Until then workers look only at the `Normal` queues.
    uses_priorities: AtomicBool,
    /// A hint that some deque has a `High` job, which spares workers a look at every deque.
    pub(super) may_have_high_job: CachePadded<AtomicBool>,
    pub(super) sleepers: CachePadded<Sleepers>,
}

#[derive(Default)]
struct Guests {
    /// Those who entered, earliest first, and then those on standby.
    handles: Vec<Arc<QueueHandle>>,
    entered: usize,
}

impl SharedQueues {
    pub(in crate::runtime) fn new(workers: impl IntoIterator<Item = Arc<QueueHandle>>) -> SharedQueues {
        SharedQueues {
            workers: workers.into_iter().collect(),
            guests: RwLock::default(),
            injectors: PerPriority::default(),
            main: Inbox::default(),
            uses_priorities: AtomicBool::new(false),
            may_have_high_job: CachePadded::default(),
            sleepers: CachePadded::new(Sleepers::new()),
        }
    }

    /// Queues a job for any worker, from any thread.
    pub(crate) fn inject(&self, job: JobRef, priority: Priority) {
        self.note_priority(priority);
        self.injectors[priority].push(job);
        self.sleepers.notify();
    }

    /// Queues a job for the worker with this index.
    pub(crate) fn pin_to_worker(&self, index: usize, job: JobRef, priority: Priority) {
        self.pin(&self.workers[index], job, priority);
    }

    pub(super) fn pin(&self, worker: &QueueHandle, job: JobRef, priority: Priority) {
        self.note_priority(priority);
        worker.pinned.push(job, priority);
        worker.mailbox.alert();
    }

    /// Queues a job for the first guest, present or future.
    pub(crate) fn pin_to_main(&self, job: JobRef, priority: Priority) {
        self.note_priority(priority);
        self.main.push(job, priority);
        if let Some(guest) = self.guests.read().ignore_poison().handles.first() {
            guest.mailbox.alert();
        }
    }

    #[inline(always)]
    pub(super) fn note_priority(&self, priority: Priority) {
        if priority != Priority::Normal && !self.uses_priorities() {
            self.uses_priorities.store(true, Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn uses_priorities(&self) -> bool {
        self.uses_priorities.load(Relaxed)
    }

    /// The priorities that any job has had, highest first.
    #[inline(always)]
    pub(super) fn priorities(&self) -> &'static [Priority] {
        if self.uses_priorities() { &PRIORITIES } else { &[Priority::Normal] }
    }

    /// Calls `f` with the threads that steal from each other: the workers or, if there are none, the guests.
    #[inline]
    pub(super) fn with_thieves<R>(&self, f: impl FnOnce(&[Arc<QueueHandle>]) -> R) -> R {
        if self.workers.is_empty() { f(&self.guests.read().ignore_poison().handles) } else { f(&self.workers) }
    }

    /// Whether there is a job of this priority that any worker could take.
    pub(super) fn has_stealable(&self, priority: Priority) -> bool {
        let in_a_deque = || self.with_thieves(|all| all.iter().any(|worker| !worker.stealers[priority].is_empty()));
        !self.injectors[priority].is_empty() || in_a_deque()
    }

    pub(super) fn has_offloaded_jobs(&self) -> bool {
        self.workers.iter().any(|worker| !worker.offloaded.is_empty())
    }

    pub(in crate::runtime) fn add_guest(&self, guest: Arc<QueueHandle>, kind: GuestKind) {
        self.change_guests(|guests| {
            let index = if kind == GuestKind::Entered { guests.entered } else { guests.handles.len() };
            guests.handles.insert(index, guest);
            guests.entered += usize::from(kind == GuestKind::Entered);
        });
    }

    pub(in crate::runtime) fn remove_guest(&self, guest: &Arc<QueueHandle>, kind: GuestKind) {
        self.change_guests(|guests| {
            guests.handles.retain(|other| !Arc::ptr_eq(other, guest));
            guests.entered -= usize::from(kind == GuestKind::Entered);
        });
    }

    fn change_guests(&self, change: impl FnOnce(&mut Guests)) {
        let mut guests = self.guests.write().ignore_poison();
        change(&mut guests);
        for (index, guest) in guests.handles.iter().enumerate() {
            guest.serves_main.store(index == 0, Relaxed);
        }
        if let Some(first) = guests.handles.first() {
            first.mailbox.alert();
        }
    }
}
