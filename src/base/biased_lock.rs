//! A lock that one thread, its owner, hardly ever has to take.
//!
//! It guards a linked list of values on the owner's stacks, which the owner changes all the time and other threads
//! read rarely. The danger is that a reader follows a link to a value that the owner has unlinked and then freed.
//!
//! - The owner unlinks a value with a plain store, and then calls [`BiasedLock::is_requested`]. Only if that is true
//!   does it take the lock, before it frees the value.
//! - A reader takes the lock, sets the request flag, and has the operating system run a fence on every thread.
//!
//! That fence falls either after the owner's store, and then the reader does not see the value, or before the owner's
//! load of the flag, and then the owner waits for the lock. The owner itself needs only a compiler fence.
//!
//! While the system has no such call, or only a slow one, the owner leaves the flag set, and this is an ordinary lock.
//!
//! Model: `models::biased_lock`.
#![allow(unsafe_code)]

use super::{SpinGuard, SpinLock};
use crate::shim::asymmetric_fence;
use crate::shim::atomic::AtomicBool;
use crate::shim::atomic::Ordering::{AcqRel, Relaxed, Release};

pub(crate) struct BiasedLock {
    requested: AtomicBool,
    /// The value says whether the owner is sure to see `requested` as set, so that a reader needs no fence.
    lock: SpinLock<bool>,
}

/// The lock, held by its owner.
pub(crate) struct OwnerGuard<'a> {
    requested: &'a AtomicBool,
    owner_sees_request: SpinGuard<'a, bool>,
}

/// It is requested, until its owner first clears that.
impl Default for BiasedLock {
    fn default() -> BiasedLock {
        BiasedLock { requested: AtomicBool::new(true), lock: SpinLock::new(true) }
    }
}

impl BiasedLock {
    /// Whether readers can still get in once the owner has cleared the request.
    pub(crate) fn can_be_biased() -> bool {
        asymmetric_fence::is_available()
    }

    /// Whether the owner has to take the lock. It asks after each change to its list.
    #[inline(always)]
    pub(crate) fn is_requested(&self) -> bool {
        asymmetric_fence::light();
        let requested = self.requested.load(Relaxed);
        asymmetric_fence::light();
        requested
    }

    /// Asks the owner to take the lock soon. Once it has cleared the request, it sees what came before this call.
    #[inline(always)]
    pub(crate) fn request(&self) {
        self.requested.store(true, Release);
    }

    /// # Safety
    /// The caller is the owner. Readers rely on no other thread clearing the request.
    pub(crate) unsafe fn lock_as_owner(&self) -> OwnerGuard<'_> {
        OwnerGuard { requested: &self.requested, owner_sees_request: self.lock.lock() }
    }

    /// Takes all of `locks`, with at most one fence. Gives `None` if the system refuses it. Nothing that the reader can
    /// reach in their lists is freed until the result is dropped.
    ///
    /// Readers that take several locks must agree on their order.
    pub(crate) fn lock_as_reader<'a>(locks: impl IntoIterator<Item = &'a BiasedLock>) -> Option<impl Sized> {
        let lock_and_request = |lock: &'a BiasedLock| {
            let owner_sees_request = lock.lock.lock();
            lock.request();
            owner_sees_request
        };
        let mut guards: Vec<_> = locks.into_iter().map(lock_and_request).collect();
        if guards.iter().any(|guard| !**guard) && !asymmetric_fence::heavy() {
            return None;
        }
        for guard in &mut guards {
            **guard = true;
        }
        Some(guards)
    }
}

impl OwnerGuard<'_> {
    /// Lets the owner go without the lock until the next request.
    pub(crate) fn clear_request(&mut self) {
        *self.owner_sees_request = false;
        self.requested.swap(false, AcqRel);
    }

    /// Makes the owner take the lock after every change, which spares readers the fence.
    pub(crate) fn keep_request(&mut self) {
        *self.owner_sees_request = true;
        self.requested.store(true, Release);
    }
}
