//! Finding the next job for one worker: in its own queues, in the shared ones, or with another worker. That includes
//! asking for forks, and answering those who ask (see `queues::forks`).

use std::cell::Cell;
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::Instant;

use Source::{Deferred, Inboxes, Injector, Next, Sample, Steal};

use super::LocalQueues;
use crate::base::tuning::{FEW_JOBS, LARGEST_BATCH, LOOKS_FOR_ANSWER, TINY, VICTIMS_PER_ROUND, WAKE_TIME};
use crate::base::{PRIORITIES, Priority, spin_until};
use crate::runtime::queues::{ForkList, JobRef, steal_with};
use crate::runtime::workers::WorkerShared;
use crate::wait::random_below;
use crate::wake::ReadyQueue;

/// Somewhere to look for a job.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// What has been pinned to this worker.
    Inboxes,
    /// The job of its own deque that is next in order.
    Next,
    /// The oldest job of its own deque.
    Oldest,
    /// As `Oldest`, but only if the deque may hold a task, and not just forks.
    TowardTask,
    /// What other workers have left for one with a smaller load.
    Deferred,
    Injector,
    /// The deques of all the workers that may have jobs.
    Steal,
    /// The deques of a few of those.
    Sample,
}

impl LocalQueues {
    /// The job to start next while all are `Normal`: from the nearest queue that has one.
    #[inline(always)]
    pub(crate) fn next_normal_job(&self, may_steal: bool) -> Option<JobRef> {
        let pinned = self.take_from(Priority::Normal, Inboxes);
        if pinned.is_some() { pinned } else { self.take_from(Priority::Normal, Next).or_else(|| self.fetch(may_steal)) }
    }

    /// The job to start next, if one has at least the priority `lowest`: the highest priority first, and within one
    /// priority the nearest queue first.
    #[inline(never)]
    pub(crate) fn next_job(&self, lowest: Priority, may_steal: bool) -> Option<(JobRef, Priority)> {
        use Priority::{High, Low, Normal};
        if let Some(isolated) = self.isolated() {
            return Some((isolated.pop()?, lowest));
        }
        if !self.shared.uses_priorities() {
            return if lowest == High { None } else { Some((self.next_normal_job(may_steal)?, Normal)) };
        }
        let from = |priority: Priority, sources: &[Source]| {
            if lowest.outranks(priority) { None } else { Some((self.take(priority, sources)?, priority)) }
        };
        let near = |priority| from(priority, &[Inboxes, Next, Deferred, Injector]);
        let hinted_high = || {
            let hint = &self.shared.may_have_high_job;
            if !(self.shares_work() && hint.load(Relaxed) && hint.swap(false, Relaxed)) {
                return None;
            }
            let job = from(High, &[Steal])?;
            // There may be more.
            hint.store(true, Relaxed);
            Some(job)
        };
        let job = near(High).or_else(hinted_high).or_else(|| near(Normal));
        // Before it starts a `Low` job, a worker always tries to steal a more important one.
        let has_low = || lowest == Low && self.top_priority() == Some(Low);
        if job.is_some() || !(may_steal || has_low()) {
            return job;
        }
        let stolen = |priority| from(priority, &[Steal]);
        stolen(High).or_else(|| stolen(Normal)).or_else(|| near(Low)).or_else(|| stolen(Low))
    }

    /// Takes a job to start here from the first of `sources` that has one.
    #[inline(always)]
    pub(crate) fn take(&self, priority: Priority, sources: &[Source]) -> Option<JobRef> {
        sources.iter().find_map(|&source| self.take_from(priority, source))
    }

    /// Takes a job that a computation of the priority `running` must let start: one that is pinned here and has no
    /// less, or any that outranks it.
    pub(crate) fn take_urgent(&self, running: Priority) -> Option<JobRef> {
        let pinned =
            self.shared.priorities().filter(|&it| !running.outranks(it)).find_map(|it| self.take_from(it, Inboxes));
        let higher = running.higher().filter(|_| self.shared.uses_priorities());
        pinned.or_else(|| Some(self.next_job(higher?, false)?.0))
    }

