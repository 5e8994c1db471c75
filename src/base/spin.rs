//! Waiting without the operating system, for things that take no longer than a few instructions.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

use crate::shim::atomic::AtomicBool;
use crate::shim::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::shim::{Backoff, MAY_SPIN, const_fn};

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
        self.lock_with(false)
    }

    /// # Safety
    /// The caller has taken the lock and forgotten the guard, and makes only one guard at a time with this.
    pub(crate) unsafe fn assume_locked(&self) -> SpinGuard<'_, T> {
        SpinGuard { held: Held(&self.locked), value: &self.value }
    }

    pub(crate) fn into_inner(self) -> T {
        self.value.into_inner()
    }

    /// With `patience`, this stays away for about a microsecond if the lock is taken. Threads that all lock in tight
    /// loops then take turns of many operations each, where they would otherwise move the cache line for every one.
    #[inline(always)]
    pub(crate) fn lock_with(&self, patience: bool) -> SpinGuard<'_, T> {
        if self.locked.swap(true, Acquire) {
            contend(&self.locked, patience);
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
