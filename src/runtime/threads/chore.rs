//! Housekeeping that the timer thread repeats for as long as there is some to do.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// Takes the time, and gives the delay until it should be called again, if it should.
type Step = dyn Fn(Instant) -> Option<Duration> + Send + Sync;

pub(in crate::runtime) struct Chore {
    is_scheduled: AtomicBool,
    step: Box<Step>,
}

impl Chore {
    /// Timeouts wait while `step` runs, so it must be short. It must not run user code.
    pub(in crate::runtime) fn new(step: impl Fn(Instant) -> Option<Duration> + Send + Sync + 'static) -> Arc<Chore> {
        Arc::new(Chore { is_scheduled: AtomicBool::new(false), step: Box::new(step) })
    }

    /// Says whether the caller has to set an alarm. Otherwise a step is due that will see what the caller has done.
    pub(super) fn mark_scheduled(&self) -> bool {
        !self.is_scheduled.load(SeqCst) && !self.is_scheduled.swap(true, SeqCst)
    }

    pub(super) fn mark_unscheduled(&self) {
        self.is_scheduled.swap(false, SeqCst);
    }

    pub(super) fn step(&self) -> Option<Duration> {
        self.mark_unscheduled();
        (self.step)(Instant::now())
    }
}
