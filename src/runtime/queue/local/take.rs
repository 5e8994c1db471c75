//! Finding the next job for one worker.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::LocalQueues;
use crate::base::tuning::{VICTIMS_PER_ROUND, WAKE_TIME};
use crate::context::Priority;
use crate::runtime::queue::JobRef;
use crate::runtime::queue::handle::steal_with;
use crate::wait::LocalScheduler;

use Source::{Deferred, Inboxes, Injector, Next, Sample, Steal};

/// Somewhere to look for a job.
#[derive(Clone, Copy)]
pub(in crate::runtime) enum Source {
    /// What has been pinned to this worker.
    Inboxes,
    /// Its own deque: the job that is next in order, the oldest, and the oldest if there may be a task among them.
    Next,
    Oldest,
    TowardTask,
    /// What other workers have left for one with a smaller load.
    Deferred,
    Injector,
    /// The deques of all the other workers, or of a few.
    Steal,
    Sample,
}

impl LocalQueues {
    /// The job to start next while all are `Normal`: from the nearest queue that has one.
    #[inline(always)]
    pub(in crate::runtime) fn next_normal_job(&self, may_steal: bool) -> Option<JobRef> {
        let near = self.take_from(Priority::Normal, Inboxes).or_else(|| self.take_from(Priority::Normal, Next));
        near.or_else(|| self.fetch(may_steal))
    }

