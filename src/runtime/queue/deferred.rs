//! The jobs that a worker has taken and left for one with a smaller load. `placement` decides who may start them.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::JobRef;
use super::job::Kind;
use crate::base::SpinLock;

/// First in, first out. It is nearly always empty, and a look at it then costs one load.
#[derive(Default)]
pub(super) struct DeferredJobs {
    state: SpinLock<State>,
    /// Written under the lock.
    len: AtomicUsize,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<(JobRef, Instant)>,
    last_pop: Option<Instant>,
}

/// What is known of the oldest job.
pub(super) struct Oldest {
    pub(super) kind: Kind,
    pub(super) deferred_at: Instant,
    /// When it became the oldest.
    pub(super) first_since: Instant,
}

impl DeferredJobs {
    pub(super) fn push(&self, job: JobRef, now: Instant) {
        let mut state = self.state.lock();
        state.jobs.push_back((job, now));
        self.len.store(state.jobs.len(), Relaxed);
    }

    pub(super) fn peek(&self) -> Option<Oldest> {
        if self.is_empty() {
            return None;
        }
        let state = self.state.lock();
        let &(ref job, deferred_at) = state.jobs.front()?;
        let first_since = state.last_pop.map_or(deferred_at, |at| at.max(deferred_at));
        Some(Oldest { kind: job.kind(), deferred_at, first_since })
    }

    pub(super) fn pop(&self, now: Instant) -> Option<JobRef> {
        let mut state = self.state.lock();
        let (job, _) = state.jobs.pop_front()?;
        state.last_pop = Some(now);
        self.len.store(state.jobs.len(), Relaxed);
        Some(job)
    }

    /// Takes every job that is `wanted`.
    pub(super) fn remove_all(&self, wanted: &dyn Fn(&JobRef) -> bool) -> Vec<JobRef> {
        let mut state = self.state.lock();
        let (removed, kept): (Vec<_>, Vec<_>) = state.jobs.drain(..).partition(|(job, _)| wanted(job));
        state.jobs = kept.into();
        self.len.store(state.jobs.len(), Relaxed);
        removed.into_iter().map(|(job, _)| job).collect()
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
