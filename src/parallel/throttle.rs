//! Holding back the rest of a loop while many of its items are queued for one lock.
//!
//! Each item that waits lets its worker start another, so items that queue for a slow lock would soon all be in flight,
//! each with its memory. But an item may also be waiting for one that has not started. So the rest is held back only
//! while items keep finishing, and otherwise the queues are allowed to grow, faster and faster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::base::{Defer, SpinLock};
use crate::context::LockQueues;
use crate::sync::Event;
use crate::wait::{self, Reason, Site, Wait};

/// How often a part that is held back looks again. After n of these in which no item has finished, a queue may be
/// longer by n squared.
const PATIENCE: Duration = Duration::from_millis(10);

pub(super) struct Throttle<'a> {
    queues: &'a LockQueues<'a>,
    /// Whether any part is held back. It is a hint, since each of those also looks by itself.
    is_holding: AtomicBool,
    state: SpinLock<State>,
}

struct State {
    /// By the index of their first item. The lowest goes first, as in a serial loop, which keeps their number small.
    held: BTreeMap<usize, Arc<Event>>,
    /// The longest that a queue may be.
    limit: usize,
    /// When an item last finished, or the first part was held back if that is later.
    progress_at: Option<Instant>,
    /// How many parts have been let go.
    released: u64,
}

impl<'a> Throttle<'a> {
    #[inline]
    pub(super) fn new(queues: &'a LockQueues<'a>) -> Throttle<'a> {
        let state = State { held: BTreeMap::new(), limit: LockQueues::LONG, progress_at: None, released: 0 };
        Throttle { queues, is_holding: AtomicBool::new(false), state: SpinLock::new(state) }
    }

    /// Waits until the part that begins at `first` may start. It is a cancellation point.
    #[inline]
    pub(super) fn admit(&self, first: usize, site: Site) {
        if self.queues.has_long_queue() {
            self.hold(first, site);
        }
    }

    /// Notes that an item has finished.
    #[inline]
    pub(super) fn note_progress(&self) {
        if self.is_holding.load(Relaxed) {
            self.state.lock().progress_at = Some(wait::now());
            self.wake_next();
        }
    }

    #[cold]
    fn hold(&self, first: usize, site: Site) {
        let turn = Arc::new(Event::auto());
        let mut state = self.state.lock();
        if self.queues.longest() < state.limit {
            return;
        }
        if state.held.is_empty() {
            state.progress_at = Some(wait::now());
            self.is_holding.store(true, Relaxed);
        }
        state.held.insert(first, Arc::clone(&turn));
        let mut released = state.released;
        drop(state);
        let _leave = Defer(|| self.leave(first));
        loop {
            let is_woken = turn.wait_for(&Wait::begin(Reason::LoopItems).at(site).timeout(PATIENCE));
            let mut state = self.state.lock();
            state.allow_for_standstill();
            // The lowest part may be stuck behind its worker, so any may go once none has gone for a while.
            let is_turn = is_woken || std::mem::replace(&mut released, state.released) == state.released;
            if is_turn && self.queues.longest() < state.limit {
                state.released += 1;
                return;
            }
        }
    }

    fn leave(&self, first: usize) {
        let mut state = self.state.lock();
        state.held.remove(&first);
        self.is_holding.store(!state.held.is_empty(), Relaxed);
        drop(state);
        self.wake_next();
    }

    #[cold]
    fn wake_next(&self) {
        let state = self.state.lock();
        let next = state.held.values().next().filter(|_| self.queues.longest() < state.limit).cloned();
        drop(state);
        next.inspect(|turn| turn.signal());
    }
}

impl State {
    fn allow_for_standstill(&mut self) {
        let periods = self.progress_at.map_or(0.0, |at| (wait::now() - at).div_duration_f64(PATIENCE));
        self.limit = self.limit.max(LockQueues::LONG.saturating_add((periods * periods) as usize));
    }
}
