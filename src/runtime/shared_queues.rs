//! The queues that belong to a whole scheduler, and its list of every worker's queues.

use std::iter;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Arc, RwLock, RwLockReadGuard};

use crossbeam_deque::Injector;
use crossbeam_utils::CachePadded;

use super::load::{Deferred, Habits};
use super::queues::{Board, Inbox, Job, JobRef, Lanes, Posting, steal_with};
use super::workers::{GuestKind, Role, WorkerParts, WorkerShared};
use super::{Config, idle::Sleepers, idle::Victims};
use crate::base::{Id, IgnorePoison, PRIORITIES, PerPriority, Priority};
use crate::context;

/// The values of `priority_use`, but for that of a check which is under way.
const UNUSED: usize = 0;
const USED: usize = 1;

#[derive(Default)]
pub(crate) struct SharedQueues {
    pub(crate) workers: Box<[Arc<WorkerShared>]>,
    guests: RwLock<Vec<Arc<WorkerShared>>>,
    /// Whether anybody could steal from a thread that uses these queues.
    pub(super) has_thieves: bool,
    /// Under a limit on stacks, only the order of spawning may let every task finish, and batches disturb it.
    pub(super) takes_batches: bool,
    /// Jobs from threads that have no deque.
    pub(super) injectors: PerPriority<Injector<JobRef>>,
    /// Jobs for the first guest.
    pub(crate) main: Inbox,
    pub(super) deferred: CachePadded<PerPriority<Lanes<Deferred>>>,
    pub(crate) board: CachePadded<Board>,
    pub(super) habits: Box<Habits>,
    pub(super) victims: Victims,
    /// How many workers are reserved.
    pub(super) reserved: CachePadded<AtomicUsize>,
    /// Whether any queued job may have a priority other than `Normal`. While none has, workers look only at the
    /// `Normal` queues.
    ///
    /// A producer queues its job, fences, and then stores `USED`. A worker that wants to clear it stores its thread's
    /// identity, fences, and looks at the queues. So either the worker sees the job, or the producer replaces that
    /// identity, which makes the clearing fail.
    priority_use: AtomicUsize,
    /// A hint that some deque has a `High` job, which spares workers a look at every deque.
    pub(super) may_have_high_job: CachePadded<AtomicBool>,
    pub(crate) sleepers: CachePadded<Sleepers>,
}

/// No job is left by now, but entries for jobs that were started through others may be.
impl Drop for SharedQueues {
    fn drop(&mut self) {
        let inboxes = self.workers.iter().map(|worker| &worker.pinned).chain([&self.main]);
        inboxes.flat_map(|inbox| inbox.remove_all(|_| true)).chain(self.sift(|_| true)).for_each(JobRef::release);
    }
}

impl SharedQueues {
    pub(super) fn new(workers: &[WorkerParts], config: &Config) -> Arc<SharedQueues> {
        let mut queues = SharedQueues::default();
        queues.workers = workers.iter().map(|parts| Arc::clone(&parts.shared)).collect();
        queues.victims = Victims::new(workers.len());
        queues.has_thieves = workers.len() != 1 && config.simulate.is_none();
        queues.takes_batches = config.max_stacks.is_none();
        Arc::new(queues)
    }

    /// The worker's index in `workers`. A guest has none.
    pub(super) fn index_of(&self, worker: &Arc<WorkerShared>) -> Option<usize> {
        worker.role.index().or_else(|| self.workers.iter().position(|it| Arc::ptr_eq(it, worker)))
    }

    /// Queues a job for any worker, from any thread.
    pub(super) fn inject(&self, job: JobRef, priority: Priority) {
        let is_first = self.injectors[priority].is_empty();
        self.injectors[priority].push(job);
        self.note_queued(priority);
        self.sleepers.notify(|| ());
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
        unsafe { self.board.post(job, places.min(self.workers.len())) }.inspect(|_| self.sleepers.notify(|| ()))
    }

    /// Has the workers that are computing look for queued tasks, unless one is idle.
    fn alert_if_all_are_busy(&self) {
        if self.sleepers.idle() == 0 {
            self.with_thieves(|all| all.iter().for_each(|worker| worker.mailbox.attention.request()));
        }
    }

    /// Queues a job that must run on this worker or, with none, on the first guest, present or future.
    pub(crate) fn pin(&self, worker: Option<&WorkerShared>, job: JobRef, priority: Priority) {
        worker.map_or(&self.main, |worker| &worker.pinned).push(job, priority);
        if priority != Priority::Normal {
            self.note_priority_use();
        }
        match worker {
            Some(worker) => worker.mailbox.alert(),
            None => self.guests().iter().take(1).for_each(|first| first.mailbox.alert()),
        }
    }

