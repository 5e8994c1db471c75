//! The fibers of one thread whose waits have ended.
//!
//! An `isolate` *shuts out* every wait that began before it. Isolations are numbered upward, and each waiter has the
//! number of the one that it began in, so one comparison says whether it may run.

use std::cell::Cell;
use std::ptr::{self, NonNull};

use super::list::WaiterList;
use super::{Mailbox, Waiter};
use crate::base::{PRIORITIES, PerPriority, Priority};
use crate::shim::{Arc, per_thread};

per_thread! {
    static CURRENT: Cell<*const ReadyQueue> = Cell::new(ptr::null());
}

/// Only its own thread uses it. Other threads post to its mailbox, which it empties as it goes.
pub(crate) struct ReadyQueue {
    mailbox: Arc<Mailbox>,
    waiters: PerPriority<WaiterList>,
    /// The number of the innermost isolation, or zero.
    isolation: Cell<u64>,
    last_isolation: Cell<u64>,
    /// The waiters that have been woken during that isolation, and must wait for its end.
    shut_out: WaiterList,
}

/// A ready queue as it was when an isolation began.
pub(crate) struct ShutOut {
    waiters: PerPriority<WaiterList>,
    isolation: u64,
    shut_out: WaiterList,
}

impl ReadyQueue {
    /// Makes the calling thread the one that `mailbox` wakes.
    pub(crate) fn new(mailbox: Arc<Mailbox>) -> ReadyQueue {
        mailbox.bind_to_this_thread();
        ReadyQueue {
            mailbox,
            waiters: Default::default(),
            isolation: 0.into(),
            last_isolation: 0.into(),
            shut_out: Default::default(),
        }
    }

    /// Sets the thread's queue, so that wakes made on this thread go straight into it.
    ///
    /// # Safety
    /// The queue stays where it is until another call replaces it.
    pub(crate) unsafe fn set_current(queue: Option<&ReadyQueue>) {
        CURRENT.with(|current| current.set(queue.map_or(ptr::null(), ptr::from_ref)));
    }

    pub(super) fn current() -> *const ReadyQueue {
        CURRENT.with(Cell::get)
    }

    fn if_current<R>(f: impl FnOnce(&ReadyQueue) -> R) -> Option<R> {
        // SAFETY: a queue stays while it is current, and no caller of this function waits.
        unsafe { ReadyQueue::current().as_ref() }.map(f)
    }

    /// Shuts out the calling thread's waiters, if it has a queue, until the result goes to
    /// [`ReadyQueue::open_current`].
    pub(crate) fn shut_current() -> Option<ShutOut> {
        ReadyQueue::if_current(|queue| {
            queue.last_isolation.set(queue.last_isolation.get() + 1);
            let before = ShutOut {
                waiters: PerPriority::from_fn(|priority| queue.waiters[priority].take()),
                isolation: queue.isolation.replace(queue.last_isolation.get()),
                shut_out: queue.shut_out.take(),
            };
            // SAFETY: the current queue's mailbox is this thread's.
            unsafe { queue.mailbox.pending.shut(queue.isolation.get()) };
            before
        })
    }

    pub(crate) fn open_current(before: ShutOut) {
        ReadyQueue::if_current(|queue| {
            let woken = queue.shut_out.take();
            for priority in PRIORITIES {
                woken.append(&queue.waiters[priority]);
                queue.waiters[priority].append(&before.waiters[priority]);
            }
            queue.shut_out.append(&before.shut_out);
            queue.isolation.set(before.isolation);
            queue.mailbox.pending.open(before.isolation);
            while let Some(waiter) = woken.pop() {
                // SAFETY: the waiter was in this queue, and has not been resumed.
                unsafe { queue.list_for(waiter.as_ref()).push(waiter.as_ptr()) };
            }
            if !queue.is_empty() {
                queue.mailbox.attention().request();
            }
        });
    }

    pub(super) fn isolation(&self) -> u64 {
        self.isolation.get()
    }

    fn list_for(&self, waiter: &Waiter) -> &WaiterList {
        if waiter.isolation < self.isolation.get() { &self.shut_out } else { &self.waiters[waiter.priority] }
    }

    /// For a thread that has stopped being idle in order to resume `resumed`, or with `None` to start a job. If it has
    /// been relied on for any other wake, it passes that on.
    pub(crate) fn leave_idle(&self, resumed: Option<NonNull<Waiter>>) {
        self.mailbox.set_idle(false);
        // SAFETY: only the mailbox's own thread uses a ready queue.
        unsafe { self.mailbox.pending.pass_on_retry_unless(resumed) };
    }

    pub(crate) fn mailbox(&self) -> &Arc<Mailbox> {
        &self.mailbox
    }

    /// # Safety
    /// As for [`Waiter::wake`], and the waiter was made for this queue.
    pub(crate) unsafe fn push(&self, waiter: *const Waiter) {
        // SAFETY: a claimed waiter is in no other list, and stays until it has been popped and resumed.
        unsafe { self.list_for(&*waiter).push(waiter) };
        self.mailbox.attention().request();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiters[Priority::Normal].is_empty() && self.has_only_normal() && !self.mailbox.has_mail()
    }

    /// Whether no waiter of another priority than `Normal` is ready, mail aside.
    pub(crate) fn has_only_normal(&self) -> bool {
        self.waiters[Priority::High].is_empty() & self.waiters[Priority::Low].is_empty()
    }

    pub(crate) fn has(&self, priority: Priority) -> bool {
        self.collect_mail();
        !self.waiters[priority].is_empty()
    }

    pub(crate) fn top_priority(&self) -> Option<Priority> {
        self.collect_mail();
        PRIORITIES.into_iter().find(|&priority| !self.waiters[priority].is_empty())
    }

    /// The waiter that has been ready longest, of those with the highest priority. The caller must resume it.
    pub(crate) fn pop(&self) -> Option<NonNull<Waiter>> {
        self.pop_with(self.top_priority()?)
    }

    /// As [`ReadyQueue::pop`], for one priority, and without a look at the mail.
    pub(crate) fn pop_with(&self, priority: Priority) -> Option<NonNull<Waiter>> {
        self.waiters[priority].pop()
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
                self.list_for(waiter).push(waiter);
            }
        }
    }
}
