//! Starting a scheduler's worker threads, and the default scheduler.

use std::io;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::idle::Sleepers;
use super::lifecycle::{Affinity, Config, HelperThreads, Role, ThreadHook, UsableCores, WorkerList};
use super::queue::SharedQueues;
use super::worker::{Worker, WorkerParts};
use super::{Runtime, background, fork};
use crate::base::IgnorePoison;
use crate::context::unwind;
use crate::fiber::raw;
use crate::shim::Backoff;
use crate::sys::fence;
use crate::sys::fork::PerProcess;

/// Calls `f` with the scheduler of the running task, else the one that this thread has entered, else the default one.
///
/// # Panics
/// If the default scheduler is needed and cannot start.
#[inline(always)]
pub(crate) fn with_current<R>(f: impl FnOnce(&Runtime) -> R) -> R {
    Runtime::with_explicit(|runtime| f(runtime.unwrap_or_else(|| Runtime::default_instance())))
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

/// Starts every worker. On an error, those that did start have been joined.
///
/// It waits for the workers only if they have a start hook or an affinity to report on. Inside a library's constructor
/// such a wait never ends: the caller holds the loader's lock, which a new thread needs before it runs any of our code.
pub(crate) fn start(config: Config) -> io::Result<Arc<Runtime>> {
    let chosen_cores = config.affinity.as_ref().map(Affinity::resolve).transpose()?;
    let cores = chosen_cores.or_else(|| config.is_permanent.then(UsableCores::of_main_thread_if_more)?);
    let (count, stack_size) = config.validate(cores.as_ref())?;
    raw::prepare_thread()?;
    fence::prepare();
    let threads = spawn_workers(&config, count)?;
    let parts: Vec<_> = (0..threads.len()).map(|index| WorkerParts::new(&config, Role::Pool(index))).collect();
    let workers = WorkerList::new(parts.iter().map(|parts| Arc::clone(&parts.shared)));
    let queues = SharedQueues::new(parts.iter().map(|parts| Arc::clone(parts.queues.handle())), Sleepers::new());
    let (background_parts, background) = background::prepare(&config);
    let runtime = Runtime::new(config, cores, stack_size, workers, (queues, background));

    let (report, reports) = mpsc::channel();
    let is_awaited = runtime.config.on_thread_start.is_some() || runtime.config.affinity.is_some();
    let awaited = if is_awaited { threads.len() } else { 0 };
    for ((thread, assign), parts) in threads.into_iter().zip(parts) {
        let _ = assign.send((Arc::clone(&runtime), parts, is_awaited.then(|| report.clone())));
        runtime.threads.add(thread);
    }
    drop(report);
    let lost = || Err(io::Error::other("a worker thread ended while it was starting"));
    let started = (0..awaited).try_for_each(|_| reports.recv().unwrap_or_else(|_| lost()));
    let start_background = |(index, parts)| {
        background::start(&runtime, index, parts)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot start background worker {index}: {error}")))
    };
    let started = started.and_then(|()| background_parts.into_iter().enumerate().try_for_each(start_background));
    started.inspect_err(|_| runtime.stop_threads()).map(|()| runtime)
}

/// Where a worker says whether it could start, if anyone waits for that.
type Report = Option<mpsc::Sender<io::Result<()>>>;
type Assignment = (Arc<Runtime>, WorkerParts, Report);

/// A thread that waits to be made a worker. It ends if the sender is dropped instead.
type NewThread = (JoinHandle<()>, mpsc::Sender<Assignment>);

/// Starts `count` threads. The default scheduler makes do with fewer, unless that number was given to its builder.
fn spawn_workers(config: &Config, count: usize) -> io::Result<Vec<NewThread>> {
    let mut threads: Vec<NewThread> = Vec::new();
    for index in 0..count {
        let (assign, assignment) = mpsc::channel::<Assignment>();
        let name = format!("{}-{index}", config.thread_name);
        let spawned = HelperThreads::new(name, None).spawn(thread::Builder::new(), move || {
            if let Ok((runtime, parts, report)) = assignment.recv() {
                runtime.run_own_thread(|| run_worker(&runtime, index, parts, report));
            }
        });
        match spawned {
            Ok(thread) => threads.push((thread, assign)),
            Err(_) if config.is_permanent && config.workers.is_none() && index > 0 => {
                // Half go back, or nothing would be left for the timer, for `blocking` and for the program itself.
                give_back(threads.split_off(index.div_ceil(2)));
                break;
            }
            Err(error) => {
                for (thread, assign) in threads {
                    drop(assign);
                    let _ = thread.join();
                }
                return Err(io::Error::new(error.kind(), format!("cannot start worker thread {index}: {error}")));
            }
        }
    }
    Ok(threads)
}

/// Ends `threads`. It waits for them only for a second or so, since inside a library's constructor they cannot end.
fn give_back(threads: Vec<NewThread>) {
    let mut threads: Vec<_> = threads.into_iter().map(|(thread, _)| thread).collect();
    let mut backoff = Backoff::default();
    for _ in 0..10_000 {
        for thread in threads.extract_if(.., |thread| thread.is_finished()) {
            let _ = thread.join();
        }
        if threads.is_empty() {
            return;
        }
        backoff.snooze();
    }
}

/// The whole life of a worker thread.
fn run_worker(runtime: &Runtime, index: usize, parts: WorkerParts, report: Report) {
    let call = |hook: &Option<ThreadHook>| hook.as_ref().map_or(Ok(()), |hook| unwind::catch(|| hook(index)));
    let confined = runtime.cores.as_ref().map_or(Ok(()), |cores| cores.confine_worker(index));
    let prepared = raw::prepare_thread().and(confined);
    // With nobody to tell, a worker goes on regardless. It works on other cores too, and without its signal stack an
    // overflow still ends the process.
    if let Some(report) = report {
        let started = prepared.and_then(|()| {
            call(&runtime.config.on_thread_start)
                .map_err(|_| io::Error::other(format!("the on_thread_start hook of worker {index} panicked")))
        });
        let has_failed = started.is_err();
        let _ = report.send(started);
        if has_failed {
            return;
        }
    }
    // The thread's own stack just waits, and the worker runs jobs meanwhile as it would for any waiting fiber.
    Worker::serve(runtime, parts, &runtime.queues, |_| runtime.threads.wait_for_stop(Duration::MAX));
    // The panic hook has reported a failure, and nobody is left to tell.
    let _ = call(&runtime.config.on_thread_stop);
}
