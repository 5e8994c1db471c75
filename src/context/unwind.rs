//! Throwing and catching, and whether the running code is unwinding. A throw out of a destructor that runs during a
//! panic aborts the process, so no cancellation is thrown there.
//!
//! std counts panics for each thread. A stack that is left in the middle of unwinding therefore *hides* its panics
//! until it is back (see `sys::panic_count`), and `thread::panicking` is true of the running stack alone. Where they
//! cannot be hidden, every stack of the thread counts as unwinding meanwhile.

use std::any::Any;
pub(crate) use std::panic::resume_unwind as resume;
use std::panic::{self, AssertUnwindSafe};
use std::thread;

use super::with_current;
use crate::base::Id;
use crate::sys::panic_count::{self, Hidden};

pub(crate) type Payload = Box<dyn Any + Send>;
pub(crate) type Caught<T> = Result<T, Payload>;

/// The payload that a cancelled stack unwinds with.
pub(crate) struct Cancellation {
    /// The region at which the unwinding stops. `None` means the outermost one that is cancelled.
    pub(crate) target: Option<Id>,
}

impl Cancellation {
    pub(crate) fn of(payload: &Payload) -> Option<&Cancellation> {
        payload.downcast_ref()
    }

    pub(crate) fn is(payload: &Payload) -> bool {
        Cancellation::of(payload).is_some()
    }
}

/// Whether a throw from the running code would leave a destructor that runs during a panic. A construct that such a
/// destructor opens, such as a `timeout`, catches what is thrown inside it, so this is false there.
#[inline(always)]
pub(crate) fn is_unwinding() -> bool {
    #[cold]
    fn has_panic_of_its_own() -> bool {
        let outside = with_current(|region| region.env().panics_outside);
        outside == 0 || panic_count::hide().count() != Some(outside as usize)
    }
    thread::panicking() && has_panic_of_its_own()
}

/// Takes the running stack's panics off the thread until the result is dropped, for the sake of other stacks or tasks.
pub(crate) fn hide_panics() -> Option<Hidden> {
    thread::panicking().then(panic_count::hide)
}

#[inline(always)]
pub(crate) fn catch<R>(f: impl FnOnce() -> R) -> Result<R, Payload> {
    panic::catch_unwind(AssertUnwindSafe(f))
}
