//! Noticing that this process is a copy made by `fork`, which has only the thread that made the call.
//!
//! The other threads have vanished in the midst of whatever they were doing, perhaps with a lock held.

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Differs between a process and its parent, once [`watch`] has been called.
#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

pub(crate) fn watch() {
    extern "C" fn advance() {
        GENERATION.fetch_add(1, Relaxed);
    }
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Relaxed) {
        // SAFETY: the handler only changes an atomic.
        unsafe { call_in_children(advance) };
    }
}

/// Has each later child call `handler` before its `fork` returns, after the handlers of earlier calls.
///
/// # Safety
/// `handler` neither allocates nor waits for a lock, since the child has lost the threads that may hold one.
#[cfg_attr(not(unix), expect(unused_variables))]
pub(crate) unsafe fn call_in_children(handler: extern "C" fn()) {
    // SAFETY: the caller vouches for the handler. The call fails only for want of memory.
    #[cfg(unix)]
    let _ = unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// A static that is made on first use, and made afresh in a child. The parent's is leaked there.
pub(crate) struct PerProcess<T> {
    current: AtomicPtr<(u32, T)>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    pub(crate) const fn new(make: fn() -> T) -> PerProcess<T> {
        PerProcess { current: AtomicPtr::new(ptr::null_mut()), make }
    }

    #[inline]
    pub(crate) fn get(&'static self) -> &'static T {
        let current = self.current.load(Acquire);
        // SAFETY: a value that has been published is never freed.
        match unsafe { current.as_ref() } {
            Some((made_in, value)) if *made_in == generation() => value,
            _ => self.replace(current),
        }
    }

    #[cold]
    fn replace(&'static self, stale: *mut (u32, T)) -> &'static T {
        watch();
        let mut new = ManuallyDrop::new(Box::new((generation(), (self.make)())));
        if self.current.compare_exchange(stale, &raw mut **new, AcqRel, Relaxed).is_err() {
            drop(ManuallyDrop::into_inner(new));
        }
        self.get()
    }
}
