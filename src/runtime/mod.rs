//! Worker threads, and what they share.
//!
//! A worker runs one queued [`Job`] after another on the same fiber, so a task that never waits costs no stack and no
//! switch. When a task waits, the worker switches straight to the next ready fiber, or starts the next job on a fresh
//! one. With neither, it idles on the stack that it is on.
//!
//! Two designs that other schedulers use are ruled out here:
//!
//! - **Moving started tasks between threads,** as Go does. It would invalidate `Rc`s, thread-locals, and the addresses
//!   of thread-locals that the compiler caches. Only jobs that have not started are stolen, so the load has to be
//!   balanced when a task starts (`placement`).
//! - **Running unrelated work on top of a waiter,** as rayon does. The waiter could not go on until that work had
//!   ended, which deadlocks if the work waits for the waiter. A parent runs in place only its own unstarted children,
//!   all of which it has to wait for anyway.
//!
//! A *guest* is a thread that is a worker for a time, such as one that has entered the scheduler (see `GuestKind`). A
//! guest takes shared work only when the scheduler has no workers of its own.
//!
//! # The parts
//!
//! Each module imports only those above it in this table. Control goes upward only through callbacks, such as into
//! `task` through `JobOps`, from `wait` through its `Suspend`, and from the timer thread through a `Chore`.
//!
//! | Module | One for each scheduler | One for each worker |
//! |---|---|---|
//! | `chunks` | the memory of tasks | |
//! | `idle` | `Sleepers`, `Victims` | `SpinBudget` |
//! | `queues` | `Board`, and a `TaskGroup` for each scope | `Deque`, `Inbox`, `ForkList` |
//! | `load` | `Habits` | `Residents` |
//! | `inspect` | `Observer`, `WatchedLoops` | `FiberRegistry` |
//! | `workers` | `WorkerList` | `WorkerShared`: all that other threads see of it |
//! | `config`, `all_tasks` | `Config`, `AllTasks` | |
//! | `shared_queues`, `placement`, `local_queues` | `SharedQueues` | `Placement`, `LocalQueues` |
//! | `stacks` | `StackSupply` | `WorkerStacks` |
//! | `threads`, `sweep` | `TimerThread`, `ThreadPool`, `CancelledWaits` | |
//! | `turns`, `timers` | | `Turns`, `Timers` |
//! | `shared` | [`Runtime`], which holds all of the parts above | |
//! | `worker` | | [`Worker`], which holds all of the parts above and runs the loop |
//! | `isolate` | keeps the children of an `isolate` on its thread | |
//! | `process` | lists the schedulers that have no workers, and handles a `fork` | |
//! | `launch` | puts a scheduler together, with the watcher of stalls from `diagnostics`, and starts its threads | |
//! | `current` | finds the running code's scheduler, or starts the default one | |
#![allow(unsafe_code)]

mod all_tasks;
pub(crate) mod chunks;
mod config;
mod current;
mod idle;
mod inspect;
pub(crate) mod isolate;
mod launch;
mod load;
mod local_queues;
mod placement;
pub(crate) mod process;
mod queues;
mod shared;
mod shared_queues;
mod stacks;
mod sweep;
mod threads;
mod timers;
mod turns;
mod worker;
mod workers;

pub use all_tasks::Metrics;
pub use config::Affinity;
pub(crate) use config::Config;
pub(crate) use current::{install_default, with_current, with_fibers, with_started};
pub(crate) use inspect::{Activity, HeldLoop, Moment, Observer, ParkedWait, TaskRecord, WatchedLoop};
pub(crate) use launch::start;
pub(crate) use queues::{Fork, ForkList, GroupFailure, Job, JobOps, JobRef, TaskGroup};
pub use shared::Handle;
pub(crate) use shared::{INHERITED, Runtime, cancelling_at};
pub(crate) use threads::{Call, Purpose};
pub(crate) use worker::Worker;
pub(crate) use workers::{GuestKind, Progress, Role};
