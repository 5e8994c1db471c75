//! One worker's view of all the queues: where it puts jobs, and where it finds the next.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::handle::{QueueHandle, QueueOwner, steal_with};
use super::inbox::Inbox;
use super::placement::Placement;
use super::steal_batch::StealBatch;
use super::{JobRef, PRIORITIES, SharedQueues};
use crate::base::Id;
use crate::context::Priority;
use crate::runtime::idle::Sleepers;
use crate::wait::LocalScheduler;

use Source::{Inboxes, Injector, Newest, Steal};

/// Somewhere to look for a job.
#[derive(Clone, Copy)]
pub(in crate::runtime) enum Source {
    /// What has been pinned or offloaded to this worker.
    Inboxes,
    /// The two ends of its own deque.
    Newest,
    Oldest,
    Injector,
    /// The deques of other workers, and the jobs that they are slow to start.
    Steal,
}

pub(in crate::runtime) struct LocalQueues {
    own: QueueOwner,
    shared: Arc<SharedQueues>,
    /// Whether it uses its deque, steals, and takes from the injector. A guest does only if there are no workers.
    shares_work: bool,
    /// Whether anybody else could steal from it.
    has_thieves: bool,
    /// Under a limit on stacks, only the order of spawning may let every task finish, and batches disturb it.
    may_take_batches: bool,
    placement: Placement,
    batch: StealBatch,
    random: Cell<u32>,
}

impl LocalQueues {
    pub(in crate::runtime) fn new(
        own: QueueOwner,
        shared: Arc<SharedQueues>,
        is_guest: bool,
        may_take_batches: bool,
    ) -> Self {
        LocalQueues {
            shares_work: !is_guest || shared.workers.is_empty(),
            has_thieves: shared.workers.len() != 1,
            may_take_batches,
            placement: Placement::default(),
            batch: StealBatch::new(),
            // An address is a seed that differs from worker to worker.
            random: Cell::new((Arc::as_ptr(&own.handle).addr() >> 4) as u32),
            own,
            shared,
        }
    }

    #[inline(always)]
    pub(in crate::runtime) fn shares_work(&self) -> bool {
        self.shares_work
    }

    #[inline(always)]
    pub(in crate::runtime) fn shared(&self) -> &SharedQueues {
        &self.shared
    }

    /// A number below `bound`, or 0.
    pub(super) fn random(&self, bound: usize) -> usize {
        self.random.set(self.random.get().wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
        ((u64::from(self.random.get()) * bound as u64) >> 32) as usize
    }

    /// Tries the other threads that share work, beginning with a different one each time.
    fn find_in_others<T>(&self, mut find: impl FnMut(&QueueHandle) -> Option<T>) -> Option<T> {
        if !self.has_thieves {
            return None;
        }
        self.shared.with_thieves(|all| {
            let (before, after) = all.split_at(self.random(all.len()));
            after
                .iter()
                .chain(before)
                .filter(|other| !Arc::ptr_eq(other, &self.own.handle))
                .find_map(|other| find(other))
        })
    }

    fn any_other(&self, test: impl Fn(&QueueHandle) -> bool) -> bool {
        self.find_in_others(|other| test(other).then_some(())).is_some()
    }
}

/// Putting jobs in.
impl LocalQueues {
    /// Queues a job for any worker, this one first.
    #[inline(always)]
    pub(in crate::runtime) fn push(&self, job: JobRef, priority: Priority) {
        if self.shares_work {
            self.push_quietly(job, priority);
            self.notify_thieves();
        } else {
            self.shared.inject(job, priority);
        }
    }

    /// Puts a job in this worker's deque, and wakes nobody.
    #[inline(always)]
    pub(in crate::runtime) fn push_quietly(&self, job: JobRef, priority: Priority) {
        self.shared.note_priority(priority);
        self.own.deques[priority].push(job);
        if priority == Priority::High && !self.shared.may_have_high_job.load(Relaxed) {
            self.shared.may_have_high_job.store(true, Relaxed);
        }
    }

    #[inline(always)]
    fn notify_thieves(&self) {
        if self.has_thieves {
            self.shared.sleepers.notify();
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
    }
}

/// Taking jobs out.
impl LocalQueues {
    /// The job to start next: the highest priority first, and within one priority the nearest queue first.
    #[inline(always)]
    pub(in crate::runtime) fn next_job(&self, may_steal: bool) -> Option<JobRef> {
        if self.shared.uses_priorities() {
            return self.next_job_by_priority(may_steal);
        }
        let near = self.take_from(Priority::Normal, Inboxes).or_else(|| self.take_from(Priority::Normal, Newest));
        near.or_else(|| self.fetch(may_steal))
    }

