//! Calls that hold their thread.

use std::cell::Cell;
use std::io;

use crate::context::unwind::{self, Payload};
use crate::context::{self, Region, cancel, spans, strand};
use crate::runtime::{self, Runtime, Worker};
use crate::wait::{Reason, Wait};

crate::task_var! {
    static LEVEL: usize;
}

thread_local! {
    static IS_POOLED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `f` on a pooled thread and waits for it, so that a call that blocks in the system does not hold a worker.
///
/// `f` may borrow. It is in no task, but sees the caller's scheduler, [variables](crate::task_var) and cancellation.
/// A cancellation point: if `f` has not begun it is skipped, and otherwise the caller unwinds once `f` has ended.
/// That drops its result, so have `f` store one that must be kept: [`timeout`](super::timeout) shows how.
/// Directly inside another `blocking`, `f` is simply called.
///
/// While [the pool](crate::scheduler::Builder::max_blocking_threads) is full, calls queue. So `f` may wait for a task
/// that also calls `blocking` only if a thread will be free, or if `f` spawned that task and let it inherit variables.
///
/// ```
/// let path = std::env::current_exe()?;
/// let size = marline::blocking(|| std::fs::metadata(&path))?.len();
/// assert!(size > 0);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
/// If `f` does, or if the pool has no thread and none can be started.
#[track_caller]
pub fn blocking<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    cancel::checkpoint();
    let value = if IS_POOLED.get() && Worker::with_current(|worker| worker.is_none()) { f() } else { on_pool(f) };
    cancel::checkpoint();
    value
}

#[track_caller]
fn on_pool<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    let wait = Wait::begin(Reason::Blocking);
    match cancel::shield_if_unwinding(|| runtime::with_current(|runtime| call(runtime, &wait, spans::inherit(f)))) {
        Ok(Some(result)) => result.unwrap_or_else(|payload| unwind::resume(payload)),
        Ok(None) => cancel::throw(),
        Err(error) => panic!("`blocking` cannot start a thread: {error}"),
    }
}

/// How many closures on pooled threads have led to the running code.
pub(super) fn level() -> usize {
    LEVEL.get().unwrap_or(0)
}

/// Runs `f` as a pooled thread does, for code in `caller` that has this `level`.
pub(super) fn run_pooled<T>(
    runtime: &Runtime,
    caller: &Region,
    level: usize,
    f: impl FnOnce() -> T,
) -> Result<T, Payload> {
    // A worker leaves the flag alone, since its fibers would not put it back in the right order.
    let was_pooled = IS_POOLED.replace(IS_POOLED.get() || Worker::with_current(|worker| worker.is_none()));
    let result = runtime.make_current(|| strand::run_for(caller, || LEVEL.bind(level.saturating_add(1), f)));
    IS_POOLED.set(was_pooled);
    result
}

/// Gives `None` if a cancellation ends `wait` before a thread is free.
fn call<T: Send>(
    runtime: &Runtime,
    wait: &Wait<'_>,
    f: impl FnOnce() -> T + Send,
) -> io::Result<Option<Result<T, Payload>>> {
    let level = level();
    context::with_current(|caller| {
        let run = || {
            run_pooled(runtime, caller, level, || {
                cancel::checkpoint();
                f()
            })
        };
        if let Some(_open) = runtime.tasks.keep_open().filter(|_| !runtime.is_simulated()) {
            return Ok(runtime.blocking.call(level, wait, run)?.map(Result::flatten));
        }
        // A simulation has one thread, and a scheduler that has shut down has no pool, so the call is made in place.
        // Under a simulation the seed first gets the choice that it would have had if the caller had parked.
        Worker::with_current(|worker| {
            if let Some(worker) = worker.filter(|_| runtime.is_simulated() && !context::is_isolated()) {
                worker.yield_now(wait.site);
            }
        });
        Ok(Some(run()))
    })
}
