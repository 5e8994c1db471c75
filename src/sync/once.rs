//! Code that runs to its end once, and a value that is written by such code.
#![allow(unsafe_code)]

use std::convert::Infallible;
use std::time::Duration;
use std::{fmt, mem};

use crate::base::{Defer, Id, impl_debug};
use crate::context;
use crate::shim::atomic::AtomicBool;
use crate::shim::atomic::Ordering::{Acquire, Release};
use crate::wait::{Choice, Contended, LockHolder, QueueGuard, Reason, Subject, Wait, WaitQueue};

/// The list of those who have an initialiser of their own. After a failure only one of them is woken, to run it.
const CANDIDATES: usize = 0;
/// The list of those who only wait for the completion.
const WATCHERS: usize = 1;

/// Runs one initialiser, which may wait, while other callers wait for it.
///
/// If the initialiser panics or is cancelled, the next caller runs its own.
///
/// ```
/// use marline::sync::Once;
///
/// static SETUP: Once = Once::new();
///
/// let (a, b) = marline::join(|| SETUP.call_once(marline::yield_now), || SETUP.call_once(marline::yield_now));
/// assert!(a != b && SETUP.is_completed());
/// ```
pub struct Once {
    /// Set before the runner takes the lock to wake the waiters.
    completed: AtomicBool,
    holder: LockHolder,
    /// The region around the running initialiser.
    runner: WaitQueue<Option<Id>, (), 2>,
}

// SAFETY: the queue is a field, and passing a wake on only notifies.
unsafe impl Contended<Option<Id>, (), 2> for Once {
    fn queue(&self) -> &WaitQueue<Option<Id>, (), 2> {
        &self.runner
    }

    unsafe fn pass_on(&self, runner: &mut QueueGuard<'_, Option<Id>, (), 2>, _: usize, (): &mut ()) {
        if runner.is_none() {
            runner.notify_runnable(self, CANDIDATES, Choice::Earliest, |()| true);
        }
    }
}

/// Whether the calling code is part of the initialiser that runs in `runner`.
fn is_inside(runner: Option<Id>) -> bool {
    runner.is_some_and(|runner| context::with_current(|region| region.is_within(runner)))
}

impl Once {
    /// One whose initialiser has not run.
    pub const fn new() -> Once {
        Once { completed: AtomicBool::new(false), holder: LockHolder::new(), runner: WaitQueue::new(None) }
    }

    /// Whether an initialiser has returned. Never waits.
    #[inline]
    pub fn is_completed(&self) -> bool {
        self.completed.load(Acquire)
    }

    /// Runs `f` unless an initialiser has completed, and says whether it did. If another is running, this first waits
    /// for it, and only then is it a cancellation point.
    ///
    /// From inside the running initialiser, its scopes and its joins, it gives `false` at once. A task from `spawn` is
    /// not inside, so the initialiser must not wait for one that calls this.
    #[inline]
    #[track_caller]
    pub fn call_once(&self, f: impl FnOnce()) -> bool {
        let infallible = || {
            f();
            Ok::<(), Infallible>(())
        };
        !self.is_completed() && self.run(infallible) == Ok(true)
    }

    /// As `call_once`, but an `f` that fails has not completed, so the next caller runs its own.
    #[cold]
    #[track_caller]
    fn run<E>(&self, f: impl FnOnce() -> Result<(), E>) -> Result<bool, E> {
        let wait = Wait::cancellable(Reason::Once).on(Subject::Lock(&self.holder));
        context::nest(|region| {
            if !self.take_turn(Id::of(region), &wait) {
                return Ok(false);
            }
            let _step_down = Defer(|| {
                let mut runner = self.runner.lock();
                self.holder.clear();
                *runner = None;
                if self.is_completed() {
                    runner.notify_list(CANDIDATES);
                    runner.notify_list(WATCHERS);
                } else {
                    runner.notify_runnable(self, CANDIDATES, Choice::Earliest, |()| true);
                }
            });
            f()?;
            self.completed.store(true, Release);
            Ok(true)
        })
    }

    /// Makes `region` the runner, unless there is nothing for it to do.
    fn take_turn(&self, region: Id, wait: &Wait) -> bool {
        loop {
            let mut runner = self.runner.lock();
            if self.is_completed() || is_inside(*runner) {
                return false;
            }
            if runner.is_none() {
                self.holder.set();
                *runner = Some(region);
                return true;
            }
            runner.wait_in(CANDIDATES, wait, ()).unwrap_or_else(|missed| missed.unwind_if_cancelled());
        }
    }

    /// Waits until an initialiser has completed. A cancellation point.
    ///
    /// # Panics
    /// Inside the running initialiser.
    #[track_caller]
    pub fn wait(&self) {
        _ = self.wait_timeout(Duration::MAX);
    }

