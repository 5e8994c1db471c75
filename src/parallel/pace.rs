//! Choosing how many items of a leaf to claim at a time, from how long the earlier ones took.
//!
//! The items of a group cannot go to another worker while one of them computes or blocks its thread. So items run
//! singly until they have proved cheap, and a group is only as long as it takes to pay for its claim.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicUsize};
use std::time::Instant;

/// A leaf that has fewer items than this is not timed. Two looks at the clock would cost more than they could save.
const SHORTEST_TIMED_LEAF: usize = 128;
/// How many single items are timed at once.
const SINGLE_STRETCH: usize = 32;
/// How many groups are.
const GROUPS_IN_STRETCH: usize = 64;

/// About how long a group may take. Code that is not optimised is slower, and so are its claims.
const GROUP_NANOS: u64 = if cfg!(debug_assertions) { 8000 } else { 64 };
/// Items that are too slow for a group of this many run singly.
const SMALLEST_GROUP: u16 = 8;
/// The limit for items that might call something slow.
const LARGEST_SCALAR_GROUP: u16 = 32;
/// Items so fast that this many fit in a group have been vectorised, which code that calls anything cannot be.
const FEWEST_VECTORISED: u64 = 200;
const LARGEST_GROUP: u16 = 1024;

/// Items that are over within this many times [`GROUP_NANOS`] take less time than it would to share them.
const GROUPS_NOT_WORTH_SHARING: u64 = 64;

/// What the leaves of one loop have learnt. Every leaf reads it, so it is written only when it is set or cleared.
#[derive(Default)]
pub(super) struct LoopPace {
    /// The size of group that the items have been vectorised in, or zero. All of them run the same code, so the other
    /// leaves need not prove it again.
    vectorised_group: AtomicU16,
    /// The most items that are not worth sharing, or zero.
    brief_len: AtomicUsize,
}

impl LoopPace {
    #[inline]
    pub(super) fn is_brief(&self, len: usize) -> bool {
        len <= self.brief_len.load(Relaxed)
    }

    /// For when items that should have been brief were not.
    pub(super) fn forget(&self) {
        self.vectorised_group.store(0, Relaxed);
        self.brief_len.store(0, Relaxed);
    }
}

/// A leaf runs in *stretches*, with a look at the clock after each.
pub(super) struct Pace<'a> {
    /// When the stretch began. `None` in a leaf that is not timed.
    since: Option<Instant>,
    group: u16,
    shared: &'a LoopPace,
}

impl<'a> Pace<'a> {
    #[inline]
    pub(super) fn new(len: usize, shared: &'a LoopPace, may_group: impl FnOnce() -> bool) -> Pace<'a> {
        let known = shared.vectorised_group.load(Relaxed);
        if (known == 0 && len < SHORTEST_TIMED_LEAF) || !may_group() {
            return Pace { since: None, group: 1, shared };
        }
        Pace { since: Some(Instant::now()), group: known.max(1), shared }
    }

    /// How many items to run before [`Pace::end_stretch`].
    #[inline]
    pub(super) fn stretch(&self) -> usize {
        match (self.since, self.group) {
            (None, _) => usize::MAX,
            (_, 1) => SINGLE_STRETCH,
            (_, group) => GROUPS_IN_STRETCH * usize::from(group),
        }
    }

    /// How many items to claim at a time.
    #[inline]
    pub(super) fn group(&self) -> u16 {
        self.group
    }

    pub(super) fn end_stretch(&mut self) {
        let now = Instant::now();
        if let Some(since) = self.since.replace(now) {
            self.adapt((now - since).as_nanos().try_into().unwrap_or(u64::MAX));
        }
    }

    fn adapt(&mut self, nanos: u64) {
        let fitting = GROUP_NANOS * self.stretch() as u64 / nanos.max(1);
        let was_grouped = self.group > 1;
        let is_vectorised = was_grouped && fitting >= FEWEST_VECTORISED;
        let largest = if is_vectorised { LARGEST_GROUP } else { LARGEST_SCALAR_GROUP };
        self.group = match fitting.next_power_of_two().min(largest.into()) as u16 {
            _ if fitting < SMALLEST_GROUP.into() => 1,
            group => group,
        };
        let LoopPace { vectorised_group, brief_len } = self.shared;
        if (vectorised_group.load(Relaxed) > 0) != is_vectorised {
            vectorised_group.store(if is_vectorised { self.group } else { 0 }, Relaxed);
        }
        let is_cheap = was_grouped && self.group > 1;
        if was_grouped && (brief_len.load(Relaxed) > 0) != is_cheap {
            let len = fitting.min(LARGEST_GROUP.into()) * GROUPS_NOT_WORTH_SHARING;
            brief_len.store(if is_cheap { len as usize } else { 0 }, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The group after each stretch, where an item takes these parts of the time that a group may.
    fn groups<const N: usize>(shared: &LoopPace, costs: [f64; N]) -> [u16; N] {
        let mut pace = Pace::new(usize::MAX, shared, || true);
        costs.map(|cost| {
            pace.adapt((cost * GROUP_NANOS as f64 * pace.stretch() as f64) as u64);
            pace.group()
        })
    }

    #[test]
    fn groups_grow_only_for_the_cheapest_items() {
        assert_eq!(groups(&LoopPace::default(), [0.0, 0.004, 0.0001]), [32, 256, 1024]);
        assert_eq!(groups(&LoopPace::default(), [0.01, 0.01, 0.1]), [32, 32, 16]);
    }

    #[test]
    fn slow_items_run_singly_whatever_came_before() {
        assert_eq!(groups(&LoopPace::default(), [0.2, 0.02, 0.0001, 0.2]), [1, 32, 1024, 1]);
    }

    #[test]
    fn a_leaf_begins_with_groups_only_while_its_loop_is_known_to_be_vectorised() {
        let shared = LoopPace::default();
        let first_group = |len| Pace::new(len, &shared, || true).group();
        groups(&shared, [0.01, 0.01]);
        assert_eq!(first_group(usize::MAX), 1);
        groups(&shared, [0.01, 0.004]);
        assert_eq!(first_group(2), 256);
        groups(&shared, [0.01]);
        assert_eq!(first_group(usize::MAX), 1);
    }

    #[test]
    fn a_short_leaf_is_not_timed() {
        assert_eq!(Pace::new(SHORTEST_TIMED_LEAF - 1, &LoopPace::default(), || true).stretch(), usize::MAX);
    }
}
