//! The queues that belong to a whole scheduler, and its list of every worker's queues.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, RwLock};

use crossbeam_deque::Injector;
use crossbeam_utils::CachePadded;

use super::board::{Board, Posting};
use super::deferred::DeferredJobs;
use super::habits::Habits;
use super::handle::{QueueHandle, steal_with};
use super::inbox::Inbox;
use super::priority_use::PriorityUse;
use super::victims::Victims;
use super::{Job, JobRef, PRIORITIES, PerPriority};
use crate::base::{Id, IgnorePoison};
use crate::context::Priority;
use crate::runtime::idle::Sleepers;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GuestKind {
    /// A caller of `enter`.
    Entered,
    /// A thread that waits for all tasks, and meanwhile runs those that would otherwise have no thread.
    Standby,
    /// A thread that runs only the tasks that it pins to itself.
    Apart,
}

pub(crate) struct SharedQueues {
    pub(super) workers: Box<[Arc<QueueHandle>]>,
    guests: RwLock<Guests>,
    /// Jobs from threads that have no deque.
    pub(super) injectors: PerPriority<Injector<JobRef>>,
    /// Jobs for the first guest.
    pub(super) main: Inbox,
    pub(super) deferred: CachePadded<PerPriority<DeferredJobs>>,
    pub(crate) board: CachePadded<Board>,
    pub(super) habits: Box<Habits>,
    pub(super) victims: Victims,
    /// How many workers are being kept free for `High` tasks.
    pub(super) reserved: CachePadded<AtomicUsize>,
    priority_use: PriorityUse,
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
            let in_inbox = || threads().map(|it| &it.pinned).chain([&self.main]).find_map(|it| it.pop(priority));
            let next = || steal_with(|| self.injectors[priority].steal()).or_else(in_deque).or_else(in_inbox);
            std::iter::from_fn(next).chain(self.deferred[priority].remove_all(&|_| true)).for_each(JobRef::release);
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
        let workers: Box<[_]> = workers.into_iter().collect();
        SharedQueues {
            victims: Victims::new(workers.len()),
            workers,
            guests: RwLock::default(),
            injectors: PerPriority::default(),
            main: Inbox::default(),
            deferred: CachePadded::default(),
            board: CachePadded::new(Board::new()),
            habits: Box::new(Habits::new()),
            reserved: CachePadded::default(),
            priority_use: PriorityUse::default(),
            may_have_high_job: CachePadded::default(),
            sleepers: CachePadded::new(sleepers),
        }
    }

    #[cfg(test)]
    pub(super) fn with_workers(count: usize) -> (Vec<super::QueueOwner>, Arc<SharedQueues>) {
        let owners: Vec<_> = (0..count).map(|_| super::QueueOwner::new()).collect();
        let shared = SharedQueues::new(owners.iter().map(|owner| Arc::clone(owner.handle())), Sleepers::new());
        (owners, Arc::new(shared))
    }

    /// Queues a job for any worker, from any thread.
    pub(crate) fn inject(&self, job: JobRef, priority: Priority) {
        let is_first = self.injectors[priority].is_empty();
        self.injectors[priority].push(job);
        self.note_queued(priority);
        self.sleepers.notify();
        if is_first {
            self.alert_if_all_are_busy();
        }
    }

    /// Offers a job to the idle workers, unless the board is in use.
    ///
    /// # Safety
    /// As for [`Board::post`].
    pub(crate) unsafe fn post(&self, job: NonNull<Job>, places: usize) -> Option<Posting<'_>> {
        // SAFETY: the caller's contract.
        unsafe { self.board.post(job, places.min(self.workers.len())) }.inspect(|_| self.sleepers.notify())
    }

    /// Has the workers that are computing look for queued tasks, unless one is idle.
    pub(super) fn alert_if_all_are_busy(&self) {
        if self.sleepers.idle() == 0 {
            self.with_thieves(|all| all.iter().for_each(|worker| worker.mailbox.attention().request()));
        }
    }

    /// The identity of the inbox of the worker with this index, or with none, of the first guest.
    pub(crate) fn inbox_id(&self, index: Option<usize>) -> Id {
        Id::of(index.map_or(&self.main, |index| &self.workers[index].pinned))
    }

    /// Whether this is the identity of a worker's inbox, or of that for the first guest.
    pub(crate) fn has_inbox(&self, inbox: Id) -> bool {
        self.workers.iter().map(|worker| &worker.pinned).chain([&self.main]).any(|it| Id::of(it) == inbox)
    }

    /// Queues a job in an inbox for which [`SharedQueues::has_inbox`] is true.
    pub(crate) fn pin_to_inbox(&self, inbox: Id, job: JobRef, priority: Priority) {
        match self.workers.iter().find(|worker| Id::of(&worker.pinned) == inbox) {
            Some(worker) => self.pin(worker, job, priority),
            None => self.pin_to_main(job, priority),
        }
    }

    /// Queues a job for the worker with this index.
    pub(crate) fn pin_to_worker(&self, index: usize, job: JobRef, priority: Priority) {
        self.pin(&self.workers[index], job, priority);
    }

    pub(super) fn pin(&self, worker: &QueueHandle, job: JobRef, priority: Priority) {
        worker.pinned.push(job, priority);
        self.note_pinned(priority);
        worker.mailbox.alert();
    }

    /// Queues a job for the first guest, present or future.
    pub(crate) fn pin_to_main(&self, job: JobRef, priority: Priority) {
        self.main.push(job, priority);
        self.note_pinned(priority);
        if let Some(guest) = self.guests.read().ignore_poison().handles.first() {
            guest.mailbox.alert();
        }
    }

    fn note_pinned(&self, priority: Priority) {
        if priority != Priority::Normal {
            self.priority_use.set();
        }
    }

    /// Follows the queueing of each job that any worker could take.
    #[inline(always)]
    pub(super) fn note_queued(&self, priority: Priority) {
        if priority != Priority::Normal {
            self.note_unusual_priority(priority);
        }
    }

    #[inline(never)]
    fn note_unusual_priority(&self, priority: Priority) {
        self.priority_use.set();
        if priority != Priority::High {
            return;
        }
        if !self.may_have_high_job.load(Relaxed) {
            self.may_have_high_job.store(true, Relaxed);
            self.alert_if_all_are_busy();
        }
        // A reserved worker is not among the sleepers, since it must not take the wakes that are meant for other jobs.
        if self.reserved.load(Relaxed) != 0 {
            let is_waiting = |it: &&Arc<QueueHandle>| it.is_reserved.load(Relaxed) && it.mailbox.is_asleep();
            self.workers.iter().find(is_waiting).inspect(|worker| worker.mailbox.unpark());
        }
    }

    #[inline(always)]
    pub(super) fn uses_priorities(&self) -> bool {
        self.priority_use.is_set()
    }

    /// Lets the workers go back to looking only at the `Normal` queues, if the others are empty.
    pub(super) fn forget_unused_priorities(&self) {
        let is_queued = |priority: Priority| {
            let has = |it: &Arc<QueueHandle>| !it.stealers[priority].is_empty() || it.pinned.count(priority) > 0;
            !(self.injectors[priority].is_empty() && self.deferred[priority].is_empty())
                || self.main.count(priority) > 0
                || self.workers.iter().any(has)
                || self.with_guests(|guests| guests.iter().any(has))
        };
        self.priority_use.clear_unless(|| is_queued(Priority::Low) || is_queued(Priority::High));
    }

    /// The priorities that queued jobs may have, highest first.
    #[inline(always)]
    pub(super) fn priorities(&self) -> &'static [Priority] {
        if self.uses_priorities() { &PRIORITIES } else { &[Priority::Normal] }
    }

    pub(super) fn with_guests<R>(&self, f: impl FnOnce(&[Arc<QueueHandle>]) -> R) -> R {
        f(&self.guests.read().ignore_poison().handles)
    }

    /// Calls `f` with the threads that steal from each other: the workers or, if there are none, the guests.
    #[inline]
    fn with_thieves<R>(&self, f: impl FnOnce(&[Arc<QueueHandle>]) -> R) -> R {
        if self.workers.is_empty() { self.with_guests(f) } else { f(&self.workers) }
    }

    /// Whether there is a job of this priority that any worker could take.
    pub(super) fn has_stealable(&self, priority: Priority) -> bool {
        let in_a_deque = || self.with_thieves(|all| all.iter().any(|worker| !worker.stealers[priority].is_empty()));
        !(self.injectors[priority].is_empty() && self.deferred[priority].is_empty()) || in_a_deque()
    }

    pub(in crate::runtime) fn idle_workers(&self) -> usize {
        self.sleepers.idle()
    }

    pub(in crate::runtime) fn busy_workers(&self) -> usize {
        self.workers.len().saturating_sub(self.sleepers.idle())
    }

    pub(in crate::runtime) fn has_any_stealable(&self) -> bool {
        PRIORITIES.into_iter().any(|priority| self.has_stealable(priority))
    }

    /// Whether one of those entries is for a job that has not started. An entry can be read only by taking it, so this
    /// gives up the useless ones that it meets, and may move one job from a deque to the injector.
    pub(in crate::runtime) fn has_unclaimed_job(&self) -> bool {
        PRIORITIES.into_iter().any(|priority| {
            let keep = |job: JobRef| {
                let is_claimed = job.is_claimed();
                if is_claimed {
                    job.release()
                } else {
                    self.inject(job, priority)
                }
                !is_claimed
            };
            let (injector, deferred) = (&self.injectors[priority], &self.deferred[priority]);
            deferred.remove_all(&JobRef::is_claimed).into_iter().for_each(JobRef::release);
            // The injector keeps its order only if all of it goes round.
            let injected = (0..injector.len()).map_while(|_| steal_with(|| injector.steal()));
            let in_deque =
                |it: &Arc<QueueHandle>| std::iter::from_fn(|| steal_with(|| it.stealers[priority].steal())).any(keep);
            !deferred.is_empty()
                || injected.map(keep).filter(|&is_kept| is_kept).count() > 0
                || self.with_thieves(|all| all.iter().any(in_deque))
        })
    }

    /// Takes out the cancelled jobs. A deque can be read only by emptying it, so the rest of each go to the injector.
    /// The deques of guests are left alone, since the injector may have no thread to serve it.
    pub(in crate::runtime) fn take_cancelled(&self) -> Vec<JobRef> {
        let guests = self.guests.read().ignore_poison().handles.clone();
        let mut cancelled = self.main.remove_all(&JobRef::settle_if_cancelled);
        for thread in self.workers.iter().chain(&guests).filter(|thread| !thread.pinned.is_empty()) {
            cancelled.extend(thread.pinned.remove_all(&JobRef::settle_if_cancelled));
            // It may be a guest that has only these jobs left to wait for.
            thread.mailbox.unpark();
        }
        for priority in PRIORITIES {
            cancelled.extend(self.deferred[priority].remove_all(&JobRef::settle_if_cancelled));
            let injector = &self.injectors[priority];
            let mut jobs: Vec<_> = (0..injector.len()).map_while(|_| steal_with(|| injector.steal())).collect();
            for stealer in self.workers.iter().map(|it| &it.stealers[priority]) {
                jobs.extend((0..stealer.len()).map_while(|_| steal_with(|| stealer.steal())));
            }
            for job in jobs {
                if job.settle_if_cancelled() { cancelled.push(job) } else { self.inject(job, priority) }
            }
        }
        cancelled
    }

    pub(super) fn has_deferred_jobs(&self) -> bool {
        PRIORITIES.into_iter().any(|priority| !self.deferred[priority].is_empty())
    }

    pub(in crate::runtime) fn add_guest(&self, guest: Arc<QueueHandle>, kind: GuestKind) {
        if kind == GuestKind::Apart {
            return;
        }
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
