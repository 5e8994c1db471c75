//! Cancellation as the running code meets it: checkpoints, shields, and destructors that must not be cut short.
//!
//! How a request spreads through the tree of regions is in `region::cancellation`.

use super::region::{CLEANUP, SHIELD, TOLD};
use super::unwind::{self, Cancellation, Payload};
use super::{Region, with_current};
use crate::base::Id;
use crate::sys::panic_count;

/// Whether a cancellation may unwind the running stack now.
#[inline(always)]
pub(crate) fn may_throw() -> bool {
    cfg!(panic = "unwind") && !unwind::is_unwinding()
}

/// Unwinds if the calling code has been [cancelled](crate::task#cancellation). It costs about a nanosecond.
///
/// ```
/// let search = marline::spawn(|| loop {
///     marline::task::checkpoint();
/// });
/// search.cancel();
/// assert!(search.join().unwrap_err().is_cancelled());
/// ```
#[inline(always)]
pub fn checkpoint() {
    if !with_current(Region::is_known_uncancelled) {
        throw_if_cancelled();
    }
}

/// Whether work that has run in `region` may be incomplete although it has returned: its code has been told of a
/// cancellation, or the hook of an `on_cancel` around the running code may have interrupted it.
#[inline(always)]
pub(crate) fn is_cut_short(region: &Region) -> bool {
    #[cold]
    fn check(region: &Region) -> bool {
        let is_interrupted = |it: &Region| it.env().interruptible.is_some_and(Region::is_cancelled);
        region.has(TOLD) || with_current(|it| is_interrupted(it) && it.observe_cancellation())
    }
    !region.is_known_uncancelled() && check(region)
}

/// The end of a construct whose code has run in `region`. A result that is complete is delivered even to a caller that
/// has been cancelled.
#[inline(always)]
pub(crate) fn checkpoint_if_cut_short(region: &Region) {
    if is_cut_short(region) {
        throw_if_cancelled();
    }
}

#[cold]
fn throw_if_cancelled() {
    if with_current(Region::is_cancelled) && may_throw() {
        throw();
    }
}

/// Unwinds from a wait that a cancellation has ended. It is inlined, since the cost of unwinding goes by frames.
#[inline(always)]
pub(crate) fn throw() -> ! {
    #[cold]
    #[inline(never)]
    fn observe() -> Payload {
        with_current(Region::observe_latest_cancellation);
        Box::new(Cancellation { target: None })
    }
    unwind::resume(observe())
}

/// Unwinds as far as the region `target`, which has been cancelled, through any shield or timeout on the way.
#[cold]
pub(crate) fn throw_to(target: Id) -> ! {
    unwind::resume(Box::new(Cancellation { target: Some(target) }))
}

/// Whether `payload`, caught at the edge of `region`, is a cancellation that ends there. `parent` is around the region.
///
/// An ordinary cancellation goes on to the outermost region that has been cancelled.
pub(crate) fn stops_at(payload: &Payload, region: &Region, parent: &Region) -> bool {
    Cancellation::of(payload).is_some_and(|cancellation| match cancellation.target {
        // A payload can be kept until a later region has the address of its target.
        Some(target) => target == Id::of(region) && region.is_cancelled_directly(),
        None => region.is_cancelled_directly() && !parent.observe_cancellation(),
    })
}

/// Runs `f` where no cancellation from outside reaches it or its scopes. A [`timeout`](crate::task::timeout) inside it
/// still works.
///
/// ```
/// use marline::task::{self, shield};
///
/// let seen = marline::spawn(|| {
///     task::current().unwrap().cancel();
///     (shield(task::is_cancelled), task::is_cancelled())
/// });
/// assert_eq!(seen.join().unwrap(), (false, true));
/// ```
pub fn shield<R>(f: impl FnOnce() -> R) -> R {
    Region::enter_new(SHIELD, None, f)
}

/// Runs a construct, such as a scope, that catches whatever unwinds inside it.
///
/// In a destructor that runs during a panic, the construct is shielded, because throwing a cancellation out of it would
/// abort the process. The code inside it then does not count as unwinding, so its own timeouts still work.
#[inline(always)]
pub(crate) fn shield_if_unwinding<R>(f: impl FnOnce() -> R) -> R {
    #[cold]
    fn while_panicking<R>(f: impl FnOnce() -> R) -> R {
        let panics = panic_count::hide().count();
        enter_beside_panics(panics, panics.unwrap_or(0), f)
    }
    if std::thread::panicking() { while_panicking(f) } else { f() }
}

/// As [`shield_if_unwinding`], for code that is no part of the caller's unwinding, such as the sides of a `join`. That
/// code does not see the caller's panics.
#[inline(always)]
pub(crate) fn apart_from_panics<R>(f: impl FnOnce() -> R) -> R {
    match unwind::hide_panics() {
        Some(hidden) => enter_beside_panics(hidden.count(), 0, f),
        None => f(),
    }
}

/// `panics` is how many the running stack has, if that is known, and `f` runs with `panics_left` of them on the thread.
#[cold]
fn enter_beside_panics<R>(panics: Option<usize>, panics_left: usize, f: impl FnOnce() -> R) -> R {
    let is_cleanup = panics != Some(with_current(|parent| parent.env().panics_outside as usize));
    Region::enter_new(if is_cleanup { SHIELD | CLEANUP } else { 0 }, Some(panics_left as u32), f)
}

/// Drops a value whose destructor has nobody to report a panic to.
#[cold]
pub(crate) fn discard<T>(value: T) {
    let mut value = Some(value);
    run_destructors(&mut || drop(value.take()));
}

/// Gives the `result` of some code, unless a hook around that code has left a `panic`.
pub(crate) fn unless_panicked<R>(result: Result<R, Payload>, panic: Option<Payload>) -> Result<R, Payload> {
    let Some(panic) = panic else { return result };
    discard(result);
    Err(panic)
}

/// Drops every one of `values`, however many of their destructors panic. Rust would abort at the second. The first
/// panic goes on from here, unless the stack is unwinding already.
pub(crate) fn drop_each<I: IntoIterator>(values: I) {
    if !std::mem::needs_drop::<I::Item>() {
        return;
    }
    let mut values = values.into_iter();
    // The iterator is used again after a panic, so none of its calls may be under way then. `Enumerate`, for one, would
    // lose count if a panic left its `fold`.
    if let Err(panic) = unwind::catch(|| while values.next().is_some() {}) {
        values.for_each(discard);
        if unwind::is_unwinding() { discard(panic) } else { unwind::resume(panic) }
    }
}

/// Calls `destructors` under a shield. A panic goes to the panic hook and no further. The stack may be unwinding.
#[cold]
pub(crate) fn run_destructors(destructors: &mut dyn FnMut()) {
    if let Err(payload) = shield(|| unwind::catch(destructors)) {
        // The payload's own destructor could panic in turn, and so on for ever, so a second payload is leaked.
        std::mem::forget(unwind::catch(|| drop(payload)));
    }
}
