//! How long an idle worker searches before it sleeps.
//!
//! A short sleep suggests that a longer search would have saved a wake. But a search can also be what holds the work
//! up, when whoever brings it needs this core. So each full search that fails doubles the wait for the next one.

use std::cell::Cell;
use std::time::Duration;

const FULL: Duration = Duration::from_micros(50);
const SHORT_SLEEP: Duration = Duration::from_micros(200);
const LONGEST_PENALTY: u8 = 127;

#[derive(Default)]
pub(in crate::runtime) struct SpinBudget {
    budget: Cell<Duration>,
    /// How many short sleeps must pass before the next full search.
    skips: Cell<u8>,
    /// What `skips` becomes if that search fails.
    penalty: Cell<u8>,
}

impl SpinBudget {
    pub(in crate::runtime) fn get(&self) -> Duration {
        self.budget.get()
    }

    /// Work came during a search.
    pub(in crate::runtime) fn note_success(&self) {
        self.penalty.set(self.penalty.get() / 2);
    }

    pub(in crate::runtime) fn note_sleep(&self, searched: Duration, slept: Duration) {
        if slept >= SHORT_SLEEP {
            return self.budget.set(self.get() / 4);
        }
        if searched == FULL {
            self.skips.set(self.penalty.replace((2 * self.penalty.get() + 1).min(LONGEST_PENALTY)));
        }
        let skips = self.skips.replace(self.skips.get().saturating_sub(1));
        self.budget.set(if skips == 0 { FULL } else { Duration::ZERO });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `rounds` idle spells begin with a full search, if none of them finds work.
    fn vain_searches(budget: &SpinBudget, rounds: usize) -> usize {
        let mut searches = 0;
        for _ in 0..rounds {
            searches += usize::from(budget.get() == FULL);
            budget.note_sleep(budget.get(), SHORT_SLEEP / 10);
        }
        searches
    }

    #[test]
    fn searches_that_fail_grow_rare_but_never_stop() {
        let budget = SpinBudget::default();
        assert_eq!(vain_searches(&budget, 128), 7);
        assert_eq!(vain_searches(&budget, 1280), 10);
    }

    #[test]
    fn searches_that_succeed_lift_the_penalty() {
        let budget = SpinBudget::default();
        vain_searches(&budget, 256);
        assert_eq!(budget.get(), FULL);
        (0..7).for_each(|_| budget.note_success());
        assert_eq!(vain_searches(&budget, 2), 2);
    }
}
