//! A few free stacks that one thread keeps, so that it seldom has to lock their pool.

use std::cell::RefCell;
use std::io;
use std::ops::Deref;

use super::{Stack, StackPool, StackSize};
use crate::base::tuning::CACHED_STACKS;

pub(crate) struct StackCache<P: Deref<Target = StackPool>> {
    pool: P,
    /// The most recently used is last.
    free: RefCell<Vec<Stack>>,
}

impl<P: Deref<Target = StackPool>> StackCache<P> {
    pub(crate) fn new(pool: P) -> Self {
        StackCache { pool, free: RefCell::default() }
    }

    pub(crate) fn pool(&self) -> &StackPool {
        &self.pool
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.free.borrow().is_empty()
    }

    /// Fetches from one to `at_most` stacks from the pool. After an error it may still have fetched some.
    pub(crate) fn refill(&self, size: StackSize, at_most: usize) -> io::Result<()> {
        self.pool.take_run(size, at_most.clamp(1, CACHED_STACKS), |stack| self.free.borrow_mut().push(stack))
    }

    /// The most recently used stack if it has this size, and otherwise one from the pool.
    #[inline]
    pub(crate) fn take(&self, size: StackSize) -> io::Result<Stack> {
        let cached = self.free.borrow_mut().pop_if(|stack| stack.size() == size);
        cached.map_or_else(|| self.pool.take(size), Ok)
    }

    /// A fiber calls this for its own stack as its last act, which is why that one never goes straight to the pool.
    ///
    /// # Safety
    /// The stack came from this cache and nothing on it is needed. The thread leaves it before it next uses the cache.
    #[inline]
    pub(crate) unsafe fn put(&self, stack: Stack) {
        if self.free.borrow().len() >= CACHED_STACKS {
            self.shrink_to(CACHED_STACKS / 2);
        }
        self.free.borrow_mut().push(stack);
    }

    /// Gives the pool all but `keep` of the stacks.
    pub(crate) fn shrink_to(&self, keep: usize) {
        let mut free = self.free.borrow_mut();
        if let Some(excess @ 1..) = free.len().checked_sub(keep) {
            self.pool.put(free.drain(..excess));
        }
    }
}

impl<P: Deref<Target = StackPool>> Drop for StackCache<P> {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_shares_half_and_a_dropped_one_shares_all() {
        let pool = StackPool::new(None);
        let cache = StackCache::new(&pool);
        let stacks: Vec<_> = (0..=CACHED_STACKS).map(|_| cache.take(StackSize::default()).unwrap()).collect();
        // SAFETY: the stacks came from the cache, and nothing has run on them.
        stacks.into_iter().for_each(|stack| unsafe { cache.put(stack) });
        assert_eq!(pool.warm(), CACHED_STACKS / 2);
        drop(cache);
        assert_eq!(pool.warm(), CACHED_STACKS + 1);
    }
}
