//! A count of permits, handed out in the order in which they were asked for.

#![allow(unsafe_code)]

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use crate::base::impl_debug;
use crate::shim::const_fn;
use crate::wait::{Choice, Contended, QueueGuard, Reason, Wait, WaitQueue};

/// Limits how many tasks do something at once.
///
/// Waiters are served in order, so a request for many permits is not starved by small ones, and holds them up until it
/// is served, cancelled or timed out. A task that an [`isolate`](crate::task::isolate) has shut out of its thread loses
/// its place. A request for more permits than exist waits for
/// [`add_permits`](Self::add_permits).
///
/// ```
/// use marline::sync::Semaphore;
///
/// let open_files = Semaphore::new(4);
/// marline::scope(|s| {
///     for _ in 0..100 {
///         s.spawn(|| {
///             let _permit = open_files.acquire();
///             marline::yield_now();
///         });
///     }
/// });
/// assert_eq!(open_files.available_permits(), 4);
/// ```
pub struct Semaphore {
    permits: WaitQueue<Permits, Request>,
}

struct Request {
    count: usize,
    /// A waiter that is woken without its permits tries again.
    is_granted: bool,
}

type Locked<'a> = QueueGuard<'a, Permits, Request>;

struct Permits {
    free: usize,
    /// Counts the lent ones too, so that giving one back cannot overflow.
    total: usize,
}

/// Permits of a [`Semaphore`], which go back when this is dropped.
#[derive(Debug)]
#[must_use = "dropping a permit gives it back"]
pub struct Permit<'a> {
    semaphore: &'a Semaphore,
    count: usize,
}

/// A [`Permit`] that keeps its semaphore alive, and so can move into a task from `spawn`.
#[derive(Debug)]
#[must_use = "dropping a permit gives it back"]
pub struct OwnedPermit(Arc<Semaphore>);

impl Semaphore {
    const_fn! {
        /// A semaphore with this many permits.
        pub fn new(permits: usize) -> Semaphore {
            Semaphore { permits: WaitQueue::new(Permits { free: permits, total: permits }) }
        }
    }

    /// How many permits nobody holds.
    pub fn available_permits(&self) -> usize {
        self.permits.lock().free
    }

    /// Adds `n` permits for good. Never waits.
    ///
    /// # Panics
    /// If there would be more than `usize::MAX`, held ones included. None is added.
    #[track_caller]
    pub fn add_permits(&self, n: usize) {
        let mut permits = self.permits.lock();
        let Some(total) = permits.total.checked_add(n) else {
            drop(permits);
            panic!("a Semaphore's count of permits would overflow the limit of usize::MAX");
        };
        permits.total = total;
        self.hand_out(&mut permits, n);
    }

