//! Throwing and catching, and whether the running stack is unwinding. A throw into one that is aborts the process.
//!
//! `thread::panicking` answers for the whole thread. That is exact until one fiber is suspended in the middle of
//! unwinding, by a destructor that waits: the other fibers of the thread then seem to be unwinding too. So each stack
//! has a *mark* for panics, which is set by the library's own throws and by its panic hook (see `panic_hook`), and a
//! list of the cancellations that it has thrown (see `thrown`).
//!
//! Neither changes when other code catches, so a stack may count as unwinding when it is not. Its cancellation is then
//! only delayed (see `held_back`).

use std::any::Any;
use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::panic::{self, AssertUnwindSafe};
use std::thread;

use super::thrown::{InFlight, Thrown};
use super::{HandlerLink, Seal, held_back, panic_hook, with_current};
use crate::base::Id;
use crate::shim::per_thread;

pub(crate) type Payload = Box<dyn Any + Send>;

/// The last panic that a stack was seen to throw, and has not been seen to catch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    None,
    Panic,
    /// A panic that has been through the library's hook, and may still be in one that is chained around it.
    AfterHook,
    /// A panic that may be in such a hook, and whose waits have begun to hold the thread.
    Held,
}

per_thread! {
    /// The mark of the running stack.
    static MARK: Cell<Mark> = Cell::new(Mark::None);
    /// How many other stacks of this thread are suspended in the middle of unwinding.
    static SUSPENDED_UNWINDING: Cell<usize> = Cell::new(0);
    /// How often that count has proved to be made up of stacks that only seemed to be unwinding.
    static CORRECTIONS: Cell<u64> = Cell::new(0);
}

#[inline(always)]
fn set_mark(mark: Mark) {
    MARK.with(|current| current.set(mark));
}

/// Notes that the running stack may be about to unwind.
pub(crate) fn note_unwinding() {
    set_mark(Mark::Panic);
}

pub(super) fn note_hook_returned() {
    set_mark(Mark::AfterHook);
}

/// Whether the running stack may be inside a panic hook that was set after the library's, and calls it.
pub(super) fn may_be_in_other_hook() -> bool {
    match MARK.with(Cell::get) {
        Mark::AfterHook | Mark::Held => thread::panicking(),
        Mark::None => has_no_other_cause_of_panic() && !Thrown::has_any(),
        Mark::Panic => false,
    }
}

/// Notes that a wait holds the thread because the stack [`may_be_in_other_hook`]. Says whether it is the first.
pub(super) fn note_held() -> bool {
    MARK.with(|mark| mark.replace(Mark::Held)) != Mark::Held
}

/// For a thread that is not panicking, whose suspended stacks therefore only seemed to be unwinding.
pub(super) fn note_nothing_unwinding() {
    if SUSPENDED_UNWINDING.with(Cell::take) != 0 {
        CORRECTIONS.with(|count| count.set(count.get() + 1));
    }
}

/// Notes that no panic is unwinding the running stack.
#[inline(always)]
pub(crate) fn clear_mark() {
    set_mark(Mark::None);
}

/// The payload that a cancelled stack unwinds with.
pub(crate) struct Cancellation {
    /// The region at which the unwinding stops. `None` means the outermost one that is cancelled.
    target: Option<Id>,
    in_flight: InFlight,
}

impl Cancellation {
    #[cold]
    pub(super) fn throw(target: Option<Id>) -> ! {
        resume(Box::new(Cancellation { target, in_flight: InFlight::NONE }))
    }

    pub(crate) fn of(payload: &Payload) -> Option<&Cancellation> {
        payload.downcast_ref()
    }

    pub(crate) fn is(payload: &Payload) -> bool {
        Cancellation::of(payload).is_some()
    }

    pub(crate) fn target(&self) -> Option<Id> {
        self.target
    }
}

/// Whether the running stack may be unwinding.
#[inline(always)]
pub(crate) fn is_unwinding() -> bool {
    #[cold]
    fn is_this_stack() -> bool {
        has_no_other_cause_of_panic() || has_thrown() || !panic_hook::is_installed()
    }
    thread::panicking() && is_this_stack()
}

fn has_thrown() -> bool {
    MARK.with(Cell::get) != Mark::None || Thrown::has_any()
}

/// Whether the thread is panicking, and no other stack is known to be the reason. One whose throw went unseen may be.
fn has_no_other_cause_of_panic() -> bool {
    thread::panicking() && SUSPENDED_UNWINDING.with(Cell::get) == 0
}

/// Whether [`with_unwinding_hidden`] has anything to do.
#[inline(always)]
pub(crate) fn has_anything_to_hide() -> bool {
    thread::panicking() | (MARK.with(Cell::get) != Mark::None) | Thrown::may_have_any()
}

