//! Putting a scheduler together, and starting and stopping its threads.

use std::io;
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::Instant;

use super::config::{Config, ThreadHook, count_allowed_cores};
use super::threads::{Chore, Purpose, ThreadPool, ThreadSpec, TimerThread};
use super::worker::{Service, Worker};
use super::workers::{GuestKind, Role, WorkerList, WorkerParts};
use super::{JobRef, Runtime, process, shared_queues::SharedQueues, stacks::StackSupply};
use crate::base::{Priority, tuning::SYSTEM_SLICES};
use crate::context::unwind;
use crate::diagnostics::StallWatcher;
use crate::fiber::{StackSize, raw};
use crate::shim::Backoff;
use crate::sys::fence;
use crate::wait::{Reason, Simulation, Wait, WaitQueue};

/// A pooled thread has at least what std gives a thread.
const LEAST_STACK: usize = 2 << 20;

/// Well below the number at which a process runs out of mappings, where std aborts rather than give an error.
const MAX_DEDICATED_THREADS: usize = 4096;
/// Room on the stack for the frames below the task's own, and for the thread-locals that some systems keep there.
const DEDICATED_STACK_MARGIN: usize = 256 << 10;

/// What makes a thread a worker, and where it says whether it could start, if anyone waits for that.
type Assignment = (Arc<Runtime>, WorkerParts, Option<mpsc::Sender<io::Result<()>>>);

/// A thread that waits to be made a worker. It ends if the sender is dropped instead.
type NewThread = (JoinHandle<()>, mpsc::Sender<Assignment>);

/// Starts every worker. On an error, those that did start have been joined.
///
/// It waits for the workers only if they have a start hook or an affinity to report on. Inside a library's constructor
/// such a wait never ends: the caller holds the loader's lock, which a new thread needs before it runs any of our code.
pub(crate) fn start(mut config: Config) -> io::Result<Arc<Runtime>> {
    let (mut count, stack_size) = config.resolve()?;
    raw::prepare_thread()?;
    fence::prepare();
    let spec = ThreadSpec { name: config.thread_name.as_deref().unwrap_or("marline").into(), ..ThreadSpec::default() };
    let threads = spawn_workers(&config, &spec, &mut count)?;
    let role = |index| if index < count { Role::Pool(index) } else { Role::Background };
    let parts: Vec<_> = (0..threads.len()).map(|it| WorkerParts::new(role(it), config.observer.is_some())).collect();
    let runtime = assemble(config, spec, stack_size, &parts);
    process::list_if_workerless(&runtime, true);
    // Background workers have the timer thread start other threads for them.
    if let Some(Err(error)) = runtime.background.as_ref().map(|_| runtime.timer.start()) {
        give_back(threads);
        runtime.stop_threads();
        return Err(io::Error::new(error.kind(), format!("cannot start the timer thread: {error}")));
    }
    let (report, reports) = mpsc::channel();
    let awaited = if runtime.config.on_thread_start.is_some() || runtime.config.affinity.is_some() { count } else { 0 };
    for (index, ((thread, assign), parts)) in threads.into_iter().zip(parts).enumerate() {
        let _ = assign.send((Arc::clone(&runtime), parts, (index < awaited).then(|| report.clone())));
        runtime.worker_threads.add(|_| Ok(thread))?;
    }
    drop(report);
    let lost = |_| Err(io::Error::other("a worker thread ended while it was starting"));
    (0..awaited).try_for_each(|_| reports.recv().unwrap_or_else(lost)).inspect_err(|_| runtime.stop_threads())?;
    Ok(runtime)
}

