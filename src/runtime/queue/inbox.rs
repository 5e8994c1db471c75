//! A queue of jobs that are meant for one thread.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{JobRef, shrink_if_empty};
use crate::base::SpinLock;
use crate::context::Priority;

type Jobs = [VecDeque<JobRef>; 3];

/// First in, first out for each priority. It is nearly always empty, and a look at it then costs one load.
#[derive(Default)]
pub(in crate::runtime) struct Inbox {
    jobs: SpinLock<Jobs>,
    /// Written under the lock.
    len: AtomicUsize,
}

impl Inbox {
    pub(super) fn push(&self, job: JobRef, priority: Priority) {
        let mut jobs = self.jobs.lock();
        jobs[priority as usize].push_back(job);
        self.len.store(self.len() + 1, Relaxed);
    }

    #[inline(always)]
    pub(super) fn pop(&self, priority: Priority) -> Option<JobRef> {
        if self.is_empty() { None } else { self.take(|jobs| jobs[priority as usize].pop_front()) }
    }

    pub(super) fn pop_newest_if(&self, priority: Priority, wanted: &dyn Fn(&JobRef) -> bool) -> Option<JobRef> {
        self.take(|jobs| jobs[priority as usize].pop_back_if(|job| wanted(job)))
    }

    /// Takes every job that is `wanted`, in the order in which they would have started.
    pub(super) fn remove_all(&self, wanted: &dyn Fn(&JobRef) -> bool) -> Vec<JobRef> {
        let (mut jobs, mut removed) = (self.jobs.lock(), Vec::new());
        for jobs in jobs.iter_mut() {
            for _ in 0..jobs.len() {
                let job = jobs.pop_front().expect("the jobs have been counted");
                if wanted(&job) { removed.push(job) } else { jobs.push_back(job) }
            }
        }
        self.len.store(self.len() - removed.len(), Relaxed);
        removed
    }

    /// Takes an entry from either end whose job has been claimed.
    pub(super) fn pop_claimed(&self) -> Option<JobRef> {
        let is_claimed = |job: &mut JobRef| job.is_claimed();
        self.take(|jobs| {
            jobs.iter_mut().find_map(|jobs| jobs.pop_front_if(is_claimed).or_else(|| jobs.pop_back_if(is_claimed)))
        })
    }

    pub(super) fn has_unclaimed(&self) -> bool {
        !self.is_empty() && self.jobs.lock().iter().flatten().any(|job| !job.is_claimed())
    }

    /// Takes the job at `index`, and disturbs the order of the rest.
    pub(in crate::runtime) fn swap_remove(&self, priority: Priority, index: usize) -> Option<JobRef> {
        self.take(|jobs| jobs[priority as usize].swap_remove_back(index))
    }

    #[inline(never)]
    fn take(&self, choose: impl FnOnce(&mut Jobs) -> Option<JobRef>) -> Option<JobRef> {
        let mut jobs = self.jobs.lock();
        let job = choose(&mut jobs)?;
        jobs.iter_mut().for_each(shrink_if_empty);
        self.len.store(self.len() - 1, Relaxed);
        Some(job)
    }

    pub(in crate::runtime) fn count(&self, priority: Priority) -> usize {
        if self.is_empty() { 0 } else { self.jobs.lock()[priority as usize].len() }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
