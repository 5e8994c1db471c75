//! The sending end.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::shared::{Channel, Side};
use super::{SendError, SendTimeoutError, TrySendError};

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

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Sender<T> {
        self.channel.add_handle(Side::Senders);
        Sender { channel: Arc::clone(&self.channel) }
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.channel.drop_handle(Side::Senders);
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("len", &self.len()).field("capacity", &self.capacity()).finish()
    }
}
