//! Keeping a thread to one piece of code and its children, even while that waits.
//!
//! An isolation belongs to its thread, and those of one thread end in the reverse order of their beginning: while one
//! lasts, the code inside any earlier one is shut out, and no effect or `switch_to` can leave it.

use std::any::Any;
use std::cell::{Cell, OnceCell};
use std::ptr;

use super::region::{ISOLATES, Region};
use crate::base::Defer;
use crate::shim::per_thread;
use crate::wake::{Level, ReadyQueue};

#[derive(Default)]
struct Isolation {
    /// Set once the thread's other fibers have been shut out. The inner value is `None` on a thread that had none.
    shut_out: OnceCell<Option<Level>>,
    /// What the scheduler has set up to run the children of the isolated code, once there are any.
    children: OnceCell<Cell<Option<Box<dyn Any>>>>,
}

per_thread! {
    static INNERMOST: Cell<*const Isolation> = Cell::new(ptr::null());
}

/// Calls `f` with the thread's innermost isolation.
#[inline(always)]
fn if_isolated<R>(f: impl FnOnce(&Isolation) -> R) -> Option<R> {
    // SAFETY: an isolation is innermost only while `isolate` borrows it. No caller of this function waits, so the
    // isolation cannot end meanwhile.
    unsafe { INNERMOST.with(Cell::get).as_ref() }.map(f)
}

#[inline(always)]
pub(crate) fn is_isolated() -> bool {
    !INNERMOST.with(Cell::get).is_null()
}

/// Whether a wait must park the thread, because the isolated code has no children and nothing else may run.
#[inline(always)]
pub(crate) fn holds_thread() -> bool {
    if_isolated(|isolation| isolation.children.get().is_none()) == Some(true)
}

/// Tells notifiers that the other fibers of an isolated thread cannot run.
pub(crate) fn shut_out_others() {
    if_isolated(|isolation| _ = isolation.shut_out.get_or_init(ReadyQueue::shut_current));
}

/// From now on the waits of the innermost isolation run its children. When it ends, `set_up` passes to the isolation
/// around it if that has none, and is otherwise dropped.
pub(crate) fn admit_children(set_up: Box<dyn Any>) {
    if_isolated(|isolation| _ = isolation.children.set(Cell::new(Some(set_up)))).expect("the thread is isolated");
}

/// Runs `f` with the thread kept to itself. The effect handlers around it are hidden, since a `perform` that reached
/// one would suspend `f` and run the handler's code.
///
/// The thread's other fibers count as shut out from the first wait inside, or from a call of [`shut_out_others`].
#[inline]
pub(crate) fn isolate<R>(f: impl FnOnce() -> R) -> R {
    let isolation = Isolation::default();
    let outer = INNERMOST.with(|innermost| innermost.replace(&isolation));
    let _end = Defer(|| {
        if let Some(children) = isolation.children.get().and_then(Cell::take) {
            // What has started here and not ended is not shut out by the isolation around this one, whose waits must
            // therefore run it.
            INNERMOST.with(|innermost| innermost.set(outer));
            if if_isolated(|outer| outer.shut_out.get().is_some() && outer.children.get().is_none()) == Some(true) {
                admit_children(children);
            } else {
                // Taking down what the children needed may have to wait for the last of them.
                INNERMOST.with(|innermost| innermost.set(ptr::null()));
                drop(children);
            }
        }
        if let Some(Some(shut_out)) = isolation.shut_out.get() {
            // SAFETY: a thread's isolations end innermost first, and this one ends once.
            unsafe { ReadyQueue::open_current(shut_out) };
        }
        INNERMOST.with(|innermost| innermost.set(outer));
    });
    Region::enter_new(ISOLATES, None, f)
}
