//! Lists of claimed waiters. They are linked through the waiters themselves, so nothing is allocated.

use std::cell::Cell;
use std::ptr::{self, NonNull};

use super::{Outcome, Waiter};

/// First in, first out.
pub(super) struct WaiterList {
    head: Cell<*const Waiter>,
    tail: Cell<*const Waiter>,
}

impl WaiterList {
    #[inline(always)]
    pub(super) const fn new() -> WaiterList {
        WaiterList { head: Cell::new(ptr::null()), tail: Cell::new(ptr::null()) }
    }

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

    /// Takes `waiter` out, and says whether it was there.
    pub(super) fn remove(&self, waiter: &Waiter) -> bool {
        // SAFETY: the waiters in the list are alive.
        let mut all =
            std::iter::successors(unsafe { self.head.get().as_ref() }, |it| unsafe { it.next.get().as_ref() });
        if ptr::eq(self.head.get(), waiter) {
            return self.pop().is_some();
        }
        let Some(previous) = all.find(|it| ptr::eq(it.next.get(), waiter)) else { return false };
        previous.next.set(waiter.next.get());
        if ptr::eq(self.tail.get(), waiter) {
            self.tail.set(previous);
        }
        true
    }
}

/// Waiters that have been claimed, and are woken when this is dropped.
pub(crate) struct WakeList(WaiterList);

impl WakeList {
    #[inline(always)]
    pub(crate) const fn new() -> WakeList {
        WakeList(WaiterList::new())
    }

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
}

impl Drop for WakeList {
    #[inline(always)]
    fn drop(&mut self) {
        while let Some(waiter) = self.0.pop() {
            // SAFETY: this list won the claim of every waiter in it.
            unsafe { Waiter::wake(waiter.as_ptr()) };
        }
    }
}
