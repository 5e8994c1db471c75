//! One worker's view of all the queues. This file puts jobs in them and says what is there, `take` finds the next job,
//! and `steal` reaches into the other workers.

mod steal;
mod take;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

pub(in crate::runtime) use take::Source;

use super::habits::Habit;
use super::handle::{QueueOwner, steal_with};
use super::inbox::Inbox;
use super::placement::{Placement, Viewpoint};
use super::reservation::{Reservation, ReservationShare};
use super::steal_batch::StealBatch;
use super::{ForkList, IsolatedJobs, JobRef, PRIORITIES, Parent, SharedQueues, Tenure};
use crate::base::Id;
use crate::base::tuning::WAKE_BRANCHES;
use crate::context::Priority;
use crate::runtime::idle::Sleepers;

pub(in crate::runtime) struct LocalQueues {
    own: QueueOwner,
    shared: Arc<SharedQueues>,
    /// Its place among the workers of `shared`. A guest has none.
    index: Option<usize>,
    /// The lowest priority of which it starts jobs that others could start too. `None` if it does not share work.
    lowest_shared: Cell<Option<Priority>>,
    /// Whether what it spawns goes to its own deque.
    has_deque: bool,
    /// The only jobs that it may start, while it runs the children of an `isolate`.
    isolated: RefCell<Option<Arc<IsolatedJobs>>>,
    is_isolated: Cell<bool>,
    /// Whether anybody else could steal from it.
    has_thieves: bool,
    /// Under a limit on stacks, only the order of spawning may let every task finish, and batches disturb it.
    may_take_batches: bool,
    placement: Placement,
    reservation: Reservation,
    batch: StealBatch,
    /// How many more sleepers it wakes for the jobs that it queues, although others are searching.
    extra_wakes: Cell<usize>,
    lone_tasks: Cell<steal::LoneTasks>,
    /// The serial of the last posting that it has seen on the board, and since when. That of the last that it has run.
    posting_seen: Cell<Option<(usize, Instant)>>,
    posting_run: Cell<usize>,
    /// The worker that the next search begins with.
    next_victim: Cell<usize>,
    random: Cell<u32>,
}

impl LocalQueues {
    /// Only a thread that `shares_work` uses its deque, steals, and takes from the injector.
    pub(in crate::runtime) fn new(
        own: QueueOwner,
        shared: Arc<SharedQueues>,
        shares_work: bool,
        may_take_batches: bool,
    ) -> Self {
        let index = shared.workers.iter().position(|worker| Arc::ptr_eq(worker, &own.handle));
        LocalQueues {
            lowest_shared: Cell::new(shares_work.then_some(Priority::Low)),
            has_deque: shares_work,
            isolated: RefCell::new(None),
            is_isolated: Cell::new(false),
            has_thieves: shared.workers.len() != 1,
            may_take_batches,
            placement: Placement::default(),
            reservation: Reservation::default(),
            batch: StealBatch::new(),
            extra_wakes: Cell::new(0),
            lone_tasks: Cell::new(steal::LoneTasks::Leave),
            posting_seen: Cell::new(None),
            posting_run: Cell::new(0),
            next_victim: Cell::new(index.unwrap_or(0)),
            // An address is a seed that differs from worker to worker.
            random: Cell::new((Arc::as_ptr(&own.handle).addr() >> 4) as u32),
            index,
            own,
            shared,
        }
    }

    /// For a simulation, which would not be repeatable if its forks were queued whenever a thief might want them.
    pub(in crate::runtime) fn without_thieves_if(self, is_simulated: bool) -> Self {
        LocalQueues { has_thieves: self.has_thieves && !is_simulated, ..self }
    }

    #[inline(always)]
    pub(in crate::runtime) fn shares_work(&self) -> bool {
        self.lowest_shared.get().is_some()
    }

    /// Whether this worker may start jobs of this priority that others could start too.
    #[inline(always)]
    pub(in crate::runtime) fn takes_shared(&self, priority: Priority) -> bool {
        self.lowest_shared.get().is_some_and(|lowest| !lowest.outranks(priority))
    }

    #[inline(always)]
    pub(in crate::runtime) fn shared(&self) -> &SharedQueues {
        &self.shared
    }

    #[inline(always)]
    fn view(&self) -> Viewpoint<'_> {
        (&self.own.handle, &self.shared)
    }

    /// A number below `bound`, or 0.
    pub(super) fn random(&self, bound: usize) -> usize {
        self.random.set(self.random.get().wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
        ((u64::from(self.random.get()) * bound as u64) >> 32) as usize
    }
}

/// Putting jobs in.
impl LocalQueues {
    /// The list for this thread's `join`s. Null if it has no deque for their forks to go to.
    pub(in crate::runtime) fn fork_list(&self) -> *const ForkList {
        if self.has_deque { &**self.own.forks.list() } else { std::ptr::null() }
    }

