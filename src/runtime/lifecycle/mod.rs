//! A scheduler's settings and workers, and the ways to wait for or cancel all of its tasks.

mod cancel_roots;
mod config;
mod task_count;
mod worker_list;

pub(super) use cancel_roots::CancelRoots;
pub(crate) use config::Config;
pub(super) use config::{ThreadHook, count_allowed_cores};
pub use task_count::Metrics;
pub(super) use task_count::TaskCount;
pub(crate) use worker_list::{Progress, Role};
pub(super) use worker_list::{WorkerList, WorkerShared};
