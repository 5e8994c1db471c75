//! Jobs that have not started, and the queues that hold them.
//!
//! | A job from | Goes to | And is taken by |
//! |---|---|---|
//! | a worker's `spawn` | that worker's deque | its owner, in the order of `deque`; or a thief, oldest first |
//! | any other thread | the scheduler's injector | any worker, oldest first |
//! | a spawn with `Place::Here` or `Place::Worker` | the `pinned` inbox of that thread | that thread alone |
//! | a spawn with `Place::Main` | the scheduler's `main` inbox | the first guest |
//! | a spawn of a `Low` task, given background workers | their own injector or deques | those workers |
//! | a worker with too many long-lived tasks | the scheduler's deferred jobs | a worker with the fewest |
//! | a `join` | the worker's list of forks, and on demand its deque | as for a deque |
//! | a loop, while workers are idle | the scheduler's board | each idle worker, once |
//! | a scope or `join` under `isolate` | that call's own queue | the isolated thread alone |
//!
//! The first six exist once for every priority. A task with `Place::Dedicated` is sent straight to a new thread.
//! `group` counts the unfinished children of a scope.

mod board;
mod deque;
mod forks;
mod group;
mod inbox;
mod job;

pub(crate) use board::{Board, Posting};
pub(super) use deque::{Deque, Parent, steal_with};
pub(crate) use forks::{Fork, ForkList, ForkOwner};
pub(crate) use group::{FinishedChildren, GroupFailure, GroupPtr, TaskGroup};
pub(crate) use inbox::{Inbox, IsolatedJobs, Lanes};
pub(crate) use job::{Job, JobOps, JobRef, Kind};
