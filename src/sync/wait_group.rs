//! A count of unfinished work.

use std::time::Duration;

use crate::base::impl_debug;
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::shim::const_fn;
use crate::wait::{Reason, Wait, WaitQueue};

/// A count of unfinished work, whose waiters go on when it reaches zero. It can be used again.
///
/// ```
/// use std::sync::Arc;
/// use marline::sync::WaitGroup;
///
/// let pending = Arc::new(WaitGroup::new(3));
/// for _ in 0..3 {
///     let pending = Arc::clone(&pending);
///     marline::spawn(move || pending.done());
/// }
/// pending.wait();
/// ```
#[derive(Default)]
pub struct WaitGroup {
    /// Falls to zero only under the lock of `waiters`, so a round's end releases that round's waiters and no others.
    count: AtomicUsize,
    waiters: WaitQueue<()>,
}

/// One unit of a [`WaitGroup`]'s count, which is done when this is dropped.
#[derive(Debug)]
#[must_use = "dropping the guard counts its work as done"]
pub struct WaitGroupGuard<'a>(&'a WaitGroup);

impl WaitGroup {
    const_fn! {
        /// A group with `count` units of work.
        pub fn new(count: usize) -> WaitGroup {
            WaitGroup { count: AtomicUsize::new(count), waiters: WaitQueue::new(()) }
        }
    }

    /// Adds `n` units of work. Never waits.
    ///
    /// # Panics
    /// If the count would pass `usize::MAX`. It is left as it was.
    #[inline]
    #[track_caller]
    pub fn add(&self, n: usize) {
        let added = self.count.fetch_update(Relaxed, Relaxed, |count| count.checked_add(n));
        assert!(added.is_ok(), "a WaitGroup's count would overflow the limit of usize::MAX");
    }

    /// Counts one unit as done. Never waits.
    ///
    /// # Panics
    /// If the count is already zero.
    #[inline]
    #[track_caller]
    pub fn done(&self) {
        let leaves_more = self.count.fetch_update(AcqRel, Relaxed, |count| (count > 1).then(|| count - 1)).is_ok();
        assert!(leaves_more || self.finish_last(), "`WaitGroup::done` was called too often: the count is already zero");
    }

    fn finish_last(&self) -> bool {
        let mut waiters = self.waiters.lock();
        let before = self.count.fetch_update(AcqRel, Relaxed, |count| count.checked_sub(1));
        if before == Ok(1) {
            waiters.notify_all();
        }
        before.is_ok()
    }

    /// Adds one unit, which is done when the guard is dropped, by a panic or a cancellation too. Never waits.
    ///
    /// # Panics
    /// If the count would pass `usize::MAX`.
    #[track_caller]
    pub fn guard(&self) -> WaitGroupGuard<'_> {
        self.add(1);
        WaitGroupGuard(self)
    }

    /// Whether the count is zero. Never waits.
    pub fn try_wait(&self) -> bool {
        self.count.load(Acquire) == 0
    }

    /// Waits until the count is zero. A cancellation point.
    #[track_caller]
    pub fn wait(&self) {
        _ = self.wait_timeout(Duration::MAX);
    }

    /// Waits until the count is zero, and gives `false` if `timeout` passes first. A cancellation point.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        let wait = Wait::begin_sharing(Reason::WaitGroup, timeout);
        let waiters = self.waiters.lock();
        self.try_wait() || waiters.wait(&wait)
    }
}

impl Drop for WaitGroupGuard<'_> {
    fn drop(&mut self) {
        self.0.done();
    }
}

impl_debug!([] WaitGroup, |group| { count: group.count.load(Relaxed) });
