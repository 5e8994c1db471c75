//! Ending a wait: deciding who ends it, and getting the waiter running again.
//!
//! Each wait has a [`Waiter`] on its own stack. Notifiers, timers and cancellers race to *claim* it with one
//! compare-and-swap. The winner alone then *wakes* it, exactly once, unless the waiter has claimed itself:
//!
//! | The waiter is | The wake |
//! |---|---|
//! | a fiber of the waking thread | puts it in that thread's [`ReadyQueue`] |
//! | a fiber of another thread | posts it to that thread's [`Mailbox`] |
//! | a thread that runs no fibers, or is under `isolate` with no children | unparks the thread |
//! | the hook of an `on_cancel` | makes a call, which queues the hook |
//!
//! A claim that is made under a lock is followed by its wake once the lock is released, and a [`WakeList`] holds the
//! waiter in between. The wake is the last touch of a waiter's memory. The waiting side is in `wait`.
//!
//! Models: `models::waiter` and `models::mailbox`.
#![allow(unsafe_code)]

mod mailbox;
mod ready;
mod waiter;

pub(crate) use mailbox::Mailbox;
pub(crate) use ready::{Level, PendingWake, ReadyQueue};
pub(crate) use waiter::{Outcome, ThreadState, Waiter, WakeList};
