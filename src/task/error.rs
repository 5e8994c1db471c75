//! Why work gave no result.

use std::any::Any;
use std::error::Error;
use std::fmt;

use crate::context::unwind::Payload;

/// A task was cancelled, or panicked.
///
/// ```
/// let error = marline::spawn(|| marline::task::exit()).join().unwrap_err();
/// assert!(error.is_cancelled() && !error.is_panic());
/// ```
pub struct JoinError(pub(super) Option<Payload>);

// SAFETY: through a shared reference the payload is only ever read as a string.
unsafe impl Sync for JoinError {}

impl JoinError {
    /// Whether the task was cancelled, or called [`exit`](super::exit).
    pub fn is_cancelled(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the task panicked.
    pub fn is_panic(&self) -> bool {
        self.0.is_some()
    }

    /// The panic's payload, for [`std::panic::resume_unwind`].
    ///
    /// # Panics
    /// If the task was cancelled.
    #[track_caller]
    pub fn into_panic(self) -> Box<dyn Any + Send> {
        self.0.expect("`into_panic` was called on the error of a task that was cancelled")
    }

    /// The panic's payload, or this error again if the task was cancelled.
    ///
    /// ```
    /// let error = marline::spawn(|| marline::task::exit()).join().unwrap_err();
    /// assert!(error.try_into_panic().unwrap_err().is_cancelled());
    /// ```
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, JoinError> {
        self.0.ok_or(JoinError(None))
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(payload) = &self.0 else { return f.write_str("the task was cancelled") };
        match payload.downcast_ref::<&str>().copied().or_else(|| payload.downcast_ref::<String>().map(String::as_str)) {
            Some(message) => write!(f, "the task panicked: {message}"),
            None => f.write_str("the task panicked"),
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinError").field(&format_args!("{self}")).finish()
    }
}

impl Error for JoinError {}

/// The work of a [`timeout`](super::timeout) was cancelled because its time ran out.
///
/// ```
/// use std::{io, time::Duration};
///
/// let late = marline::task::timeout(Duration::from_millis(1), || marline::sleep(Duration::MAX)).unwrap_err();
/// assert_eq!(io::Error::from(late).kind(), io::ErrorKind::TimedOut);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOut;

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("timed out")
    }
}

impl Error for TimedOut {}

impl From<TimedOut> for std::io::Error {
    fn from(error: TimedOut) -> std::io::Error {
        std::io::Error::new(std::io::ErrorKind::TimedOut, error)
    }
}
