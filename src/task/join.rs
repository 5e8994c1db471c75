//! Two closures, side by side.
//!
//! The second is linked into its worker's list of forks, and is queued only if somebody wants it (see
//! `runtime::queues::forks`). When the first closure returns, there are three cases:
//!
//! - The fork was never queued. The second closure is simply called.
//! - It was queued and is still the newest job in this worker's deque. It is taken back, and called.
//! - Otherwise the `join` waits on the fork's latch. Whoever runs the job counts that down: a thief, or this same
//!   worker on another fiber.
//!
//! Only the first case is compiled for each call. The rest is in `fork`, which reaches the closures through pointers.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::Location;
use std::ptr;

use super::fork::{self, ForkOps, Header, Second, Side, answer_if};
use crate::base::Defer;
use crate::context::unwind::{self, Caught};
use crate::context::{self, Region, cancel, spans};
use crate::runtime::{Fork, ForkList};
use crate::wait::Site;
use std::hint::unreachable_unchecked;

/// Runs `a` and `b`, in parallel if a worker is free, and gives both results. Either may wait for the other.
///
/// It may wait, and is a cancellation point. `a` always runs, on the calling thread. Both are part of the calling task,
/// but each has its own [`task_local!`](crate::task_local)s. If a cancellation skips `b` or stops either closure,
/// `join` unwinds once both have ended. Outside a task it costs as much as a spawn.
///
/// `b` may never run: it is dropped if it has not started when `a` panics or the caller is cancelled. And `join` may
/// run other tasks on the calling thread, even if neither closure waits. So it must not be called with a lock from
/// `std` held, except under [`isolate`](super::isolate).
///
/// ```
/// fn sum(values: &[u64]) -> u64 {
///     if values.len() <= 1024 {
///         return values.iter().sum();
///     }
///     let (left, right) = values.split_at(values.len() / 2);
///     let (left, right) = marline::join(|| sum(left), || sum(right));
///     left + right
/// }
/// assert_eq!(sum(&[1; 100_000]), 100_000);
/// ```
///
/// # Panics
/// If either closure does. The other is cancelled, and has ended by then. Also if the scheduler has been dropped, or if
/// the default scheduler is needed and cannot start.
#[inline(always)]
#[track_caller]
pub fn join<A, B, RA, RB>(a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA + Send,
    B: FnOnce() -> RB + Send,
    RA: Send,
    RB: Send,
{
    join_as::<false, false, A, B, RA, RB>(Location::caller(), a, b)
}

/// As [`join`], with the line that a dump gives for its wait.
#[inline(always)]
pub(crate) fn join_at(site: Site, a: impl FnOnce() + Send, b: impl FnOnce() + Send) {
    join_as::<false, false, _, _, (), ()>(site, a, b);
}

/// As [`join`], where `helper` only takes a share of the work of `own`. So it need not run once `own` has ended, and
/// only the two themselves can tell whether a cancellation has left anything undone.
///
/// A helper that `is_spare` is not pressed on idle workers, though it is queued as usual if `own` waits.
pub(crate) fn join_helper(site: Site, is_spare: bool, own: &dyn Fn(), helper: &(dyn Fn() + Sync)) {
    let join = if is_spare { join_as::<true, true, _, _, (), ()> } else { join_as::<true, false, _, _, (), ()> };
    join(site, own, helper);
}

// Out of line, so that the closures are inlined here and a recursion's leaves need no frame.
#[inline(never)]
fn join_as<const IS_HELPER: bool, const IS_SPARE: bool, A, B, RA, RB>(site: Site, a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA,
    B: FnOnce() -> RB + Send,
    RB: Send,
{
    let ops = const { &Second::<B, RB>::ops(IS_HELPER) };
    // SAFETY: the references end with this call.
    let (forks, parent) = unsafe { (ForkList::current(), context::current()) };
    let is_plain = || parent.is_known_uncancelled() && !std::thread::panicking() && !spans::are_tracked();
    // SAFETY: `ops` were made for these types.
    let Some(forks) = forks.filter(|_| is_plain()) else { return unsafe { join_with_care(site, ops, a, b) } };

    // SAFETY: `second` stays where it is, inside `parent`, and every way out of this function ends its fork.
    let header = Header::new(ops, unsafe { Region::strand(parent, parent.env()) }, Some(forks));
    let second = ManuallyDrop::new(Second { header: MaybeUninit::new(header).into(), side: Side::Closure(b).into() });
    // SAFETY: the fork is new, comes first in `second`, and is changed only through its cells. Nothing unwinds before
    // it is popped, and `a` cannot leave a later fork on the list.
    let fork = unsafe {
        let fork: *const Fork = (&raw const second).cast();
        context::set_current(&(*fork).region);
        answer_if(forks.push(fork) && !IS_SPARE);
        &*fork
    };
    // SAFETY: the fork is the newest again. Unlike the answer above, this one is needed for safety: it waits for any
    // thief that is still reading the fork.
    let pop = || answer_if(unsafe { forks.pop(fork) });
    // Popping on each path spares the usual one a test of which it is.
    let first = match unwind::catch(a) {
        Ok(first) => {
            pop();
            // No flag is set, so the fork was not queued and the first closure has left nothing in the region. The
            // second can use the same one.
            if fork.region.is_untouched() {
                // SAFETY: the fork is in no list and no queue.
                let end = Defer(|| unsafe { fork::end(fork, parent) });
                // SAFETY: nobody else has the closure, and this is its only use.
                let Side::Closure(b) = (unsafe { second.side.get().read() }) else {
                    unsafe { unreachable_unchecked() }
                };
                let results = (first, b());
                if fork.region.is_untouched() && parent.env().interruptible.is_none() {
                    // Nothing is left to clean up, and nothing can have cut either closure short.
                    std::mem::forget(end);
                    // SAFETY: `parent` was current before the fork's region, which is not used again.
                    unsafe { context::set_current(parent) };
                } else {
                    drop(end);
                    cancel::checkpoint_if_cut_short(&fork.region);
                }
                return results;
            }
            Ok(first)
        }
        Err(payload) => {
            pop();
            Err(payload)
        }
    };
    // SAFETY: the fork's region is current, and the fork has been popped.
    unsafe { finish(&second, site, first) }
}

/// Gets the second result when that takes more than a call.
///
/// # Safety
/// As for [`fork::finish`].
#[cold]
#[inline(never)]
unsafe fn finish<B: FnOnce() -> RB, RA, RB>(second: &Second<B, RB>, site: Site, first: Caught<RA>) -> (RA, RB) {
    let (mut first, failure) = first.map_or_else(|failure| (None, Some(failure)), |result| (Some(result), None));
    // SAFETY: the caller's contract. If `finish` returns, both results are there, and are ours.
    unsafe {
        fork::finish(ptr::from_ref(second).cast(), site, failure, &mut |_| drop(first.take()));
        (first.unwrap_unchecked(), second.side.get().read().into_result())
    }
}

/// For a thread that has no list of forks, and for a caller that may be cancelled, unwinding or inside a span.
///
/// # Safety
/// `ops` are those of a `Second<B, RB>`.
#[cold]
#[inline(never)]
unsafe fn join_with_care<A, B, RA, RB>(site: Site, ops: &'static ForkOps, a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA,
    B: FnOnce() -> RB + Send,
    RB: Send,
{
    let (mut first, second) = (Side::Closure(a), Side::Closure(b));
    let second = Second { header: MaybeUninit::uninit().into(), side: second.into() };
    // SAFETY: the second is new, and stays where it is.
    unsafe { fork::run(site, &mut |is_call| first.step(is_call), (&raw const second).cast(), ops) };
    (first.into_result(), second.side.into_inner().into_result())
}
