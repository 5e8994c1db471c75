//! How long an idle worker searches before it sleeps.
//!
//! A search that is about as short as a sleep's system calls is free. Any more has to be earned by working, so a light
//! load costs little, and workers that have shared a loop are still awake for the next. A worker that is alone saves up
//! for a whole search: its work comes from another thread, which may first have to wake. And while most of a pool
//! is busy, a whole search is free, since those that were asleep at the next broadcast would be late for the one after.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::base::tuning::{FREE_SEARCH, MOST_SAVED_SEARCH};

pub(in crate::runtime) struct SpinBudget {
    saved: Cell<Duration>,
    busy_since: Cell<Instant>,
}

impl SpinBudget {
    pub(in crate::runtime) fn new(now: Instant) -> SpinBudget {
        SpinBudget { saved: Cell::default(), busy_since: Cell::new(now) }
    }

    /// Adds a quarter of the time for which the worker has been busy.
    pub(in crate::runtime) fn note_idle(&self, now: Instant) {
        self.saved.set(MOST_SAVED_SEARCH.min(self.saved.get() + (now - self.busy_since.get()) / 4));
    }

    pub(in crate::runtime) fn note_busy(&self, now: Instant) {
        self.busy_since.set(now);
    }

    /// How long to search, given how many other workers are `busy` and how many are `sleeping`.
    pub(in crate::runtime) fn allowance(&self, busy: usize, sleeping: usize) -> Duration {
        let saved = if busy > sleeping.max(1) { MOST_SAVED_SEARCH } else { self.saved.get() };
        FREE_SEARCH + if busy > 0 || saved == MOST_SAVED_SEARCH { saved } else { Duration::ZERO }
    }

    pub(in crate::runtime) fn spend(&self, searched: Duration) {
        self.saved.set(self.saved.get().saturating_sub(searched.saturating_sub(FREE_SEARCH)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of its time that a worker searches, if it works for 10 µs after each gap.
    fn share_searching(gap: Duration, others_are_busy: bool) -> f64 {
        let (start, mut searched) = (Instant::now(), Duration::ZERO);
        let (budget, mut now) = (SpinBudget::new(start), start);
        for _ in 0..1000 {
            now += Duration::from_micros(10);
            budget.note_idle(now);
            let search = budget.allowance(others_are_busy.into(), 8).min(gap);
            budget.spend(search);
            (searched, now) = (searched + search, now + gap);
            budget.note_busy(now);
        }
        searched.div_duration_f64(now - start)
    }

    #[test]
    fn a_light_load_earns_little() {
        assert!([false, true].iter().all(|&others| share_searching(Duration::from_micros(90), others) <= 0.045));
    }

    #[test]
    fn short_gaps_are_searched_through() {
        assert_eq!(share_searching(Duration::from_micros(4), true), 4.0 / 14.0);
    }

    #[test]
    fn a_worker_that_is_alone_saves_up_for_a_whole_search() {
        let start = Instant::now();
        let budget = SpinBudget::new(start);
        budget.note_idle(start + 2 * MOST_SAVED_SEARCH);
        assert_eq!(budget.allowance(0, 0), FREE_SEARCH);
        budget.note_idle(start + 2 * MOST_SAVED_SEARCH);
        assert_eq!(budget.allowance(0, 0), FREE_SEARCH + MOST_SAVED_SEARCH);
    }
}
