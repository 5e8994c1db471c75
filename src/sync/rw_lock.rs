//! Many readers or one writer.
//!
//! A new reader queues behind anyone who is waiting, so the readers drain and a writer gets its turn. As in the mutex,
//! a wake only means "try again" until some waiter has kept losing (see [`Fairness`]). From then on nobody may take
//! the lock, and it is handed down the queue until the starving have been served.
//!
//! No wake is lost. A task queues only after it has seen a holder, or a starving waiter that has yet to leave. Each of
//! those will call `admit`. A waiter whose thread is shut by `isolate` does not count, and is overtaken.
//!
//! Model: `models::rw_lock`.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use super::mutex::spin_for_lock;
use crate::base::{fatal, impl_debug};
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::shim::const_fn;
use crate::wait::{
    Choice, Contended, Fairness, LockHolder, QueueGuard, Reason, Subject, Wait, WaitQueue, deadline_after,
};

/// A lock for many readers or one writer, which may be held over a wait. Neither side starves the other.
///
/// Taking it is not a cancellation point, so clean-up code may lock. It is not reentrant: a second `read` by one task
/// waits for ever if a writer has come in between.
///
/// Its methods are those of [`lock_api::RwLock`]: `read` and `write` give a guard, and `try_read`, `try_read_for`,
/// `try_write` and `try_write_for` give an `Option` of one.
///
/// ```
/// use marline::sync::RwLock;
///
/// let routes = RwLock::new(vec!["/"]);
/// marline::scope(|s| {
///     s.spawn(|| routes.write().push("/about"));
///     s.spawn(|| assert_eq!(routes.read()[0], "/"));
/// });
/// assert_eq!(routes.into_inner().len(), 2);
/// ```
pub type RwLock<T> = lock_api::RwLock<RawRwLock, T>;

/// Gives shared access to the value in a [`RwLock`], and unlocks it when dropped.
pub type RwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawRwLock, T>;

/// Gives sole access to the value in a [`RwLock`], and unlocks it when dropped.
pub type RwLockWriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, RawRwLock, T>;

/// A [`RwLockReadGuard`] narrowed to part of the value.
pub type MappedRwLockReadGuard<'a, T> = lock_api::MappedRwLockReadGuard<'a, RawRwLock, T>;

/// A [`RwLockWriteGuard`] narrowed to part of the value.
pub type MappedRwLockWriteGuard<'a, T> = lock_api::MappedRwLockWriteGuard<'a, RawRwLock, T>;

/// Somebody may be in the queue. Like `STARVING`, changed only under the queue's lock.
const QUEUED: usize = 1;
/// The lock is only handed over, never taken.
const STARVING: usize = 1 << 1;
/// A holder's share of the state is `WRITER` or `READER`. The readers are counted in the remaining bits.
pub(crate) const WRITER: usize = 1 << 2;
pub(crate) const READER: usize = 1 << 3;
const HOLDERS: usize = !(QUEUED | STARVING);

/// The holders that keep out one who wants `share`.
#[inline(always)]
fn rivals(share: usize) -> usize {
    if share == WRITER { HOLDERS } else { WRITER }
}

/// The bits of the state that keep out one who wants `share`.
#[inline(always)]
fn obstacles(share: usize, has_queued: bool) -> usize {
    rivals(share) | STARVING | if share == READER && !has_queued { QUEUED } else { 0 }
}

#[inline(always)]
fn with_share(state: usize, share: usize) -> usize {
    // Not a panic, since taking a lock never unwinds.
    state.checked_add(share).unwrap_or_else(|| fatal(format_args!("a RwLock's count of readers would overflow")))
}

pub(crate) struct Request {
    share: usize,
    starving: bool,
    granted: bool,
}

/// The lock inside a [`RwLock`].
pub struct RawRwLock {
    state: AtomicUsize,
    fairness: Fairness,
    writer: LockHolder,
    /// The state counts the starving waiters.
    queue: WaitQueue<usize, Request>,
}

