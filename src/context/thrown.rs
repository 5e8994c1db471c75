//! The cancellations that have been thrown on the running stack, and may still be unwinding it.
//!
//! User code can catch one, and throw it again at any time with `resume_unwind`, which calls no hook. So a cancellation
//! counts until its payload is dropped, on whichever thread, or until the library catches it.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};

use crate::shim::per_thread;

per_thread! {
    /// It has no destructor, so that a look at it is one load. The list is freed when its last cancellation ends.
    static THROWN: Cell<ManuallyDrop<Thrown>> = Cell::new(ManuallyDrop::new(Thrown(None)));
}

/// The part of a payload that keeps its cancellation counted.
pub(super) struct InFlight(Option<Arc<()>>);

impl InFlight {
    pub(super) const NONE: InFlight = InFlight(None);

    /// Counts one more cancellation for the running stack.
    pub(super) fn begin() -> InFlight {
        let token = Arc::new(());
        Thrown::add([Arc::downgrade(&token)]);
        InFlight(Some(token))
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if self.0.take().is_some() {
            Thrown::forget_ended();
        }
    }
}

/// The cancellations of one stack, oldest first. Some may have ended.
#[derive(Default)]
#[expect(clippy::box_collection, reason = "every job moves this, so it is one word")]
pub(super) struct Thrown(Option<Box<Vec<Weak<()>>>>);

impl Thrown {
    /// Leaves the running stack with none.
    #[inline(always)]
    pub(super) fn take() -> Thrown {
        ManuallyDrop::into_inner(THROWN.with(Cell::take))
    }

    /// Makes these the running stack's, in place of those that it has.
    #[inline(always)]
    pub(super) fn set(self) {
        drop(ManuallyDrop::into_inner(THROWN.with(|thrown| thrown.replace(ManuallyDrop::new(self)))));
    }

    /// Adds these to the running stack's.
    pub(super) fn merge(self) {
        let later = Thrown::take();
        self.set();
        later.0.into_iter().for_each(|later| Thrown::add(*later));
        Thrown::forget_ended();
    }

    /// False means that the running stack has none. True may be out of date.
    #[inline(always)]
    pub(super) fn may_have_any() -> bool {
        let thrown = THROWN.with(Cell::take);
        let may_have_any = thrown.0.is_some();
        THROWN.with(|cell| cell.set(thrown));
        may_have_any
    }

    pub(super) fn has_any() -> bool {
        Thrown::forget_ended();
        Thrown::may_have_any()
    }

    fn add(tokens: impl IntoIterator<Item = Weak<()>>) {
        let mut list = Thrown::take().0.unwrap_or_default();
        // `forget_ended` stops at the newest that has not ended, which would let older ones pile up.
        if list.len() == list.capacity() {
            list.retain(|token| token.strong_count() > 0);
        }
        list.extend(tokens);
        Thrown(Some(list)).set();
    }

    fn forget_ended() {
        let Some(mut list) = Thrown::take().0 else { return };
        while list.pop_if(|token| token.strong_count() == 0).is_some() {}
        Thrown(Some(list).filter(|list| !list.is_empty())).set();
    }
}
