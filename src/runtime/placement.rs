//! Spreading long-lived tasks over the workers, since they cannot move once they have started.
//!
//! A job is expected to become a resident unless its kind has proved short (see `load`). Such a job should start on a
//! worker that has the least *load*: the fewest residents of that kind and, among equals, the fewest in all. A worker
//! with no residents starts any job, and loads within a sixteenth count as equal. Any other worker that takes the job
//! *defers* it to a shared queue and wakes one that has less. The job is kept for 200 ms for a worker that is idle, and
//! for 2 ms for one that is busy. A busy worker looks no different from one that the system has preempted, so a job of
//! a batch is kept for 12 ms if that worker has less than half of another's share.
//!
//! A semaphore serves its queue in order, so neighbours in that queue run at the same time and need different workers.
//! For a kind that queues like that, the workers take turns in a fixed order (see [`Load`]), and while there is a
//! backlog a busy one is waited for much longer, since the job would only wait anyway. A worker whose last such job has
//! got its permit and parked expects that job back, and briefly starts no other: the next permit would be stuck behind
//! the first.
//!
//! A resident may keep up to two children of another kind on its own worker, whatever the load, if the other workers
//! have enough to do or it is not the only one of its kind there. They are probably its *partners*, and a hand-off
//! within one thread needs no wake.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::load::{Deferred, Habit, SLOW, STUCK, Slot};
use super::queues::{JobRef, Kind};
use super::{shared_queues::SharedQueues, workers::WorkerShared};
use crate::base::tuning::{
    LONG_PATIENCE, MOST_QUEUED_IN_TURNS, PARTNERS, PATIENCE, SYSTEM_SLICES, TOLERANCE, WAKE_BRANCHES,
};
use crate::base::{PRIORITIES, Priority};

/// What placement knows of the job that a fiber is running.
#[derive(Default)]
pub(super) struct Tenure {
    pub(super) kind: Cell<Option<Kind>>,
    /// Where it is counted, once it is a resident.
    pub(super) slot: Cell<Option<Slot>>,
}

/// A worker's load for one kind of job. The fields are compared in this order.
#[derive(Clone, Copy)]
struct Load {
    /// Both zero, except for a kind that queues.
    queued_and_turn: (u32, u64),
    of_kind: u32,
    total: u32,
}

impl Load {
    /// The load as the worker itself sees it, between two jobs.
    fn own(worker: &WorkerShared, (slot, habit): (Slot, Habit)) -> Load {
        let residents = &worker.residents;
        let queued = if habit == Habit::Queues { residents.queued.load(Relaxed) } else { 0 };
        let turn = if (1..=MOST_QUEUED_IN_TURNS).contains(&queued) { residents.turn.load(Relaxed) } else { 0 };
        let (of_kind, total) = (residents.of_kind(slot).load(Relaxed), residents.total.load(Relaxed));
        Load { queued_and_turn: (queued, turn), of_kind, total }
    }

    /// The load as others see it, which includes a running task. It is never less than the worker's own view, so two
    /// workers cannot each leave a job for the other.
    fn of(worker: &WorkerShared, kind: (Slot, Habit)) -> Load {
        let (load, counters) = (Load::own(worker, kind), &worker.counters);
        let tasks = counters.fibers.get().saturating_sub(counters.parked_mid_computation.get());
        Load { total: load.total.max(tasks as u32), ..load }
    }

    /// Whether this load is clearly more than that of `other`.
    fn exceeds(self, other: &WorkerShared, kind: (Slot, Habit)) -> bool {
        let is_clearly_more = |own: u32, other: u32| own - own / TOLERANCE > other;
        let exceeds = |load: Load| match self.of_kind == load.of_kind {
            _ if self.queued_and_turn != load.queued_and_turn => self.queued_and_turn > load.queued_and_turn,
            true => is_clearly_more(self.total, load.total),
            false => is_clearly_more(self.of_kind, load.of_kind),
        };
        // The counts of residents seldom change, so most workers are ruled out without a cache miss.
        exceeds(Load::own(other, kind)) && exceeds(Load::of(other, kind))
    }
}

