//! Locks that do without the operating system, for things that take no longer than a few instructions.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

use crate::shim::atomic::AtomicBool;
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::shim::{Backoff, MAY_SPIN, asymmetric_fence, const_fn};

/// Calls `is_done` before each of `pauses`, which count spin-loop hints. Says whether it came true in that time.
#[inline]
pub(crate) fn spin_until(pauses: impl IntoIterator<Item = u32>, mut is_done: impl FnMut() -> bool) -> bool {
    for pause in pauses.into_iter().take_while(|_| MAY_SPIN) {
        if is_done() {
            return true;
        }
        for _ in 0..pause {
            std::hint::spin_loop();
        }
    }
    false
}

/// Calls `is_done` until it is true, for a wait on another thread that is in a short critical section. In case that
/// thread has been preempted, this goes from spinning to yielding, and then to sleeping.
#[inline]
pub(crate) fn back_off_until(mut is_done: impl FnMut() -> bool) {
    let mut backoff = Backoff::default();
    while !is_done() {
        backoff.snooze();
    }
}

/// Takes one atomic operation where an OS mutex takes two. Never held over a switch or around user code.
#[derive(Default)]
pub(crate) struct SpinLock<T> {
    locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives the value to one thread at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

// No user code runs under the lock, so a panic never leaves the value half changed.
impl<T> std::panic::UnwindSafe for SpinLock<T> {}
impl<T> std::panic::RefUnwindSafe for SpinLock<T> {}

pub(crate) struct SpinGuard<'a, T> {
    held: Held<'a>,
    value: &'a UnsafeCell<T>,
}

/// Keeps a lock of any type taken, with no access to its value.
pub(crate) struct Held<'a>(&'a AtomicBool);

impl<T> SpinLock<T> {
    const_fn! {
        pub(crate) fn new(value: T) -> SpinLock<T> {
            SpinLock { locked: AtomicBool::new(false), value: UnsafeCell::new(value) }
        }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
        self.lock_with(|| false)
    }

    /// # Safety
    /// The caller has taken the lock and forgotten the guard, and makes only one guard at a time with this.
    pub(crate) unsafe fn assume_locked(&self) -> SpinGuard<'_, T> {
        SpinGuard { held: Held(&self.locked), value: &self.value }
    }

    /// If it `is_patient`, this stays away for about a microsecond if the lock is taken. Threads that all lock in tight
    /// loops then take turns of many operations each, where they would otherwise move the cache line for every one.
    #[inline(always)]
    pub(crate) fn lock_with(&self, is_patient: impl FnOnce() -> bool) -> SpinGuard<'_, T> {
        if self.locked.swap(true, Acquire) {
            contend(&self.locked, is_patient());
        }
        SpinGuard { held: Held(&self.locked), value: &self.value }
    }
}

#[cold]
fn contend(locked: &AtomicBool, patience: bool) {
    let try_lock = || !locked.load(Relaxed) && !locked.swap(true, Acquire);
    if !patience || !(spin_until([32], || false) || spin_until([64, 128, 256], try_lock)) {
        back_off_until(try_lock);
    }
}

impl<'a, T> SpinGuard<'a, T> {
    pub(crate) fn into_held(self) -> Held<'a> {
        self.held
    }
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.value.get() }
    }
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

/// A lock that one thread, its owner, hardly ever has to take.
///
/// It guards a linked list of values on the owner's stacks, which the owner changes all the time and other threads
/// read rarely. The danger is that a reader follows a link to a value that the owner has unlinked and then freed.
///
/// - The owner unlinks a value with a plain store, and then calls [`BiasedLock::is_requested`]. Only if that is true
///   does it take the lock, before it frees the value.
/// - A reader takes the lock, sets the request flag, and has the operating system run a fence on every thread.
///
/// That fence falls either after the owner's store, and then the reader does not see the value, or before the owner's
/// load of the flag, and then the owner waits for the lock. The owner itself needs only a compiler fence.
///
/// While the system has no such call, or only a slow one, the owner leaves the flag set, and this is an ordinary lock.
///
/// Model: `models::biased_lock`.
pub(crate) struct BiasedLock {
    requested: AtomicBool,
    /// The value says whether the owner is sure to see `requested` as set, so that a reader needs no fence.
    lock: SpinLock<bool>,
}

/// The lock, held by its owner.
pub(crate) struct OwnerGuard<'a> {
    requested: &'a AtomicBool,
    owner_sees_request: SpinGuard<'a, bool>,
}

/// It is requested, until its owner first clears that.
impl Default for BiasedLock {
    fn default() -> BiasedLock {
        BiasedLock { requested: AtomicBool::new(true), lock: SpinLock::new(true) }
    }
}

impl BiasedLock {
    /// Whether the owner has to take the lock. It asks after each change to its list.
    #[inline(always)]
    pub(crate) fn is_requested(&self) -> bool {
        asymmetric_fence::light();
        let requested = self.requested.load(Relaxed);
        asymmetric_fence::light();
        requested
    }

    /// Asks the owner to take the lock soon. Once it has cleared the request, it sees what came before this call.
    #[inline(always)]
    pub(crate) fn request(&self) {
        self.requested.store(true, Release);
    }

    /// # Safety
    /// The caller is the owner. Readers rely on no other thread clearing the request.
    pub(crate) unsafe fn lock_as_owner(&self) -> OwnerGuard<'_> {
        OwnerGuard { requested: &self.requested, owner_sees_request: self.lock.lock() }
    }

    /// Takes all of `locks`, with at most one fence. Gives `None` if the system refuses it. Nothing that the reader can
    /// reach in their lists is freed until the result is dropped.
    ///
    /// Readers that take several locks must agree on their order.
    pub(crate) fn lock_as_reader<'a>(locks: impl IntoIterator<Item = &'a BiasedLock>) -> Option<impl Sized> {
        let lock_and_request = |lock: &'a BiasedLock| {
            let owner_sees_request = lock.lock.lock();
            lock.request();
            owner_sees_request
        };
        let mut guards: Vec<_> = locks.into_iter().map(lock_and_request).collect();
        if guards.iter().any(|guard| !**guard) && !asymmetric_fence::heavy() {
            return None;
        }
        for guard in &mut guards {
            **guard = true;
        }
        Some(guards)
    }
}

impl OwnerGuard<'_> {
    /// With false, lets the owner go without the lock until the next request. With true, makes it take the lock after
    /// every change, which spares readers the fence.
    pub(crate) fn set_request(&mut self, is_kept: bool) {
        *self.owner_sees_request = is_kept;
        if is_kept { self.requested.store(true, Release) } else { _ = self.requested.swap(false, AcqRel) }
    }
}