/// A scheduler whose threads have no work yet.
fn assemble(config: Config, spec: ThreadSpec, stack_size: StackSize, parts: &[WorkerParts]) -> Arc<Runtime> {
    let (ordinary, background) = parts.split_at(parts.partition_point(|it| it.shared.role != Role::Background));
    let spec = ThreadSpec { cores: config.cores.as_ref().map(|cores| Arc::clone(&cores.allowed)), ..spec };
    let (timer, queues) = (TimerThread::new(spec.named("timer")), SharedQueues::new(ordinary, &config));
    let pooled = ThreadSpec { stack_size: Some(stack_size.bytes().max(LEAST_STACK)), ..spec.clone() };
    let workers = Arc::new(WorkerList::new(queues.workers.clone()));
    Arc::new_cyclic(|this: &Weak<Runtime>| {
        let (trimmed, swept) = (this.clone(), this.clone());
        Runtime {
            this: this.clone(),
            generation: process::watch_for_forks(),
            is_oversubscribed: workers.len() > count_allowed_cores(config.cores.as_ref()),
            background: (!background.is_empty()).then(|| SharedQueues::new(background, &config)),
            tasks: super::all_tasks::AllTasks::new(Arc::clone(&workers)),
            pool: ThreadPool::new(pooled, Arc::clone(&timer), &config),
            stacks: StackSupply::new(stack_size, config.max_stacks),
            sweep_chore: Chore::new(move |now| sweep_if_due(swept.upgrade()?, now)),
            trim_chore: Chore::new(move |now| trimmed.upgrade()?.stacks.trim(now)),
            stall_chore: (config.simulate.is_none() || config.on_stall.is_some()).then(|| {
                let watcher = Arc::new(StallWatcher::new(this.clone(), config.on_stall.clone()));
                (watcher.period(), Chore::new(move |now| watcher.look(now)))
            }),
            simulation: config.simulate.map(|(seed, _)| Arc::new(Simulation::new(seed))),
            is_stopping: WaitQueue::new(false),
            cancelled_waits: Default::default(),
            loops: Default::default(),
            standby: Default::default(),
            worker_threads: Default::default(),
            dedicated_threads: Default::default(),
            queues,
            timer,
            workers,
            spec,
            config,
        }
    })
}

/// Has a spare thread discard the cancelled jobs, if a sweep is due. Says when to ask again.
fn sweep_if_due(runtime: Arc<Runtime>, now: Instant) -> Option<std::time::Duration> {
    let shared = Arc::clone(&runtime);
    let sweep = move || {
        let (began, all) = (Instant::now(), [&shared.queues].into_iter().chain(&shared.background));
        let cancelled: Vec<_> = all.flat_map(|queues| queues.take_cancelled()).collect();
        shared.cancelled_waits.end_sweep(began, Instant::now());
        if !cancelled.is_empty() {
            Worker::serve_alone(&shared, Role::Spare, cancelled);
        }
    };
    if runtime.cancelled_waits.begin_sweep_if_due(now)? && runtime.pool.execute(Purpose::Spare, sweep).is_err() {
        runtime.cancelled_waits.end_sweep(now, now);
    }
    Some(SYSTEM_SLICES)
}

impl Runtime {
    /// Starts the thread for a task with these settings. It waits for its job, and ends if the sender is dropped.
    ///
    /// Such a thread shares no work, and runs that one job on its own stack. It is not pooled, since it has its task's
    /// name, stack size and priority, and since the task expects thread-locals of its own.
    pub(crate) fn start_dedicated_thread(
        &self,
        name: Option<&str>,
        stack_size: Option<StackSize>,
        priority: Priority,
    ) -> io::Result<mpsc::Sender<JobRef>> {
        let spec = self.spec.named("dedicated");
        // A task's name may hold a NUL, and a thread's may not.
        let name = name.map_or(spec.name, |name| name.replace('\0', " "));
        let stack_size = Some(stack_size.unwrap_or(self.stacks.size).bytes() + DEDICATED_STACK_MARGIN);
        let (runtime, (sender, receiver), is_low) = (self.handle().0, mpsc::channel(), priority == Priority::Low);
        // Dedicated tasks may go on to take every thread that the system allows, and a low one needs the timer's.
        self.timer.start().or_else(|error| if is_low { Err(error) } else { Ok(()) })?;
        let serve = move || {
            if let Ok(job) = receiver.recv() {
                Worker::serve_alone(&runtime, Role::Dedicated { is_low }, vec![job]);
                runtime.abort_if_inherited();
            }
            runtime.dedicated_threads.retire();
        };
        self.dedicated_threads.add(|running| match running {
            ..MAX_DEDICATED_THREADS => ThreadSpec { name, cores: spec.cores, stack_size }.spawn(serve),
            _ => Err(io::Error::other(format!("a scheduler has at most {MAX_DEDICATED_THREADS} at a time"))),
        })?;
        Ok(sender)
    }

