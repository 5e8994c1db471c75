//! One wait in several queues at once, as for a select.

use std::mem::{self, ManuallyDrop};
use std::ptr;

use super::list::Entry;
use super::park::{new_waiter, park};
use super::{Miss, QueueGuard, Wait, WaitQueue};
use crate::wake::{Outcome, Waiter};

/// Whether there is no need to wait, given a queue's state and a way to ask whether anybody else waits in a list of it.
pub(crate) type IsReady<S> = fn(&S, others_wait_in: &dyn Fn(usize) -> bool) -> bool;

/// One alternative of [`wait_any`]: an entry for one list of one queue.
pub(crate) struct QueueArm<'a, S, T = (), const LISTS: usize = 1> {
    queue: &'a WaitQueue<S, T, LISTS>,
    list: usize,
    is_ready: IsReady<S>,
    entry: Entry<T>,
}

impl<'a, S, T, const LISTS: usize> QueueArm<'a, S, T, LISTS> {
    pub(crate) fn new(queue: &'a WaitQueue<S, T, LISTS>, list: usize, payload: T, is_ready: IsReady<S>) -> Self {
        assert!(list < LISTS);
        QueueArm { queue, list, is_ready, entry: Entry::new(ptr::null(), payload) }
    }

    pub(crate) fn payload(&mut self) -> &mut T {
        self.entry.payload.get_mut()
    }

    /// The entries of `own` waiter do not count.
    fn is_ready_under(&self, locked: &QueueGuard<'_, S, T, LISTS>, own: *const Waiter) -> bool {
        let others_wait_in = |list| locked.waiters(list).any(|other| !ptr::eq(other, own) && other.is_undecided());
        (self.is_ready)(locked, &others_wait_in)
    }
}

/// A [`QueueArm`] with its types erased.
///
/// # Safety
/// No method waits or unwinds, and arms have the same address only if they have the same queue.
pub(crate) unsafe trait Arm {
    /// Adds the entry to its list, unless the arm is ready.
    ///
    /// # Safety
    /// The entry is in no list. If this returns true, `dequeue` is called before the arm or the waiter moves or ends.
    unsafe fn enqueue(&self, waiter: &Waiter, index: usize) -> bool;

    fn dequeue(&self);

    fn queue_address(&self) -> usize;

    /// Locks the queue, and leaves it locked.
    fn lock(&self);

    /// # Safety
    /// The caller has locked the queue with `lock`.
    unsafe fn is_ready(&self) -> bool;

    /// # Safety
    /// As for `is_ready`.
    unsafe fn unlock(&self);
}

// SAFETY: an `IsReady` only looks at the state, as all code under a queue's lock must.
unsafe impl<S, T, const LISTS: usize> Arm for QueueArm<'_, S, T, LISTS> {
    unsafe fn enqueue(&self, waiter: &Waiter, index: usize) -> bool {
        let mut locked = self.queue.lock();
        if self.is_ready_under(&locked, waiter) {
            return false;
        }
        self.entry.waiter.set(waiter);
        self.entry.arm.set(index);
        // SAFETY: the entry is in no list, and the caller removes it in time.
        unsafe { locked.list_mut(self.list).push(&self.entry) };
        true
    }

    fn dequeue(&self) {
        // SAFETY: the entry is only ever put in this list.
        unsafe { self.queue.lock().list_mut(self.list).remove(&self.entry) };
    }

    fn queue_address(&self) -> usize {
        ptr::from_ref(self.queue).addr()
    }

    fn lock(&self) {
        mem::forget(self.queue.lock());
    }

    unsafe fn is_ready(&self) -> bool {
        // SAFETY: the caller holds the lock, and keeps it.
        self.is_ready_under(&ManuallyDrop::new(unsafe { self.queue.assume_locked() }), ptr::null())
    }

    unsafe fn unlock(&self) {
        // SAFETY: the caller holds the lock.
        drop(unsafe { self.queue.assume_locked() });
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chosen {
    /// A notifier picked the arm with this index, and no other.
    Notified(usize),
    /// An arm was ready when it came to be queued. Nothing has been taken, so try again.
    Ready,
}

/// Whether some arm is ready. It looks at all of them at one instant: looking at each in turn would find nothing if the
/// readiness moved meanwhile from an arm that it had yet to see to one that it had passed.
pub(crate) fn is_any_ready<'a>(arms: impl IntoIterator<Item = &'a mut dyn Arm>) -> bool {
    let mut arms: Vec<&dyn Arm> = arms.into_iter().map(|arm| &*arm).collect();
    // Nothing else holds two queues' locks, and callers of this agree on the order.
    arms.sort_unstable_by_key(|arm| arm.queue_address());
    let each_queue = || arms.chunk_by(|a, b| a.queue_address() == b.queue_address()).map(|same_queue| same_queue[0]);
    each_queue().for_each(Arm::lock);
    // SAFETY: each queue has been locked once, and is unlocked once.
    unsafe {
        let is_any_ready = arms.iter().any(|arm| arm.is_ready());
        each_queue().for_each(|arm| arm.unlock());
        is_any_ready
    }
}

/// Waits in the queues of all `arms`. If the deadline has passed already, it times out only if none of them is ready.
pub(crate) fn wait_any<'a>(arms: impl IntoIterator<Item = &'a mut dyn Arm>, wait: &Wait<'_>) -> Result<Chosen, Miss> {
    if wait.deadline.has_passed() {
        return if is_any_ready(arms) { Ok(Chosen::Ready) } else { Err(Miss::TimedOut) };
    }
    let arms: Vec<&dyn Arm> = arms.into_iter().map(|arm| &*arm).collect();
    let waiter = new_waiter();
    // SAFETY: the arms are distinct and borrowed uniquely, so none is queued. Nothing unwinds before they are dequeued.
    let queued = arms.iter().enumerate().take_while(|(index, arm)| unsafe { arm.enqueue(&waiter, *index) }).count();
    let result = if queued < arms.len() && waiter.claim(Outcome::WITHDRAWN) {
        Ok(Chosen::Ready)
    } else {
        // SAFETY: the waiter is new.
        unsafe { park(&waiter, wait) }.map(Chosen::Notified)
    };
    for arm in &arms[..queued] {
        arm.dequeue();
    }
    result
}