    #[inline(always)]
    fn take_from(&self, priority: Priority, source: Source) -> Option<JobRef> {
        loop {
            let job = match source {
                Inboxes => return self.pop_inboxes(priority),
                _ if !self.takes_shared(priority) => return None,
                Deferred if self.shared.deferred[priority].is_empty() => return None,
                Deferred => return self.placement.take_deferred(priority, Instant::now()),
                Next => self.deques[priority].pop_next(|| self.notify_thieves()),
                Source::TowardTask if !self.deques[priority].may_have_task() => None,
                Source::Oldest | Source::TowardTask => self.deques[priority].pop_oldest(),
                Injector if self.shared.injectors[priority].is_empty() => None,
                Injector => steal_with(|| self.shared.injectors[priority].steal()),
                Steal => self.steal_one(priority, usize::MAX),
                Sample => self.steal_one(priority, VICTIMS_PER_ROUND),
            }?;
            let is_own = matches!(source, Next | Source::Oldest | Source::TowardTask);
            if let Some(job) = self.placement.admit(job, priority, is_own) {
                return Some(job);
            }
        }
    }

    #[inline(always)]
    fn pop_inboxes(&self, priority: Priority) -> Option<JobRef> {
        if let Some(isolated) = &*self.isolated.borrow() {
            return isolated.pop();
        }
        let pinned = self.own.pinned.pop(priority);
        if pinned.is_none() && self.own.serves_main.load(Relaxed) { self.shared.main.pop(priority) } else { pinned }
    }

    /// Takes `Normal` jobs from the shared queues or else steals some, for a worker that has none of its own.
    #[inline(never)]
    fn fetch(&self, may_steal: bool) -> Option<JobRef> {
        const NORMAL: Priority = Priority::Normal;
        if let Some(job) = self.take_from(NORMAL, Deferred) {
            return Some(job);
        }
        if !self.takes_shared(NORMAL) || (!may_steal && self.shared.injectors[NORMAL].is_empty()) {
            return None;
        }
        let (size, pause_end) = self.search.next_batch(Instant::now, ReadyQueue::take_has_woken_other());
        if let Some(end) = pause_end.filter(|_| self.shared.takes_batches) {
            spin_until(std::iter::repeat(4), || self.own.mailbox.has_mail() || Instant::now() >= end);
        }
        if size > 1 && self.shared.takes_batches && self.fetch_batch(size, may_steal) {
            self.search.last_taken.set(Some((Instant::now(), self.deques[NORMAL].len())));
            self.notify_thieves();
            return self.take(NORMAL, &[Next]);
        }
        let job = self.take(NORMAL, if may_steal { &[Injector, Sample] } else { &[Injector] })?;
        self.search.last_taken.set(Some((Instant::now(), 1)));
        Some(job)
    }

    /// Takes the next child of a scope for its owner to run in place, unless more important work is at hand. The
    /// children have the priority `inherited`, unless they have asked for another.
    #[inline(always)]
    pub(crate) fn take_child(&self, inherited: Priority, is_child: impl Fn(&JobRef) -> bool) -> Option<JobRef> {
        if let Some(isolated) = self.isolated() {
            return isolated.pop_child_if(&is_child);
        }
        let priority = if self.shared.uses_priorities() { self.top_priority()? } else { Priority::Normal };
        // A reservation is for the sake of a `High` task, so it does not keep that from running its own children.
        if inherited != Priority::High && !self.takes_shared(priority) {
            return None;
        }
        let next = self.deques[priority].pop_next(|| self.notify_thieves())?;
        if !is_child(&next) {
            self.push(next, priority, None);
            return None;
        }
        self.placement.admit(next, priority, false)
    }

