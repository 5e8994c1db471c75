//! Spreading long-lived tasks over the workers, since they cannot move once they have started.
//!
//! **The policy.** A task becomes a *resident* of its worker when it first waits for anything but its own children, and
//! stays one until it ends. A job is expected to become one unless its kind has proved short (see `habits`). Such a
//! job starts only on a worker that has the least *load*: the fewest residents of that kind and, among equals, the
//! fewest in all. Any other worker that takes it *defers* it to a shared queue and wakes one that may. A worker that
//! is busy is waited for only briefly. It looks no different from one that the system has preempted, so it is waited
//! for somewhat longer before it is left with less than half of another's share of a batch.
//!
//! A resident may keep up to two children of another kind on its own worker, whatever the load, if the other workers
//! have enough to do or it is not the only one of its kind there. They are probably its *partners*, and a hand-off
//! within one thread needs no wake.
//!
//! Counting by kind keeps two kinds that arrive in turns from each landing on their own half of the workers.
//!
//! A semaphore serves its queue in order, so neighbours in that queue run at the same time and need different workers.
//! For a kind that queues like that, the load begins with how many tasks a worker has in such queues, and then with how
//! lately it has started one. The workers thus take turns in a fixed order, and while there is a backlog a busy one is
//! waited for longer, since the job would only wait anyway. A worker whose last such job has got its
//! permit and parked expects that job back, and briefly starts no other: the next permit would be stuck behind the
//! first.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use super::deferred::Lane;
use super::habits::{Habit, SLOTS, Slot};
use super::handle::QueueHandle;
use super::job::Kind;
use super::{JobRef, PRIORITIES, SharedQueues};
use crate::context::Priority;

/// How long a job is left for a busy worker.
const PATIENCE: Duration = Duration::from_millis(2);
/// How long a batch is left for a busy worker that is far behind: a few time slices of the system.
const PATIENCE_WITH_BATCH: Duration = Duration::from_millis(12);
/// How long a backlog of jobs that would only join a queue is left for a busy worker, once.
const PATIENCE_TO_QUEUE: Duration = Duration::from_millis(200);
/// How long a job is left for an idle worker, which has been woken and lacks only a core or a stack.
const PATIENCE_WITH_IDLE: Duration = Duration::from_millis(100);

/// Workers that have more tasks than this in queues no longer take strict turns, each of which costs a wake. They have
/// had the time to start so many only because the tasks ahead leave them idle.
const MOST_QUEUED_IN_TURNS: u32 = 64;
/// Counts that differ by no more than one part in this many are even enough, which saves most of the deferring in a
/// large batch.
const TOLERANCE: u32 = 16;
/// A kind with mixed habits counts as short again once this many jobs in a row have ended on one worker without a wait.
const SHORT_STREAK: u32 = 1024;

/// How far others have lost patience with a worker, since it last looked for jobs.
#[derive(Clone, Copy)]
enum Lag {
    None,
    /// It has used up [`PATIENCE`].
    Slow,
    /// It has used up [`PATIENCE_WITH_BATCH`] too.
    Stuck,
}

/// One worker's counts. Only that worker changes them.
pub(super) struct Residents {
    total: AtomicU32,
    /// The tasks that are parked in a queue that is served in order.
    queued: AtomicU32,
    /// Orders the workers by when each last started a job of a kind that queues.
    turn: AtomicU64,
    /// A [`Lag`], which others raise.
    lag: AtomicU8,
    by_kind: [AtomicU32; SLOTS],
}

impl Residents {
    pub(super) fn new() -> Residents {
        let (total, queued, turn, lag) = Default::default();
        Residents { total, queued, turn, lag, by_kind: [const { AtomicU32::new(0) }; SLOTS] }
    }

    pub(super) fn total(&self) -> u32 {
        self.total.load(Relaxed)
    }

    /// Shows that the worker is looking for jobs again.
    pub(super) fn note_responsive(&self) {
        if self.is_at_least(Lag::Slow) {
            self.lag.store(Lag::None as u8, Relaxed);
        }
    }

    fn is_at_least(&self, lag: Lag) -> bool {
        self.lag.load(Relaxed) >= lag as u8
    }
}

fn add(count: &AtomicU32, change: i32) -> u32 {
    let sum = count.load(Relaxed).wrapping_add_signed(change);
    count.store(sum, Relaxed);
    sum
}

/// A worker's load for one kind of job. The fields are compared in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    /// Both zero, except for a kind that queues.
    queued_and_turn: (u32, u64),
    of_kind: u32,
    total: u32,
}

