//! Loom's versions of the names in `src/shim.rs`.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) use loom::sync::Arc;

std::thread_local! {
    /// Whether a load always reads the latest value. One OS thread runs all the threads of a model.
    pub(crate) static FRESH_LOADS: Cell<bool> = const { Cell::new(false) };
}

pub(crate) mod atomic {
    pub(crate) use loom::sync::atomic::{Ordering, fence};

    /// Loom's atomics, with three changes.
    ///
    /// A store is made as a swap. Loom leaves a plain store unordered with another thread's earlier swap, so whoever
    /// spins on a lock could read its own failed attempt for ever. The price is that the stores to one atomic are only
    /// tried in the order in which they ran, and that a store never ends a release sequence.
    ///
    /// Loads conflict with each other, through a second atomic that is never written. Loom remembers only the last
    /// access to an atomic, so it would otherwise never move a load after another thread's load and write.
    ///
    /// A drop counts as a plain access, so loom reports whatever is not ordered before it.
    macro_rules! atomics {
        ($($name:ident$(<$t:ident>)?: $value:ty, $last_use:expr;)*) => {$(
            pub(crate) struct $name$(<$t>)?(loom::sync::atomic::$name$(<$t>)?, loom::sync::atomic::AtomicBool);

            #[allow(dead_code)]
            impl$(<$t>)? $name$(<$t>)? {
                #[track_caller]
                pub(crate) fn new(value: $value) -> Self {
                    $name(loom::sync::atomic::$name::new(value), false.into())
                }

                fn conflict_with_loads(&self) {
                    _ = self.1.compare_exchange(true, true, Ordering::Relaxed, Ordering::Relaxed);
                }

                #[track_caller]
                pub(crate) fn load(&self, order: Ordering) -> $value {
                    if super::FRESH_LOADS.get() {
                        let same = <$value>::default();
                        return self.0.compare_exchange(same, same, order, order).unwrap_or_else(|value| value);
                    }
                    self.conflict_with_loads();
                    self.0.load(order)
                }

                #[track_caller]
                pub(crate) fn fetch_update(
                    &self,
                    success: Ordering,
                    failure: Ordering,
                    update: impl FnMut($value) -> Option<$value>,
                ) -> Result<$value, $value> {
                    self.conflict_with_loads();
                    self.0.fetch_update(success, failure, update)
                }

                #[track_caller]
                pub(crate) fn store(&self, value: $value, order: Ordering) {
                    self.0.swap(value, order);
                }
            }

            impl$(<$t>)? Default for $name$(<$t>)? {
                fn default() -> Self {
                    Self::new(Default::default())
                }
            }

            impl$(<$t>)? std::ops::Deref for $name$(<$t>)? {
                type Target = loom::sync::atomic::$name$(<$t>)?;

                fn deref(&self) -> &Self::Target {
                    &self.0
                }
            }

            impl$(<$t>)? Drop for $name$(<$t>)? {
                fn drop(&mut self) {
                    let last_use: fn(&mut Self) = $last_use;
                    if !std::thread::panicking() {
                        last_use(self);
                    }
                }
            }
        )*};
    }

    atomics! {
        // SAFETY: the drop has the atomic to itself, which is what loom checks here.
        AtomicBool: bool, |it| _ = unsafe { it.0.unsync_load() };
        AtomicU8: u8, |it| it.0.with_mut(|_| ());
        AtomicU32: u32, |it| it.0.with_mut(|_| ());
        AtomicU64: u64, |it| it.0.with_mut(|_| ());
        AtomicIsize: isize, |it| it.0.with_mut(|_| ());
        AtomicUsize: usize, |it| it.0.with_mut(|_| ());
        AtomicPtr<T>: *mut T, |it| it.0.with_mut(|_| ());
    }
}

/// A full fence on each side stands for the asymmetric pair.
///
/// Loom orders everything around any two full fences, which is more than a processor does. So a model that uses the
/// pair finds a fence that is missing or misplaced, but may pass over a weak ordering next to one.
pub(crate) mod asymmetric_fence {
    use std::cell::Cell;

    use super::atomic::{Ordering, fence};