    #[inline(never)]
    fn next_job_by_priority(&self, may_steal: bool) -> Option<JobRef> {
        let near = |priority| self.take(priority, &[Inboxes, Newest, Injector]);
        let stolen = |priority| self.take(priority, &[Steal]);
        let hinted_high = || {
            let hint = &self.shared.may_have_high_job;
            if !(self.shares_work && hint.load(Relaxed) && hint.swap(false, Relaxed)) {
                return None;
            }
            let job = stolen(Priority::High)?;
            // There may be more.
            hint.store(true, Relaxed);
            Some(job)
        };
        let job = near(Priority::High).or_else(hinted_high).or_else(|| near(Priority::Normal));
        // Before it starts a `Low` job, a worker always tries to steal a more important one.
        if job.is_some() || !(may_steal || self.has_near(Priority::Low)) {
            return job;
        }
        stolen(Priority::High)
            .or_else(|| stolen(Priority::Normal))
            .or_else(|| near(Priority::Low))
            .or_else(|| stolen(Priority::Low))
    }

    /// Takes a job to start here from the first of `sources` that has one.
    #[inline(always)]
    pub(in crate::runtime) fn take(&self, priority: Priority, sources: &[Source]) -> Option<JobRef> {
        sources.iter().find_map(|&source| self.take_from(priority, source))
    }

    /// Takes a job of the highest priority that this worker's inboxes have.
    pub(in crate::runtime) fn take_from_inboxes(&self) -> Option<JobRef> {
        self.shared.priorities().iter().find_map(|&priority| self.take_from(priority, Inboxes))
    }

    #[inline(always)]
    fn take_from(&self, priority: Priority, source: Source) -> Option<JobRef> {
        loop {
            let job = match source {
                Inboxes => return self.pop_inboxes(priority),
                _ if !self.takes_shared(priority) => return None,
                Newest => self.own.deques[priority].pop(),
                Source::Oldest => steal_with(|| self.own.handle.stealers[priority].steal()),
                Injector => self.pop_injector(priority),
                Steal => match self.steal_one(priority) {
                    None => return self.take_overdue(priority),
                    job => job,
                },
            }?;
            if !self.placement.is_offloading() {
                return Some(job);
            }
            if let Some(kept) = self.offload_or_keep(job, priority, |_| true) {
                return Some(kept);
            }
        }
    }

    #[inline(always)]
    fn pop_inboxes(&self, priority: Priority) -> Option<JobRef> {
        let handle = &*self.own.handle;
        let main = || handle.serves_main.load(Relaxed).then(|| self.shared.main.pop(priority)).flatten();
        handle.pinned.pop(priority).or_else(main).or_else(|| {
            let job = handle.offloaded.pop(priority)?;
            self.note_responsive();
            // This job may compute for long, so somebody else has to know of the rest.
            if !handle.offloaded.is_empty() {
                self.notify_thieves();
            }
            Some(job)
        })
    }

    fn pop_injector(&self, priority: Priority) -> Option<JobRef> {
        let injector = &self.shared.injectors[priority];
        if injector.is_empty() { None } else { steal_with(|| injector.steal()) }
    }

    fn steal_one(&self, priority: Priority) -> Option<JobRef> {
        let job = self.find_in_others(|victim| {
            let stealer = &victim.stealers[priority];
            if stealer.is_empty() { None } else { steal_with(|| stealer.steal()) }
        })?;
        self.own.counters().steals.add(1);
        Some(job)
    }

    /// Takes `Normal` jobs from the injector or else steals some, for a worker that has none of its own.
    #[inline(never)]
    fn fetch(&self, may_steal: bool) -> Option<JobRef> {
        const NORMAL: Priority = Priority::Normal;
        if !self.shares_work || (!may_steal && self.shared.injectors[NORMAL].is_empty()) {
            return None;
        }
        if LocalScheduler::with_current(|local| local.is_some_and(|local| local.ready().take_remote_wake())) {
            self.batch.note_awaited();
        }
        match self.batch.size(Instant::now) {
            0 => None,
            size @ 2.. if self.may_take_batches && self.fetch_batch(size, may_steal) => {
                self.batch.note_taken(self.own.deques[NORMAL].len(), Instant::now());
                self.notify_thieves();
                self.take(NORMAL, &[Newest])
            }
            _ => {
                let job = self.take(NORMAL, if may_steal { &[Injector, Steal] } else { &[Injector] })?;
                self.batch.note_taken(1, Instant::now());
                Some(job)
            }
        }
    }

