//! The deadlines of one worker's parked fibers.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use crate::base::{TimerKey, TimerMap};
use crate::runtime::counters::Counters;
use crate::wait;
use crate::wake::{Outcome, Waiter, WakeList};

pub(in crate::runtime) struct WorkerTimers {
    pending: RefCell<TimerMap<*const Waiter>>,
    counters: Arc<Counters>,
}

impl WorkerTimers {
    pub(in crate::runtime) fn new(counters: Arc<Counters>) -> WorkerTimers {
        WorkerTimers { pending: RefCell::default(), counters }
    }

    /// # Safety
    /// The waiter lasts until [`WorkerTimers::remove`] is called, and until it is woken if the timer claims it.
    pub(in crate::runtime) unsafe fn add(&self, deadline: Instant, waiter: &Waiter) -> TimerKey {
        self.counters.timers.add(1);
        self.pending.borrow_mut().insert(deadline, waiter)
    }

    pub(in crate::runtime) fn remove(&self, key: TimerKey) {
        if self.pending.borrow_mut().remove(key).is_some() {
            self.counters.timers.add(-1);
        }
    }

    pub(in crate::runtime) fn next_deadline(&self) -> Option<Instant> {
        self.pending.borrow().next_deadline()
    }

    /// Times out the waits that are due, and reads the clock only if there are timers.
    #[inline(always)]
    pub(in crate::runtime) fn poll(&self) {
        if self.counters.timers.get() != 0 {
            self.fire(wait::now());
        }
    }

    /// Times out the waits that are due by `now`.
    pub(in crate::runtime) fn fire(&self, now: Instant) {
        let wakes = WakeList::new();
        while let Some(waiter) = self.pending.borrow_mut().pop_due(now) {
            self.counters.timers.add(-1);
            // SAFETY: a waiter outlives its timer, and stays until it is woken.
            unsafe { wakes.claim(&*waiter, Outcome::TIMED_OUT) };
        }
    }
}