    /// Ends and joins every thread. No task may be left.
    pub(crate) fn stop_threads(&self) {
        process::list_if_workerless(self, false);
        self.is_stopping.set();
        self.worker_threads.join_all();
        self.dedicated_threads.join_all();
        self.pool.close(self.workers.all().iter().any(|it| it.role == Role::Guest(GuestKind::Entered)));
        self.timer.stop();
        self.stacks.pools.iter().for_each(|pool| pool.shrink_to(0));
    }
}

/// Starts `count` threads, and then those of the background workers. The default scheduler makes do with a smaller
/// `count`, unless that number was given to its builder.
fn spawn_workers(config: &Config, spec: &ThreadSpec, count: &mut usize) -> io::Result<Vec<NewThread>> {
    let mut threads = Vec::new();
    while threads.len() < *count + if config.simulate.is_some() { 0 } else { config.background_workers } {
        let ((assign, assignment), index) = (mpsc::channel(), threads.len());
        let (spec, what) = match index.checked_sub(*count) {
            None => (spec.named(index), format!("worker thread {index}")),
            Some(index) => (spec.named("background").named(index), format!("background worker {index}")),
        };
        match spec.spawn(move || assignment.recv().map_or((), run_worker)) {
            Ok(thread) => threads.push((thread, assign)),
            Err(_) if config.is_permanent && config.workers.is_none() && (1..*count).contains(&index) => {
                // Half go back, or nothing would be left for the timer, for `blocking` and for the program itself.
                *count = index.div_ceil(2);
                give_back(threads.split_off(*count));
            }
            Err(error) => {
                give_back(threads);
                return Err(io::Error::new(error.kind(), format!("cannot start {what}: {error}")));
            }
        }
    }
    Ok(threads)
}

/// Ends `threads`. It waits for them only for a second or so, since inside a library's constructor they cannot end.
fn give_back(threads: Vec<NewThread>) {
    let threads: Vec<_> = threads.into_iter().map(|(thread, _)| thread).collect();
    let mut backoff = Backoff::default();
    (0..10_000).take_while(|_| !threads.iter().all(JoinHandle::is_finished)).for_each(|_| backoff.snooze());
    threads.into_iter().filter(JoinHandle::is_finished).for_each(|thread| _ = thread.join());
}

/// The whole life of a worker thread. Hooks are not called on a background worker.
fn run_worker((runtime, parts, report): Assignment) {
    let (config, index) = (&runtime.config, parts.shared.role.index());
    let call = |hook: &Option<ThreadHook>| unwind::catch(|| hook.as_ref().zip(index).map(|(hook, index)| hook(index)));
    let confined = config.cores.as_ref().map_or(Ok(()), |cores| cores.confine_worker(index));
    let prepared = raw::prepare_thread().and(confined);
    runtime.run_own_thread(|| {
        // With nobody to tell, a worker goes on regardless. It works on other cores too, and without its signal stack
        // an overflow still ends the process.
        if let Some(report) = report {
            let failed = |_| io::Error::other(format!("the on_thread_start hook of {} panicked", parts.shared.role));
            let started = prepared.and_then(|()| call(&config.on_thread_start).map(drop).map_err(failed));
            let has_failed = started.is_err();
            let _ = report.send(started);
            if has_failed {
                return;
            }
        }
        // SAFETY: the service ends here, after the one wait of this stack.
        let service = unsafe { Service::begin(&runtime, parts) };
        runtime.is_stopping.wait_until_set(&Wait::uncancellable(Reason::Shutdown));
        drop(service);
        // The panic hook has reported a failure, and nobody is left to tell.
        let _ = call(&config.on_thread_stop);
    });
}
