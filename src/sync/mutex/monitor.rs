//! A reentrant lock joined to a queue of messages.
//!
//! This is inside `mutex` because it has no guard of the mutex to release it by. Its record of the owner is the proof.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::mem;
use std::time::Duration;

use super::{Hold, RawMutex};
use crate::base::impl_debug;
use crate::context::{cancel, strand};
use crate::shim::atomic::Ordering::Relaxed;
use crate::shim::atomic::{AtomicU64, AtomicUsize};
use crate::wait::{Choice, Contended, Miss, QueueGuard, Reason, Wait, WaitQueue, deadline_after};

/// No strand has this serial number.
const NOBODY: u64 = 0;

/// A lock that its owner may take again, joined to an unbounded queue of messages.
///
/// The owner is a task, a side of a [`join`](crate::join) or a thread that is in neither. So a child or a side waits
/// for a lock that its parent holds, as anyone else would. Taking the lock is not a cancellation point. Sending and
/// receiving need no lock. Messages that are left at its end are dropped as those of a `Vec` are, so they may borrow
/// from a later local, and the process aborts if two of their destructors panic.
///
/// ```
/// use marline::sync::Monitor;
///
/// let jobs = Monitor::new();
/// marline::scope(|s| {
///     let worker = s.spawn(|| jobs.subscribe() + jobs.subscribe());
///     jobs.with(|| {
///         jobs.notify(20);
///         jobs.with(|| jobs.notify(22));
///     });
///     assert_eq!(worker.join().unwrap(), 42);
/// });
/// ```
pub struct Monitor<M> {
    lock: Reentrant,
    /// A message goes straight to the first waiter that can run. One that is woken without a message tries again.
    queue: WaitQueue<VecDeque<M>, Option<M>>,
}

/// `owner` and `depth` are written only by the holder of `mutex`.
struct Reentrant {
    mutex: RawMutex,
    owner: AtomicU64,
    depth: AtomicUsize,
}

/// One level of a [`Monitor`]'s lock, released when this is dropped.
///
/// It belongs to the task that took it. If it outlasts that task, the lock stays taken until it is dropped. Its drop
/// panics if another task makes it while the owner is waiting in [`subscribe`](Monitor::subscribe).
#[must_use = "dropping the guard releases the lock"]
pub struct MonitorGuard<'a> {
    lock: &'a Reentrant,
    owner: u64,
    _not_send: PhantomData<*const ()>,
}

/// The state of a [`Monitor`]'s queue at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// How many subscribers are waiting for a message.
    pub waiters: usize,
    /// How many messages are waiting for a subscriber.
    pub queued: usize,
}

impl Reentrant {
    /// Adds a level for `owner`, which has taken the mutex.
    #[inline]
    fn deepen(&self, owner: u64) -> MonitorGuard<'_> {
        let depth = self.depth.load(Relaxed).checked_add(1);
        self.assign(owner, depth.expect("a Monitor's count of levels would overflow the limit of usize::MAX"));
        MonitorGuard { lock: self, owner, _not_send: PhantomData }
    }

    #[inline]
    fn levels_of(&self, strand: u64) -> usize {
        if self.owner.load(Relaxed) == strand { self.depth.load(Relaxed) } else { 0 }
    }

    #[inline]
    fn assign(&self, owner: u64, depth: usize) {
        self.owner.store(owner, Relaxed);
        self.depth.store(depth, Relaxed);
    }
}

impl Drop for MonitorGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        match self.lock.levels_of(self.owner) {
            0 => panic!("a MonitorGuard was dropped by another task while its owner was waiting in `subscribe`"),
            1 => {
                self.lock.assign(NOBODY, 0);
                self.lock.mutex.release(false);
            }
            held => self.lock.assign(self.owner, held - 1),
        }
    }
}

impl<M> Monitor<M> {
    /// An unlocked monitor with no messages.
    pub const fn new() -> Monitor<M> {
        let lock = Reentrant { mutex: RawMutex::new(), owner: AtomicU64::new(NOBODY), depth: AtomicUsize::new(0) };
        Monitor { lock, queue: WaitQueue::new(VecDeque::new()) }
    }

