//! The receiving end, and its iterators.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::shared::{Channel, Side};
use super::{RecvError, RecvTimeoutError, TryRecvError};
use crate::{context, wait};

/// The receiving end of a channel. Share it by reference, or clone it; dropping the last one disconnects the channel
/// and drops the messages in it.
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

    /// As [`Receiver::recv`], but also fails if `deadline` passes first. A cancellation point.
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
    /// [`select!`](crate::select) that it has met in a rendezvous makes its message.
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

    /// Receives until the channel is empty. Never waits.
    pub fn try_iter(&self) -> TryIter<'_, T> {
        TryIter(self)
    }

    /// How many messages are queued. Those of waiting senders do not count.
    pub fn len(&self) -> usize {
        self.channel.len()
    }

    /// Whether no message is queued, as is always so in a rendezvous.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether there is no room in the queue, as is always so in a rendezvous.
    pub fn is_full(&self) -> bool {
        self.capacity() == Some(self.len())
    }

    /// How many messages the channel can hold, or `None` if it is unbounded.
    pub fn capacity(&self) -> Option<usize> {
        self.channel.capacity
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Receiver<T> {
        self.channel.add_handle(Side::Receivers);
        Receiver { channel: Arc::clone(&self.channel) }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.channel.drop_handle(Side::Receivers);
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("len", &self.len()).field("capacity", &self.capacity()).finish()
    }
}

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

/// The iterator of [`Receiver::iter`].
///
/// ```
/// let (sender, receiver) = marline::channel::unbounded();
/// sender.send(7).unwrap();
/// drop(sender);
/// assert!(receiver.iter().eq([7]));
/// ```
pub struct Iter<'a, T>(&'a Receiver<T>);

impl<T> Iterator for Iter<'_, T> {
    type Item = T;

    #[inline]
    #[track_caller]
    fn next(&mut self) -> Option<T> {
        self.0.recv().ok()
    }
}

impl<T> FusedIterator for Iter<'_, T> {}

impl<T> fmt::Debug for Iter<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Iter").field(&self.0).finish()
    }
}

/// As [`Iter`], but it owns its receiver.
///
/// ```
/// let (sender, receiver) = marline::channel::unbounded();
/// sender.send(7).unwrap();
/// drop(sender);
/// assert!(receiver.into_iter().eq([7]));
/// ```
pub struct IntoIter<T>(Receiver<T>);

impl<T> Iterator for IntoIter<T> {
    type Item = T;

    #[inline]
    #[track_caller]
    fn next(&mut self) -> Option<T> {
        self.0.recv().ok()
    }
}

impl<T> FusedIterator for IntoIter<T> {}

impl<T> fmt::Debug for IntoIter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IntoIter").field(&self.0).finish()
    }
}

/// The iterator of [`Receiver::try_iter`].
///
/// ```
/// let (sender, receiver) = marline::channel::unbounded();
/// sender.send(7).unwrap();
/// assert!(receiver.try_iter().eq([7]));
/// ```
pub struct TryIter<'a, T>(&'a Receiver<T>);

impl<T> Iterator for TryIter<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.0.try_recv().ok()
    }
}

impl<T> fmt::Debug for TryIter<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TryIter").field(&self.0).finish()
    }
}
