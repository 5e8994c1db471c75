//! Items that are lent out and used again.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::{Permit, Semaphore};
use crate::base::{SpinLock, impl_debug};
use crate::wait::{Reason, Wait};

/// Lends out items that are costly to make, such as buffers or connections.
///
/// An item is made when a borrower finds none idle, by that borrower, so `make` may wait. If it panics or is cancelled,
/// the pool loses nothing. Borrowers that must wait are served in order.
///
/// ```
/// use marline::sync::Pool;
///
/// let buffers = Pool::bounded(2, || Vec::<u8>::with_capacity(4096));
/// marline::scope(|s| {
///     for _ in 0..10 {
///         s.spawn(|| {
///             let mut buffer = buffers.borrow();
///             buffer.clear();
///             buffer.extend(b"request");
///         });
///     }
/// });
/// assert_eq!(*buffers.borrow(), b"request");
/// ```
pub struct Pool<T> {
    /// A permit for each loan that may be out.
    loans: Semaphore,
    idle: SpinLock<Vec<T>>,
    make: Box<dyn Fn() -> T + Send + Sync>,
}

/// An item of a [`Pool`]. When this is dropped, by a panic or a cancellation too, the item goes back as it is.
#[must_use = "dropping a loan gives its item back"]
pub struct Loan<'a, T> {
    /// `None` only while the loan ends.
    item: Option<T>,
    pool: &'a Pool<T>,
    /// Released after the item has gone back or been dropped, so there are never more items than the bound.
    _permit: Permit<'a>,
}

impl<T> Pool<T> {
    /// A pool of at most `n` items.
    ///
    /// # Panics
    /// If `n` is zero.
    #[track_caller]
    pub fn bounded(n: usize, make: impl Fn() -> T + Send + Sync + 'static) -> Pool<T> {
        assert!(n > 0, "a Pool bounded at 0 items could never lend one");
        Pool { loans: Semaphore::new(n), idle: SpinLock::default(), make: Box::new(make) }
    }

    /// A pool that makes another item whenever all are lent.
    pub fn unbounded(make: impl Fn() -> T + Send + Sync + 'static) -> Pool<T> {
        Pool::bounded(usize::MAX, make)
    }

    /// Lends an item, waiting while all are lent. A cancellation point.
    #[track_caller]
    pub fn borrow(&self) -> Loan<'_, T> {
        self.borrow_timeout(Duration::MAX).expect("a wait with no deadline does not time out")
    }

    /// As [`borrow`](Self::borrow), but gives `None` if `timeout` passes first. The timeout does not cover `make`.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn borrow_timeout(&self, timeout: Duration) -> Option<Loan<'_, T>> {
        self.loans.wait_for(1, &Wait::begin_sharing(Reason::Pool, timeout)).map(|permit| self.lend(permit))
    }

    /// Lends an item unless all are lent. It waits only if `make` does.
    pub fn try_borrow(&self) -> Option<Loan<'_, T>> {
        self.loans.try_acquire().map(|permit| self.lend(permit))
    }

    fn lend<'a>(&'a self, permit: Permit<'a>) -> Loan<'a, T> {
        let idle = self.idle.lock().pop();
        Loan { item: Some(idle.unwrap_or_else(&self.make)), pool: self, _permit: permit }
    }
}

impl<T> Loan<'_, T> {
    /// Drops the item instead of giving it back. The pool makes another when one is needed.
    pub fn discard(mut self) {
        drop(self.item.take());
    }
}

impl<T> Deref for Loan<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.item.as_ref().expect("a loan has its item until it ends")
    }
}

impl<T> DerefMut for Loan<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.item.as_mut().expect("a loan has its item until it ends")
    }
}

impl<T> Drop for Loan<'_, T> {
    fn drop(&mut self) {
        self.pool.idle.lock().extend(self.item.take());
    }
}

// The inner block unlocks before the count is written.
impl_debug!([T] Pool<T>, |pool| { idle: { pool.idle.lock().len() } } ..);

impl<T: fmt::Debug> fmt::Debug for Loan<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Loan").field(&**self).finish()
    }
}
