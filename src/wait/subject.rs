//! Whom a wait is waiting for, where that is known. Only dumps use it, to find cycles of waits.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::Id;
use crate::context;

#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Unknown,
    Lock(&'a LockHolder),
    /// A task, or the latch of a scope or `join`.
    Work(Id),
}

/// The record of the task that has a lock to itself.
pub(crate) struct LockHolder(AtomicUsize);

impl LockHolder {
    pub(crate) const fn new() -> LockHolder {
        LockHolder(AtomicUsize::new(0))
    }

    /// For whoever has just taken the lock.
    pub(crate) fn set(&self) {
        self.0.store(Id::to_word(context::with_current(|region| region.env().record)), Relaxed);
    }

    /// For whoever is about to release it.
    pub(crate) fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    pub(crate) fn get(&self) -> Option<Id> {
        Id::from_word(self.0.load(Relaxed))
    }
}
