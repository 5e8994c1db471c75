//! Work that has not started, with its type erased.

use std::num::NonZero;
use std::ptr::NonNull;

use std::sync::Arc;

use super::group::GroupPtr;
use crate::base::SpinLock;

/// The first field of anything that can be queued: a task, or the second side of a `join`.
pub(crate) struct Job {
    pub(crate) ops: &'static JobOps,
    /// The scope that the job is a child of, whose owner may run it in place.
    pub(crate) group: Option<GroupPtr>,
}

/// What the holder of a [`JobRef`] can do with one kind of job. None of these unwinds.
#[repr(align(8))]
pub(crate) struct JobOps {
    /// Runs the job to its end, unless it has been claimed. It is called on a worker.
    pub(crate) run: unsafe fn(NonNull<Job>),
    /// Whether the job has been started through another entry, so that this one is of no use.
    pub(crate) is_claimed: unsafe fn(NonNull<Job>) -> bool,
    /// Says whether the job is cancelled and may be discarded on any thread. If so, it stays cancelled.
    pub(crate) settle_if_cancelled: unsafe fn(NonNull<Job>) -> bool,
    /// Gives up an entry that is not the job's only one.
    pub(crate) release: unsafe fn(NonNull<Job>),
    /// The job is a fork that need not run, and is queued as an [`Offer`].
    pub(crate) is_optional: bool,
}

impl JobOps {
    /// For a job that has one entry, and is discarded only when its turn comes.
    pub(crate) const fn new(run: unsafe fn(NonNull<Job>)) -> JobOps {
        JobOps { run, is_claimed: |_| false, settle_if_cancelled: |_| false, release: |_| (), is_optional: false }
    }
}

/// Which type of closure a job has, as the address of its operations, which is a multiple of 8.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kind(pub(crate) NonZero<usize>);

/// An entry in a queue: the duty to run one job, unless another entry for it has done so.
#[must_use]
pub(crate) struct JobRef(NonNull<Job>);

// SAFETY: whoever makes one promises that the job may run on any thread that its queue leads to.
unsafe impl Send for JobRef {}

impl JobRef {
    /// # Safety
    /// The job stays valid until it has run, and may run on any thread that the chosen queue leads to. `job` points to
    /// the whole of what `run` needs, not to the first field alone.
    pub(crate) unsafe fn new(job: NonNull<Job>) -> JobRef {
        JobRef(job)
    }

    pub(crate) fn is(&self, job: &Job) -> bool {
        self.0 == NonNull::from(job)
    }

    #[inline(always)]
    fn job(&self) -> &Job {
        // SAFETY: the entry has not been used up, so the job is valid.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn group(&self) -> Option<GroupPtr> {
        self.job().group
    }

    pub(crate) fn kind(&self) -> Kind {
        Kind(NonNull::from(self.job().ops).addr())
    }

    pub(crate) fn is_claimed(&self) -> bool {
        // SAFETY: as in `job`.
        unsafe { (self.job().ops.is_claimed)(self.0) }
    }

    pub(crate) fn settle_if_cancelled(&self) -> bool {
        // SAFETY: as in `job`.
        unsafe { (self.job().ops.settle_if_cancelled)(self.0) }
    }

    /// Gives up the entry if it is of no use.
    pub(crate) fn unless_claimed(self) -> Option<JobRef> {
        if !self.is_claimed() {
            return Some(self);
        }
        self.release();
        None
    }

    /// Gives up the entry. If it was the job's only one, the job is leaked.
    pub(crate) fn release(self) {
        // SAFETY: as in `job`, and this uses up the entry.
        unsafe { (self.job().ops.release)(self.0) }
    }

    /// # Safety
    /// The calling thread is a worker.
    pub(crate) unsafe fn run(self) {
        // SAFETY: the job is valid, and this uses up the entry.
        unsafe { (self.job().ops.run)(self.0) }
    }
}

/// A job that its maker can take back from any queue. It is queued through an entry that outlasts it.
#[repr(C)]
pub(crate) struct Offer {
    entry: Job,
    job: SpinLock<Option<JobRef>>,
}

// SAFETY: the entry has no group, and never changes.
unsafe impl Send for Offer {}
// SAFETY: as above.
unsafe impl Sync for Offer {}

impl Offer {
    /// An entry owns one count of the `Arc`.
    const OPS: JobOps = JobOps {
        // SAFETY: the job is an offer, which the entry keeps alive.
        is_claimed: |entry| unsafe { entry.cast::<Offer>().as_ref() }.job.lock().is_none(),
        // SAFETY: the job is an offer, and this uses up the entry.
        release: |entry| unsafe { Arc::decrement_strong_count(entry.cast::<Offer>().as_ptr()) },
        // SAFETY: the job is an offer, and the caller is a worker that uses up the entry.
        ..JobOps::new(|entry| unsafe {
            let Some(job) = Arc::from_raw(entry.cast::<Offer>().as_ptr()).take() else { return };
            job.run();
        })
    };

    /// The offer, and the entry to queue in place of `job`.
    pub(crate) fn new(job: JobRef) -> (Arc<Offer>, JobRef) {
        let offer = Arc::new(Offer { entry: Job { ops: &Offer::OPS, group: None }, job: SpinLock::new(Some(job)) });
        let entry = NonNull::new(Arc::into_raw(Arc::clone(&offer)).cast_mut()).expect("an `Arc` is not null");
        (offer, JobRef(entry.cast()))
    }

    /// Takes the job back, unless a worker has started it. `take_entry` may find the entry too.
    pub(crate) fn revoke(&self, take_entry: impl FnOnce(&Job) -> Option<JobRef>) -> bool {
        let is_revoked = self.take().is_some();
        if let Some(entry) = is_revoked.then(|| take_entry(&self.entry)).flatten() {
            entry.release();
        }
        is_revoked
    }

    fn take(&self) -> Option<JobRef> {
        self.job.lock().take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl JobRef {
        /// A job that does nothing, and differs in identity and kind from those with another number.
        pub(crate) fn dummy(number: usize) -> (JobRef, &'static Job) {
            struct Jobs([Job; 4]);
            // SAFETY: the jobs have no group, and never change.
            unsafe impl Sync for Jobs {}
            static OPS: [JobOps; 4] = [const { JobOps::new(|_| ()) }; 4];
            const fn job(number: usize) -> Job {
                Job { ops: &OPS[number], group: None }
            }
            static JOBS: Jobs = Jobs([job(0), job(1), job(2), job(3)]);
            (JobRef(NonNull::from(&JOBS.0[number])), &JOBS.0[number])
        }
    }
}