    /// Waits for the lock, unless the caller holds it already. This is no cancellation point.
    #[track_caller]
    pub fn lock(&self) -> MonitorGuard<'_> {
        self.lock_timeout(Duration::MAX).expect("a wait with no deadline does not time out")
    }

    /// As [`lock`](Self::lock), but gives `None` if `timeout` passes first.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn lock_timeout(&self, timeout: Duration) -> Option<MonitorGuard<'_>> {
        let strand = strand::serial();
        let is_held = self.lock.levels_of(strand) > 0 || self.lock.mutex.acquire(|| deadline_after(timeout));
        is_held.then(|| self.lock.deepen(strand))
    }

    /// Takes the lock if it is free or the caller's. Never waits.
    pub fn try_lock(&self) -> Option<MonitorGuard<'_>> {
        let strand = strand::serial();
        (self.lock.levels_of(strand) > 0 || self.lock.mutex.try_acquire()).then(|| self.lock.deepen(strand))
    }

    /// Runs `f` under the [`lock`](Self::lock).
    #[track_caller]
    pub fn with<R>(&self, f: impl FnOnce() -> R) -> R {
        let _guard = self.lock();
        f()
    }

    /// Gives `message` to the earliest subscriber, or else queues it. Never waits.
    pub fn notify(&self, message: M) {
        let mut queue = self.queue.lock();
        queue.push_back(message);
        self.hand_out(&mut queue);
    }

    /// Gives `message` or a clone to each subscriber that is waiting now, and counts them. It queues nothing, and never
    /// waits.
    pub fn notify_all(&self, message: M) -> usize
    where
        M: Clone,
    {
        if !self.queue.lock().has_waiters(0) {
            return 0;
        }
        // Cloned and dropped outside the queue's lock, so more subscribers may have come by the next look.
        let mut copies = vec![message];
        loop {
            let mut queue = self.queue.lock();
            let waiters = queue.waiting(0).count();
            if waiters <= copies.len() {
                let made = copies.len();
                while let Some(slot) = queue.notify_first(0) {
                    *slot = copies.pop();
                }
                return made - copies.len();
            }
            drop(queue);
            copies.resize(waiters, copies[0].clone());
        }
    }

    /// Takes the oldest message, waiting for one if need be. A cancellation point.
    ///
    /// If the caller holds the lock, every level is released for the wait, and taken again however the wait ends.
    #[track_caller]
    pub fn subscribe(&self) -> M {
        self.subscribe_timeout(Duration::MAX).expect("a wait with no deadline does not time out")
    }

    /// As [`subscribe`](Self::subscribe), but gives `None` if `timeout` passes first.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn subscribe_timeout(&self, timeout: Duration) -> Option<M> {
        self.receive(&Wait::begin_sharing(Reason::Monitor, timeout))
    }

    /// Drops the queued messages, and then does as [`subscribe`](Self::subscribe).
    #[track_caller]
    pub fn subscribe_now(&self) -> M {
        self.subscribe_now_timeout(Duration::MAX).expect("a wait with no deadline does not time out")
    }

    /// As [`subscribe_now`](Self::subscribe_now), but gives `None` if `timeout` passes first.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn subscribe_now_timeout(&self, timeout: Duration) -> Option<M> {
        let wait = Wait::begin(Reason::Monitor).timeout(timeout);
        let stale = mem::take(&mut *self.queue.lock());
        cancel::drop_each(stale);
        self.receive(&wait)
    }

    /// Takes the oldest message if there is one. Never waits.
    pub fn try_subscribe(&self) -> Option<M> {
        self.queue.lock().pop_front()
    }

    /// Counts the waiting subscribers and the queued messages. Never waits.
    pub fn queue_info(&self) -> QueueInfo {
        let queue = self.queue.lock();
        QueueInfo { waiters: queue.waiting(0).count(), queued: queue.len() }
    }

    fn hand_out(&self, queue: &mut QueueGuard<'_, VecDeque<M>, Option<M>>) {
        while !queue.is_empty()
            && let Some((messages, slot)) = queue.notify_runnable(self, 0, Choice::HandOver, |_| true)
        {
            *slot = messages.pop_front();
        }
    }

    #[track_caller]
    fn receive(&self, wait: &Wait) -> Option<M> {
        // Only a holder needs to know who it is, and the first time that takes an allocation.
        let strand = if self.lock.depth.load(Relaxed) == 0 { NOBODY } else { strand::serial() };
        loop {
            let mut queue = self.queue.lock();
            if let Some(message) = queue.pop_front() {
                self.hand_out(&mut queue);
                return Some(message);
            }
            let levels = if strand == NOBODY { 0 } else { self.lock.levels_of(strand) };
            if levels > 0 {
                self.lock.assign(NOBODY, 0);
            }
            let mutex = Hold(&self.lock.mutex, (levels > 0).into());
            // SAFETY: releasing a mutex only notifies.
            let received =
                unsafe { queue.wait_releasing(|| mutex.release(false), 0, (wait, None), None) }.map_err(|it| it.why);
            if levels > 0 {
                self.lock.mutex.acquire(|| None);
                self.lock.assign(strand, levels);
            }
            if let Some(message) = received.map_err(Miss::unwind_if_cancelled).ok()? {
                return Some(message);
            }
        }
    }
}

// SAFETY: the queue is a field, and passing a wake on only notifies and moves messages.
unsafe impl<M> Contended<VecDeque<M>, Option<M>> for Monitor<M> {
    fn queue(&self) -> &WaitQueue<VecDeque<M>, Option<M>> {
        &self.queue
    }

    unsafe fn pass_on(&self, queue: &mut QueueGuard<'_, VecDeque<M>, Option<M>>, _: usize, slot: &mut Option<M>) {
        if let Some(message) = slot.take() {
            queue.push_front(message);
        }
        self.hand_out(queue);
    }
}

impl<M> Default for Monitor<M> {
    fn default() -> Monitor<M> {
        Monitor::new()
    }
}

impl_debug!([M] Monitor<M>, |monitor| { lock: monitor.lock.mutex, queue: monitor.queue_info() });

impl_debug!([] MonitorGuard<'_>, |_| {} ..);
