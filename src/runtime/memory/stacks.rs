//! The supply of stacks to workers, and what happens when it runs out.
//!
//! A worker reserves a stack before it takes a job. Without one it starts nothing, and goes on with its ready fibers
//! and timers. If the whole scheduler then stands still, the process aborts rather than hang in silence.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::chunks;
use crate::base::Defer;
use crate::fiber::{Stack, StackCache, StackPool, StackSize};
use crate::runtime::counters::Counters;

/// How many free stacks a worker keeps while it sleeps.
const KEPT_ASLEEP: usize = 2;
/// A worker whose cache is empty fetches one stack for this many that it has in use.
const IN_USE_PER_FETCHED: usize = 16;
/// How long the scheduler may stand still for want of a stack.
const STANDSTILL_LIMIT: Duration = Duration::from_secs(10);

/// The stacks of one scheduler.
pub(in crate::runtime) struct StackSupply {
    pool: Arc<StackPool>,
    size: StackSize,
    limit: Option<usize>,
    /// Counted only when there is a limit.
    reserved: CachePadded<AtomicUsize>,
    /// Some sleeping worker will wake to give unused memory back.
    has_trimmer: AtomicBool,
}

impl StackSupply {
    pub(in crate::runtime) fn new(size: StackSize, limit: Option<usize>) -> StackSupply {
        let (reserved, has_trimmer) = Default::default();
        StackSupply { pool: Arc::new(StackPool::new(None)), size, limit, reserved, has_trimmer }
    }

    /// The stack size of a task that asks for none.
    #[inline(always)]
    pub(in crate::runtime) fn size(&self) -> StackSize {
        self.size
    }

    pub(in crate::runtime) fn pool(&self) -> &StackPool {
        &self.pool
    }

    pub(in crate::runtime) fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    /// Calls `sleep`. If there is unused memory that no other sleeper is seeing to, this first gives some back, and
    /// tells `sleep` when to wake for more.
    pub(in crate::runtime) fn trim_and_sleep(&self, now: Instant, sleep: impl FnOnce(Option<Instant>)) {
        if (self.pool.warm() == 0 && !chunks::has_excess()) || self.has_trimmer.swap(true, Relaxed) {
            return sleep(None);
        }
        let _step_down = Defer(|| self.has_trimmer.store(false, Relaxed));
        sleep(self.pool.trim(now).into_iter().chain(chunks::trim(now)).min());
    }

    /// Gives back all unused memory, at the shutdown.
    pub(in crate::runtime) fn release_all(&self) {
        self.pool.shrink_to(0);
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
    /// Since when nothing has happened in the scheduler, and its count of events at that time.
    standstill: Cell<Option<(Instant, u64)>>,
}

impl WorkerStacks {
    pub(in crate::runtime) fn new(supply: Arc<StackSupply>, counters: Arc<Counters>) -> WorkerStacks {
        let cache = StackCache::new(Arc::clone(&supply.pool));
        WorkerStacks { supply, counters, cache, refusal: RefCell::default(), standstill: Cell::default() }
    }

    /// Calls `find` if there is a stack for what it finds. The stack is then reserved, and the caller must `take` it.
    #[inline(always)]
    pub(in crate::runtime) fn reserve_for<T>(&self, find: impl FnOnce() -> Option<T>) -> Option<T> {
        let reserve =
            |limit| self.supply.reserved.fetch_update(Relaxed, Relaxed, |n| (n < limit).then_some(n + 1)).is_ok();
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
    fn unreserve(&self) {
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
        self.cache.shrink_to(KEPT_ASLEEP);
    }

    /// For an idle worker that can get no stack. `events` counts all that has happened in the scheduler, or is `None`
    /// if it is not standing still. Once it has for too long, this names the cause and a remedy.
    pub(in crate::runtime) fn diagnose_standstill(&self, now: Instant, events: Option<u64>) -> Option<String> {
        let earlier = self.standstill.take();
        let events = events?;
        let since = earlier.filter(|(_, then)| *then == events).map_or(now, |(since, _)| since);
        self.standstill.set(Some((since, events)));
        if now - since < STANDSTILL_LIMIT {
            return None;
        }
        let cause = match &*self.refusal.borrow() {
            None => format!("the limit of max_stacks({}) is reached; raise it", self.supply.limit?),
            Some(error) => format!(
                "the system gives no more ({error}); raise its limit (address space, vm.max_map_count), lower stack_size"
            ),
        };
        Some(format!("nothing has run for {} s: {cause}, or let fewer tasks wait at once", STANDSTILL_LIMIT.as_secs()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limited_to(stacks: usize) -> WorkerStacks {
        WorkerStacks::new(Arc::new(StackSupply::new(StackSize::DEFAULT, Some(stacks))), Arc::default())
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
        assert_eq!(stacks.diagnose_standstill(start + STANDSTILL_LIMIT, Some(8)), None);
        assert!(stacks.diagnose_standstill(start + STANDSTILL_LIMIT * 2, Some(8)).unwrap().contains("max_stacks(1)"));
    }
}
