//! What the running code is part of: its task, its cancellation, its variables and its effect handlers.
//!
//! Each construct that changes any of those (a task, a side of a `join`, a scope, a timeout, a shield, a handler) makes
//! a [`Region`] on its own stack. A region points to its parent, which may be on another stack or thread, so the
//! regions form a tree. One thread-local points to the innermost, the *current* region, and every switch between
//! stacks saves and restores that pointer. A stack that has switch hooks, entered spans or a panic in flight also takes
//! those off the thread when it leaves.
//!
//! A *strand* is a stretch of the tree that runs as one sequential program with its own task-locals: a task, or one
//! side of a `join`.
#![allow(unsafe_code)]

pub(crate) mod cancel;

mod isolation;

pub(crate) mod region;
pub(crate) mod spans;
pub(crate) mod strand;
pub(crate) mod switch_hooks;

pub(crate) mod unwind;
pub(crate) mod vars;

pub(crate) use crate::base::Priority;
pub(crate) use isolation::{admit_children, holds_thread, is_isolated, isolate, shut_out_others};
pub(crate) use region::{AnyScheduler, Env, HandlerLink, Region, Seal, TaskInfo, TaskPtr, VarScope};
pub(crate) use region::{current, nest, nest_with, set_current, thread_id, with_current};
