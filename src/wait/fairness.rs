//! The one rule for when a waiter has starved.
//!
//! A fiber cannot change thread, so a lock or message that is handed to it is stuck until its worker is free. Locks and
//! buffered channels therefore wake a waiter only to try again, prefer one whose thread is idle, and let running tasks
//! overtake. A waiter that has been overtaken or passed over for long enough is *starving*, and is served directly.
//!
//! Serving waiters in order costs a wake for each, and often a thread's too. So that a long queue does not spend all
//! its time that way, "long enough" grows with the number of contenders.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::now;
use crate::base::tuning::{PATIENCE_PER_CONTENDER, TIME_SLICE};

/// Counts those who are contending for one lock or channel, whether they are parked or have been woken to try again.
pub(crate) struct Fairness(AtomicU32);

/// One who has lost at least once.
pub(crate) struct Contender<'a> {
    fairness: &'a Fairness,
    since: Instant,
}

impl Fairness {
    pub(crate) const fn new() -> Fairness {
        Fairness(AtomicU32::new(0))
    }

    /// Records a loss by the caller, whose `contender` is `None` until the first. Says whether it is now starving.
    pub(crate) fn note_loss<'a>(&'a self, contender: &mut Option<Contender<'a>>) -> bool {
        if let Some(contender) = contender {
            return self.has_starved(contender.since);
        }
        self.0.fetch_add(1, Relaxed);
        *contender = Some(Contender { fairness: self, since: now() });
        false
    }

    /// Whether a waiter that has been losing `since` then is starving.
    pub(super) fn has_starved(&self, since: Instant) -> bool {
        now() - since >= TIME_SLICE.max(PATIENCE_PER_CONTENDER * self.0.load(Relaxed))
    }
}

impl Drop for Contender<'_> {
    fn drop(&mut self) {
        self.fairness.0.fetch_sub(1, Relaxed);
    }
}
