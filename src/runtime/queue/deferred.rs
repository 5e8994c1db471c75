//! The jobs that a worker has taken and left for one with a smaller load. `placement` decides who may start them.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::job::Kind;
use super::{JobRef, shrink_if_empty};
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
    /// The most jobs that it has had since it was last empty.
    peak: usize,
}

/// What is known of the oldest job.
pub(super) struct Oldest {
    /// The most jobs that the queue has had since it was last empty, so the end of a batch counts as part of it.
    pub(super) backlog: usize,
    pub(super) kind: Kind,
    pub(super) deferred_at: Instant,
    /// When it became the oldest.
    pub(super) first_since: Instant,
}

impl DeferredJobs {
    fn change<R>(&self, f: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = f(&mut state);
        shrink_if_empty(&mut state.jobs);
        self.len.store(state.jobs.len(), Relaxed);
        result
    }

    pub(super) fn push(&self, job: JobRef, now: Instant) {
        self.change(|state| {
            state.peak = if state.jobs.is_empty() { 1 } else { state.peak.max(state.jobs.len() + 1) };
            state.jobs.push_back((job, now));
        });
    }

    pub(super) fn peek(&self) -> Option<Oldest> {
        let state = (!self.is_empty()).then(|| self.state.lock())?;
        let &(ref job, deferred_at) = state.jobs.front()?;
        let first_since = state.last_pop.map_or(deferred_at, |at| at.max(deferred_at));
        Some(Oldest { backlog: state.peak, kind: job.kind(), deferred_at, first_since })
    }

    pub(super) fn pop(&self, now: Instant) -> Option<JobRef> {
        self.change(|state| {
            state.last_pop = Some(now);
            Some(state.jobs.pop_front()?.0)
        })
    }

    /// Takes every job that is `wanted`.
    pub(super) fn remove_all(&self, wanted: &dyn Fn(&JobRef) -> bool) -> Vec<JobRef> {
        self.change(|state| {
            let (removed, kept): (Vec<_>, Vec<_>) = state.jobs.drain(..).partition(|(job, _)| wanted(job));
            state.jobs = kept.into();
            removed.into_iter().map(|(job, _)| job).collect()
        })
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
