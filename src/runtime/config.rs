//! A scheduler's settings, their limits, and the cores that it may use.

use std::io;
use std::sync::Arc;

use crate::fiber::StackSize;
use crate::sys::affinity::{allowed_cores, confine_to, main_thread_cores};
use crate::sys::own_parallelism;

const MAX_WORKERS: usize = 4096;

pub(crate) type ThreadHook = Arc<dyn Fn(usize) + Send + Sync>;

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
    /// Worked out by [`Config::resolve`], if the threads must be confined.
    pub(crate) cores: Option<UsableCores>,
    pub(crate) thread_name: Option<String>,
    pub(crate) on_thread_start: Option<ThreadHook>,
    pub(crate) on_thread_stop: Option<ThreadHook>,
    pub(crate) observer: Option<super::Observer>,
    pub(crate) on_stall: Option<crate::diagnostics::OnStall>,
    /// The seed of a simulation, and what it calls when no task can go on. That describes the deadlock, and cancels
    /// the main tasks.
    pub(crate) simulate: Option<(u64, fn() -> String)>,
}

impl Config {
    /// Checks every setting, finds the cores, and gives the number of workers and the stack size.
    pub(super) fn resolve(&mut self) -> io::Result<(usize, StackSize)> {
        let chosen = self.affinity.as_ref().map(Affinity::resolve).transpose()?;
        self.cores = chosen.or_else(|| self.is_permanent.then(UsableCores::of_main_thread_if_more)?);
        let from_environment = || std::env::var("MARLINE_WORKERS").ok()?.trim().parse().ok().filter(|&n| n > 0);
        let core_count =
            || self.cores.as_ref().map_or_else(own_parallelism, |cores| cores.parallelism).min(MAX_WORKERS);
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

/// No system numbers more cores than this, so a longer list is cut short.
const MOST_CORES: usize = 1 << 16;

/// The cores that workers may run on, as the operating system numbers them. Cores that the thread which builds the
/// scheduler may not use are left out.
///
/// ```
/// use marline::scheduler::{Affinity, Scheduler};
///
/// match Scheduler::builder().affinity(Affinity::one_each(0..4)).build() {
///     Ok(scheduler) => assert!(scheduler.workers() > 0),
///     Err(error) => eprintln!("these cores cannot be used: {error}"),
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Affinity {
    cores: Vec<usize>,
    one_each: bool,
}

impl Affinity {
    /// Every worker may run on any of `cores`.
    pub fn any_of(cores: impl IntoIterator<Item = usize>) -> Affinity {
        Affinity { cores: cores.into_iter().take(MOST_CORES).collect(), one_each: false }
    }

    /// The first worker runs only on the first of `cores`, and so on, starting again if there are more workers.
    pub fn one_each(cores: impl IntoIterator<Item = usize>) -> Affinity {
        Affinity { one_each: true, ..Affinity::any_of(cores) }
    }

    pub(super) fn resolve(&self) -> io::Result<UsableCores> {
        let allowed = allowed_cores()?;
        let cores: Vec<_> = self.cores.iter().copied().filter(|core| allowed.contains(core)).collect();
        if cores.is_empty() {
            let message = format!("the affinity has no usable core: this thread may use only {allowed:?}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let parallelism = own_parallelism().min(allowed.iter().filter(|core| cores.contains(core)).count());
        Ok(UsableCores { usable: Affinity { cores, one_each: self.one_each }, allowed: allowed.into(), parallelism })
    }
}

#[derive(Clone)]
pub(crate) struct UsableCores {
    usable: Affinity,
    /// The cores of the thread that built the scheduler, or else of the main thread.
    pub(super) allowed: Arc<[usize]>,
    /// How many workers can run at once.
    pub(super) parallelism: usize,
}

impl UsableCores {
    /// The cores of the main thread, if the caller has been pinned to fewer. The default scheduler serves the whole
    /// process, so it must not inherit the cores of whichever thread happens to use it first.
    pub(super) fn of_main_thread_if_more() -> Option<UsableCores> {
        let (cores, own) = (main_thread_cores().ok()?, allowed_cores().ok()?);
        if cores.len() <= own.len() {
            return None;
        }
        // Only a thread that has those cores can count them. The caller borrows them for that, because inside a
        // library's constructor it could not wait for another thread.
        confine_to(&cores).ok()?;
        let parallelism = own_parallelism();
        confine_to(&own).ok()?;
        Some(UsableCores { allowed: cores.as_slice().into(), usable: Affinity::any_of(cores), parallelism })
    }

    /// Confines the calling thread as the worker with this index or, with none, to the cores that any may use.
    pub(super) fn confine_worker(&self, index: Option<usize>) -> io::Result<()> {
        let Affinity { cores, one_each } = &self.usable;
        let Some(index) = index else { return confine_to(cores) };
        confine_to(if *one_each { std::slice::from_ref(&cores[index % cores.len()]) } else { cores })
            .map_err(|error| io::Error::new(error.kind(), format!("cannot set worker {index}'s affinity: {error}")))
    }
}

/// How many cores the workers share. Unlike their default number, this ignores a quota, which is slow to read.
pub(super) fn count_allowed_cores(cores: Option<&UsableCores>) -> usize {
    cores.map_or_else(|| allowed_cores().map_or_else(|_| own_parallelism(), |it| it.len()), |cores| cores.parallelism)
}
