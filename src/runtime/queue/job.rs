//! Work that has not started, with its type erased.

use std::ptr::NonNull;

use super::group::GroupPtr;
use crate::context::Priority;

/// The first field of anything that can be queued: a task, or the second side of a `join`.
pub(crate) struct Job {
    /// Runs the job to its end. It is called on a worker, and does not unwind.
    pub(crate) run: unsafe fn(NonNull<Job>),
    /// The scope that the job is a child of, whose owner may run it in place.
    pub(crate) group: Option<GroupPtr>,
}

/// The duty to run one job, exactly once.
#[must_use]
pub(crate) struct JobRef(NonNull<Job>);

// SAFETY: whoever makes one promises that the job may run on any thread that its queue leads to.
unsafe impl Send for JobRef {}

impl JobRef {
    /// # Safety
    /// The job stays valid until it has run, and may run on any thread that the chosen queue leads to. `job` points to
    /// the whole of what `run` needs, not to the first field alone.
    #[inline(always)]
    pub(crate) unsafe fn new(job: NonNull<Job>) -> JobRef {
        JobRef(job)
    }

    #[inline(always)]
    pub(crate) fn is(&self, job: &Job) -> bool {
        self.0 == NonNull::from(job)
    }

    #[inline(always)]
    pub(crate) fn group(&self) -> Option<GroupPtr> {
        // SAFETY: the job has not run, so it is valid.
        unsafe { self.0.as_ref() }.group
    }

    /// # Safety
    /// The calling thread is a worker.
    #[inline(always)]
    pub(in crate::runtime) unsafe fn run(self) {
        // SAFETY: the job has not run, and this uses up the only `JobRef` to it.
        unsafe { (self.0.as_ref().run)(self.0) }
    }

    /// A job that does nothing, and differs from those with another number.
    #[cfg(test)]
    pub(super) fn dummy(number: usize) -> (JobRef, &'static Job) {
        struct Jobs([Job; 4]);
        // SAFETY: the jobs have no group, and never change.
        unsafe impl Sync for Jobs {}
        static JOBS: Jobs = Jobs([const { Job { run: |_| (), group: None } }; 4]);
        (JobRef(NonNull::from(&JOBS.0[number])), &JOBS.0[number])
    }
}

/// Highest first.
pub(in crate::runtime) const PRIORITIES: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

#[derive(Default)]
pub(in crate::runtime) struct PerPriority<T>([T; 3]);

impl<T> PerPriority<T> {
    pub(super) fn from_fn(make: impl FnMut(Priority) -> T) -> PerPriority<T> {
        PerPriority(PRIORITIES.map(make))
    }
}

impl<T> std::ops::Index<Priority> for PerPriority<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, priority: Priority) -> &T {
        &self.0[priority as usize]
    }
}
