//! A value that is written once.

use std::time::Duration;
use std::{fmt, mem};

use super::Once;
use crate::shim::const_fn;

const REENTERED: &str = "a OnceLock was initialised from inside its own initialiser, which would wait for itself";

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
    const_fn! {
        /// An empty cell.
        pub fn new() -> OnceLock<T> {
            OnceLock { once: Once::new(), value: std::sync::OnceLock::new() }
        }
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
        if let Some(value) = self.get() {
            return value;
        }
        self.once.call_once(|| _ = self.value.set(f()));
        self.get().expect(REENTERED)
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
        let mut outcome = Ok(());
        self.once.run(|| {
            outcome = f().map(|value| _ = self.value.set(value));
            outcome.is_ok()
        });
        outcome?;
        Ok(self.get().expect(REENTERED))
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
