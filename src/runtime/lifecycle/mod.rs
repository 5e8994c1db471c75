//! A scheduler's settings and threads, and the ways to wait for or cancel all of its tasks.

mod affinity;
mod cancel_roots;
mod config;
mod low_priority;
mod task_count;
mod threads;
mod worker_list;

pub use affinity::Affinity;
pub(super) use affinity::{HelperThreads, UsableCores};
pub(super) use cancel_roots::CancelRoots;
pub(crate) use config::Config;
pub(super) use config::{ThreadHook, count_allowed_cores};
pub(crate) use low_priority::at_ordinary_priority;
pub(super) use low_priority::{LowPriority, Starter};
pub use task_count::Metrics;
pub(super) use task_count::TaskCount;
pub(super) use threads::{Threads, join_retiring, retire_after};
pub(crate) use worker_list::{Progress, Role};
pub(super) use worker_list::{WorkerList, WorkerShared};
