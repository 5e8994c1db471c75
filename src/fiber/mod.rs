//! Symmetric fibers, with no scheduler.
//!
//! A [`scope`] owns some fibers. Any of them can [`switch_to`](Fiber::switch_to) any other, or back to the scope's
//! own code, and nothing else ever switches among them. They all run on the calling thread, so they may share a
//! `Cell` or an `Rc`.
//!
//! ```
//! use std::cell::RefCell;
//!
//! let log = RefCell::new(String::new());
//! marline::fiber::scope(|s| {
//!     let log = &log;
//!     let pong = s.declare();
//!     let ping = s.spawn(move || {
//!         for _ in 0..2 {
//!             log.borrow_mut().push_str("ping ");
//!             pong.switch_to();
//!         }
//!     });
//!     pong.define(move || loop {
//!         log.borrow_mut().push_str("pong ");
//!         ping.switch_to();
//!     });
//!     ping.switch_to(); // Returns when `ping` ends. The scope then unwinds `pong`.
//! });
//! assert_eq!(*log.borrow(), "ping pong ping pong ");
//! ```
#![allow(unsafe_code)]

mod cache;
mod loan;
mod owned;
mod pool;
pub(crate) mod raw;
mod scope;

mod stack;

pub(crate) use cache::StackCache;
pub(crate) use loan::{Loan, call_on_stack};
pub(crate) use owned::Owned;
pub(crate) use pool::{Stack, StackPool};
pub use scope::{Fiber, Scope, scope};
pub(crate) use stack::StackSize;
