//! The supply of stacks to workers, and what happens when it runs out.
//!
//! A worker reserves a stack before it takes a job. Without one it starts nothing, and goes on with its ready fibers
//! and timers. If the whole scheduler then stands still, the process aborts rather than hang in silence. If a timer or
//! a running task might yet free a stack, it only warns.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::chunks;
use crate::base::UpdateIf;
use crate::base::tuning::{IN_USE_PER_FETCHED, STACKS_KEPT_ASLEEP, STALL};
use crate::fiber::{Stack, StackCache, StackPool, StackSize};
use crate::runtime::counters::Counters;

/// The stacks of one scheduler.
pub(in crate::runtime) struct StackSupply {
    /// The second is for threads of low priority, which may be preempted for long while they hold its lock.
    pools: [Arc<StackPool>; 2],
    size: StackSize,
    limit: Option<usize>,
    /// Counted only when there is a limit.
    reserved: CachePadded<AtomicUsize>,
    /// The user has been told that the stacks have run out.
    has_warned: AtomicBool,
}

impl StackSupply {
    pub(in crate::runtime) fn new(size: StackSize, limit: Option<usize>) -> StackSupply {
        let (reserved, has_warned) = Default::default();
        StackSupply { pools: [(); 2].map(|()| Arc::new(StackPool::new(None))), size, limit, reserved, has_warned }
    }

    /// The stack size of a task that asks for none.
    #[inline(always)]
    pub(in crate::runtime) fn size(&self) -> StackSize {
        self.size
    }

    pub(in crate::runtime) fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    /// Whether any free stacks or task chunks are holding memory.
    pub(in crate::runtime) fn has_unused_memory(&self) -> bool {
        self.pools.iter().any(|pool| pool.warm() != 0) || chunks::has_excess()
    }

    /// Gives back some of the memory that has gone unused, and says how soon to call again.
    pub(in crate::runtime) fn trim(&self, now: Instant) -> Option<Duration> {
        Some(self.pools.iter().filter_map(|pool| pool.trim(now)).chain(chunks::trim(now)).min()? - now)
    }

    /// Gives back all unused memory, at the shutdown.
    pub(in crate::runtime) fn release_all(&self) {
        self.pools.iter().for_each(|pool| pool.shrink_to(0));
        chunks::shrink();
    }
}

/// One worker's access to a [`StackSupply`].
pub(in crate::runtime) struct WorkerStacks {
    supply: Arc<StackSupply>,
    counters: Arc<Counters>,
    cache: StackCache<Arc<StackPool>>,
    /// Why the system last gave no stack. It is not asked again until this has been cleared.
    refusal: RefCell<Option<io::Error>>,
    /// For how long nothing at all has happened in the scheduler.
    standstill: Stopwatch,
    /// For how long no task has ended, while this worker has had jobs and no stack.
    shortage: Stopwatch,
}

/// Since when a count has had its present value.
#[derive(Default)]
struct Stopwatch(Cell<Option<(Instant, u64)>>);

impl Stopwatch {
    /// Whether `count` has been the same for the whole of the limit. `None` resets the watch.
    fn has_run_out(&self, now: Instant, count: Option<u64>) -> bool {
        let since = self.0.get().filter(|&(_, then)| Some(then) == count).map_or(now, |(since, _)| since);
        self.0.set(count.map(|count| (since, count)));
        now - since >= STALL
    }
}

impl WorkerStacks {
    pub(in crate::runtime) fn new(supply: Arc<StackSupply>, counters: Arc<Counters>, is_low: bool) -> WorkerStacks {
        let cache = StackCache::new(Arc::clone(&supply.pools[usize::from(is_low)]));
        WorkerStacks {
            supply,
            counters,
            cache,
            refusal: RefCell::default(),
            standstill: Stopwatch::default(),
            shortage: Stopwatch::default(),
        }
    }

    pub(in crate::runtime) fn pool(&self) -> &StackPool {
        self.cache.pool()
    }

