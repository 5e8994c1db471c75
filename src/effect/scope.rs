//! The scope that owns computations.
//!
//! No suspended stack outlives it: a handle that is dropped ends its computation, and the scope ends the rest.

use std::marker::PhantomData;

use super::Computation;
use super::coroutine::{Body, Coroutine, State};
use crate::base::{fatal, impl_debug};
use crate::context::unwind::{self, Payload};
use crate::context::{self, Region, cancel};
use crate::fiber::Owned;

/// Starts computations that may borrow anything that outlives the call to [`scope`].
pub struct Scope<'s, 'env: 's> {
    pub(super) region: &'s Region,
    /// The parent of suspended computations that need one. It is a shield, since only a step exposes a computation to
    /// a cancellation.
    pub(super) suspended_parent: &'s Region,
    pub(super) coroutines: Owned<Coroutine>,
    _invariant: PhantomData<(&'s mut &'s (), &'env mut &'env ())>,
}

/// Runs `f`, which may start computations, and then unwinds those that are still suspended, forgotten ones too.
///
/// It waits only if their destructors do, and is no cancellation point.
///
/// ```
/// use marline::effect;
///
/// let words = ["on", "its", "own", "stack"];
/// let letters: usize = effect::scope(|s| s.generate(|out| words.iter().for_each(|word| out.emit(word.len()))).sum());
/// assert_eq!(letters, 13);
/// ```
///
/// # Panics
/// If `f` does, or a computation that the scope unwinds. Under `panic = "abort"` nothing can be unwound, so a
/// computation that has started and not finished when `f` returns aborts the process.
pub fn scope<'env, R>(f: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> R) -> R {
    let run = |region: &Region| {
        region.with_shielded_child(|suspended_parent| {
            let scope = Scope { region, suspended_parent, coroutines: Owned::new(), _invariant: PhantomData };
            scope.close(unwind::catch(|| f(&scope)))
        })
    };
    cancel::shield_if_unwinding(|| context::nest(run)).unwrap_or_else(|payload| unwind::resume(payload))
}

impl<'s> Scope<'s, '_> {
    /// Makes a computation that will run `body`. It runs nothing, and takes no stack, until its first step.
    pub fn start<T>(&'s self, body: impl FnOnce() -> T + 's) -> Computation<'s, T> {
        self.start_with_coroutine(move |_| body())
    }

    pub(super) fn start_with_coroutine<T>(&'s self, body: impl FnOnce(&Coroutine) -> T + 's) -> Computation<'s, T> {
        let body: Body<'s> = Box::new(move |coroutine| {
            let result = body(coroutine);
            if !coroutine.is_abandoned() {
                coroutine.result.set(Box::into_raw(Box::new(result)).cast());
            }
        });
        // SAFETY: the scope keeps the coroutine in place, and ends it before `'s` does. The body leaves a `T`.
        unsafe {
            let scope = &*std::ptr::from_ref(self).cast::<Scope<'static, 'static>>();
            let body = std::mem::transmute::<Body<'s>, Body<'static>>(body);
            Computation::new(self.coroutines.push(Coroutine::new(scope, body)))
        }
    }

    /// Ends every computation, after the scope's own code has given `result`.
    fn close<R>(&self, result: Result<R, Payload>) -> Result<R, Payload> {
        // A computation that counts as running is inside the continuation of another, and ends with that.
        let result = self.coroutines.close(result, |coroutine| {
            let is_alive = coroutine.can_be_ended();
            if is_alive && let Some(panic) = coroutine.abandon() {
                self.coroutines.report_panic(panic);
            }
            is_alive
        });
        if self.coroutines.visit_for_closing(|coroutine| coroutine.state.get() != State::Finished) {
            fatal(format_args!("a computation is still running at the end of its scope"));
        }
        result
    }
}

impl_debug!([] Scope<'_, '_>, |scope| { computations: scope.coroutines.len() } ..);