/// A job that is looking for a worker.
#[derive(Clone, Copy)]
struct Candidate {
    kind: (Slot, Habit),
    priority: Priority,
    /// Jobs that would only join a queue are kept for longer than others, so they have a lane of their own.
    lane: usize,
    /// Roughly how many jobs are behind it.
    backlog: usize,
    /// For how long it has been deferred.
    waited: Duration,
    /// For how long no deferred job has started.
    stalled: Duration,
}

impl Candidate {
    /// Whether it has been left for a busy worker for as long as a job of a batch may be.
    fn is_overdue(self) -> bool {
        if self.kind.1 == Habit::Queues { self.stalled >= LONG_PATIENCE } else { self.waited >= SYSTEM_SLICES }
    }
}

/// One worker's part in the policy.
pub(super) struct Placement {
    own: Arc<WorkerShared>,
    shared: Arc<SharedQueues>,
    /// The kind of the last job that was placed by load. If a job of that kind ends here, the table learns of it.
    watched: Cell<Option<Kind>>,
    /// The last task to wait for the first time had its child started before the ready fibers.
    pub(super) has_started_partner: Cell<bool>,
    /// The kinds of the task that has last been spawned here, and of its spawner.
    pub(super) last_spawn: Cell<Option<(Kind, Kind)>>,
    /// When this worker first kept itself free for a task that holds a permit, since a resident last ended here.
    expecting_since: Cell<Option<Instant>>,
}

/// Choosing where a job starts.
impl Placement {
    pub(super) fn new(own: Arc<WorkerShared>, shared: Arc<SharedQueues>) -> Placement {
        let (watched, has_started_partner, last_spawn, expecting_since) = Default::default();
        Placement { own, shared, watched, has_started_partner, last_spawn, expecting_since }
    }

    /// Gives back a job that this worker has just taken, unless it defers it. `is_own` says that it was in its deque.
    #[inline(always)]
    pub(super) fn admit(&self, job: JobRef, priority: Priority, is_own: bool) -> Option<JobRef> {
        if self.own.residents.total.load(Relaxed) == 0 { Some(job) } else { self.admit_by_load(job, priority, is_own) }
    }

    #[inline(never)]
    fn admit_by_load(&self, job: JobRef, priority: Priority, is_own: bool) -> Option<JobRef> {
        let (own, shared) = (&*self.own, &*self.shared);
        let kind @ (_, habit) = shared.habits.find(job.kind());
        if habit == Habit::Short {
            return Some(job);
        }
        self.watched.set(Some(job.kind()));
        let others_have_work = || shared.sleepers.idle() == 0 || shared.has_stealable(priority);
        let spawn = self.last_spawn.get().filter(|&(child, parent)| is_own && child == job.kind() && child != parent);
        let parents = spawn.map_or(0, |(_, parent)| Load::own(own, shared.habits.find(parent)).of_kind);
        let is_partner = Load::own(own, kind).of_kind < PARTNERS * parents && (parents > 1 || others_have_work());
        if is_partner {
            return Some(job);
        }
        let (deferred, lane, now) = (&shared.deferred[priority], usize::from(habit == Habit::Queues), Instant::now());
        let behind = || deferred.len() + shared.injectors[priority].len() + own.stealers[priority].len();
        let backlog = if matches!(habit, Habit::Waits | Habit::Queues) { behind() } else { 0 };
        let candidate = Candidate { kind, priority, lane, backlog, waited: Duration::ZERO, stalled: Duration::ZERO };
        if self.may_start(candidate, now) {
            self.end_turn(habit);
            return Some(job);
        }
        deferred.with_lanes(|lanes| {
            lanes[lane].push_back(Deferred { job, deferred_at: now, first_since: now, backlog: 0 });
            lanes[lane][0].backlog = lanes[lane][0].backlog.max(lanes[lane].len());
        });
        shared.note_queued(priority);
        if deferred.len() > shared.workers.len() || !self.wake_takers(candidate, false) {
            shared.sleepers.notify(|| ());
        }
        None
    }