    /// Takes the second side of a `join` back out of this worker's queues, if it is still the newest job there.
    pub(crate) fn take_back(&self, job: &crate::runtime::Job, priority: Priority) -> Option<JobRef> {
        match self.isolated() {
            Some(isolated) => isolated.pop_child_if(&|it| it.is(job)),
            None => self.pop_if(priority, |it| it.is(job)),
        }
    }

    /// Takes back the newest job of this worker's deque, if it is `wanted`.
    fn pop_if(&self, priority: Priority, wanted: impl Fn(&JobRef) -> bool) -> Option<JobRef> {
        // A thief may have looked while the job was out of the deque, and gone to sleep.
        self.deques[priority].pop_newest_if(wanted, || {
            self.note_pushed(priority);
            self.notify_thieves();
        })
    }

    /// Gives up the entries at the ends of this worker's queues whose jobs have been started through another.
    pub(crate) fn drop_claimed_jobs(&self) {
        for priority in self.shared.priorities() {
            std::iter::from_fn(|| self.pop_if(priority, JobRef::is_claimed)).for_each(JobRef::release);
        }
        let is_claimed = |job: &mut JobRef| job.is_claimed();
        for (inbox, lane) in self.own_inboxes().flat_map(|inbox| (0..3).map(move |lane| (inbox, lane))) {
            let pop = || inbox.find_in(lane, |it| it.pop_front_if(is_claimed).or_else(|| it.pop_back_if(is_claimed)));
            std::iter::from_fn(pop).for_each(JobRef::release);
        }
    }
}

/// What a worker remembers from one search to the next.
#[derive(Default)]
pub(super) struct Search {
    /// The worker that the next search begins with.
    next_victim: Cell<usize>,
    /// The serial of the last posting that it has seen on the board, and when it first saw that.
    posting_seen: Cell<Option<(usize, Instant)>>,
    /// The serial of the last posting that it has run.
    posting_run: Cell<usize>,
    /// How many jobs it takes from another queue at a time.
    pub(super) batch_size: Cell<usize>,
    /// When it last took jobs, and how many. `None` once their time has been accounted for.
    pub(super) last_taken: Cell<Option<(Instant, usize)>>,
}

impl Search {
    /// How many jobs to take, for a worker whose own queue has run dry, and until when to leave the other queues alone.
    ///
    /// One, as a rule, which keeps the order of the shared queue and spreads large jobs. But each visit takes cache
    /// lines from whoever is filling that queue, which costs both of them far more than a tiny job does. So while its
    /// jobs are tiny a worker doubles its batch. If it still gets only a few at a time, it pauses for more to gather,
    /// unless another thread `was_waiting` for the last ones and may queue no more until then.
    pub(super) fn next_batch(&self, now: impl FnOnce() -> Instant, was_waiting: bool) -> (usize, Option<Instant>) {
        let Some((at, jobs)) = self.last_taken.take() else { return (self.batch_size.get(), None) };
        let most = if was_waiting { FEW_JOBS } else { LARGEST_BATCH };
        let size = if now() - at < TINY * jobs as u32 { 2 * self.batch_size.get().max(1) } else { 1 };
        self.batch_size.set(size.min(most));
        (size.min(most), (size > LARGEST_BATCH && jobs < FEW_JOBS && !was_waiting).then(|| at + WAKE_TIME))
    }
}

impl LocalQueues {
    /// Tries up to `limit` of the other threads that could have jobs. The next search begins where this one ends.
    fn find_in_others<T>(&self, limit: usize, mut find: impl FnMut(&WorkerShared) -> Option<T>) -> Option<T> {
        if !self.shared.has_thieves {
            return None;
        }
        if self.shared.workers.is_empty() {
            let guests = self.shared.guests();
            let (before, after) = guests.split_at(random_below(guests.len()));
            return after.iter().chain(before).filter(|other| !Arc::ptr_eq(other, &self.own)).find_map(|it| find(it));
        }
        let others = self.shared.victims.iter_from(self.search.next_victim.get()).filter(|&it| Some(it) != self.index);
        others.take(limit).find_map(|index| {
            self.own.counters.steal_attempts.add(1);
            let found = find(&self.shared.workers[index]);
            self.search.next_victim.set(index + usize::from(found.is_none()));
            found
        })
    }

