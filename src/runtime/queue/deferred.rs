//! The jobs that a worker has taken and left for one with a smaller load. `placement` decides who may start them.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::job::Kind;
use super::{JobRef, shrink_if_empty};
use crate::base::SpinLock;

/// Jobs that would only join a queue are kept for longer than others, and must not hold those up.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Ordinary,
    Queueing,
}

/// First in, first out within each lane. It is nearly always empty, and a look at it then costs one load.
#[derive(Default)]
pub(super) struct DeferredJobs {
    lanes: SpinLock<[State; 2]>,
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

/// What is known of the oldest job of a lane.
pub(super) struct Oldest {
    pub(super) lane: Lane,
    /// The most jobs that the lane has had since it was last empty, so the end of a batch counts as part of it.
    pub(super) backlog: usize,
    pub(super) kind: Kind,
    pub(super) deferred_at: Instant,
    /// When it became the oldest.
    pub(super) first_since: Instant,
}

impl DeferredJobs {
    fn change<R>(&self, f: impl FnOnce(&mut [State; 2]) -> R) -> R {
        let mut lanes = self.lanes.lock();
        let result = f(&mut lanes);
        self.len.store(lanes.iter().map(|lane| lane.jobs.len()).sum(), Relaxed);
        result
    }

    pub(super) fn push(&self, lane: Lane, job: JobRef, now: Instant) {
        self.change(|lanes| {
            let state = &mut lanes[lane as usize];
            state.peak = if state.jobs.is_empty() { 1 } else { state.peak.max(state.jobs.len() + 1) };
            state.jobs.push_back((job, now));
        });
    }

    pub(super) fn peek(&self) -> impl Iterator<Item = Oldest> + use<> {
        let lanes = (!self.is_empty()).then(|| self.lanes.lock());
        let oldest = |lane| {
            let state = &lanes.as_ref()?[lane as usize];
            let &(ref job, deferred_at) = state.jobs.front()?;
            let first_since = state.last_pop.map_or(deferred_at, |at| at.max(deferred_at));
            Some(Oldest { lane, backlog: state.peak, kind: job.kind(), deferred_at, first_since })
        };
        [Lane::Ordinary, Lane::Queueing].map(oldest).into_iter().flatten()
    }

    pub(super) fn pop(&self, lane: Lane, now: Instant) -> Option<JobRef> {
        self.change(|lanes| {
            let state = &mut lanes[lane as usize];
            let (job, _) = state.jobs.pop_front()?;
            state.last_pop = Some(now);
            shrink_if_empty(&mut state.jobs);
            Some(job)
        })
    }

    /// Takes every job that is `wanted`.
    pub(super) fn remove_all(&self, wanted: &dyn Fn(&JobRef) -> bool) -> Vec<JobRef> {
        let remove = |state: &mut State| {
            let (removed, kept): (Vec<_>, Vec<_>) = state.jobs.drain(..).partition(|(job, _)| wanted(job));
            state.jobs = kept.into();
            removed.into_iter().map(|(job, _)| job)
        };
        self.change(|lanes| lanes.iter_mut().flat_map(remove).collect())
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
