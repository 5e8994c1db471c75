//! Making a scheduler, giving it work, and shutting it down.
//!
//! A program that makes none gets a default one on first use, which runs until the process ends.
//!
//! # After `fork`
//!
//! A child process has none of its parent's threads. The default scheduler starts afresh there on first use, with the
//! parent's settings and none of its tasks. Any other scheduler panics with that reason in each
//! call that needs its threads, as does a wait for one of its tasks, and its drop does nothing.
//!
//! A child that was forked inside a task, a scope or `blocking` must exit or `exec` before that ends. It is aborted
//! rather than go on to its parent's work. One that was forked inside a `join` or a loop must too, since the wait for
//! the rest of that may never end. A `timeout` around the fork does not expire in the child.
//!
//! On macOS and iOS a child must not use marline before `exec`: std parks on a dispatch semaphore, which traps there.

use std::io;
use std::ops::Deref;

use crate::base::{Defer, impl_debug, tuning::PATIENCE_AFTER_PANIC, warn};
use crate::context::{self, cancel, unwind::Cancellation};
use crate::diagnostics::Dump;
use crate::runtime::{self, GuestKind, Runtime, Worker};
use crate::task::guest::{CallerKind, caller_kind, conclude, run_main_task, standing_by};
use crate::task::{self, JoinHandle, Place, SpawnOptions};
use crate::wait::{Reason, Wait};

mod builder;

pub use builder::Builder;

pub use crate::runtime::{Affinity, Handle, Metrics};

/// Owns a pool of worker threads. Its methods are those of [`Handle`].
///
/// Dropping it waits for every task, and then joins every thread. If that could only wait for itself, as in one of
/// its own tasks, the drop returns at once and the shutdown goes on in the background. A panic or a cancellation that
/// drops it cancels the tasks first, and names on standard error those that have not ended after three seconds.
/// [`Builder::cancel_on_drop`] makes every drop cancel them.
///
/// A main task can outlast the drop. A `spawn` there joins as cancelled, and a `join`, a `scope` or a `blocking` call
/// that needs the scheduler's threads panics. A pooled thread that may be running part of one is not joined.
/// A `timeout` there uses the timer thread that plain threads share, which lasts as long as the process.
///
/// ```
/// let scheduler = marline::Scheduler::builder().workers(2).build()?;
/// let (a, b) = scheduler.enter(|| marline::join(|| 1, || 2));
/// assert_eq!(scheduler.spawn(move || a + b).join()?, 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Scheduler {
    handle: Handle,
    /// A destructor may build and drop a scheduler during a panic, which is then not the cause of that drop.
    was_built_in_panic: bool,
}

impl Scheduler {
    /// A scheduler with a worker for each usable core, or as many as a positive `MARLINE_WORKERS` says.
    pub fn new() -> io::Result<Scheduler> {
        Scheduler::builder().build()
    }

    /// The settings of [`Scheduler::new`], to change.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A handle that may outlive this borrow.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }
}

impl Deref for Scheduler {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        shut_down(&self.handle, std::thread::panicking() && !self.was_built_in_panic);
    }
}

/// Waits for all of a scheduler's tasks, from wherever the caller is, and ends its threads.
///
/// `has_failed` says that a panic or a cancellation is dropping the scheduler.
fn shut_down(scheduler: &Handle, has_failed: bool) {
    let runtime = &*scheduler.0;
    if runtime.is_inherited() {
        // Its parts may be in any state, so they are never dropped either.
        return std::mem::forget(scheduler.clone());
    }
    if matches!(caller_kind(runtime), CallerKind::Task | CallerKind::OtherWork) {
        let scheduler = scheduler.clone();
        // With no thread to be had, the workers finish their tasks and then sleep until the process ends.
        drop(runtime.spec.named("drain").spawn(move || shut_down(&scheduler, has_failed)));
        return;
    }
    let wait = Wait::uncancellable(Reason::AllTasks);
    let _stop = Defer(|| runtime.stop_threads());
    let _cancelling = (has_failed || runtime.config.cancels_on_drop).then(|| runtime.tasks.cancel_all());
    standing_by(runtime, &|| {
        if has_failed && !runtime.is_simulated() {
            if runtime.tasks.close(&wait.timeout(PATIENCE_AFTER_PANIC)) {
                return;
            }
            let dump = Dump::of(runtime);
            warn(format_args!("a panic is dropping the scheduler, which waits for its cancelled tasks to end\n{dump}"));
        }
        runtime.tasks.close(&wait);
    });
}

