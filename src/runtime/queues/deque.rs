//! The order in which a worker starts the jobs of its own deque.
//!
//! The children of one parent should start in the order of their spawning, and yet a tree of tasks must be walked depth
//! first. So the jobs at the old end that share a parent are the *base*, which the owner takes oldest first, as thieves
//! do. Whatever is pushed on top of them goes before them, newest first. A long run of siblings up there is reversed.

use std::cell::Cell;

use crossbeam_deque::{Steal, Stealer, Worker};

use super::JobRef;
use crate::base::Id;
use crate::base::tuning::FEW_JOBS;

/// The code that has spawned a task, and the task's scope. A job with no parent has no siblings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Parent(pub(crate) Option<Id>, pub(crate) Option<super::GroupPtr>);

// SAFETY: the pointer is only compared.
unsafe impl Send for Parent {}

pub(crate) struct Deque {
    jobs: Worker<JobRef>,
    pub(crate) oldest: Stealer<JobRef>,
    base_parent: Cell<Option<Parent>>,
    /// How many jobs are above the base, or more if thieves have taken some of them.
    above: Cell<usize>,
    /// The parent of the newest of those, and how many it has pushed in a row.
    run: Cell<(Option<Parent>, usize)>,
    /// Not only forks have been pushed since the deque was last empty.
    has_had_task: Cell<bool>,
}

impl Deque {
    pub(crate) fn new() -> Deque {
        let (jobs, (base_parent, above, run, has_had_task)) = (Worker::new_lifo(), Default::default());
        Deque { oldest: jobs.stealer(), jobs, base_parent, above, run, has_had_task }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.jobs.len()
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub(crate) fn may_have_task(&self) -> bool {
        self.has_had_task.get() && !self.is_empty()
    }

    /// Says whether the deque had no task before.
    #[inline(always)]
    pub(crate) fn push_task(&self, job: JobRef, parent: Option<Parent>) -> bool {
        self.push(job, parent);
        !self.has_had_task.replace(true)
    }

    #[inline(always)]
    pub(crate) fn push(&self, job: JobRef, parent: Option<Parent>) {
        if self.is_empty() {
            self.has_had_task.set(false);
            self.base_parent.set(parent);
            self.above.set(0);
        }
        if self.above.get() > 0 || parent.is_none() || parent != self.base_parent.get() {
            let (last, len) = self.run.get();
            self.run.set((parent, if parent.is_some() && parent == last { len + 1 } else { 1 }));
            self.above.update(|above| above + 1);
        }
        self.jobs.push(job);
    }

    /// Lets `steal` move jobs into this deque, which is empty.
    pub(crate) fn fill(&self, steal: impl FnOnce(&Worker<JobRef>) -> bool) -> bool {
        let has_stolen = steal(&self.jobs);
        self.above.set(self.len());
        self.has_had_task.set(true);
        has_stolen
    }

    /// The job that should start next. `notify` is called if thieves may have missed others meanwhile.
    #[inline(always)]
    pub(crate) fn pop_next(&self, notify: impl FnOnce()) -> Option<JobRef> {
        if self.above.get() == 0 && self.len() > 1 {
            return self.pop_oldest();
        }
        if self.run.get().1 > FEW_JOBS {
            let run: Vec<_> = std::iter::from_fn(|| self.jobs.pop()).take(self.run.get().1).collect();
            run.into_iter().for_each(|job| self.jobs.push(job));
            notify();
        }
        self.pop_newest()
    }

    #[inline(never)]
    pub(crate) fn pop_oldest(&self) -> Option<JobRef> {
        steal_with(|| self.oldest.steal())
    }

    fn pop_newest(&self) -> Option<JobRef> {
        self.run.set((None, 0));
        self.above.update(|above| above.saturating_sub(1));
        self.jobs.pop()
    }

    /// The newest job if it is `wanted`. Otherwise all stays as it was, and `notify` is called if there is such a job.
    #[inline(always)]
    pub(crate) fn pop_newest_if(&self, wanted: impl Fn(&JobRef) -> bool, notify: impl FnOnce()) -> Option<JobRef> {
        let before = (self.run.get(), self.above.get());
        let newest = self.pop_newest()?;
        if wanted(&newest) {
            return Some(newest);
        }
        self.jobs.push(newest);
        self.run.set(before.0);
        self.above.set(before.1);
        notify();
        None
    }
}

/// Repeats a steal for as long as it loses a race with another.
pub(crate) fn steal_with(attempt: impl FnMut() -> Steal<JobRef>) -> Option<JobRef> {
    std::iter::repeat_with(attempt).find(|steal| !steal.is_retry())?.success()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_base_goes_oldest_first_after_all_that_is_above_it() {
        let (deque, parents) = (Deque::new(), [8, 16].map(|word| Some(Parent(Id::from_word(word), None))));
        let push = |number: usize, parent: usize| deque.push(JobRef::dummy(number).0, parents[parent]);
        let pop = || deque.pop_next(|| ()).and_then(|job| (0..4).find(|&number| job.is(JobRef::dummy(number).1)));
        (0..3).for_each(|number| push(number, 0));
        assert_eq!(pop(), Some(0));
        push(3, 0);
        (0..2).for_each(|number| push(number, 1));
        assert_eq!(Vec::from_iter(std::iter::from_fn(pop)), [1, 0, 1, 2, 3]);

        push(3, 0);
        (0..=FEW_JOBS).for_each(|index| push(index.min(2), 1));
        assert_eq!([pop(), pop(), pop()], [0, 1, 2].map(Some));
    }
}
