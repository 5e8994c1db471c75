//! Choosing how many items of a leaf to claim at a time, from how long the earlier ones took.
//!
//! The items of a group cannot go to another worker while one of them computes or blocks its thread. So items run
//! singly until they have proved cheap, and a group is only as long as it takes to pay for its claim.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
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
/// On a slower core vectorised items may miss that mark. So if this many fit, a stretch is tried in longer groups.
const FEWEST_FOR_TRIAL: u64 = 64;
const TRIAL_GROUP: u16 = 512;
const TRIAL_STRETCH: usize = 4096;
/// A trial succeeds if its items take no more than this share of their time in short groups. Scalar code gains less,
/// since its items cost far more than their claims.
const TRIAL_PERCENT: u64 = 80;
const VECTORISED_GROUP: u16 = 1024;

/// Items that are over within this many times [`GROUP_NANOS`] take less time than it would to share them.
const GROUPS_NOT_WORTH_SHARING: u64 = 64;

/// What the leaves of one loop have learnt. Every leaf reads it, so it is written only when it is set or cleared.
#[derive(Default)]
pub(super) struct LoopPace {
    /// All the items run the same code, so once one leaf has shown this the others need not.
    is_vectorised: AtomicBool,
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
        self.is_vectorised.store(false, Relaxed);
        self.brief_len.store(0, Relaxed);
    }
}

/// A leaf runs in *stretches*, with a look at the clock after each.
pub(super) struct Pace<'a> {
    /// When the stretch began. `None` in a leaf that is not timed.
    since: Option<Instant>,
    group: u16,
    /// How many stretches have run in the largest scalar groups, and how many items would have fitted in the last two.
    scalar_stretches: u32,
    scalar_fitting: [u64; 2],
    shared: &'a LoopPace,
}

impl<'a> Pace<'a> {
    #[inline]
    pub(super) fn new(len: usize, shared: &'a LoopPace, may_group: impl FnOnce() -> bool) -> Pace<'a> {
        let is_vectorised = shared.is_vectorised.load(Relaxed);
        let untimed = Pace { since: None, group: 1, scalar_stretches: 0, scalar_fitting: [0; 2], shared };
        if (!is_vectorised && len < SHORTEST_TIMED_LEAF) || !may_group() {
            return untimed;
        }
        Pace { since: Some(Instant::now()), group: if is_vectorised { VECTORISED_GROUP } else { 1 }, ..untimed }
    }

    /// How many items to run before [`Pace::end_stretch`].
    #[inline]
    pub(super) fn stretch(&self) -> usize {
        match (self.since, self.group) {
            (None, _) => usize::MAX,
            (_, 1) => SINGLE_STRETCH,
            (_, TRIAL_GROUP) => TRIAL_STRETCH,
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
        self.group = self.next_group(fitting);
        let LoopPace { is_vectorised, brief_len } = self.shared;
        if is_vectorised.load(Relaxed) != (self.group == VECTORISED_GROUP) {
            is_vectorised.store(self.group == VECTORISED_GROUP, Relaxed);
        }
        let is_cheap = was_grouped && self.group > 1;
        if was_grouped && (brief_len.load(Relaxed) > 0) != is_cheap {
            let len = fitting.min(VECTORISED_GROUP.into()) * GROUPS_NOT_WORTH_SHARING;
            brief_len.store(if is_cheap { len as usize } else { 0 }, Relaxed);
        }
    }

    /// For after a stretch at whose speed `fitting` items would fill the time of a group.
    fn next_group(&mut self, fitting: u64) -> u16 {
        if self.group == LARGEST_SCALAR_GROUP {
            self.scalar_stretches = self.scalar_stretches.saturating_add(1);
            self.scalar_fitting = [self.scalar_fitting[1], fitting];
        }
        // An interrupt can only make a stretch longer.
        let scalar_fitting = self.scalar_fitting[0].max(self.scalar_fitting[1]);
        // The first stretch has cold caches. Later trials grow rare, since a slow item in one strands many others.
        let is_trial_due = self.scalar_stretches > 1 && self.scalar_stretches.is_power_of_two();
        match self.group {
            _ if fitting < SMALLEST_GROUP.into() => 1,
            2.. if fitting >= FEWEST_VECTORISED => VECTORISED_GROUP,
            VECTORISED_GROUP if fitting >= FEWEST_FOR_TRIAL => VECTORISED_GROUP,
            TRIAL_GROUP if fitting * TRIAL_PERCENT >= scalar_fitting * 100 => VECTORISED_GROUP,
            LARGEST_SCALAR_GROUP if fitting >= FEWEST_FOR_TRIAL && is_trial_due => TRIAL_GROUP,
            _ => fitting.next_power_of_two().min(LARGEST_SCALAR_GROUP.into()) as u16,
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
        assert_eq!(groups(&LoopPace::default(), [0.0, 0.004, 0.0001]), [32, 1024, 1024]);
        assert_eq!(groups(&LoopPace::default(), [0.01, 0.01, 0.1]), [32, 32, 16]);
        assert_eq!(groups(&LoopPace::default(), [0.02; 9]), [32; 9]);
    }

    #[test]
    fn on_a_slow_core_groups_grow_only_if_a_trial_shows_that_this_pays() {
        assert_eq!(groups(&LoopPace::default(), [0.01, 0.01, 0.01, 0.007, 0.01]), [32, 32, 512, 1024, 1024]);
        assert_eq!(groups(&LoopPace::default(), [0.01; 9]), [32, 32, 512, 32, 32, 512, 32, 32, 32]);
        assert_eq!(groups(&LoopPace::default(), [0.01, 0.01, 0.015, 0.009]), [32, 32, 512, 32]);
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
        assert_eq!(first_group(2), 1024);
        groups(&shared, [0.02]);
        assert_eq!(first_group(usize::MAX), 1);
    }

    #[test]
    fn a_short_leaf_is_not_timed() {
        assert_eq!(Pace::new(SHORTEST_TIMED_LEAF - 1, &LoopPace::default(), || true).stretch(), usize::MAX);
    }
}
