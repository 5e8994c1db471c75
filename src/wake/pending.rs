//! Wakes that other waiters depend on, and that a thread's fibers have yet to act on.
//!
//! A lock that comes free wakes one waiter, and the rest rely on that one to take the lock and release it in turn. The
//! notifier records such a wake here, and a thread that cannot act on it *passes it on* to another waiter. The first
//! waiter still wakes, and then merely tries again.
//!
//! - A wake that means "try again" is relied on only if its thread is idle, and is passed on if the thread then runs
//!   anything else first. So a free lock never waits behind a computation.
//! - Any other, such as the hand-over of a lock, is passed on if its thread is *shut* by `isolate`. The others would
//!   otherwise wait until the isolation ended, which may be never if the isolated code is among them.
//!
//! Both sides take one lock, so either the notifier sees what the thread is doing, or the thread sees the wake.
//!
//! Model: `models::isolation`.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::{mem, ptr};

use super::Waiter;
use crate::base::SpinLock;
use crate::shim::atomic::Ordering::Relaxed;
use crate::shim::atomic::{AtomicBool, AtomicU64};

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

impl PendingWake {
    /// # Safety
    /// The caller is the waiter's thread, and has taken this out of its pending wakes.
    unsafe fn pass_on(self) {
        // SAFETY: the waiter is a fiber of this thread, so it cannot resume meanwhile.
        unsafe {
            (*self.waiter).has_pending_wake.set(false);
            (self.pass_on)(self.primitive, self.list, self.payload);
        }
    }
}

#[derive(Default)]
struct Wakes {
    retry: Option<PendingWake>,
    /// Oldest first, which is the order in which the fibers mostly resume.
    others: VecDeque<PendingWake>,
}

#[derive(Default)]
pub(crate) struct PendingWakes {
    wakes: SpinLock<Wakes>,
    /// These two are set under the lock.
    has_retry: AtomicBool,
    /// The number of the thread's innermost isolation, or zero.
    isolation: AtomicU64,
}

impl PendingWakes {
    /// A hint that the thread is about to resume a fiber that will try again.
    pub(super) fn has_retry(&self) -> bool {
        self.has_retry.load(Relaxed)
    }

    /// Records a wake that means "try again", if the thread `is_idle` and has no other. Says whether it has.
    ///
    /// # Safety
    /// As for [`PendingWakes::add`].
    pub(super) unsafe fn add_retry(&self, wake: PendingWake, is_idle: impl FnOnce() -> bool) -> bool {
        let mut wakes = self.wakes.lock();
        // SAFETY: the waiter stays until it is woken.
        let waiter = unsafe { &*wake.waiter };
        let is_free = wakes.retry.is_none() && !self.shuts_out(waiter) && is_idle();
        if is_free {
            waiter.has_pending_wake.set(true);
            wakes.retry = Some(wake);
            self.has_retry.store(true, Relaxed);
        }
        is_free
    }

    fn take_retry(&self, wakes: &mut Wakes) -> Option<PendingWake> {
        wakes.retry.take().inspect(|_| self.has_retry.store(false, Relaxed))
    }

    /// For a thread that has just stopped being idle: passes on the wake to try again, unless that is for `resumed`.
    ///
    /// # Safety
    /// The caller is the thread.
    pub(super) unsafe fn pass_on_retry_unless(&self, resumed: Option<NonNull<Waiter>>) {
        let Some(wake) = self.take_retry(&mut self.wakes.lock()) else { return };
        // SAFETY: this is the waiter's thread, where the waiter has yet to resume.
        unsafe {
            match resumed {
                Some(resumed) if ptr::eq(resumed.as_ptr(), wake.waiter) => resumed.as_ref().has_pending_wake.set(false),
                _ => wake.pass_on(),
            }
        }
    }

    /// Whether the thread is under `isolate`. To other threads this is only a hint.
    pub(super) fn is_shut(&self) -> bool {
        self.isolation.load(Relaxed) != 0
    }

    /// Whether `waiter` cannot run until an `isolate` has ended. Without the lock this is only a hint.
    pub(super) fn shuts_out(&self, waiter: &Waiter) -> bool {
        waiter.isolation < self.isolation.load(Relaxed)
    }

    /// Records a wake. False means that the thread is shut already, so the caller must find another waiter itself.
    ///
    /// # Safety
    /// The caller has claimed the waiter, which is a fiber of this thread, and has not woken it. `pass_on` may be
    /// called on that thread until the waiter has called [`PendingWakes::remove`].
    pub(super) unsafe fn add(&self, wake: PendingWake) -> bool {
        let mut wakes = self.wakes.lock();
        // SAFETY: the waiter stays until it is woken.
        let waiter = unsafe { &*wake.waiter };
        if self.shuts_out(waiter) {
            return false;
        }
        waiter.has_pending_wake.set(true);
        wakes.others.push_back(wake);
        true
    }

    /// For a waiter that has resumed.
    pub(super) fn remove(&self, waiter: &Waiter) {
        let mut wakes = self.wakes.lock();
        let is_its = |wake: &PendingWake| ptr::eq(wake.waiter, waiter);
        if wakes.others.front().is_some_and(is_its) {
            // Fibers mostly resume in the order of their wakes.
            wakes.others.pop_front();
        } else if wakes.retry.as_ref().is_some_and(is_its) {
            self.take_retry(&mut wakes);
        } else if let Some(index) = wakes.others.iter().position(is_its) {
            wakes.others.remove(index);
        }
    }

    /// Marks the thread as shut, and passes on every wake.
    ///
    /// # Safety
    /// The caller is the thread.
    pub(super) unsafe fn shut(&self, isolation: u64) {
        let mut locked = self.wakes.lock();
        self.isolation.store(isolation, Relaxed);
        let wakes = self.take_retry(&mut locked).into_iter().chain(mem::take(&mut locked.others));
        drop(locked);
        // SAFETY: this is the thread, and the wakes have been taken out.
        wakes.for_each(|wake| unsafe { wake.pass_on() });
    }

    /// Goes back to the isolation around the one that is ending.
    pub(super) fn open(&self, outer: u64) {
        self.isolation.store(outer, Relaxed);
    }
}
