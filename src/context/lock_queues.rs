//! How many items of a parallel loop are queued for each lock. `parallel::throttle` acts on the counts.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::{Id, SpinLock};

pub(crate) struct LockQueues<'a> {
    /// Those of the loop that this one runs in, whose item is held up just the same.
    outer: Option<&'a LockQueues<'a>>,
    lengths: SpinLock<BTreeMap<Id, usize>>,
    /// How many of the queues are long. It is written under the lock.
    long_queues: AtomicUsize,
}

impl<'a> LockQueues<'a> {
    /// A queue of this length keeps its lock busy, so a longer one would only hold more memory.
    pub(crate) const LONG: usize = 32;

    #[inline]
    pub(crate) fn inside(outer: Option<&'a LockQueues<'a>>) -> LockQueues<'a> {
        LockQueues { outer, lengths: SpinLock::new(BTreeMap::new()), long_queues: AtomicUsize::new(0) }
    }

    /// These, and those of each loop further out.
    pub(crate) fn outwards(&self) -> impl Iterator<Item = &LockQueues<'a>> {
        std::iter::successors(Some(self), |queues| queues.outer)
    }

    /// Counts an item that joins the queue for `lock`, or with -1 one that leaves it.
    #[cold]
    pub(crate) fn add(&self, lock: Id, change: isize) {
        for queues in self.outwards() {
            let mut lengths = queues.lengths.lock();
            let before = lengths.remove(&lock).unwrap_or(0);
            let after = before.wrapping_add_signed(change);
            if after > 0 {
                lengths.insert(lock, after);
            }
            let long = queues.long_queues.load(Relaxed) + usize::from(after >= Self::LONG);
            queues.long_queues.store(long - usize::from(before >= Self::LONG), Relaxed);
        }
    }

    #[inline]
    pub(crate) fn has_long_queue(&self) -> bool {
        self.long_queues.load(Relaxed) > 0
    }

    pub(crate) fn longest(&self) -> usize {
        self.lengths.lock().values().copied().max().unwrap_or(0)
    }
}
