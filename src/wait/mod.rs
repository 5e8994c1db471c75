//! The one way to wait.
//!
//! Every primitive is some state and a queue of waiters under one lock: a [`WaitQueue`]. A wait goes like this:
//!
//! 1. Under that lock, it finds that it cannot go on, and adds an entry on its own stack to the queue (`queue`).
//! 2. It unlocks, offers its waiter to the cancellers of its region, and parks (`park`). If the thread has a
//!    [`LocalScheduler`], that suspends the fiber and sets a timer for the deadline. Elsewhere it parks the thread.
//! 3. A notifier, the timer or a canceller claims the waiter and wakes it (`wake`). A notifier whose claim fails tries
//!    the next entry, so a notification is never spent on a wait that has timed out or been cancelled.
//!
//! No user code runs under a queue's lock, and no such lock is held over a switch. Model: `models::waiter`.
#![allow(unsafe_code)]

mod any;
mod contended;
mod latch;
mod list;
mod park;
mod queue;
mod request;
mod simulation;

pub(crate) use any::{Arm, Readiness, is_any_ready, wait_any};
pub(crate) use contended::{Choice, Contended, Fairness};
pub(crate) use latch::Latch;
pub(crate) use list::Entry;
pub use park::now;
pub(crate) use park::{LocalScheduler, parks_thread, poll_briefly, random_below, share_thread, sleep};
pub(crate) use queue::{QueueGuard, WaitQueue};
pub(crate) use request::{LockHolder, Miss, Reason, Site, Subject, Wait, deadline_after};
pub(crate) use simulation::Simulation;