    pub(super) fn any_other(&self, limit: usize, mut test: impl FnMut(&WorkerShared) -> bool) -> bool {
        self.find_in_others(limit, |other| test(other).then_some(())).is_some()
    }

    /// For a searcher that is about to sleep. Spares later searches the workers that have nothing to steal.
    pub(super) fn forget_empty_victims(&self) {
        self.shared.victims.retain(|index| {
            self.own.counters.steal_attempts.add(i64::from(Some(index) != self.index));
            self.shared.workers[index].may_have_work(&PRIORITIES)
        });
    }

    /// Makes the next search begin anywhere, so that no worker's old jobs are overlooked for ever.
    pub(crate) fn choose_new_victim(&self) {
        self.search.next_victim.set(random_below(self.shared.workers.len()));
    }

    pub(super) fn steal_one(&self, priority: Priority, victims: usize) -> Option<JobRef> {
        let has_job = |victim: &WorkerShared| !victim.stealers[priority].is_empty();
        let steal =
            |victim: &WorkerShared| has_job(victim).then(|| steal_with(|| victim.stealers[priority].steal()))?;
        self.find_in_others(victims, steal).inspect(|_| self.own.counters.steals.add(1))
    }

    /// Moves up to `limit` `Normal` jobs into this worker's deque, which is empty. Says whether it found any.
    pub(super) fn fetch_batch(&self, limit: usize, may_steal: bool) -> bool {
        let (injector, own) = (&self.shared.injectors[Priority::Normal], &self.deques[Priority::Normal]);
        let steal = |victim: &WorkerShared| {
            let stealer = &victim.stealers[Priority::Normal];
            let has_stolen =
                !stealer.is_empty() && own.fill(|it| stealer.steal_batch_with_limit(it, limit).is_success());
            self.own.counters.steals.add(own.len() as i64);
            has_stolen
        };
        (!injector.is_empty() && own.fill(|own| injector.steal_batch_with_limit(own, limit).is_success()))
            || (may_steal && self.any_other(VICTIMS_PER_ROUND, steal))
    }

    /// How many jobs another searcher would find in the injector, on the board and in this worker's deque.
    fn count_near_jobs(&self) -> usize {
        let count = |priority| self.shared.injectors[priority].len() + self.deques[priority].len();
        self.shared.priorities().map(count).sum::<usize>() + self.shared.board.places()
    }

    /// About how many jobs other searchers would find, counted no further than `enough`.
    pub(super) fn count_jobs_for_others(&self, enough: usize) -> usize {
        let mut jobs = self.count_near_jobs();
        self.any_other(if jobs < enough { VICTIMS_PER_ROUND } else { 0 }, |other| {
            jobs += self.shared.priorities().map(|it| other.stealers[it].len()).sum::<usize>();
            jobs >= enough
        });
        jobs
    }

    /// Whether another searcher might find something to do.
    pub(super) fn may_have_work_for_others(&self) -> bool {
        let priorities: &[_] = if self.shared.uses_priorities() { &PRIORITIES } else { &[Priority::Normal] };
        let is_near = self.count_near_jobs() > 0 || self.shared.has_deferred_jobs();
        is_near || self.any_other(usize::MAX, |other| other.may_have_work(priorities))
    }

    /// The serial of the job on the board, if it has a place and this worker has not run it.
    pub(super) fn new_posting(&self) -> Option<usize> {
        let is_open = self.shared.board.places() > 0 && self.index.is_some() && self.takes_shared(Priority::Normal);
        is_open.then(|| self.shared.board.serial()).filter(|&serial| serial != self.search.posting_run.get())
    }

