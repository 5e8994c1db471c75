//! Queues of messages, for any number of senders and receivers.
//!
//! ```
//! let (squares, received) = marline::channel::bounded(16);
//! let total: u64 = marline::scope(|s| {
//!     s.spawn(move || (1..=100).try_for_each(|n| squares.send(n * n)));
//!     received.iter().sum() // Ends when the sender has been dropped.
//! });
//! assert_eq!(total, 338_350);
//! ```
//!
//! Each message goes to one receiver, and messages leave in the order in which they came in. Waiting senders and
//! receivers may be overtaken, but none starves. [`select!`](crate::select) and [`Select`] wait for the first of
//! several sends and receives.
//!
//! # Disconnection
//!
//! Once every [`Sender`] has been dropped, receivers get what is queued and then an error. Once every [`Receiver`] has
//! been dropped, so are the queued messages, and a send fails and gives its message back.
//!
//! # Cancellation
//!
//! Every call that may wait is a [cancellation point](crate::task#cancellation). A cancelled receive takes no message,
//! and a cancelled send drops its own as it unwinds. Such a call also meets its cancellation before it reports a
//! disconnection, so when a producer and its consumer are cancelled together, the consumer does not take the closing
//! of the channel for the end of the data.

#[doc(hidden)]
#[path = "select_macro.rs"]
pub mod __macro;
mod cases;
mod error;
mod receiver;
mod select;
mod sender;
mod shared;

pub use error::{RecvError, RecvTimeoutError, SendError, SendTimeoutError, TryRecvError, TrySendError};
pub use receiver::{IntoIter, Iter, Receiver, TryIter};
pub use select::Select;
pub use sender::Sender;

use std::sync::Arc;

use shared::Channel;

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
