//! Discarding cancelled jobs that no worker is free to reach.
//!
//! A cancelled job normally ends when a worker takes it from its queue. Until then its scope or `join` has to wait, and
//! so does any `timeout` around that. If such a wait lasts, a spare thread *sweeps* all the queues: it takes out the
//! jobs that are cancelled, and drops their closures. One sweep serves every waiter, so its cost is paid once.

use std::time::Instant;

use crate::base::tuning::KEEP_ALIVE;
use crate::base::{Defer, SpinLock};

/// A sweep is followed by a pause of this many times its length.
const REST: u32 = 4;

/// The cancelled scopes and `join`s that are still waiting.
#[derive(Default)]
pub(super) struct CancelledWaits(SpinLock<State>);

#[derive(Default)]
struct State {
    period: u64,
    all: usize,
    /// Those that began in this period, and those that began in the last.
    recent: [usize; 2],
    is_sweep_wanted: bool,
    is_sweeping: bool,
    /// When the last sweep's pause ends.
    rested_at: Option<Instant>,
}

impl CancelledWaits {
    /// Counts a wait until the result is dropped.
    pub(super) fn count(&self) -> impl Sized + '_ {
        let mut state = self.0.lock();
        let began_in = state.period;
        state.all += 1;
        state.recent[0] += 1;
        Defer(move || {
            let mut state = self.0.lock();
            let age = (state.period - began_in).min(2) as usize;
            state.all -= 1;
            if let Some(count) = state.recent.get_mut(age) {
                *count -= 1;
            }
        })
    }

    /// Calls `start_sweep` if one is due, which says whether it could. True while any wait is left.
    pub(super) fn end_period(&self, now: Instant, start_sweep: impl FnOnce() -> bool) -> bool {
        let mut state = self.0.lock();
        let (has_waits, has_old_waits) = (state.all > 0, state.all > state.recent[0]);
        let is_repeat_due = state.rested_at.is_none_or(|at| now >= at + KEEP_ALIVE);
        state.is_sweep_wanted = has_old_waits && (state.is_sweep_wanted || state.recent[1] > 0 || is_repeat_due);
        state.recent = [0, state.recent[0]];
        state.period += 1;
        if state.is_sweep_wanted && !state.is_sweeping && state.rested_at.is_none_or(|at| now >= at) {
            (state.is_sweep_wanted, state.is_sweeping) = (false, true);
            drop(state);
            if !start_sweep() {
                self.0.lock().is_sweeping = false;
            }
        }
        has_waits
    }

    pub(super) fn end_sweep(&self, began: Instant, now: Instant) {
        let mut state = self.0.lock();
        (state.is_sweeping, state.rested_at) = (false, Some(now + (now - began) * REST));
    }
}
