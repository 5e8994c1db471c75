//! The queues that belong to a whole scheduler, and its list of every worker's queues.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};

use crossbeam_deque::Injector;
use crossbeam_utils::CachePadded;

use super::handle::{QueueHandle, steal_with};
use super::inbox::Inbox;
use super::{JobRef, PRIORITIES, PerPriority};
use crate::base::{Id, IgnorePoison};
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

/// No job is left by now, but entries for jobs that were started through others may be.
impl Drop for SharedQueues {
    fn drop(&mut self) {
        let guests = self.guests.read().ignore_poison();
        let threads = || self.workers.iter().chain(&guests.handles);
        for priority in PRIORITIES {
            let in_deque = || threads().find_map(|it| steal_with(|| it.stealers[priority].steal()));
            let in_inbox = || {
                threads().flat_map(|it| [&it.pinned, &it.offloaded]).chain([&self.main]).find_map(|it| it.pop(priority))
            };
            let next = || steal_with(|| self.injectors[priority].steal()).or_else(in_deque).or_else(in_inbox);
            std::iter::from_fn(next).for_each(JobRef::release);
        }
    }
}

#[derive(Default)]
struct Guests {
    /// Those who entered, earliest first, and then those on standby.
    handles: Vec<Arc<QueueHandle>>,
    entered: usize,
}

impl SharedQueues {
    pub(in crate::runtime) fn new(
        workers: impl IntoIterator<Item = Arc<QueueHandle>>,
        sleepers: Sleepers,
    ) -> SharedQueues {
        SharedQueues {
            workers: workers.into_iter().collect(),
            guests: RwLock::default(),
            injectors: PerPriority::default(),
            main: Inbox::default(),
            uses_priorities: AtomicBool::new(false),
            may_have_high_job: CachePadded::default(),
            sleepers: CachePadded::new(sleepers),
        }
    }

    /// Queues a job for any worker, from any thread.
    pub(crate) fn inject(&self, job: JobRef, priority: Priority) {
        self.note_priority(priority);
        self.injectors[priority].push(job);
        self.sleepers.notify();
    }

    /// The identity of the inbox of the worker with this index, or with none, of the first guest.
    pub(crate) fn inbox_id(&self, index: Option<usize>) -> Id {
        Id::of(index.map_or(&self.main, |index| &self.workers[index].pinned))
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

    /// How many jobs any worker could take.
    pub(in crate::runtime) fn len(&self) -> usize {
        let in_deques =
            |priority| self.with_thieves(|all| all.iter().map(|it| it.stealers[priority].len()).sum::<usize>());
        PRIORITIES.into_iter().map(|priority| self.injectors[priority].len() + in_deques(priority)).sum()
    }

    /// Takes out the cancelled jobs. A deque can be read only by emptying it, so the rest of each go to the injector. The deques of guests are left alone unless that has threads to serve it.
    pub(in crate::runtime) fn take_cancelled(&self, empties_guests: bool) -> Vec<JobRef> {
        let guests = self.guests.read().ignore_poison().handles.clone();
        let inboxes = self.workers.iter().chain(&guests).flat_map(|it| [&it.pinned, &it.offloaded]).chain([&self.main]);
        let mut cancelled: Vec<_> = inboxes.flat_map(|inbox| inbox.remove_all(&JobRef::settle_if_cancelled)).collect();
        for priority in PRIORITIES {
            let injector = &self.injectors[priority];
            let mut jobs: Vec<_> = (0..injector.len()).map_while(|_| steal_with(|| injector.steal())).collect();
            let owners = self.workers.iter().chain(guests.iter().filter(|_| empties_guests));
            for stealer in owners.map(|it| &it.stealers[priority]) {
                jobs.extend((0..stealer.len()).map_while(|_| steal_with(|| stealer.steal())));
            }
            for job in jobs {
                if job.settle_if_cancelled() { cancelled.push(job) } else { self.inject(job, priority) }
            }
        }
        cancelled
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