    /// Queues a job for any worker, this one first.
    #[inline(always)]
    pub(in crate::runtime) fn push(&self, job: JobRef, priority: Priority, parent: Option<Parent>) {
        if self.has_deque {
            let kind = job.kind();
            if self.own.deques[priority].push_task(job, parent) {
                // If the spawner goes on to compute, it has to find out that a task is waiting.
                self.own.handle.mailbox.attention().request();
                self.note_lone_task(self.shared.habits.find(kind).1 == Habit::Waits);
            }
            self.note_pushed(priority);
            self.notify_thieves();
        } else {
            self.shared.inject(job, priority);
        }
    }

    /// Puts a job in this worker's deque, and leaves it to the caller to notify thieves.
    #[inline(always)]
    pub(in crate::runtime) fn push_quietly(&self, job: JobRef, priority: Priority) {
        self.own.deques[priority].push(job, None);
        self.note_lone_task(false);
        self.note_pushed(priority);
    }

    #[inline(always)]
    fn note_lone_task(&self, is_there: bool) {
        if self.own.handle.has_lone_task.load(Relaxed) != is_there {
            self.own.handle.has_lone_task.store(is_there, Relaxed);
        }
    }

    #[inline(always)]
    fn note_pushed(&self, priority: Priority) {
        // `note_queued` sends other workers looking for a `High` job at once, and they look only at victims.
        if priority == Priority::High {
            self.become_victim();
        }
        self.shared.note_queued(priority);
    }

    #[inline(always)]
    fn notify_thieves(&self) {
        if self.has_thieves {
            self.shared.sleepers.notify_with(|| self.become_victim());
            if self.extra_wakes.get() > 0 {
                self.wake_for(self.own.deques[Priority::Normal].len());
            }
        }
    }

    /// Wakes a sleeper for each of this many jobs, while it has extra wakes left.
    #[cold]
    fn wake_for(&self, jobs: usize) {
        for _ in 0..jobs.min(self.extra_wakes.get()) {
            self.extra_wakes.set(if self.shared.sleepers.wake_another() { self.extra_wakes.get() - 1 } else { 0 });
        }
    }

    #[inline(always)]
    fn become_victim(&self) {
        if let Some(index) = self.index {
            self.shared.victims.insert(index);
        }
    }

    /// Queues a job that must run on this thread.
    pub(in crate::runtime) fn pin(&self, job: JobRef, priority: Priority) {
        self.shared.pin(&self.own.handle, job, priority);
    }

    /// The identity of the inbox that [`LocalQueues::pin`] uses.
    pub(in crate::runtime) fn inbox_id(&self) -> Id {
        Id::of(&self.own.handle.pinned)
    }

    /// Hands the jobs of a departing guest to those who stay or come.
    pub(in crate::runtime) fn give_up_jobs(&self) {
        for priority in PRIORITIES {
            while let Some(job) = steal_with(|| self.own.handle.stealers[priority].steal()) {
                self.shared.inject(job, priority);
            }
        }
        // No task is left that could have a job pinned here, but it may have had two entries.
        self.own_inboxes().flat_map(|inbox| inbox.remove_all(&JobRef::is_claimed)).for_each(JobRef::release);
    }
}

/// Running the children of an `isolate`, and nothing else.
impl LocalQueues {
    /// Begins an isolation, and gives the jobs of the one around it for [`LocalQueues::end_isolation`].
    pub(in crate::runtime) fn isolate(&self) -> Option<Arc<IsolatedJobs>> {
        self.end_reservation();
        self.set_isolated(Some(Arc::new(IsolatedJobs::new(Arc::clone(&self.own.handle.mailbox)))))
    }

    /// Gives the children that have not started.
    pub(in crate::runtime) fn end_isolation(&self, outer: Option<Arc<IsolatedJobs>>) -> Vec<JobRef> {
        self.set_isolated(outer).expect("the worker is isolated").close()
    }

    fn set_isolated(&self, jobs: Option<Arc<IsolatedJobs>>) -> Option<Arc<IsolatedJobs>> {
        self.is_isolated.set(jobs.is_some());
        self.lowest_shared.set((self.has_deque && jobs.is_none()).then_some(Priority::Low));
        self.isolated.replace(jobs)
    }

    #[inline(always)]
    pub(in crate::runtime) fn isolated(&self) -> Option<Arc<IsolatedJobs>> {
        if self.is_isolated.get() { self.isolated.borrow().clone() } else { None }
    }
}

