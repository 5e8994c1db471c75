//! The settings of a scheduler.

use std::{io, sync::Arc, time::Duration};

use super::{Affinity, Handle, Scheduler};
use crate::base::impl_debug;
use crate::diagnostics::{self, Dump, Observer};
use crate::runtime::{self, Config, Runtime};

/// Sets up a [`Scheduler`].
///
/// ```
/// let scheduler = marline::Scheduler::builder().workers(2).stack_size(256 << 10).thread_name("audio").build()?;
/// assert_eq!(scheduler.workers(), 2);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Builder(Config);

impl Builder {
    /// How many worker threads to start, at most 4,096. With none, tasks run on a thread that has
    /// [entered](Handle::enter), whenever its main task waits. A task never changes thread, so `enter` returns only
    /// once every task that has started there has finished. If any other thread waits for a task, a pooled thread runs
    /// tasks until that one, and all that it has started meanwhile, have finished. Waiters share that thread.
    pub fn workers(self, count: usize) -> Builder {
        Builder(Config { workers: Some(count), ..self.0 })
    }

    /// How many further threads to start for [`Low`](crate::task::Priority::Low) tasks, at most 4,096. The default is
    /// none. They have a low priority of the operating system, which preempts them whenever a worker needs the core.
    ///
    /// Only `Low` tasks that have no [`Place`](crate::task::Place) start there. Such a task starts nowhere else, unless
    /// a task that joins it has lent it a priority. So `Low` tasks get next to no time while every core is busy, and
    /// should not hold a lock that urgent ones need. Thread hooks do not run on these threads, and
    /// [`simulate`](Self::simulate) starts none. If the system refuses the low priority, they run without it.
    ///
    /// On Linux, a thread that another crate starts from such a task inherits the low priority for good. Start its pool
    /// beforehand, or inside [`blocking`](crate::blocking).
    ///
    /// ```
    /// use marline::task::{Builder, Priority};
    ///
    /// let scheduler = marline::Scheduler::builder().background_workers(1).build()?;
    /// let loader = Builder::new().priority(Priority::Low).spawn_on(&scheduler, std::thread::current);
    /// assert_eq!(loader.join().unwrap().name(), Some("marline-background-0"));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn background_workers(self, count: usize) -> Builder {
        Builder(Config { background_workers: count, ..self.0 })
    }

    /// How much stack every task may use, at most 1 GiB. Less than 64 KiB is raised to that. The default is that of
    /// a thread: 2 MiB, or what the environment variable `RUST_MIN_STACK` says. A 32-bit target has 1 MiB. Only the
    /// pages that a task touches take memory.
    pub fn stack_size(self, bytes: usize) -> Builder {
        Builder(Config { stack_size: Some(bytes), ..self.0 })
    }

    /// How many stacks of that size may be in use at once; at least one. Each task that is running or parked has one,
    /// or shares its parent's. There is no limit by default.
    ///
    /// At the limit no more tasks start until one ends. Its worker then has the first use of the stack, even if another
    /// has a more urgent task. If for ten seconds no task runs, the process aborts with a message that says why, though
    /// a thread outside the scheduler might yet have woken one. If a timer or a running task might free a stack, that
    /// message is printed once, and the scheduler goes on waiting.
    pub fn max_stacks(self, count: usize) -> Builder {
        Builder(Config { max_stacks: Some(count), ..self.0 })
    }

    /// How many threads [`blocking`](crate::blocking) may use at once; at least one, and 512 by default. Further calls
    /// queue. A thread ends after a second with nothing to do.
    ///
    /// So that nesting cannot deadlock, calls from tasks that a blocking closure has spawned have a pool of their own
    /// with the same cap, and so on for eight levels.
    pub fn max_blocking_threads(self, count: usize) -> Builder {
        Builder(Config { max_blocking_threads: Some(count), ..self.0 })
    }

    /// Whether dropping the [`Scheduler`] cancels every task before it waits for them, as
    /// [`cancel_all`](Handle::cancel_all) does. The default is no, except for a drop by a panic, which always cancels.
    ///
    /// ```
    /// let scheduler = marline::Scheduler::builder().cancel_on_drop(true).build()?;
    /// let ticker = scheduler.spawn(|| marline::sleep(std::time::Duration::MAX));
    /// drop(scheduler);
    /// assert!(ticker.join().unwrap_err().is_cancelled());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn cancel_on_drop(self, yes: bool) -> Builder {
        Builder(Config { cancels_on_drop: yes, ..self.0 })
    }

    /// The cores that workers may run on. The default number of workers is then the number of those that are usable.
    ///
    /// macOS cannot confine threads, so there [`build`](Self::build) fails with [`io::ErrorKind::Unsupported`].
    pub fn affinity(self, affinity: Affinity) -> Builder {
        Builder(Config { affinity: Some(affinity), ..self.0 })
    }

    /// Workers are named `{prefix}-{index}`. The default is `marline`.
    pub fn thread_name(self, prefix: impl Into<String>) -> Builder {
        Builder(Config { thread_name: Some(prefix.into()), ..self.0 })
    }

    /// Called on each worker, with its index, before [`build`](Self::build) returns and before its first task.
    pub fn on_thread_start(self, hook: impl Fn(usize) + Send + Sync + 'static) -> Builder {
        Builder(Config { on_thread_start: Some(Arc::new(hook)), ..self.0 })
    }

    /// Called on each worker, with its index, after its last task.
    pub fn on_thread_stop(self, hook: impl Fn(usize) + Send + Sync + 'static) -> Builder {
        Builder(Config { on_thread_stop: Some(Arc::new(hook)), ..self.0 })
    }

    /// Tells `observer` of each turn in the life of each task. It replaces an earlier one.
    pub fn observer(self, observer: Arc<dyn Observer>) -> Builder {
        Builder(Config { observer: Some(diagnostics::adapt(observer)), ..self.0 })
    }

    /// Calls `report`, on a spare thread, once for each of these that lasts for `after`:
    ///
    /// - tasks wait for each other's locks or ends;
    /// - a thread does not switch while tasks that have started or are placed on it are ready;
    /// - every worker is blocked while tasks are queued;
    /// - nothing runs while a [loop](crate::parallel) holds items back, for which those in flight may be waiting;
    /// - every task waits, and no timer or blocking call is pending. A scheduler that is only waiting for another
    ///   thread looks just the same.
    ///
    /// It takes a dump five times in each `after`, or less often if there are very many tasks.
    ///
    /// Without it, a stall that cannot be ordinary is reported on standard error after about ten seconds. That leaves
    /// out the last kind, and a thread that is computing.
    pub fn on_stall(self, after: Duration, report: impl Fn(&Dump) + Send + Sync + 'static) -> Builder {
        Builder(Config { on_stall: Some((after, Arc::new(report))), ..self.0 })
    }

    /// Makes runs repeatable, for tests. There are no workers, whatever [`workers`](Self::workers) says. At each wait
    /// and yield `seed` picks what runs next, and the [clock](crate::time::now) jumps to the next timer when nothing
    /// can. [`blocking`](crate::blocking) yields and then calls its closure in place. One seed gives one run, so long
    /// as no other thread takes part. A call that need not park, such as taking a free lock, lets no other task run.
    ///
    /// If every task waits with no timer pending, the seed and a dump are printed, the tasks are cancelled, and
    /// [`enter`](Handle::enter) panics. If they cannot be unwound, as in a wait for a lock or under
    /// [`isolate`](crate::task::isolate), the process aborts.
    pub fn simulate(self, seed: u64) -> Builder {
        Builder(Config { simulate: Some((seed, diagnostics::describe_deadlock)), ..self.0 })
    }

    /// Starts the workers. It waits for them only if there is a start hook or an affinity.
    ///
    /// # Errors
    /// If a setting is past its limit, the thread name holds a NUL, the affinity has no usable core, the calling thread
    /// cannot run fibers, a thread cannot start, or a start hook panics. No thread is left running.
    pub fn build(self) -> io::Result<Scheduler> {
        Ok(Scheduler { handle: Handle(runtime::start(self.0)?), was_built_in_panic: std::thread::panicking() })
    }

    /// Starts the workers as the default scheduler: the one that [`spawn`](crate::spawn) and the rest use outside any
    /// other. It runs until the process ends. If the system refuses some threads and [`workers`](Self::workers) was not
    /// called, it starts with fewer.
    ///
    /// ```standalone_crate
    /// let default = marline::Scheduler::builder().workers(3).build_default()?;
    /// assert_eq!((default.workers(), marline::scheduler::current().workers()), (3, 3));
    /// assert!(marline::Scheduler::builder().build_default().is_err());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`build`](Self::build), and then it may be tried again. Also if there would be no workers, or if the
    /// default scheduler has already started, as it does on first use.
    pub fn build_default(self) -> io::Result<Handle> {
        runtime::install_default(self.0).map(Runtime::handle)
    }
}

impl_debug!([] Builder, |it| { workers: it.0.workers, stack_size: it.0.stack_size } ..);
