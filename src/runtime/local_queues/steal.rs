//! Getting jobs and forks from other workers, and letting them have this worker's forks (see `queues::forks`).

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use super::LocalQueues;
use crate::base::tuning::{FEW_JOBS, LARGEST_BATCH, LOOKS_FOR_ANSWER, TINY, VICTIMS_PER_ROUND, WAKE_TIME};
use crate::base::{PRIORITIES, Priority, spin_until};
use crate::runtime::queues::{ForkList, JobRef, steal_with};
use crate::runtime::workers::WorkerShared;
use crate::wait::random_below;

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