impl RawRwLock {
    const_fn! {
        pub(crate) fn new() -> RawRwLock {
            RawRwLock { state: AtomicUsize::new(0), fairness: Fairness::new(), writer: LockHolder::new(), queue: WaitQueue::new(0) }
        }
    }

    #[inline]
    pub(crate) fn try_acquire(&self, share: usize, has_queued: bool) -> bool {
        let take = |state| (state & obstacles(share, has_queued) == 0).then(|| with_share(state, share));
        let acquired = self.state.fetch_update(Acquire, Relaxed, take).is_ok();
        if acquired && share == WRITER {
            self.writer.set();
        }
        acquired
    }

    #[inline]
    #[track_caller]
    pub(crate) fn acquire(&self, share: usize, deadline: impl FnOnce() -> Option<Instant>) -> bool {
        let wait = Wait::uncancellable(Reason::RwLock).on(Subject::Lock(&self.writer));
        self.try_acquire(share, false) || self.contend(share, &wait.until(deadline()))
    }

    #[cold]
    fn contend(&self, share: usize, wait: &Wait) -> bool {
        let (mut contender, mut has_queued) = (None, false);
        while !spin_for_lock(|| self.try_acquire(share, has_queued), || self.state.load(Relaxed) & QUEUED != 0) {
            let starving = self.fairness.note_loss(&mut contender);
            let mut queue = self.queue.lock();
            if self.overtake(&mut queue, share) {
                break;
            }
            let flags = QUEUED | if starving { STARVING } else { 0 };
            let is_kept_out = |state| state & obstacles(share, has_queued) != 0 && state != QUEUED;
            let enqueue = |state| is_kept_out(state).then_some(state | flags);
            if self.state.fetch_update(Relaxed, Relaxed, enqueue).is_err() {
                continue;
            }
            *queue += usize::from(starving);
            match queue.wait_in(0, wait, Request { share, starving, granted: false }) {
                Ok(request) if request.granted => break,
                Ok(_) => has_queued = true,
                Err(mut missed) => {
                    *missed.locked -= usize::from(starving);
                    self.admit(&mut missed.locked, 0);
                    return false;
                }
            }
        }
        if share == WRITER {
            self.writer.set();
        }
        true
    }

    /// Takes the lock if nothing keeps the caller out but waiters: any while it is free, since those that have been
    /// woken may be on busy threads, and otherwise those whose threads are shut.
    fn overtake(&self, queue: &mut QueueGuard<'_, usize, Request>, share: usize) -> bool {
        // The lock was left free for want of a waiter that could run, and by now there may be one.
        if self.state.load(Relaxed) & !QUEUED == STARVING {
            self.admit(queue, 0);
        }
        let obstacles = if queue.has_runnable_waiter(0) { HOLDERS | STARVING } else { rivals(share) };
        let take = |state| (state & obstacles == 0).then(|| with_share(state, share));
        self.state.fetch_update(Acquire, Relaxed, take).is_ok()
    }

    /// The models' way to unlock, since they have no guards.
    ///
    /// # Safety
    /// The caller holds `share`.
    #[cfg(marline_loom)]
    pub(crate) unsafe fn release(&self, share: usize) {
        if share == WRITER { self.release_exclusive() } else { self.release_shared() }
    }

    /// This and the next are private, since only a holder may call them. Other modules need a guard.
    #[inline]
    fn release_shared(&self) {
        if self.state.fetch_sub(READER, Release) & !STARVING == READER | QUEUED {
            self.release_to_waiters(0);
        }
    }

    #[inline]
    fn release_exclusive(&self) {
        self.writer.clear();
        if self.state.compare_exchange(WRITER, 0, Release, Relaxed).is_err() {
            self.release_to_waiters(WRITER);
        }
    }

    #[cold]
    fn release_to_waiters(&self, share: usize) {
        self.admit(&mut self.queue.lock(), share);
    }

