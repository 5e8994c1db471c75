//! Code that runs to its end once.
#![allow(unsafe_code)]

use std::fmt;
use std::time::Duration;

use crate::base::{Defer, Id};
use crate::context;
use crate::shim::atomic::AtomicBool;
use crate::shim::atomic::Ordering::{Acquire, Release};
use crate::shim::const_fn;
use crate::wait::{Choice, Contended, LockHolder, QueueGuard, Reason, Subject, Wait, WaitQueue};

/// The list of those who have an initialiser of their own. After a failure only one of them is woken, to run it.
const CANDIDATES: usize = 0;
/// The list of those who only wait for the completion.
const WATCHERS: usize = 1;

type Locked<'a> = QueueGuard<'a, Option<Id>, (), 2>;

/// Runs one initialiser, which may wait, while other callers wait for it.
///
/// If the initialiser panics or is cancelled, the next caller runs its own.
///
/// ```
/// use marline::sync::Once;
///
/// static SETUP: Once = Once::new();
///
/// let (a, b) = marline::join(|| SETUP.call_once(marline::yield_now), || SETUP.call_once(marline::yield_now));
/// assert!(a != b && SETUP.is_completed());
/// ```
pub struct Once {
    /// Set before the runner takes the lock to wake the waiters.
    completed: AtomicBool,
    holder: LockHolder,
    /// The region around the running initialiser.
    runner: WaitQueue<Option<Id>, (), 2>,
}

// SAFETY: the queue is a field, and passing a wake on only notifies.
unsafe impl Contended<Option<Id>, (), 2> for Once {
    fn queue(&self) -> &WaitQueue<Option<Id>, (), 2> {
        &self.runner
    }

    fn pass_on(&self, runner: &mut Locked<'_>, _: usize, (): &mut ()) {
        if runner.is_none() {
            self.wake_candidate(runner);
        }
    }
}

/// Whether the calling code is part of the initialiser that runs in `runner`.
fn is_inside(runner: Option<Id>) -> bool {
    runner.is_some_and(|runner| context::with_current(|region| region.is_within(runner)))
}

impl Once {
    const_fn! {
        /// One whose initialiser has not run.
        pub fn new() -> Once {
            Once { completed: AtomicBool::new(false), holder: LockHolder::new(), runner: WaitQueue::new(None) }
        }
    }

    /// Whether an initialiser has returned. Never waits.
    #[inline]
    pub fn is_completed(&self) -> bool {
        self.completed.load(Acquire)
    }

    /// Runs `f` unless an initialiser has completed, and says whether it did. If another is running, this first waits
    /// for it, and only then is it a cancellation point.
    ///
    /// From inside the running initialiser, its scopes and its joins, it gives `false` at once. A task from `spawn` is
    /// not inside, so the initialiser must not wait for one that calls this.
    #[inline]
    #[track_caller]
    pub fn call_once(&self, f: impl FnOnce()) -> bool {
        !self.is_completed()
            && self.run(|| {
                f();
                true
            })
    }

    /// As `call_once`, but an `f` that gives `false` has not completed, so the next caller runs its own.
    #[cold]
    #[track_caller]
    pub(super) fn run(&self, f: impl FnOnce() -> bool) -> bool {
        let wait = Wait { cancellable: true, ..Wait::uncancellable(Reason::Once) }.on(Subject::Lock(&self.holder));
        context::nest(|region| {
            if !self.take_turn(Id::of(region), &wait) {
                return false;
            }
            let _step_down = Defer(|| {
                let mut runner = self.runner.lock();
                self.holder.clear();
                *runner = None;
                if self.is_completed() {
                    runner.notify_list(CANDIDATES);
                    runner.notify_list(WATCHERS);
                } else {
                    self.wake_candidate(&mut runner);
                }
            });
            if f() {
                self.completed.store(true, Release);
            }
            true
        })
    }

    fn wake_candidate(&self, runner: &mut Locked<'_>) {
        runner.notify_runnable(self, CANDIDATES, Choice::Earliest, |()| true);
    }

    /// Makes `region` the runner, unless there is nothing for it to do.
    fn take_turn(&self, region: Id, wait: &Wait) -> bool {
        loop {
            let mut runner = self.runner.lock();
            if self.is_completed() || is_inside(*runner) {
                return false;
            }
            if runner.is_none() {
                self.holder.set();
                *runner = Some(region);
                return true;
            }
            runner.wait_in(CANDIDATES, wait, ()).unwrap_or_else(|missed| missed.unwind_if_cancelled());
        }
    }

    /// Waits until an initialiser has completed. A cancellation point.
    ///
    /// # Panics
    /// Inside the running initialiser.
    #[track_caller]
    pub fn wait(&self) {
        _ = self.wait_timeout(Duration::MAX);
    }

    /// As [`wait`](Self::wait), but gives `false` if `timeout` passes first.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    #[inline]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        context::cancel::checkpoint();
        self.is_completed() || self.watch(timeout)
    }

    #[cold]
    #[track_caller]
    fn watch(&self, timeout: Duration) -> bool {
        let wait = Wait::cancellable(Reason::Once).on(Subject::Lock(&self.holder)).timeout(timeout);
        loop {
            let runner = self.runner.lock();
            if self.is_completed() {
                return true;
            }
            if is_inside(*runner) {
                drop(runner);
                panic!("the initialiser of a Once or OnceLock cannot wait for itself");
            }
            if let Err(missed) = runner.wait_in(WATCHERS, &wait, ()) {
                missed.unwind_if_cancelled();
                return false;
            }
        }
    }
}

impl Default for Once {
    fn default() -> Once {
        Once::new()
    }
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").field("completed", &self.is_completed()).finish()
    }
}
