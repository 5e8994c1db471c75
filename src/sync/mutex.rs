//! Mutual exclusion.
//!
//! Handing the lock to a pinned fiber would strand it behind whatever that fiber's worker is computing. So a wake
//! only means "try again", and goes to a waiter on an idle thread if there is one. Only a waiter that has
//! kept losing (see [`Fairness`]) is handed the lock. Model: `models::mutex`.
#![allow(unsafe_code)]

#[cfg(not(marline_loom))]
pub(super) mod monitor;

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::base::tuning::LOCK_PAUSES;
use crate::base::{impl_debug, spin_until};
use crate::shim::atomic::AtomicU8;
use crate::shim::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::shim::const_fn;
use crate::wait::{
    Choice, Contended, Fairness, LockHolder, QueueGuard, Reason, Subject, Wait, WaitQueue, deadline_after,
};

/// A lock that may be held over a wait, and that parks the task, not the thread, while it is taken.
///
/// Taking it is not a cancellation point, so clean-up code may lock. It is not reentrant: a guard may move to another
/// task, so a second `lock` by the holder just waits. A dump and `on_stall` report that as a cycle.
///
/// A running task may take it ahead of those that wait. Once one of them has lost for a millisecond, or for 100 µs
/// for each waiter if that is longer, they are served in order.
///
/// Its methods are those of [`lock_api::Mutex`]: `lock` gives the guard, and `try_lock` and `try_lock_for` give an
/// `Option` of it.
///
/// ```
/// use marline::sync::Mutex;
///
/// let total = Mutex::new(0);
/// marline::scope(|s| {
///     for _ in 0..100 {
///         s.spawn(|| {
///             let mut total = total.lock();
///             marline::yield_now();
///             *total += 1;
///         });
///     }
/// });
/// assert_eq!(total.into_inner(), 100);
/// ```
pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;

/// Gives access to the value in a [`Mutex`], and unlocks it when dropped.
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;

/// A [`MutexGuard`] narrowed to part of the value.
pub type MappedMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawMutex, T>;

const LOCKED: u8 = 1;
/// Somebody may be in the queue. Changed only under the queue's lock.
const QUEUED: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    Retry,
    Starving,
    Granted,
}

/// The lock inside a [`Mutex`].
pub struct RawMutex {
    state: AtomicU8,
    fairness: Fairness,
    holder: LockHolder,
    /// The state counts the starving waiters.
    queue: WaitQueue<usize, Turn>,
}

impl RawMutex {
    const_fn! {
        pub(crate) fn new() -> RawMutex {
            RawMutex { state: AtomicU8::new(0), fairness: Fairness::new(), holder: LockHolder::new(), queue: WaitQueue::new(0) }
        }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn acquire(&self, deadline: impl FnOnce() -> Option<Instant>) -> bool {
        let acquired = self.state.compare_exchange_weak(0, LOCKED, Acquire, Relaxed).is_ok()
            || self.contend(&Wait::uncancellable(Reason::Mutex).on(Subject::Lock(&self.holder)).until(deadline()));
        if acquired {
            self.holder.set();
        }
        acquired
    }

    #[inline]
    pub(crate) fn try_acquire(&self) -> bool {
        let take = |state| (state & LOCKED == 0).then_some(state | LOCKED);
        let acquired = self.state.fetch_update(Acquire, Relaxed, take).is_ok();
        if acquired {
            self.holder.set();
        }
        acquired
    }

    #[cold]
    fn contend(&self, wait: &Wait) -> bool {
        let mut contender = None;
        loop {
            if spin_for_lock(|| self.try_acquire(), || self.state.load(Relaxed) & QUEUED != 0) {
                return true;
            }
            let starving = self.fairness.note_loss(&mut contender);
            let mut queue = self.queue.lock();
            let queued =
                self.state.fetch_update(Relaxed, Relaxed, |state| (state & LOCKED != 0).then_some(state | QUEUED));
            if queued.is_err() {
                continue;
            }
            *queue += usize::from(starving);
            match queue.wait_in(0, wait, if starving { Turn::Starving } else { Turn::Retry }) {
                Ok(Turn::Granted) => return true,
                Ok(_) => {}
                Err(mut missed) => {
                    *missed.locked -= usize::from(starving);
                    return false;
                }
            }
        }
    }

    /// # Safety
    /// The caller holds the lock, and relies on that only while the result holds it.
    pub(crate) unsafe fn assume_held(&self) -> Hold<'_> {
        Hold(self, Cell::new(true))
    }