    /// Calls `find` if there is a stack for what it finds. The stack is then reserved, and the caller must `take` it.
    #[inline(always)]
    pub(in crate::runtime) fn reserve_for<T>(&self, find: impl FnOnce() -> Option<T>) -> Option<T> {
        let reserve =
            |limit| self.supply.reserved.update_if(Relaxed, Relaxed, |n| (n < limit).then_some(n + 1)).is_ok();
        if !self.has_cached() || !self.supply.limit.is_none_or(reserve) {
            return None;
        }
        let found = find();
        if found.is_none() {
            self.unreserve();
        }
        found
    }

    #[inline]
    pub(in crate::runtime) fn unreserve(&self) {
        if self.supply.is_limited() {
            self.supply.reserved.fetch_sub(1, Relaxed);
        }
    }

    /// Whether a reservation would succeed now.
    pub(in crate::runtime) fn is_available(&self) -> bool {
        self.has_cached() && self.supply.limit.is_none_or(|limit| self.supply.reserved.load(Relaxed) < limit)
    }

    #[inline(always)]
    fn has_cached(&self) -> bool {
        !self.cache.is_empty() || self.refill()
    }

    #[cold]
    fn refill(&self) -> bool {
        let mut refusal = self.refusal.borrow_mut();
        if refusal.is_none() {
            *refusal =
                self.cache.refill(self.supply.size, self.counters.fibers.get() as usize / IN_USE_PER_FETCHED).err();
        }
        !self.cache.is_empty()
    }

    /// Lets the next reservation ask the system again.
    pub(in crate::runtime) fn forget_refusal(&self) {
        self.refusal.take();
    }

    /// The stack that has been reserved.
    #[inline]
    pub(in crate::runtime) fn take(&self) -> Stack {
        self.cache.take(self.supply.size).expect("a stack was reserved")
    }

    /// # Safety
    /// As for [`StackCache::put`].
    #[inline]
    pub(in crate::runtime) unsafe fn put(&self, stack: Stack) {
        // SAFETY: the caller's promise is the cache's.
        unsafe { self.cache.put(stack) };
        self.unreserve();
    }

    /// Gives most of the cache to the pool, where other workers can use it or it can be trimmed.
    pub(in crate::runtime) fn share_before_sleep(&self) {
        self.cache.shrink_to(STACKS_KEPT_ASLEEP);
    }

    /// For an idle worker that can get no stack. `events` counts all that has happened in the scheduler, or is `None`
    /// if it is not standing still. Once it has for too long, this names the cause and a remedy.
    pub(in crate::runtime) fn diagnose_standstill(&self, now: Instant, events: Option<u64>) -> Option<String> {
        let cause = self.standstill.has_run_out(now, events).then(|| self.cause())??;
        Some(format!("nothing has run for {} s: {cause}", STALL.as_secs()))
    }

    /// As [`WorkerStacks::diagnose_standstill`], for a scheduler that may yet go on. `ended` counts the tasks that have
    /// ended, or is `None` if this worker lacks no stack. It gives a diagnosis once for each scheduler.
    pub(in crate::runtime) fn diagnose_shortage(&self, now: Instant, ended: Option<u64>) -> Option<String> {
        let cause = self.shortage.has_run_out(now, ended).then(|| self.cause())??;
        let is_first = !self.supply.has_warned.swap(true, Relaxed);
        is_first.then(|| format!("no task has ended for {} s: {cause}", STALL.as_secs()))
    }

    fn cause(&self) -> Option<String> {
        let cause = match &*self.refusal.borrow() {
            None => format!("the limit of max_stacks({}) is reached; raise it", self.supply.limit?),
            Some(error) => format!(
                "the system gives no more ({error}); raise its limit (address space, vm.max_map_count), lower stack_size"
            ),
        };
        Some(format!("{cause}, or let fewer tasks wait at once"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limited_to(stacks: usize) -> WorkerStacks {
        WorkerStacks::new(Arc::new(StackSupply::new(StackSize::default(), Some(stacks))), Arc::default(), false)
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
    fn a_standstill_is_diagnosed_only_if_nothing_happens_throughout() {
        let (stacks, start) = (limited_to(1), Instant::now());
        assert_eq!(stacks.diagnose_standstill(start, Some(7)), None);
        assert_eq!(stacks.diagnose_standstill(start + STALL, Some(8)), None);
        assert!(stacks.diagnose_standstill(start + STALL * 2, Some(8)).unwrap().contains("max_stacks(1)"));
    }
}
