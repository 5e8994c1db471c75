//! Throwing and catching, and whether the running stack is unwinding. A throw into one that is aborts the process.
//!
//! `thread::panicking` answers for the whole thread. That is exact until one fiber is suspended in the middle of
//! unwinding, by a destructor that waits: the other fibers of the thread then seem to be unwinding too. So each stack
//! has a *mark*, which is set by the library's own throws and by its panic hook (see `panic_hook`).
//!
//! Nothing clears the mark when other code catches a panic, so a stack may count as unwinding when it is not. Its
//! cancellation is then only delayed (see `held_back`).

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::{HandlerLink, Seal, held_back, panic_hook, with_current};
use crate::base::Id;
use crate::shim::per_thread;

pub(crate) type Payload = Box<dyn Any + Send>;

/// The last throw that a stack was seen to make, and has not been seen to catch.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Mark(u64);

impl Mark {
    const NONE: Mark = Mark(0);
    const PANIC: Mark = Mark(1);
    /// A panic that has been through the library's hook, and may still be in one that is chained around it.
    const PANIC_AFTER_HOOK: Mark = Mark(2);
    /// A panic that may be in such a hook, and whose waits have begun to hold the thread.
    const PANIC_HELD: Mark = Mark(3);

    /// Each cancellation has a mark of its own, so that dropping its payload can clear just that.
    fn for_cancellation() -> Mark {
        static NEXT: AtomicU64 = AtomicU64::new(Mark::PANIC_HELD.0 + 1);
        Mark(NEXT.fetch_add(1, Relaxed))
    }
}

per_thread! {
    /// The mark of the running stack.
    static MARK: Cell<Mark> = Cell::new(Mark::NONE);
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
    set_mark(Mark::PANIC);
}

pub(super) fn note_hook_returned() {
    set_mark(Mark::PANIC_AFTER_HOOK);
}

/// Whether the running stack may be inside a panic hook that was set after the library's, and calls it.
pub(super) fn may_be_in_other_hook() -> bool {
    match MARK.with(Cell::get) {
        Mark::PANIC_AFTER_HOOK | Mark::PANIC_HELD => thread::panicking(),
        Mark::NONE => is_surely_unwinding(),
        _ => false,
    }
}

/// Notes that a wait holds the thread because the stack [`may_be_in_other_hook`]. Says whether it is the first.
pub(super) fn note_held() -> bool {
    MARK.with(|mark| mark.replace(Mark::PANIC_HELD)) != Mark::PANIC_HELD
}

/// For a thread that is not panicking, whose suspended stacks therefore only seemed to be unwinding.
pub(super) fn note_nothing_unwinding() {
    if SUSPENDED_UNWINDING.with(Cell::take) != 0 {
        CORRECTIONS.with(|count| count.set(count.get() + 1));
    }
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

/// Whether the running stack may be unwinding.
#[inline(always)]
pub(crate) fn is_unwinding() -> bool {
    #[cold]
    fn is_this_stack() -> bool {
        is_surely_unwinding() || MARK.with(Cell::get) != Mark::NONE || !panic_hook::is_installed()
    }
    thread::panicking() && is_this_stack()
}

/// Whether the thread is panicking, and has no other stack that could be the reason.
pub(crate) fn is_surely_unwinding() -> bool {
    thread::panicking() && SUSPENDED_UNWINDING.with(Cell::get) == 0
}

/// Whether [`with_unwinding_hidden`] has anything to do.
#[inline(always)]
pub(crate) fn has_anything_to_hide() -> bool {
    thread::panicking() || MARK.with(Cell::get) != Mark::NONE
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
            Mark::NONE | Mark::PANIC | Mark::PANIC_AFTER_HOOK | Mark::PANIC_HELD if !is_unwinding => Mark::NONE,
            Mark::NONE => Mark::PANIC,
            // That of a cancellation stays even once it has been caught, since `resume_unwind` could throw it again and
            // calls no hook.
            mark => mark,
        };
        let seal = with_current(|region| {
            let outer = Some(region.handlers()).filter(|handlers| is_unwinding && !handlers.is_null())?;
            let link = Box::into_raw(Box::new(HandlerLink::sealing(Seal::Unwinding, outer)));
            // SAFETY: this is the current region, and the link lasts until `drop` has taken it off the list.
            unsafe { region.set_handlers(link) };
            Some(link)
        });
        SavedUnwinding { counted_at: is_unwinding.then(|| CORRECTIONS.with(Cell::get)), mark, seal }
    }

    /// Whether the stack was counted as unwinding, and nothing has proved that wrong since.
    fn is_counted(&self) -> bool {
        self.counted_at == Some(CORRECTIONS.with(Cell::get))
    }

    /// Gives the stack its old mark back, after the hidden code has returned.
    #[cold]
    fn restore(self) {
        let mark = if self.is_counted() || self.mark.0 > Mark::PANIC_HELD.0 { self.mark } else { Mark::NONE };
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
        // A cancellation's own mark goes with its payload, which would hide an unwinding that was under way before it.
        if is_counted || MARK.with(Cell::get) == Mark::NONE {
            set_mark(Mark::PANIC);
        }
        if let Some(link) = self.seal {
            // SAFETY: the region that was sealed is current again, and those that copied the link have ended.
            with_current(|region| unsafe { region.set_handlers(Box::from_raw(link).outer.get()) });
        }
    }
}

/// Catches what `f` throws. The running stack must not count as unwinding when this is called.
#[inline(always)]
pub(crate) fn catch<R>(f: impl FnOnce() -> R) -> Result<R, Payload> {
    panic::catch_unwind(AssertUnwindSafe(f)).inspect_err(|_| note_caught())
}

/// As [`catch`], for the whole of a job. A panic that the job caught itself must not mark the next job on this stack.
#[inline(always)]
pub(crate) fn catch_job<R>(f: impl FnOnce() -> R) -> Result<R, Payload> {
    let result = catch(f);
    clear_mark();
    result
}

#[cold]
fn note_caught() {
    clear_mark();
    held_back::release();
}

/// Throws a caught payload again.
#[cold]
pub(crate) fn resume(payload: Payload) -> ! {
    panic_hook::wait_for_suspended();
    // A destructor may catch this throw and drop it, and must still count as unwinding afterwards.
    let cancellation = Cancellation::of(&payload).filter(|_| !is_unwinding());
    set_mark(cancellation.map_or(Mark::PANIC, |cancellation| cancellation.mark));
    panic::resume_unwind(payload)
}
