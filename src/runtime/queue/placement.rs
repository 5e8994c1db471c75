//! Spreading long-lived tasks over the workers, since they cannot move once they have started.
//!
//! A job is expected to become a resident (see `residents`) unless its kind has proved short (see `habits`). Such a job
//! starts only on a worker that has the least *load*: the fewest residents of that kind and, among equals, the fewest
//! in all. Any other worker that takes it *defers* it to a shared queue and wakes one that has less. A worker that is
//! busy is waited for only briefly. It looks no different from one that the system has preempted, so it is waited for
//! somewhat longer before it is left with less than half of another's share of a batch.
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
//!
//! A decision seldom reads every worker's counts. It stops at the first worker that has less, and a worker that has
//! found none trusts that for a while.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::deferred::Lane;
use super::habits::{Habit, Slot};
use super::handle::QueueHandle;
use super::job::Kind;
use super::residents::{Lag, Load, Tenure};
use super::{JobRef, PRIORITIES, SharedQueues};
use crate::base::tuning::{LONG_PATIENCE, PATIENCE, SHORT_STREAK, SYSTEM_SLICES, TINY, TOLERANCE, WAKE_BRANCHES};
use crate::context::Priority;

/// A job that is looking for a worker.
#[derive(Clone, Copy)]
struct Candidate {
    kind: (Slot, Habit),
    priority: Priority,
    lane: Lane,
    /// Roughly how many jobs are behind it.
    backlog: usize,
    /// For how long it has been deferred.
    waited: Duration,
    /// For how long no deferred job has started.
    stalled: Duration,
}

/// One worker's part in the policy.
#[derive(Default)]
pub(super) struct Placement {
    /// The kind of the last job that was placed by load. If a job of that kind ends here, the table learns of it.
    watched: Cell<Option<Kind>>,
    short_streak: Cell<u32>,
    /// With up to this many residents of this kind, and until this time, the worker need not look at the others.
    credit: Cell<Option<(Slot, u32, Instant)>>,
    /// The kinds of the task that has last been spawned here, and of its spawner.
    last_spawn: Cell<Option<(Kind, Kind)>>,
    /// When this worker first kept itself free for a task that holds a permit, since a resident last ended here.
    expecting_since: Cell<Option<Instant>>,
}

/// The worker that is asking, and the queues of its scheduler.
pub(super) type Viewpoint<'a> = (&'a QueueHandle, &'a SharedQueues);

/// Choosing where a job starts.
impl Placement {
    /// Gives back a job that this worker has just taken, unless it defers it. `is_own` says that it was in its deque.
    #[inline(always)]
    pub(super) fn admit(&self, view: Viewpoint<'_>, job: JobRef, priority: Priority, is_own: bool) -> Option<JobRef> {
        if view.0.residents.total() == 0 { Some(job) } else { self.admit_by_load(view, job, priority, is_own) }
    }

    #[inline(never)]
    fn admit_by_load(&self, view: Viewpoint<'_>, job: JobRef, priority: Priority, is_own: bool) -> Option<JobRef> {
        let (own, shared) = view;
        let kind @ (slot, habit) = shared.habits.find(job.kind());
        if habit == Habit::Short {
            return Some(job);
        }
        self.watched.set(Some(job.kind()));

        let count = Load::own(own, kind).of_kind;
        let others_have_work = || shared.sleepers.idle() == 0 || shared.has_stealable(priority);
        let spawn = self.last_spawn.get().filter(|&(child, parent)| is_own && child == job.kind() && child != parent);
        let parents = spawn.map_or(0, |(_, parent)| Load::own(own, shared.habits.find(parent)).of_kind);
        let is_partner = count < 2 * parents && (parents > 1 || others_have_work());
        if is_partner {
            return Some(job);
        }
        let now = Instant::now();
        if self.credit.get().is_some_and(|(credited, most, end)| credited == slot && count <= most && now < end) {
            return Some(job);
        }

        let deferred = &shared.deferred[priority];
        let behind = || deferred.len() + shared.injectors[priority].len() + own.stealers[priority].len();
        let backlog = if matches!(habit, Habit::Waits | Habit::Queues) { behind() } else { 0 };
        let lane = if habit == Habit::Queues { Lane::Queueing } else { Lane::Ordinary };
        let candidate = Candidate { kind, priority, lane, backlog, waited: Duration::ZERO, stalled: Duration::ZERO };
        if self.may_start(view, candidate) {
            match habit {
                Habit::Queues => end_turn(view),
                _ => {
                    let end = now + TINY * shared.workers.len() as u32;
                    self.credit.set(Some((slot, count + count / (2 * TOLERANCE), end)));
                }
            }
            return Some(job);
        }
        deferred.push(lane, job, now);
        shared.note_queued(priority);
        if deferred.len() > shared.workers.len() || !candidate.wake_takers(view, false) {
            shared.sleepers.notify();
        }
        None
    }

