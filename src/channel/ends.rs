//! The two ends of a channel, and the receiver's iterators.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::shared::{Channel, RECEIVERS, SENDERS};
use super::{RecvError, RecvTimeoutError, SendError, SendTimeoutError, TryRecvError, TrySendError};
use crate::base::impl_debug;
use crate::{context, wait};

/// A channel that holds up to `capacity` messages. Memory is allocated as they arrive, so any capacity will do.
///
/// With a capacity of zero it is a rendezvous: a send ends only when a receiver has its message.
///
/// ```
/// let (sender, receiver) = marline::channel::bounded(1);
/// assert!(sender.try_send('a').is_ok());
/// assert!(sender.try_send('b').unwrap_err().is_full());
/// assert_eq!(receiver.recv(), Ok('a'));
/// ```
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    open(Some(capacity))
}

/// A channel that is never full, so that no send waits.
///
/// ```
/// let (sender, receiver) = marline::channel::unbounded();
/// (0..1000).for_each(|n| sender.send(n).unwrap());
/// assert_eq!(receiver.len(), 1000);
/// ```
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    open(None)
}

fn open<T>(capacity: Option<usize>) -> (Sender<T>, Receiver<T>) {
    let channel = Arc::new(Channel::new(capacity));
    (Sender { channel: Arc::clone(&channel) }, Receiver { channel })
}

/// The sending end of a channel. Share it by reference, or clone it; dropping the last one disconnects the channel.
///
/// ```
/// let (sender, receiver) = marline::channel::bounded(0);
/// for id in 0..3 {
///     let sender = sender.clone();
///     marline::spawn(move || sender.send(id));
/// }
/// drop(sender);
/// assert_eq!(receiver.iter().sum::<u32>(), 3);
/// ```
pub struct Sender<T> {
    pub(super) channel: Arc<Channel<T>>,
}

impl<T> Sender<T> {
    /// Sends `message`, waiting while the channel is full. It comes back in the error if no receiver is left.
    /// A cancellation point. It lets other tasks run only if it has to wait.
    #[inline]
    #[track_caller]
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        self.channel.send(message, Duration::MAX).map_err(|error| SendError(error.into_inner()))
    }

    /// As [`Sender::send`], but also gives the message back if `timeout` passes first. A cancellation point.
    #[track_caller]
    pub fn send_timeout(&self, message: T, timeout: Duration) -> Result<(), SendTimeoutError<T>> {
        self.channel.send(message, timeout)
    }

    /// Sends `message` if there is room or, in a rendezvous, a waiting receiver. Never waits.
    #[inline]
    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        self.channel.try_send(message)
    }
}

/// The receiving end of a channel. Share it by reference, or clone it; dropping the last one disconnects the channel
/// and drops the messages in it. If their destructors panic, all still run, and the first panic leaves that drop.
///
/// ```
/// let (sender, receiver) = marline::channel::bounded(4);
/// let echo = marline::spawn(move || receiver.recv());
/// sender.send("hello").unwrap();
/// assert_eq!(echo.join().unwrap(), Ok("hello"));
/// ```
pub struct Receiver<T> {
    pub(super) channel: Arc<Channel<T>>,
}

impl<T> Receiver<T> {
    /// Waits for a message. It fails once the channel is empty and no sender is left. A cancellation point.
    /// It may let other tasks run even if a message is there.
    #[inline]
    #[track_caller]
    pub fn recv(&self) -> Result<T, RecvError> {
        self.channel.recv(Duration::MAX).map_err(|_| RecvError)
    }

