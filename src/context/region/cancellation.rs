//! Cancelling a region, and finding out whether a region is cancelled.
//!
//! A cancellation covers every region below the cancelled one, down to a shield. It spreads in two ways:
//!
//! - **Down the links.** A region in which something has waited is *linked* to its parent. The canceller
//!   marks each linked descendant as `REACHED`, and claims its waiter. A linked region's own flag is the whole answer.
//! - **Up the parents.** Any other region finds out by walking up to the first ancestor that is linked or cancelled.
//!
//! To spare that walk, each cancellation ends by advancing an *epoch*, and a region remembers the last epoch in which
//! it was not cancelled. While nothing is being cancelled, a check compares two words that nobody writes.
//!
//! There are many epochs, so that a cancellation does not send every task in the process on a walk. A tree of regions
//! uses that of its root, and the workers' cancel roots take one each, in turn. An effect computation can move between
//! trees, so it uses one that every cancellation advances.
//!
//! # The links
//!
//! Regions point only upward until something waits in one. The wait then links each region on its path into the
//! parent's list of children, outermost first, and the links stay until the regions end. So work that never waits pays
//! nothing, and a task that waits often pays once.
//!
//! A waiter puts itself in its region's slot, and then reads the region's `REACHED` flag. A canceller sets that flag,
//! and then empties the slot. Both swap the slot, so whichever comes second sees what the first has done.
//!
//! Locks are taken parent before child. Model: `models::cancel`.

use std::ptr::{self, NonNull};

use crossbeam_utils::CachePadded;

use super::movable::MoveLock;
use super::{CANCELLED_HERE, LINKED, LOCKED, OWN_CANCEL_SEEN, REACHED, Region, SEEN, SHARED, SHIELD, TOLD};
use crate::base::{back_off_until, tuning::LONGEST_WALK};
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::shim::atomic::{AtomicPtr, AtomicU64};
use crate::shim::{SharedCell, global};
use crate::wake::{Outcome, Waiter, WakeList};

const EPOCH_COUNT: u64 = if cfg!(marline_loom) { 2 } else { 128 };
/// A region remembers one word: its epoch's value, plus the epoch's index times this. That is the epoch's offset in
/// bytes, which spares every check a shift.
const SPACING: u64 = 128;
/// An epoch advances in steps of this, so that the remainder of what a region remembers says which epoch it uses.
const STEP: u64 = EPOCH_COUNT * SPACING;
/// A word whose lowest bit is set is *stale*, and makes the region check again. These two belong to the epoch that
/// every cancellation advances, and to the one for plain threads.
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
        (self.uncancelled_at.load(Relaxed) % STEP) | 1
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
        let may_remember = |region: &&Region| !is_cancelled && region.stale_epoch() == (epoch % STEP) | 1;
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

/// `first_child` comes last, beside the lock: see [`Region`].
#[derive(Default)]
#[repr(C)]
pub(super) struct CancelLinks {
    /// The cancellable wait that is under way in this region, or null.
    waiter: AtomicPtr<Waiter>,
    /// The parent's `first_child` or a sibling's `next`, whichever points to this region. Guarded by the parent's lock.
    previous: SharedCell<*const SharedCell<*const Region>>,
    /// Guarded by the parent's lock.
    next: SharedCell<*const Region>,
    /// Guarded by this region's lock.
    first_child: SharedCell<*const Region>,
}

/// Holds a region's lock.
pub(super) struct RegionGuard<'a>(&'a Region);

impl Drop for RegionGuard<'_> {
    fn drop(&mut self) {
        self.0.release_lock();
    }
}

impl RegionGuard<'_> {
    /// Brings `REACHED` up to date in this region and its linked descendants, given the flag of its parent, and claims
    /// the waiter of each that is newly reached.
    ///
    /// A region whose flag is right already has a subtree that is right too. Skipping those keeps the cost linear when
    /// every level of a deep tree cancels its own children as it unwinds.
    pub(super) fn update_subtree(&self, mut parent_is_reached: bool, wakes: &WakeList) {
        // Depth first and without recursion, holding the lock of every region on the path.
        let mut region = self.0;
        loop {
            let (is_reached, mut next) = (parent_is_reached || region.has(CANCELLED_HERE), ptr::null());
            let flag = if is_reached { REACHED } else { 0 };
            let change = |state| (state & REACHED != flag).then_some(state & !(REACHED | SEEN) | flag);
            if region.state.fetch_update(AcqRel, Acquire, change).is_ok()
                && let Some(links) = region.links()
            {
                if is_reached && let Some(waiter) = NonNull::new(links.waiter.swap(ptr::null_mut(), AcqRel)) {
                    // SAFETY: a waiter lasts until it is unregistered, and then until its wake if somebody has claimed
                    // it. `unregister_waiter` finds the slot empty, and so waits for the lock that is held here.
                    unsafe { wakes.claim(waiter.as_ref(), Outcome::CANCELLED) };
                }
                next = links.first_child.get();
            }
            while next.is_null() {
                if ptr::eq(region, self.0) {
                    return;
                }
                region.release_lock();
                // SAFETY: the region is in its parent's list, and cannot leave it while the parent's lock is held.
                (next, region) = unsafe { (region.links_unchecked().next.get(), &*region.parent.get()) };
            }
            parent_is_reached = region.has(REACHED);
            // SAFETY: `next` is in the list of `region`, whose lock is held.
            region = unsafe { &*next };
            region.acquire_lock();
        }
    }

    /// # Safety
    /// The links of this region and of `child` are initialised, and `child` is in no list.
    pub(super) unsafe fn adopt(&self, child: &Region) {
        // SAFETY: listed regions are linked, and their sibling links are guarded by the lock that this holds.
        unsafe {
            let (first, links) = (&self.0.links_unchecked().first_child, child.links_unchecked());
            let next = first.replace(child);
            links.previous.set(first);
            links.next.set(next);
            if let Some(next) = next.as_ref() {
                next.links_unchecked().previous.set(&links.next);
            }
        }
    }
}