    /// Takes the oldest deferred job of a lane, if it may start here.
    #[inline(never)]
    pub(super) fn take_deferred(&self, view: Viewpoint<'_>, priority: Priority, now: Instant) -> Option<JobRef> {
        view.0.residents.note_responsive();
        Candidate::oldest(view.1, priority, now).find_map(|candidate| self.take(view, candidate, now))
    }

    fn take(&self, view @ (own, shared): Viewpoint<'_>, candidate: Candidate, now: Instant) -> Option<JobRef> {
        let load = Load::own(own, candidate.kind);
        let job = self
            .may_start(view, candidate)
            .then(|| shared.deferred[candidate.priority].pop(candidate.lane, now))
            .flatten();
        if job.is_some() && candidate.kind.1 == Habit::Queues {
            end_turn(view);
        } else {
            // This worker's last job may have been the one that the others were waiting for.
            candidate.wake_takers(view, job.is_some());
        }
        self.watched.set(Some(job.as_ref()?.kind()));

        // The next job is not kept in vain for the workers that should have taken this one.
        if candidate.waited >= PATIENCE {
            let lag = if candidate.is_overdue() { Lag::Stuck } else { Lag::Slow };
            others(view).filter(|it| load.exceeds(it, candidate.kind)).for_each(|it| it.residents.raise_lag(lag));
        }
        job
    }

    fn may_start(&self, view: Viewpoint<'_>, job: Candidate) -> bool {
        !job.is_kept_from(view) && !self.expects_holder(view, job)
    }

    /// Whether this worker's one task of the job's kind is parked outside the queue, so that it most likely holds a
    /// permit, while a busy worker could start the job when its own permit comes free.
    fn expects_holder(&self, view @ (own, _): Viewpoint<'_>, job: Candidate) -> bool {
        let is_patient = || {
            let since = self.expecting_since.get().unwrap_or_else(Instant::now);
            self.expecting_since.set(Some(since));
            since.elapsed() < PATIENCE
        };
        let load = Load::own(own, job.kind);
        job.kind.1 == Habit::Queues
            && job.priority != Priority::High
            && (load.of_kind, load.queued_and_turn.0) == (1, 0)
            && others(view).any(|other| !other.is_free_for(job.priority))
            && is_patient()
    }

    /// Whether [`Placement::take_deferred`] would give a job.
    pub(super) fn may_take_deferred(&self, view @ (_, shared): Viewpoint<'_>, priority: Priority) -> bool {
        !shared.deferred[priority].is_empty()
            && Candidate::oldest(shared, priority, Instant::now()).any(|job| self.may_start(view, job))
    }

    /// When a worker that goes to sleep must look at the deferred jobs again. `None` if there are none.
    pub(super) fn next_look(shared: &SharedQueues, now: Instant) -> Option<Instant> {
        let oldest = PRIORITIES.into_iter().flat_map(|priority| shared.deferred[priority].peek());
        oldest.map(|job| job.deferred_at + PATIENCE).map(|end| if end > now { end } else { now + PATIENCE }).min()
    }
}