    /// Takes the oldest deferred job of a lane, if it may start here.
    #[inline(never)]
    pub(super) fn take_deferred(&self, priority: Priority, now: Instant) -> Option<JobRef> {
        self.note_responsive();
        self.oldest(priority, now).find_map(|candidate| self.take(candidate, now))
    }

    fn take(&self, candidate: Candidate, now: Instant) -> Option<JobRef> {
        let load = Load::own(&self.own, candidate.kind);
        let pop = || {
            self.shared.deferred[candidate.priority].find_in(candidate.lane, |lane| {
                let Deferred { job, backlog, .. } = lane.pop_front()?;
                if let Some(next) = lane.front_mut() {
                    (next.first_since, next.backlog) = (now.max(next.deferred_at), backlog);
                }
                Some(job)
            })
        };
        let job = self.may_start(candidate, now).then(pop).flatten();
        job.as_ref().inspect(|_| self.end_turn(candidate.kind.1));
        // This worker's last job may have been the one that the others were waiting for.
        self.wake_takers(candidate, job.is_some());
        self.watched.set(Some(job.as_ref()?.kind()));
        // The next job is not kept in vain for the workers that should have taken this one.
        let lag = if candidate.is_overdue() { STUCK } else { SLOW };
        for other in self.others().filter(|it| candidate.waited >= PATIENCE && load.exceeds(it, candidate.kind)) {
            other.residents.lag.fetch_max(lag, Relaxed);
        }
        job
    }

    /// Whether [`Placement::take_deferred`] would give a job.
    pub(super) fn may_take_deferred(&self, priority: Priority, now: Instant) -> bool {
        self.oldest(priority, now).any(|job| self.may_start(job, now))
    }

    /// When a worker that goes to sleep must look at the deferred jobs again. `None` if there are none.
    pub(super) fn next_look(&self, now: Instant) -> Option<Instant> {
        let oldest = PRIORITIES.into_iter().flat_map(|priority| self.oldest(priority, now));
        oldest.map(|job| now + if job.waited < PATIENCE { PATIENCE - job.waited } else { PATIENCE }).min()
    }

    /// The first job of each lane.
    fn oldest(&self, priority: Priority, now: Instant) -> impl Iterator<Item = Candidate> {
        (0..2).filter_map(move |lane| {
            self.shared.deferred[priority].find_in(lane, |jobs| {
                let &Deferred { ref job, deferred_at, first_since, backlog } = jobs.front()?;
                let (waited, stalled) = (now - deferred_at, now - first_since);
                Some(Candidate { kind: self.shared.habits.find(job.kind()), priority, lane, backlog, waited, stalled })
            })
        })
    }

    fn may_start(&self, job: Candidate, now: Instant) -> bool {
        let load = Load::own(&self.own, job.kind);
        let is_kept_from_it = load.total > 0 && self.others().any(|other| self.is_awaited(other, job, load));
        // Its one task of this kind is parked outside the queue, so it most likely holds a permit. A busy worker could
        // start the job when its own permit comes free.
        let expects_holder = || {
            (job.kind.1, load.of_kind, load.queued_and_turn.0) == (Habit::Queues, 1, 0)
                && job.priority != Priority::High
                && self.others().any(|other| !other.is_free_for(job.priority))
        };
        if is_kept_from_it || !expects_holder() {
            return !is_kept_from_it;
        }
        self.expecting_since.update(|since| since.or(Some(now)));
        self.expecting_since.get() <= now.checked_sub(PATIENCE)
    }