    /// Follows the queueing of each job that any worker could take.
    #[inline(always)]
    pub(super) fn note_queued(&self, priority: Priority) {
        match priority {
            Priority::Normal => {}
            Priority::Low => self.note_priority_use(),
            Priority::High => self.note_high_job(),
        }
    }

    fn note_priority_use(&self) {
        fence(SeqCst);
        if self.priority_use.load(Relaxed) != USED {
            self.priority_use.store(USED, Relaxed);
        }
    }

    #[inline(never)]
    fn note_high_job(&self) {
        self.note_priority_use();
        if !self.may_have_high_job.load(Relaxed) {
            self.may_have_high_job.store(true, Relaxed);
            self.alert_if_all_are_busy();
        }
        // A reserved worker is not among the sleepers, since it must not take the wakes that are meant for other jobs.
        let is_waiting = |it: &&Arc<WorkerShared>| it.is_reserved.load(Relaxed) && it.mailbox.is_asleep();
        if self.reserved.load(Relaxed) != 0
            && let Some(worker) = self.workers.iter().find(is_waiting)
        {
            worker.mailbox.unpark();
        }
    }

    #[inline(always)]
    pub(super) fn uses_priorities(&self) -> bool {
        self.priority_use.load(Relaxed) != UNUSED
    }

    /// Lets the workers go back to looking only at the `Normal` queues, if the others are empty.
    pub(super) fn forget_unused_priorities(&self) {
        let is_queued = |priority: Priority| {
            let has = |it: &Arc<WorkerShared>| !it.stealers[priority].is_empty() || it.pinned.count(priority) > 0;
            let is_pinned_or_own = || self.workers.iter().any(has) || self.guests().iter().any(has);
            self.has_unowned(priority) || self.main.count(priority) > 0 || is_pinned_or_own()
        };
        self.forget_priorities_unless(|| is_queued(Priority::Low) || is_queued(Priority::High));
    }

    fn forget_priorities_unless(&self, is_any_queued: impl Fn() -> bool) {
        if self.uses_priorities() && !is_any_queued() {
            let checker = Id::to_word(Some(context::thread_id()));
            self.priority_use.store(checker, Relaxed);
            fence(SeqCst);
            if !is_any_queued() {
                let _ = self.priority_use.compare_exchange(checker, UNUSED, Relaxed, Relaxed);
            }
        }
    }

    /// The priorities that queued jobs may have, highest first.
    pub(super) fn priorities(&self) -> impl Iterator<Item = Priority> + Clone + use<> {
        if self.uses_priorities() { PRIORITIES.iter() } else { [Priority::Normal].iter() }.copied()
    }

