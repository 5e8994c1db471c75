//! Cancelling a region, and finding out whether a region is cancelled.
//!
//! A cancellation covers every region below the cancelled one, down to a shield. It spreads in two ways:
//!
//! - **Down the links.** A region in which something has waited is *linked* to its parent (see `links`). The canceller
//!   marks each linked descendant as `REACHED`, and claims its waiter. A linked region's own flag is the whole answer.
//! - **Up the parents.** Any other region finds out by walking up to the first ancestor that is linked or cancelled.
//!
//! To spare that walk, each cancellation ends by advancing an *epoch*, and a region remembers the last epoch in which
//! it was not cancelled. While nothing is being cancelled, a check compares two words that nobody writes.
//!
//! There are many epochs, so that a cancellation does not send every task in the process on a walk. A tree of regions
//! uses that of its root, and each worker's cancel root has its own. An effect computation can move between trees, so
//! it uses one that every cancellation advances.
//!
//! Model: `models::cancel`.

use crossbeam_utils::CachePadded;

use super::movable::MoveLock;
use super::{CANCELLED_HERE, LINKED, OWN_CANCEL_SEEN, REACHED, Region, SEEN, SHARED, SHIELD, TOLD};
use crate::shim::atomic::AtomicU64;
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::shim::global;
use crate::wake::WakeList;

/// A walk that passes more unlinked regions than this links them, so that no depth is walked again and again.
const LONGEST_WALK: usize = 32;

const EPOCH_COUNT: u64 = if cfg!(marline_loom) { 2 } else { 128 };
/// A region remembers the value of its epoch plus that epoch's offset in bytes, which spares every check a shift.
const SPACING: u64 = 128;
/// An epoch advances in steps of this, so that the remainder of what a region remembers says which epoch it uses.
const STEP: u64 = EPOCH_COUNT * SPACING;
/// A *stale* word is an offset plus one, which is never current. These are those of the epoch that every cancellation
/// advances, and of the one for plain threads.
pub(super) const STALE_FOR_ANY_TREE: u64 = 1;
pub(super) const STALE_FOR_PLAIN_THREADS: u64 = SPACING + 1;

global! {
    static EPOCHS: [CachePadded<AtomicU64>; EPOCH_COUNT as usize] = [const { CachePadded::new(AtomicU64::new(0)) }; _];
    static CANCEL_ROOTS_MADE: AtomicU64 = AtomicU64::new(0);
}

/// What a region that has remembered `word` would remember now.
#[inline(always)]
fn current_for(word: u64) -> u64 {
    let index = word % STEP / SPACING;
    EPOCHS[index as usize].load(Acquire) + index * SPACING
}

/// The stale word of the next epoch in turn.
pub(super) fn stale_for_new_tree() -> u64 {
    STALE_FOR_PLAIN_THREADS + CANCEL_ROOTS_MADE.fetch_add(1, Relaxed) % (EPOCH_COUNT - 1) * SPACING
}

impl Region {
    /// The stale word of this region's epoch.
    #[inline(always)]
    pub(super) fn stale_epoch(&self) -> u64 {
        self.uncancelled_at.load(Relaxed) % STEP | 1
    }

    /// Makes this region, and every one below it, check again whether it is cancelled.
    pub(super) fn advance_epoch(&self) {
        if self.stale_epoch() != STALE_FOR_ANY_TREE {
            EPOCHS[(self.stale_epoch() / SPACING) as usize].fetch_add(STEP, AcqRel);
        }
        EPOCHS[0].fetch_add(STEP, AcqRel);
    }

    /// Cancels this region, and ends the cancellable waits at or below it.
    pub(crate) fn cancel(&self) {
        self.cancel_into(&WakeList::default());
    }

    /// As [`Region::cancel`], for a caller that has a lock to release before the waiters are woken.
    pub(crate) fn cancel_into(&self, wakes: &WakeList) {
        // The lock is held until the epoch has advanced, so that `observe_latest_cancellation` can wait for that.
        let locked = self.lock();
        self.state.fetch_or(CANCELLED_HERE, Release);
        locked.update_subtree(true, wakes);
        self.advance_epoch();
    }

    /// Takes back the cancellation of a cancel root, once every task below it has ended.
    pub(crate) fn withdraw_cancellation(&self) {
        let (wakes, moves) = (WakeList::default(), MoveLock::default());
        let owner = self.list_owner(&moves);
        self.state.fetch_and(!CANCELLED_HERE, Release);
        self.update_from(owner.map(Region::lock), &wakes);
    }