    /// Whether `other` has less than this worker's `load`, and is still worth waiting for.
    fn is_awaited(&self, other: &WorkerShared, job: Candidate, load: Load) -> bool {
        if !load.exceeds(other, job.kind) {
            return false;
        }
        let (habit, lag, is_urgent) = (job.kind.1, other.residents.lag.load(Relaxed), job.priority == Priority::High);
        if other.is_free_for(job.priority) {
            return lag < SLOW && job.stalled < if is_urgent { PATIENCE } else { LONG_PATIENCE };
        }
        // A job of a mixed kind may well not wait, and a batch of those must not be left to one busy worker.
        let waits_alone = lag < SLOW && habit != Habit::Mixed && job.waited < PATIENCE;
        let is_batch = matches!(habit, Habit::Waits | Habit::Queues) && job.backlog > self.shared.workers.len();
        let theirs = Load::own(other, job.kind);
        let is_far_behind = theirs.queued_and_turn < load.queued_and_turn
            || (habit == Habit::Waits && load.of_kind > 2 * (theirs.of_kind + 1));
        !is_urgent && (waits_alone || (lag < STUCK && is_batch && is_far_behind && !job.is_overdue()))
    }

    /// Wakes an idle worker for each deferred job, of those that have less load than this one or will have once it
    /// `has_taken` a job. Says whether there was any.
    fn wake_takers(&self, job: Candidate, has_taken: bool) -> bool {
        let mut load = Load::own(&self.own, job.kind);
        load.of_kind += u32::from(has_taken) * (1 + load.of_kind / (TOLERANCE - 1));
        let takers = self.others().filter(|other| load.exceeds(other, job.kind) && other.is_free_for(job.priority));
        let wanted = self.shared.deferred[job.priority].len().min(WAKE_BRANCHES);
        takers.take(wanted).inspect(|worker| _ = worker.mailbox.unpark()).count() > 0
    }

    /// For a job that starts here. If its kind queues, this sends the worker to the back of the order.
    fn end_turn(&self, habit: Habit) {
        if habit == Habit::Queues {
            let latest = self.others().map(|other| other.residents.turn.load(Relaxed)).max();
            self.own.residents.turn.store(latest.unwrap_or(0) + 1, Relaxed);
        }
    }

    /// The other workers, beginning with the next, so that each asker reads and wakes different ones first.
    fn others(&self) -> impl Iterator<Item = &WorkerShared> {
        let index = self.shared.index_of(&self.own);
        let (before, after) = self.shared.workers.split_at(index.unwrap_or(0));
        after.iter().skip(usize::from(index.is_some())).chain(before).map(|worker| &**worker)
    }
}

/// Only one thread changes the count, so this needs no read-modify-write.
fn add(count: &AtomicU32, change: i32) {
    count.store(count.load(Relaxed).wrapping_add_signed(change), Relaxed);
}

/// Keeping the counts and the habits up to date.
impl Placement {
    /// Shows that the worker is looking for jobs again.
    pub(super) fn note_responsive(&self) {
        if self.own.residents.lag.load(Relaxed) != 0 {
            self.own.residents.lag.store(0, Relaxed);
        }
    }

    /// Notes that a job has begun a wait for something other than the end of other tasks or, with a `change` of -1,
    /// ended one.
    #[inline(always)]
    pub(super) fn note_wait(&self, tenure: &Tenure, is_for_permit: bool, change: i32) {
        if is_for_permit || (change > 0 && tenure.slot.get().is_none()) {
            self.learn_from_wait(tenure, is_for_permit, change);
        }
    }

    // Inlined, its locals would be in the frame of every parked task, and push many onto a second page.
    #[inline(never)]
    fn learn_from_wait(&self, tenure: &Tenure, is_for_permit: bool, change: i32) {
        if is_for_permit {
            add(&self.own.residents.queued, change);
        }
        if let (Some(kind), None, 2..) = (tenure.kind.get(), tenure.slot.get(), self.shared.workers.len()) {
            let learn = |habit| if is_for_permit || habit == Habit::Queues { Habit::Queues } else { Habit::Waits };
            let slot = self.shared.habits.update(kind, learn);
            tenure.slot.set(Some(slot));
            self.count_resident(slot, 1);
        }
    }

