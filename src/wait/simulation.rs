//! The virtual clock and the seeded choices of a simulated scheduler.

use std::cell::Cell;
use std::time::Instant;

use crate::base::{Defer, SpinLock, TimerMap};
use crate::context::Region;
use crate::shim;
use crate::wake::WakeList;

pub(crate) struct Simulation {
    pub(crate) seed: u64,
    state: SpinLock<State>,
}

struct State {
    now: Instant,
    random: Cell<u64>,
    /// The regions of the `timeout`s that are under way. They are used only under the lock.
    timeouts: TimerMap<&'static Region>,
}

/// A number below `bound`, by SplitMix64.
pub(super) fn next_below(state: &Cell<u64>, bound: usize) -> usize {
    state.set(state.get().wrapping_add(0x9E37_79B9_7F4A_7C15));
    let bits = (state.get() ^ state.get() >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    ((u128::from(bits ^ bits >> 31) * bound as u128) >> 64) as usize
}

impl Simulation {
    pub(crate) fn new(seed: u64) -> Simulation {
        let state = State { now: shim::now(), random: Cell::new(seed), timeouts: TimerMap::default() };
        Simulation { seed, state: SpinLock::new(state) }
    }

    pub(crate) fn now(&self) -> Instant {
        self.state.lock().now
    }

    pub(crate) fn random_below(&self, bound: usize) -> usize {
        next_below(&self.state.lock().random, bound)
    }

    /// Runs `f`, and cancels `region` if the clock reaches `deadline` meanwhile.
    pub(crate) fn cancelling_at<R>(&self, deadline: Instant, region: &Region, f: impl FnOnce() -> R) -> R {
        // SAFETY: only the lifetime changes, and the region is taken out before this returns.
        let key = self.state.lock().timeouts.insert(deadline, unsafe { &*std::ptr::from_ref(region) });
        let _withdraw = Defer(|| _ = self.state.lock().timeouts.remove(key));
        f()
    }

    /// Moves the clock on to `limit` or to the next timeout, whichever is first. False if there is neither.
    pub(crate) fn advance(&self, limit: Option<Instant>) -> bool {
        let wakes = WakeList::default();
        let mut state = self.state.lock();
        let Some(to) = limit.into_iter().chain(state.timeouts.next_deadline()).min() else { return false };
        state.now = state.now.max(to);
        while let Some(region) = state.timeouts.pop_due(to) {
            region.cancel_into(&wakes);
        }
        true
    }
}
