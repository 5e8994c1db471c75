//! Why a send or a receive failed. The errors of sends hold the message, and print without it.

use std::error::Error;
use std::fmt;

const NO_RECEIVER: &str = "the channel has no receiver left";
const NO_SENDER: &str = "the channel is empty and has no sender left";

/// Implements `Error`, and `Display` with the given text.
macro_rules! impl_error {
    ([$($generics:tt)*] $error:ty, |$this:pat_param| $text:expr) => {
        impl<$($generics)*> fmt::Display for $error {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let $this = self;
                f.write_str($text)
            }
        }

        impl<$($generics)*> Error for $error {}
    };
}

/// Completes the error of a send that fails for a disconnection, or for one `$other` reason, which `$text` describes.
macro_rules! impl_send_error {
    ($error:ident, $other:ident, $is_other:ident, $text:literal) => {
        impl<T> $error<T> {
            /// The message that was not sent.
            pub fn into_inner(self) -> T {
                let (Self::$other(message) | Self::Disconnected(message)) = self;
                message
            }

            #[doc = concat!("Whether this is [`Self::", stringify!($other), "`].")]
            pub fn $is_other(&self) -> bool {
                matches!(self, Self::$other(_))
            }

            /// Whether this is [`Self::Disconnected`].
            pub fn is_disconnected(&self) -> bool {
                matches!(self, Self::Disconnected(_))
            }
        }

        impl<T> fmt::Debug for $error<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}(..)", if self.is_disconnected() { "Disconnected" } else { stringify!($other) })
            }
        }

        impl<T> From<SendError<T>> for $error<T> {
            fn from(error: SendError<T>) -> Self {
                Self::Disconnected(error.0)
            }
        }

        impl_error!([T] $error<T>, |error| if error.is_disconnected() { NO_RECEIVER } else { $text });
    };
}

/// As `impl_send_error!`, for the error of a receive.
macro_rules! impl_recv_error {
    ($error:ident, $other:ident, $is_other:ident, $text:literal) => {
        impl $error {
            #[doc = concat!("Whether this is [`Self::", stringify!($other), "`].")]
            pub fn $is_other(&self) -> bool {
                matches!(self, Self::$other)
            }

            /// Whether this is [`Self::Disconnected`].
            pub fn is_disconnected(&self) -> bool {
                matches!(self, Self::Disconnected)
            }
        }

        impl From<RecvError> for $error {
            fn from(_: RecvError) -> Self {
                Self::Disconnected
            }
        }

        impl_error!([] $error, |error| if error.is_disconnected() { NO_SENDER } else { $text });
    };
}

/// The message of a [`send`](super::Sender::send) that failed because no receiver is left.
///
/// ```
/// let (sender, _) = marline::channel::unbounded();
/// assert_eq!(sender.send(7).unwrap_err().into_inner(), 7);
/// assert_eq!(sender.try_send(7), sender.send(7).map_err(Into::into));
/// assert_eq!(sender.send_timeout(7, std::time::Duration::ZERO), sender.send(7).map_err(Into::into));
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SendError<T>(pub T);

impl<T> SendError<T> {
    /// The message that was not sent.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SendError(..)")
    }
}

impl_error!([T] SendError<T>, |_| NO_RECEIVER);

/// A [`recv`](super::Receiver::recv) failed because the channel is empty and no sender is left.
///
/// ```
/// let (_, receiver) = marline::channel::unbounded::<u8>();
/// assert_eq!(receiver.recv(), Err(marline::channel::RecvError));
/// assert_eq!(receiver.try_recv(), receiver.recv().map_err(Into::into));
/// assert_eq!(receiver.recv_timeout(std::time::Duration::ZERO), receiver.recv().map_err(Into::into));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecvError;

impl_error!([] RecvError, |_| NO_SENDER);

/// Why a [`try_send`](super::Sender::try_send) failed, with its message.
///
/// ```
/// let (sender, _receiver) = marline::channel::bounded::<u8>(0);
/// assert!(sender.try_send(7).unwrap_err().is_full());
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrySendError<T> {
    /// There was no room or, in a rendezvous, no waiting receiver.
    Full(T),
    /// No receiver is left.
    Disconnected(T),
}

impl_send_error!(TrySendError, Full, is_full, "the channel is full");

/// Why a [`send_timeout`](super::Sender::send_timeout) failed, with its message.
///
/// ```
/// let (sender, _receiver) = marline::channel::bounded::<u8>(0);
/// assert!(sender.send_timeout(7, std::time::Duration::ZERO).unwrap_err().is_timeout());
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendTimeoutError<T> {
    /// The time ran out.
    Timeout(T),
    /// No receiver is left.
    Disconnected(T),
}

impl_send_error!(SendTimeoutError, Timeout, is_timeout, "timed out waiting to send on a channel");

/// Why a [`try_recv`](super::Receiver::try_recv) failed.
///
/// ```
/// let (_sender, receiver) = marline::channel::bounded::<u8>(0);
/// assert!(receiver.try_recv().unwrap_err().is_empty());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TryRecvError {
    /// There was no message.
    Empty,
    /// The channel is empty and no sender is left.
    Disconnected,
}

impl_recv_error!(TryRecvError, Empty, is_empty, "the channel is empty");

/// Why a [`recv_timeout`](super::Receiver::recv_timeout) failed.
///
/// ```
/// let (_sender, receiver) = marline::channel::bounded::<u8>(0);
/// assert!(receiver.recv_timeout(std::time::Duration::ZERO).unwrap_err().is_timeout());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecvTimeoutError {
    /// The time ran out.
    Timeout,
    /// The channel is empty and no sender is left.
    Disconnected,
}

impl_recv_error!(RecvTimeoutError, Timeout, is_timeout, "timed out waiting to receive from a channel");