impl Load {
    /// The load as the worker itself sees it, between two jobs.
    fn own(worker: &QueueHandle, (slot, habit): (Slot, Habit)) -> Load {
        let residents = &worker.residents;
        let queued = if habit == Habit::Queues { residents.queued.load(Relaxed) } else { 0 };
        let turn = if (1..=MOST_QUEUED_IN_TURNS).contains(&queued) { residents.turn.load(Relaxed) } else { 0 };
        Load {
            queued_and_turn: (queued, turn),
            of_kind: residents.by_kind[slot.index()].load(Relaxed),
            total: residents.total(),
        }
    }

    /// The load as others see it, which includes a running task. It is never less than the worker's own view, so two
    /// workers cannot each leave a job for the other.
    fn of(worker: &QueueHandle, kind: (Slot, Habit)) -> Load {
        let (load, counters) = (Load::own(worker, kind), &worker.counters);
        let tasks = counters.fibers.get().saturating_sub(counters.parked_mid_computation.get());
        Load { total: load.total.max(tasks as u32), ..load }
    }

    /// Whether a worker with this load must leave a job for one with the `least`.
    fn exceeds(self, least: Load) -> bool {
        let is_clearly_more = |own: u32, other: u32| own - own / TOLERANCE > other;
        if self.queued_and_turn != least.queued_and_turn {
            self.queued_and_turn > least.queued_and_turn
        } else if self.of_kind != least.of_kind {
            is_clearly_more(self.of_kind, least.of_kind)
        } else {
            is_clearly_more(self.total, least.total)
        }
    }
}

/// What placement knows of the job that a fiber is running.
#[derive(Default)]
pub(in crate::runtime) struct Tenure {
    kind: Cell<Option<Kind>>,
    /// Where it is counted, once it is a resident.
    slot: Cell<Option<Slot>>,
}

impl Tenure {
    #[inline(always)]
    pub(in crate::runtime) fn of(job: &JobRef) -> Tenure {
        Tenure { kind: Cell::new(Some(job.kind())), slot: Cell::new(None) }
    }

    /// Copies a field at a time. One wide load of both would stall until the narrow stores before it had completed.
    #[inline(always)]
    pub(in crate::runtime) fn replace(&self, new: Tenure) -> Tenure {
        let (kind, slot) = (self.kind.replace(new.kind.get()), self.slot.replace(new.slot.get()));
        Tenure { kind: Cell::new(kind), slot: Cell::new(slot) }
    }
}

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

impl Candidate {
    /// Whether it has been left for a busy worker for as long as a job of a batch may be.
    fn is_overdue(&self) -> bool {
        if self.kind.1 == Habit::Queues {
            self.stalled >= PATIENCE_TO_QUEUE
        } else {
            self.waited >= PATIENCE_WITH_BATCH
        }
    }
}

/// One worker's part in the policy.
#[derive(Default)]
pub(super) struct Placement {
    /// The kind of the last job that was placed by load. If a job of that kind ends here, the table learns of it.
    watched: Cell<Option<Kind>>,
    short_streak: Cell<u32>,
    /// How many more jobs of one kind may start here without another look at the other workers.
    credit: Cell<Option<(Slot, u32)>>,
    /// The kinds of the task that has last been spawned here, and of its spawner.
    last_spawn: Cell<Option<(Kind, Kind)>>,
    /// When this worker first kept itself free for a task that holds a permit, since a resident last ended here.
    expecting_since: Cell<Option<Instant>>,
}

/// The worker that is asking, and the queues of its scheduler.
pub(super) type Viewpoint<'a> = (&'a QueueHandle, &'a SharedQueues);

/// Choosing where a job starts.
impl Placement {
    /// Gives back a job that this worker has just taken, unless it defers it.
    #[inline(always)]
    pub(super) fn admit(
        &self,
        (own, shared): Viewpoint<'_>,
        job: JobRef,
        priority: Priority,
        is_own: bool,
    ) -> Option<JobRef> {
        if own.residents.total() == 0 { Some(job) } else { self.admit_by_load((own, shared), job, priority, is_own) }
    }

