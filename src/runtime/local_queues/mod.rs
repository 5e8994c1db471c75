//! One worker's view of all the queues. This file puts jobs in them and says which the worker may start, and `take`
//! finds the next.

mod take;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

pub(super) use take::Source;

use super::queues::{Deque, ForkOwner, Inbox, IsolatedJobs, JobRef, Parent};
use super::workers::{OwnQueues, Role, WorkerShared};
use super::{placement::Placement, shared_queues::SharedQueues};
use crate::base::tuning::{LONGEST_RESERVATION, WAKE_BRANCHES};
use crate::base::{PRIORITIES, PerPriority, Priority};

pub(crate) struct LocalQueues {
    pub(super) own: Arc<WorkerShared>,
    pub(crate) shared: Arc<SharedQueues>,
    pub(super) placement: Placement,
    deques: PerPriority<Deque>,
    forks: ForkOwner,
    /// Its place among the workers of `shared`. A guest has none.
    index: Option<usize>,
    /// Only such a thread keeps what it spawns, steals, and takes from the injector.
    pub(super) has_deque: bool,
    /// The lowest priority of which it starts jobs that others could start too. `None` if it does not share work.
    lowest_shared: Cell<Option<Priority>>,
    /// The only jobs that it may start, while it runs the children of an `isolate`.
    isolated: RefCell<Option<Arc<IsolatedJobs>>>,
    reservation: Reservation,
    /// How many more sleepers it wakes for the jobs that it queues, although others are searching.
    extra_wakes: Cell<usize>,
    search: take::Search,
}

impl LocalQueues {
    pub(super) fn new(own: Arc<WorkerShared>, (deques, forks): OwnQueues, shared: Arc<SharedQueues>) -> LocalQueues {
        let is_beside_pool = matches!(own.role, Role::Guest(_)) && !shared.workers.is_empty();
        let has_deque = !is_beside_pool && !matches!(own.role, Role::Dedicated { .. });
        let (isolated, reservation, extra_wakes, search) = Default::default();
        LocalQueues {
            lowest_shared: Cell::new(has_deque.then_some(Priority::Low)),
            placement: Placement::new(Arc::clone(&own), Arc::clone(&shared)),
            index: shared.index_of(&own),
            isolated,
            reservation,
            extra_wakes,
            search,
            deques,
            forks,
            has_deque,
            own,
            shared,
        }
    }

    pub(crate) fn shares_work(&self) -> bool {
        self.lowest_shared.get().is_some()
    }

    /// Whether this worker may start jobs of this priority that others could start too.
    fn takes_shared(&self, priority: Priority) -> bool {
        self.lowest_shared.get().is_some_and(|lowest| !lowest.outranks(priority))
    }

    /// Queues a job for any worker, this one first.
    #[inline(always)]
    pub(super) fn push(&self, job: JobRef, priority: Priority, parent: Option<Parent>) {
        if !self.has_deque {
            return self.shared.inject(job, priority);
        }
        if self.deques[priority].push_task(job, parent) {
            // If the spawner goes on to compute, it has to find out that a task is waiting.
            self.own.mailbox.attention.request();
        }
        self.note_pushed(priority);
        self.notify_thieves();
    }

