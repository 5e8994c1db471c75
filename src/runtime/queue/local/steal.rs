//! Getting jobs and forks from other workers, and letting them have this worker's forks (see `forks`).

use std::iter;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::LocalQueues;
use crate::base::spin_until;
use crate::base::tuning::{LOOKS_FOR_ANSWER, VICTIMS_PER_ROUND};
use crate::context::Priority;
use crate::runtime::queue::handle::{QueueHandle, steal_with};
use crate::runtime::queue::{ForkList, JobRef, PRIORITIES};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoneTasks {
    Take,
    Leave,
    Left,
}

impl LocalQueues {
    /// Tries up to `limit` of the other threads that could have jobs. The next search begins where this one ends.
    fn find_in_others<T>(&self, limit: usize, mut find: impl FnMut(&QueueHandle) -> Option<T>) -> Option<T> {
        let shared = &*self.shared;
        if !self.has_thieves {
            return None;
        }
        if shared.workers.is_empty() {
            return shared.with_guests(|all| {
                let (before, after) = all.split_at(self.random(all.len()));
                after.iter().chain(before).filter(|other| !Arc::ptr_eq(other, &self.own.handle)).find_map(|it| find(it))
            });
        }
        let mut tried = 0;
        let found = shared.victims.find_from(self.next_victim.get(), |index| {
            if Some(index) == self.index {
                return None;
            }
            self.next_victim.set(index);
            if tried == limit {
                return Some(None);
            }
            tried += 1;
            find(&shared.workers[index]).map(Some)
        });
        self.own.counters().steal_attempts.add(tried as i64);
        found.flatten()
    }

    fn any_other(&self, limit: usize, mut test: impl FnMut(&QueueHandle) -> bool) -> bool {
        self.find_in_others(limit, |other| test(other).then_some(())).is_some()
    }

    /// For a searcher that is about to sleep. Spares later searches the workers that have nothing to steal.
    pub(super) fn forget_empty_victims(&self) {
        self.shared.victims.retain(|index| {
            self.own.counters().steal_attempts.add(i64::from(Some(index) != self.index));
            self.shared.workers[index].may_have_work(&PRIORITIES)
        });
    }

    /// Makes the next search begin anywhere, so that no worker's old jobs are overlooked for ever.
    pub(in crate::runtime::queue) fn choose_new_victim(&self) {
        self.next_victim.set(self.random(self.shared.workers.len()));
    }

    pub(super) fn can_steal(&self, priority: Priority) -> bool {
        self.any_other(usize::MAX, |victim| !victim.stealers[priority].is_empty())
    }

    /// Runs a `search` that `does` or does not steal a task which is alone in its deque, and says whether it has left
    /// one. A worker leaves such a task for a moment, since it may be the partner of its spawner.
    pub(in crate::runtime) fn taking_lone_tasks<R>(&self, does: bool, search: impl FnOnce() -> R) -> (R, bool) {
        self.lone_tasks.set(if does { LoneTasks::Take } else { LoneTasks::Leave });
        (search(), self.lone_tasks.replace(LoneTasks::Leave) == LoneTasks::Left)
    }

    pub(super) fn steal_one(&self, priority: Priority, victims: usize) -> Option<JobRef> {
        let job = self.find_in_others(victims, |victim| {
            let stealer = &victim.stealers[priority];
            let leaves_lone = victims != usize::MAX && self.lone_tasks.get() != LoneTasks::Take;
            match stealer.len() {
                0 => None,
                1 if leaves_lone && victim.has_lone_task.load(Relaxed) => {
                    self.lone_tasks.set(LoneTasks::Left);
                    None
                }
                _ => steal_with(|| stealer.steal()),
            }
        })?;
        self.own.counters().steals.add(1);
        Some(job)
    }

    /// Moves up to `limit` `Normal` jobs into this worker's deque, which is empty. Says whether it found any.
    pub(super) fn steal_batch(&self, limit: usize) -> bool {
        let own = &self.own.deques[Priority::Normal];
        let has_stolen = self.any_other(VICTIMS_PER_ROUND, |victim| {
            let stealer = &victim.stealers[Priority::Normal];
            stealer.len() > usize::from(victim.has_lone_task.load(Relaxed))
                && own.fill(|own| stealer.steal_batch_with_limit(own, limit).is_success())
        });
        self.own.counters().steals.add(own.len() as i64);
        has_stolen
    }

    /// About how many jobs other searchers would find, counted no further than `enough`.
    pub(super) fn count_jobs_for_others(&self, enough: usize) -> usize {
        let priorities = self.shared.priorities();
        let mut jobs: usize =
            priorities.iter().map(|&it| self.shared.injectors[it].len() + self.own.deques[it].len()).sum();
        jobs += self.shared.board.places();
        if jobs < enough {
            self.any_other(VICTIMS_PER_ROUND, |other| {
                jobs += priorities.iter().map(|&it| other.stealers[it].len()).sum::<usize>();
                jobs >= enough
            });
        }
        jobs
    }

    /// Whether another searcher might find something to do.
    pub(in crate::runtime) fn may_have_work_for_others(&self) -> bool {
        let priorities = self.shared.priorities();
        priorities.iter().any(|&it| !(self.shared.injectors[it].is_empty() && self.own.deques[it].is_empty()))
            || self.shared.has_deferred_jobs()
            || self.shared.board.places() > 0
            || self.any_other(usize::MAX, |other| other.may_have_work(priorities))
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

    /// Asks one worker that has not been asked yet to queue its forks. False if it finds none.
    pub(in crate::runtime) fn request_forks(&self) -> bool {
        self.shares_work() && self.any_other(VICTIMS_PER_ROUND, |other| other.forks.request())
    }

    /// For a worker that never goes idle: asks first, and takes from those who have not answered since.
    pub(in crate::runtime::queue) fn request_or_take_forks(&self) {
        if self.shares_work() && !self.any_other(usize::MAX, |other| other.forks.request()) {
            self.take_forks(&self.lists_that_hide_forks());
        }
    }

    /// For a worker that is about to sleep. False means that every other worker will queue its next fork by itself.
    pub(in crate::runtime) fn obtain_forks(&self) -> bool {
        let lists = self.lists_that_hide_forks();
        // Taking forks interrupts every core, so the owners first get the time to reach their next `join`.
        let has_asked = lists.iter().filter(|list| list.request()).count() > 0;
        let is_answered = || lists.iter().any(|list| list.has_answered());
        if has_asked && spin_until(iter::repeat_n(16, LOOKS_FOR_ANSWER), is_answered) {
            return true;
        }
        self.take_forks(&lists)
    }

    fn lists_that_hide_forks(&self) -> Vec<Arc<ForkList>> {
        let mut lists = Vec::new();
        self.any_other(usize::MAX, |other| {
            lists.extend(other.forks.may_hide_forks().then(|| Arc::clone(&other.forks)));
            false
        });
        lists
    }

    fn take_forks(&self, lists: &[Arc<ForkList>]) -> bool {
        let found = ForkList::take_all(lists.iter().map(|list| &**list), &|fork, it| self.push_quietly(fork, it));
        if found {
            self.own.counters().steals.add(1);
            self.notify_thieves();
        }
        found
    }
}
