//! Asking workers for the backtraces of their parked fibers.
//!
//! A backtrace can be taken only of the running stack. So the worker resumes each parked fiber for just long enough to
//! take its own (`worker::debugging`).

use std::backtrace::Backtrace;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use crate::base::tuning::PATIENCE_WITH_THREADS;
use crate::base::{Id, SpinLock};
use crate::wait::Site;

pub(crate) struct TaskBacktrace {
    /// The fiber's innermost task record.
    pub(crate) record: Id,
    pub(crate) site: Site,
    pub(crate) backtrace: Backtrace,
}

/// Those who are waiting for one worker's backtraces.
#[derive(Default)]
pub(in crate::runtime) struct BacktraceRequests(SpinLock<Vec<Sender<TaskBacktrace>>>);

impl BacktraceRequests {
    /// Asks each of `workers`, calls `wake_workers`, and collects what they send in time.
    pub(in crate::runtime) fn ask<'a>(
        workers: impl Iterator<Item = &'a BacktraceRequests>,
        wake_workers: impl FnOnce(),
    ) -> Vec<TaskBacktrace> {
        let (sender, answers) = mpsc::channel();
        workers.for_each(|requests| requests.0.lock().push(sender.clone()));
        drop(sender);
        wake_workers();
        let deadline = Instant::now() + PATIENCE_WITH_THREADS;
        std::iter::from_fn(|| answers.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()).collect()
    }

    pub(in crate::runtime) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Dropping a sender says that this worker has no more to send.
    pub(in crate::runtime) fn take(&self) -> Vec<Sender<TaskBacktrace>> {
        std::mem::take(&mut self.0.lock())
    }
}
