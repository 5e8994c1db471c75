//! Jobs that have not started, and how they get to a worker.
//!
//! | A job from | Goes to | And is taken by |
//! |---|---|---|
//! | a worker's `spawn` | that worker's deque | its owner, in the order of `deque`; or a thief, oldest first |
//! | any other thread | the scheduler's injector | any worker, oldest first |
//! | a spawn with a `Place` | the `pinned` inbox of that thread | that thread alone |
//! | a worker with too many long-lived tasks | the scheduler's deferred jobs | a worker with the fewest |
//! | a `join` | the worker's list of forks, and on demand its deque | as for a deque |
//! | a loop, while workers are idle | the scheduler's board | each idle worker, once |
//! | a scope or `join` under `isolate` | that call's own queue | the isolated thread alone |
//!
//! The first four exist once for every priority.

mod board;
mod deferred;
mod deque;
mod forks;
mod group;
mod habits;
mod handle;
mod inbox;
mod isolated;
mod job;
mod local;
mod placement;
mod priority_use;
mod reservation;
mod residents;
mod shared;
mod steal_batch;

mod turns;
mod victims;

use std::collections::VecDeque;

pub(super) use crate::base::{PRIORITIES, PerPriority};

pub(super) use deque::Parent;
pub(crate) use forks::{Fork, ForkList};
pub(super) use group::{FinishedChildren, GroupPtr};
pub(crate) use group::{GroupFailure, TaskGroup};
pub(super) use handle::{QueueHandle, QueueOwner};
pub(crate) use isolated::IsolatedJobs;
pub(crate) use job::{Job, JobOps, JobRef};
pub(super) use local::{LocalQueues, Source};
pub(super) use residents::Tenure;
pub(crate) use shared::GuestKind;
pub(super) use shared::SharedQueues;
pub(super) use turns::Turns;

/// Gives back the room that a burst has left in a queue.
#[inline]
fn shrink_if_empty<T>(queue: &mut VecDeque<T>) {
    if queue.is_empty() && queue.capacity() > 256 {
        *queue = VecDeque::new();
    }
}