    /// Waits for a permit. A cancellation point.
    #[track_caller]
    pub fn acquire(&self) -> Permit<'_> {
        self.acquire_many(1)
    }

    /// Waits for `n` permits, and takes them all at once. A cancellation point.
    #[track_caller]
    pub fn acquire_many(&self, n: usize) -> Permit<'_> {
        self.acquire_many_timeout(n, Duration::MAX).expect("a wait with no deadline does not time out")
    }

    /// As [`acquire`](Self::acquire), for a permit that borrows nothing.
    #[track_caller]
    pub fn acquire_owned(self: &Arc<Self>) -> OwnedPermit {
        self.own(self.acquire())
    }

    /// As [`acquire`](Self::acquire), but gives `None` if `timeout` passes first.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn acquire_timeout(&self, timeout: Duration) -> Option<Permit<'_>> {
        self.acquire_many_timeout(1, timeout)
    }

    /// As [`acquire_many`](Self::acquire_many), but gives `None` if `timeout` passes first.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn acquire_many_timeout(&self, n: usize, timeout: Duration) -> Option<Permit<'_>> {
        self.wait_for(n, &Wait::begin_sharing(Reason::Semaphore, timeout))
    }

    /// As [`acquire_owned`](Self::acquire_owned), but gives `None` if `timeout` passes first.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn acquire_owned_timeout(self: &Arc<Self>, timeout: Duration) -> Option<OwnedPermit> {
        self.acquire_timeout(timeout).map(|permit| self.own(permit))
    }

    /// Takes a permit if one is free and nobody is waiting. Never waits.
    pub fn try_acquire(&self) -> Option<Permit<'_>> {
        self.try_acquire_many(1)
    }

    /// Takes `n` permits if they are free and nobody is waiting. Never waits.
    pub fn try_acquire_many(&self, n: usize) -> Option<Permit<'_>> {
        take(&mut self.permits.lock(), n).then(|| Permit { semaphore: self, count: n })
    }

    /// As [`try_acquire`](Self::try_acquire), for a permit that borrows nothing.
    pub fn try_acquire_owned(self: &Arc<Self>) -> Option<OwnedPermit> {
        self.try_acquire().map(|permit| self.own(permit))
    }

    #[inline]
    pub(super) fn wait_for(&self, count: usize, wait: &Wait) -> Option<Permit<'_>> {
        let mut permits = self.permits.lock();
        while !take(&mut permits, count) {
            // The waiters ahead of this one may have been held up by one that has been shut out since.
            self.hand_out(&mut permits, 0);
            if take(&mut permits, count) {
                break;
            }
            match permits.wait_in(0, wait, Request { count, is_granted: false }) {
                Ok(Request { is_granted: true, .. }) => break,
                Ok(_) => permits = self.permits.lock(),
                Err(mut missed) => {
                    self.hand_out(&mut missed.locked, 0);
                    missed.unwind_if_cancelled();
                    return None;
                }
            }
            // This waiter has had its turn in the queue, so it does not wait behind those who are there now.
            if count <= permits.free {
                permits.free -= count;
                self.hand_out(&mut permits, 0);
                break;
            }
        }
        Some(Permit { semaphore: self, count })
    }

    /// Frees `freed` permits, and serves the queue for as long as its first waiter that can run can be served.
    #[inline]
    fn hand_out(&self, permits: &mut Locked<'_>, freed: usize) {
        permits.free += freed;
        while let free @ 1.. = permits.free
            && let Some((permits, request)) = permits.notify_runnable(self, 0, Choice::HandOver, |it| it.count <= free)
        {
            permits.free -= request.count;
            request.is_granted = true;
        }
    }

    fn own(self: &Arc<Self>, permit: Permit<'_>) -> OwnedPermit {
        mem::forget(permit);
        OwnedPermit(Arc::clone(self))
    }
}

// SAFETY: the queue is a field, and passing a wake on only notifies.
unsafe impl Contended<Permits, Request> for Semaphore {
    fn queue(&self) -> &WaitQueue<Permits, Request> {
        &self.permits
    }

    unsafe fn pass_on(&self, permits: &mut Locked<'_>, _: usize, request: &mut Request) {
        self.hand_out(permits, if mem::take(&mut request.is_granted) { request.count } else { 0 });
    }
}

#[inline]
fn take(permits: &mut Locked<'_>, count: usize) -> bool {
    let may_take = count <= permits.free && (count == 0 || !permits.has_runnable_waiter(0));
    if may_take {
        permits.free -= count;
    }
    may_take
}

impl Permit<'_> {
    /// Takes these permits out of the semaphore for good.
    pub fn forget(self) {
        self.semaphore.permits.lock().total -= self.count;
        mem::forget(self);
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.semaphore.hand_out(&mut self.semaphore.permits.lock(), self.count);
    }
}

impl Drop for OwnedPermit {
    fn drop(&mut self) {
        self.0.hand_out(&mut self.0.permits.lock(), 1);
    }
}

impl_debug!([] Semaphore, |semaphore| { available_permits: semaphore.available_permits() });