    /// As [`Receiver::recv`], but also fails if `timeout` passes first. A cancellation point.
    #[track_caller]
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.channel.recv(timeout)
    }

    /// As [`Receiver::recv`], but also fails if `deadline` passes first, by [`time::now`](crate::time::now). A
    /// cancellation point.
    ///
    /// ```
    /// use marline::channel::{RecvTimeoutError, unbounded};
    /// use std::time::{Duration, Instant};
    ///
    /// let (_sender, receiver) = unbounded::<u8>();
    /// let deadline = Instant::now() + Duration::from_millis(1);
    /// assert_eq!(receiver.recv_deadline(deadline), Err(RecvTimeoutError::Timeout));
    /// ```
    #[track_caller]
    pub fn recv_deadline(&self, deadline: Instant) -> Result<T, RecvTimeoutError> {
        self.channel.recv(deadline.saturating_duration_since(wait::now()))
    }

    /// Takes a queued message or, in a rendezvous, that of a waiting sender. It never waits, except while a
    /// [`select!`](crate::select) that it has met in a rendezvous makes its message. It is no cancellation point.
    #[inline]
    #[track_caller]
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        // The sender may be a task that the isolation keeps from running.
        self.channel.try_recv(|| !context::is_isolated())
    }

    /// Receives until the channel is empty and no sender is left. Each step may wait, and is a cancellation point.
    pub fn iter(&self) -> Iter<'_, T> {
        Iter(self)
    }

    /// Receives until the channel is empty. Each step waits no more than [`Receiver::try_recv`] does.
    pub fn try_iter(&self) -> TryIter<'_, T> {
        TryIter(self)
    }
}

/// What the two ends have in common. `$side` is the side of the channel that counts the end's handles.
macro_rules! impl_end {
    ($end:ty, $side:ident) => {
        impl<T> $end {
            /// How many messages are queued. Those of waiting senders do not count. Never waits.
            pub fn len(&self) -> usize {
                self.channel.len()
            }

            /// Whether no message is queued, as is always so in a rendezvous. Never waits.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// Whether there is no room in the queue, as is always so in a rendezvous. Never waits.
            pub fn is_full(&self) -> bool {
                self.capacity() == Some(self.len())
            }

            /// How many messages the channel can hold, or `None` if it is unbounded.
            pub fn capacity(&self) -> Option<usize> {
                self.channel.capacity
            }
        }

        impl<T> Clone for $end {
            fn clone(&self) -> Self {
                self.channel.add_handle($side);
                Self { channel: Arc::clone(&self.channel) }
            }
        }

        impl<T> Drop for $end {
            fn drop(&mut self) {
                self.channel.drop_handle($side);
            }
        }

        impl_debug!([T] $end, |end| { len: end.len(), capacity: end.capacity() });
    };
}

impl_end!(Sender<T>, SENDERS);
impl_end!(Receiver<T>, RECEIVERS);

impl<'a, T> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<T> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter(self)
    }
}

/// Makes an iterator of a wrapper around a receiver. It ends when the method `$receive` fails.
macro_rules! impl_iterator {
    ($(#[$attribute:meta])? $name:ident<$($lifetime:lifetime,)? T>, $receive:ident) => {
        impl<T> Iterator for $name<$($lifetime,)? T> {
            type Item = T;

            #[inline]
            $(#[$attribute])?
            fn next(&mut self) -> Option<T> {
                self.0.$receive().ok()
            }
        }

        impl<T> fmt::Debug for $name<$($lifetime,)? T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.0).finish()
            }
        }
    };
}

/// The iterator of [`Receiver::iter`].
///
/// ```
/// let (sender, receiver) = marline::channel::unbounded();
/// sender.send(7).unwrap();
/// drop(sender);
/// assert!(receiver.iter().eq([7]));
/// ```
pub struct Iter<'a, T>(&'a Receiver<T>);

impl_iterator!(#[track_caller] Iter<'_, T>, recv);

impl<T> FusedIterator for Iter<'_, T> {}

/// As [`Iter`], but it owns its receiver.
///
/// ```
/// let (sender, receiver) = marline::channel::unbounded();
/// sender.send(7).unwrap();
/// drop(sender);
/// assert!(receiver.into_iter().eq([7]));
/// ```
pub struct IntoIter<T>(Receiver<T>);

impl_iterator!(#[track_caller] IntoIter<T>, recv);

impl<T> FusedIterator for IntoIter<T> {}

/// The iterator of [`Receiver::try_iter`].
///
/// ```
/// let (sender, receiver) = marline::channel::unbounded();
/// sender.send(7).unwrap();
/// assert!(receiver.try_iter().eq([7]));
/// ```
pub struct TryIter<'a, T>(&'a Receiver<T>);

impl_iterator!(TryIter<'_, T>, try_recv);
