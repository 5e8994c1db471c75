//! Wakes that other waiters depend on, and that a thread's fibers have yet to act on.
//!
//! A lock that comes free wakes one waiter, and the rest rely on that one to take the lock and release it in turn. If
//! its thread is *shut* by `isolate` first, they would all wait until the isolation ended, which may be never if the
//! isolated code is among them. So the notifier records such a wake here, and a thread that is shut *passes* each one
//! *on* to a waiter that can run. The first waiter still wakes, and then merely tries again.
//!
//! Both sides take one lock, so either the notifier sees that the thread is shut, or the thread sees the wake.
//!
//! Model: `models::isolation`.

use std::collections::VecDeque;
use std::{mem, ptr};

use super::Waiter;
use crate::base::SpinLock;
use crate::shim::atomic::AtomicBool;
use crate::shim::atomic::Ordering::Relaxed;

/// One wake, and how to pass it on: `pass_on(primitive, list, payload)`, with the types erased.
pub(crate) struct PendingWake {
    pub(crate) waiter: *const Waiter,
    pub(crate) pass_on: unsafe fn(*const (), usize, *mut ()),
    pub(crate) primitive: *const (),
    pub(crate) list: usize,
    pub(crate) payload: *mut (),
}

// SAFETY: the pointers are followed only on the waiter's thread, which shares the primitive with its notifier.
unsafe impl Send for PendingWake {}

pub(crate) struct PendingWakes {
    /// Oldest first, which is the order in which the fibers resume.
    wakes: SpinLock<VecDeque<PendingWake>>,
    /// Set under the lock.
    is_shut: AtomicBool,
}

impl PendingWakes {
    pub(super) fn new() -> PendingWakes {
        PendingWakes { wakes: SpinLock::default(), is_shut: AtomicBool::new(false) }
    }

    /// Whether the thread runs none of its fibers for now. To other threads this is only a hint.
    #[inline]
    pub(crate) fn is_shut(&self) -> bool {
        self.is_shut.load(Relaxed)
    }

    /// Records a wake. False means that the thread is shut already, so the caller must find another waiter itself.
    ///
    /// # Safety
    /// The caller has claimed the waiter, which is a fiber of this thread, and has not woken it. `pass_on` may be
    /// called on that thread until the waiter has called [`PendingWakes::remove`].
    pub(super) unsafe fn add(&self, wake: PendingWake) -> bool {
        let mut wakes = self.wakes.lock();
        // SAFETY: the waiter stays until it is woken.
        unsafe { &*wake.waiter }.has_pending_wake.set(true);
        wakes.push_back(wake);
        !self.is_shut()
    }

    /// For a waiter that has resumed.
    #[cold]
    pub(super) fn remove(&self, waiter: &Waiter) {
        let mut wakes = self.wakes.lock();
        if let Some(index) = wakes.iter().position(|wake| ptr::eq(wake.waiter, waiter)) {
            wakes.remove(index);
        }
    }

    /// Marks the thread as shut, and passes on every wake.
    ///
    /// # Safety
    /// The caller is the thread.
    pub(super) unsafe fn shut(&self) {
        let mut locked = self.wakes.lock();
        self.is_shut.store(true, Relaxed);
        let wakes = mem::take(&mut *locked);
        drop(locked);
        for wake in wakes {
            // SAFETY: the waiter is a fiber of this thread, so it cannot resume meanwhile.
            unsafe {
                (*wake.waiter).has_pending_wake.set(false);
                (wake.pass_on)(wake.primitive, wake.list, wake.payload);
            }
        }
    }

    pub(super) fn open(&self) {
        self.is_shut.store(false, Relaxed);
    }
}