    /// Moves up to `limit` jobs into this worker's deque, which is empty. Says whether it found any.
    fn fetch_batch(&self, limit: usize, may_steal: bool) -> bool {
        let (injector, own) = (&self.shared.injectors[Priority::Normal], &self.own.deques[Priority::Normal]);
        if !injector.is_empty() && injector.steal_batch_with_limit(own, limit).is_success() {
            return true;
        }
        let steal = |victim: &QueueHandle| {
            let stealer = &victim.stealers[Priority::Normal];
            !stealer.is_empty() && stealer.steal_batch_with_limit(own, limit).is_success()
        };
        let has_stolen = may_steal && self.any_other(steal);
        if has_stolen {
            self.own.counters().steals.add(own.len() as i64);
        }
        has_stolen
    }

    /// Takes back the newest job of this worker's deque, if it is `wanted`.
    #[inline(always)]
    pub(in crate::runtime) fn pop_if(&self, priority: Priority, wanted: impl Fn(&JobRef) -> bool) -> Option<JobRef> {
        let newest = self.own.deques[priority].pop()?;
        if wanted(&newest) {
            return Some(newest);
        }
        self.put_back(priority, [newest]);
        None
    }

    /// Takes the newest `wanted` job of this worker's deque, however deep it lies.
    #[cold]
    pub(in crate::runtime) fn dig_for(&self, priority: Priority, wanted: &dyn Fn(&JobRef) -> bool) -> Option<JobRef> {
        let mut passed = Vec::new();
        let found = loop {
            match self.own.deques[priority].pop() {
                Some(job) if !wanted(&job) => passed.push(job),
                found => break found,
            }
        };
        self.put_back(priority, passed.into_iter().rev());
        found
    }

    /// A thief may have looked while the jobs were out of the deque, and gone to sleep, so this notifies again.
    #[cold]
    fn put_back(&self, priority: Priority, jobs: impl IntoIterator<Item = JobRef>) {
        jobs.into_iter().for_each(|job| self.own.deques[priority].push(job));
        self.notify_thieves();
    }

    pub(in crate::runtime) fn remove_from_inboxes(&self, wanted: &dyn Fn(&JobRef) -> bool) -> Vec<JobRef> {
        self.inboxes().filter(|inbox| !inbox.is_empty()).flat_map(|inbox| inbox.remove_all(wanted)).collect()
    }

    /// Gives up the entries at the ends of this worker's queues whose jobs have been started through another.
    pub(in crate::runtime) fn drop_claimed_jobs(&self) {
        for &priority in self.shared.priorities() {
            std::iter::from_fn(|| self.pop_if(priority, JobRef::is_claimed)).for_each(JobRef::release);
        }
        for inbox in self.inboxes().filter(|inbox| !inbox.is_empty()) {
            std::iter::from_fn(|| inbox.pop_claimed()).for_each(JobRef::release);
        }
    }
}

/// Seeing what is queued.
impl LocalQueues {
    /// The inboxes that only this worker takes from, or that it takes from first.
    pub(in crate::runtime) fn inboxes(&self) -> impl Iterator<Item = &Inbox> {
        let handle = &*self.own.handle;
        [&handle.pinned, &handle.offloaded]
            .into_iter()
            .chain(handle.serves_main.load(Relaxed).then_some(&self.shared.main))
    }

    pub(in crate::runtime) fn has_inbox_jobs(&self) -> bool {
        self.inboxes().any(|inbox| !inbox.is_empty())
    }

    #[inline(always)]
    pub(in crate::runtime) fn has_pinned_jobs(&self) -> bool {
        !self.own.handle.pinned.is_empty()
    }

    /// Whether a `Normal` job has come from another thread, for this worker or for any.
    pub(in crate::runtime) fn has_incoming_jobs(&self) -> bool {
        !self.shared.injectors[Priority::Normal].is_empty() || self.has_inbox_jobs()
    }

    pub(in crate::runtime) fn is_normal_deque_empty(&self) -> bool {
        self.own.deques[Priority::Normal].is_empty()
    }

    /// Whether a `Normal` job that was pushed now would surely be the next to be taken.
    #[inline(always)]
    pub(in crate::runtime) fn newest_goes_next(&self) -> bool {
        !self.shared.uses_priorities() && !self.has_pinned_jobs()
    }

    /// Whether a job of this priority may start here now, with no more important one at hand.
    #[inline(always)]
    pub(in crate::runtime) fn is_top_priority(&self, priority: Priority) -> bool {
        !self.shared.uses_priorities() || (self.top_priority() == Some(priority) && self.takes_shared(priority))
    }

