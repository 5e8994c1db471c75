//! Calls that hold their thread.

use std::io;

use crate::context::unwind::{self, Caught};
use crate::context::{self, Region, cancel, spans, strand};
use crate::runtime::{self, Purpose, Runtime, Worker, isolate};
use crate::wait::{Reason, Wait};

crate::task_var!(static LEVEL: usize);

/// Runs `f` on a pooled thread and waits for it, so that a call that blocks in the system does not hold a worker.
///
/// `f` may borrow. It is in no task, but sees the caller's scheduler, [variables](crate::task_var) and cancellation.
/// A cancellation point: if `f` has not begun, it is skipped. Once it has, its result is returned, unless `f` has been
/// told of the cancellation or the hook of an [`on_cancel`](super::on_cancel) around the call may have cut it short.
/// Directly inside another `blocking`, `f` is simply called. Under [`isolate`](super::isolate), `f` is isolated too.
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
/// If `f` does, if the pool has no thread and none can be started, if the scheduler has been dropped, or if the default
/// scheduler is needed and cannot start.
#[track_caller]
pub fn blocking<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    let wait = Wait::begin(Reason::Blocking);
    let f = || {
        context::nest(|region| {
            let value = f();
            cancel::checkpoint_if_cut_short(region);
            value
        })
    };
    // Tasks inherit the level, but they run on workers.
    if Worker::with_current(|worker| worker.is_none()) && level() > 0 {
        return f();
    }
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
pub(super) fn run_pooled<T>(runtime: &Runtime, caller: &Region, level: usize, f: impl FnOnce() -> T) -> Caught<T> {
    strand::run_for(caller, runtime, || LEVEL.bind(level.saturating_add(1), f))
}

/// Gives `None` if a cancellation ends `wait` before a thread is free.
fn call<T: Send>(runtime: &Runtime, wait: &Wait<'_>, f: impl FnOnce() -> T + Send) -> io::Result<Option<Caught<T>>> {
    // The caller's worker can run nothing for `f`, and the others may all be isolated too, or stuck behind its lock.
    let (level, is_isolated) = (level(), context::is_isolated());
    context::with_current(|caller| {
        let run = || {
            run_pooled(runtime, caller, level, || {
                cancel::checkpoint();
                if is_isolated { isolate::run(f) } else { f() }
            })
        };
        let _open = runtime.tasks.keep_open().ok_or_else(|| io::Error::other("its scheduler has been dropped"))?;
        if !runtime.is_simulated() {
            return Ok(runtime.pool.call(Purpose::Blocking(level), wait, run)?.map(Result::flatten));
        }
        // A simulation has one thread, so the call is made in place. The seed first gets the choice that it would have
        // had if the caller had parked.
        Worker::yield_now(wait.site);
        Ok(Some(run()))
    })
}
