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

use std::ptr;

use super::movable::MoveLock;
use super::{CANCELLED_HERE, LINKED, LOCKED, REACHED, Region, SEEN};
use crate::base::{UpdateIf, back_off_until};
use crate::shim::SharedCell;
use crate::shim::atomic::AtomicPtr;
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Release};
use crate::wake::{Outcome, Waiter, WakeList};

/// `first_child` comes last, beside the lock: see [`Region`].
#[repr(C)]
pub(super) struct CancelLinks {
    /// The cancellable wait that is under way in this region, or null.
    waiter: AtomicPtr<Waiter>,
    /// The siblings, guarded by the parent's lock.
    previous: SharedCell<*const Region>,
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
            let is_reached = parent_is_reached || region.has(CANCELLED_HERE);
            let mut next = ptr::null();
            if region.set_reached(is_reached)
                && let Some(links) = region.links()
            {
                if is_reached {
                    links.claim_waiter(wakes);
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
    unsafe fn adopt(&self, child: &Region) {
        // SAFETY: listed regions are linked, and their sibling links are guarded by the lock that this holds.
        unsafe {
            let next = self.0.links_unchecked().first_child.replace(child);
            child.links_unchecked().previous.set(ptr::null());
            child.links_unchecked().next.set(next);
            if let Some(next) = next.as_ref() {
                next.links_unchecked().previous.set(child);
            }
        }
    }
}

impl CancelLinks {
    /// The caller holds the region's lock, which `unregister_waiter` waits for if it finds the slot empty.
    fn claim_waiter(&self, wakes: &WakeList) {
        // SAFETY: a waiter lasts until it is unregistered, and then until its wake if somebody has claimed it.
        unsafe {
            if let Some(waiter) = self.waiter.swap(ptr::null_mut(), AcqRel).as_ref() {
                wakes.claim(waiter, Outcome::CANCELLED);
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

    /// Says whether that changed the flag. The caller holds the lock.
    fn set_reached(&self, is_reached: bool) -> bool {
        let flag = if is_reached { REACHED } else { 0 };
        let change = |state| (state & REACHED != flag).then_some(state & !(REACHED | SEEN) | flag);
        self.state.update_if(AcqRel, Acquire, change).is_ok()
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

    /// The region in whose list this one belongs: its parent, unless a shield is between them.
    ///
    /// # Safety
    /// As for [`Region::parent`].
    unsafe fn list_owner(&self) -> Option<&Region> {
        // SAFETY: the region does not move while the result is in use.
        unsafe { self.parent() }.filter(|parent| parent.is_cancellable() && self.is_cancellable())
    }

    /// Links this region, and every region above it that a cancellation could come from.
    #[cold]
    pub(super) fn link_path(&self) {
        let mut moves = MoveLock::default();
        let path = std::iter::successors(Some(self), |region| {
            moves.lock_if_shared(region);
            // SAFETY: a region that another thread could move stays in place while `moves` is held.
            unsafe { region.list_owner() }
        });
        let unlinked_ancestors: Vec<_> = path.skip(1).take_while(|region| !region.has(LINKED)).collect();
        for region in unlinked_ancestors.into_iter().rev().chain([self]) {
            // SAFETY: `moves` is still held, and the ancestors have been linked first.
            unsafe { region.link() };
        }
    }

    /// # Safety
    /// The region does not move meanwhile, and the owner of its list is linked.
    unsafe fn link(&self) {
        // SAFETY: the region does not move meanwhile.
        let parent = unsafe { self.list_owner() }.map(Region::lock);
        let _locked = self.lock();
        if self.has(LINKED) {
            return;
        }
        let links = CancelLinks {
            first_child: SharedCell::new(ptr::null()),
            previous: SharedCell::new(ptr::null()),
            next: SharedCell::new(ptr::null()),
            waiter: AtomicPtr::new(ptr::null_mut()),
        };
        // SAFETY: nobody reads the links before `LINKED` is set.
        unsafe { (*self.links.get()).write(links) };
        let mut flags = LINKED;
        if let Some(parent) = &parent {
            // SAFETY: the parent is linked, and this region was in no list.
            unsafe { parent.adopt(self) };
            flags |= parent.0.state.load(Acquire) & REACHED;
        }
        self.state.fetch_or(flags, Release);
    }

    /// Brings `REACHED` up to date in this region and below, after a change to its parent or to its own cancellation.
    /// If the region `has_moved`, it is first put in the list of its new parent.
    ///
    /// # Safety
    /// The region does not move meanwhile. If it has moved, it is linked and in no list, and the new owner is linked.
    pub(super) unsafe fn inherit_from_parent(&self, has_moved: bool, wakes: &WakeList) {
        // SAFETY: the region does not move meanwhile.
        let parent = unsafe { self.list_owner() }.map(Region::lock);
        if has_moved && let Some(parent) = &parent {
            // SAFETY: both regions are linked, and this one is in no list.
            unsafe { parent.adopt(self) };
        }
        let locked = self.lock();
        let inherits = self.has(LINKED) && parent.as_ref().is_some_and(|parent| parent.0.has(REACHED));
        locked.update_subtree(inherits, wakes);
    }

    /// Undoes the linking of a region that has no linked children.
    ///
    /// # Safety
    /// The region is linked. Nothing waits in it, and no other thread runs below it.
    pub(super) unsafe fn unlink_if_childless(&self) {
        let locked = self.lock();
        // SAFETY: the region is linked.
        let is_childless = unsafe { self.links_unchecked() }.first_child.get().is_null();
        drop(locked);
        if is_childless {
            // SAFETY: the region is linked, and stops being so next.
            unsafe { self.leave_parent() };
            self.state.fetch_and(!LINKED, Release);
            self.lock().update_subtree(false, &WakeList::default());
        }
    }

    /// Takes the region out of its parent's list.
    ///
    /// # Safety
    /// The region is linked, and does not move meanwhile. Next it ends, is unlinked, or joins another list.
    #[cold]
    pub(super) unsafe fn leave_parent(&self) {
        // SAFETY: the region does not move meanwhile.
        let Some(parent) = unsafe { self.list_owner() }.map(Region::lock) else { return };
        // SAFETY: this region, its parent and its siblings are linked, and the parent's lock is held.
        unsafe {
            let (previous, next) = (self.links_unchecked().previous.get(), self.links_unchecked().next.get());
            match previous.as_ref() {
                Some(previous) => previous.links_unchecked().next.set(next),
                None => parent.0.links_unchecked().first_child.set(next),
            }
            if let Some(next) = next.as_ref() {
                next.links_unchecked().previous.set(previous);
            }
        }
    }
}
