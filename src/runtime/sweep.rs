//! When to discard cancelled jobs that no worker is free to reach. `launch::sweep_if_due` then does it.
//!
//! A cancelled job normally ends when a worker takes it from its queue. Until then its scope or `join` has to wait, and
//! so does any `timeout` around that. If such a wait lasts, a spare thread *sweeps* all the queues: it takes out the
//! jobs that are cancelled, and drops their closures. One sweep serves every waiter, so its cost is paid once.

use std::time::Instant;

use crate::base::tuning::{KEEP_ALIVE, REST_AFTER_SWEEP, SYSTEM_SLICES};
use crate::base::{Defer, SpinLock, TimerMap};

/// The cancelled scopes and `join`s that are still waiting.
#[derive(Default)]
pub(super) struct CancelledWaits(SpinLock<State>);

#[derive(Default)]
struct State {
    count: usize,
    /// When each wants a sweep, if it has not had one.
    unserved: TimerMap<()>,
    is_sweeping: bool,
    /// When the pause after the last sweep ends.
    rested_at: Option<Instant>,
}

impl CancelledWaits {
    /// Counts a wait that begins `now`, until the result is dropped.
    pub(super) fn count(&self, now: Instant) -> impl Sized + '_ {
        let mut state = self.0.lock();
        state.count += 1;
        let key = state.unserved.insert(now + SYSTEM_SLICES, ());
        Defer(move || {
            let mut state = self.0.lock();
            state.count -= 1;
            state.unserved.remove(key);
        })
    }

    /// Says whether a sweep begins now, which the caller must end. `None` once no wait is left.
    pub(super) fn begin_sweep_if_due(&self, now: Instant) -> Option<bool> {
        let mut state = self.0.lock();
        if state.is_sweeping || state.rested_at.is_some_and(|at| now < at) {
            return (state.count > 0).then_some(false);
        }
        // A wait that outlasts its sweep may have had more children since.
        let has_served = state.count > state.unserved.values().count();
        let is_repeat_due = has_served && state.rested_at.is_none_or(|at| now >= at + KEEP_ALIVE);
        state.is_sweeping = std::iter::from_fn(|| state.unserved.pop_due(now)).count() > 0 || is_repeat_due;
        (state.count > 0).then_some(state.is_sweeping)
    }

    pub(super) fn end_sweep(&self, began: Instant, now: Instant) {
        let mut state = self.0.lock();
        (state.is_sweeping, state.rested_at) = (false, Some(now + (now - began) * REST_AFTER_SWEEP));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wait_that_lasts_gets_a_sweep_and_then_one_each_second() {
        let (waits, start) = (CancelledWaits::default(), Instant::now());
        let wait = waits.count(start);
        assert_eq!(waits.begin_sweep_if_due(start), Some(false));
        let began = start + SYSTEM_SLICES;
        assert_eq!([(); 2].map(|()| waits.begin_sweep_if_due(began)), [Some(true), Some(false)]);
        waits.end_sweep(began, began);
        assert_eq!(waits.begin_sweep_if_due(began + KEEP_ALIVE / 2), Some(false));
        assert_eq!(waits.begin_sweep_if_due(began + KEEP_ALIVE), Some(true));
        drop(wait);
        assert_eq!(waits.begin_sweep_if_due(began + KEEP_ALIVE), None);
    }
}
