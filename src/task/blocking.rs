//! Calls that hold their thread, and acting on a cancellation while such a call cannot. Both use pooled threads.
//!
//! `on_cancel` registers a waiter in its region, as a wait would, but goes on running. A canceller that claims the
//! waiter queues the hook in place of waking a fiber.

use std::io;
use std::sync::Arc;

use super::{Place, cell, header::SpawnOptions};
use crate::base::Defer;
use crate::context::unwind::{Caught, Payload};
use crate::context::vars::Vars;
use crate::context::{self, Env, Region, cancel, spans, strand, unwind};
use crate::runtime::{self, Call, Handle, Purpose, Runtime, Worker, isolate};
use crate::wait::{Reason, Wait};
use crate::wake::{Outcome, Waiter, WakeList};

crate::task_var!(static LEVEL: usize);

type Hook<'a> = &'a mut (dyn FnMut() + Send);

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
    // The inner strand drops the task-locals that `f` makes while the level is still bound, for their destructors.
    let run = || context::with_current(|bound| strand::run_for(bound, runtime, f));
    strand::run_for(caller, runtime, || LEVEL.bind(level.saturating_add(1), run)).flatten()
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
        // SAFETY: the body catches all that it throws.
        let panic = unsafe { watch(&wait, &mut || hook.take().expect("the hook runs once")(), &mut run_body) };
        cancel::unless_panicked(result.expect("the body has run"), panic)
    });
    outcome.unwrap_or_else(|payload| unwind::resume(payload))
}

/// Runs `body`, and gives the hook's panic.
///
/// # Safety
/// `body` does not unwind.
unsafe fn watch(wait: &Wait, hook: Hook, body: &mut dyn FnMut()) -> Option<Payload> {
    // A computation's variables are its stepper's, which come and go while the hook runs. So the hook gets a snapshot.
    let vars = Vars::capture();
    // SAFETY: both environments are the caller's, apart from a table. The region is new, and the body gets another.
    context::with_current(|caller| unsafe {
        context::nest_with(&Env { vars: vars.scope().as_ref(), ..*caller.env() }, |region| {
            let env = Env { interruptible: Some(region), ..*caller.env() };
            watch_in(region, wait, hook, &mut || context::nest_with(&env, |_| body()))
        })
    })
}

/// # Safety
/// As for [`watch`]. `region` is new and current, and `body` makes another for its own waits.
unsafe fn watch_in(region: &Region, wait: &Wait, hook: Hook, body: &mut dyn FnMut()) -> Option<Payload> {
    // The hook's thread looks at the regions above, even while a computation around this call is suspended.
    region.will_spawn();
    let (scheduler, level) = (runtime::with_current(Runtime::handle), level());
    let mut panic = None;
    let mut run_hook = || {
        region.observe_latest_cancellation();
        let is_task = Worker::with_current(|worker| worker.is_some());
        let shielded = || cancel::shield(|| if is_task { hook() } else { isolate::run(&mut *hook) });
        panic = run_pooled(&scheduler.0, region, level, shielded).err();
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
