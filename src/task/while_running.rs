//! A thread-local guard that is held only while its code is on the thread.

use std::cell::{Cell, RefCell};

use crate::context::switch_hooks::{self, SwitchHook, undisturbed};
use crate::context::unwind::{self, Cancellation, Payload};
use crate::context::{self, Region, cancel};

/// Runs `body`, and holds the guard that `enter` gives for exactly as long as `body` is on its thread.
///
/// This is how a guard that sets a thread-local crosses a wait. It is dropped before other tasks run on the thread, and
/// before a `perform`, an `emit` or a `switch_to` leaves `body`. It is made again when `body` goes on, the outermost
/// guard first. Stepping a generator from `body`, [`with_stack`](super::with_stack) and a wait that parks the thread
/// leave it in place. Children do not have it. The second side of a `join` and the items of a loop have it only if they
/// happen to run on the caller's stack, so each needs a call of its own.
///
/// `enter` and the guard's drop run as if under [`isolate`](super::isolate) and [`shield`](super::shield), so they must
/// not wait for a task that needs this thread. They may wait for a lock or a permit that `body` takes, unless `body`
/// holds it while it waits or the guard keeps it. When `enter` has to wait for a lock, a permit or a signal, `body`
/// gives up what it was just about to get. At any other time that is already its own, so `enter` must not poll for it,
/// or wait for another thread that needs it. Nor may the two wait at the same channel.
///
/// ```
/// let tokio = tokio::runtime::Runtime::new()?;
/// let handle = tokio.handle().clone();
/// let task = marline::spawn(move || {
///     marline::task::while_running(|| handle.enter(), || marline::block_on(tokio::spawn(async { 7 })))
/// });
/// assert_eq!(task.join()??, 7);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Panics
/// If `body`, `enter` or the guard's drop does. Such a panic around a wait does not cut the wait short, and a wait that
/// has been handed something still returns it. Then `body` is cancelled, and the panic leaves through this call.
pub fn while_running<G, R>(enter: impl FnMut() -> G, body: impl FnOnce() -> R) -> R {
    let run_in = |region: &Region| {
        let holder = Holder { enter: RefCell::new(enter), guard: Cell::new(None), panic: RefCell::new(None), region };
        undisturbed(|| holder.on_return());
        if let Some(panic) = holder.panic.take() {
            return Err(panic);
        }
        let result = switch_hooks::with_hook(&holder, || unwind::catch(body));
        // A body that panics after the hook has done so has most likely missed its guard.
        let is_body_first = result.as_ref().is_err_and(|it| !Cancellation::is(it)) && !holder.has_failed();
        undisturbed(|| holder.on_leave());
        let panic = holder.panic.take();
        if is_body_first {
            cancel::discard(panic);
            return result;
        }
        cancel::unless_panicked(result, panic)
    };
    cancel::shield_if_unwinding(|| context::nest(run_in)).unwrap_or_else(|payload| unwind::resume(payload))
}

struct Holder<'a, F, G> {
    enter: RefCell<F>,
    guard: Cell<Option<G>>,
    /// The first panic of `enter` or of a guard's drop.
    panic: RefCell<Option<Payload>>,
    /// That of the body.
    region: &'a Region,
}

impl<F, G> Holder<'_, F, G> {
    fn attempt(&self, f: impl FnOnce()) {
        match unwind::catch(f) {
            Ok(()) => {}
            Err(later) if self.panic.borrow().is_some() => cancel::discard(later),
            Err(first) => *self.panic.borrow_mut() = Some(first),
        }
    }
}

// SAFETY: `attempt` catches what the user's code throws.
unsafe impl<F: FnMut() -> G, G> SwitchHook for Holder<'_, F, G> {
    fn on_leave(&self) {
        self.attempt(|| drop(self.guard.take()));
    }

    fn on_return(&self) {
        self.attempt(|| self.guard.set(Some(self.enter.borrow_mut()())));
        if self.has_failed() {
            self.region.cancel();
        }
    }

    fn has_failed(&self) -> bool {
        self.panic.borrow().is_some()
    }
}