impl Candidate {
    fn oldest(shared: &SharedQueues, priority: Priority, now: Instant) -> impl Iterator<Item = Candidate> {
        shared.deferred[priority].peek().map(move |job| {
            let kind = shared.habits.find(job.kind);
            let (waited, stalled) = (now - job.deferred_at, now - job.first_since);
            Candidate { kind, priority, lane: job.lane, backlog: job.backlog, waited, stalled }
        })
    }

    /// Whether it has been left for a busy worker for as long as a job of a batch may be.
    fn is_overdue(self) -> bool {
        if self.kind.1 == Habit::Queues { self.stalled >= LONG_PATIENCE } else { self.waited >= SYSTEM_SLICES }
    }

    /// Whether another worker has less load than this one, and is still worth waiting for.
    fn is_kept_from(self, view @ (own, shared): Viewpoint<'_>) -> bool {
        let (load, is_urgent) = (Load::own(own, self.kind), self.priority == Priority::High);
        let waits_for_idle = self.stalled < if is_urgent { PATIENCE } else { LONG_PATIENCE };
        // A job of a mixed kind may well not wait, and a batch of those must not be left to one busy worker.
        let waits_for_busy = !is_urgent && self.kind.1 != Habit::Mixed && self.waited < PATIENCE;
        let is_batch =
            !is_urgent && matches!(self.kind.1, Habit::Waits | Habit::Queues) && self.backlog > shared.workers.len();
        let waits_with_batch = is_batch && !self.is_overdue();
        let is_awaited = |other: &QueueHandle| {
            let is_slow = other.residents.is_at_least(Lag::Slow);
            if other.is_free_for(self.priority) {
                return !is_slow && waits_for_idle;
            }
            let theirs = Load::own(other, self.kind);
            let is_far_behind = theirs.queued_and_turn < load.queued_and_turn
                || (self.kind.1 == Habit::Waits && load.of_kind > 2 * (theirs.of_kind + 1));
            (!is_slow && waits_for_busy)
                || (waits_with_batch && is_far_behind && !other.residents.is_at_least(Lag::Stuck))
        };
        own.residents.total() > 0 && others(view).any(|other| load.exceeds(other, self.kind) && is_awaited(other))
    }

    /// Wakes an idle worker for each deferred job, of those that have less load than this one or will have once it
    /// `has_taken` a job. Says whether there was any.
    fn wake_takers(self, view @ (own, shared): Viewpoint<'_>, has_taken: bool) -> bool {
        let mut load = Load::own(own, self.kind);
        load.of_kind += u32::from(has_taken) * (1 + load.of_kind / (TOLERANCE - 1));
        let takers = others(view).filter(|other| load.exceeds(other, self.kind) && other.is_free_for(self.priority));
        if self.kind.1 == Habit::Queues {
            let next_in_turn = takers.min_by_key(|worker| Load::of(worker, self.kind));
            return next_in_turn.inspect(|worker| worker.mailbox.unpark()).is_some();
        }
        let wanted = shared.deferred[self.priority].len().min(WAKE_BRANCHES);
        takers.take(wanted).map(|worker| worker.mailbox.unpark()).count() > 0
    }
}

/// Sends this worker to the back of the order in which workers start the jobs that queue.
fn end_turn(view @ (own, _): Viewpoint<'_>) {
    let latest = others(view).map(|other| other.residents.turn.load(Relaxed)).max();
    own.residents.turn.store(latest.unwrap_or(0) + 1, Relaxed);
}

// Inlined, its locals would be in the frame of every parked task, and push many onto a second page.
#[inline(never)]
fn wake_next_in_turn(view: Viewpoint<'_>) {
    let oldest = PRIORITIES.into_iter().flat_map(|it| Candidate::oldest(view.1, it, Instant::now()));
    oldest.for_each(|job| _ = job.wake_takers(view, false));
}