    fn count_resident(&self, slot: Slot, change: i32) {
        add(self.own.residents.of_kind(slot), change);
        add(&self.own.residents.total, change);
    }

    #[inline(always)]
    pub(super) fn note_end(&self, kind: Option<Kind>, slot: Option<Slot>) {
        if slot.is_some() || kind == self.watched.get() {
            self.learn_from_end(slot);
        }
    }

    #[inline(never)]
    fn learn_from_end(&self, slot: Option<Slot>) {
        if let Some(slot) = slot {
            self.count_resident(slot, -1);
            self.expecting_since.set(None);
        } else if let Some(kind) = self.watched.take() {
            self.shared.habits.update(kind, |habit| match habit {
                Habit::Unknown | Habit::Short => Habit::Short,
                // Such a job has only found a permit free, as it should while the turns work.
                Habit::Queues => Habit::Queues,
                _ => Habit::Mixed,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NORMAL: Priority = Priority::Normal;

    fn two_workers() -> [Placement; 2] {
        let (parts, shared) = SharedQueues::with_workers::<2>();
        parts.map(|parts| Placement::new(parts.shared, Arc::clone(&shared)))
    }

    fn wait(worker: &Placement, job: &JobRef, is_for_permit: bool) {
        worker.note_wait(&Tenure { kind: Some(job.kind()).into(), slot: None.into() }, is_for_permit, 1);
    }

    /// Starts a job of this kind on `worker`, which waits if `waits` and otherwise ends. False if it is deferred.
    fn start(worker: &Placement, kind: usize, waits: bool) -> bool {
        let Some(job) = worker.admit(JobRef::dummy(kind).0, NORMAL, false) else { return false };
        if waits {
            wait(worker, &job, false)
        } else {
            worker.note_end(Some(job.kind()), None)
        }
        true
    }

    fn defer(worker: &Placement, lane: usize, backlog: usize, at: Instant) {
        let job = |_| Deferred { job: JobRef::dummy(0).0, deferred_at: at, first_since: at, backlog };
        worker.shared.deferred[NORMAL].with_lanes(|lanes| lanes[lane].extend((0..backlog).map(job)));
    }

    #[test]
    fn a_job_that_may_wait_is_left_for_the_worker_with_fewer_residents() {
        let [first, second] = two_workers();
        assert!(start(&first, 0, true) && !start(&first, 0, true));
        let at = first.shared.deferred[NORMAL].with_lanes(|lanes| lanes[0][0].deferred_at);
        assert!(!first.may_take_deferred(NORMAL, at + LONG_PATIENCE / 2));
        assert!(first.may_take_deferred(NORMAL, at + LONG_PATIENCE), "an idle worker is not waited for without end");
        assert!(second.take_deferred(NORMAL, at).is_some());
    }

    #[test]
    fn residents_of_its_own_kind_count_before_the_rest() {
        let [first, second] = two_workers();
        assert!(start(&first, 0, true) && start(&second, 1, true));
        assert!(!start(&first, 0, true));
        assert!(start(&first, 1, true));
    }

    #[test]
    fn a_kind_that_has_proved_short_starts_anywhere() {
        let [first, second] = two_workers();
        assert!(start(&first, 0, true) && !start(&first, 1, false));
        second.note_end(Some(second.take_deferred(NORMAL, Instant::now()).unwrap().kind()), None);
        assert!(start(&first, 1, false));
    }

    #[test]
    fn a_batch_is_left_for_longer_for_a_busy_worker_that_is_far_behind() {
        let ([first, second], start) = (two_workers(), Instant::now());
        second.own.mailbox.set_idle(false);
        wait(&first, &JobRef::dummy(0).0, false);
        defer(&first, 0, 9, start);
        let started_by =
            |now| std::iter::from_fn(|| first.take_deferred(NORMAL, now)).map(|job| wait(&first, &job, false)).count();
        assert_eq!([Duration::ZERO, PATIENCE, SYSTEM_SLICES].map(|time| started_by(start + time)), [0, 2, 7]);
    }

    #[test]
    fn a_batch_that_would_only_queue_is_left_for_a_busy_worker_for_longer_still() {
        let ([first, second], start) = (two_workers(), Instant::now());
        second.own.mailbox.set_idle(false);
        (0..2).for_each(|_| wait(&first, &JobRef::dummy(0).0, true));
        defer(&first, 1, 5, start);
        let starts_after = |time| first.take_deferred(NORMAL, start + time).is_some();
        assert_eq!([SYSTEM_SLICES, LONG_PATIENCE].map(starts_after), [false, true]);
    }

    #[test]
    fn a_job_that_finds_a_permit_free_does_not_end_the_turns() {
        let ([first, second], start) = (two_workers(), Instant::now());
        (0..2).for_each(|_| wait(&first, &JobRef::dummy(0).0, true));
        defer(&first, 1, 5, start);
        second.note_end(Some(second.take_deferred(NORMAL, start).unwrap().kind()), None);
        second.own.mailbox.set_idle(false);
        assert!(first.take_deferred(NORMAL, start + SYSTEM_SLICES).is_none());
    }

    #[test]
    fn a_worker_whose_task_holds_a_permit_briefly_starts_no_other_of_its_kind() {
        let ([first, second], start) = (two_workers(), Instant::now());
        for worker in [&first, &second] {
            wait(worker, &JobRef::dummy(0).0, true);
            worker.note_wait(&Tenure::default(), true, -1);
        }
        second.own.mailbox.set_idle(false);
        defer(&first, 1, 1, start);
        let may_start_after = |time| first.may_take_deferred(NORMAL, start + time);
        assert_eq!([Duration::ZERO, PATIENCE / 2, PATIENCE].map(may_start_after), [false, false, true]);
    }

    #[test]
    fn a_high_job_is_left_for_an_idle_worker_only_briefly() {
        let [first, _idle] = two_workers();
        wait(&first, &JobRef::dummy(0).0, false);
        assert!(first.admit(JobRef::dummy(0).0, Priority::High, false).is_none());
        let at = first.shared.deferred[Priority::High].with_lanes(|lanes| lanes[0][0].deferred_at);
        assert_eq!([at, at + PATIENCE].map(|now| first.may_take_deferred(Priority::High, now)), [false, true]);
    }

    #[test]
    fn a_resident_keeps_two_children_as_partners_and_no_more() {
        let [first, second] = two_workers();
        second.own.mailbox.set_idle(false);
        let (parent, child) = (JobRef::dummy(0).0, || JobRef::dummy(1).0);
        wait(&first, &parent, false);
        first.last_spawn.set(Some((child().kind(), parent.kind())));
        let is_kept = |()| first.admit(child(), NORMAL, true).inspect(|job| wait(&first, job, false)).is_some();
        assert_eq!([(); 3].map(is_kept), [true, true, false]);
    }

    #[test]
    fn workers_take_turns_at_jobs_that_queue() {
        let (workers, now) = (two_workers(), Instant::now());
        workers.iter().for_each(|worker| wait(worker, &JobRef::dummy(0).0, true));
        defer(&workers[0], 1, 4, now);
        let starts = |index: usize| workers[index].take_deferred(NORMAL, now).is_some();
        assert_eq!([0, 0, 1, 1, 0, 0, 1].map(starts), [true, false, true, false, true, false, true]);
    }

    #[test]
    fn a_busy_worker_is_waited_for_only_once() {
        let [first, second] = two_workers();
        second.own.mailbox.set_idle(false);
        assert!(start(&first, 0, true) && !start(&first, 0, true));
        assert!(first.take_deferred(NORMAL, Instant::now() + PATIENCE).is_some());
        assert!(start(&first, 0, true));
    }
}