/// Seeing what is queued.
impl LocalQueues {
    /// The inboxes that only this worker takes from.
    pub(in crate::runtime) fn own_inboxes(&self) -> impl Iterator<Item = &Inbox> {
        let handle = &*self.own.handle;
        std::iter::once(&handle.pinned).chain(handle.serves_main.load(Relaxed).then_some(&self.shared.main))
    }

    /// Tries `find` on each inbox that this worker may take from now.
    #[inline]
    pub(in crate::runtime) fn find_in_inboxes<T>(&self, mut find: impl FnMut(&Inbox) -> Option<T>) -> Option<T> {
        match self.isolated() {
            Some(isolated) => find(&isolated.inbox),
            None => self.own_inboxes().find_map(find),
        }
    }

    #[inline]
    pub(in crate::runtime) fn has_inbox_jobs(&self) -> bool {
        self.find_in_inboxes(|inbox| (!inbox.is_empty()).then_some(())).is_some()
    }

    /// How many jobs of this priority are in those inboxes.
    pub(in crate::runtime) fn count_inbox_jobs(&self, priority: Priority) -> usize {
        match self.isolated() {
            Some(isolated) => isolated.inbox.count(priority),
            None => self.own_inboxes().map(|inbox| inbox.count(priority)).sum(),
        }
    }

    #[inline(always)]
    pub(in crate::runtime) fn has_pinned_jobs(&self) -> bool {
        !self.own.handle.pinned.is_empty()
    }

    /// Whether a task of at least the priority `lowest` is queued, which a computation on this worker may be holding
    /// up.
    #[inline]
    pub(in crate::runtime) fn has_waiting_tasks(&self, lowest: Priority) -> bool {
        let shared = &*self.shared;
        let has_task = |&priority: &Priority| {
            let is_shared = || !(shared.injectors[priority].is_empty() && shared.deferred[priority].is_empty());
            !lowest.outranks(priority) && self.takes_shared(priority) && (self.may_have_task(priority) || is_shared())
        };
        shared.priorities().iter().any(has_task) || self.may_steal_high_job()
    }

    pub(in crate::runtime) fn has_own_jobs(&self) -> bool {
        self.shared.priorities().iter().any(|&priority| !self.own.deques[priority].is_empty())
    }

    /// Whether the newest job of this worker's deque may be a task of another kind that `spawner` has spawned.
    #[inline(always)]
    pub(in crate::runtime) fn may_have_partner(&self, spawner: &Tenure) -> bool {
        self.may_have_task(Priority::Normal) && self.placement.has_spawned_last(spawner)
    }

    pub(super) fn may_have_task(&self, priority: Priority) -> bool {
        self.own.deques[priority].may_have_task()
    }

    fn may_steal_high_job(&self) -> bool {
        self.uses_priorities() && self.shares_work() && self.shared.may_have_high_job.load(Relaxed)
    }

    /// Whether a `Normal` job has come from another thread, for this worker or for any.
    pub(in crate::runtime) fn has_incoming_jobs(&self) -> bool {
        let shared = &*self.shared;
        !(shared.injectors[Priority::Normal].is_empty() && shared.deferred[Priority::Normal].is_empty())
            || self.has_inbox_jobs()
    }

    #[inline(always)]
    pub(in crate::runtime) fn uses_priorities(&self) -> bool {
        self.shared.uses_priorities()
    }

    /// Whether a `Normal` job that was pushed now would surely be the next to be taken.
    #[inline(always)]
    pub(in crate::runtime) fn newest_goes_next(&self) -> bool {
        !self.uses_priorities() && !self.has_pinned_jobs() && !self.is_isolated.get()
    }

    /// The highest priority of which this worker may have a job without stealing.
    pub(in crate::runtime) fn top_priority(&self) -> Option<Priority> {
        self.shared
            .priorities()
            .iter()
            .copied()
            .find(|&priority| self.has_near(priority) || self.has_deferred(priority))
    }

    /// Whether there is a job of this priority in this worker's own queues or in the injector.
    pub(super) fn has_near(&self, priority: Priority) -> bool {
        let has_shared = || !(self.own.deques[priority].is_empty() && self.shared.injectors[priority].is_empty());
        self.count_inbox_jobs(priority) > 0 || (self.takes_shared(priority) && has_shared())
    }

    fn has_deferred(&self, priority: Priority) -> bool {
        self.takes_shared(priority) && !self.shared.deferred[priority].is_empty()
    }

    /// Whether there is a job that this worker would start now, given a stack.
    pub(in crate::runtime) fn can_start_job(&self) -> bool {
        let is_elsewhere =
            |priority| self.can_steal(priority) || self.placement.may_take_deferred(self.view(), priority);
        self.shared.priorities().iter().any(|&it| self.has_near(it) || (self.takes_shared(it) && is_elsewhere(it)))
    }

