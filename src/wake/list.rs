//! Lists of claimed waiters. They are linked through the waiters themselves, so a claim allocates nothing.

use std::cell::Cell;
use std::ptr::{self, NonNull};

use super::{Mailbox, Outcome, Waiter};
use crate::shim::Arc;

/// This bounds how long a sleeping thread that has the first of a million waiters is kept waiting for the last.
const WAKES_PER_BATCH: usize = 1024;

/// First in, first out.
#[derive(Default)]
pub(super) struct WaiterList {
    head: Cell<*const Waiter>,
    tail: Cell<*const Waiter>,
}

impl WaiterList {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.head.get().is_null()
    }

    /// # Safety
    /// The waiter is in no other list, and lasts until it is popped.
    #[inline(always)]
    pub(super) unsafe fn push(&self, waiter: *const Waiter) {
        // SAFETY: the new waiter is alive, and so are those in the list.
        unsafe {
            (*waiter).next.set(ptr::null());
            if self.is_empty() { self.head.set(waiter) } else { (*self.tail.get()).next.set(waiter) }
        }
        self.tail.set(waiter);
    }

    #[inline(always)]
    pub(super) fn pop(&self) -> Option<NonNull<Waiter>> {
        let first = NonNull::new(self.head.get().cast_mut())?;
        // SAFETY: the waiters in the list are alive.
        self.head.set(unsafe { first.as_ref() }.next.get());
        Some(first)
    }

    pub(super) fn swap(&self, other: &WaiterList) {
        self.head.swap(&other.head);
        self.tail.swap(&other.tail);
    }
}

/// Waiters that have been claimed, and are woken when this is dropped.
#[derive(Default)]
pub(crate) struct WakeList(WaiterList);

impl WakeList {
    /// Tries to decide `waiter`'s wait. If that succeeds, this list will wake it.
    ///
    /// # Safety
    /// If the claim succeeds, `waiter` stays valid until this list has woken it.
    #[inline(always)]
    pub(crate) unsafe fn claim(&self, waiter: &Waiter, outcome: Outcome) -> bool {
        let won = waiter.claim(outcome);
        if won {
            // SAFETY: only the winner puts a waiter in a list, and it stays until the winner wakes it.
            unsafe { self.0.push(waiter) };
        }
        won
    }

    /// Leaves the threads that are asleep until last, so that they can wake one another. This is out of line, so that
    /// dropping a list that is empty stays small enough to be inlined.
    #[inline(never)]
    fn wake(&self) {
        let mut sleepers = Vec::new();
        for (waiter, count) in std::iter::from_fn(|| self.0.pop()).zip(1..) {
            // SAFETY: this list won the claim.
            match unsafe { Waiter::wake(waiter.as_ptr()) } {
                Some(mailbox) if !mailbox.is_asleep() => _ = mailbox.unpark(),
                Some(mailbox) if !sleepers.iter().any(|it| Arc::ptr_eq(it, &mailbox)) => sleepers.push(mailbox),
                _ => {}
            }
            if !sleepers.is_empty() && (self.0.is_empty() || count % WAKES_PER_BATCH == 0) {
                Mailbox::unpark_all(std::mem::take(&mut sleepers));
            }
        }
    }
}

impl Drop for WakeList {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.0.is_empty() {
            self.wake();
        }
    }
}
