//! Starting a scheduler's worker threads, and the default scheduler.

use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;
use std::{io, thread};

use super::Runtime;
use super::idle::Sleepers;
use super::lifecycle::{Affinity, Config, ThreadHook, WorkerList};
use super::queue::SharedQueues;
use super::worker::{Worker, WorkerParts};
use crate::context::unwind;
use crate::fiber::raw;

/// Calls `f` with the scheduler of the running task, else the one that this thread has entered, else the default one.
///
/// # Panics
/// If the default scheduler is needed and cannot start.
#[inline(always)]
pub(crate) fn with_current<R>(f: impl FnOnce(&Runtime) -> R) -> R {
    Runtime::with_explicit(|runtime| f(runtime.unwrap_or_else(|| Runtime::default_instance())))
}

/// As [`with_current`], but it gives `None` rather than start the default scheduler.
pub(crate) fn with_started<R>(f: impl FnOnce(Option<&Runtime>) -> R) -> R {
    Runtime::with_explicit(|runtime| f(runtime.or_else(|| DEFAULT.get()?.as_deref().ok())))
}

static DEFAULT: OnceLock<io::Result<Arc<Runtime>>> = OnceLock::new();

impl Runtime {
    /// The scheduler of programs that make none. It runs until the process ends.
    ///
    /// # Panics
    /// If it cannot start.
    pub(crate) fn default_instance() -> &'static Runtime {
        match DEFAULT.get_or_init(|| start(Config { is_permanent: true, ..Config::default() })) {
            Ok(runtime) => runtime,
            Err(error) => panic!("the default scheduler cannot start: {error}"),
        }
    }
}

/// Starts every worker, and waits for their start hooks. On an error, those that did start have been joined.
pub(crate) fn start(config: Config) -> io::Result<Arc<Runtime>> {
    let cores = config.affinity.as_ref().map(Affinity::resolve).transpose()?;
    let (count, stack_size) = config.validate(cores.as_ref())?;
    raw::prepare_thread()?;
    let parts: Vec<_> = (0..count).map(|_| WorkerParts::new(&config)).collect();
    let workers = WorkerList::new(parts.iter().map(|parts| Arc::clone(&parts.shared)));
    let queues = SharedQueues::new(parts.iter().map(|parts| Arc::clone(parts.queues.handle())), Sleepers::new());
    let runtime = Runtime::new(config, cores, stack_size, workers, queues);

    let (report, reports) = mpsc::channel();
    let spawned = parts.into_iter().enumerate().try_for_each(|(index, parts)| {
        let (shared, report) = (Arc::clone(&runtime), report.clone());
        let thread = thread::Builder::new()
            .name(format!("{}-{index}", runtime.thread_name()))
            .spawn(move || shared.run_own_thread(|| run_worker(&shared, index, parts, report)))
            .map_err(|error| io::Error::new(error.kind(), format!("cannot start worker thread {index}: {error}")))?;
        runtime.threads.add(thread);
        Ok(())
    });
    drop(report);
    let lost = || Err(io::Error::other("a worker thread ended while it was starting"));
    let started = spawned.and_then(|()| (0..count).try_for_each(|_| reports.recv().unwrap_or_else(|_| lost())));
    started.inspect_err(|_| runtime.stop_threads()).map(|()| runtime)
}

/// The whole life of a worker thread. It sends `report` whether it could start.
fn run_worker(runtime: &Runtime, index: usize, parts: WorkerParts, report: mpsc::Sender<io::Result<()>>) {
    let call = |hook: &Option<ThreadHook>| hook.as_ref().map_or(Ok(()), |hook| unwind::catch(|| hook(index)));
    let started = raw::prepare_thread().and_then(|()| {
        if let Some(cores) = &runtime.cores {
            cores.confine_worker(index)?;
        }
        call(&runtime.config.on_thread_start)
            .map_err(|_| io::Error::other(format!("the on_thread_start hook of worker {index} panicked")))
    });
    let has_started = started.is_ok();
    let _ = report.send(started);
    drop(report);
    if has_started {
        // The thread's own stack just waits, and the worker runs jobs meanwhile as it would for any waiting fiber.
        Worker::serve(runtime, parts, &runtime.queues, Some(index), |_| runtime.threads.wait_for_stop(Duration::MAX));
        // The panic hook has reported a failure, and nobody is left to tell.
        let _ = call(&runtime.config.on_thread_stop);
    }
}