    /// The highest priority of which this worker has a job without stealing.
    pub(in crate::runtime) fn top_priority(&self) -> Option<Priority> {
        self.shared.priorities().iter().copied().find(|&priority| self.has_near(priority))
    }

    /// Whether there is a job of this priority for this worker without stealing.
    pub(super) fn has_near(&self, priority: Priority) -> bool {
        let has_shared = || !(self.own.deques[priority].is_empty() && self.shared.injectors[priority].is_empty());
        self.inboxes().any(|inbox| inbox.count(priority) > 0) || (self.takes_shared(priority) && has_shared())
    }

    /// Whether there is any job that this worker would start, given a stack.
    pub(in crate::runtime) fn sees_jobs(&self) -> bool {
        let can_steal = |priority| self.takes_shared(priority) && self.shared.has_stealable(priority);
        self.shared.priorities().iter().any(|&priority| self.has_near(priority) || can_steal(priority))
    }

    /// Whether this worker may start jobs of this priority that others could start too.
    #[inline(always)]
    fn takes_shared(&self, priority: Priority) -> bool {
        self.shares_work && (priority != Priority::Low || !self.leaves_low_jobs_to(|_| ()))
    }

    /// A `Low` job might keep a parked `High` task of this worker from resuming, so it is left to a worker that has
    /// none. If that is the case, this calls `f` with such a worker.
    fn leaves_low_jobs_to(&self, f: impl Fn(&QueueHandle)) -> bool {
        let has_no_high = |worker: &QueueHandle| worker.counters.parked_high.get() == 0;
        !has_no_high(&self.own.handle) && self.find_in_others(|other| has_no_high(other).then(|| f(other))).is_some()
    }
}

/// Offloading: see `placement`.
impl LocalQueues {
    /// Notes that the first wait of the running job is one that tends to last.
    #[inline(always)]
    pub(in crate::runtime) fn note_long_lived_job(&self) {
        self.placement.set_offloading(true);
    }

    #[inline(always)]
    pub(in crate::runtime) fn note_job_ended(&self) {
        self.placement.set_offloading(false);
    }

    /// Shows that this worker is looking at its inboxes again.
    pub(in crate::runtime) fn note_responsive(&self) {
        if self.own.handle.is_unresponsive.load(Relaxed) {
            self.own.handle.is_unresponsive.store(false, Relaxed);
        }
    }

    /// Gives the job back if it should start here.
    #[cold]
    fn offload_or_keep(
        &self,
        job: JobRef,
        priority: Priority,
        is_eligible: fn(&QueueHandle) -> bool,
    ) -> Option<JobRef> {
        let workers = &self.shared.workers;
        let chosen =
            self.placement.choose(&self.own.handle, workers, self.random(workers.len()), priority, is_eligible);
        let Some(target) = chosen else { return Some(job) };
        target.offloaded.push(job, priority);
        target.mailbox.alert();
        if !target.mailbox.is_idle() {
            self.notify_thieves();
        }
        None
    }

    /// Takes a job that was offloaded to another worker, if it has been left for long enough.
    fn take_overdue(&self, priority: Priority) -> Option<JobRef> {
        if !self.shared.has_offloaded_jobs() {
            self.placement.stop_waiting();
            return None;
        }
        let (is_overdue, is_offloading) = (self.placement.overdue_test(Instant::now()), self.placement.is_offloading());
        let take = |slow: &QueueHandle| {
            let job = is_overdue(slow).then(|| slow.offloaded.pop(priority))??;
            // Only a worker that is offloading has given the other one time, and so knows that it is slow.
            slow.is_unresponsive.store(is_offloading, Relaxed);
            self.own.counters().steals.add(1);
            Some(job)
        };
        let is_idle = |worker: &QueueHandle| worker.mailbox.is_idle();
        let keep = |job| if is_offloading { self.offload_or_keep(job, priority, is_idle) } else { Some(job) };
        std::iter::from_fn(|| self.find_in_others(take)).find_map(keep)
    }
}

/// The forks of `join`s: see `forks`.
impl LocalQueues {
    /// Runs `f` with this thread's `join`s keeping their forks private, if it has a deque for them to go to.
    pub(in crate::runtime) fn with_lazy_joins<R>(&self, f: impl FnOnce() -> R) -> R {
        if self.shares_work { self.own.forks.make_current(f) } else { f() }
    }

    /// Clears the attention flag, and queues this worker's forks if another has asked for them.
    pub(in crate::runtime) fn answer_fork_request(&self) {
        if self.own.forks.answer(self.has_thieves, &|fork, priority| self.push_quietly(fork, priority)) {
            self.notify_thieves();
        }
    }

