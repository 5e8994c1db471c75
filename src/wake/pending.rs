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

use super::{ReadyQueue, Waiter};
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
    /// A hint that the thread is about to resume a fiber that will try again. It is set under the lock.
    pub(super) has_retry: AtomicBool,
    /// The number of the thread's innermost isolation, or zero. It is raised under the lock.
    pub(super) isolation: AtomicU64,
}

impl PendingWakes {
    fn take_retry(&self, wakes: &mut Wakes) -> Option<PendingWake> {
        let wake = wakes.retry.take()?;
        self.has_retry.store(false, Relaxed);
        Some(wake)
    }

    /// Whether `waiter` cannot run until an `isolate` has ended. Without the lock this is only a hint.
    #[inline]
    pub(super) fn shuts_out(&self, waiter: &Waiter) -> bool {
        waiter.isolation < self.isolation.load(Relaxed)
    }

    /// For a waiter that has resumed.
    fn remove(&self, waiter: &Waiter) {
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
}

impl Waiter {
    /// Records that others depend on this waiter's `wake`. False means that its thread is shut already, so the caller
    /// must find another waiter itself.
    ///
    /// # Safety
    /// `wake` is this waiter's, and the caller has claimed the waiter and not woken it. The wake may be passed on, on
    /// the waiter's thread, until the waiter has called [`Waiter::note_resumed`].
    pub(crate) unsafe fn note_pending(&self, wake: PendingWake) -> bool {
        // SAFETY: the wait is under way.
        let Some(mailbox) = (unsafe { self.mailbox() }) else { return true };
        let mut wakes = mailbox.pending.wakes.lock();
        if mailbox.pending.shuts_out(self) {
            return false;
        }
        self.has_pending_wake.set(true);
        wakes.others.push_back(wake);
        true
    }

    /// As [`Waiter::note_pending`], for a wake that only means "try again". False unless the waiter's thread is idle
    /// and has no other such wake.
    ///
    /// # Safety
    /// As for [`Waiter::note_pending`].
    pub(crate) unsafe fn note_retry(&self, wake: PendingWake) -> bool {
        // SAFETY: the wait is under way.
        let Some(mailbox) = (unsafe { self.mailbox() }) else { return true };
        let mut wakes = mailbox.pending.wakes.lock();
        let is_free = wakes.retry.is_none() && !mailbox.pending.shuts_out(self) && mailbox.is_prompt();
        if is_free {
            self.has_pending_wake.set(true);
            wakes.retry = Some(wake);
            mailbox.pending.has_retry.store(true, Relaxed);
        }
        is_free
    }

    /// # Safety
    /// The caller is the waiter, and its wait has ended.
    #[inline(always)]
    pub(crate) unsafe fn note_resumed(&self) {
        if self.has_pending_wake.get()
            // SAFETY: the caller is the waiter.
            && let Some(mailbox) = unsafe { self.mailbox() }
        {
            mailbox.pending.remove(self);
        }
    }
}

impl ReadyQueue {
    /// For a thread that has stopped being idle in order to resume `resumed`, or with `None` to start a job. If it has
    /// been relied on for any other wake to try again, it passes that on.
    pub(crate) fn leave_idle(&self, resumed: Option<NonNull<Waiter>>) {
        self.mailbox.set_idle(false);
        let pending = &self.mailbox.pending;
        let Some(wake) = pending.take_retry(&mut pending.wakes.lock()) else { return };
        // SAFETY: only the waiter's own thread uses its ready queue, and there the waiter has yet to resume.
        unsafe {
            match resumed {
                Some(resumed) if ptr::eq(resumed.as_ptr(), wake.waiter) => resumed.as_ref().has_pending_wake.set(false),
                _ => wake.pass_on(),
            }
        }
    }

    /// Tells notifiers of the isolation that has just begun, and passes on every wake.
    pub(super) fn shut_pending_wakes(&self) {
        let pending = &self.mailbox.pending;
        let mut locked = pending.wakes.lock();
        pending.isolation.store(self.isolation(), Relaxed);
        let wakes = pending.take_retry(&mut locked).into_iter().chain(mem::take(&mut locked.others));
        drop(locked);
        for wake in wakes {
            // SAFETY: only the waiters' own thread uses their ready queue, and the wakes have been taken out.
            unsafe { wake.pass_on() };
        }
    }
}