/// The other workers, beginning with the next, so that each asker reads and wakes different ones first.
fn others<'a>((own, shared): Viewpoint<'a>) -> impl Iterator<Item = &'a QueueHandle> {
    let index = shared.workers.iter().position(|worker| std::ptr::eq(&**worker, own));
    let (before, after) = shared.workers.split_at(index.unwrap_or(0));
    after.iter().skip(usize::from(index.is_some())).chain(before).map(|worker| &**worker)
}

/// Keeping the counts and the habits up to date.
impl Placement {
    /// Notes that a job has begun a wait for something other than its children.
    #[inline(always)]
    pub(super) fn note_wait(&self, view @ (own, shared): Viewpoint<'_>, tenure: &Tenure, is_for_permit: bool) {
        if is_for_permit {
            own.residents.add_queued(1);
            // Had the next in turn been woken before this job was in its queue, it could have overtaken the job.
            if shared.has_deferred_jobs() {
                wake_next_in_turn(view);
            }
        }
        if tenure.slot.get().is_none() && shared.workers.len() > 1 {
            self.add_resident(view, tenure, is_for_permit);
        }
    }

    #[inline(never)]
    fn add_resident(&self, (own, shared): Viewpoint<'_>, tenure: &Tenure, is_for_permit: bool) {
        let Some(kind) = tenure.kind.get() else { return };
        let slot = shared
            .habits
            .update(kind, |habit| if is_for_permit || habit == Habit::Queues { Habit::Queues } else { Habit::Waits });
        tenure.slot.set(Some(slot));
        own.residents.add(slot, 1);
        self.short_streak.set(0);
    }

    #[inline(always)]
    pub(super) fn note_spawn(&self, job: &JobRef, spawner: &Tenure) {
        self.last_spawn.set(Some(job.kind()).zip(spawner.kind.get()));
    }

    #[inline(always)]
    pub(super) fn has_spawned_last(&self, spawner: &Tenure) -> bool {
        self.last_spawn.get().is_some_and(|(child, parent)| Some(parent) == spawner.kind.get() && child != parent)
    }

    #[inline(always)]
    pub(super) fn note_end(&self, view: Viewpoint<'_>, tenure: Tenure) {
        if tenure.slot.get().is_some() || tenure.kind.get() == self.watched.get() {
            self.learn_from_end(view, tenure.slot.get());
        }
    }

