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
//! A receive that could wait may let the thread's other tasks run first, even if a message is there. So may a select
//! that has one. A send does so only if it has to wait.
//!
//! # Disconnection
//!
//! Once every [`Sender`] has been dropped, receivers get what is queued and then an error. Once every [`Receiver`] has
//! been dropped, so are the queued messages, and a send fails and gives its message back.
//!
//! # Cancellation
//!
//! Every send, receive and select is a [cancellation point](crate::task#cancellation), except the `try_` forms and a
//! `select!` with a plain `default`. A cancelled receive takes no message, and a cancelled send drops its own as it
//! unwinds. Such a call also meets its cancellation before it reports a disconnection, so when a producer and its
//! consumer are cancelled together, the consumer does not take the closing of the channel for the end of the data.

#[doc(hidden)]
#[path = "select_macro.rs"]
pub mod __macro;
mod ends;
mod error;
mod select;
mod shared;

pub use ends::{IntoIter, Iter, Receiver, Sender, TryIter, bounded, unbounded};
pub use error::{RecvError, RecvTimeoutError, SendError, SendTimeoutError, TryRecvError, TrySendError};
pub use select::Select;
