//! One wait in several queues at once, as for a select.

use std::mem::{self, ManuallyDrop};
use std::ptr;

use smallvec::SmallVec;

use super::list::Entry;
use super::park::{new_waiter, park};
use super::{Miss, QueueGuard, Wait, WaitQueue};
use crate::context;
use crate::wake::{Outcome, ThreadState, Waiter};

/// The state of a queue that [`wait_any`] can wait in.
pub(crate) trait Readiness {
    /// Whether there is no need to wait in `list`. It is called under the queue's lock, and only looks.
    fn is_ready(&self, list: usize, others_wait_in: &dyn Fn(usize) -> bool) -> bool;
}

/// A [`WaitQueue`] whose waiters carry a `T`, with the type of its state erased.
trait AnyQueue<T> {
    /// Adds the entry to a list, unless the queue is ready.
    ///
    /// # Safety
    /// The entry is in no list. If this gives true, it is dequeued before it or its waiter moves or ends.
    unsafe fn enqueue(&self, list: usize, entry: &Entry<T>) -> bool;

    /// # Safety
    /// The entry is in this list or in none.
    unsafe fn dequeue(&self, list: usize, entry: &Entry<T>);

    /// Locks the queue, and leaves it locked.
    fn lock(&self);

    /// # Safety
    /// The caller has locked the queue with `lock`.
    unsafe fn is_ready(&self, list: usize) -> bool;

    /// # Safety
    /// As for `is_ready`.
    unsafe fn unlock(&self);
}

/// Whether the caller's own `isolate` keeps the waiter from running.
///
/// # Safety
/// The wait is under way.
unsafe fn is_shut_out_by_caller(waiter: &Waiter) -> bool {
    // SAFETY: the caller's contract.
    context::is_isolated() && !waiter.is_remote() && unsafe { waiter.thread_state() } == ThreadState::Shut
}

impl<S, T, const LISTS: usize> QueueGuard<'_, S, T, LISTS> {
    /// Notifies the earliest waiter that `accepts`, which is told whether the caller's `isolate` shuts that one out.
    #[inline(always)]
    pub(crate) fn notify_earliest(
        &mut self,
        list: usize,
        accepts: impl Fn(&T, bool) -> bool,
    ) -> Option<(&mut S, &mut T)> {
        loop {
            // SAFETY: the entries are in the list, so they are alive and their payloads belong to the lock. One that is
            // claimed stays so until the wake, which follows the end of this borrow.
            unsafe {
                let is_accepted = |it: &&Entry<T>| accepts(&*it.payload.get(), is_shut_out_by_caller(it.waiter()));
                let entry = &*ptr::from_ref(self.list(list).iter().find(is_accepted)?);
                if self.notify_entry(list, entry) {
                    return Some((self, &mut *entry.payload.get()));
                }
            }
        }
    }
}

/// The entries of the `own` waiter do not count. Nor do those that the caller shuts out: none of them is new, so it has
/// passed them over already.
fn is_ready<S: Readiness, T, const N: usize>(
    locked: &QueueGuard<'_, S, T, N>,
    list: usize,
    own: *const Waiter,
) -> bool {
    // SAFETY: the waiter is in the list.
    let counts = |it: &Waiter| !ptr::eq(it, own) && it.is_undecided() && !unsafe { is_shut_out_by_caller(it) };
    S::is_ready(locked, list, &|list| locked.waiters(list).any(counts))
}

impl<S: Readiness, T, const LISTS: usize> AnyQueue<T> for WaitQueue<S, T, LISTS> {
    unsafe fn enqueue(&self, list: usize, entry: &Entry<T>) -> bool {
        let mut locked = self.lock();
        let must_wait = !is_ready(&locked, list, entry.waiter.get());
        if must_wait {
            // SAFETY: the entry is in no list, and the caller removes it in time.
            unsafe { locked.list_mut(list).push(entry) };
        }
        must_wait
    }

    unsafe fn dequeue(&self, list: usize, entry: &Entry<T>) {
        // SAFETY: the caller's contract.
        unsafe { self.lock().list_mut(list).remove(entry) };
    }

    fn lock(&self) {
        mem::forget(self.lock());
    }

    unsafe fn is_ready(&self, list: usize) -> bool {
        // SAFETY: the caller holds the lock, and keeps it.
        is_ready(&ManuallyDrop::new(unsafe { self.assume_locked() }), list, ptr::null())
    }

