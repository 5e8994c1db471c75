//! Giving up the thread until a wait is decided.

use std::iter;
use std::time::Instant;

use super::local_scheduler::with_simulation;
use super::{Deadline, LocalScheduler, Miss, Reason, Simulation, Wait, now};
use crate::base::tuning::{LOOKS_BEFORE_PARKING, PATIENCE_WITH_THREADS, YIELDS_BEFORE_PARKING};
use crate::base::{fatal, spin_until};
use crate::context::{self, cancel};
use crate::shim;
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
/// unwinds: the caller throws a cancellation once it has left its queues.
///
/// # Safety
/// The caller has made the waiter with [`new_waiter`], and has not parked on it before.
#[inline(always)]
pub(super) unsafe fn park(waiter: &Waiter, wait: &Wait<'_>) -> Result<usize, Miss> {
    // SAFETY: only this wait is made directly in the current region, or in one that it watches. The waiter is awaited
    // unless this claims it, and is then unregistered. If it is a fiber's, it was made for the current scheduler.
    unsafe {
        let own = Some(context::current()).filter(|it| wait.cancellable && it.is_cancellable() && cancel::may_throw());
        let region = own.or(wait.watched);
        if !region.is_some_and(|region| region.register_waiter(waiter) && waiter.claim(Outcome::CANCELLED)) {
            match LocalScheduler::if_current(|scheduler| scheduler.suspend) {
                Some(suspend) if waiter.is_fiber() => suspend(waiter, wait),
                _ => park_thread(waiter, wait),
            }
        }
        if let Some(region) = region {
            region.unregister_waiter();
        }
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
        let is_waiting = |_: &usize| !waiter.is_thread_woken() && !deadline.has_passed();
        (0..YIELDS_BEFORE_PARKING).take_while(is_waiting).for_each(|_| std::thread::yield_now());
    }
    while !waiter.is_thread_woken() {
        // No other task of a simulation can run while its thread is held, so its clock skips ahead.
        let skip_ahead = |simulation: &Simulation| !deadline.has_passed() && simulation.advance(deadline.instant());
        match (with_simulation(skip_ahead), deadline) {
            (Some(true), _) => {}
            (Some(false), Deadline::Never) => park_simulation(wait, *stuck_since.get_or_insert_with(shim::now)),
            (None, Deadline::Never) => shim::park(),
            (_, Deadline::At(at)) => match at.checked_duration_since(now()) {
                Some(left) if !left.is_zero() => shim::park_timeout(left),
                _ if waiter.claim(Outcome::TIMED_OUT) => return,
                // Somebody else has won the claim, and their wake is on its way.
                _ => deadline = Deadline::Never,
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
    if let Err(miss) = unsafe { park(&new_waiter(), wait) } {
        miss.unwind_if_cancelled();
    }
}
