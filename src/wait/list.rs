//! An intrusive queue whose entries live on the stacks of their waiters.

use std::cell::UnsafeCell;
use std::ptr;
use std::time::Instant;

use crate::shim::SharedCell;
use crate::wake::Waiter;

/// A waiter's place in one list, with what it brings to the notifier or gets from it.
pub(super) struct Entry<T> {
    pub(super) waiter: SharedCell<*const Waiter>,
    /// Which of the waiter's entries this is, if it waits in several queues.
    pub(super) arm: SharedCell<usize>,
    /// When a waiter further back was first preferred to this one.
    pub(super) passed_over_since: SharedCell<Option<Instant>>,
    /// Belongs to the list's lock while the entry is linked, and then to whoever has claimed the waiter.
    pub(super) payload: UnsafeCell<T>,
    /// The ring's links; null while the entry is in no list.
    previous: SharedCell<*const Entry<T>>,
    next: SharedCell<*const Entry<T>>,
}

impl<T> Entry<T> {
    #[inline(always)]
    pub(super) fn new(waiter: *const Waiter, payload: T) -> Entry<T> {
        Entry {
            waiter: SharedCell::new(waiter),
            arm: SharedCell::new(0),
            passed_over_since: SharedCell::new(None),
            payload: UnsafeCell::new(payload),
            previous: SharedCell::new(ptr::null()),
            next: SharedCell::new(ptr::null()),
        }
    }

    /// # Safety
    /// The entry is linked, or was when the lock that is still held was taken.
    #[inline(always)]
    pub(super) unsafe fn waiter(&self) -> &Waiter {
        // SAFETY: a waiter outlives its linked entries, and takes the lock to unlink them.
        unsafe { &*self.waiter.get() }
    }
}

/// A ring, so that a list takes one word.
pub(super) struct WaitList<T> {
    first: *const Entry<T>,
}

// SAFETY: whoever has the list may use the payloads of its entries, and nothing else in them is tied to a thread.
unsafe impl<T: Send> Send for WaitList<T> {}

impl<T> WaitList<T> {
    pub(super) const fn new() -> WaitList<T> {
        WaitList { first: ptr::null() }
    }

    #[inline(always)]
    pub(super) fn first(&self) -> *const Entry<T> {
        self.first
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry<T>> {
        // SAFETY: linked entries are alive, and none is unlinked while the list is borrowed.
        std::iter::successors(unsafe { self.first.as_ref() }, |entry| unsafe {
            Some(&*entry.next.get()).filter(|&next| !ptr::eq(next, self.first))
        })
    }

    /// # Safety
    /// The entry is in no list, and it and its waiter stay where they are until it is removed.
    #[inline(always)]
    pub(super) unsafe fn push(&mut self, entry: &Entry<T>) {
        // SAFETY: linked entries are alive.
        unsafe {
            let Some(first) = self.first.as_ref() else {
                entry.previous.set(entry);
                entry.next.set(entry);
                self.first = entry;
                return;
            };
            let last = first.previous.replace(entry);
            (*last).next.set(entry);
            entry.previous.set(last);
            entry.next.set(first);
        }
    }

    /// # Safety
    /// The entry is in this list or in none.
    #[inline(always)]
    pub(super) unsafe fn remove(&mut self, entry: &Entry<T>) {
        let (previous, next) = (entry.previous.get(), entry.next.replace(ptr::null()));
        if ptr::eq(next, entry) {
            self.first = ptr::null();
        } else if !next.is_null() {
            // SAFETY: linked entries are alive.
            unsafe {
                (*previous).next.set(next);
                (*next).previous.set(previous);
            }
            if ptr::eq(self.first, entry) {
                self.first = next;
            }
        }
    }
}
