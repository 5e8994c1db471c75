//! The downward links through which a cancellation finds the waits below a region.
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

use super::movable::MoveLock;
use super::{CANCELLED_HERE, LINKED, LOCKED, REACHED, Region, SEEN};
use crate::base::back_off_until;
use crate::shim::SharedCell;
use crate::shim::atomic::AtomicPtr;
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Release};
use crate::wake::{Outcome, Waiter, WakeList};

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
    #[inline(always)]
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
