//! Values ordered by deadline.

use std::collections::BTreeMap;
use std::time::Instant;

/// Names one timer of a [`TimerMap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimerKey {
    pub(crate) deadline: Instant,
    /// Keeps timers with equal deadlines in the order in which they were set.
    serial: u64,
}

pub(crate) struct TimerMap<T> {
    pending: BTreeMap<TimerKey, T>,
    serial: u64,
}

impl<T> Default for TimerMap<T> {
    fn default() -> Self {
        TimerMap { pending: BTreeMap::new(), serial: 0 }
    }
}

impl<T> TimerMap<T> {
    pub(crate) fn insert(&mut self, deadline: Instant, value: T) -> TimerKey {
        self.serial += 1;
        let key = TimerKey { deadline, serial: self.serial };
        self.pending.insert(key, value);
        key
    }

    /// Gives `None` if the timer has fired or been removed already.
    pub(crate) fn remove(&mut self, key: TimerKey) -> Option<T> {
        self.pending.remove(&key)
    }

    /// Removes the earliest timer, if its deadline is `now` or before.
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<T> {
        Some(self.pending.first_entry().filter(|timer| timer.key().deadline <= now)?.remove())
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.pending.first_key_value().map(|(key, _)| key.deadline)
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.pending.retain(|_, value| keep(value));
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.pending.values()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn timers_fire_by_deadline_and_then_in_the_order_set() {
        let (mut timers, now) = (TimerMap::default(), Instant::now());
        let later = now + Duration::from_secs(1);
        timers.insert(later, "later");
        timers.insert(now, "first");
        let removed = timers.insert(now, "removed");
        timers.insert(now, "second");
        assert_eq!(timers.remove(removed), Some("removed"));
        assert!(std::iter::from_fn(|| timers.pop_due(now)).eq(["first", "second"]));
        assert_eq!(timers.next_deadline(), Some(later));
    }
}
