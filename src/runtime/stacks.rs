//! The supply of stacks to workers, and what happens when it runs out.
//!
//! A worker reserves a stack before it takes a job. Without one it starts nothing, and goes on with its ready fibers
//! and timers. If the whole scheduler then stands still, the process aborts rather than hang in silence. If a timer or
//! a running task might yet free a stack, it only warns.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::base::{fatal, tuning::IN_USE_PER_FETCHED, tuning::STALL};
use crate::fiber::{Stack, StackCache, StackPool, StackSize};

/// The stacks of one scheduler.
pub(super) struct StackSupply {
    /// The second is for threads of low priority, which may be preempted for long while they hold its lock.
    pub(super) pools: [Arc<StackPool>; 2],
    /// That of a task which asks for none.
    pub(super) size: StackSize,
    pub(super) limit: Option<usize>,
    /// Counted only when there is a limit.
    reserved: CachePadded<AtomicUsize>,
    /// The user has been told that the stacks have run out.
    pub(super) has_warned: AtomicBool,
}

impl StackSupply {
    pub(super) fn new(size: StackSize, limit: Option<usize>) -> Arc<StackSupply> {
        let (pools, (reserved, has_warned)) = ([(); 2].map(|()| Arc::new(StackPool::new(None))), Default::default());
        Arc::new(StackSupply { pools, size, limit, reserved, has_warned })
    }

    /// Gives back some of the memory that has gone unused, and says how soon to call again.
    pub(super) fn trim(&self, now: Instant) -> Option<Duration> {
        Some(self.pools.iter().filter_map(|pool| pool.trim(now)).min()? - now)
    }
}

/// For a worker that has jobs and no stack: whether nothing runs or is going to wake, and a count that changes if
/// anything comes of what is going on.
type Shortage = (bool, u64);

/// One worker's access to a [`StackSupply`].
pub(super) struct WorkerStacks {
    supply: Arc<StackSupply>,
    pub(super) cache: StackCache<Arc<StackPool>>,
    in_use: Cell<usize>,
    /// Why the system last gave no stack. It is not asked again until the next [`WorkerStacks::diagnose`].
    refusal: RefCell<Option<io::Error>>,
    shortage_since: Cell<Option<(Shortage, Instant)>>,
}

impl WorkerStacks {
    pub(super) fn new(supply: Arc<StackSupply>, is_low: bool) -> WorkerStacks {
        let cache = StackCache::new(Arc::clone(&supply.pools[usize::from(is_low)]));
        let (in_use, refusal, shortage_since) = Default::default();
        WorkerStacks { supply, cache, in_use, refusal, shortage_since }
    }

    /// Calls `find` if there is a stack for what it finds. The stack is then reserved, and the caller must `take` it.
    #[inline(always)]
    pub(super) fn reserve_for<T>(&self, find: impl FnOnce() -> Option<T>) -> Option<T> {
        let supply = &*self.supply;
        let reserve = |limit| supply.reserved.fetch_update(Relaxed, Relaxed, |n| (n < limit).then_some(n + 1)).is_ok();
        if (self.cache.is_empty() && !self.refill()) || !supply.limit.is_none_or(reserve) {
            return None;
        }
        let found = find();
        if found.is_none() {
            self.unreserve();
        }
        found
    }

    fn unreserve(&self) {
        if self.supply.limit.is_some() {
            self.supply.reserved.fetch_sub(1, Relaxed);
        }
    }

    /// Whether a reservation would succeed now.
    pub(super) fn is_available(&self) -> bool {
        let is_below = |limit| self.supply.reserved.load(Relaxed) < limit;
        (!self.cache.is_empty() || self.refill()) && self.supply.limit.is_none_or(is_below)
    }

    #[cold]
    fn refill(&self) -> bool {
        if self.refusal.borrow().is_none() {
            self.refusal.replace(self.cache.refill(self.supply.size, self.in_use.get() / IN_USE_PER_FETCHED).err());
        }
        !self.cache.is_empty()
    }

    /// The stack that has been reserved. With none the process aborts, since the caller is in the midst of a switch.
    #[inline]
    pub(super) fn take(&self) -> Stack {
        self.in_use.update(|count| count + 1);
        self.cache.take(self.supply.size).unwrap_or_else(|_| fatal(format_args!("a job has no stack reserved for it")))
    }

    /// # Safety
    /// As for [`StackCache::put`].
    #[inline]
    pub(super) unsafe fn put(&self, stack: Stack) {
        self.in_use.update(|count| count - 1);
        // SAFETY: the caller's promise is the cache's.
        unsafe { self.cache.put(stack) };
        self.unreserve();
    }

    /// Names the cause of a `shortage` that has stayed the same for too long, and a remedy.
    pub(super) fn diagnose(&self, now: Instant, shortage: Option<Shortage>) -> Option<String> {
        let (refusal, before) = (self.refusal.take(), self.shortage_since.take());
        let (shortage, since) = before.filter(|&(it, _)| Some(it) == shortage).unwrap_or((shortage?, now));
        self.shortage_since.set(Some((shortage, since)));
        let cause = match refusal {
            _ if now - since < STALL => return None,
            None => format!("the limit of max_stacks({}) is reached; raise it", self.supply.limit?),
            Some(error) => format!(
                "the system gives no more ({error}); raise its limit (address space, vm.max_map_count), lower stack_size"
            ),
        };
        let what = if shortage.0 { "nothing has run" } else { "no task has ended" };
        Some(format!("{what} for {} s: {cause}, or let fewer tasks wait at once", STALL.as_secs()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limited_to(stacks: usize) -> WorkerStacks {
        WorkerStacks::new(StackSupply::new(StackSize::default(), Some(stacks)), false)
    }

    #[test]
    fn a_reservation_counts_against_the_limit_only_if_a_job_is_found() {
        let stacks = limited_to(1);
        assert_eq!(stacks.reserve_for(|| None::<u8>), None);
        assert_eq!(stacks.reserve_for(|| Some(1)), Some(1));
        assert_eq!(stacks.reserve_for(|| Some(2)), None);
        // SAFETY: nothing has run on the stack.
        unsafe { stacks.put(stacks.take()) };
        assert!(stacks.is_available());
    }

    #[test]
    fn a_shortage_is_diagnosed_only_if_nothing_happens_throughout() {
        let (stacks, start) = (limited_to(1), Instant::now());
        let after = |stalls, shortage| stacks.diagnose(start + STALL * stalls, shortage).unwrap_or_default();
        let (still, passing) = (|events| Some((true, events)), (false, 8));
        assert_eq!([after(0, still(7)), after(1, still(8))], ["", ""]);
        assert!(after(2, still(8)).starts_with("nothing has run for 10 s: the limit of max_stacks(1)"));
        assert_eq!([after(3, Some(passing)), after(4, None), after(5, Some(passing))], ["", "", ""]);
        assert!(after(6, Some(passing)).starts_with("no task has ended for 10 s"));
    }
}
