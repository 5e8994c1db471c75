//! The fibers of one thread whose waits have ended.

use std::cell::Cell;
use std::ptr::{self, NonNull};

use super::list::WaiterList;
use super::{Mailbox, Waiter};
use crate::base::{Defer, PRIORITIES, PerPriority, Priority};
use crate::shim::{Arc, per_thread};

per_thread! {
    static CURRENT: Cell<*const ReadyQueue> = Cell::new(ptr::null());
}

/// Only its own thread uses it. Other threads post to its mailbox, which it empties as it goes.
pub(crate) struct ReadyQueue {
    mailbox: Arc<Mailbox>,
    waiters: PerPriority<WaiterList>,
    has_woken_other_thread: Cell<bool>,
}

impl ReadyQueue {
    /// Makes the calling thread the one that `mailbox` wakes.
    pub(crate) fn new(mailbox: Arc<Mailbox>) -> ReadyQueue {
        mailbox.bind_to_this_thread();
        ReadyQueue {
            mailbox,
            waiters: PerPriority::from_fn(|_| WaiterList::new()),
            has_woken_other_thread: Cell::new(false),
        }
    }

    /// Runs `f` with this as the thread's queue, so that wakes made on this thread go straight into it.
    pub(crate) fn make_current<R>(&self, f: impl FnOnce() -> R) -> R {
        let outer = CURRENT.with(|current| current.replace(self));
        let _restore = Defer(|| CURRENT.with(|current| current.set(outer)));
        f()
    }

    /// Leaves the calling thread with no queue, for good.
    pub(crate) fn forget_current() {
        CURRENT.with(|current| current.set(ptr::null()));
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

    /// For a thread that has stopped being idle in order to resume `resumed`, or with `None` to start a job. If it has
    /// been relied on for any other wake, it passes that on.
    pub(crate) fn leave_idle(&self, resumed: Option<NonNull<Waiter>>) {
        self.mailbox.set_idle(false);
        // SAFETY: only the mailbox's own thread uses a ready queue.
        unsafe { self.mailbox.pending.pass_on_retry_unless(resumed) };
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
        unsafe { self.waiters[(*waiter).priority].push(waiter) };
        self.mailbox.attention().request();
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.waiters[Priority::Normal].is_empty() && self.has_only_normal() && !self.mailbox.has_mail()
    }

    /// Whether no waiter of another priority than `Normal` is ready, mail aside.
    #[inline(always)]
    pub(crate) fn has_only_normal(&self) -> bool {
        self.waiters[Priority::High].is_empty() & self.waiters[Priority::Low].is_empty()
    }

    pub(crate) fn has(&self, priority: Priority) -> bool {
        self.collect_mail();
        !self.waiters[priority].is_empty()
    }

    #[inline]
    pub(crate) fn top_priority(&self) -> Option<Priority> {
        self.collect_mail();
        PRIORITIES.into_iter().find(|&priority| !self.waiters[priority].is_empty())
    }

    /// The waiter that has been ready longest, of those with the highest priority. The caller must resume it.
    pub(crate) fn pop(&self) -> Option<NonNull<Waiter>> {
        self.pop_with(self.top_priority()?)
    }

    /// As [`ReadyQueue::pop`], for one priority, and without a look at the mail.
    #[inline(always)]
    pub(crate) fn pop_with(&self, priority: Priority) -> Option<NonNull<Waiter>> {
        self.waiters[priority].pop()
    }

    /// Takes `waiter` out of its turn, if it is ready. The caller must then resume it.
    pub(crate) fn remove(&self, waiter: &Waiter) -> bool {
        self.collect_mail();
        self.waiters[waiter.priority].remove(waiter)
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
                self.waiters[waiter.priority].push(waiter);
            }
        }
    }
}
