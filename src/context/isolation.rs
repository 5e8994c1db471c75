//! Keeping a thread to one piece of code, even while that waits.

use std::cell::Cell;

use super::Region;
use crate::base::Defer;
use crate::shim::per_thread;
use crate::wake::ReadyQueue;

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
///
/// The thread's other fibers count as shut out from the first wait inside, or from a call of
/// [`ReadyQueue::shut_current`].
pub(crate) fn isolate<R>(f: impl FnOnce() -> R) -> R {
    super::item_group::release();
    let was_isolated = IS_ISOLATED.with(|isolated| isolated.replace(true));
    let _restore = Defer(|| {
        if !was_isolated {
            IS_ISOLATED.with(|isolated| isolated.set(false));
            ReadyQueue::open_current();
        }
    });
    Region::enter_new_isolation(f)
}
