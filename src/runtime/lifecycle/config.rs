//! The settings of a scheduler, and their limits.

use std::io;
use std::sync::Arc;

use crate::fiber::StackSize;
use crate::runtime::inspect::Observer;
use crate::runtime::threads::{Affinity, UsableCores};
use crate::sys::affinity::allowed_cores;
use crate::sys::own_parallelism;

const MAX_WORKERS: usize = 4096;

pub(crate) type ThreadHook = Arc<dyn Fn(usize) + Send + Sync>;

/// Describes a deadlock of the current scheduler, and cancels its main tasks.
type OnDeadlock = fn() -> String;

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) workers: Option<usize>,
    pub(crate) background_workers: usize,
    pub(crate) stack_size: usize,
    pub(crate) max_stacks: Option<usize>,
    pub(crate) max_blocking_threads: usize,
    /// It never shuts down, so nobody would join its threads.
    pub(crate) is_permanent: bool,
    pub(crate) cancels_on_drop: bool,
    pub(crate) affinity: Option<Affinity>,
    pub(crate) thread_name: String,
    pub(crate) on_thread_start: Option<ThreadHook>,
    pub(crate) on_thread_stop: Option<ThreadHook>,
    pub(crate) observer: Option<Observer>,
    pub(crate) on_stall: Option<crate::diagnostics::OnStall>,
    /// The seed of a simulation, and what it calls when no task can go on.
    pub(crate) simulate: Option<(u64, OnDeadlock)>,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            workers: None,
            background_workers: 0,
            stack_size: StackSize::default().bytes(),
            max_stacks: None,
            max_blocking_threads: 512,
            is_permanent: false,
            cancels_on_drop: false,
            affinity: None,
            thread_name: "marline".into(),
            on_thread_start: None,
            on_thread_stop: None,
            observer: None,
            on_stall: None,
            simulate: None,
        }
    }
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}

/// How many cores the workers share. Unlike their default number, this ignores a quota, which is slow to read.
pub(in crate::runtime) fn count_allowed_cores(cores: Option<&UsableCores>) -> usize {
    cores.map_or_else(|| allowed_cores().map_or_else(|_| own_parallelism(), |it| it.len()), |cores| cores.parallelism)
}

impl Config {
    /// Checks every setting, and gives the number of workers and the stack size.
    pub(in crate::runtime) fn validate(&self, cores: Option<&UsableCores>) -> io::Result<(usize, StackSize)> {
        let from_environment = || std::env::var("MARLINE_WORKERS").ok()?.trim().parse().ok().filter(|&n| n > 0);
        let core_count = || cores.map_or_else(own_parallelism, |cores| cores.parallelism).min(MAX_WORKERS);
        let workers =
            if self.simulate.is_some() { 0 } else { self.workers.or_else(from_environment).unwrap_or_else(core_count) };
        if workers > MAX_WORKERS {
            let source = if self.workers.is_none() { " (from MARLINE_WORKERS)" } else { "" };
            return Err(invalid(format!("{workers} workers{source} is past the limit of {MAX_WORKERS}")));
        }
        if self.background_workers > MAX_WORKERS {
            let count = self.background_workers;
            return Err(invalid(format!("{count} background workers is past the limit of {MAX_WORKERS}")));
        }
        if self.is_permanent && workers == 0 {
            return Err(invalid("the default scheduler needs a worker, since no thread has to enter it".into()));
        }
        if self.max_stacks == Some(0) {
            return Err(invalid("max_stacks is 0, and the least is 1: no task could run".into()));
        }
        if self.max_blocking_threads == 0 {
            return Err(invalid("max_blocking_threads is 0, and the least is 1: no call could run".into()));
        }
        if self.thread_name.contains('\0') {
            return Err(invalid("a thread name cannot contain a NUL byte".into()));
        }
        Ok((workers, StackSize::new(self.stack_size)?))
    }
}
