//! The scope that owns computations.
//!
//! No suspended stack outlives it: a handle that is dropped ends its computation, and the scope ends the rest.

use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;

use super::Computation;
use super::coroutine::{Body, Coroutine, State};
use crate::base::fatal;
use crate::context::unwind::{self, Payload};
use crate::context::{self, Region, cancel};
use crate::fiber::Owned;

/// The part of a scope that does not depend on what its computations borrow.
pub(super) struct ScopeState<'r> {
    pub(super) region: &'r Region,
    /// The parent of suspended computations that need one. It is a shield, since only a step exposes a computation to
    /// a cancellation.
    pub(super) suspended_parent: &'r Region,
    pub(super) coroutines: Owned<Coroutine>,
}

/// Starts computations that may borrow anything that outlives the call to [`scope`].
pub struct Scope<'s, 'env: 's> {
    state: ScopeState<'s>,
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
            let state = ScopeState { region, suspended_parent, coroutines: Owned::new() };
            let scope = Scope { state, _invariant: PhantomData };
            scope.state.close(unwind::catch(|| f(&scope)))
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
        // SAFETY: the scope ends every coroutine before `'s` does, and owns the box. The body leaves a `T`.
        unsafe { Computation::new(self.state.coroutines.push(Coroutine::new(&self.state, body))) }
    }
}

impl ScopeState<'_> {
    /// Frees a coroutine.
    ///
    /// # Safety
    /// It has finished, and the caller had its handle.
    pub(super) unsafe fn release(coroutine: NonNull<Coroutine>) {
        // SAFETY: the scope outlives its coroutines, and nothing else refers to this one.
        unsafe {
            let (scope, index) = (&*coroutine.as_ref().scope, coroutine.as_ref().index.get());
            if let Some(moved) = scope.coroutines.swap_remove(index) {
                moved.as_ref().index.set(index);
            }
        }
    }

    /// Ends every computation, after the scope's own code has given `result`.
    fn close<R>(&self, result: Result<R, Payload>) -> Result<R, Payload> {
        // A computation that counts as running is inside the continuation of another, and ends with that.
        let result = self.coroutines.close(result, |coroutine| {
            let is_alive = matches!(coroutine.state.get(), State::Unstarted | State::Suspended);
            // SAFETY: it is not running, and this is the scope's own strand.
            if is_alive && let Some(panic) = unsafe { coroutine.abandon() } {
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

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("computations", &self.state.coroutines.len()).finish_non_exhaustive()
    }
}
