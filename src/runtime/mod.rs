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
//!   balanced when a task starts (`queue::placement`).
//! - **Running unrelated work on top of a waiter,** as rayon does. The waiter could not go on until that work had
//!   ended, which deadlocks if the work waits for the waiter. A parent runs in place only its own unstarted children,
//!   all of which it has to wait for anyway.
//!
//! A thread that has entered the scheduler is a *guest*: a worker whose own stack is a main task. A guest takes shared
//! work only when the scheduler has no workers of its own.
//!
//! # The parts
//!
//! Each module imports only those above it in this table. Control goes upward only through function pointers: into
//! `task` through `JobOps`, from `wait` through its `Suspend`, and from the timer thread through a `Chore`.
//!
//! | Module | One for each scheduler | One for each worker |
//! |---|---|---|
//! | `counters` | | `Counters` |
//! | `idle` | `Sleepers` | `SleepSlot`, `SpinBudget` |
//! | `queue` | `SharedQueues`, `Board` | `LocalQueues`, `ForkList`, `Placement`, `Turns` |
//! | `memory` | `StackSupply` | `WorkerStacks` |
//! | `inspect` | `Observer` | `FiberRegistry`, `BacktraceRequests` |
//! | `threads` | `TimerThread`, `BlockingPool`, the spare threads, two `Roster`s | |
//! | `lifecycle` | `Config`, `WorkerList`, `TaskCount`, `CancelRoots` | `WorkerShared` |
//! | `time` | | `WorkerTimers`, `TimeSlice` |
//! | `sweep` | `CancelledWaits` | |
//! | `simulate` | | `SimulatedQueues` |
//! | `shared` | [`Runtime`], which holds that column | |
//! | `worker` | | [`Worker`], which holds that column and runs the loop |
//! | `background`, `dedicated` | the threads for `Low` tasks, and for tasks that have their own | |
//! | `isolate` | keeps the children of an `isolate` on its thread | |
//! | `fork` | decides what a child process may do with it | |
//! | `workerless` | finds the scheduler of a task that no worker would start | |
//! | `launch` | puts it together, with the watcher of stalls from `diagnostics`, and starts its threads | |
//! | `current` | finds that of the running code, or starts the default one | |
#![allow(unsafe_code)]

mod background;
mod counters;
mod current;
mod dedicated;
mod fork;
mod idle;
mod inspect;
pub(crate) mod isolate;
mod launch;
mod lifecycle;
mod memory;
mod queue;
mod shared;
mod simulate;

mod sweep;
mod threads;
mod time;
mod worker;
pub(crate) mod workerless;

pub(crate) use current::{install_default, with_chosen, with_current, with_fibers, with_started};
pub(crate) use fork::refuse_foreign_origin;
pub(crate) use inspect::{Activity, HeldLoop, Moment, Observed, Observer, ParkedWait, TaskRecord, WatchedLoop};
pub(crate) use launch::start;
pub use lifecycle::Metrics;
pub(crate) use lifecycle::{Config, Progress, Role};
pub(crate) use memory::chunks;
pub(crate) use queue::{Fork, ForkList, GroupFailure, GuestKind, Job, JobOps, JobRef, TaskGroup};
pub use shared::Handle;
pub(crate) use shared::{Runtime, cancelling_at};
pub use threads::Affinity;
pub(crate) use threads::Call;
pub(crate) use worker::{ServeResult, Worker};