    /// Private, since only a holder may call it. Other modules need a guard or a [`Hold`].
    #[inline]
    fn release(&self, fair: bool) {
        self.holder.clear();
        if self.state.compare_exchange(LOCKED, 0, Release, Relaxed).is_err() {
            self.release_to_waiters(fair);
        }
    }

    #[cold]
    fn release_to_waiters(&self, fair: bool) {
        self.release_under(&mut self.queue.lock(), fair);
    }

    fn release_under(&self, queue: &mut QueueGuard<'_, usize, Turn>, fair: bool) {
        let mut granted = false;
        // While anyone is starving, the lock is handed down the queue in order, since those ahead have waited too.
        if !fair && **queue == 0 {
            queue.notify_to_retry(self, 0, &self.fairness, |_, _, _| false);
        } else if let Some((_, turn)) = queue.notify_runnable(self, 0, Choice::HandOver, |_| true) {
            (*turn, granted) = (Turn::Granted, true);
        }
        let state = if granted { LOCKED } else { 0 } | if queue.has_waiters(0) { QUEUED } else { 0 };
        self.state.store(state, Release);
    }
}

// SAFETY: the queue is a field, and passing a wake on only notifies.
unsafe impl Contended<usize, Turn> for RawMutex {
    fn queue(&self) -> &WaitQueue<usize, Turn> {
        &self.queue
    }

    unsafe fn pass_on(&self, queue: &mut QueueGuard<'_, usize, Turn>, _: usize, turn: &mut Turn) {
        if *turn == Turn::Granted {
            *turn = Turn::Retry;
            self.release_under(queue, false);
        } else if self.state.load(Relaxed) & LOCKED == 0 {
            queue.notify_to_retry(self, 0, &self.fairness, |_, _, _| false);
        }
    }

    fn on_notify(starving: &mut usize, turn: &Turn) {
        *starving -= usize::from(*turn == Turn::Starving);
    }
}

/// Tries to take a lock for about as long as parking would take, unless others have already parked for it.
pub(super) fn spin_for_lock(try_acquire: impl Fn() -> bool, has_waiters: impl Fn() -> bool) -> bool {
    let mut acquired = false;
    spin_until(LOCK_PAUSES, || {
        acquired = try_acquire();
        acquired || has_waiters()
    });
    acquired || try_acquire()
}

/// The right to release a mutex for a wait. The flag says whether the mutex is held, so it cannot be released twice.
pub(crate) struct Hold<'a>(&'a RawMutex, Cell<bool>);

impl Hold<'_> {
    #[inline]
    pub(crate) fn release(&self, fair: bool) {
        if self.1.replace(false) {
            self.0.release(fair);
        }
    }

    /// Waits for the mutex, which has been released.
    #[inline]
    #[track_caller]
    pub(crate) fn retake(&self) {
        self.1.set(self.0.acquire(|| None));
    }
}

// SAFETY: `LOCKED` is set by one acquirer at a time, and stays set through a hand-over.
#[cfg(not(marline_loom))]
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: RawMutex = RawMutex::new();

    type GuardMarker = lock_api::GuardSend;

    #[inline]
    #[track_caller]
    fn lock(&self) {
        self.acquire(|| None);
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.try_acquire()
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.release(false);
    }

    fn is_locked(&self) -> bool {
        self.state.load(Relaxed) & LOCKED != 0
    }
}

// SAFETY: as above.
#[cfg(not(marline_loom))]
unsafe impl lock_api::RawMutexFair for RawMutex {
    unsafe fn unlock_fair(&self) {
        self.release(true);
    }

    #[track_caller]
    unsafe fn bump(&self) {
        self.release(true);
        self.acquire(|| None);
    }
}

// SAFETY: as above.
#[cfg(not(marline_loom))]
unsafe impl lock_api::RawMutexTimed for RawMutex {
    type Duration = Duration;
    type Instant = Instant;

    #[track_caller]
    fn try_lock_for(&self, timeout: Duration) -> bool {
        self.acquire(|| deadline_after(timeout))
    }

    #[track_caller]
    fn try_lock_until(&self, deadline: Instant) -> bool {
        self.acquire(|| Some(deadline))
    }
}

impl_debug!([] RawMutex, |mutex| { locked: mutex.state.load(Relaxed) & LOCKED != 0 });