    /// As [`LocalQueues::can_start_job`], but a job that is being kept for another worker counts too.
    pub(in crate::runtime) fn sees_jobs(&self) -> bool {
        self.can_start_job() || PRIORITIES.into_iter().any(|priority| self.has_deferred(priority))
    }
}

/// Telling `placement` what this worker's jobs do.
impl LocalQueues {
    /// Notes a wait for something other than the job's children.
    #[inline(always)]
    pub(in crate::runtime) fn note_long_wait(&self, tenure: &Tenure, is_for_permit: bool) {
        self.placement.note_wait(self.view(), tenure, is_for_permit);
    }

    #[inline(always)]
    pub(in crate::runtime) fn note_spawn(&self, job: &JobRef, spawner: &Tenure) {
        self.placement.note_spawn(job, spawner);
    }

    pub(in crate::runtime) fn note_left_queue(&self) {
        self.own.handle.residents.add_queued(-1);
    }

    #[inline(always)]
    pub(in crate::runtime) fn note_job_ended(&self, tenure: Tenure) {
        self.placement.note_end(self.view(), tenure);
    }

    /// For a worker that is going idle, and now and then for a busy one.
    pub(in crate::runtime) fn do_upkeep(&self) {
        self.own.handle.residents.note_responsive();
        if self.uses_priorities() {
            self.drop_claimed_jobs();
        }
        self.shared.forget_unused_priorities();
    }
}

/// Keeping this worker free for a `High` task: see `reservation`.
impl LocalQueues {
    #[cold]
    pub(in crate::runtime) fn reserve(&self) -> Option<ReservationShare> {
        let share = self
            .index
            .filter(|_| self.shares_work())
            .and_then(|_| self.reservation.join(self.view(), Instant::now()))?;
        self.lowest_shared.set(Some(Priority::High));
        Some(share)
    }

    #[cold]
    pub(in crate::runtime) fn unreserve(&self, share: ReservationShare) {
        if self.reservation.leave(share) {
            self.end_reservation();
        }
    }

    pub(super) fn end_reservation(&self) {
        self.reservation.cancel(self.view());
        self.lowest_shared.set(self.lowest_shared.get().and(Some(Priority::Low)));
    }

    /// For a worker that is idle.
    pub(in crate::runtime) fn end_reservation_if_last(&self) {
        if self.reservation.end().is_some() && self.reservation.is_last(self.view()) {
            self.end_reservation();
        }
    }

    /// Ends a reservation whose time is up, and gives the end of one that goes on.
    pub(in crate::runtime) fn reserved_until(&self, now: impl FnOnce() -> Instant) -> Option<Instant> {
        if self.reservation.end().is_some_and(|end| now() >= end) {
            self.end_reservation();
        }
        self.reservation.end()
    }
}

/// Searching and sleeping: see `idle::sleepers`.
impl LocalQueues {
    pub(in crate::runtime) fn sleepers(&self) -> &Sleepers {
        &self.shared.sleepers
    }

    /// For a searcher that has found something to do. If it `was_needed`, having been woken and found a job, more
    /// workers probably are: it wakes a few, for the jobs that it sees now or queues soon.
    pub(in crate::runtime) fn stop_search(&self, was_needed: bool) {
        self.extra_wakes.set(if was_needed && self.shared.sleepers.sleeping() > 0 { WAKE_BRANCHES } else { 0 });
        if self.extra_wakes.get() > 0 {
            self.wake_for(self.count_jobs_for_others(WAKE_BRANCHES));
        }
        self.shared.sleepers.stop_search(|| self.may_have_work_for_others());
        // Whoever queued a task while this worker was idle has left it to this one.
        if self.has_waiting_tasks(Priority::Low) {
            self.own.handle.mailbox.attention().request();
        }
    }

    /// Whether this worker is leaving a queue alone for a moment, and so must not take that for a lack of work.
    pub(in crate::runtime) fn is_pausing(&self, now: Instant) -> bool {
        self.batch.is_pausing(now)
    }

    /// Puts a searching worker to sleep until it is woken or `deadline` passes, unless it has work or `has_other_work`.
    pub(in crate::runtime) fn sleep(
        &self,
        now: Instant,
        deadline: Option<Instant>,
        has_other_work: impl FnOnce() -> bool,
    ) {
        self.batch.reset();
        let (shared, next_look) = (&*self.shared, Placement::next_look(&self.shared, now));
        self.forget_empty_victims();
        self.own.sleep_slot.set_load(self.own.handle.residents.total());

        let deadline = [deadline, next_look].into_iter().flatten().min();
        shared.sleepers.sleep(&self.own.sleep_slot, deadline, || {
            has_other_work()
                || self.can_start_job()
                || self.new_posting().is_some()
                || (next_look.is_none() && shared.has_deferred_jobs())
                || self.obtain_forks()
        });
    }
}
