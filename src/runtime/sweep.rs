//! Discarding cancelled jobs that no worker is free to reach.
//!
//! A cancelled job normally ends when a worker takes it from its queue. Until then its scope or `join` has to wait, and
//! so does any `timeout` around that. If such a wait lasts, a spare thread *sweeps* all the queues: it takes out the
//! jobs that are cancelled, and drops their closures. One sweep serves every waiter, so its cost is paid once.

use std::sync::Weak;
use std::time::{Duration, Instant};

use super::lifecycle::Role;
use super::{Runtime, Worker};
use crate::base::tuning::{KEEP_ALIVE, SYSTEM_SLICES};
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

impl Runtime {
    /// Sees to it that cancelled jobs do not stay queued for long, until the result is dropped.
    #[cold]
    pub(crate) fn sweep_while_waiting(&self) -> impl Sized + '_ {
        let mut state = self.cancelled_waits.0.lock();
        let began_in = state.period;
        state.all += 1;
        state.recent[0] += 1;
        drop(state);
        self.timer.schedule(&self.sweep_chore, SYSTEM_SLICES);
        Defer(move || {
            let mut state = self.cancelled_waits.0.lock();
            let age = (state.period - began_in).min(2) as usize;
            state.all -= 1;
            if let Some(count) = state.recent.get_mut(age) {
                *count -= 1;
            }
        })
    }
}

/// The timer thread's step at the end of each period.
pub(super) fn end_period(runtime: &Weak<Runtime>, now: Instant) -> Option<Duration> {
    let runtime = runtime.upgrade()?;
    let mut state = runtime.cancelled_waits.0.lock();
    let (has_waits, has_old_waits) = (state.all > 0, state.all > state.recent[0]);
    let is_repeat_due = state.rested_at.is_none_or(|at| now >= at + KEEP_ALIVE);
    state.is_sweep_wanted = has_old_waits && (state.is_sweep_wanted || state.recent[1] > 0 || is_repeat_due);
    state.recent = [0, state.recent[0]];
    state.period += 1;
    if state.is_sweep_wanted && !state.is_sweeping && state.rested_at.is_none_or(|at| now >= at) {
        (state.is_sweep_wanted, state.is_sweeping) = (false, true);
        drop(state);
        let sweeper = runtime.clone();
        if !runtime.on_spare_thread(move || sweep(&sweeper)) {
            runtime.cancelled_waits.0.lock().is_sweeping = false;
        }
    }
    has_waits.then_some(SYSTEM_SLICES)
}

fn sweep(runtime: &Runtime) {
    let began = Instant::now();
    let mut cancelled = runtime.queues.take_cancelled();
    cancelled.extend(runtime.background.iter().flat_map(|queues| queues.take_cancelled()));

    let mut state = runtime.cancelled_waits.0.lock();
    (state.is_sweeping, state.rested_at) = (false, Some(Instant::now() + began.elapsed() * REST));
    drop(state);
    if !cancelled.is_empty() {
        Worker::serve_alone(runtime, Role::Spare, |worker| cancelled.into_iter().for_each(|job| worker.start_now(job)));
    }
}
