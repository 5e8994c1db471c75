//! Putting a scheduler together, and starting and stopping its threads.

use std::io;
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::Instant;

use crossbeam_utils::CachePadded;

use super::idle::Sleepers;
use super::lifecycle::{CancelRoots, Config, Role, TaskCount, ThreadHook, WorkerList, count_allowed_cores};
use super::memory::StackSupply;
use super::queue::SharedQueues;
use super::threads::{
    Affinity, BlockingPool, Chore, PoolSettings, Starter, ThreadPool, ThreadSpec, TimerThread, UsableCores,
};
use super::worker::{Worker, WorkerParts};
use super::{Runtime, background, fork, workerless};
use crate::base::tuning::SYSTEM_SLICES;
use crate::context::unwind;
use crate::diagnostics::StallWatcher;
use crate::fiber::{StackSize, raw};
use crate::shim::Backoff;
use crate::sys::fence;
use crate::wait::{Simulation, WaitQueue};

/// A destructor that a sweep runs, or a report of a stall, may block its thread, so one thread is not enough.
const MAX_SPARE_THREADS: usize = 16;
/// A pooled thread has at least what std gives a thread.
const LEAST_STACK: usize = 2 << 20;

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
    let runtime = assemble(config, cores, stack_size, workers, (queues, background));

    let (report, reports) = mpsc::channel();
    let is_awaited = runtime.config.on_thread_start.is_some() || runtime.config.affinity.is_some();
    let awaited = if is_awaited { threads.len() } else { 0 };
    for ((thread, assign), parts) in threads.into_iter().zip(parts) {
        let _ = assign.send((Arc::clone(&runtime), parts, is_awaited.then(|| report.clone())));
        runtime.worker_threads.add(thread);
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

/// A scheduler whose threads have not been started.
fn assemble(
    config: Config,
    cores: Option<UsableCores>,
    stack_size: StackSize,
    workers: WorkerList,
    (queues, background): (SharedQueues, Option<SharedQueues>),
) -> Arc<Runtime> {
    let spec = |role| ThreadSpec::new(format!("{}-{role}", config.thread_name), cores.as_ref());
    let (timer, workers) = (TimerThread::new(spec("timer")), Arc::new(workers));
    let pool = |role, max_threads| PoolSettings {
        spec: spec(role).with_stack(stack_size.bytes().max(LEAST_STACK)),
        timer: Arc::clone(&timer),
        max_threads,
        is_permanent: config.is_permanent,
    };
    let blocking = BlockingPool::new(pool("blocking", config.max_blocking_threads));
    let (spares, starter) = (ThreadPool::new(pool("spare", MAX_SPARE_THREADS)), Starter::new(spec("starter")));
    let stacks = Arc::new(StackSupply::new(stack_size, config.max_stacks));
    let trimmed = Arc::clone(&stacks);
    let runtime = Arc::new_cyclic(|this| Runtime {
        this: this.clone(),
        generation: fork::watch(),
        is_oversubscribed: workers.len() > count_allowed_cores(cores.as_ref()),
        queues: Arc::new(queues),
        background: background.map(Arc::new),
        tasks: TaskCount::new(Arc::clone(&workers)),
        cancel_roots: CachePadded::new(CancelRoots::new(Arc::clone(&workers))),
        cancelled_waits: Default::default(),
        loops: Default::default(),
        sweep_chore: sweep_chore(this.clone()),
        trim_chore: Chore::new(move |now| trimmed.trim(now)),
        stall_chore: (config.simulate.is_none() || config.on_stall.is_some()).then(|| {
            let watcher = Arc::new(StallWatcher::new(this.clone(), config.on_stall.clone()));
            let period = watcher.period();
            (Chore::new(move |now| watcher.look(now)), period)
        }),
        is_stopping: WaitQueue::new(false),
        worker_threads: Default::default(),
        dedicated_threads: Default::default(),
        simulation: config.simulate.map(|(seed, _)| Arc::new(Simulation::new(seed))),
        dedicated_roster: Default::default(),
        starter,
        stacks,
        spares,
        blocking,
        timer,
        workers,
        cores,
        config,
    });
    if runtime.workers.len() == 0 {
        workerless::add(Arc::downgrade(&runtime));
    }
    runtime
}

/// Has a spare thread discard the cancelled jobs, whenever `sweep` says so.
fn sweep_chore(runtime: Weak<Runtime>) -> Arc<Chore> {
    fn sweep(runtime: &Runtime) {
        let began = Instant::now();
        let cancelled: Vec<_> =
            [&runtime.queues].into_iter().chain(&runtime.background).flat_map(|it| it.take_cancelled()).collect();
        runtime.cancelled_waits.end_sweep(began, Instant::now());
        if !cancelled.is_empty() {
            Worker::serve_alone(runtime, Role::Spare, |worker| {
                cancelled.into_iter().for_each(|job| worker.start_now(job))
            });
        }
    }
    Chore::new(move |now| {
        let (runtime, sweeper) = (runtime.upgrade()?, runtime.upgrade()?);
        let start_sweep = || runtime.on_spare_thread(move || sweep(&sweeper));
        runtime.cancelled_waits.end_period(now, start_sweep).then_some(SYSTEM_SLICES)
    })
}

impl Runtime {
    /// Ends and joins every thread. No task may be left.
    pub(crate) fn stop_threads(&self) {
        if self.workers.len() == 0 {
            workerless::remove(self);
        }
        self.is_stopping.set();
        self.worker_threads.join_all();
        self.dedicated_roster.join_all();
        self.blocking.close();
        self.spares.close();
        self.timer.stop();
        self.starter.stop();
        self.stacks.release_all();
    }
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
        let spawned = ThreadSpec::new(name, None).spawn(move || {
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
    Worker::serve(runtime, parts, &runtime.queues, |_| runtime.wait_for_stop());
    // The panic hook has reported a failure, and nobody is left to tell.
    let _ = call(&runtime.config.on_thread_stop);
}
