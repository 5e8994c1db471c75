//! Which scheduler the running code uses, and the default one.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use super::{Config, GuestKind, Runtime, Worker, fork, start, worker::Service};
use crate::base::IgnorePoison;
use crate::context;
use crate::sys::fork::PerProcess;

/// Calls `f` with the scheduler of the running task, else the one that this thread has entered, else the default one.
///
/// # Panics
/// If the default scheduler is needed and cannot start.
#[inline(always)]
pub(crate) fn with_current<R>(f: impl FnOnce(&Runtime) -> R) -> R {
    with_chosen(None, f)
}

/// As [`with_current`], unless a scheduler has been `chosen`.
#[inline(always)]
pub(crate) fn with_chosen<R>(chosen: Option<&Runtime>, f: impl FnOnce(&Runtime) -> R) -> R {
    Runtime::with_explicit(|current| f(chosen.or(current).unwrap_or_else(|| Runtime::default_instance())))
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

/// Makes what `start` gives the default scheduler, unless there is one. A failure leaves the place free.
pub(crate) fn install_default(start: impl FnOnce() -> io::Result<Arc<Runtime>>) -> io::Result<&'static Runtime> {
    let default = DEFAULT.get();
    let _alone = default.starting.lock().ignore_poison();
    if default.runtime.get().is_some() {
        return Err(io::Error::new(io::ErrorKind::AlreadyExists, "the default scheduler has already started"));
    }
    let runtime = start()?;
    DEFAULT_CONFIG.get_or_init(|| runtime.config.clone());
    Ok(default.runtime.get_or_init(|| runtime))
}

impl Runtime {
    /// The scheduler of programs that make none. It runs until the process ends.
    ///
    /// # Panics
    /// If it cannot start.
    pub(crate) fn default_instance() -> &'static Runtime {
        #[cold]
        fn start_default() -> &'static Runtime {
            let config = DEFAULT_CONFIG.get().cloned().unwrap_or_default();
            install_default(|| start(Config { is_permanent: true, ..config })).unwrap_or_else(|error| {
                DEFAULT.get().runtime.get().unwrap_or_else(|| panic!("the default scheduler cannot start: {error}"))
            })
        }
        fork::refuse_if_inside_inherited();
        DEFAULT.get().runtime.get().map_or_else(start_default, Arc::as_ref)
    }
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
        let _guest = is_plain.then(|| runtime.parts_for_guest(kind).map(|it| unsafe { Service::begin(runtime, it) }));
        f()
    })
}