    pub(super) fn guests(&self) -> RwLockReadGuard<'_, Vec<Arc<WorkerShared>>> {
        self.guests.read().ignore_poison()
    }

    /// Calls `f` with the threads that steal from each other: the workers or, if there are none, the guests.
    fn with_thieves<R>(&self, f: impl FnOnce(&[Arc<WorkerShared>]) -> R) -> R {
        if self.workers.is_empty() { f(&self.guests()) } else { f(&self.workers) }
    }

    /// Whether a job of this priority is in the injector, or has been deferred.
    #[inline]
    pub(super) fn has_unowned(&self, priority: Priority) -> bool {
        !(self.injectors[priority].is_empty() && self.deferred[priority].is_empty())
    }

    /// Whether there is a job of this priority that any worker could take.
    pub(super) fn has_stealable(&self, priority: Priority) -> bool {
        self.has_unowned(priority) || self.with_thieves(|all| all.iter().any(|it| !it.stealers[priority].is_empty()))
    }

    /// As [`SharedQueues::has_stealable`], without the entries of jobs that have started. An entry can be read only by
    /// taking it, so this gives up the useless ones that it meets, and may move one job from a deque to the injector.
    pub(super) fn has_unclaimed_job(&self, priority: Priority) -> bool {
        let keep = |job: JobRef| job.unless_claimed().map(|job| self.inject(job, priority));
        let (injector, deferred) = (&self.injectors[priority], &self.deferred[priority]);
        deferred.remove_all(|it| it.job.is_claimed()).into_iter().for_each(|it| it.job.release());
        // The injector keeps its order only if all of it goes round.
        let injected = (0..injector.len()).map_while(|_| steal_with(|| injector.steal()));
        let in_deque =
            |it: &Arc<WorkerShared>| iter::from_fn(|| steal_with(|| it.stealers[priority].steal())).find_map(keep);
        // A copy of the list of guests, since `inject` reads that list too.
        let thieves = self.with_thieves(<[_]>::to_vec);
        !deferred.is_empty() || injected.filter_map(keep).count() > 0 || thieves.iter().find_map(in_deque).is_some()
    }

    pub(super) fn has_deferred_jobs(&self) -> bool {
        PRIORITIES.into_iter().any(|priority| !self.deferred[priority].is_empty())
    }

    /// Takes out the `unwanted` jobs of those that any worker could take. A deque can be read only by emptying it, so
    /// the rest of each go to the injector. The deques of guests are left alone, since the injector may have no thread
    /// to serve it.
    fn sift(&self, unwanted: fn(&JobRef) -> bool) -> Vec<JobRef> {
        let mut removed = Vec::new();
        for priority in PRIORITIES {
            removed.extend(self.deferred[priority].remove_all(|it| unwanted(&it.job)).into_iter().map(|it| it.job));
            let injector = &self.injectors[priority];
            let mut jobs: Vec<_> = (0..injector.len()).map_while(|_| steal_with(|| injector.steal())).collect();
            for stealer in self.workers.iter().map(|it| &it.stealers[priority]) {
                jobs.extend((0..stealer.len()).map_while(|_| steal_with(|| stealer.steal())));
            }
            for job in jobs {
                if unwanted(&job) { removed.push(job) } else { self.inject(job, priority) }
            }
        }
        removed
    }

    /// Takes out the cancelled jobs, pinned ones too.
    pub(super) fn take_cancelled(&self) -> Vec<JobRef> {
        let (guests, mut cancelled) = (self.guests().clone(), self.main.remove_all(JobRef::settle_if_cancelled));
        for thread in self.workers.iter().chain(&guests).filter(|thread| !thread.pinned.is_empty()) {
            cancelled.extend(thread.pinned.remove_all(JobRef::settle_if_cancelled));
            // It may be a guest that has only these jobs left to wait for.
            thread.mailbox.unpark();
        }
        cancelled.extend(self.sift(JobRef::settle_if_cancelled));
        cancelled
    }

    /// Lists a guest that has come, or takes one that is leaving off the list.
    pub(super) fn list_guest(&self, guest: &Arc<WorkerShared>, has_come: bool) {
        let mut guests = self.guests.write().ignore_poison();
        guests.retain(|other| !Arc::ptr_eq(other, guest));
        guests.extend(has_come.then(|| Arc::clone(guest)));
        guests.sort_by_key(|guest| guest.role);
        for (index, guest) in guests.iter().enumerate() {
            guest.serves_main.store(index == 0 && guest.role != Role::Guest(GuestKind::Apart), Relaxed);
        }
        if let Some(first) = guests.first() {
            first.mailbox.alert();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    impl SharedQueues {
        pub(in crate::runtime) fn with_workers<const N: usize>() -> ([WorkerParts; N], Arc<SharedQueues>) {
            let parts = std::array::from_fn(|index| WorkerParts::new(Role::Pool(index), false));
            let shared = SharedQueues::new(&parts, &Config { max_stacks: Some(1), ..Config::default() });
            (parts, shared)
        }
    }

    #[test]
    fn a_job_that_is_queued_during_the_check_keeps_priorities_in_use() {
        let (queues, looks) = (SharedQueues::default(), Cell::new(0));
        queues.note_priority_use();
        queues.forget_priorities_unless(|| {
            if looks.replace(looks.get() + 1) == 1 {
                queues.note_priority_use();
            }
            false
        });
        assert!(queues.uses_priorities());
        queues.forget_priorities_unless(|| false);
        assert!(!queues.uses_priorities());
    }

    #[test]
    fn a_job_that_is_pinned_to_a_guest_apart_keeps_priorities_in_use() {
        let (queues, guest) = (SharedQueues::default(), WorkerParts::new(Role::Guest(GuestKind::Apart), false).shared);
        queues.list_guest(&guest, true);
        queues.pin(Some(&guest), JobRef::dummy(0).0, Priority::High);
        queues.forget_unused_priorities();
        assert!(queues.uses_priorities() && !guest.serves_main.load(Relaxed));
    }
}
