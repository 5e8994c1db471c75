//! Starting tasks, waiting for them, and cancelling them.
//!
//! A task is an ordinary closure. It runs on one thread from its start to its end, and whenever it waits, that thread
//! runs other tasks.
//!
//! | To | Use |
//! |---|---|
//! | start work that owns its data | [`spawn`](crate::spawn), [`spawn_local`], [`Builder`] |
//! | start work that borrows | [`scope`], [`join`] |
//! | wait for a system call or a future | [`blocking`], [`block_on`] |
//! | stop work | [`JoinHandle::cancel`], [`Scope::cancel`], [`timeout`], [`exit`], [`on_cancel`] |
//! | carry a thread-local guard over a wait | [`while_running`] |
//! | recurse deeply | [`with_stack`] |
//! | keep state for each task | [`task_local!`](crate::task_local), [`task_var!`](crate::task_var) |
//!
//! # Cancellation
//!
//! A cancelled task that has not started never runs. One that has started unwinds from its next *cancellation point*:
//! any wait, [`yield_now`], [`checkpoint`], or the end of a [`join`] or [`scope`]. So its destructors run and its locks
//! are released, and the panic hook is not called. As any unwinding does, it poisons the locks from `std` that it
//! holds. Taking a lock is no cancellation point, and nor is a wait made while unwinding or under a [`shield`]. A
//! destructor that runs on the ordinary way out is not unwinding, so clean-up that must finish shields its waits.
//!
//! The request stays: code that catches the unwinding meets it again at the next point. It reaches the children of a
//! [`scope`] and both sides of a [`join`], but not tasks from `spawn`.
//!
//! Rust says only whether a *thread* is unwinding. So while one task waits in a destructor as it unwinds, the other
//! tasks of its thread are judged by the throws that each was seen to make. That can be wrong in two ways:
//!
//! - One that has caught its own panic, has taken a payload from [`JoinError::into_panic`], or has caught and not
//!   dropped a cancellation, may count as unwinding. Its cancellation is held back until the other has finished
//!   unwinding, and a `perform` that would suspend it panics. A scope that it opens meanwhile in a main task is out of
//!   the reach of `cancel_all`.
//! - One that calls `resume_unwind` may be cancelled in a destructor, which aborts; a [`shield`] there prevents that.
//!   None is needed for a payload that is fresh from `into_panic`, or for a cancellation that the same task or side of
//!   a `join` has caught, with no `switch_to` or `perform` since.
//!
//! Code that an unwinding destructor runs inside a scope, `timeout` or generator is judged in the same way. A
//! cancellation that is held back there does not arrive, since that destructor cannot finish first.
//!
//! # Panic hooks
//!
//! A second panic on a thread that is inside the panic hook aborts the process. So a wait in a hook keeps its thread,
//! for up to a second in all, and no timeout ends it. After that the thread's other tasks run, with their cancellations
//! held back until the hook returns. A hook that is set after the first scheduler has started, and that calls the
//! earlier hook, cannot be told from a destructor. Both keep the thread for the first 100 ms of a panic's waits, so set
//! a hook that may wait for longer before any scheduler starts. Otherwise a task that is cancelled on its thread
//! meanwhile upsets std's count of panics, and `thread::panicking` is wrong there from then on.
//!
//! Marline has a hook of its own around the program's, which tells it which task is panicking. A hook that replaces it
//! must call, drop or put back what `take_hook` gave. While that is only kept, the process may abort if two tasks of
//! one thread both wait in destructors as they unwind.
//!
//! The `Display` of a value in a panic message must not wait, since std runs that before it calls any hook.
//!
//! # With `panic = "abort"`
//!
//! Under `panic = "abort"` nothing unwinds. Tasks that have not started are still skipped and [`is_cancelled`] turns
//! true, but waits go on as usual and [`exit`] aborts the process.
#![allow(unsafe_code)]

mod block_on;
mod blocking;
mod builder;
mod caller;
mod cell;
mod cold;
mod control;
mod deferred;
mod error;
mod handle;
mod header;
mod identity;
mod inheritance;
pub(crate) mod inspect;
mod join;
mod local;
pub(crate) mod main_task;
mod on_cancel;
mod queued;
mod run;
mod scope;
pub(crate) mod stack;
mod state;
mod var;
mod while_running;

pub use block_on::block_on;
pub use blocking::blocking;
pub use builder::{Builder, Place, spawn_local};
pub use control::{checkpoint, exit, is_cancelled, isolate, shield, sleep, sleep_until, timeout, yield_now};
pub use error::{JoinError, TimedOut};
pub use handle::{JoinHandle, ScopedJoinHandle};
pub use identity::{Task, TaskId, current, wait_all, wait_any};
pub use join::join;
pub(crate) use join::{join_at, join_on_demand};
pub use local::LocalKey;
pub use on_cancel::{is_cancellation, on_cancel};
pub(crate) use scope::scope_on;
pub use scope::{Scope, scope};
pub use stack::{remaining_stack, with_stack};
pub use var::VarKey;
pub use while_running::while_running;

pub use crate::context::Priority;
pub(crate) use builder::spawn_on;
pub(crate) use caller::{CallerKind, caller_kind};
pub(crate) use deferred::Deferred;
pub(crate) use inheritance::Inheritance;
