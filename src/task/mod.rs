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
//! # Order
//!
//! Tasks that one parent spawns start in about the order of their spawning, and a tree of tasks is walked depth first.
//! Up to 16 siblings may start in reverse if their worker has older work queued. For a strict order, use a
//! [`TicketQueue`](crate::sync::TicketQueue).
//!
//! A task that is in a [parallel loop](crate::parallel), a [`join`], a [`yield_now`], or a wait that is over at once
//! such as a `recv`, may *step aside* for a queued task of its priority or above, which so starts within about 50 ms.
//! It goes on when that task waits, steps aside or ends, so it must not hold a lock from `std` there, nor may the other
//! block the thread to wait for it. [`Priority`] has the rules.
//!
//! # Cancellation
//!
//! A cancelled task that has not started never runs. One that has started unwinds from its next *cancellation point*:
//! any wait, [`yield_now`], [`checkpoint`], or a [`join`] or [`scope`]. So its destructors run and its
//! locks are released, and the panic hook is not called. As any unwinding does, it poisons the locks from `std` that it
//! holds. Taking a lock is no cancellation point, and nor is a wait made while unwinding or under a [`shield`]. A
//! destructor that runs on the ordinary way out is not unwinding, so clean-up that must finish shields its waits.
//!
//! The request stays: code that catches the unwinding meets it again at the next point. It reaches the children of a
//! [`scope`] and both sides of a [`join`], but not tasks from `spawn`.
//!
//! A result that is complete is delivered, and the cancellation arrives at the next point. So a [`blocking`] call, a
//! `join`, a `scope`, a loop or a graph unwinds only if some part of it was skipped, or was told of the cancellation:
//! at a cancellation point, or by [`is_cancelled`].
//!
//! # Waiting while unwinding
//!
//! A destructor or a panic hook may wait, and the thread runs other tasks meanwhile. `thread::panicking` is true for
//! the task that is unwinding and for no other, nor for its scopes' children or the sides of its joins. A [`timeout`]
//! that such a destructor opens works as usual.
//!
//! With MSVC, or if the system refuses the helper thread that this takes, `thread::panicking` is true for every task of
//! the thread meanwhile, and no cancellation reaches a wait or a construct that begins in that time.
//!
//! # With `panic = "abort"`
//!
//! Under `panic = "abort"` nothing unwinds. Tasks that have not started are still skipped and [`is_cancelled`] turns
//! true, but waits go on as usual and [`exit`] aborts the process.
#![allow(unsafe_code)]

mod block_on;
mod blocking;
mod builder;
mod cell;
mod control;
mod crew;
pub(crate) mod guest;
mod handle;
mod header;

mod join;
mod keys;
mod run;
mod scope;
mod state;
mod while_running;

pub use block_on::block_on;
pub use blocking::{blocking, on_cancel};
pub use builder::{Builder, Place, spawn_local};
pub use control::{TimedOut, is_cancellation};
pub(crate) use control::{default_stack_size, on_new_stack};
pub use control::{exit, is_cancelled, isolate, remaining_stack, sleep, sleep_until, timeout, with_stack, yield_now};
pub use handle::{JoinError, JoinHandle, ScopedJoinHandle, Task, TaskId, current, wait_all, wait_any};
pub use join::join;
pub(crate) use join::{join_at, join_helper};
pub use keys::{LocalKey, VarKey};
pub(crate) use scope::scope_on;
pub use scope::{Scope, scope};
pub use while_running::while_running;

pub use crate::base::Priority;
pub use crate::context::cancel::{checkpoint, shield};
pub(crate) use cell::{PreparedTask, spawn_detached};
pub(crate) use crew::with_crew;
pub(crate) use header::{SpawnOptions, TaskFacts, cancel_if_main, facts, observer};
