//! Acting on a cancellation while the cancelled code cannot.
//!
//! The call registers a waiter in its region, as a wait would, but goes on running. A canceller that claims the waiter
//! queues the hook in place of waking a fiber.

use std::any::Any;
use std::sync::Arc;

use super::header::SpawnOptions;
use super::{Place, cell};
use crate::base::Defer;
use crate::context::unwind::{self, Cancellation, Payload};
use crate::context::{self, Region, cancel, spans, strand};
use crate::runtime::{self, Call, Handle, Runtime};
use crate::wait::{Reason, Wait};
use crate::wake::{Outcome, Waiter};

/// Runs `body`, and calls `hook` once if a [cancellation](super#cancellation) reaches it, even while `body` blocks its
/// thread. That is how to kill a child process or shut a socket.
///
/// `hook` runs on a thread of the [blocking](super::blocking) pool, under a [`shield`](super::shield), and does not
/// queue behind `blocking` calls. In a simulation it runs as a task. By the time that this call returns or unwinds,
/// `hook` has ended or will never run; the wait for that is no cancellation point. A hook that has run counts as having
/// been told, so a [`timeout`](super::timeout) around the call gives `Err`.
///
/// On Unix, shutting a socket ends a read that is blocked on it:
///
/// ```ignore-windows
/// use std::io::Read;
/// use std::net::{Shutdown, TcpListener, TcpStream};
/// use std::time::Duration;
/// use marline::task::{on_cancel, timeout};
///
/// let silent = TcpListener::bind("127.0.0.1:0")?;
/// let socket = TcpStream::connect(silent.local_addr()?)?;
/// let read = || marline::blocking(|| (&socket).read(&mut [0; 64]));
/// let reply = timeout(Duration::from_millis(10), || on_cancel(|| _ = socket.shutdown(Shutdown::Both), read));
/// assert!(reply.is_err());
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
/// If `body` or `hook` does, or if the default scheduler is needed and cannot start.
#[track_caller]
pub fn on_cancel<R>(hook: impl FnOnce() + Send, body: impl FnOnce() -> R) -> R {
    let (wait, mut hook) = (Wait::uncancellable(Reason::Blocking), Some(spans::inherit(hook)));
    let (mut body, mut result) = (Some(body), None);
    let outcome = cancel::shield_if_unwinding(|| {
        let mut run_body = || result = body.take().map(unwind::catch);
        let panic = context::nest(|it| watch(it, &wait, &mut || hook.take().map_or((), |hook| hook()), &mut run_body));
        cancel::unless_panicked(result.expect("the body has run"), panic)
    });
    outcome.unwrap_or_else(|payload| unwind::resume(payload))
}

/// Runs `body`, which does not unwind, below the new and current `region`. Gives the hook's panic.
fn watch(region: &Region, wait: &Wait, hook: &mut (dyn FnMut() + Send), body: &mut dyn FnMut()) -> Option<Payload> {
    // The hook's thread looks at the regions above, even while a computation around this call is suspended.
    region.will_spawn();
    // A main task may outlast its scheduler, whose pool has then closed.
    let scheduler = runtime::with_current(|runtime| {
        if runtime.tasks.keep_open().is_some() { runtime } else { Runtime::default_instance() }.handle()
    });
    let mut panic = None;
    let mut run_hook = || {
        region.observe_latest_cancellation();
        panic = scheduler.0.make_current(|| strand::run_for(region, || cancel::shield(&mut *hook))).err();
    };
    // SAFETY: the closure catches all that the hook throws. Nothing below unwinds, and the call is waited for unless the
    // waiter has claimed itself, in which case nobody starts it.
    let call = unsafe { Call::new(&mut run_hook) };
    let waiter = Waiter::calling(Arc::new({
        let (scheduler, call) = (scheduler.clone(), Arc::clone(&call));
        move || start(&scheduler, &call)
    }));
    // SAFETY: the region is new, and the body waits only in others. A waiter that somebody else has claimed has been
    // woken by the time that the call is over.
    let is_started = unsafe {
        if region.register_waiter(&waiter) && waiter.claim(Outcome::CANCELLED) {
            Waiter::wake(&waiter);
        }
        context::nest(|_| body());
        region.unregister_waiter();
        !waiter.claim(Outcome::WITHDRAWN)
    };
    if is_started {
        scheduler.0.blocking.wait_for(&call, wait);
    }
    panic
}

/// Queues the hook, from the canceller's thread. A simulation has no pool, and the system may refuse it a thread.
fn start(Handle(runtime): &Handle, call: &Arc<Call>) {
    if runtime.is_simulated() || runtime.blocking.start_hook(call).is_err() {
        // The hook is a destructor, so that it runs even if this task is cancelled before it starts.
        let call = Arc::clone(call);
        let run = Defer(move || call.run_here());
        cell::spawn_detached(runtime, Place::Any, SpawnOptions::inherited(), move || drop(run));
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
pub fn is_cancellation(payload: &(dyn Any + Send)) -> bool {
    // A reference to the box coerces to the same type, and is an easy slip.
    payload.is::<Cancellation>() || payload.downcast_ref().is_some_and(Cancellation::is)
}
