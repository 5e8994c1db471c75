//! What running code can do about its own waiting, its cancellation and its stack.

use std::time::{Duration, Instant};

use super::header::Header;
use crate::base::fatal;
use crate::context::region::{OWN_CANCEL_SEEN, TIMED};
use crate::context::{self, Region, cancel, switch_hooks, unwind};
use crate::fiber::{self, StackSize};
use crate::runtime::{self, Worker};
use crate::wait::{self, Reason, Wait, deadline_after};

/// Lets other tasks run on this thread, if any are ready. Those of a lower [`Priority`](super::Priority) run only once
/// they have aged. Outside a task it yields the thread. A cancellation point.
#[track_caller]
pub fn yield_now() {
    cancel::checkpoint();
    Worker::yield_now(std::panic::Location::caller());
    cancel::checkpoint();
}

/// Waits for at least `duration`; for ever if that is `Duration::MAX`. A cancellation point.
#[track_caller]
pub fn sleep(duration: Duration) {
    if duration.is_zero() {
        return yield_now();
    }
    wait::sleep(&Wait::begin(Reason::Sleep).timeout(duration));
    if switch_hooks::has_any_failed() {
        cancel::checkpoint();
    }
}

/// Waits until `deadline`, by [`time::now`](crate::time::now). If that has passed, it yields. A cancellation point.
///
/// Unlike one that uses [`sleep`], a loop that uses this does not drift.
///
/// ```
/// use std::time::Duration;
///
/// let start = marline::time::now();
/// for tick in 1..=3 {
///     marline::task::sleep_until(start + tick * Duration::from_millis(2));
/// }
/// assert!(start.elapsed() >= Duration::from_millis(6));
/// ```
#[track_caller]
pub fn sleep_until(deadline: Instant) {
    sleep(deadline.saturating_duration_since(wait::now()));
}

/// Whether the calling code has been [cancelled](super#cancellation). Under a [`shield`](super::shield) it has not.
#[inline]
pub fn is_cancelled() -> bool {
    context::with_current(Region::observe_cancellation)
}

/// Runs `f`, and cancels it and its scopes once `limit` has passed. It works outside a task too.
///
/// The result is `Err` if the cancellation reached any of that code, even if `f` then returned. Code that never meets a
/// cancellation point runs to its end, and its result is `Ok` however late. A wait for a lock is not cut short, and
/// nor is a [`blocking`](super::blocking) call that has begun, unless its closure polls [`is_cancelled`].
///
/// So a result that is complete is never lost, and a slow source can be polled:
///
/// ```
/// use std::time::Duration;
///
/// let slow_call = || {
///     std::thread::sleep(Duration::from_millis(300));
///     7
/// };
/// assert_eq!(marline::task::timeout(Duration::from_millis(200), || marline::blocking(slow_call)), Ok(7));
/// ```
///
/// ```
/// use std::time::Duration;
///
/// let never = marline::sync::Event::manual();
/// assert!(marline::task::timeout(Duration::from_millis(5), || never.wait()).is_err());
/// ```
///
/// # Panics
/// If the thread that serves timeouts cannot be started.
#[track_caller]
pub fn timeout<R>(limit: Duration, f: impl FnOnce() -> R) -> Result<R, TimedOut> {
    let run_in = |region: &Region, parent: &Region| {
        let result = match deadline_after(limit) {
            None => unwind::catch(f),
            Some(_) if limit.is_zero() => {
                region.cancel();
                unwind::catch(f)
            }
            Some(deadline) => {
                region.mark(TIMED);
                runtime::cancelling_at(deadline, region, || unwind::catch(f))?
            }
        };
        let is_late = match &result {
            Ok(_) => region.has(OWN_CANCEL_SEEN),
            Err(payload) => cancel::stops_at(payload, region, parent),
        };
        Ok::<_, std::io::Error>((result, is_late))
    };
    let run = || context::with_current(|parent| context::nest(|region| run_in(region, parent)));
    // A late value is dropped outside the region, where its destructor is not cancelled.
    match cancel::shield_if_unwinding(|| run().map(|(result, is_late)| (!is_late).then_some(result))) {
        Ok(result) => Ok(result.ok_or(TimedOut)?.unwrap_or_else(|payload| unwind::resume(payload))),
        Err(error) => panic!("`timeout` cannot start its timer thread: {error}"),
    }
}

/// Ends the calling task as cancelled, from under a [`shield`](super::shield) too. In a main task it cancels every
/// task.
///
/// # Panics
/// Outside a task. Under `panic = "abort"` it aborts the process.
#[track_caller]
pub fn exit() -> ! {
    let root = Header::with_current(|task| {
        task?.cancel();
        task?.region_id()
    });
    let root = root.expect("`task::exit` was called outside a task");
    if cfg!(panic = "abort") {
        fatal(format_args!("`task::exit` cannot unwind its task under panic = \"abort\""));
    }
    cancel::throw_to(root)
}

