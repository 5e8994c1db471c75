//! How much stack is left, and moving to another when that is too little.

use crate::context::{self, cancel, unwind};
use crate::fiber::{self, StackSize};
use crate::runtime::Worker;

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
    on_new_stack(StackSize::or_panic(bytes).saturating_double().max(default_size()), f)
}

pub(crate) fn default_size() -> StackSize {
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
