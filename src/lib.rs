//! A task scheduler for ordinary functions that borrow, wait and can be cancelled.
//!
//! Worker threads run tasks on stackful fibers. A task that waits gives its thread to another, and needs no `async`.
//!
//! ```
//! use marline::sync::Event;
//!
//! let (loaded, mut pixels) = (Event::manual(), vec![0u8; 1 << 20]);
//! marline::scope(|s| {
//!     for row in pixels.chunks_mut(1024) {
//!         s.spawn(|| {
//!             loaded.wait(); // Holds no thread.
//!             row.fill(255);
//!         });
//!     }
//!     s.spawn(|| loaded.signal());
//! });
//! assert!(pixels.iter().all(|&pixel| pixel == 255));
//! ```
//!
//! Every wait works in a task, where it parks the task, and on any other thread, where it parks the thread. A task
//! that has started never changes thread, so it may hold an `Rc` over a wait.
//!
//! # What safe Rust cannot promise here
//!
//! Tasks interleave on a thread. A call that lends a stack reference through a thread-local, as the `scoped-tls` crate
//! does, can leave that reference dangling if the code waits, joins or loops inside it. That is undefined behaviour,
//! which no stackful library can prevent: wrap such a call in [`task::isolate`]. Likewise a `std::sync::Mutex` or
//! `OnceLock` held over a wait, a [`join`] or a loop can stall its worker for good, so use those in [`sync`].
//! `docs/safety.md` has the whole list.
#![deny(unsafe_code)]
#![allow(deprecated, reason = "the oldest Rust that we support has `try_update` only under the name `fetch_update`")]
// Under loom, `src/models/main.rs` is the root, and takes in the layers that it checks.
#![cfg(not(marline_loom))]

mod base;
pub mod channel;
mod context;
pub mod dag;
pub mod diagnostics;
pub mod effect;
pub mod fiber;
pub mod parallel;
pub mod prelude;
mod runtime;
pub mod scheduler;
mod shim;
pub mod sync;
mod sys;
pub mod task;
pub mod time;
mod wait;
mod wake;

pub use dag::Dag;
pub use scheduler::{Scheduler, spawn};
pub use task::{JoinError, JoinHandle, block_on, blocking, join, scope, sleep, yield_now};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/coming-from.md")]
struct Manual;

// The recipes that need the feature come first on this page. Without it they lie in a comment, which the page closes.
#[cfg(doctest)]
#[cfg_attr(not(feature = "tracing"), doc = "<!--")]
#[doc = include_str!("../docs/other-crates.md")]
struct OtherCrates;

#[cfg(all(doctest, feature = "backtrace", feature = "chrome-trace"))]
#[doc = include_str!("../docs/debugging.md")]
struct Debugging;
