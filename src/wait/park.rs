//! Giving up the thread until a wait is decided: to the other fibers of a worker, which a wait knows only as a
//! [`LocalScheduler`], or else to the system.

use std::cell::Cell;
use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Miss, Reason, Simulation, Wait, simulation::next_below};
use crate::base::tuning::{
    CALLS_BEFORE_FIRST_LOOK, DISPATCHES_PER_TICK, LOOKS_BEFORE_PARKING, PATIENCE_WITH_THREADS, YIELDS_BEFORE_PARKING,
};
use crate::base::{fatal, spin_until};
use crate::context::{self, Region, cancel};
use crate::shim::{self, per_thread};
use crate::wake::{Outcome, ReadyQueue, Waiter};

/// A waiter for the calling code: for its fiber if the thread may run others meanwhile, and otherwise for the thread.
#[inline(always)]
pub(super) fn new_waiter() -> Waiter {
    if parks_thread() {
        return Waiter::for_thread();
    }
    // SAFETY: there is a current queue, which stays until every wait that has begun under it has ended.
    unsafe { Waiter::for_fiber(&*ReadyQueue::current(), context::with_current(|region| region.env().priority)) }
}

/// Whether a wait of the calling code would park its thread, and not a fiber.
#[inline]
pub(crate) fn parks_thread() -> bool {
    ReadyQueue::current().is_null() || context::holds_thread()
}

/// Waits until the wait is decided and its winner has let go of the waiter. Gives the arm that was notified. It never
/// unwinds: the caller throws a cancellation once it has left its queues. A cancellation of `watched` ends a wait that
/// the caller's own does not.
///
/// # Safety
/// The caller has made the waiter with [`new_waiter`], and has not parked on it before. No other wait is made directly
/// in `watched` meanwhile.
#[inline(always)]
pub(super) unsafe fn park(waiter: &Waiter, wait: &Wait<'_>, watched: Option<&Region>) -> Result<usize, Miss> {
    // SAFETY: only this wait is made directly in the current region, or in one that it watches. The waiter is awaited
    // unless this claims it, and is then unregistered. If it is a fiber's, it was made for the current scheduler.
    unsafe {
        let own = Some(context::current()).filter(|it| wait.cancellable && it.is_cancellable() && cancel::may_throw());
        let region = own.or(watched);
        wait.reason.can_give_back().then(ReadyQueue::give_back_if_resuming);
        if !region.is_some_and(|region| region.register_waiter(waiter) && waiter.claim(Outcome::CANCELLED)) {
            match LocalScheduler::if_current(|scheduler| scheduler.suspend) {
                Some(suspend) if waiter.is_fiber() => suspend(waiter, wait),
                _ => park_thread(waiter, wait),
            }
        }
        region.inspect(|region| region.unregister_waiter());
        waiter.note_resumed();
    }
    match waiter.outcome() {
        Outcome::TIMED_OUT => Err(Miss::TimedOut),
        Outcome::CANCELLED => Err(Miss::Cancelled),
        Outcome(arm) => Ok(arm),
    }
}

fn park_thread(waiter: &Waiter, wait: &Wait<'_>) {
    // A thread that has fibers parks only when it is isolated.
    context::shut_out_others();
    let (mut deadline, mut stuck_since) = (wait.deadline, None);
    spin_until(iter::repeat_n(1, LOOKS_BEFORE_PARKING), || waiter.is_thread_woken());
    if shim::MAY_SPIN && matches!(wait.reason, Reason::Send | Reason::Receive | Reason::Select) {
        // A yield to a thread that is computing lasts for a whole time slice of the system.
        let is_waiting = |_: &usize| !waiter.is_thread_woken() && !wait.is_overdue();
        (0..YIELDS_BEFORE_PARKING).take_while(is_waiting).for_each(|_| std::thread::yield_now());
    }
    while !waiter.is_thread_woken() {
        // No other task of a simulation can run while its thread is held, so its clock skips ahead.
        let skip_ahead = |simulation: &Simulation| !wait.is_overdue() && simulation.advance(deadline);
        match (with_simulation(skip_ahead), deadline) {
            (Some(true), _) => {}
            (Some(false), None) => park_simulation(wait, *stuck_since.get_or_insert_with(shim::now)),
            (None, None) => shim::park(),
            (_, Some(at)) => match at.checked_duration_since(now()) {
                Some(left) if !left.is_zero() => shim::park_timeout(left),
                _ if waiter.claim(Outcome::TIMED_OUT) => return,
                // Somebody else has won the claim, and their wake is on its way.
                _ => deadline = None,
            },
        }
    }
}

/// Parks for a wait that no task and no timer of the simulation can end. It aborts unless another thread ends it soon.
fn park_simulation(wait: &Wait<'_>, stuck_since: Instant) {
    match (stuck_since + PATIENCE_WITH_THREADS).checked_duration_since(shim::now()) {
        Some(left) => shim::park_timeout(left),
        None => fatal(format_args!(
            "deadlock in the simulation with seed {}: a task is {} at {} under `isolate`, where no other can run",
            with_simulation(|simulation| simulation.seed).unwrap_or_default(),
            wait.reason.activity(),
            wait.site
        )),
    }
}

/// Waits for nothing but the deadline or a cancellation.
pub(crate) fn sleep(wait: &Wait<'_>) {
    // SAFETY: the waiter is new.
    if let Err(miss) = unsafe { park(&new_waiter(), wait, None) } {
        miss.unwind_if_cancelled();
    }
}

/// Runs other fibers until the waiter comes out of the ready queue, and times it out if the wait's deadline passes.
///
/// The waiter must have been made for the calling thread's ready queue.
pub(crate) type Suspend = unsafe fn(&Waiter, &Wait<'_>);

/// Lets the thread's other fibers run if the caller has had its time slice. Gives the number of calls of
/// [`share_thread`] until the next offer.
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
pub(super) fn with_simulation<R>(f: impl FnOnce(&Simulation) -> R) -> Option<R> {
    LocalScheduler::if_current(|scheduler| scheduler.simulation.as_deref().map(f))?
}

/// The monotonic clock; or, in a task of a [simulated](crate::scheduler::Builder::simulate) scheduler, its virtual one.
/// Never waits.
///
/// ```
/// use std::time::Duration;
///
/// let hour = Duration::from_secs(3600);
/// let slept = marline::Scheduler::builder().simulate(1).build()?.enter(|| {
///     let start = marline::time::now();
///     marline::sleep(hour); // Returns at once.
///     marline::time::now() - start
/// });
/// assert_eq!(slept, hour);
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn now() -> Instant {
    with_simulation(Simulation::now).unwrap_or_else(shim::now)
}

/// A number below `bound`, which under a simulation follows from its seed.
pub(crate) fn random_below(bound: usize) -> usize {
    let simulated = with_simulation(|simulation| simulation.random_below(bound));
    simulated.unwrap_or_else(|| RANDOM_STATE.with(|state| next_below(state, bound)))
}
