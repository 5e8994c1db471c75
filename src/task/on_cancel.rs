//! Acting on a cancellation while the cancelled code cannot.
//!
//! The call registers a waiter in its region, as a wait would, but goes on running. A canceller that claims the waiter
//! queues the hook in place of waking a fiber.

use std::any::Any;
use std::sync::Arc;

use super::{Place, blocking, cell, header::SpawnOptions};
use crate::base::Defer;
use crate::context::unwind::{self, Cancellation, Payload};
use crate::context::{self, Env, Region, cancel, spans, vars::Vars};
use crate::runtime::{self, Call, Handle, Runtime, Worker, isolate};
use crate::wait::{Reason, Wait};
use crate::wake::{Outcome, Waiter, WakeList};

/// Runs `body`, and calls `hook` once if a [cancellation](super#cancellation) reaches it, even while `body` blocks its
/// thread. That is how to kill a child process or shut a socket.
///
/// `hook` runs on a thread of the [blocking](super::blocking) pool, and does not queue behind `blocking` calls. It is
/// [shielded](super::shield), and [isolated](super::isolate) so that its children need no worker. It sees the variables
/// that were bound when this call began. In a simulation it runs as a task, or after `body` if that is isolated.
///
/// By the time that this call returns or unwinds, `hook` has ended or will never run; the wait for that is no
/// cancellation point. A hook that has run counts as having been told, so a [`timeout`](super::timeout) around the call
/// gives `Err`, and a `blocking`, `join` or `scope` in `body` unwinds rather than return what the hook has left of its
/// result.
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
        let panic = watch(&wait, &mut || hook.take().expect("the hook runs once")(), &mut run_body);
        cancel::unless_panicked(result.expect("the body has run"), panic)
    });
    outcome.unwrap_or_else(|payload| unwind::resume(payload))
}

/// Runs `body`, which does not unwind. Gives the hook's panic.
fn watch(wait: &Wait, hook: &mut (dyn FnMut() + Send), body: &mut dyn FnMut()) -> Option<Payload> {
    // A computation's variables are its stepper's, which come and go while the hook runs. So the hook gets a snapshot.
    let vars = Vars::capture();
    context::with_current(|caller| {
        context::nest_with(&Env { vars: vars.scope().as_ref(), ..*caller.env() }, |region| {
            let env = Env { interruptible: Some(region), ..*caller.env() };
            watch_in(region, wait, hook, &mut || context::nest_with(&env, |_| body()))
        })
    })
}

/// As [`watch`], in the new and current `region`. `body` makes another for its own waits.
fn watch_in(region: &Region, wait: &Wait, hook: &mut (dyn FnMut() + Send), body: &mut dyn FnMut()) -> Option<Payload> {
    // The hook's thread looks at the regions above, even while a computation around this call is suspended.
    region.will_spawn();
    let (scheduler, level) = (runtime::with_current(Runtime::handle), blocking::level());
    let mut panic = None;
    let mut run_hook = || {
        region.observe_latest_cancellation();
        let is_task = Worker::with_current(|worker| worker.is_some());
        let shielded = || cancel::shield(|| if is_task { hook() } else { isolate::run(&mut *hook) });
        panic = blocking::run_pooled(&scheduler.0, region, level, shielded).err();
    };
    // A simulation has no other thread for the hook, and this one may start no task.
    if scheduler.0.is_simulated() && context::is_isolated() {
        body();
        region.is_cancelled_by_now().then(run_hook);
        return panic;
    }
    // SAFETY: the closure catches all that the hook throws. Nothing below unwinds, and the call is waited for unless
    // the waiter has claimed itself, in which case nobody starts it.
    let call = unsafe { Call::new(&mut run_hook) };
    let (handle, started) = (scheduler.clone(), Arc::clone(&call));
    let waiter = Waiter::calling(Arc::new(move || start(&handle, level, &started)));
    // SAFETY: the region is new, and the body waits only in others. A waiter that somebody else has claimed has been
    // woken by the time that the call is over.
    unsafe {
        if region.register_waiter(&waiter) {
            WakeList::default().claim(&waiter, Outcome::CANCELLED);
        }
        body();
        region.unregister_waiter();
    }
    if !waiter.claim(Outcome::WITHDRAWN) {
        scheduler.0.pool.wait_for(&call, wait);
    }
    panic
}

/// Starts the hook, from the canceller's thread.
fn start(Handle(runtime): &Handle, level: usize, call: &Arc<Call>) {
    let open = runtime.tasks.keep_open();
    // A simulation has no other thread while it lasts, and the system may refuse one.
    if (open.is_some() && runtime.is_simulated()) || runtime.pool.start_hook(level, call).is_err() {
        // The hook is a destructor, so that it runs even if this task is cancelled before it starts.
        let call = Arc::clone(call);
        let run = Defer(move || call.run(|| ()));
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