    /// Gives up the share `released`, and wakes as many from the front of the queue as can hold the lock together.
    fn admit(&self, queue: &mut QueueGuard<'_, usize, Request>, released: usize) {
        let mut holders = self.state.fetch_sub(released, AcqRel) - released;
        let hands_over = **queue > 0;
        if !hands_over && holders & HOLDERS == 0 {
            queue.notify_to_retry(self, 0, &self.fairness, |_, request, _| {
                holders |= request.share;
                false
            });
        }
        let choice = if hands_over { Choice::HandOver } else { Choice::Earliest };
        while let Some((_, request)) = queue.notify_runnable(self, 0, choice, |it| holders & rivals(it.share) == 0) {
            holders = with_share(holders, request.share);
            if hands_over {
                self.state.fetch_add(request.share, Relaxed);
                request.granted = true;
            }
        }
        let kept = if queue.has_waiters(0) { QUEUED } else { 0 } | if **queue > 0 { STARVING } else { 0 };
        self.state.fetch_and(HOLDERS | kept, Relaxed);
    }
}

// SAFETY: the queue is a field, and passing a wake on only notifies.
unsafe impl Contended<usize, Request> for RawRwLock {
    fn queue(&self) -> &WaitQueue<usize, Request> {
        &self.queue
    }

    unsafe fn pass_on(&self, queue: &mut QueueGuard<'_, usize, Request>, _: usize, request: &mut Request) {
        self.admit(queue, if std::mem::take(&mut request.granted) { request.share } else { 0 });
    }

    fn on_notify(starving: &mut usize, request: &Request) {
        *starving -= usize::from(request.starving);
    }
}

// SAFETY: a share is added only to a state without its rivals: by a compare-and-swap, or by `admit` while `STARVING`
// keeps everyone who lacks the queue's lock from adding one.
#[cfg(not(marline_loom))]
unsafe impl lock_api::RawRwLock for RawRwLock {
    const INIT: RawRwLock = RawRwLock::new();

    type GuardMarker = lock_api::GuardSend;

    #[inline]
    #[track_caller]
    fn lock_shared(&self) {
        self.acquire(READER, || None);
    }

    #[inline]
    fn try_lock_shared(&self) -> bool {
        self.try_acquire(READER, false)
    }

    #[inline]
    unsafe fn unlock_shared(&self) {
        self.release_shared();
    }

    #[inline]
    #[track_caller]
    fn lock_exclusive(&self) {
        self.acquire(WRITER, || None);
    }

    #[inline]
    fn try_lock_exclusive(&self) -> bool {
        self.try_acquire(WRITER, false)
    }

    #[inline]
    unsafe fn unlock_exclusive(&self) {
        self.release_exclusive();
    }

    fn is_locked(&self) -> bool {
        self.state.load(Relaxed) & HOLDERS != 0
    }

    fn is_locked_exclusive(&self) -> bool {
        self.state.load(Relaxed) & WRITER != 0
    }
}

// SAFETY: as above.
#[cfg(not(marline_loom))]
unsafe impl lock_api::RawRwLockTimed for RawRwLock {
    type Duration = Duration;
    type Instant = Instant;

    #[track_caller]
    fn try_lock_shared_for(&self, timeout: Duration) -> bool {
        self.acquire(READER, || deadline_after(timeout))
    }

    #[track_caller]
    fn try_lock_shared_until(&self, deadline: Instant) -> bool {
        self.acquire(READER, || Some(deadline))
    }

    #[track_caller]
    fn try_lock_exclusive_for(&self, timeout: Duration) -> bool {
        self.acquire(WRITER, || deadline_after(timeout))
    }

    #[track_caller]
    fn try_lock_exclusive_until(&self, deadline: Instant) -> bool {
        self.acquire(WRITER, || Some(deadline))
    }
}

impl_debug!([] RawRwLock, |lock| {
    readers: lock.state.load(Relaxed) / READER,
    writer: lock.state.load(Relaxed) & WRITER != 0
});
