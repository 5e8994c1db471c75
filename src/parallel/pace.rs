//! Choosing how many items of a leaf to claim at a time, from how long the earlier ones took.
//!
//! The items of a group cannot go to another worker while one of them computes or blocks its thread. So items run
//! singly until they have proved cheap, and a group is only as long as it takes to pay for its claim.

use std::time::Instant;

/// A leaf that has fewer items than this is never grouped. Two looks at the clock would cost more than that could save.
const SHORTEST_GROUPED_LEAF: usize = 128;
/// How many single items are timed at once.
const SINGLE_STRETCH: usize = 32;
const FIRST_GROUPED_STRETCH: usize = 1024;
const LONGEST_STRETCH: usize = 16 * 1024;

/// How long a group should take. Code that is not optimised is slower, and so are its claims.
const GROUP_NANOS: u64 = if cfg!(debug_assertions) { 4000 } else { 16 };
/// Items that are too slow for this many to fit in twice that time run singly.
const SMALLEST_GROUP: u8 = 4;
/// Only vectorised items are fast enough for this.
const LARGEST_GROUP: u8 = 128;
/// The time of a single item is mostly that of its claim, so the first groups may be several times too long for it.
const FIRST_GROUP_ALLOWANCE: u64 = 8;
const LARGEST_FIRST_GROUP: u8 = 32;

/// A leaf runs in *stretches*, with a look at the clock after each.
pub(super) struct Pace {
    /// When the stretch began. `None` in a leaf that is not to be grouped.
    since: Option<Instant>,
    stretch: usize,
    group: u8,
}

impl Pace {
    #[inline]
    pub(super) fn new(len: usize, may_group: impl FnOnce() -> bool) -> Pace {
        if len >= SHORTEST_GROUPED_LEAF && may_group() {
            Pace { since: Some(Instant::now()), stretch: SINGLE_STRETCH, group: 1 }
        } else {
            Pace { since: None, stretch: usize::MAX, group: 1 }
        }
    }

    /// How many items to run before [`Pace::end_stretch`].
    pub(super) fn stretch(&self) -> usize {
        self.stretch
    }

    /// How many items to claim at a time.
    pub(super) fn group(&self) -> u8 {
        self.group
    }

    pub(super) fn end_stretch(&mut self) {
        let now = Instant::now();
        if let Some(since) = self.since.replace(now) {
            self.adapt((now - since).as_nanos().try_into().unwrap_or(u64::MAX));
        }
    }

    fn adapt(&mut self, nanos: u64) {
        let fitting = |budget: u64, largest: u8| {
            let count = (budget * self.stretch as u64 / nanos.max(1)).clamp(1, largest.into());
            1 << count.ilog2()
        };
        (self.group, self.stretch) = if fitting(2 * GROUP_NANOS, SMALLEST_GROUP) < SMALLEST_GROUP {
            (1, SINGLE_STRETCH)
        } else if self.group == 1 {
            (fitting(FIRST_GROUP_ALLOWANCE * GROUP_NANOS, LARGEST_FIRST_GROUP), FIRST_GROUPED_STRETCH)
        } else {
            (fitting(GROUP_NANOS, LARGEST_GROUP).max(SMALLEST_GROUP), LONGEST_STRETCH.min(4 * self.stretch))
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The group after each stretch, where an item takes these parts of the time that a group should.
    fn groups<const N: usize>(costs: [f64; N]) -> [u8; N] {
        let mut pace = Pace::new(usize::MAX, || true);
        costs.map(|cost| {
            pace.adapt((cost * GROUP_NANOS as f64 * pace.stretch() as f64) as u64);
            pace.group()
        })
    }

    #[test]
    fn groups_grow_only_for_the_cheapest_items() {
        assert_eq!(groups([0.1, 0.005, 0.001]), [32, 128, 128]);
        assert_eq!(groups([0.1, 0.06, 0.4]), [32, 16, 4]);
    }

    #[test]
    fn slow_items_run_singly_whatever_came_before() {
        assert_eq!(groups([1.0, 0.1, 0.005, 1.0]), [1, 32, 128, 1]);
    }

    #[test]
    fn a_short_leaf_is_not_timed() {
        let pace = Pace::new(SHORTEST_GROUPED_LEAF - 1, || true);
        assert!(pace.since.is_none() && pace.stretch() >= SHORTEST_GROUPED_LEAF);
    }
}
