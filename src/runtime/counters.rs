//! The numbers that each worker keeps of itself, and that any thread may read.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Written by one thread, so it needs no read-modify-write.
#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    pub(super) fn add(&self, change: i64) {
        self.0.store(self.0.load(Relaxed).wrapping_add_signed(change), Release);
    }

    #[inline(always)]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }
}

/// Aligned so that no two workers write the same cache line.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Counters {
    pub(super) spawned: Counter,
    /// Tasks counted just before they show as finished, so that the metrics never lag `JoinHandle::join`.
    pub(super) ended: Counter,
    /// The same tasks counted just after, so that `wait_for_all` never runs ahead of `is_finished`.
    pub(super) retired: Counter,
    pub(super) steals: Counter,
    /// How often this worker has looked at another for jobs or forks.
    pub(super) steal_attempts: Counter,
    pub(super) switches: Counter,
    /// Waits that ended with no switch, since nothing else had run meanwhile.
    pub(super) resumed_in_place: Counter,
    /// The stacks in use, by running and parked tasks.
    pub(super) fibers: Counter,
    pub(super) parked: Counter,
    /// The parked fibers that are in the middle of a computation, such as those that wait for their own children.
    pub(super) parked_mid_computation: Counter,
    /// The stacks, the thread's own among them, that are waiting for a lock or for a task.
    pub(super) parked_for_others: Counter,
    /// The parked fibers that have a deadline.
    pub(super) timers: Counter,
}

impl Counters {
    /// Takes over the totals of a guest that is leaving.
    pub(super) fn absorb(&self, other: &Counters) {
        let totals: [fn(&Counters) -> &Counter; 5] =
            [|it| &it.spawned, |it| &it.ended, |it| &it.retired, |it| &it.steals, |it| &it.switches];
        for field in totals {
            field(self).add(field(other).get() as i64);
        }
    }
}
