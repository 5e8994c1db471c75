//! What a wait needs to know of the worker whose thread it is on.

use std::cell::Cell;
use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Wait;
use super::simulation::{Simulation, next_below};
use crate::base::spin_until;
use crate::base::tuning::{CALLS_BEFORE_FIRST_LOOK, DISPATCHES_PER_TICK, LOOKS_BEFORE_PARKING};
use crate::shim::{self, per_thread};
use crate::wake::{ReadyQueue, Waiter};

/// Runs other fibers until the waiter comes out of the ready queue, and times it out if the wait's deadline passes.
///
/// The waiter must have been made for the calling thread's ready queue.
pub(crate) type Suspend = unsafe fn(&Waiter, &Wait<'_>);

/// Lets the thread's other fibers run if the caller has had its time slice. Gives the number of calls that might wait
/// before it should be asked again.
pub(crate) type OfferTurn = fn() -> u8;

per_thread! {
    static RANDOM_STATE: Cell<u64> = Cell::new(0);
}

/// A thread that runs other fibers while one waits.
#[repr(C)]
pub(crate) struct LocalScheduler {
    pub(crate) ready: ReadyQueue,
    pub(super) suspend: Suspend,
    offer_turn: OfferTurn,
    calls_until_offer: Cell<u8>,
    pub(crate) simulation: Option<Arc<Simulation>>,
    /// How many more waits may begin by polling.
    polls_left: Cell<u8>,
}

impl LocalScheduler {
    pub(crate) fn new(ready: ReadyQueue, calls: (Suspend, OfferTurn), simulation: Option<Arc<Simulation>>) -> Self {
        let ((suspend, offer_turn), calls_until_offer) = (calls, Cell::new(CALLS_BEFORE_FIRST_LOOK));
        LocalScheduler { ready, suspend, offer_turn, calls_until_offer, simulation, polls_left: Cell::new(0) }
    }

    /// Notes that the thread is going to another fiber.
    #[inline(always)]
    pub(crate) fn note_switch(&self) {
        self.calls_until_offer.set(CALLS_BEFORE_FIRST_LOOK);
    }

    #[inline(always)]
    pub(crate) fn if_current<R>(f: impl FnOnce(&LocalScheduler) -> R) -> Option<R> {
        // SAFETY: the current queue is the start of a scheduler, which stays until every wait under it has ended.
        unsafe { ReadyQueue::current().cast::<LocalScheduler>().as_ref() }.map(f)
    }

    /// Says whether the thread's last idle spell was ended almost at once by a wake from another thread.
    pub(crate) fn expect_quick_wakes(&self, expected: bool) {
        self.polls_left.set(if expected { DISPATCHES_PER_TICK } else { 0 });
    }

    #[inline(never)]
    fn poll(&self, is_over: &dyn Fn() -> bool) {
        let has_other_work = || !self.ready.is_empty();
        let stopped = spin_until(iter::repeat_n(1, LOOKS_BEFORE_PARKING), || has_other_work() || is_over());
        self.polls_left.set(if stopped && !has_other_work() { self.polls_left.get() - 1 } else { 0 });
    }
}

/// Polls `is_over` for a moment before a wait parks, if this thread has lately done nothing but trade quick wakes with
/// another. A wait that ends this way moves a third of the cache lines that a park and a wake would.
#[inline(always)]
pub(crate) fn poll_briefly(is_over: impl Fn() -> bool) {
    LocalScheduler::if_current(|scheduler| (scheduler.polls_left.get() != 0).then(|| scheduler.poll(&is_over)));
}

/// Begins a call that may wait for up to `timeout`. If such calls never have to, as when a channel is never empty, the
/// other fibers of the thread would starve. So now and then this lets them have a turn first.
#[inline(always)]
pub(crate) fn share_thread(timeout: Duration) {
    LocalScheduler::if_current(|scheduler| match scheduler.calls_until_offer.get() {
        _ if timeout.is_zero() => {}
        1 => scheduler.calls_until_offer.set((scheduler.offer_turn)()),
        left => scheduler.calls_until_offer.set(left - 1),
    });
}

/// Calls `f` if this thread runs a simulation.
#[inline]
pub(super) fn with_simulation<R>(f: impl FnOnce(&Simulation) -> R) -> Option<R> {
    LocalScheduler::if_current(|scheduler| scheduler.simulation.as_deref().map(f))?
}

/// The time by the clock that this thread's timers follow.
pub(crate) fn now() -> Instant {
    with_simulation(Simulation::now).unwrap_or_else(shim::now)
}

/// A number below `bound`, which under a simulation follows from its seed.
pub(crate) fn random_below(bound: usize) -> usize {
    let simulated = with_simulation(|simulation| simulation.random_below(bound));
    simulated.unwrap_or_else(|| RANDOM_STATE.with(|state| next_below(state, bound)))
}
