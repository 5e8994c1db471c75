//! Cancellation as the running code meets it: checkpoints, shields, and destructors that must not be cut short.
//!
//! How a request spreads through the tree of regions is in `region::cancellation`.

use super::unwind::{self, Cancellation, Payload};
use super::{Env, Region, held_back, panic_hook, with_current};
use crate::base::Id;

/// Whether a cancellation may unwind the running stack now.
#[inline(always)]
pub(crate) fn may_throw() -> bool {
    #[cold]
    fn may_throw_beside_panic() -> bool {
        !unwind::is_unwinding() && !panic_hook::is_under_way()
    }
    cfg!(panic = "unwind") && (!std::thread::panicking() || may_throw_beside_panic())
}

/// Unwinds if the running code has been cancelled.
#[inline(always)]
pub(crate) fn checkpoint() {
    if !with_current(Region::is_known_uncancelled) {
        throw_if_cancelled();
    }
}

/// As [`checkpoint`], for a caller that has the current region at hand and knows that its stack is not unwinding. So
/// nothing that the stack has caught holds a cancellation back.
#[inline(always)]
pub(crate) fn checkpoint_after_catch(current: &Region) {
    #[cold]
    fn check() {
        unwind::clear_mark();
        if cfg!(panic = "unwind") && !panic_hook::is_under_way() && with_current(Region::observe_cancellation) {
            Cancellation::throw(None);
        }
    }
    if !current.is_known_uncancelled() {
        check();
    }
}

#[cold]
fn throw_if_cancelled() {
    if may_throw() && with_current(Region::observe_cancellation) {
        Cancellation::throw(None);
    }
}

/// Unwinds from a wait that a cancellation has ended.
#[cold]
pub(crate) fn throw() -> ! {
    with_current(Region::observe_latest_cancellation);
    Cancellation::throw(None)
}

/// Unwinds as far as the region `target`, through any shield or timeout on the way.
#[cold]
pub(crate) fn throw_to(target: Id) -> ! {
    Cancellation::throw(Some(target))
}

/// Whether `payload`, caught at the edge of `region`, is a cancellation that ends there. `parent` is around the region.
///
/// An ordinary cancellation goes on to the outermost region that has been cancelled.
pub(crate) fn stops_at(payload: &Payload, region: &Region, parent: &Region) -> bool {
    Cancellation::of(payload).is_some_and(|cancellation| match cancellation.target() {
        Some(target) => target == Id::of(region),
        None => region.is_cancelled_directly() && !parent.observe_cancellation(),
    })
}

/// Runs `f` where no cancellation from outside reaches it.
pub(crate) fn shield<R>(f: impl FnOnce() -> R) -> R {
    with_current(|parent| Region::enter_new_shield(&Env { needs_cancel_root: false, ..*parent.env() }, f))
}

/// Runs a construct, such as a scope, that catches whatever unwinds inside it.
///
/// In a destructor that runs during a panic, the construct is shielded, because throwing a cancellation out of it would
/// abort the process. The code inside it then does not count as unwinding, so its own timeouts still work.
#[inline(always)]
pub(crate) fn shield_if_unwinding<R>(f: impl FnOnce() -> R) -> R {
    run_construct(f).0
}

/// The checkpoint that keeps a construct whose work was cancelled from passing for complete.
#[must_use]
pub(crate) struct ClosingCheckpoint {
    /// A cancellation could reach the construct, so the stack around it is known not to be unwinding.
    was_within_reach: bool,
}

impl ClosingCheckpoint {
    #[inline(always)]
    pub(crate) fn pass(self) {
        if self.was_within_reach { with_current(checkpoint_after_catch) } else { checkpoint() }
    }
}

/// As [`shield_if_unwinding`], for a construct that leaves work undone if it is cancelled.
#[inline(always)]
pub(crate) fn run_construct<R>(f: impl FnOnce() -> R) -> (R, ClosingCheckpoint) {
    #[cold]
    fn while_unwinding<R>(f: impl FnOnce() -> R) -> (R, ClosingCheckpoint) {
        let (result, was_within_reach) = unwind::with_unwinding_hidden(|| held_back::construct(f));
        (result, ClosingCheckpoint { was_within_reach })
    }
    if unwind::is_unwinding() {
        return while_unwinding(f);
    }
    let result = f();
    // A panic that user code has caught inside must not keep the construct from passing a cancellation on.
    unwind::clear_mark();
    (result, ClosingCheckpoint { was_within_reach: true })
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
    let (mut values, is_unwinding) = (values.into_iter(), unwind::is_unwinding());
    let first_panic = shield_if_unwinding(|| {
        let panic = unwind::catch(|| values.by_ref().for_each(drop)).err()?;
        values.for_each(discard);
        if is_unwinding {
            discard(panic);
            return None;
        }
        Some(panic)
    });
    if let Some(panic) = first_panic {
        unwind::resume(panic);
    }
}

/// Calls `destructors` under a shield. A panic goes to the panic hook and no further. The stack may be unwinding.
#[cold]
pub(crate) fn run_destructors(destructors: &mut dyn FnMut()) {
    unwind::with_unwinding_hidden(|| {
        if let Err(payload) = shield(|| unwind::catch(destructors)) {
            // The payload's own destructor could panic in turn, and so on for ever, so a second payload is leaked.
            std::mem::forget(unwind::catch(|| drop(payload)));
        }
    });
}