    #[inline(never)]
    fn admit_by_load(
        &self,
        view @ (own, shared): Viewpoint<'_>,
        job: JobRef,
        priority: Priority,
        is_own: bool,
    ) -> Option<JobRef> {
        let kind @ (slot, habit) = shared.habits.find(job.kind());
        if habit == Habit::Short {
            return Some(job);
        }
        self.watched.set(Some(job.kind()));
        // Each resident may keep a child or two of another kind, as its partners.
        let count = |slot: Slot| own.residents.by_kind[slot.index()].load(Relaxed);
        let others_have_work = || shared.sleepers.idle() == 0 || shared.has_stealable(priority);
        let spawn = self.last_spawn.get().filter(|&(child, parent)| is_own && child == job.kind() && child != parent);
        let parents = spawn.map_or(0, |(_, parent)| count(shared.habits.find(parent).0));
        if count(slot) < 2 * parents && (parents > 1 || others_have_work()) {
            return Some(job);
        }
        if let Some((_, left @ 1..)) = self.credit.take().filter(|&(credited, _)| credited == slot) {
            self.credit.set(Some((slot, left - 1)));
            return Some(job);
        }
        let lane = if habit == Habit::Queues { Lane::Queueing } else { Lane::Ordinary };
        let behind =
            || shared.deferred[priority].len() + shared.injectors[priority].len() + own.stealers[priority].len();
        let backlog = if matches!(habit, Habit::Waits | Habit::Queues) { behind() } else { 0 };
        let candidate = Candidate { kind, priority, lane, backlog, waited: Duration::ZERO, stalled: Duration::ZERO };
        let (load, least) = (Load::own(own, kind), self.least_load(view, candidate));
        if !load.exceeds(least) && !self.expects_holder(view, candidate, load) {
            if habit == Habit::Queues {
                end_turn(view);
            } else {
                self.credit.set(Some((slot, load.of_kind / (2 * TOLERANCE))));
            }
            return Some(job);
        }
        let deferred = &shared.deferred[priority];
        deferred.push(lane, job, Instant::now());
        shared.note_queued(priority);
        if deferred.len() > shared.workers.len() || !wake_least_loaded(view, candidate, least) {
            shared.sleepers.notify();
        }
        None
    }

    /// Takes the oldest deferred job of a lane, if it may start here.
    #[inline(never)]
    pub(super) fn take_deferred(&self, view @ (own, shared): Viewpoint<'_>, priority: Priority) -> Option<JobRef> {
        let now = Instant::now();
        own.residents.note_responsive();
        oldest(shared, priority, now).find_map(|candidate| self.take_if_least_loaded(view, candidate, now))
    }

    fn take_if_least_loaded(
        &self,
        view @ (own, shared): Viewpoint<'_>,
        candidate: Candidate,
        now: Instant,
    ) -> Option<JobRef> {
        let (load, least) = (Load::own(own, candidate.kind), self.least_load(view, candidate));
        if !load.exceeds(least) && self.expects_holder(view, candidate, load) {
            return None;
        }
        let job = if load.exceeds(least) { None } else { shared.deferred[candidate.priority].pop(candidate.lane, now) };
        if job.is_some() && candidate.kind.1 == Habit::Queues {
            end_turn(view);
        } else {
            // This worker's last job may have been the one that the others were waiting for.
            wake_least_loaded(view, candidate, least);
        }
        let job = job?;
        self.watched.set(Some(job.kind()));
        if candidate.waited >= PATIENCE {
            self.give_up_on_laggards(view, candidate, load);
        }
        Some(job)
    }

    /// Whether this worker's one task of the job's kind is parked outside the queue, so that it
    /// most likely holds a permit, while a busy worker could start the job when its own permit comes free.
    fn expects_holder(&self, (own, shared): Viewpoint<'_>, job: Candidate, load: Load) -> bool {
        let is_patient = || {
            let since = self.expecting_since.get().unwrap_or_else(Instant::now);
            self.expecting_since.set(Some(since));
            since.elapsed() < PATIENCE
        };
        job.kind.1 == Habit::Queues
            && job.priority != Priority::High
            && (load.of_kind, load.queued_and_turn.0) == (1, 0)
            && others(own, shared).any(|other| !other.is_free_for(job.priority))
            && is_patient()
    }

    /// Wakes the worker whose turn has come. Had it been woken before this one's job was in its queue, it could have
    /// overtaken that job.
    #[cold]
    fn wake_next_in_turn(&self, view @ (_, shared): Viewpoint<'_>) {
        let now = Instant::now();
        for job in PRIORITIES.into_iter().flat_map(|priority| oldest(shared, priority, now)) {
            wake_least_loaded(view, job, self.least_load(view, job));
        }
    }

    /// Whether [`Placement::take_deferred`] would give a job.
    pub(super) fn may_take_deferred(&self, view @ (own, shared): Viewpoint<'_>, priority: Priority) -> bool {
        let may_start = |job: Candidate| {
            let load = Load::own(own, job.kind);
            !load.exceeds(self.least_load(view, job)) && !self.expects_holder(view, job, load)
        };
        !shared.deferred[priority].is_empty() && oldest(shared, priority, Instant::now()).any(may_start)
    }