    /// As [`wait`](Self::wait), but gives `false` if `timeout` passes first.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    #[inline]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        context::cancel::checkpoint();
        self.is_completed() || self.watch(timeout)
    }

    #[cold]
    #[track_caller]
    fn watch(&self, timeout: Duration) -> bool {
        let wait = Wait::cancellable(Reason::Once).on(Subject::Lock(&self.holder)).timeout(timeout);
        let runner = self.runner.lock();
        if is_inside(*runner) {
            drop(runner);
            panic!("the initialiser of a Once or OnceLock cannot wait for itself");
        }
        // Only the completion notifies the watchers.
        self.is_completed() || runner.wait_in(WATCHERS, &wait, ()).map_err(|it| it.unwind_if_cancelled()).is_ok()
    }
}

impl Default for Once {
    fn default() -> Once {
        Once::new()
    }
}

impl_debug!([] Once, |once| { completed: once.is_completed() });

/// A value that is written once, by an initialiser that may wait.
///
/// If the initialiser panics or is cancelled, the next caller runs its own.
///
/// ```
/// use marline::sync::OnceLock;
///
/// static SQUARES: OnceLock<Vec<u32>> = OnceLock::new();
///
/// let squares = SQUARES.get_or_init(|| marline::spawn(|| (0..10).map(|n| n * n).collect()).join().unwrap());
/// assert_eq!(squares[7], 49);
/// assert!(SQUARES.set(Vec::new()).is_err());
/// ```
pub struct OnceLock<T> {
    once: Once,
    /// Only storage: `once` lets one caller reach it, with a finished value, so it never blocks a thread.
    value: std::sync::OnceLock<T>,
}

impl<T> OnceLock<T> {
    /// An empty cell.
    pub const fn new() -> OnceLock<T> {
        OnceLock { once: Once::new(), value: std::sync::OnceLock::new() }
    }

    /// The value, if there is one yet. Never waits.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// The value, if there is one, to change.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.get_mut()
    }

    /// The value, made by `f` if there is none. If another initialiser is running, this first waits for it, and only
    /// then is it a cancellation point.
    ///
    /// # Panics
    /// Inside this cell's running initialiser, its scopes and its joins.
    #[inline]
    #[track_caller]
    pub fn get_or_init(&self, f: impl FnOnce() -> T) -> &T {
        let Ok(value) = self.get_or_try_init(|| Ok::<T, Infallible>(f()));
        value
    }

    /// As [`get_or_init`](Self::get_or_init), for an initialiser that may fail. It waits in the same way.
    ///
    /// # Errors
    /// With the error of `f`. The cell then stays empty, and the next caller, who may be waiting already, runs its own.
    ///
    /// # Panics
    /// Inside this cell's running initialiser, its scopes and its joins.
    ///
    /// ```
    /// let port = marline::sync::OnceLock::<u16>::new();
    /// assert!(port.get_or_try_init(|| "http".parse()).is_err());
    /// assert_eq!(port.get_or_try_init(|| "80".parse()), Ok(&80));
    /// assert_eq!(port.get_or_try_init(|| "443".parse()), Ok(&80));
    /// ```
    #[inline]
    #[track_caller]
    pub fn get_or_try_init<E>(&self, f: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        self.once.run(|| f().map(|value| _ = self.value.set(value)))?;
        Ok(self.get().expect("a OnceLock was initialised from inside its own initialiser, which would wait for itself"))
    }

    /// Stores `value`, or gives it back if there is one already. It waits and panics as
    /// [`get_or_init`](Self::get_or_init) does.
    #[track_caller]
    pub fn set(&self, value: T) -> Result<(), T> {
        let mut value = Some(value);
        self.get_or_init(|| value.take().expect("an initialiser runs once"));
        value.map_or(Ok(()), Err)
    }

    /// Waits until there is a value. A cancellation point.
    ///
    /// # Panics
    /// Inside this cell's running initialiser.
    #[track_caller]
    pub fn wait(&self) -> &T {
        self.wait_timeout(Duration::MAX).expect("a wait with no deadline does not time out")
    }

    /// As [`wait`](Self::wait), but gives `None` if `timeout` passes first.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn wait_timeout(&self, timeout: Duration) -> Option<&T> {
        _ = self.once.wait_timeout(timeout);
        self.get()
    }

    /// Takes the value out, and leaves the cell empty.
    pub fn take(&mut self) -> Option<T> {
        mem::take(self).into_inner()
    }

    /// The value, if there is one.
    pub fn into_inner(self) -> Option<T> {
        self.value.into_inner()
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> OnceLock<T> {
        OnceLock::new()
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> OnceLock<T> {
        let cell = OnceLock::new();
        cell.get_or_init(|| value);
        cell
    }
}

impl<T: Clone> Clone for OnceLock<T> {
    fn clone(&self) -> OnceLock<T> {
        self.get().cloned().map_or_else(OnceLock::new, OnceLock::from)
    }
}

impl<T: PartialEq> PartialEq for OnceLock<T> {
    fn eq(&self, other: &OnceLock<T>) -> bool {
        self.get() == other.get()
    }
}

impl<T: Eq> Eq for OnceLock<T> {}

impl<T: fmt::Debug> fmt::Debug for OnceLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OnceLock").field(&self.get()).finish()
    }
}