impl_debug!([] Scheduler, |it| { workers: it.workers() } ..);

/// Starts a task on the [current] scheduler. Never waits.
///
/// The task's panic goes to the panic hook and to [`JoinHandle::join`], and harms nothing else.
///
/// # Panics
/// If the default scheduler is needed and cannot start.
#[inline]
#[track_caller]
pub fn spawn<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let options = SpawnOptions::inherited();
    runtime::with_current(|runtime| task::spawn_detached(runtime, Place::Any, options, f))
}

/// The scheduler of the running task, else the one that this thread has entered, else the default one.
///
/// # Panics
/// If the default scheduler is needed and cannot start.
pub fn current() -> Handle {
    runtime::with_current(Runtime::handle)
}

impl Handle {
    /// Starts a task. Never waits. After the shutdown the task never runs, and joins as cancelled.
    #[inline]
    #[track_caller]
    pub fn spawn<F, T>(&self, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        task::spawn_detached(self.runtime(), Place::Any, SpawnOptions::inherited(), f)
    }

    /// Runs `f` on the calling thread as a *main task*, with this scheduler [current].
    ///
    /// While `f` waits or yields, the thread runs the tasks that are placed on it, and with zero workers all tasks.
    /// `enter` returns once every task that started on the thread has finished. If `f` panics, those are cancelled. If
    /// it [exits](task::exit) or is cancelled, every task is, and `enter` unwinds unless `f` has a complete result.
    ///
    /// # Panics
    /// Inside a task or an [`isolate`](task::isolate), or if this thread cannot run fibers.
    #[track_caller]
    pub fn enter<R>(&self, f: impl FnOnce() -> R) -> R {
        let (mut f, mut result) = (Some(f), None);
        self.run_main(&mut || result = f.take().map(|f| f()));
        result.expect("the main task has returned")
    }

    /// Runs `f` as a task on a worker, and waits for its result. `f` may borrow. A cancellation point, unless `f` is
    /// simply called.
    ///
    /// Its joins and loops are far cheaper there than on a thread that has [entered](Self::enter). In a task that is on
    /// one of this scheduler's workers already, `f` is simply called. With zero workers this is `enter`.
    ///
    /// `f` goes where a child of the caller would. So a `Low` caller's goes to a background worker, if there is one,
    /// and that of a caller under [`isolate`](task::isolate) runs on the isolated thread.
    ///
    /// ```
    /// let scheduler = marline::Scheduler::builder().workers(2).build()?;
    /// let words = ["borrowed", "from", "here"];
    /// let lengths = scheduler.run(|| marline::parallel::map(&words[..], |word| word.len()));
    /// assert_eq!(lengths, [8, 4, 4]);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `f` does, or if it is cut short by [`cancel_all`](Self::cancel_all), by [`exit`](task::exit) or because the
    /// scheduler has shut down. If the caller is cancelled, so is `f`, and this unwinds. With zero workers, wherever
    /// `enter` does.
    #[track_caller]
    pub fn run<R: Send>(&self, f: impl FnOnce() -> R + Send) -> R {
        let (runtime, mut result) = (self.runtime(), None);
        if Worker::if_current(|it| it.serves(runtime) && (it.index().is_some() || self.workers() == 0)) == Some(true) {
            return f();
        }
        if self.workers() == 0 {
            return self.enter(f);
        }
        task::scope_on(Some(runtime), |scope| _ = scope.spawn(|| result = Some(f())));
        result.expect("the closure of `run` was cancelled or has exited, so it has no result")
    }