    #[inline(never)]
    fn learn_from_end(&self, (own, shared): Viewpoint<'_>, slot: Option<Slot>) {
        if let Some(slot) = slot {
            own.residents.add(slot, -1);
            self.expecting_since.set(None);
        } else if let Some(kind) = self.watched.take() {
            self.short_streak.set((self.short_streak.get() + 1) % SHORT_STREAK);
            shared.habits.update(kind, |habit| match habit {
                Habit::Unknown | Habit::Short => Habit::Short,
                _ if self.short_streak.get() == 0 => Habit::Short,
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

    /// Starts a job of this kind on `worker`, which waits if `waits` and otherwise ends. False if it is deferred.
    fn start(placement: &Placement, shared: &SharedQueues, worker: usize, kind: usize, waits: bool) -> bool {
        let view = (&*shared.workers[worker], shared);
        let Some(job) = placement.admit(view, JobRef::dummy(kind).0, NORMAL, false) else { return false };
        let tenure = Tenure::of(&job);
        if waits {
            placement.note_wait(view, &tenure, false)
        } else {
            placement.note_end(view, tenure)
        }
        true
    }

    #[test]
    fn a_job_that_may_wait_is_left_for_the_worker_with_fewer_residents() {
        let ((_owners, shared), placement) = (SharedQueues::with_workers(2), Placement::default());
        assert!(start(&placement, &shared, 0, 0, true));
        assert!(!start(&placement, &shared, 0, 0, true));
        assert!(!placement.may_take_deferred((&shared.workers[0], &shared), NORMAL));
        assert!(placement.take_deferred((&shared.workers[1], &shared), NORMAL, Instant::now()).is_some());
    }

    #[test]
    fn residents_of_its_own_kind_count_before_the_rest() {
        let ((_owners, shared), placement) = (SharedQueues::with_workers(2), Placement::default());
        assert!(start(&placement, &shared, 0, 0, true) && start(&placement, &shared, 1, 1, true));
        assert!(!start(&placement, &shared, 0, 0, true));
        assert!(start(&placement, &shared, 0, 1, true));
    }

    #[test]
    fn a_kind_that_has_proved_short_starts_anywhere() {
        let ((_owners, shared), placement) = (SharedQueues::with_workers(2), Placement::default());
        assert!(start(&placement, &shared, 0, 0, true));
        assert!(!start(&placement, &shared, 0, 1, false));
        let view = (&*shared.workers[1], &*shared);
        placement.note_end(view, Tenure::of(&placement.take_deferred(view, NORMAL, Instant::now()).unwrap()));
        assert!(start(&placement, &shared, 0, 1, false));
    }

    #[test]
    fn a_batch_is_left_for_longer_for_a_busy_worker_that_is_far_behind() {
        let ((_owners, shared), placement) = (SharedQueues::with_workers(2), Placement::default());
        let (view, start) = ((&*shared.workers[0], &*shared), Instant::now());
        shared.workers[1].mailbox.set_idle(false);
        placement.note_wait(view, &Tenure::of(&JobRef::dummy(0).0), false);
        (0..9).for_each(|_| shared.deferred[NORMAL].push(Lane::Ordinary, JobRef::dummy(0).0, start));
        let started_by = |now| {
            let take = || placement.take_deferred(view, NORMAL, now);
            std::iter::from_fn(take).map(|job| placement.note_wait(view, &Tenure::of(&job), false)).count()
        };
        assert_eq!([Duration::ZERO, PATIENCE, SYSTEM_SLICES].map(|time| started_by(start + time)), [0, 2, 7]);
    }

    #[test]
    fn a_batch_that_would_only_queue_is_left_for_a_busy_worker_for_longer_still() {
        let ((_owners, shared), placement) = (SharedQueues::with_workers(2), Placement::default());
        let (view, start) = ((&*shared.workers[0], &*shared), Instant::now());
        shared.workers[1].mailbox.set_idle(false);
        (0..2).for_each(|_| placement.note_wait(view, &Tenure::of(&JobRef::dummy(0).0), true));
        (0..5).for_each(|_| shared.deferred[NORMAL].push(Lane::Queueing, JobRef::dummy(0).0, start));
        let starts_after = |time| placement.take_deferred(view, NORMAL, start + time).is_some();
        assert_eq!([SYSTEM_SLICES, LONG_PATIENCE].map(starts_after), [false, true]);
    }

    #[test]
    fn a_job_that_finds_a_permit_free_does_not_end_the_turns() {
        let ((_owners, shared), placement) = (SharedQueues::with_workers(2), Placement::default());
        let (view, start) = ((&*shared.workers[0], &*shared), Instant::now());
        (0..2).for_each(|_| placement.note_wait(view, &Tenure::of(&JobRef::dummy(0).0), true));
        (0..5).for_each(|_| shared.deferred[NORMAL].push(Lane::Queueing, JobRef::dummy(0).0, start));
        let (other, its_placement) = ((&*shared.workers[1], &*shared), Placement::default());
        its_placement.note_end(other, Tenure::of(&its_placement.take_deferred(other, NORMAL, start).unwrap()));
        shared.workers[1].mailbox.set_idle(false);
        assert!(placement.take_deferred(view, NORMAL, start + SYSTEM_SLICES).is_none());
    }

    #[test]
    fn a_busy_worker_is_waited_for_only_once() {
        let ((_owners, shared), placement) = (SharedQueues::with_workers(2), Placement::default());
        shared.workers[1].mailbox.set_idle(false);
        assert!(start(&placement, &shared, 0, 0, true));
        assert!(!start(&placement, &shared, 0, 0, true));
        assert!(placement.take_deferred((&shared.workers[0], &shared), NORMAL, Instant::now() + PATIENCE).is_some());
        assert!(start(&placement, &shared, 0, 0, true));
    }
}