    /// What the system does when it is asked to fence all threads.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) enum Support {
        Working,
        /// It has no such call, so neither side orders anything.
        Absent,
        /// It has the call and has begun to refuse it, as it may once a sandbox is entered.
        Refused,
    }

    std::thread_local! {
        static SUPPORT: Cell<Support> = const { Cell::new(Support::Working) };
    }

    /// This holds for all threads, until the end of the execution.
    pub(crate) fn set_support(support: Support) {
        SUPPORT.set(support);
    }

    pub(crate) fn is_available() -> bool {
        SUPPORT.get() != Support::Absent
    }

    pub(crate) fn light() {
        if is_available() {
            fence(Ordering::SeqCst);
        }
    }

    pub(crate) fn heavy() -> bool {
        let is_working = SUPPORT.get() == Support::Working;
        if is_working {
            fence(Ordering::SeqCst);
        }
        is_working
    }
}

/// A cell whose accesses, and whose drop, loom checks for races.
pub(crate) struct SharedCell<T>(loom::cell::UnsafeCell<T>);

impl<T: Copy + Default> Default for SharedCell<T> {
    #[track_caller]
    fn default() -> SharedCell<T> {
        SharedCell::new(T::default())
    }
}

impl<T: Copy> SharedCell<T> {
    #[track_caller]
    pub(crate) fn new(value: T) -> SharedCell<T> {
        SharedCell(loom::cell::UnsafeCell::new(value))
    }

    #[track_caller]
    pub(crate) fn get(&self) -> T {
        // SAFETY: loom runs one thread at a time, and no reference to the value is ever made.
        self.0.with(|value| unsafe { value.read() })
    }

    #[track_caller]
    pub(crate) fn replace(&self, new: T) -> T {
        // SAFETY: as in `get`.
        self.0.with_mut(|value| unsafe { value.replace(new) })
    }

    #[track_caller]
    pub(crate) fn set(&self, new: T) {
        self.replace(new);
    }
}

impl<T> Drop for SharedCell<T> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.with_mut(|_| ());
        }
    }
}

/// Loom's own `unpark` orders memory even for a thread that never parks, and its `park` never returns spuriously.
/// Either would hide faults.
#[derive(Clone)]
pub(crate) struct Thread(std::sync::Arc<loom::sync::Notify>);

impl Thread {
    pub(crate) fn unpark(&self) {
        self.0.notify();
    }
}

loom::thread_local! {
    static CURRENT: Thread = Thread(Default::default());
    static ELAPSED: Cell<Duration> = Cell::default();
}

pub(crate) fn current() -> Thread {
    CURRENT.with(Thread::clone)
}

/// Each thread has its own clock, which moves only while it is parked, so that an execution can be repeated.
pub(crate) fn now() -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + ELAPSED.with(Cell::get)
}

fn pass(time: Duration) {
    ELAPSED.with(|elapsed| elapsed.set(elapsed.get() + time));
}

/// Lasts long enough for a mutex's waiter to count as starving.
pub(crate) fn park() {
    current().0.wait();
    pass(Duration::from_millis(1));
}

/// Always times out. Loom tries the other threads' steps both before and after that.
pub(crate) fn park_timeout(timeout: Duration) {
    pass(timeout);
}

#[derive(Default)]
pub(crate) struct Backoff {
    has_yielded: bool,
}

impl Backoff {
    /// Two spinners could yield to each other for ever, so after a second failure the execution just runs to its end.
    pub(crate) fn snooze(&mut self) {
        if std::mem::replace(&mut self.has_yielded, true) {
            loom::skip_branch();
        }
        loom::thread::yield_now();
    }
}

pub(crate) const MAY_SPIN: bool = false;

macro_rules! const_fn {
    ($($item:tt)*) => { $($item)* };
}

macro_rules! global {
    ($($(#[$meta:meta])* static $name:ident: $ty:ty = $value:expr;)*) => {
        $(loom::lazy_static! { static ref $name: $ty = Default::default(); })*
    };
}

macro_rules! per_thread {
    ($($(#[$meta:meta])* static $name:ident: $ty:ty = $value:expr;)*) => {
        $(loom::thread_local!(static $name: $ty = $value);)*
    };
}

pub(crate) use {const_fn, global, per_thread};
