//! One wait in several queues at once, as for a select.

use std::ptr;

use smallvec::SmallVec;

use super::list::{Entry, OwnedEntry};
use super::park::{new_waiter, park};
use super::{Miss, QueueGuard, Wait, WaitQueue};
use crate::base::Held;
use crate::wake::{Outcome, Waiter};

/// The state of a queue that [`wait_any`] can wait in.
pub(crate) trait Readiness {
    /// Whether there is no need to wait in `list`. It is called under the queue's lock, and only looks.
    fn is_ready(&self, list: usize, others_wait_in: &dyn Fn(usize) -> bool) -> bool;
}

/// A [`WaitQueue`] whose waiters carry a `T`, with the type of its state erased.
trait AnyQueue<T> {
    /// Adds the arm, which has this `index` among those of `waiter`, unless the queue is ready for it.
    ///
    /// # Safety
    /// The arm is in no list. If this gives true, it is dequeued or notified before it or the waiter moves or ends.
    unsafe fn enqueue(&self, arm: &Arm<'_, T>, waiter: &Waiter, index: usize) -> bool;

    /// # Safety
    /// The arm is in this queue or in none.
    unsafe fn dequeue(&self, arm: &Arm<'_, T>);

    /// Locks the queue, and keeps it so unless it is ready for one of `arms`.
    fn hold_unless_ready(&self, arms: &[Arm<'_, T>]) -> Option<Held<'_>>;
}

/// The entries of the `own` waiter do not count. Nor do those that the caller shuts out: none of them is new, so it has
/// passed them over already.
fn is_ready<S: Readiness, T, const N: usize>(queue: &QueueGuard<S, T, N>, list: usize, own: *const Waiter) -> bool {
    let is_other = |waiter: &Waiter| !ptr::eq(waiter, own) && waiter.is_undecided();
    let counts = |entry: &Entry<T>| is_other(entry.waiter()) && !entry.is_shut_out_by_caller();
    S::is_ready(queue, list, &|list| queue.list(list).iter().any(counts))
}

impl<S: Readiness, T, const LISTS: usize> AnyQueue<T> for WaitQueue<S, T, LISTS> {
    unsafe fn enqueue(&self, arm: &Arm<'_, T>, waiter: &Waiter, index: usize) -> bool {
        let mut locked = self.lock();
        let must_wait = !is_ready(&locked, arm.list, waiter);
        if must_wait {
            // SAFETY: the entry is in no list, and the caller removes it in time.
            unsafe { locked.inner.lists[arm.list].push(&arm.entry, waiter, index) };
        }
        must_wait
    }

    unsafe fn dequeue(&self, arm: &Arm<'_, T>) {
        // SAFETY: the caller's contract.
        unsafe { self.lock().inner.lists[arm.list].remove(&*arm.entry.as_ptr()) };
    }

    fn hold_unless_ready(&self, arms: &[Arm<'_, T>]) -> Option<Held<'_>> {
        let locked = self.lock();
        arms.iter().all(|arm| !is_ready(&locked, arm.list, ptr::null())).then(|| locked.inner.into_held())
    }
}

/// One alternative of [`wait_any`]: a list of a queue, and the payload to wait in it with.
pub(crate) struct Arm<'a, T> {
    queue: &'a dyn AnyQueue<T>,
    list: usize,
    entry: OwnedEntry<T>,
}

impl<'a, T> Arm<'a, T> {
    pub(crate) fn new<S: Readiness, const N: usize>(queue: &'a WaitQueue<S, T, N>, list: usize, payload: T) -> Self {
        assert!(list < N);
        Arm { queue, list, entry: OwnedEntry::new(payload) }
    }
}

/// Calls `f` with the arms, which are on the stack unless there are more than 64.
fn with_arms<A, R>(arms: impl ExactSizeIterator<Item = A>, f: impl FnOnce(&mut [A]) -> R) -> R {
    // Out of line, so that a wait with a few arms keeps its stack short.
    #[inline(never)]
    fn collect<const N: usize, A, R>(arms: impl Iterator<Item = A>, f: impl FnOnce(&mut [A]) -> R) -> R {
        let mut all = SmallVec::<[A; N]>::new();
        all.extend(arms);
        f(&mut all)
    }
    if arms.len() <= 4 { collect::<4, _, _>(arms, f) } else { collect::<64, _, _>(arms, f) }
}

/// Whether some arm is ready. Each queue stays locked until the last has been seen, so a no holds for one instant.
/// Otherwise the readiness could move meanwhile from an arm that this had yet to see to one that it had passed.
pub(crate) fn is_any_ready<'a, T: 'a>(arms: impl ExactSizeIterator<Item = Arm<'a, T>>) -> bool {
    with_arms(arms, |arms| {
        // Nothing else holds two queues' locks, and callers of this agree on the order.
        arms.sort_unstable_by_key(|arm| ptr::from_ref(arm.queue).addr());
        let mut unready = SmallVec::<[Held<'_>; 64]>::with_capacity(arms.len());
        for same_queue in arms.chunk_by(|a, b| ptr::addr_eq(a.queue, b.queue)) {
            let Some(held) = same_queue[0].queue.hold_unless_ready(same_queue) else { return true };
            unready.push(held);
        }
        false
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
    if wait.is_overdue() {
        return if is_any_ready(arms) { Ok(None) } else { Err(Miss::TimedOut) };
    }
    with_arms(arms, |arms| {
        let waiter = new_waiter();
        // SAFETY: the arms are borrowed uniquely, so none is queued. Nothing unwinds before they are dequeued.
        let enqueue = |&(index, arm): &(usize, &Arm<'_, T>)| unsafe { arm.queue.enqueue(arm, &waiter, index) };
        let queued = arms.iter().enumerate().take_while(enqueue).count();
        let chosen = if queued < arms.len() && waiter.claim(Outcome::WITHDRAWN) {
            Ok(None)
        } else {
            // SAFETY: the waiter is new.
            unsafe { park(&waiter, wait, None) }.map(Some)
        };
        // The notifier has taken its own arm out.
        for (_, arm) in arms[..queued].iter().enumerate().filter(|&(index, _)| chosen != Ok(Some(index))) {
            // SAFETY: the entry was put in this list.
            unsafe { arm.queue.dequeue(arm) };
        }
        Ok(chosen?.map(|index| (index, *arms[index].entry.payload_mut())))
    })
}
