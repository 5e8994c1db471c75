//! Keeping a thread to one piece of code, even while that waits.

use std::cell::Cell;
use std::ptr;

use super::with_current;
use crate::base::Defer;
use crate::shim::per_thread;

per_thread! {
    static IS_ISOLATED: Cell<bool> = Cell::new(false);
}

/// Whether a wait must park the thread, because nothing unrelated may run on it.
#[inline(always)]
pub(crate) fn is_isolated() -> bool {
    IS_ISOLATED.with(Cell::get)
}

/// Runs `f` with the thread kept to itself. The effect handlers around it are hidden, since a `perform` that reached
/// one would suspend `f` and run the handler's code.
pub(crate) fn isolate<R>(f: impl FnOnce() -> R) -> R {
    let was_isolated = IS_ISOLATED.with(|isolated| isolated.replace(true));
    let _restore = Defer(|| IS_ISOLATED.with(|isolated| isolated.set(was_isolated)));
    with_current(|region| {
        if region.handlers().is_null() {
            return f();
        }
        // SAFETY: this is the current region, it has a handler, and the empty list lasts for ever.
        unsafe { region.with_handlers(ptr::null(), f) }
    })
}
