//! The settings of a scheduler, and their limits.

use std::io;
use std::sync::Arc;

use super::affinity::{Affinity, UsableCores};
use crate::fiber::StackSize;
use crate::sys::own_parallelism;

const MAX_WORKERS: usize = 4096;

pub(crate) type ThreadHook = Arc<dyn Fn(usize) + Send + Sync>;

/// Describes a deadlock of the current scheduler, and cancels its main tasks.
type OnDeadlock = fn() -> String;

/// `None` stands for the default that `scheduler::Builder` documents.
#[derive(Clone, Default)]
pub(crate) struct Config {
    pub(crate) workers: Option<usize>,
    pub(crate) background_workers: usize,
    pub(crate) stack_size: Option<usize>,
    pub(crate) max_stacks: Option<usize>,
    pub(crate) max_blocking_threads: Option<usize>,
    /// It never shuts down, so nobody would join its threads.
    pub(crate) is_permanent: bool,
    pub(crate) cancels_on_drop: bool,
    pub(crate) affinity: Option<Affinity>,
    pub(crate) thread_name: Option<String>,
    pub(crate) on_thread_start: Option<ThreadHook>,
    pub(crate) on_thread_stop: Option<ThreadHook>,
    pub(crate) observer: Option<super::observer::Observer>,
    pub(crate) on_stall: Option<crate::diagnostics::OnStall>,
    /// The seed of a simulation, and what it calls when no task can go on.
    pub(crate) simulate: Option<(u64, OnDeadlock)>,
}

impl Config {
    /// Checks every setting, and gives the number of workers and the stack size.
    pub(super) fn validate(&self, cores: Option<&UsableCores>) -> io::Result<(usize, StackSize)> {
        let from_environment = || std::env::var("MARLINE_WORKERS").ok()?.trim().parse().ok().filter(|&n| n > 0);
        let core_count = || cores.map_or_else(own_parallelism, |cores| cores.parallelism).min(MAX_WORKERS);
        let workers = self.simulate.map(|_| 0).or(self.workers).or_else(from_environment).unwrap_or_else(core_count);
        let fault = if workers > MAX_WORKERS {
            let source = if self.workers.is_none() { " (from MARLINE_WORKERS)" } else { "" };
            &format!("{workers} workers{source} is past the limit of {MAX_WORKERS}")
        } else if self.background_workers > MAX_WORKERS {
            &format!("{} background workers is past the limit of {MAX_WORKERS}", self.background_workers)
        } else if self.is_permanent && workers == 0 {
            "the default scheduler needs a worker, since no thread has to enter it"
        } else if self.max_stacks == Some(0) {
            "max_stacks is 0, and the least is 1: no task could run"
        } else if self.max_blocking_threads == Some(0) {
            "max_blocking_threads is 0, and the least is 1: no call could run"
        } else if self.thread_name.as_ref().is_some_and(|name| name.contains('\0')) {
            "a thread name cannot contain a NUL byte"
        } else {
            return Ok((workers, self.stack_size.map_or(Ok(StackSize::default()), StackSize::new)?));
        };
        Err(io::Error::new(io::ErrorKind::InvalidInput, fault))
    }
}