    /// Puts a job in this worker's deque, and leaves it to the caller to notify thieves.
    #[inline(always)]
    pub(super) fn push_quietly(&self, job: JobRef, priority: Priority) {
        self.deques[priority].push(job, None);
        self.note_pushed(priority);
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
        if self.shared.has_thieves {
            self.shared.sleepers.notify(|| self.become_victim());
            if self.extra_wakes.get() > 0 {
                self.wake_for(self.deques[Priority::Normal].len());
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

    /// Hands the jobs of a departing guest to those who stay or come.
    pub(super) fn leave(&self) {
        self.note_no_forks();
        for priority in PRIORITIES {
            std::iter::from_fn(|| self.deques[priority].pop_oldest()).for_each(|job| self.shared.inject(job, priority));
        }
        // No task is left that could have a job pinned here, but it may have had two entries.
        self.own_inboxes().flat_map(|inbox| inbox.remove_all(JobRef::is_claimed)).for_each(JobRef::release);
        self.shared.list_guest(&self.own, false);
    }

    /// Has this worker start only these jobs from now on or, with none, any. Gives those that it had before.
    pub(super) fn set_isolated(&self, jobs: Option<Arc<IsolatedJobs>>) -> Option<Arc<IsolatedJobs>> {
        self.end_reservation();
        self.lowest_shared.set((self.has_deque && jobs.is_none()).then_some(Priority::Low));
        self.isolated.replace(jobs)
    }

    #[inline(always)]
    pub(super) fn isolated(&self) -> Option<Arc<IsolatedJobs>> {
        self.isolated.borrow().clone()
    }
}

/// Seeing what is queued.
impl LocalQueues {
    /// The inboxes that only this worker takes from.
    pub(crate) fn own_inboxes(&self) -> impl Iterator<Item = &Inbox> {
        std::iter::once(&self.own.pinned).chain(self.own.serves_main.load(Relaxed).then_some(&self.shared.main))
    }

    /// Tries `find` on each inbox that this worker may take from now.
    #[inline]
    pub(super) fn find_in_inboxes<T>(&self, mut find: impl FnMut(&Inbox) -> Option<T>) -> Option<T> {
        match self.isolated() {
            Some(isolated) => find(&isolated.inbox),
            None => self.own_inboxes().find_map(find),
        }
    }

    #[inline]
    pub(super) fn has_inbox_jobs(&self) -> bool {
        self.find_in_inboxes(|inbox| (!inbox.is_empty()).then_some(())).is_some()
    }

    /// Whether a task of at least the priority `lowest` is queued, which a computation on this worker may be holding
    /// up.
    #[inline]
    pub(super) fn has_waiting_tasks(&self, lowest: Priority) -> bool {
        let has_task = |it: Priority| self.deques[it].may_have_task() || self.shared.has_unowned(it);
        self.shared.priorities().any(|it| !lowest.outranks(it) && self.takes_shared(it) && has_task(it))
            || (self.shared.uses_priorities() && self.shares_work() && self.shared.may_have_high_job.load(Relaxed))
    }

    pub(super) fn has_own_jobs(&self) -> bool {
        self.shared.priorities().any(|priority| !self.deques[priority].is_empty())
    }

    /// Whether the newest job of this worker's deque may be a task that one of the kind `spawner` has spawned.
    pub(super) fn may_have_partner(&self, spawner: &super::placement::Tenure) -> bool {
        let is_partner = |(child, parent)| Some(parent) == spawner.kind.get() && child != parent;
        self.deques[Priority::Normal].may_have_task() && self.placement.last_spawn.get().is_some_and(is_partner)
    }

    /// Whether a `Normal` job that was pushed now would surely be the next to be taken.
    #[inline(always)]
    pub(super) fn newest_goes_next(&self) -> bool {
        !self.shared.uses_priorities() && self.own.pinned.is_empty() && self.isolated.borrow().is_none()
    }

    /// The highest priority of which this worker may have a job without stealing.
    pub(super) fn top_priority(&self) -> Option<Priority> {
        self.shared.priorities().find(|&priority| self.has_near(priority) || self.has_deferred(priority))
    }

    /// Whether there is a job of this priority in this worker's own queues or in the injector.
    pub(super) fn has_near(&self, priority: Priority) -> bool {
        let has_shared = || !(self.deques[priority].is_empty() && self.shared.injectors[priority].is_empty());
        let is_pinned = self.find_in_inboxes(|inbox| (inbox.count(priority) > 0).then_some(())).is_some();
        is_pinned || (self.takes_shared(priority) && has_shared())
    }

    pub(super) fn has_deferred(&self, priority: Priority) -> bool {
        self.takes_shared(priority) && !self.shared.deferred[priority].is_empty()
    }

    /// Whether there is a job that this worker would start now, given a stack.
    pub(super) fn can_start_job(&self) -> bool {
        let can_steal =
            |it| self.takes_shared(it) && self.any_other(usize::MAX, |other| !other.stealers[it].is_empty());
        let may_take_deferred = |it| self.has_deferred(it) && self.placement.may_take_deferred(it, Instant::now());
        self.shared.priorities().any(|it| self.has_near(it) || can_steal(it) || may_take_deferred(it))
    }

    /// For a worker that is going idle, and now and then for a busy one.
    pub(super) fn do_upkeep(&self) {
        self.placement.note_responsive();
        if self.shared.uses_priorities() {
            self.drop_claimed_jobs();
            self.shared.forget_unused_priorities();
        }
    }
}

/// Keeps a worker free for a `High` task that is about to resume on it.
///
/// A job that starts on a worker may hold it for long, and the parked task cannot move. So while a `High` task waits
/// for other tasks or for a blocking call, its worker is *reserved*: it leaves jobs of a lower priority to the others.
/// So is a worker on which tasks are piling up behind initialisers that run elsewhere. Those jobs may be what the tasks
/// are waiting for, so the last worker to run out of other things to do ends its reservation.
#[derive(Default)]
struct Reservation {
    end: Cell<Option<Instant>>,
    /// How many waits share it.
    waits: Cell<u32>,
    /// How many reservations this worker has had, which tells a wait whether its own has ended already.
    serial: Cell<u64>,
}

impl LocalQueues {
    /// Reserves this worker until the result is dropped, unless it is the only one.
    #[cold]
    pub(super) fn reserve(&self, now: Instant) -> Option<impl Sized + '_> {
        let Reservation { end, waits, serial } = &self.reservation;
        let own_serial =
            self.index.filter(|_| self.shares_work() && self.shared.workers.len() > 1).map(|_| serial.get())?;
        if end.replace(Some(now + LONGEST_RESERVATION)).is_none() {
            self.shared.reserved.fetch_add(1, Relaxed);
            self.own.is_reserved.store(true, Relaxed);
        }
        waits.update(|count| count + 1);
        self.lowest_shared.set(Some(Priority::High));
        Some(crate::base::Defer(move || {
            if own_serial == serial.get() && waits.replace(waits.get() - 1) == 1 {
                self.end_reservation();
            }
        }))
    }

    pub(super) fn end_reservation(&self) {
        if self.reservation.end.take().is_some() {
            self.reservation.waits.set(0);
            self.reservation.serial.update(|serial| serial + 1);
            self.own.is_reserved.store(false, Relaxed);
            self.shared.reserved.fetch_sub(1, Relaxed);
            self.lowest_shared.set(Some(Priority::Low));
        }
    }

    /// Gives the end of the reservation, unless it is over. It is if its time is up, or if this worker `is_idle` and
    /// every other is idle and reserved too.
    pub(super) fn reserved_until(&self, now: Instant, is_idle: bool) -> Option<Instant> {
        let end = self.reservation.end.get()?;
        // This worker has just shown itself as both, so of two workers that ask at once, one sees the other.
        std::sync::atomic::fence(SeqCst);
        let stands_by =
            |it: &WorkerShared| it.is_reserved.load(Relaxed) && it.mailbox.is_idle() && !it.mailbox.has_mail();
        if now >= end || (is_idle && self.shared.workers.iter().all(|it| Arc::ptr_eq(it, &self.own) || stands_by(it))) {
            self.end_reservation();
        }
        self.reservation.end.get()
    }
}

/// Searching and sleeping: see `idle`.
impl LocalQueues {
    /// For a searcher that has found something to do. If it `was_needed`, having been woken and found a job, more
    /// workers probably are: it wakes a few, for the jobs that it sees now or queues soon.
    pub(super) fn stop_search(&self, was_needed: bool) {
        self.extra_wakes.set(if was_needed && self.shared.sleepers.sleeping() > 0 { WAKE_BRANCHES } else { 0 });
        if self.extra_wakes.get() > 0 {
            self.wake_for(self.count_jobs_for_others(WAKE_BRANCHES));
        }
        self.shared.sleepers.stop_search(|| self.may_have_work_for_others());
        // Whoever queued a task while this worker was idle has left it to this one.
        if self.has_waiting_tasks(Priority::Low) {
            self.own.mailbox.attention.request();
        }
    }

    /// Puts a searching worker to sleep until it is woken or `deadline` passes, unless it has work or `has_other_work`.
    pub(super) fn sleep(&self, now: Instant, deadline: Option<Instant>, has_other_work: impl Fn() -> bool) {
        self.search.batch_size.set(1);
        self.forget_empty_victims();
        let (next_look, load) = (self.placement.next_look(now), self.own.residents.total.load(Relaxed));
        self.shared.sleepers.sleep(&self.own.mailbox, load, deadline.into_iter().chain(next_look).min(), || {
            has_other_work()
                || self.can_start_job()
                || self.new_posting().is_some()
                || (next_look.is_none() && self.shared.has_deferred_jobs())
                || self.obtain_forks()
        });
    }
}