    /// Whether any cancellation could ever reach a wait made directly in this region.
    #[inline(always)]
    pub(crate) fn is_cancellable(&self) -> bool {
        !self.has(SHIELD)
    }

    /// Whether this very region is cancelled, whatever its ancestors.
    #[inline(always)]
    pub(crate) fn is_cancelled_directly(&self) -> bool {
        self.has(CANCELLED_HERE)
    }

    /// True means that the region is not cancelled. False means only that [`Region::is_cancelled`] has to look.
    #[inline(always)]
    pub(crate) fn is_known_uncancelled(&self) -> bool {
        let uncancelled_at = self.uncancelled_at.load(Relaxed);
        uncancelled_at == current_for(uncancelled_at)
    }

    /// Whether a cancellation reaches this region. This is for the library's own use, and leaves no trace.
    #[inline(always)]
    pub(crate) fn is_cancelled(&self) -> bool {
        !self.is_known_uncancelled() && self.find_cancellation()
    }

    /// As [`Region::is_cancelled`], for a caller that will cut the user's work short, or tell the user, if it is. A
    /// `timeout` around the region then reports that it has expired.
    #[inline(always)]
    pub(crate) fn observe_cancellation(&self) -> bool {
        self.is_cancelled() && self.observe_latest_cancellation()
    }

    #[cold]
    fn find_cancellation(&self) -> bool {
        let (epoch, mut unlinked, mut is_cancelled) = (current_for(self.stale_epoch()), 0, false);
        for region in MoveLock::default().path(self) {
            let state = region.state.load(Acquire);
            if state & (REACHED | LINKED | SHIELD) != 0 || region.uncancelled_at.load(Relaxed) == epoch {
                is_cancelled = state & REACHED != 0;
                break;
            }
            unlinked += 1;
        }
        if unlinked > LONGEST_WALK {
            self.link_path();
        }
        // Above an effect computation the regions use another epoch.
        let may_remember = |region: &&Region| !is_cancelled && region.stale_epoch() == epoch % STEP | 1;
        for region in MoveLock::default().path(self).take(unlinked + 1).take_while(may_remember) {
            region.uncancelled_at.store(epoch, Relaxed);
            // A shared region may have moved since the check, and then the regions above it have not been checked.
            if region.has(SHARED) {
                break;
            }
        }
        is_cancelled
    }

    /// As [`Region::observe_cancellation`], but it also sees a cancellation that has yet to advance the epoch.
    ///
    /// It waits until that one is complete. Otherwise this code could unwind and close a channel, say, and a sibling
    /// could take that for the end of the data because the cancellation had not reached it yet.
    #[cold]
    pub(crate) fn observe_latest_cancellation(&self) -> bool {
        let covered = self.count_cancelled_upward();
        for (region, _) in MoveLock::default().path(self).zip(0..covered) {
            let tell = |state| {
                let seen = if state & REACHED == 0 { 0 } else { SEEN };
                let flags = TOLD | seen | if state & CANCELLED_HERE == 0 { 0 } else { OWN_CANCEL_SEEN };
                (state & flags != flags).then_some(state | flags)
            };
            let (Ok(state) | Err(state)) = region.state.fetch_update(Release, Relaxed, tell);
            // Whoever cancelled this region does not want its work, so the regions above have lost nothing.
            if state & CANCELLED_HERE != 0 {
                break;
            }
        }
        covered > 0
    }

    /// As [`Region::is_cancelled`], but it also sees a cancellation that has yet to advance the epoch.
    pub(crate) fn is_cancelled_by_now(&self) -> bool {
        self.count_cancelled_upward() > 0
    }

    /// How many regions there are from this one up to the outermost that a cancellation has reached, or to the first
    /// that has seen it.
    fn count_cancelled_upward(&self) -> usize {
        let mut covered = 0;
        for (region, walked) in MoveLock::default().path(self).zip(1..) {
            let state = region.state.load(Acquire);
            if state & REACHED != 0 {
                covered = walked;
                if state & SEEN != 0 {
                    break;
                }
                if state & CANCELLED_HERE != 0 {
                    drop(region.lock());
                }
            } else if state & (LINKED | SHIELD) != 0 {
                break;
            }
        }
        covered
    }
}
