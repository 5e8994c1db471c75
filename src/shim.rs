//! The atomics, cells, clock and thread calls of the waiting protocols.
//!
//! The models compile the same protocols against `src/models/shim.rs`, which has loom's versions of these names.

/// For a field that passes from thread to thread, so that the models check each access for a race.
pub(crate) use std::cell::Cell as SharedCell;
pub(crate) use std::sync::{Arc, atomic};
use std::time::{Duration, Instant};

pub(crate) use crate::sys::park::{Thread, current, park, park_timeout};

/// A pair of fences that order memory as two full fences would, with nearly all the cost on one side.
pub(crate) mod asymmetric_fence {
    use std::sync::atomic::{Ordering, compiler_fence};

    pub(crate) use crate::sys::fence::{all_threads as heavy, is_available};

    #[inline(always)]
    pub(crate) fn light() {
        compiler_fence(Ordering::SeqCst);
    }
}

pub(crate) fn now() -> Instant {
    Instant::now()
}

/// Waits a little longer at each call for another thread to leave a short critical section.
#[derive(Default)]
pub(crate) struct Backoff(u32);

impl Backoff {
    pub(crate) fn snooze(&mut self) {
        match self.0 {
            0..7 => {}
            7..32 => std::thread::yield_now(),
            // A yield never reaches a holder of lower OS priority.
            _ => std::thread::sleep(Duration::from_micros(50)),
        }
        // Each look takes the cache line from the holder, so with many waiters the looks must grow rare.
        (0..1 << self.0.min(9)).for_each(|_| std::hint::spin_loop());
        self.0 = self.0.saturating_add(1);
    }
}

/// Whether to poll before parking. The models do not, since every poll would multiply the orders to try.
pub(crate) const MAY_SPIN: bool = true;

/// A `const fn`, except under loom, whose atomics are made at run time.
macro_rules! const_fn {
    ($(#[$meta:meta])* $vis:vis fn $($rest:tt)*) => { $(#[$meta])* $vis const fn $($rest)* };
}

/// Statics that loom makes afresh for each execution. Each begins as the default of its type.
macro_rules! global {
    ($($item:item)*) => { $($item)* };
}

/// Thread-locals that loom keeps for each of its threads.
macro_rules! per_thread {
    ($($(#[$meta:meta])* static $name:ident: $ty:ty = $value:expr;)*) => {
        $(std::thread_local!($(#[$meta])* static $name: $ty = const { $value });)*
    };
}

pub(crate) use {const_fn, global, per_thread};