impl Region {
    /// Lets cancellers claim `waiter`. True means that the region is cancelled already, so the caller must try to claim
    /// the waiter itself.
    ///
    /// # Safety
    /// No other waiter is registered in this region. This one lasts until [`Region::unregister_waiter`] has returned,
    /// and until it is woken if another party claims it.
    #[inline(always)]
    pub(crate) unsafe fn register_waiter(&self, waiter: &Waiter) -> bool {
        if !self.has(LINKED) {
            self.link_path();
        }
        // SAFETY: the region is linked.
        unsafe { self.links_unchecked() }.waiter.swap(ptr::from_ref(waiter).cast_mut(), AcqRel);
        self.has(REACHED)
    }

    /// # Safety
    /// This follows a call of [`Region::register_waiter`].
    #[inline(always)]
    pub(crate) unsafe fn unregister_waiter(&self) {
        // SAFETY: `register_waiter` left the region linked.
        if unsafe { self.links_unchecked() }.waiter.swap(ptr::null_mut(), AcqRel).is_null() {
            // A canceller took the pointer, and uses it for as long as it holds the lock.
            drop(self.lock());
        }
    }

    pub(super) fn lock(&self) -> RegionGuard<'_> {
        self.acquire_lock();
        RegionGuard(self)
    }

    fn acquire_lock(&self) {
        back_off_until(|| self.state.fetch_or(LOCKED, Acquire) & LOCKED == 0);
    }

    fn release_lock(&self) {
        self.state.fetch_and(!LOCKED, Release);
    }

    fn links(&self) -> Option<&CancelLinks> {
        // SAFETY: the links are written before the flag is set.
        self.has(LINKED).then(|| unsafe { self.links_unchecked() })
    }

    /// # Safety
    /// The links have been initialised.
    unsafe fn links_unchecked(&self) -> &CancelLinks {
        // SAFETY: once initialised, the links are changed only through their cells.
        unsafe { (*self.links.get()).assume_init_ref() }
    }

    /// Whether this region belongs in the list of `parent`, which it does unless either is a shield.
    pub(super) fn inherits_from(&self, parent: &Region) -> bool {
        parent.is_cancellable() && self.is_cancellable()
    }

    /// The region in whose list this one belongs.
    pub(super) fn list_owner<'a>(&'a self, moves: &'a MoveLock) -> Option<&'a Region> {
        moves.parent_of(self).filter(|parent| self.inherits_from(parent))
    }

    /// Links this region, and every region above it that a cancellation could come from.
    #[cold]
    pub(super) fn link_path(&self) {
        let moves = MoveLock::default();
        let ancestors = std::iter::successors(self.list_owner(&moves), |region| region.list_owner(&moves));
        let unlinked_ancestors: Vec<_> = ancestors.take_while(|region| !region.has(LINKED)).collect();
        for region in unlinked_ancestors.into_iter().rev().chain([self]) {
            let owner = region.list_owner(&moves).map(Region::lock);
            let _locked = region.lock();
            if region.has(LINKED) {
                continue;
            }
            // SAFETY: nobody reads the links before `LINKED` is set.
            unsafe { (*region.links.get()).write(CancelLinks::default()) };
            let mut flags = LINKED;
            if let Some(owner) = &owner {
                // SAFETY: the ancestors have been linked first, and this region was in no list.
                unsafe { owner.adopt(region) };
                flags |= owner.0.state.load(Acquire) & REACHED;
            }
            region.state.fetch_or(flags, Release);
        }
    }

    /// Brings `REACHED` up to date in this region and below, after a change to its parent or to its own cancellation.
    /// `owner` holds the lock of the region in whose list it belongs.
    pub(super) fn update_from(&self, owner: Option<RegionGuard<'_>>, wakes: &WakeList) {
        let locked = self.lock();
        locked.update_subtree(self.has(LINKED) && owner.as_ref().is_some_and(|owner| owner.0.has(REACHED)), wakes);
    }

    pub(super) fn is_linked_and_childless(&self) -> bool {
        let Some(links) = self.links() else { return false };
        let _locked = self.lock();
        links.first_child.get().is_null()
    }

    /// Takes the region out of its parent's list.
    ///
    /// # Safety
    /// The region is linked, and does not move meanwhile. Next it ends, is unlinked, or joins another list.
    #[cold]
    pub(super) unsafe fn leave_parent(&self) {
        // SAFETY: the region does not move meanwhile.
        let Some(parent) = unsafe { self.parent() }.filter(|parent| self.inherits_from(parent)) else { return };
        let _locked = parent.lock();
        // SAFETY: this region, its parent and its siblings are linked, and the parent's lock is held.
        unsafe {
            let (previous, next) = (self.links_unchecked().previous.get(), self.links_unchecked().next.get());
            (*previous).set(next);
            if let Some(next) = next.as_ref() {
                next.links_unchecked().previous.set(previous);
            }
        }
    }
}
