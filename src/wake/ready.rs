//! The fibers of one thread whose waits have ended.

use std::cell::Cell;
use std::ptr::{self, NonNull};

use super::list::WaiterList;
use super::{Mailbox, Waiter};
use crate::base::Defer;
use crate::shim::{Arc, per_thread};

per_thread! {
    static CURRENT: Cell<*const ReadyQueue> = Cell::new(ptr::null());
}

/// Only its own thread uses it. Other threads post to its mailbox, which it empties as it goes.
pub(crate) struct ReadyQueue {
    mailbox: Arc<Mailbox>,
    waiters: WaiterList,
    has_woken_other_thread: Cell<bool>,
}

impl ReadyQueue {
    /// Makes the calling thread the one that `mailbox` wakes.
    pub(crate) fn new(mailbox: Arc<Mailbox>) -> ReadyQueue {
        mailbox.bind_to_this_thread();
        ReadyQueue { mailbox, waiters: WaiterList::new(), has_woken_other_thread: Cell::new(false) }
    }

    /// Runs `f` with this as the thread's queue, so that wakes made on this thread go straight into it.
    pub(crate) fn make_current<R>(&self, f: impl FnOnce() -> R) -> R {
        let outer = CURRENT.with(|current| current.replace(self));
        let _restore = Defer(|| CURRENT.with(|current| current.set(outer)));
        f()
    }

    #[inline(always)]
    pub(super) fn current() -> *const ReadyQueue {
        CURRENT.with(Cell::get)
    }

    fn if_current(f: impl FnOnce(&ReadyQueue)) {
        // SAFETY: a queue is current only while `make_current` borrows it.
        unsafe { ReadyQueue::current().as_ref() }.map_or((), f)
    }

    /// Tells notifiers that the calling thread will run none of its fibers until [`ReadyQueue::open_current`].
    pub(crate) fn shut_current() {
        ReadyQueue::if_current(|queue| {
            if !queue.mailbox.pending.is_shut() {
                // SAFETY: the current queue's mailbox is this thread's.
                unsafe { queue.mailbox.pending.shut() };
            }
        });
    }

    pub(crate) fn open_current() {
        ReadyQueue::if_current(|queue| {
            if queue.mailbox.pending.is_shut() {
                queue.mailbox.pending.open();
            }
        });
    }

    pub(super) fn note_remote_wake() {
        ReadyQueue::if_current(|queue| queue.has_woken_other_thread.set(true));
    }

    /// Whether this thread has ended a wait on another since it last asked.
    pub(crate) fn take_remote_wake(&self) -> bool {
        self.has_woken_other_thread.take()
    }

    #[inline(always)]
    pub(crate) fn mailbox(&self) -> &Arc<Mailbox> {
        &self.mailbox
    }

    /// # Safety
    /// As for [`Waiter::wake`], and the waiter was made for this queue.
    #[inline(always)]
    pub(crate) unsafe fn push(&self, waiter: *const Waiter) {
        // SAFETY: a claimed waiter is in no other list, and stays until it has been popped and resumed.
        unsafe { self.waiters.push(waiter) };
        self.mailbox.attention().request();
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.waiters.is_empty() && !self.mailbox.has_mail()
    }

    /// The waiter that has been ready longest. The caller must resume it.
    #[inline(always)]
    pub(crate) fn pop(&self) -> Option<NonNull<Waiter>> {
        self.collect_mail();
        self.waiters.pop()
    }

    /// Takes `waiter` out of its turn, if it is ready. The caller must then resume it.
    pub(crate) fn remove(&self, waiter: &Waiter) -> bool {
        self.collect_mail();
        self.waiters.remove(waiter)
    }

    /// Queues the waiters that other threads have woken.
    #[inline(always)]
    pub(crate) fn collect_mail(&self) {
        if self.mailbox.has_mail() {
            self.queue_mail();
        }
    }

    fn queue_mail(&self) {
        let mut next = self.mailbox.take_mail();
        // SAFETY: posted waiters are in no other list, and stay until they are resumed.
        unsafe {
            while let Some(waiter) = next.as_ref() {
                next = waiter.next.get();
                self.waiters.push(waiter);
            }
        }
    }
}
