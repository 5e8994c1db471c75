//! Values ordered by deadline.
//!
//! Timers mostly have one duration, and so are set in the order of their deadlines. Those go in a plain queue, and
//! only the rest in a tree.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

/// Names one timer of a [`TimerMap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimerKey {
    pub(crate) deadline: Instant,
    /// Keeps timers with equal deadlines in the order in which they were set.
    serial: u64,
}

pub(crate) struct TimerMap<T> {
    /// Sorted. A timer that has been removed leaves a hole, but never at either end.
    in_order: VecDeque<(TimerKey, Option<T>)>,
    holes: usize,
    others: BTreeMap<TimerKey, T>,
    serial: u64,
}

impl<T> Default for TimerMap<T> {
    fn default() -> Self {
        TimerMap { in_order: VecDeque::new(), holes: 0, others: BTreeMap::new(), serial: 0 }
    }
}

impl<T> TimerMap<T> {
    pub(crate) fn insert(&mut self, deadline: Instant, value: T) -> TimerKey {
        self.serial += 1;
        let key = TimerKey { deadline, serial: self.serial };
        if self.in_order.back().is_none_or(|(last, _)| *last < key) {
            self.in_order.push_back((key, Some(value)));
        } else {
            self.others.insert(key, value);
        }
        key
    }

    /// Gives `None` if the timer has fired or been removed already.
    pub(crate) fn remove(&mut self, key: TimerKey) -> Option<T> {
        let index = match self.in_order.front() {
            Some((first, _)) if *first == key => Ok(0),
            Some((first, _)) if *first < key => self.in_order.binary_search_by_key(&key, |&(key, _)| key),
            _ => Err(0),
        };
        let Ok(index) = index else { return self.others.remove(&key) };
        let value = self.in_order[index].1.take()?;
        self.holes += 1;
        let is_hole = |timer: &mut (TimerKey, Option<T>)| timer.1.is_none();
        while self.in_order.pop_front_if(is_hole).or_else(|| self.in_order.pop_back_if(is_hole)).is_some() {
            self.holes -= 1;
        }
        if 2 * self.holes > self.in_order.len() {
            self.in_order.retain(|(_, value)| value.is_some());
            self.holes = 0;
        }
        if self.in_order.capacity() > 4 * self.in_order.len().max(64) {
            self.in_order.shrink_to(2 * self.in_order.len());
        }
        Some(value)
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<TimerKey> {
        let firsts = [self.in_order.front().map(|(key, _)| key), self.others.keys().next()];
        firsts.into_iter().flatten().min().copied()
    }

    /// Removes the earliest timer, if its deadline is `now` or before.
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<T> {
        self.remove(self.first().filter(|key| key.deadline <= now)?)
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.first().map(|key| key.deadline)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.in_order.iter().filter_map(|(_, value)| value.as_ref()).chain(self.others.values())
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

    #[test]
    fn any_mix_of_calls_agrees_with_a_sorted_map() {
        let (mut timers, mut model, mut keys, start) =
            (TimerMap::default(), BTreeMap::new(), Vec::new(), Instant::now());
        let mut state = 1u64;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            (state >> 33) as usize % bound
        };
        for step in 0..20_000 {
            let now = start + std::time::Duration::from_millis(step);
            match below(8) {
                0..4 => {
                    let delay = if below(4) == 0 { below(300) } else { 300 };
                    keys.push(timers.insert(now + std::time::Duration::from_millis(delay as u64), step));
                    model.insert(keys[keys.len() - 1], step);
                }
                4..7 if !keys.is_empty() => {
                    let key = keys[keys.len() - 1 - below(keys.len().min(200))];
                    assert_eq!(timers.remove(key), model.remove(&key));
                }
                _ => {
                    let due = model.first_entry().filter(|timer| timer.key().deadline <= now);
                    assert_eq!(timers.pop_due(now), due.map(|timer| timer.remove()));
                }
            }
            assert_eq!(timers.next_deadline(), model.keys().next().map(|key| key.deadline));
            assert!(timers.in_order.len() <= 2 * model.len());
        }
    }
}
