//! The root region of an effect computation, which each step puts under the region that takes the step.
//!
//! Usually only its own thread can see such a root. Moving it is then one store, and its parent is left dangling while
//! the computation is suspended, since nobody follows it. Two things *anchor* a root, which must then be moved under a
//! lasting region for the time that it is suspended:
//!
//! - It is `LINKED`, and so in its parent's list of children.
//! - It is `SHARED`: tasks on other threads are below it, and may walk up through it at any time. The flag is set
//!   before the first of them is spawned.
//!
//! A shared root moves only under one global lock. A walk takes that lock when it leaves a shared root, so it is never
//! left on a parent that then ends. That lock comes before the lock of any region.
//!
//! Model: `models::movable`.

use std::cell::OnceCell;
use std::{iter, ptr};

use super::cancellation::STALE_FOR_ANY_TREE;
use super::{Env, LINKED, MOVABLE, REACHED, Region, SHARED, SHIELD, SPAWNS};
use crate::base::{SpinGuard, SpinLock};
use crate::shim::atomic::Ordering::{Relaxed, Release};
use crate::shim::global;
use crate::wake::WakeList;

global! {
    static MOVES: SpinLock<()> = SpinLock::new(());
}

/// Takes the global lock when that first proves necessary. A thread has one of these at a time.
#[derive(Default)]
pub(super) struct MoveLock(OnceCell<SpinGuard<'static, ()>>);

impl MoveLock {
    /// The parent of `region`, under which it stays for as long as this lasts.
    #[inline]
    pub(super) fn parent_of<'a>(&'a self, region: &'a Region) -> Option<&'a Region> {
        self.lock_if_shared(region);
        // SAFETY: no other thread moves the region while this is held, and `move_under` forbids this one to.
        unsafe { region.parent() }
    }

    /// `start` and then each region above it. It locks only when it is asked to go above a shared root.
    pub(super) fn path<'a>(&'a self, start: &'a Region) -> impl Iterator<Item = &'a Region> {
        let mut last = None;
        iter::from_fn(move || {
            last = Some(if let Some(last) = last { self.parent_of(last)? } else { start });
            last
        })
    }

    #[inline]
    fn lock_if_shared(&self, region: &Region) {
        if region.has(SHARED) && self.0.get().is_none() {
            _ = self.0.set(MOVES.lock());
        }
    }
}

impl Region {
    /// A movable root within the strand of `home`.
    ///
    /// # Safety
    /// As for [`Region::nested`]. But a parent need last only until the next move, or until the computation is
    /// suspended with no anchor, so long as nothing walks up from it until it has moved again.
    pub(crate) unsafe fn movable(home: &Region, env: &Env<'_>) -> Region {
        home.child(env, MOVABLE, STALE_FOR_ANY_TREE)
    }

    /// Frees the global lock in a child process, where its holder may have vanished.
    ///
    /// # Safety
    /// No thread of this process holds it.
    pub(crate) unsafe fn release_move_lock() {
        // SAFETY: no other guard exists in this process, and this one gives access to nothing.
        drop(unsafe { MOVES.assume_locked() });
    }

    /// Lends `f` a shield below this region, under which anchored roots can stay while they are suspended.
    pub(crate) fn with_shielded_child<R>(&self, f: impl FnOnce(&Region) -> R) -> R {
        // A shield is in no list, so it needs no `end`.
        f(&self.child(self.env(), SHIELD, self.stale_epoch()))
    }

    /// Says, before it happens, that other threads may run below this region while its own code is suspended.
    pub(crate) fn will_spawn(&self) {
        // Without a handler, nothing around the region can be suspended before it ends.
        if !self.handlers().is_null() {
            self.mark_spawning();
        }
    }

    #[cold]
    pub(crate) fn mark_spawning(&self) {
        self.share_movable_ancestors();
        self.state.fetch_or(SPAWNS, Relaxed);
    }

    /// Marks the movable roots of this strand that are at or above this region.
    fn share_movable_ancestors(&self) {
        let strand = self.strand_root();
        // The roots above an open scope are shared already.
        for region in MoveLock::default().path(self).take_while(|it| it.is_inside_strand(strand) && !it.has(SPAWNS)) {
            if region.has(MOVABLE) {
                region.state.fetch_or(SHARED, Release);
            }
        }
    }

    pub(crate) fn is_anchored(&self) -> bool {
        self.state.load(Relaxed) & (LINKED | SHARED) != 0
    }

    /// # Safety
    /// As for [`Region::move_under`]. The root has no anchor, and `parent` is known not to be cancelled.
    pub(crate) unsafe fn move_unanchored(&self, parent: &Region) {
        self.parent.set(parent);
    }

    /// Moves a root, which from then on has the cancellation of its new parent.
    ///
    /// # Safety
    /// This is a movable root of the calling strand, and `parent` is a region of that strand which is not below it.
    /// The calling thread is in no walk up the tree.
    pub(crate) unsafe fn move_under(&self, parent: &Region) {
        if self.has(SHARED) {
            parent.share_movable_ancestors();
        }
        if self.is_anchored() && parent.is_cancellable() && !parent.has(LINKED) {
            parent.link_path();
        }
        let (wakes, moves) = (WakeList::default(), MoveLock::default());
        moves.lock_if_shared(self);
        if self.has(LINKED) {
            // SAFETY: only this thread moves the root. It is linked, and so is its new parent unless that is a shield.
            unsafe {
                self.leave_parent();
                self.parent.set(parent);
                let owner = self.inherits_from(parent).then(|| parent.lock());
                if let Some(owner) = &owner {
                    owner.adopt(self);
                }
                self.update_from(owner, &wakes);
            }
        } else {
            self.parent.set(parent);
        }
        // The regions below the root may remember that they were not cancelled under its old parent. The lock is held
        // until the epoch has advanced, so that no task below is told of a cancellation that its siblings cannot see.
        // A walk could need that lock too, but the parent of a shared root is linked or a shield, so its flag will do.
        let is_cancelled = if self.has(SHARED) { parent.has(REACHED) } else { parent.is_cancelled() };
        if is_cancelled {
            self.advance_epoch();
        }
    }

    /// Drops the anchors that a root no longer needs, now that its code has stopped in the region `innermost`.
    ///
    /// # Safety
    /// This is a movable root of the calling strand, and `innermost` is the deepest region in which its code runs.
    pub(crate) unsafe fn drop_unneeded_anchors(&self, innermost: &Region) {
        if self.has(SHARED) {
            if MoveLock::default().path(innermost).take_while(|it| !ptr::eq(*it, self)).any(|it| it.has(SPAWNS)) {
                return;
            }
            self.state.fetch_and(!SHARED, Relaxed);
        }
        if self.is_linked_and_childless() {
            // SAFETY: the root is linked, and stops being so next. It is not shared and its own code has stopped, so
            // nothing waits in it or runs below it.
            unsafe { self.leave_parent() };
            self.state.fetch_and(!LINKED, Release);
            self.lock().update_subtree(false, &WakeList::default());
        }
    }
}