    /// When a worker that goes to sleep must look at the deferred jobs again. `None` if there are none.
    pub(super) fn next_look(shared: &SharedQueues, now: Instant) -> Option<Instant> {
        let ends = PRIORITIES.into_iter().flat_map(|it| shared.deferred[it].peek()).map(|it| it.deferred_at + PATIENCE);
        ends.map(|end| if end > now { end } else { now + PATIENCE }).min()
    }

    /// The least load among this worker and the others that the job is still worth keeping for.
    fn least_load(&self, (own, shared): Viewpoint<'_>, job: Candidate) -> Load {
        let own_load = Load::own(own, job.kind);
        let is_urgent = job.priority == Priority::High;
        // A job of a mixed kind may well not wait, and a batch of those must not be left to one busy worker.
        let waits_for_busy = !is_urgent && job.kind.1 != Habit::Mixed && job.waited < PATIENCE;
        let is_batch = !is_urgent && job.backlog > shared.workers.len();
        let waits_with_batch = is_batch && matches!(job.kind.1, Habit::Waits | Habit::Queues) && !job.is_overdue();
        let load_if_awaited = |other: &QueueHandle| {
            let (load, is_slow) = (Load::of(other, job.kind), other.residents.is_at_least(Lag::Slow));
            let is_awaited = if other.is_free_for(job.priority) {
                !is_slow && job.stalled < if is_urgent { PATIENCE } else { PATIENCE_WITH_IDLE }
            } else {
                let is_far_behind = own_load.of_kind > 2 * (load.of_kind + 1);
                let is_owed = if job.kind.1 == Habit::Queues {
                    load.queued_and_turn < own_load.queued_and_turn
                } else {
                    is_far_behind
                };
                (!is_slow && waits_for_busy)
                    || (waits_with_batch && is_owed && !other.residents.is_at_least(Lag::Stuck))
            };
            is_awaited.then_some(load)
        };
        // The counts of residents seldom change, so most workers are ruled out without a cache miss.
        others(own, shared).fold(own_load, |least, other| match Load::own(other, job.kind) < least {
            true => load_if_awaited(other).map_or(least, |load| load.min(least)),
            false => least,
        })
    }

    /// Marks the workers that should have taken the job, so that the next is not kept for them in vain.
    fn give_up_on_laggards(&self, (own, shared): Viewpoint<'_>, job: Candidate, own_load: Load) {
        let lag = if job.is_overdue() { Lag::Stuck } else { Lag::Slow };
        for other in others(own, shared) {
            let load = Load::of(other, job.kind);
            if own_load.exceeds(load) && !other.residents.is_at_least(lag) {
                other.residents.lag.store(lag as u8, Relaxed);
            }
        }
    }
}

/// Sends this worker to the back of the order in which workers start the jobs that queue.
fn end_turn((own, shared): Viewpoint<'_>) {
    let latest = others(own, shared).map(|other| other.residents.turn.load(Relaxed)).max();
    own.residents.turn.store(latest.unwrap_or(0) + 1, Relaxed);
}

fn others<'a>(own: &QueueHandle, shared: &'a SharedQueues) -> impl Iterator<Item = &'a QueueHandle> {
    shared.workers.iter().map(|worker| &**worker).filter(move |&worker| !std::ptr::eq(worker, own))
}

fn oldest(shared: &SharedQueues, priority: Priority, now: Instant) -> impl Iterator<Item = Candidate> {
    shared.deferred[priority].peek().map(move |oldest| Candidate {
        kind: shared.habits.find(oldest.kind),
        priority,
        lane: oldest.lane,
        backlog: oldest.backlog,
        waited: now - oldest.deferred_at,
        stalled: now - oldest.first_since,
    })
}

/// Wakes an idle worker that may start it for each deferred job, and says whether there was any.
fn wake_least_loaded((own, shared): Viewpoint<'_>, job: Candidate, least: Load) -> bool {
    let may_start = |it: &&QueueHandle| {
        !Load::own(it, job.kind).exceeds(least)
            && it.is_free_for(job.priority)
            && !Load::of(it, job.kind).exceeds(least)
    };
    let woken = others(own, shared).filter(may_start).take(shared.deferred[job.priority].len());
    woken.map(|worker| worker.mailbox.unpark()).count() > 0
}

