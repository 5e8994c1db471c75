//! One wait in several queues at once, as for a select.

use std::ptr;

use super::list::Entry;
use super::park::{new_waiter, park};
use super::{Miss, Wait, WaitQueue};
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
}

/// A [`QueueArm`] with its types erased.
///
/// # Safety
/// Neither method waits or unwinds.
pub(crate) unsafe trait Arm {
    /// Adds the entry to its list, unless the arm is ready.
    ///
    /// # Safety
    /// The entry is in no list. If this returns true, `dequeue` is called before the arm or the waiter moves or ends.
    unsafe fn enqueue(&self, waiter: &Waiter, index: usize) -> bool;

    fn dequeue(&self);
}

// SAFETY: an `IsReady` only looks at the state, as all code under a queue's lock must.
unsafe impl<S, T, const LISTS: usize> Arm for QueueArm<'_, S, T, LISTS> {
    unsafe fn enqueue(&self, waiter: &Waiter, index: usize) -> bool {
        let mut locked = self.queue.lock();
        let others_wait_in = |list| locked.waiters(list).any(|other| !ptr::eq(other, waiter) && other.is_undecided());
        if (self.is_ready)(&locked, &others_wait_in) {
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chosen {
    /// A notifier picked the arm with this index, and no other.
    Notified(usize),
    /// An arm was ready when it came to be queued. Nothing has been taken, so try again.
    Ready,
}

/// Waits in the queues of all `arms`. It looks at each of them before it times out, even if the deadline has passed.
pub(crate) fn wait_any<'a>(arms: impl IntoIterator<Item = &'a mut dyn Arm>, wait: &Wait<'_>) -> Result<Chosen, Miss> {
    let arms: Vec<&dyn Arm> = arms.into_iter().map(|arm| &*arm).collect();
    let waiter = new_waiter();
    // SAFETY: the arms are distinct and borrowed uniquely, so none is queued. Nothing unwinds before they are dequeued.
    let queued = arms.iter().enumerate().take_while(|(index, arm)| unsafe { arm.enqueue(&waiter, *index) }).count();
    let result = if queued < arms.len() && waiter.claim(Outcome::WITHDRAWN) {
        Ok(Chosen::Ready)
    } else if wait.deadline.has_passed() && waiter.claim(Outcome::TIMED_OUT) {
        Err(Miss::TimedOut)
    } else {
        // SAFETY: the waiter is new.
        unsafe { park(&waiter, wait) }.map(Chosen::Notified)
    };
    for arm in &arms[..queued] {
        arm.dequeue();
    }
    result
}