    #[track_caller]
    fn run_main(&self, f: &mut dyn FnMut()) {
        let (runtime, wait) = (self.runtime(), Wait::uncancellable(Reason::AllTasks));
        assert!(Worker::with_current(|worker| worker.is_none()), "`enter` was called inside a task");
        assert!(!context::is_isolated(), "`enter` was called inside `isolate`, where no other task may run");
        let body = |guest: &Worker| {
            let mut is_cancelled = false;
            let result = run_main_task(guest, wait.site, &mut || {
                f();
                context::with_current(|root| {
                    cancel::checkpoint_if_cut_short(root);
                    is_cancelled = cfg!(panic = "unwind") && root.is_cancelled();
                });
            });
            is_cancelled |= result.as_ref().is_err_and(Cancellation::is);
            if is_cancelled && caller_kind(runtime) != CallerKind::Task {
                let _cancelling = runtime.tasks.cancel_all();
                runtime.tasks.wait_until_drained(&wait);
            } else if is_cancelled || result.is_err() {
                guest.cancel_root().cancel();
            }
            result
        };
        match cancel::apart_from_panics(|| Worker::serve_as_guest(runtime, GuestKind::Entered, body)) {
            Ok(outcome) => conclude(outcome),
            Err(error) => panic!("this thread cannot enter a scheduler: {error}"),
        }
    }

    /// How many worker threads there are. Background workers do not count.
    pub fn workers(&self) -> usize {
        self.0.workers.len()
    }

    /// Waits until no task is left, main tasks aside. A cancellation point.
    ///
    /// If no thread has entered, tasks that need one are run meanwhile.
    ///
    /// # Panics
    /// In one of this scheduler's ordinary tasks, which would wait for itself.
    #[track_caller]
    pub fn wait_for_all(&self) {
        self.refuse_own_task("wait_for_all");
        let wait = Wait::begin(Reason::AllTasks);
        standing_by(&self.0, &|| _ = self.0.tasks.wait_until_drained(&wait));
    }

    /// Cancels every task but the main ones, those spawned meanwhile too, and waits for them. The scheduler stays
    /// usable. The wait is no cancellation point.
    ///
    /// # Panics
    /// In one of this scheduler's ordinary tasks, which would wait for itself.
    #[track_caller]
    pub fn cancel_all(&self) {
        self.refuse_own_task("cancel_all");
        let wait = Wait::uncancellable(Reason::AllTasks);
        let _cancelling = self.0.tasks.cancel_all();
        standing_by(&self.0, &|| _ = self.0.tasks.wait_until_drained(&wait));
    }

    /// Counts of what the scheduler is doing and has done. Never waits.
    pub fn metrics(&self) -> Metrics {
        self.runtime().tasks.metrics()
    }

    /// How often one worker has looked at another for something to take. This is for the project's benchmarks, and
    /// may change or go.
    #[doc(hidden)]
    pub fn steal_attempts(&self) -> u64 {
        self.0.workers.sum(|it| &it.steal_attempts)
    }

    /// Every started task, and what it waits for. The workers are held up while they are listed, but need not
    /// cooperate, so it returns even if one is stuck. It may be called from any task or thread.
    pub fn dump(&self) -> Dump {
        Dump::of(self.runtime())
    }

    /// As [`dump`](Self::dump), with backtraces of parked tasks: on each thread, of up to 64 that wait at one line.
    ///
    /// Only a task's own thread can take its backtrace. This blocks the calling thread for up to two seconds, and
    /// leaves out the tasks of threads that have neither waited nor made a `join` by then.
    #[cfg(feature = "backtrace")]
    pub fn dump_with_backtraces(&self) -> Dump {
        Dump::with_backtraces(self.runtime())
    }

    #[track_caller]
    fn refuse_own_task(&self, call: &str) {
        let is_own = caller_kind(self.runtime()) == CallerKind::Task;
        assert!(!is_own, "`{call}` was called from a task of the same scheduler, which would wait for itself");
    }
}
