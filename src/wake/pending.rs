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
pub(crate) struct PendingWakes {
    /// The wake to try again, if there is one, and then the others. Those are oldest first, which is the order in
    /// which the fibers mostly resume.
    wakes: SpinLock<VecDeque<PendingWake>>,
    /// Whether there is a wake to try again. It is written under the lock, and is only a hint without it.
    pub(super) has_retry: AtomicBool,
    /// The number of the thread's innermost isolation, or zero. It is raised under the lock.
    pub(super) isolation: AtomicU64,
}

impl PendingWakes {
    /// Whether `waiter` cannot run until an `isolate` has ended. Without the lock this is only a hint.
    #[inline]
    pub(super) fn shuts_out(&self, waiter: &Waiter) -> bool {
        waiter.isolation < self.isolation.load(Relaxed)
    }

    /// For a waiter that has resumed.
    fn remove(&self, waiter: &Waiter) {
        let mut wakes = self.wakes.lock();
        if wakes.pop_front_if(|first| ptr::eq(first.waiter, waiter)).is_some() {
            self.has_retry.store(false, Relaxed);
        } else if let Some(index) = wakes.iter().position(|wake| ptr::eq(wake.waiter, waiter)) {
            wakes.remove(index);
        }
    }
}

impl Waiter {
    /// Records that others depend on this waiter's `wake`. False means that the caller must find another waiter itself:
    /// the thread is shut or, if the wake `is_retry`, it is busy or has such a wake already.
    ///
    /// # Safety
    /// `wake` is this waiter's, and the caller has claimed the waiter and not woken it. The wake may be passed on, on
    /// the waiter's thread, until the waiter has called [`Waiter::note_resumed`].
    pub(crate) unsafe fn note_pending(&self, wake: PendingWake, is_retry: bool) -> bool {
        // SAFETY: the wait is under way.
        let Some(mailbox) = (unsafe { self.mailbox() }) else { return true };
        let (pending, mut wakes) = (&mailbox.pending, mailbox.pending.wakes.lock());
        if pending.shuts_out(self) || (is_retry && (pending.has_retry.load(Relaxed) || !mailbox.is_prompt())) {
            return false;
        }
        self.has_pending_wake.set(true);
        pending.has_retry.store(is_retry || pending.has_retry.load(Relaxed), Relaxed);
        if is_retry {
            wakes.push_front(wake)
        } else {
            wakes.push_back(wake)
        }
        true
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
        let (pending, is_resumed) = (&self.mailbox.pending, |it| resumed.is_some_and(|own| ptr::eq(own.as_ptr(), it)));
        let is_put_off = |wake: &mut PendingWake| !is_resumed(wake.waiter) && pending.has_retry.swap(false, Relaxed);
        let Some(wake) = pending.wakes.lock().pop_front_if(is_put_off) else { return };
        // SAFETY: only the waiter's own thread uses its ready queue, and there the waiter has yet to resume.
        unsafe { wake.pass_on() };
    }

    /// Tells notifiers of the isolation that has just begun, and passes on every wake.
    pub(super) fn shut_pending_wakes(&self) {
        let pending = &self.mailbox.pending;
        let mut locked = pending.wakes.lock();
        pending.isolation.store(self.isolation(), Relaxed);
        pending.has_retry.store(false, Relaxed);
        let wakes = mem::take(&mut *locked);
        drop(locked);
        for wake in wakes {
            // SAFETY: only the waiters' own thread uses their ready queue, and the wakes have been taken out.
            unsafe { wake.pass_on() };
        }
    }
}