/// Keeping the counts and the habits up to date.
impl Placement {
    /// Notes that a job has begun a wait for something other than its children.
    #[inline(always)]
    pub(super) fn note_wait(&self, view @ (own, shared): Viewpoint<'_>, tenure: &Tenure, is_in_order: bool) {
        if is_in_order {
            add(&own.residents.queued, 1);
            if shared.has_deferred_jobs() {
                self.wake_next_in_turn(view);
            }
        }
        if tenure.slot.get().is_none() && shared.workers.len() > 1 {
            self.add_resident(view, tenure, is_in_order);
        }
    }

    #[inline(never)]
    fn add_resident(&self, (own, shared): Viewpoint<'_>, tenure: &Tenure, is_in_order: bool) {
        let Some(kind) = tenure.kind.get() else { return };
        let learn = |habit| if is_in_order || habit == Habit::Queues { Habit::Queues } else { Habit::Waits };
        let slot = shared.habits.update(kind, learn);
        tenure.slot.set(Some(slot));
        add(&own.residents.by_kind[slot.index()], 1);
        add(&own.residents.total, 1);
        self.short_streak.set(0);
    }

    #[inline(always)]
    pub(super) fn note_spawn(&self, job: &JobRef, spawner: &Tenure) {
        self.last_spawn.set(Some(job.kind()).zip(spawner.kind.get()));
    }

    /// Notes the end of a wait in a queue that is served in order.
    pub(super) fn note_left_queue(&self, own: &QueueHandle) {
        add(&own.residents.queued, -1);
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
            add(&own.residents.by_kind[slot.index()], -1);
            add(&own.residents.total, -1);
            self.expecting_since.set(None);
        } else if let Some(kind) = self.watched.take() {
            self.short_streak.set((self.short_streak.get() + 1) % SHORT_STREAK);
            shared.habits.update(kind, |habit| match habit {
                Habit::Unknown | Habit::Short => Habit::Short,
                _ if self.short_streak.get() == 0 => Habit::Short,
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
        assert!(placement.take_deferred((&shared.workers[1], &shared), NORMAL).is_some());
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
        placement.note_end(view, Tenure::of(&placement.take_deferred(view, NORMAL).unwrap()));
        assert!(start(&placement, &shared, 0, 1, false));
    }

    #[test]
    fn the_end_of_a_batch_that_queues_is_still_left_for_a_busy_worker() {
        let ((_owners, shared), placement) = (SharedQueues::with_workers(2), Placement::default());
        let (view, deferred) = ((&*shared.workers[0], &*shared), &shared.deferred[NORMAL]);
        shared.workers[1].mailbox.set_idle(false);
        placement.note_wait(view, &Tenure::of(&JobRef::dummy(0).0), true);
        let start = Instant::now();
        (0..5).for_each(|_| deferred.push(Lane::Queueing, JobRef::dummy(0).0, start));
        (0..4).for_each(|_| _ = deferred.pop(Lane::Queueing, start));
        let last = oldest(&shared, NORMAL, start + PATIENCE * 2).next().unwrap();
        assert!(Load::own(view.0, last.kind).exceeds(placement.least_load(view, last)));
    }

    #[test]
    fn a_batch_is_left_for_longer_for_a_busy_worker_that_is_far_behind() {
        let ((_owners, shared), placement) = (SharedQueues::with_workers(2), Placement::default());
        let (view, start) = ((&*shared.workers[0], &*shared), Instant::now());
        shared.workers[1].mailbox.set_idle(false);
        placement.note_wait(view, &Tenure::of(&JobRef::dummy(0).0), false);
        (0..9).for_each(|_| shared.deferred[NORMAL].push(Lane::Ordinary, JobRef::dummy(0).0, start));
        let started_by = |now| {
            let take = || placement.take_if_least_loaded(view, oldest(&shared, NORMAL, now).next()?, now);
            std::iter::from_fn(take).map(|job| placement.note_wait(view, &Tenure::of(&job), false)).count()
        };
        assert_eq!([Duration::ZERO, PATIENCE, PATIENCE_WITH_BATCH].map(|time| started_by(start + time)), [0, 2, 7]);
    }

    #[test]
    fn a_busy_worker_is_waited_for_only_once() {
        let ((_owners, shared), placement) = (SharedQueues::with_workers(2), Placement::default());
        shared.workers[1].mailbox.set_idle(false);
        assert!(start(&placement, &shared, 0, 0, true));
        assert!(!start(&placement, &shared, 0, 0, true));
        std::thread::sleep(PATIENCE);
        assert!(placement.take_deferred((&shared.workers[0], &shared), NORMAL).is_some());
        assert!(start(&placement, &shared, 0, 0, true));
    }
}
