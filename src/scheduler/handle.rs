//! What can be done with a scheduler.

use super::{Handle, Metrics};
use crate::context::unwind::Cancellation;
use crate::context::{self, cancel};
use crate::diagnostics::Dump;
use crate::runtime::{GuestKind, Worker};
use crate::task::main_task::{self, CallerKind, caller_kind};
use crate::task::standby::{conclude, standing_by};
use crate::task::{self, JoinHandle, Place, SpawnOptions};
use crate::wait::{Reason, Wait};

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

    /// Runs `f` on the calling thread as a *main task*, with this scheduler [current](super::current).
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
            let result = main_task::run(guest, wait.site, &mut || {
                f();
                context::with_current(|root| {
                    cancel::checkpoint_if_cut_short(root);
                    is_cancelled = cfg!(panic = "unwind") && root.is_cancelled();
                });
            });
            is_cancelled |= result.as_ref().is_err_and(Cancellation::is);
            if is_cancelled && caller_kind(runtime) != CallerKind::Task {
                let _cancelling = runtime.cancel_roots.cancel_all();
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
        let _cancelling = self.0.cancel_roots.cancel_all();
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