    unsafe fn unlock(&self) {
        // SAFETY: the caller holds the lock.
        drop(unsafe { self.assume_locked() });
    }
}

/// One alternative of [`wait_any`]: a list of a queue, and the payload to wait in it with.
pub(crate) struct Arm<'a, T> {
    queue: &'a dyn AnyQueue<T>,
    list: usize,
    entry: Entry<T>,
}

impl<'a, T> Arm<'a, T> {
    pub(crate) fn new<S: Readiness, const LISTS: usize>(
        queue: &'a WaitQueue<S, T, LISTS>,
        list: usize,
        payload: T,
    ) -> Self {
        assert!(list < LISTS);
        Arm { queue, list, entry: Entry::new(ptr::null(), payload) }
    }

    fn address(&self) -> usize {
        ptr::from_ref(self.queue).addr()
    }
}

/// Calls `f` with the arms, which are on the stack unless there are more than 64.
fn with_arms<'a, T: 'a, R>(
    arms: impl ExactSizeIterator<Item = Arm<'a, T>>,
    f: impl FnOnce(&mut [Arm<'a, T>]) -> R,
) -> R {
    // Out of line, so that a wait with a few arms keeps its stack short.
    #[inline(never)]
    fn collect<const N: usize, A, R>(arms: impl Iterator<Item = A>, f: impl FnOnce(&mut [A]) -> R) -> R {
        let mut all = SmallVec::<[A; N]>::new();
        all.extend(arms);
        f(&mut all)
    }
    if arms.len() <= 4 { collect::<4, _, _>(arms, f) } else { collect::<64, _, _>(arms, f) }
}

/// Whether some arm is ready. It looks at all of them at one instant: looking at each in turn would find nothing if the
/// readiness moved meanwhile from an arm that it had yet to see to one that it had passed.
pub(crate) fn is_any_ready<'a, T: 'a>(arms: impl ExactSizeIterator<Item = Arm<'a, T>>) -> bool {
    with_arms(arms, |arms| {
        // Nothing else holds two queues' locks, and callers of this agree on the order.
        arms.sort_unstable_by_key(Arm::address);
        let each_queue = || arms.chunk_by(|a, b| a.address() == b.address()).map(|same_queue| same_queue[0].queue);
        each_queue().for_each(AnyQueue::lock);
        // SAFETY: each queue has been locked once, and is unlocked once.
        unsafe {
            let is_any_ready = arms.iter().any(|arm| arm.queue.is_ready(arm.list));
            each_queue().for_each(|queue| queue.unlock());
            is_any_ready
        }
    })
}

/// Waits in the queues of all `arms`, and gives the index and the payload of the one that a notifier has picked.
///
/// `None` means that an arm was ready when it came to be queued. Nothing has been taken then, so try again. If the
/// deadline has passed already, it times out only if no arm is ready.
pub(crate) fn wait_any<'a, T: Copy + 'a>(
    arms: impl ExactSizeIterator<Item = Arm<'a, T>>,
    wait: &Wait<'_>,
) -> Result<Option<(usize, T)>, Miss> {
    if wait.deadline.has_passed() {
        return if is_any_ready(arms) { Ok(None) } else { Err(Miss::TimedOut) };
    }
    with_arms(arms, |arms| {
        let waiter = new_waiter();
        let enqueue = |(index, arm): &(usize, &Arm<'_, T>)| {
            arm.entry.waiter.set(&waiter);
            arm.entry.arm.set(*index);
            // SAFETY: the arms are borrowed uniquely, so none is queued. Nothing unwinds before they are dequeued.
            unsafe { arm.queue.enqueue(arm.list, &arm.entry) }
        };
        let queued = arms.iter().enumerate().take_while(enqueue).count();
        let chosen = if queued < arms.len() && waiter.claim(Outcome::WITHDRAWN) {
            Ok(None)
        } else {
            // SAFETY: the waiter is new.
            unsafe { park(&waiter, wait) }.map(Some)
        };
        // The notifier has taken its own arm out.
        for (_, arm) in arms[..queued].iter().enumerate().filter(|&(index, _)| chosen != Ok(Some(index))) {
            // SAFETY: the entry was put in this list.
            unsafe { arm.queue.dequeue(arm.list, &arm.entry) };
        }
        Ok(chosen?.map(|index| (index, *arms[index].entry.payload.get_mut())))
    })
}
