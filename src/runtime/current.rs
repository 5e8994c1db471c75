//! Which scheduler the running code uses, the default one, and lending a plain thread to either for one call.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use super::{Config, GuestKind, Runtime, Worker, shared::INHERITED, start, worker::Service};
use crate::base::IgnorePoison;
use crate::context;
use crate::sys::fork::PerProcess;

/// Calls `f` with the scheduler of the running task, else the one that this thread has entered, else the default one.
///
/// # Panics
/// If the default scheduler is needed and cannot start.
#[inline(always)]
pub(crate) fn with_current<R>(f: impl FnOnce(&Runtime) -> R) -> R {
    Runtime::with_explicit(|current| f(current.unwrap_or_else(|| default_scheduler())))
}

/// As [`with_current`], but it gives `None` rather than start the default scheduler.
pub(crate) fn with_started<R>(f: impl FnOnce(Option<&Runtime>) -> R) -> R {
    Runtime::with_explicit(|runtime| f(runtime.or_else(|| DEFAULT.get().runtime.get().map(Arc::as_ref))))
}

#[derive(Default)]
struct DefaultScheduler {
    runtime: OnceLock<Arc<Runtime>>,
    starting: Mutex<()>,
}

static DEFAULT: PerProcess<DefaultScheduler> = PerProcess::new(DefaultScheduler::default);
/// The settings of the first default scheduler, with which that of a child process starts too.
static DEFAULT_CONFIG: OnceLock<Config> = OnceLock::new();

/// Starts the default scheduler, unless there is one. A failure leaves the place free.
pub(crate) fn install_default(config: Config) -> io::Result<&'static Runtime> {
    let default = DEFAULT.get();
    let _alone = default.starting.lock().ignore_poison();
    if default.runtime.get().is_some() {
        return Err(io::Error::new(io::ErrorKind::AlreadyExists, "the default scheduler has already started"));
    }
    let runtime = start(Config { is_permanent: true, ..config })?;
    DEFAULT_CONFIG.get_or_init(|| runtime.config.clone());
    Ok(default.runtime.get_or_init(|| runtime))
}

/// The scheduler of programs that make none. It runs until the process ends.
///
/// # Panics
/// If it cannot start, or if the running code has lost a scheduler of its own to a `fork`.
fn default_scheduler() -> &'static Runtime {
    assert!(context::with_current(|it| Runtime::of(it).is_none_or(|own| own.config.is_permanent)), "{INHERITED}");
    let started = || DEFAULT.get().runtime.get().map(Arc::as_ref);
    started().unwrap_or_else(|| {
        let installed = install_default(DEFAULT_CONFIG.get().cloned().unwrap_or_default());
        installed.unwrap_or_else(|it| started().unwrap_or_else(|| panic!("the default scheduler cannot start: {it}")))
    })
}

/// Runs `f` where tasks of the current scheduler can be pinned to the calling thread, and run while `f` waits. A thread
/// that is no worker becomes a guest for that, if it can. An isolated one does so by itself.
///
/// # Safety
/// `f` is not suspended, other than by a wait.
pub(crate) unsafe fn with_fibers<R>(f: impl FnOnce() -> R) -> R {
    with_current(|runtime| {
        let is_plain = Worker::with_current(|worker| worker.is_none()) && !context::is_isolated();
        let kind = if runtime.workers.len() == 0 { GuestKind::Standby } else { GuestKind::Apart };
        // SAFETY: the guest leaves with this call.
        let _guest = is_plain.then(|| unsafe { Service::begin_as_guest(runtime, kind) });
        f()
    })
}