/// Runs `f` as if on a stack of its own that is not unwinding. If `f` throws, the stack is marked for that throw.
#[inline(always)]
pub(crate) fn with_unwinding_hidden<R>(f: impl FnOnce() -> R) -> R {
    let saved = has_anything_to_hide().then(SavedUnwinding::save);
    let result = f();
    if let Some(saved) = saved {
        saved.restore();
    }
    result
}

/// The state of a stack that is inside [`with_unwinding_hidden`].
struct SavedUnwinding {
    /// The value of `CORRECTIONS` when this stack was counted as unwinding, if it was.
    counted_at: Option<u64>,
    was_thread_panicking: bool,
    mark: Mark,
    thrown: Thrown,
    /// A link at the head of the current region's handlers. The code inside does not count as unwinding, yet a
    /// handler outside must not suspend it, since that would suspend the unwinding too.
    seal: Option<*mut HandlerLink>,
}

impl SavedUnwinding {
    #[cold]
    fn save() -> SavedUnwinding {
        let is_unwinding = is_unwinding();
        SUSPENDED_UNWINDING.with(|count| count.set(count.get() + usize::from(is_unwinding)));
        let mark = if has_thrown() { MARK.with(Cell::get) } else { Mark::Panic };
        clear_mark();
        let seal = with_current(|region| {
            let outer = Some(region.handlers()).filter(|handlers| is_unwinding && !handlers.is_null())?;
            let link = Box::into_raw(Box::new(HandlerLink::sealing(Seal::Unwinding, outer)));
            // SAFETY: this is the current region, and the link lasts until `drop` has taken it off the list.
            unsafe { region.set_handlers(link) };
            Some(link)
        });
        let counted_at = is_unwinding.then(|| CORRECTIONS.with(Cell::get));
        SavedUnwinding { counted_at, was_thread_panicking: thread::panicking(), mark, thrown: Thrown::take(), seal }
    }

    /// Whether the stack was counted as unwinding, and nothing has proved that wrong since.
    fn is_counted(&self) -> bool {
        self.counted_at == Some(CORRECTIONS.with(Cell::get))
    }

    /// Gives the stack its old mark back, after the hidden code has returned.
    #[cold]
    fn restore(self) {
        // Another stack has caught its own throw meanwhile, and this one may never give the worker a chance to notice.
        if self.was_thread_panicking && !thread::panicking() {
            held_back::release();
        }
        let mark = if self.is_counted() { self.mark } else { Mark::None };
        drop(self);
        set_mark(mark);
    }
}

/// Leaves the stack marked, as it must be if the hidden code has thrown.
impl Drop for SavedUnwinding {
    #[cold]
    fn drop(&mut self) {
        let is_counted = self.is_counted();
        SUSPENDED_UNWINDING.with(|count| count.set(count.get() - usize::from(is_counted)));
        if (is_counted && self.mark != Mark::None) || !has_thrown() {
            set_mark(Mark::Panic);
        }
        mem::take(&mut self.thrown).merge();
        if let Some(link) = self.seal {
            // SAFETY: the region that was sealed is current again, and those that copied the link have ended.
            with_current(|region| unsafe { region.set_handlers(Box::from_raw(link).outer.get()) });
        }
    }
}

/// Catches what `f` throws. The running stack must not count as unwinding when this is called.
#[inline(always)]
pub(crate) fn catch<R>(f: impl FnOnce() -> R) -> Result<R, Payload> {
    panic::catch_unwind(AssertUnwindSafe(f)).map_err(note_caught)
}

/// As [`catch`], for the whole of a job, which must not be judged by what other code on this stack has caught.
#[inline(always)]
pub(crate) fn catch_job<R>(f: impl FnOnce() -> R) -> Result<R, Payload> {
    // Nothing below unwinds, so no job needs code that drops this on the way out.
    let outer = ManuallyDrop::new(Thrown::take());
    clear_mark();
    let result = catch(f);
    clear_mark();
    ManuallyDrop::into_inner(outer).set();
    result
}

#[cold]
fn note_caught(mut payload: Payload) -> Payload {
    if let Some(cancellation) = payload.downcast_mut::<Cancellation>() {
        cancellation.in_flight = InFlight::NONE;
    }
    clear_mark();
    held_back::release();
    payload
}

/// Throws a caught payload again.
#[cold]
pub(crate) fn resume(mut payload: Payload) -> ! {
    panic_hook::wait_for_suspended();
    // A destructor may catch this throw and drop it, and must still count as unwinding afterwards.
    set_mark(if Cancellation::is(&payload) && !is_unwinding() { Mark::None } else { Mark::Panic });
    if let Some(cancellation) = payload.downcast_mut::<Cancellation>() {
        cancellation.in_flight = InFlight::begin();
    }
    panic::resume_unwind(payload)
}