    /// The job to start next, if one has at least the priority `lowest`: the highest priority first, and within one
    /// priority the nearest queue first.
    #[inline(never)]
    pub(in crate::runtime) fn next_job(&self, lowest: Priority, may_steal: bool) -> Option<(JobRef, Priority)> {
        use Priority::{High, Low, Normal};
        if let Some(isolated) = self.isolated() {
            return Some((isolated.pop()?, lowest));
        }
        if !self.uses_priorities() {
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
    pub(in crate::runtime) fn take(&self, priority: Priority, sources: &[Source]) -> Option<JobRef> {
        sources.iter().find_map(|&source| self.take_from(priority, source))
    }

    /// Takes the task that has waited longest for a computation of the priority `running`, or one that outranks it.
    pub(in crate::runtime) fn take_waiting_task(&self, running: Priority, may_be_equal: bool) -> Option<JobRef> {
        let urgent =
            running.higher().filter(|_| self.uses_priorities()).and_then(|lowest| self.next_job(lowest, false));
        let equal = || may_be_equal.then(|| self.take(running, &[Deferred, Injector, Source::TowardTask])).flatten();
        urgent.map(|(job, _)| job).or_else(equal)
    }

    /// Takes the most important job of this worker's inboxes, if it has at least the priority `lowest`.
    pub(in crate::runtime) fn take_from_inboxes(&self, lowest: Priority) -> Option<JobRef> {
        let mut priorities = self.shared.priorities().iter().filter(|&&priority| !lowest.outranks(priority));
        priorities.find_map(|&priority| self.take_from(priority, Inboxes))
    }

    #[inline(always)]
    fn take_from(&self, priority: Priority, source: Source) -> Option<JobRef> {
        loop {
            let job = match source {
                Inboxes => return self.pop_inboxes(priority),
                _ if !self.takes_shared(priority) => return None,
                Deferred if self.shared.deferred[priority].is_empty() => return None,
                Deferred => return self.placement.take_deferred(self.view(), priority, Instant::now()),
                Next => self.own.deques[priority].pop_next(|| self.notify_thieves()),
                Source::TowardTask if !self.may_have_task(priority) => None,
                Source::Oldest | Source::TowardTask => self.own.deques[priority].pop_oldest(),
                Injector => self.pop_injector(priority),
                Steal => self.steal_one(priority, usize::MAX),
                Sample => self.steal_one(priority, VICTIMS_PER_ROUND),
            }?;
            if let Some(job) = self.placement.admit(
                self.view(),
                job,
                priority,
                matches!(source, Next | Source::Oldest | Source::TowardTask),
            ) {
                return Some(job);
            }
        }
    }

    #[inline(always)]
    fn pop_inboxes(&self, priority: Priority) -> Option<JobRef> {
        if self.is_isolated.get() {
            return self.pop_isolated();
        }
        let handle = &*self.own.handle;
        let main = || handle.serves_main.load(Relaxed).then(|| self.shared.main.pop(priority)).flatten();
        handle.pinned.pop(priority).or_else(main)
    }

    #[cold]
    fn pop_isolated(&self) -> Option<JobRef> {
        self.isolated()?.pop()
    }

    fn pop_injector(&self, priority: Priority) -> Option<JobRef> {
        let injector = &self.shared.injectors[priority];
        if injector.is_empty() { None } else { steal_with(|| injector.steal()) }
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
        if LocalScheduler::with_current(|local| local.is_some_and(|local| local.ready().take_remote_wake())) {
            self.batch.note_awaited();
        }
        match self.batch.size(Instant::now) {
            0 => None,
            size @ 2.. if self.may_take_batches && self.fetch_batch(size, may_steal) => {
                self.batch.note_taken(self.own.deques[NORMAL].len(), Instant::now());
                self.notify_thieves();
                self.take(NORMAL, &[Next])
            }
            _ => {
                let job = self.take(NORMAL, if may_steal { &[Injector, Sample] } else { &[Injector] })?;
                self.batch.note_taken(1, Instant::now());
                Some(job)
            }
        }
    }

    /// Moves up to `limit` jobs into this worker's deque, which is empty. Says whether it found any.
    fn fetch_batch(&self, limit: usize, may_steal: bool) -> bool {
        let (injector, own) = (&self.shared.injectors[Priority::Normal], &self.own.deques[Priority::Normal]);
        (!injector.is_empty() && own.fill(|own| injector.steal_batch_with_limit(own, limit).is_success()))
            || (may_steal && self.steal_batch(limit))
    }

    /// The serial of the job on the board, if it has a place and this worker has not run it.
    pub(super) fn new_posting(&self) -> Option<usize> {
        let board = &self.shared.board;
        let is_open = board.places() > 0 && self.index.is_some() && self.takes_shared(Priority::Normal);
        is_open.then(|| board.serial()).filter(|&serial| serial != self.posting_run.get())
    }

    /// Takes a place on the board, for a job that was there at an earlier look too, and has not ended as soon as it may
    /// have expected to. A short loop would only have to wait for its helpers.
    pub(in crate::runtime) fn take_posted(&self, now: Instant) -> Option<JobRef> {
        let (serial, board) = (self.new_posting()?, &self.shared.board);
        let Some((_, since)) = self.posting_seen.get().filter(|&(seen, _)| seen == serial) else {
            self.posting_seen.set(Some((serial, now)));
            return None;
        };
        if board.is_brief() && now < since + WAKE_TIME {
            return None;
        }
        self.posting_run.set(serial);
        board.take_place()
    }

    /// Takes the next child of a scope for its owner to run in place, unless more important work is at hand. The
    /// children have the priority `inherited`, unless they have asked for another.
    #[inline(always)]
    pub(in crate::runtime) fn take_child(
        &self,
        inherited: Priority,
        is_child: impl Fn(&JobRef) -> bool,
    ) -> Option<JobRef> {
        if let Some(isolated) = self.isolated() {
            return isolated.pop_child_if(&is_child);
        }
        let priority = if self.uses_priorities() { self.top_priority()? } else { Priority::Normal };
        // A reservation is for the sake of a `High` task, so it does not keep that from running its own children.
        if inherited != Priority::High && !self.takes_shared(priority) {
            return None;
        }
        let next = self.own.deques[priority].pop_next(|| self.notify_thieves())?;
        if !is_child(&next) {
            self.push(next, priority, None);
            return None;
        }
        self.placement.admit(self.view(), next, priority, false)
    }

    /// Takes back the newest job of this worker's deque, if it is `wanted`.
    #[inline(always)]
    pub(in crate::runtime) fn pop_if(&self, priority: Priority, wanted: impl Fn(&JobRef) -> bool) -> Option<JobRef> {
        // A thief may have looked while the job was out of the deque, and gone to sleep.
        self.own.deques[priority].pop_newest_if(wanted, || {
            self.note_pushed(priority);
            self.notify_thieves();
        })
    }

    /// Gives up the entries at the ends of this worker's queues whose jobs have been started through another.
    pub(in crate::runtime) fn drop_claimed_jobs(&self) {
        for &priority in self.shared.priorities() {
            std::iter::from_fn(|| self.pop_if(priority, JobRef::is_claimed)).for_each(JobRef::release);
        }
        for inbox in self.own_inboxes().filter(|inbox| !inbox.is_empty()) {
            std::iter::from_fn(|| inbox.pop_claimed()).for_each(JobRef::release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::queue::SharedQueues;

    fn two_workers() -> [LocalQueues; 2] {
        let (mut owners, shared) = SharedQueues::with_workers(2);
        [(); 2].map(|()| LocalQueues::new(owners.remove(0), shared.clone(), true, false))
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
        owner.pin(pinned, Priority::High);
        owner.push(high, Priority::High, None);
        thief.push(normal, Priority::Normal, None);
        assert!(next(&thief, false).unwrap().is(is_high));
        assert!(next(&thief, true).unwrap().is(is_normal));
        assert!(next(&thief, true).is_none() && owner.has_pinned_jobs());
    }

    #[test]
    fn priorities_are_forgotten_once_no_such_job_is_queued() {
        let [owner, other] = two_workers();
        owner.push(JobRef::dummy(0).0, Priority::Low, None);
        other.do_upkeep();
        assert!(owner.uses_priorities() && next(&owner, false).is_some());
        other.do_upkeep();
        assert!(!owner.uses_priorities());
    }

    #[test]
    fn a_reserved_worker_takes_only_high_jobs_until_every_other_is_idle_and_reserved() {
        let [first, last] = two_workers();
        first.push(JobRef::dummy(0).0, Priority::Normal, None);
        let share = first.reserve().unwrap();
        first.end_reservation_if_last();
        assert!(next(&first, true).is_none());
        last.reserve().unwrap();
        assert!(next(&last, true).is_none());
        last.end_reservation_if_last();
        assert!(last.take(Priority::Normal, &[Steal]).is_some());
        first.unreserve(share);
        assert!(first.takes_shared(Priority::Low));
    }
}
