//! The fibers of one thread whose waits have ended.
//!
//! An `isolate` *shuts out* every wait that began before it. Isolations are numbered upward, and each waiter has the
//! number of the one that it began in, so one comparison says whether it may run.
//!
//! # Pending wakes
//!
//! Other waiters may depend on a wake that one of these fibers has yet to act on.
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
//! A fiber that resumes first runs its switch hooks, isolated. It keeps its own wake meanwhile, unless a hook has to
//! wait for a lock, a permit or a signal.
//!
//! Both sides take one lock, so either the notifier sees what the thread is doing, or the thread sees the wake.
//!
//! Model: `models::isolation`.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::{iter, mem, ptr};

use super::{Mailbox, Waiter, waiter::WaiterList};
use crate::base::{PRIORITIES, PerPriority, Priority, SpinLock};
use crate::shim::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use crate::shim::{self, Arc, per_thread};

per_thread! {
    static CURRENT: Cell<*const ReadyQueue> = Cell::new(ptr::null());
}

/// Only its own thread uses it. Other threads post to its mailbox, which it empties as it goes.
pub(crate) struct ReadyQueue {
    pub(crate) mailbox: Arc<Mailbox>,
    level: Level,
    last_isolation: Cell<u64>,
    /// The waiter whose fiber is running its switch hooks, if any. The hooks are isolated, but that does not pass on
    /// this waiter's wake, which it is about to act on.
    pub(crate) resuming: Cell<*const Waiter>,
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
        let (level, last_isolation, resuming, has_woken_other) = Default::default();
        ReadyQueue { mailbox, level, last_isolation, resuming, has_woken_other }
    }

    /// Sets the thread's queue, so that wakes made on this thread go straight into it. This pointer is also how the
    /// layers above find the worker, of which the queue is the first field.
    ///
    /// # Safety
    /// The pointer is null, or to the whole of a `wait::LocalScheduler` and, outside the models, of a worker. That
    /// stays where it is until another call replaces it, and no wait that has begun under it goes on afterwards.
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

    pub(crate) fn top_priority(&self) -> Option<Priority> {
        self.collect_mail();
        PRIORITIES.into_iter().find(|&priority| !self.level.waiters[priority].is_empty())
    }

    /// The waiter that has been ready longest, of those with the highest priority. The caller must resume it.
    pub(crate) fn pop(&self) -> Option<NonNull<Waiter>> {
        self.pop_with(self.top_priority()?)
    }

    /// As [`ReadyQueue::pop`], for one priority, and without a look at the mail.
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
    /// this one is unreliable, its thread is shut or, if the wake `is_retry`, that is busy or has such a wake already.
    ///
    /// # Safety
    /// `wake` is this waiter's, and the caller has claimed the waiter and not woken it. The wake may be passed on, on
    /// the waiter's thread, until the waiter has called [`Waiter::note_resumed`].
    pub(crate) unsafe fn note_pending(&self, wake: PendingWake, is_retry: bool) -> bool {
        // SAFETY: the wait is under way.
        let Some(mailbox) = (unsafe { self.mailbox() }) else { return true };
        let (pending, mut wakes) = (&mailbox.pending, mailbox.pending.wakes.lock());
        let is_busy = || pending.has_retry.load(Relaxed) || !mailbox.is_prompt();
        if pending.shuts_out(self) || self.is_unreliable.load(Relaxed) || (is_retry && is_busy()) {
            return false;
        }
        self.has_pending_wake.set(true);
        if is_retry {
            pending.has_retry.store(true, Relaxed);
            wakes.push_front(wake);
        } else {
            wakes.push_back(wake);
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
        let (pending, resumed) = (&self.mailbox.pending, resumed.map(|waiter| waiter.as_ptr().cast_const()));
        let is_put_off =
            |wake: &mut PendingWake| Some(wake.waiter) != resumed && pending.has_retry.swap(false, Relaxed);
        let Some(wake) = pending.wakes.lock().pop_front_if(is_put_off) else { return };
        // SAFETY: only the waiter's own thread uses its ready queue, and there the waiter has yet to resume.
        unsafe { wake.pass_on() };
    }

    /// For code that is about to wait for a lock, a permit or a signal. If it is a switch hook, its fiber passes on
    /// its wake. The hook could otherwise wait for what that has brought, or for a holder who does.
    pub(crate) fn give_back_if_resuming() {
        ReadyQueue::if_current(|it| (!it.resuming.take().is_null()).then(|| it.shut_pending_wakes()));
    }

    /// Tells notifiers of the isolation that has just begun, and passes on every wake but the `resuming` one.
    pub(super) fn shut_pending_wakes(&self) {
        let pending = &self.mailbox.pending;
        let mut locked = pending.wakes.lock();
        pending.isolation.store(self.isolation(), Relaxed);
        pending.has_retry.store(false, Relaxed);
        let mut wakes = mem::take(&mut *locked);
        locked.extend(wakes.iter().position(|it| it.waiter == self.resuming.get()).and_then(|at| wakes.remove(at)));
        drop(locked);
        for wake in wakes {
            // SAFETY: only the waiters' own thread uses their ready queue, and the wakes have been taken out.
            unsafe { wake.pass_on() };
        }
    }
}
