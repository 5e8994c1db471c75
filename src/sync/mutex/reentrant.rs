//! The lock of a monitor. It releases its mutex only for the strand that it has recorded as the owner.

use std::cell::Cell;
use std::marker::PhantomData;
use std::time::Duration;

use super::{Hold, RawMutex};
use crate::context::strand;
use crate::shim::atomic::Ordering::Relaxed;
use crate::shim::atomic::{AtomicU64, AtomicUsize};
use crate::wait::Deadline;

/// No strand has this serial number.
const NOBODY: u64 = 0;

/// `owner` and `depth` are written only by the holder of `mutex`.
pub(crate) struct Reentrant {
    pub(crate) mutex: RawMutex,
    owner: AtomicU64,
    depth: AtomicUsize,
}

/// One level of a [`Monitor`](crate::sync::Monitor)'s lock, released when this is dropped.
///
/// It belongs to the task that took it. If it outlasts that task, the lock stays taken until it is dropped.
#[must_use = "dropping the guard releases the lock"]
pub struct MonitorGuard<'a> {
    lock: &'a Reentrant,
    owner: u64,
    _not_send: PhantomData<*const ()>,
}

impl Reentrant {
    pub(crate) const fn new() -> Reentrant {
        Reentrant { mutex: RawMutex::new(), owner: AtomicU64::new(NOBODY), depth: AtomicUsize::new(0) }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn lock_timeout(&self, timeout: Duration) -> Option<MonitorGuard<'_>> {
        let strand = strand::serial();
        let is_held = self.levels_of(strand) > 0 || self.mutex.acquire(|| Deadline::after(timeout));
        is_held.then(|| self.deepen(strand))
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<MonitorGuard<'_>> {
        let strand = strand::serial();
        (self.levels_of(strand) > 0 || self.mutex.try_acquire()).then(|| self.deepen(strand))
    }

    #[inline]
    pub(crate) fn caller(&self) -> Caller<'_> {
        // Only a holder needs to know who it is, and the first time that takes an allocation.
        Caller { lock: self, strand: if self.depth.load(Relaxed) == 0 { NOBODY } else { strand::serial() } }
    }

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

/// The running strand, as one that may own the lock.
pub(crate) struct Caller<'a> {
    lock: &'a Reentrant,
    strand: u64,
}

impl Caller<'_> {
    /// Runs `wait`. If the strand owns the lock, `wait` gets the mutex to release, and every level is then taken again.
    #[inline]
    #[track_caller]
    pub(crate) fn give_up_for<R>(&self, wait: impl FnOnce(Option<&Hold<'_>>) -> R) -> R {
        let levels = if self.strand == NOBODY { 0 } else { self.lock.levels_of(self.strand) };
        let hold = (levels > 0).then(|| Hold(&self.lock.mutex, Cell::new(true)));
        if hold.is_some() {
            self.lock.assign(NOBODY, 0);
        }
        let result = wait(hold.as_ref());
        if let Some(hold) = hold {
            hold.retake();
            self.lock.assign(self.strand, levels);
        }
        result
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
