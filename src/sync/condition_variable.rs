//! The public face of a queue of waiters.
#![allow(unsafe_code)]

use std::time::Duration;

use super::MutexGuard;
use super::mutex::Hold;
use crate::base::impl_debug;
use crate::shim::atomic::AtomicBool;
use crate::shim::atomic::Ordering::Relaxed;
use crate::shim::const_fn;
use crate::wait::{Choice, Contended, Miss, QueueGuard, Reason, Wait, WaitQueue};

/// Waits for a change to the value in a [`Mutex`](super::Mutex).
///
/// Every wait is a cancellation point, and holds the lock again however it ends. None wakes without a notification,
/// but another task may take the lock first and change the value back, so test the condition again.
///
/// ```
/// use marline::sync::{ConditionVariable, Mutex};
///
/// let (jobs, arrived) = (Mutex::new(Vec::new()), ConditionVariable::new());
/// marline::scope(|s| {
///     s.spawn(|| {
///         jobs.lock().push(7);
///         arrived.notify_one();
///     });
///     let mut jobs = jobs.lock();
///     arrived.wait_while(&mut jobs, |jobs| jobs.is_empty());
///     assert_eq!(jobs.pop(), Some(7));
/// });
/// ```
#[derive(Default)]
pub struct ConditionVariable {
    waiters: WaitQueue<()>,
    /// Written under the queue's lock. A waiter sets it before it releases its mutex, so the next holder sees it.
    may_have_waiters: AtomicBool,
}

/// Another name for [`ConditionVariable`].
pub type Condvar = ConditionVariable;

impl ConditionVariable {
    const_fn! {
        /// A condition variable with no waiters.
        pub fn new() -> ConditionVariable {
            ConditionVariable { waiters: WaitQueue::new(()), may_have_waiters: AtomicBool::new(false) }
        }
    }

    /// Wakes the earliest waiter, if there is one. If an [`isolate`](crate::task::isolate) keeps that task from
    /// running, the next is woken too. Never waits.
    #[inline]
    pub fn notify_one(&self) {
        if self.may_have_waiters.load(Relaxed) {
            self.notify(|waiters| _ = waiters.notify_runnable(self, 0, Choice::HandOver, |()| true));
        }
    }

    /// Wakes all who are waiting now. Never waits.
    #[inline]
    pub fn notify_all(&self) {
        if self.may_have_waiters.load(Relaxed) {
            self.notify(|waiters| waiters.notify_all());
        }
    }

    #[inline(never)]
    fn notify(&self, wake: impl FnOnce(&mut QueueGuard<'_, ()>)) {
        let mut waiters = self.waiters.lock();
        wake(&mut waiters);
        self.may_have_waiters.store(waiters.has_waiters(0), Relaxed);
    }

    /// Releases the mutex for the wait, and holds it again when this returns.
    #[track_caller]
    pub(crate) fn wait_on(&self, mutex: &Hold<'_>, wait: &Wait) -> Result<(), Miss> {
        let waiters = self.waiters.lock();
        self.may_have_waiters.store(true, Relaxed);
        // SAFETY: releasing a mutex only notifies.
        let result = unsafe { waiters.wait_releasing(|| mutex.release(false), 0, (wait, None), ()) }
            .map_err(|missed| missed.why);
        mutex.retake();
        result
    }
}

// SAFETY: the queue is a field, and passing a wake on only notifies.
unsafe impl Contended<()> for ConditionVariable {
    fn queue(&self) -> &WaitQueue<()> {
        &self.waiters
    }

    unsafe fn pass_on(&self, waiters: &mut QueueGuard<'_, ()>, _: usize, (): &mut ()) {
        waiters.notify_runnable(self, 0, Choice::HandOver, |()| true);
    }
}

#[cfg(not(marline_loom))]
impl ConditionVariable {
    /// Unlocks, waits for a notification, and locks again.
    #[track_caller]
    pub fn wait<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>) {
        _ = self.wait_timeout(guard, Duration::MAX);
    }

    /// As [`wait`](Self::wait), but gives `false` if `timeout` passes first.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn wait_timeout<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>, timeout: Duration) -> bool {
        self.wait_for(guard, &Wait::begin(Reason::ConditionVariable).timeout(timeout))
    }

    /// Waits until `condition` is false of the value.
    #[track_caller]
    pub fn wait_while<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>, condition: impl FnMut(&mut T) -> bool) {
        _ = self.wait_while_timeout(guard, Duration::MAX, condition);
    }

    /// As [`wait_while`](Self::wait_while), but gives `false` if `condition` still holds after `timeout`.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn wait_while_timeout<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        timeout: Duration,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> bool {
        let wait = Wait::begin(Reason::ConditionVariable).timeout(timeout);
        while condition(guard) {
            if !self.wait_for(guard, &wait) {
                return !condition(guard);
            }
        }
        true
    }

    #[track_caller]
    fn wait_for<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>, wait: &Wait) -> bool {
        // SAFETY: the guard is borrowed for as long as the lock is released, and nothing unwinds in that time.
        let mutex = unsafe { MutexGuard::mutex(guard).raw().assume_held() };
        self.wait_on(&mutex, wait).map_err(Miss::unwind_if_cancelled).is_ok()
    }
}

impl_debug!([] ConditionVariable, |_| {} ..);
