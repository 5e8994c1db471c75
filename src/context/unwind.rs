//! Throwing and catching, and whether the running stack is unwinding. A throw into one that is aborts the process.
//!
//! `thread::panicking` answers for the whole thread. That is exact until one fiber is suspended in the middle of
//! unwinding, by a destructor that waits: the other fibers of the thread then seem to be unwinding too. So each stack
//! has a *mark*, which is set by the library's own throws and by a panic hook that runs ahead of the program's.
//!
//! If a program replaces that hook, every stack on such a thread counts as unwinding until the suspended one is done.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use super::{HandlerLink, Seal, with_current};
use crate::base::{Defer, Id};
use crate::shim::per_thread;

pub(crate) type Payload = Box<dyn Any + Send>;

/// The last throw that a stack was seen to make, and has not been seen to catch.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Mark(u64);

impl Mark {
    const NONE: Mark = Mark(0);
    const PANIC: Mark = Mark(1);

    /// Each cancellation has a mark of its own, so that dropping its payload can clear just that.
    fn for_cancellation() -> Mark {
        static NEXT: AtomicU64 = AtomicU64::new(Mark::PANIC.0 + 1);
        Mark(NEXT.fetch_add(1, Relaxed))
    }
}

per_thread! {
    /// The mark of the running stack.
    static MARK: Cell<Mark> = Cell::new(Mark::NONE);
    /// How many other stacks of this thread are suspended in the middle of unwinding.
    static SUSPENDED_UNWINDING: Cell<usize> = Cell::new(0);
}

static IS_HOOK_INSTALLED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
fn set_mark(mark: Mark) {
    MARK.with(|current| current.set(mark));
}

/// Notes that the running stack may be about to unwind.
pub(crate) fn note_unwinding() {
    set_mark(Mark::PANIC);
}

/// Notes that the running stack is known not to be unwinding.
#[inline(always)]
pub(crate) fn clear_mark() {
    set_mark(Mark::NONE);
}

/// The payload that a cancelled stack unwinds with.
pub(crate) struct Cancellation {
    /// The region at which the unwinding stops. `None` means the outermost one that is cancelled.
    target: Option<Id>,
    mark: Mark,
}

impl Cancellation {
    #[cold]
    pub(super) fn throw(target: Option<Id>) -> ! {
        resume(Box::new(Cancellation { target, mark: Mark::for_cancellation() }))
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

/// User code that catches a cancellation drops it sooner or later, which shows that the unwinding is over.
impl Drop for Cancellation {
    fn drop(&mut self) {
        if MARK.with(Cell::get) == self.mark {
            clear_mark();
        }
    }
}

#[inline(always)]
pub(crate) fn is_unwinding() -> bool {
    #[cold]
    fn is_this_stack() -> bool {
        SUSPENDED_UNWINDING.with(Cell::get) == 0
            || MARK.with(Cell::get) != Mark::NONE
            || !IS_HOOK_INSTALLED.load(Relaxed)
    }
    thread::panicking() && is_this_stack()
}

/// Runs `f` as if on a stack of its own that is not unwinding. `f` must switch stacks, or catch all that it throws.
#[inline(always)]
pub(crate) fn with_unwinding_hidden<R>(f: impl FnOnce() -> R) -> R {
    let _saved = (thread::panicking() || MARK.with(Cell::get) != Mark::NONE).then(SavedUnwinding::save);
    f()
}

/// The state of a stack that is inside [`with_unwinding_hidden`].
struct SavedUnwinding {
    is_unwinding: bool,
    mark: Mark,
    /// A link at the head of the current region's handlers. The code inside does not count as unwinding, yet a
    /// handler outside must not suspend it, since that would suspend the unwinding too.
    seal: Option<*mut HandlerLink>,
}

impl SavedUnwinding {
    #[cold]
    fn save() -> SavedUnwinding {
        let is_unwinding = is_unwinding();
        SUSPENDED_UNWINDING.with(|count| count.set(count.get() + usize::from(is_unwinding)));
        let mark = match MARK.with(|mark| mark.replace(Mark::NONE)) {
            Mark::NONE | Mark::PANIC if is_unwinding => Mark::PANIC,
            Mark::NONE | Mark::PANIC => Mark::NONE,
            // This stays even once it has been caught, since `resume_unwind` could throw it again and calls no hook.
            cancellation => cancellation,
        };
        let seal = with_current(|region| {
            let outer = Some(region.handlers()).filter(|handlers| is_unwinding && !handlers.is_null())?;
            let link = Box::into_raw(Box::new(HandlerLink::sealing(Seal::Unwinding, outer)));
            // SAFETY: this is the current region, and the link lasts until `drop` has taken it off the list.
            unsafe { region.set_handlers(link) };
            Some(link)
        });
        SavedUnwinding { is_unwinding, mark, seal }
    }
}

impl Drop for SavedUnwinding {
    #[cold]
    fn drop(&mut self) {
        SUSPENDED_UNWINDING.with(|count| count.set(count.get() - usize::from(self.is_unwinding)));
        set_mark(self.mark);
        if let Some(link) = self.seal {
            // SAFETY: the region that was sealed is current again, and those that copied the link have ended.
            with_current(|region| unsafe { region.set_handlers(Box::from_raw(link).outer.get()) });
        }
    }
}

/// Catches what `f` throws. The running stack must not count as unwinding when this is called.
#[inline(always)]
pub(crate) fn catch<R>(f: impl FnOnce() -> R) -> Result<R, Payload> {
    panic::catch_unwind(AssertUnwindSafe(f)).inspect_err(|_| clear_mark())
}

/// As [`catch`], for the whole of a job. A panic that the job caught itself must not mark the next job on this stack.
#[inline(always)]
pub(crate) fn catch_job<R>(f: impl FnOnce() -> R) -> Result<R, Payload> {
    let result = panic::catch_unwind(AssertUnwindSafe(f));
    clear_mark();
    result
}

/// Throws a caught payload again.
#[cold]
pub(crate) fn resume(payload: Payload) -> ! {
    set_mark(Cancellation::of(&payload).map_or(Mark::PANIC, |cancellation| cancellation.mark));
    panic::resume_unwind(payload)
}

/// Chains the marking hook in front of the current panic hook, unless it is there already.
pub(crate) fn install_hook() {
    let is_installed = &IS_HOOK_INSTALLED;
    if cfg!(panic = "abort") || is_installed.load(Relaxed) || thread::panicking() || is_installed.swap(true, Relaxed) {
        return;
    }
    let note_removal = Defer(|| is_installed.store(false, Relaxed));
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let _dropped_with_the_hook = &note_removal;
        note_unwinding();
        previous(info);
    }));
}