/// Runs `f` with the thread to itself: nothing unrelated runs on it until `f` ends, even while `f` waits.
///
/// Use it around code that lends a reference through a thread-local, or holds a lock of the operating system, and may
/// wait meanwhile.
///
/// - The children of its scopes, the sides of its joins and the items of its loops run on this thread, since another
///   worker could be stuck behind a task that wants that lock. They may wait for one another. To compute in parallel
///   under such a lock, take the lock inside [`blocking`](super::blocking), and call that outside `isolate`: the
///   closure of a `blocking` inside it is isolated too, on its own thread.
/// - A task of the same scheduler that it joins, or gives to [`wait_all`](super::wait_all) or
///   [`wait_any`](super::wait_any), runs on this thread if nobody has started it and its [`Place`](super::Place)
///   allows.
/// - No lock, permit, loan, signal or buffered message stays with a task that it shuts out of this thread.
///
/// A task never changes thread, and a thread that is in no task has to finish those that start on it before `isolate`
/// returns. So what could outlast the call is left to the workers:
///
/// - On a thread that is not a worker, a task whose wait may end first: one that has a time limit, is under a
///   [`timeout`], is for any of several, or polls the handle as a future.
/// - Outside a task, the children of a scope that a generator or another [computation](crate::effect) opens.
///
/// A wait for a task that is shut out never ends, and is [reported](crate::scheduler::Builder::on_stall).
///
/// # Panics
/// If `f` does. A `perform` or a [`switch_to`](crate::fiber::Fiber::switch_to) that would leave `f` panics.
pub fn isolate<R>(f: impl FnOnce() -> R) -> R {
    runtime::isolate::run(f)
}

/// About how many bytes of the running stack are free. `None` on a stack that marline did not make: a thread's own, as
/// in a main or dedicated task, or one of another library.
///
/// ```
/// assert_eq!(marline::task::remaining_stack(), None);
/// assert!(marline::spawn(marline::task::remaining_stack).join().unwrap() >= Some(1 << 20));
/// ```
#[inline]
pub fn remaining_stack() -> Option<usize> {
    context::with_current(|region| region.env().remaining_stack())
}

/// Calls `f` with at least `bytes` of stack: where it is if [that many are left](remaining_stack), and otherwise on a
/// new stack. That has the scheduler's default size, or twice `bytes` if that is more, up to 1 GiB.
///
/// In every other way this is a plain call. Waits, effects, panics and cancellation pass through it.
///
/// ```
/// fn depth(text: &[u8]) -> usize {
///     let Some(inner) = text.strip_prefix(b"(") else { return 0 };
///     marline::task::with_stack(64 << 10, || depth(inner) + 1)
/// }
/// assert_eq!(depth(&[b'('; 100_000]), 100_000);
/// ```
///
/// # Panics
/// If `f` does, if `bytes` is more than 1 GiB, or if the system has no stack to give.
#[inline]
#[track_caller]
pub fn with_stack<R>(bytes: usize, f: impl FnOnce() -> R) -> R {
    if remaining_stack().is_some_and(|left| left >= bytes) {
        return f();
    }
    on_new_stack(StackSize::or_panic(bytes).saturating_double().max(default_stack_size()), f)
}

pub(crate) fn default_stack_size() -> StackSize {
    Worker::with_current(|worker| worker.map_or_else(StackSize::default, Worker::stack_size))
}

/// # Panics
/// If `f` does, or if the system has no stack to give.
#[cold]
#[inline(never)]
#[track_caller]
pub(crate) fn on_new_stack<R>(size: StackSize, f: impl FnOnce() -> R) -> R {
    let (mut f, mut result) = (Some(f), None);
    let mut run = || result = f.take().map(unwind::catch);
    let called = cancel::shield_if_unwinding(|| {
        Worker::with_current(|worker| match worker {
            Some(worker) => worker.call_on_stack(size, &mut run),
            None => fiber::call_on_stack(size, &mut run),
        })
    });
    if let Err(error) = called {
        panic!("cannot get a new stack of {} bytes: {error}", size.bytes());
    }
    result.expect("the closure has run").unwrap_or_else(|payload| unwind::resume(payload))
}

/// The work of a [`timeout`] was cancelled because its time ran out.
///
/// ```
/// use std::{io, time::Duration};
///
/// let late = marline::task::timeout(Duration::from_millis(1), || marline::sleep(Duration::MAX)).unwrap_err();
/// assert_eq!(io::Error::from(late).kind(), io::ErrorKind::TimedOut);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOut;

impl std::fmt::Display for TimedOut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("timed out")
    }
}

impl std::error::Error for TimedOut {}

impl From<TimedOut> for std::io::Error {
    fn from(error: TimedOut) -> std::io::Error {
        std::io::Error::new(std::io::ErrorKind::TimedOut, error)
    }
}

/// Whether `payload`, from `catch_unwind`, is a [cancellation](super#cancellation) rather than a panic. Code that
/// catches every unwinding, such as a plug-in host, should pass a cancellation on with `resume_unwind`.
///
/// ```
/// use std::panic::{catch_unwind, resume_unwind};
/// use std::time::Duration;
///
/// let guarded = || match catch_unwind(|| marline::sleep(Duration::MAX)) {
///     Err(payload) if marline::task::is_cancellation(&*payload) => resume_unwind(payload),
///     outcome => println!("the plug-in has ended; it panicked: {}", outcome.is_err()),
/// };
/// assert!(marline::task::timeout(Duration::from_millis(1), guarded).is_err());
/// ```
pub fn is_cancellation(payload: &(dyn std::any::Any + Send)) -> bool {
    // A reference to the box coerces to the same type, and is an easy slip.
    payload.is::<unwind::Cancellation>() || payload.downcast_ref().is_some_and(unwind::Cancellation::is)
}