    /// Takes a place on the board, for a job that was there at an earlier look too. A short loop would only have to
    /// wait for its helpers, so one that expects to be short is left alone until it has proved longer.
    pub(crate) fn take_posted(&self, now: Instant) -> Option<JobRef> {
        let (serial, board) = (self.new_posting()?, &self.shared.board);
        let Some((_, since)) = self.search.posting_seen.get().filter(|&(seen, _)| seen == serial) else {
            self.search.posting_seen.set(Some((serial, now)));
            return None;
        };
        if board.is_brief() && now < since + WAKE_TIME {
            return None;
        }
        self.search.posting_run.set(serial);
        board.take_place()
    }

    /// Clears the attention flag, and queues this worker's forks if another has asked for them.
    pub(crate) fn answer_fork_request(&self) {
        if self.forks.answer(self.shared.has_thieves, &|fork, priority| self.push_quietly(fork, priority)) {
            self.notify_thieves();
        }
    }

    /// Queues the forks of the running fiber, which is about to be suspended.
    #[inline(always)]
    pub(crate) fn flush_forks(&self) {
        if self.forks.flush(&|fork, priority| self.push_quietly(fork, priority)) {
            self.notify_thieves();
        }
    }

    /// Tells thieves that this worker, which is going idle or leaving, has no forks.
    pub(crate) fn note_no_forks(&self) {
        if self.shared.has_thieves {
            self.forks.become_eager();
        }
    }

    /// Asks one worker that has not been asked yet to queue its forks.
    pub(crate) fn request_forks(&self) {
        _ = self.shares_work() && self.any_other(VICTIMS_PER_ROUND, |other| other.forks.request());
    }

    /// For a worker that never goes idle: asks first, and takes from those who have not answered since.
    pub(crate) fn request_or_take_forks(&self) {
        if self.shares_work() && !self.any_other(usize::MAX, |other| other.forks.request()) {
            self.obtain_forks();
        }
    }

