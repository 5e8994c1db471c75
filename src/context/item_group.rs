//! Several items of a parallel loop that run one after another, with no check by the loop in between.
//!
//! That is what lets the compiler vectorise them. But each item must still behave as if it ran alone: it has its own
//! task-locals, it may wait for a later item, and it may cancel the rest. So the library tells the running group when
//! an item does any such thing, and the group ends after that item.
//!
//! The loop counts the items down in a `Cell`, and reads it back after each. Where an item calls nothing, the compiler
//! sees that the cell cannot have changed, and removes both. No other thread may therefore look at the cell.

use std::cell::Cell;
use std::ptr;

use crate::base::Defer;
use crate::shim::per_thread;

/// What an interruption leaves in [`ItemGroup::countdown`].
pub(crate) const INTERRUPTED: u16 = u16::MAX;

per_thread! {
    static RUNNING: Cell<*const ItemGroup<'static>> = Cell::new(ptr::null());
}

pub(crate) struct ItemGroup<'a> {
    /// How many items of the group come after the running one. It is a small variable by itself, so that the compiler
    /// knows that no wider access by an item can touch it.
    pub(crate) countdown: &'a Cell<u16>,
    pub(crate) rest: &'a dyn RestOfGroup,
}

/// The items that an interrupted group has not reached. Neither method may wait or unwind.
pub(crate) trait RestOfGroup {
    fn set_len(&self, len: u16);

    /// Lets other fibers and threads run them.
    fn queue(&self);
}

impl ItemGroup<'_> {
    /// Makes this the running group until the result is dropped, which tells the rest its length.
    ///
    /// # Safety
    /// The caller drops the result before it returns.
    #[inline(always)]
    pub(crate) unsafe fn enter(&self) -> Defer<impl FnMut()> {
        // An item that runs a long loop of its own is not cheap, so its group has no claim to the items after it.
        release();
        RUNNING.with(|running| running.set(ptr::from_ref(self).cast()));
        Defer(|| {
            RUNNING.with(|running| running.set(ptr::null()));
            self.interrupt();
        })
    }

    fn interrupt(&self) {
        let left = self.countdown.replace(INTERRUPTED);
        if left != INTERRUPTED {
            self.rest.set_len(left);
        }
    }
}

#[inline(always)]
fn with_running(f: impl FnOnce(&ItemGroup<'_>)) {
    // SAFETY: a group is registered only while its guard lasts, and is released before its fiber is suspended.
    if let Some(group) = unsafe { RUNNING.with(Cell::get).as_ref() } {
        f(group);
    }
}

/// Ends the running group, if there is one, after its current item.
#[inline]
pub(crate) fn interrupt() {
    with_running(|group| group.interrupt());
}

/// As [`interrupt`], and it queues the group's other items, since the current one may be about to wait for them.
#[inline(always)]
pub(crate) fn release() {
    #[cold]
    #[inline(never)]
    fn release(group: &ItemGroup<'_>) {
        RUNNING.with(|running| running.set(ptr::null()));
        group.interrupt();
        group.rest.queue();
    }
    with_running(release);
}
