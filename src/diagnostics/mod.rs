//! Seeing what tasks are doing.
//!
//! | To | Use |
//! |---|---|
//! | list the tasks and what they wait for | [`Handle::dump`](crate::scheduler::Handle::dump) |
//! | change how a deadlock or a stuck worker is reported | [`Builder::on_stall`](crate::scheduler::Builder::on_stall) |
//! | follow every spawn, wait and end | [`Observer`] |
//! | see a timeline in Perfetto | `ChromeTrace`, with the feature `chrome-trace` |
//! | find and replay a race | [`Builder::simulate`](crate::scheduler::Builder::simulate) |

#[cfg(feature = "chrome-trace")]
mod chrome_trace;
mod dump;
mod observer;
mod snapshot;
mod stall;

#[cfg(feature = "chrome-trace")]
pub use chrome_trace::ChromeTrace;
pub use dump::Dump;
pub use observer::{Observer, TaskEvent};

pub(crate) use observer::adapt;
pub(crate) use stall::{OnStall, StallWatcher, describe_deadlock};