    /// For a worker that is about to sleep. False means that every other worker will queue its next fork by itself.
    pub(crate) fn obtain_forks(&self) -> bool {
        let mut lists = Vec::new();
        self.any_other(usize::MAX, |other| {
            lists.extend(other.forks.may_hide_forks().then(|| Arc::clone(&other.forks)));
            false
        });
        // Taking forks interrupts every core, so the owners first get the time to reach their next `join`.
        let has_asked = lists.iter().filter(|list| list.request()).count() > 0;
        if has_asked && spin_until([16; LOOKS_FOR_ANSWER], || lists.iter().any(|list| list.is_private())) {
            return true;
        }
        let found = ForkList::take_all(lists.iter().map(|list| &**list), &|fork, it| self.push_quietly(fork, it));
        if found {
            self.own.counters.steals.add(1);
            self.notify_thieves();
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::tuning::LONGEST_RESERVATION;

    fn two_workers() -> [LocalQueues; 2] {
        LocalQueues::of_workers()
    }

    impl LocalQueues {
        pub(crate) fn of_workers<const N: usize>() -> [LocalQueues; N] {
            let (parts, shared) = crate::runtime::shared_queues::SharedQueues::with_workers();
            parts.map(|parts| LocalQueues::new(parts.shared, parts.queues, shared.clone()))
        }
    }

    fn next(queues: &LocalQueues, may_steal: bool) -> Option<JobRef> {
        queues.next_job(Priority::Low, may_steal).map(|(job, _)| job)
    }

    #[test]
    fn the_owner_takes_its_newest_job_and_a_thief_the_oldest() {
        let [owner, thief] = two_workers();
        let jobs = [0, 1, 2].map(|number| {
            let (job, identity) = JobRef::dummy(number);
            owner.push(job, Priority::Normal, None);
            identity
        });
        assert!(next(&thief, false).is_none());
        assert!(next(&thief, true).unwrap().is(jobs[0]));
        assert!(next(&owner, true).unwrap().is(jobs[2]));
    }

    #[test]
    fn a_pinned_job_is_never_stolen_and_a_high_one_is_stolen_before_a_normal_one_starts() {
        let [owner, thief] = two_workers();
        let [(pinned, _), (high, is_high), (normal, is_normal)] = [0, 1, 2].map(JobRef::dummy);
        owner.shared.pin(Some(&owner.own), pinned, Priority::High);
        owner.push(high, Priority::High, None);
        thief.push(normal, Priority::Normal, None);
        assert!(next(&thief, false).unwrap().is(is_high));
        assert!(next(&thief, true).unwrap().is(is_normal));
        assert!(next(&thief, true).is_none() && !owner.own.pinned.is_empty());
    }

    #[test]
    fn priorities_are_forgotten_once_no_such_job_is_queued() {
        let [owner, other] = two_workers();
        owner.push(JobRef::dummy(0).0, Priority::Low, None);
        other.do_upkeep();
        assert!(owner.shared.uses_priorities() && next(&owner, false).is_some());
        other.do_upkeep();
        assert!(!owner.shared.uses_priorities());
    }

    #[test]
    fn a_reserved_worker_takes_only_high_jobs_until_every_other_is_idle_and_reserved() {
        let [first, last] = two_workers();
        first.push(JobRef::dummy(0).0, Priority::Normal, None);
        let now = Instant::now();
        let share = first.reserve(now).unwrap();
        assert!(first.reserved_until(now, true).is_some() && next(&first, true).is_none());
        let _other_share = last.reserve(now).unwrap();
        assert!(last.reserved_until(now, false).is_some() && next(&last, true).is_none());
        assert!(last.reserved_until(now, true).is_none() && last.take(Priority::Normal, &[Steal]).is_some());
        drop(share);
        assert!(first.takes_shared(Priority::Low));
    }

    #[test]
    fn a_reserved_worker_still_starts_what_is_pinned_to_it() {
        let [first, _other] = two_workers();
        let _reservation = first.reserve(Instant::now()).unwrap();
        first.shared.pin(Some(&first.own), JobRef::dummy(0).0, Priority::Low);
        assert!(next(&first, false).is_some());
    }

    #[test]
    fn a_reservation_ends_when_its_time_is_up_and_the_wait_that_made_it_ends_no_later_one() {
        let ([first, _other], start) = (two_workers(), Instant::now());
        let (share, end) = (first.reserve(start).unwrap(), start + LONGEST_RESERVATION);
        assert_eq!([start, end].map(|now| first.reserved_until(now, false)), [Some(end), None]);
        let _later = first.reserve(end).unwrap();
        drop(share);
        assert!(!first.takes_shared(Priority::Normal));
    }

    #[test]
    fn batches_double_while_jobs_are_tiny_and_fall_to_one_when_they_are_not() {
        let (search, now) = (Search::default(), Instant::now());
        let after = |time| {
            search.last_taken.set(Some((now, 16)));
            search.next_batch(|| now + time, false).0
        };
        assert_eq!([TINY; 10].map(after), [2, 4, 8, 16, 32, 64, 128, 256, 256, 256]);
        assert_eq!(after(TINY * 16), 1);
    }

    #[test]
    fn a_thief_pauses_only_for_a_trickle_of_tiny_jobs_that_nobody_waits_for() {
        let (search, now) = (Search::default(), Instant::now());
        let pause = |size, jobs, was_waiting| {
            search.batch_size.set(size);
            search.last_taken.set(Some((now, jobs)));
            search.next_batch(|| now, was_waiting).1
        };
        assert_eq!(pause(LARGEST_BATCH, 2, false), Some(now + WAKE_TIME));
        assert_eq!(
            [pause(LARGEST_BATCH, 2, true), pause(LARGEST_BATCH, FEW_JOBS, false), pause(8, 2, false)],
            [None; 3]
        );
    }
}
