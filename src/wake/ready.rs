//! The fibers of one thread whose waits have ended.
//!
//! An `isolate` *shuts out* every wait that began before it. Isolations are numbered upward, and each waiter has the
//! number of the one that it began in, so one comparison says whether it may run.

use std::cell::Cell;
use std::iter;
use std::ptr::{self, NonNull};

use super::list::WaiterList;
use super::{Mailbox, Waiter};
use crate::base::{PRIORITIES, PerPriority, Priority};
use crate::shim::atomic::Ordering::Relaxed;
use crate::shim::{self, Arc, per_thread};

per_thread! {
    static CURRENT: Cell<*const ReadyQueue> = Cell::new(ptr::null());
}

/// Only its own thread uses it. Other threads post to its mailbox, which it empties as it goes.
pub(crate) struct ReadyQueue {
    pub(crate) mailbox: Arc<Mailbox>,
    level: Level,
    last_isolation: Cell<u64>,
    pub(super) has_woken_other: Cell<bool>,
}

/// The part of a ready queue that each isolation has for itself. It sets aside that of the code around it.
#[derive(Default)]
pub(crate) struct Level {
    waiters: PerPriority<WaiterList>,
    /// The number of the isolation, or zero.
    isolation: Cell<u64>,
    /// The waiters that have been woken during that isolation, and must wait for its end.
    shut_out: WaiterList,
}

impl Level {
    fn swap(&self, other: &Level) {
        for priority in PRIORITIES {
            self.waiters[priority].swap(&other.waiters[priority]);
        }
        self.isolation.swap(&other.isolation);
        self.shut_out.swap(&other.shut_out);
    }
}

impl ReadyQueue {
    /// Makes the calling thread the one that `mailbox` wakes.
    pub(crate) fn new(mailbox: Arc<Mailbox>) -> ReadyQueue {
        *mailbox.thread.lock() = Some(shim::current());
        ReadyQueue { mailbox, level: Level::default(), last_isolation: Cell::new(0), has_woken_other: Cell::new(false) }
    }

    /// Sets the thread's queue, so that wakes made on this thread go straight into it. This pointer is also how the
    /// layers above find the worker, of which the queue is the first field.
    ///
    /// # Safety
    /// The pointer is null, or to the whole of a `wait::LocalScheduler` and, outside the models, of a worker. That stays
    /// where it is until another call replaces it, and no wait that has begun under it goes on afterwards.
    pub(crate) unsafe fn set_current(queue: *const ReadyQueue) {
        CURRENT.with(|current| current.set(queue));
    }

    #[inline(always)]
    pub(crate) fn current() -> *const ReadyQueue {
        CURRENT.with(Cell::get)
    }

    pub(super) fn if_current<R>(f: impl FnOnce(&ReadyQueue) -> R) -> Option<R> {
        // SAFETY: a queue stays while it is current, and no caller of this function waits.
        unsafe { ReadyQueue::current().as_ref() }.map(f)
    }

    /// Whether the calling thread has woken a waiter of another thread since this was last asked.
    pub(crate) fn take_has_woken_other() -> bool {
        ReadyQueue::if_current(|queue| queue.has_woken_other.take()) == Some(true)
    }

    /// Shuts out the calling thread's waiters, if it has a queue, until the result goes to
    /// [`ReadyQueue::open_current`].
    pub(crate) fn shut_current() -> Option<Level> {
        ReadyQueue::if_current(|queue| {
            queue.last_isolation.set(queue.last_isolation.get() + 1);
            let level = Level { isolation: queue.last_isolation.clone(), ..Level::default() };
            queue.level.swap(&level);
            queue.shut_pending_wakes();
            level
        })
    }

    /// Goes back to the level around the isolation that is ending, and adds the waiters that were woken meanwhile.
    ///
    /// # Safety
    /// `level` is from the calling thread's latest [`ReadyQueue::shut_current`] that has not been opened yet.
    pub(crate) unsafe fn open_current(level: &Level) {
        ReadyQueue::if_current(|queue| {
            queue.level.swap(level);
            queue.mailbox.pending.isolation.store(queue.isolation(), Relaxed);
            for woken in iter::once(&level.shut_out).chain(PRIORITIES.map(|priority| &level.waiters[priority])) {
                while let Some(waiter) = woken.pop() {
                    // SAFETY: the waiter was in this queue, and has not been resumed.
                    unsafe { queue.list_for(waiter.as_ref()).push(waiter.as_ptr()) };
                }
            }
            if !queue.is_empty() {
                queue.mailbox.attention.request();
            }
        });
    }

    #[inline(always)]
    pub(super) fn isolation(&self) -> u64 {
        self.level.isolation.get()
    }

    #[inline(always)]
    fn list_for(&self, waiter: &Waiter) -> &WaiterList {
        if waiter.isolation < self.isolation() { &self.level.shut_out } else { &self.level.waiters[waiter.priority] }
    }

    /// # Safety
    /// As for [`Waiter::wake`], and the waiter was made for this queue.
    #[inline(always)]
    pub(crate) unsafe fn push(&self, waiter: *const Waiter) {
        // SAFETY: a claimed waiter is in no other list, and stays until it has been popped and resumed.
        unsafe { self.list_for(&*waiter).push(waiter) };
        self.mailbox.attention.request();
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.level.waiters[Priority::Normal].is_empty() && self.has_only_normal() && !self.mailbox.has_mail()
    }

    /// Whether no waiter of another priority than `Normal` is ready, mail aside.
    #[inline(always)]
    pub(crate) fn has_only_normal(&self) -> bool {
        self.level.waiters[Priority::High].is_empty() & self.level.waiters[Priority::Low].is_empty()
    }

    pub(crate) fn has(&self, priority: Priority) -> bool {
        self.collect_mail();
        !self.level.waiters[priority].is_empty()
    }

    #[inline]
    pub(crate) fn top_priority(&self) -> Option<Priority> {
        self.collect_mail();
        PRIORITIES.into_iter().find(|&priority| !self.level.waiters[priority].is_empty())
    }

    /// The waiter that has been ready longest, of those with the highest priority. The caller must resume it.
    pub(crate) fn pop(&self) -> Option<NonNull<Waiter>> {
        self.pop_with(self.top_priority()?)
    }

    /// As [`ReadyQueue::pop`], for one priority, and without a look at the mail.
    #[inline(always)]
    pub(crate) fn pop_with(&self, priority: Priority) -> Option<NonNull<Waiter>> {
        self.level.waiters[priority].pop()
    }

    /// Queues the waiters that other threads have woken.
    #[inline(always)]
    pub(crate) fn collect_mail(&self) {
        if self.mailbox.has_mail() {
            // SAFETY: posted waiters are in no other list, and stay until they are resumed.
            self.mailbox.take_mail(&|waiter| unsafe { self.list_for(waiter).push(waiter) });
        }
    }
}