    /// Queues the forks of the running fiber, which is about to be suspended.
    #[inline(always)]
    pub(in crate::runtime) fn flush_forks(&self) {
        if self.own.forks.flush(&|fork, priority| self.push_quietly(fork, priority)) {
            self.notify_thieves();
        }
    }

    /// Tells thieves that this worker, which is going idle or leaving, has no forks.
    pub(in crate::runtime) fn note_no_forks(&self) {
        if self.has_thieves {
            self.own.forks.become_eager();
        }
    }

    /// Asks one worker that has not been asked yet to queue its forks. False if there is none.
    pub(in crate::runtime) fn request_forks(&self) -> bool {
        self.shares_work && self.any_other(|other| other.forks.request())
    }

    /// For a worker that never goes idle: asks first, and takes from those who have not answered since.
    pub(super) fn request_or_take_forks(&self) {
        if self.shares_work && !self.request_forks() && self.take_forks() {
            self.notify_thieves();
        }
    }

    /// Takes the forks of some other worker. If it finds none, every other worker will queue its next.
    fn take_forks(&self) -> bool {
        let found = self.any_other(|other| other.forks.take(&|fork, priority| self.push_quietly(fork, priority)));
        self.own.counters().steals.add(found.into());
        found
    }
}

/// Searching and sleeping: see `idle::sleepers`.
impl LocalQueues {
    pub(in crate::runtime) fn sleepers(&self) -> &Sleepers {
        &self.shared.sleepers
    }

    /// Whether this worker is leaving a queue alone for a moment, and so must not take that for a lack of work.
    pub(in crate::runtime) fn is_pausing(&self, now: Instant) -> bool {
        self.batch.is_pausing(now)
    }

    /// Whether another searcher might find something to do.
    pub(in crate::runtime) fn may_have_work_for_others(&self) -> bool {
        self.shared.priorities().iter().any(|&priority| self.shared.has_stealable(priority))
            || self.shared.has_offloaded_jobs()
            || self.any_other(|other| other.forks.may_hide_forks())
    }

    /// Puts a searching worker to sleep until it is woken or `deadline` passes, unless it has work or `has_other_work`.
    pub(in crate::runtime) fn sleep(
        &self,
        now: Instant,
        deadline: Option<Instant>,
        has_other_work: impl FnOnce() -> bool,
    ) {
        self.batch.reset();
        let next_look = self.shared.has_offloaded_jobs().then(|| self.placement.next_look(now));
        if next_look.is_none() {
            self.placement.set_offloading(false);
        }
        self.shared.sleepers.sleep(&self.own.sleep_slot, deadline.into_iter().chain(next_look).min(), || {
            if self.shared.uses_priorities() && self.shared.has_stealable(Priority::Low) {
                self.leaves_low_jobs_to(|other| other.mailbox.unpark());
            }
            has_other_work()
                || self.sees_jobs()
                || (next_look.is_none() && self.shared.has_offloaded_jobs())
                || self.take_forks()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_workers() -> [LocalQueues; 2] {
        let owners = [QueueOwner::new(), QueueOwner::new()];
        let shared =
            Arc::new(SharedQueues::new(owners.iter().map(|owner| Arc::clone(owner.handle())), Sleepers::new()));
        owners.map(|owner| LocalQueues::new(owner, Arc::clone(&shared), false, false))
    }

    #[test]
    fn the_owner_takes_its_newest_job_and_a_thief_the_oldest() {
        let [owner, thief] = two_workers();
        let jobs = [0, 1, 2].map(|number| {
            let (job, identity) = JobRef::dummy(number);
            owner.push(job, Priority::Normal);
            identity
        });
        assert!(thief.next_job(false).is_none());
        assert!(thief.next_job(true).unwrap().is(jobs[0]));
        assert!(owner.next_job(true).unwrap().is(jobs[2]));
    }

    #[test]
    fn a_pinned_job_is_never_stolen_and_a_high_one_is_stolen_before_a_normal_one_starts() {
        let [owner, thief] = two_workers();
        let [(pinned, _), (high, is_high), (normal, is_normal)] = [0, 1, 2].map(JobRef::dummy);
        owner.pin(pinned, Priority::High);
        owner.push(high, Priority::High);
        thief.push(normal, Priority::Normal);
        assert!(thief.next_job(false).unwrap().is(is_high));
        assert!(thief.next_job(true).unwrap().is(is_normal));
        assert!(thief.next_job(true).is_none() && owner.has_pinned_jobs());
    }
}
