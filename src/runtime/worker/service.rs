//! How a thread begins and ends its time as a worker.

use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Instant;
use std::{io, ptr};

use super::tasks::offer_turn;
use super::{LocalQueues, SpinBudget, Timers, Turns, Worker, WorkerStacks};
use crate::base::{Defer, IgnorePoison, PerPriority, fatal, tuning::TIME_SLICE};
use crate::fiber::raw;
use crate::runtime::workers::WorkerParts;
use crate::runtime::{ForkList, GuestKind, JobRef, Purpose, Role, Runtime, threads::lower_priority};
use crate::wait::{self, LocalScheduler, Reason, WaitQueue};
use crate::{sys::CpuClock, wake::ReadyQueue};

type Served<R> = io::Result<(R, Option<String>)>;

impl Worker {
    fn new(runtime: &Runtime, WorkerParts { shared, queues, registry }: WorkerParts) -> Worker {
        let (role, is_simulated) = (shared.role, runtime.is_simulated());
        let shared_queues = match (role, &runtime.background) {
            (Role::Spare | Role::Dedicated { .. }, _) => Arc::default(),
            (Role::Background, Some(background)) => Arc::clone(background),
            _ => Arc::clone(&runtime.queues),
        };
        let is_ordinary = matches!(role, Role::Pool(_) | Role::Guest(_));
        let keeps_low = if runtime.background.is_some() { role == Role::Background } else { is_ordinary };
        let now = runtime.simulation.as_ref().map_or_else(wait::now, |simulation| simulation.now());
        let ready = ReadyQueue::new(Arc::clone(&shared.mailbox));
        let (thread_fiber, running, leaving, untrimmed, simulated, backtrace, finished_children) = Default::default();
        Worker {
            runtime: runtime.handle().0,
            keeps: PerPriority([is_ordinary, is_ordinary, keeps_low]),
            may_need_standby: matches!(role, Role::Dedicated { .. }) && runtime.workers.len() == 0,
            is_instrumented: runtime.config.observer.is_some() || is_simulated,
            scheduler: LocalScheduler::new(ready, (super::suspend, offer_turn), runtime.simulation.clone()),
            queues: LocalQueues::new(Arc::clone(&shared), queues, shared_queues),
            turns: Turns::new(now, if is_simulated { 1 } else { crate::base::tuning::DISPATCHES_PER_TICK }),
            timers: Timers::new(Arc::clone(&shared), Arc::clone(&runtime.timer), now),
            spin_budget: SpinBudget::new(Instant::now()),
            stacks: WorkerStacks::new(Arc::clone(&runtime.stacks), role.is_low()),
            untrimmed,
            finished_children,
            has_retired_task: false.into(),
            thread_fiber,
            running,
            leaving,
            simulated,
            backtrace,
            shared,
            registry,
        }
    }

    /// Makes the calling thread a guest while `body` runs, and then until all that has started on it has ended. Also
    /// gives the report, if a simulation deadlocked. The process aborts if `body` unwinds.
    pub(crate) fn serve_as_guest<R>(runtime: &Runtime, kind: GuestKind, body: impl FnOnce(&Worker) -> R) -> Served<R> {
        // SAFETY: the service ends with this call.
        let service = unsafe { Service::begin_as_guest(runtime, kind) }?;
        let abort_on_unwind = Defer(|| fatal(format_args!("a worker's own stack has unwound")));
        let result = body(&service.0);
        std::mem::forget(abort_on_unwind);
        service.0.wait_for_last_fiber();
        Ok((result, service.0.simulated.deadlock.take()))
    }

    /// Runs `jobs` on the calling thread, which is dedicated or spare, as a worker that shares no work.
    pub(in crate::runtime) fn serve_alone(runtime: &Runtime, role: Role, jobs: Vec<JobRef>) {
        // Jobs are waiting for this very thread. Without its signal stack an overflow still ends the process, but with
        // no report.
        let (_, parts) = (raw::prepare_thread(), WorkerParts::new(role, runtime.config.observer.is_some()));
        // SAFETY: the service ends with this call, and no job unwinds. A job that is given away has a stack reserved.
        runtime.run_own_thread(|| unsafe {
            let Service(worker) = &Service::begin(runtime, parts);
            for job in jobs {
                // A spare thread starts the next job when one waits, if it can get a stack.
                if role == Role::Spare && worker.stacks.reserve_for(|| Some(())).is_some() {
                    worker.requeue_and_suspend(Reason::TimeSlice, std::panic::Location::caller(), Some(job));
                } else {
                    worker.run_job(job);
                    worker.finished_children.report_unless(None);
                }
            }
        });
    }

    /// Has a pooled thread run the scheduler's jobs until the result is dropped. One thread serves all who hold one. A
    /// thread that has entered cannot be relied on, since it may leave without running them.
    pub(crate) fn call_standby(runtime: &Runtime) -> io::Result<Arc<dyn Send + Sync>> {
        let mut current = runtime.standby.lock().ignore_poison();
        if let Some(standby) = current.as_ref().and_then(Weak::upgrade) {
            return Ok(standby);
        }
        let (own, is_over) = (runtime.handle().0, Arc::new(WaitQueue::new(false)));
        let (awaited, wait) = (Arc::clone(&is_over), wait::Wait::uncancellable(Reason::JoinHandle));
        runtime.pool.execute(Purpose::Standby, move || {
            // The thread that a simulation has may leave without starting the tasks, and tells nobody when it does.
            while own.admits_no_guest() {
                if awaited.wait_until_set(&wait.timeout(TIME_SLICE)) {
                    return;
                }
            }
            _ = Worker::serve_as_guest(&own, GuestKind::Standby, |_| awaited.wait_until_set(&wait));
        })?;
        let standby: Arc<dyn Send + Sync> = Arc::new(Defer(move || is_over.set()));
        *current = Some(Arc::downgrade(&standby));
        Ok(standby)
    }

    /// Stops being a worker.
    ///
    /// # Safety
    /// The caller is the thread that has called `fork`, in the child.
    pub(in crate::runtime) unsafe fn leave_to_parent(&self) {
        // SAFETY: the child must exit or exec before it goes back to any wait or `join` of its parent's.
        unsafe { Worker::set_current(None) };
        // The code around the running task still has this worker at hand, and would go on to the parent's jobs.
        self.turns.until_tick.set(1);
    }

    /// # Safety
    /// The worker stays where it is until another call replaces it, and none of its fibers runs afterwards.
    unsafe fn set_current(worker: Option<&Worker>) {
        // SAFETY: a worker begins with its ready queue, and owns the list.
        unsafe {
            ReadyQueue::set_current(worker.map_or(ptr::null(), ptr::from_ref).cast());
            ForkList::set_current(worker.filter(|it| it.queues.has_deque).map_or(ptr::null(), |it| &*it.shared.forks));
        }
    }
}

/// Keeps the calling thread a worker. Dropping it waits until all that has started on the thread has ended.
///
/// The worker is on the heap, since a leak checker does not search the thread's stack while a fiber is running.
pub(in crate::runtime) struct Service(Rc<Worker>);

impl Service {
    /// # Safety
    /// The result is dropped on the stack that this is called on, outside any wait or `join` that began in between.
    pub(in crate::runtime) unsafe fn begin(runtime: &Runtime, parts: WorkerParts) -> Service {
        assert!(ReadyQueue::current().is_null(), "a thread serves as one worker at a time");
        let worker = Rc::new(Worker::new(runtime, parts));
        let own = &worker.shared;
        if worker.index().is_none() {
            runtime.tasks.add_thread(Arc::clone(own));
        }
        own.cpu_clock.get_or_init(CpuClock::of_this_thread);
        own.mailbox.set_idle(false);
        // A worker of the scheduler's own has nothing to run yet.
        if !matches!(own.role, Role::Pool(_) | Role::Background) {
            worker.queues.shared.list_guest(own, true);
            runtime.watch_for_stalls();
        }
        if own.role.is_low() {
            lower_priority(&runtime.timer);
        }
        worker.running.set(&worker.thread_fiber);
        // SAFETY: the worker stays where it is, and is current, until `drop` has waited for its last fiber.
        unsafe {
            Worker::set_current(Some(&worker));
            worker.registry.insert(&worker.thread_fiber.entry);
        }
        Service(worker)
    }

    /// # Safety
    /// As for [`Service::begin`].
    pub(in crate::runtime) unsafe fn begin_as_guest(runtime: &Runtime, kind: GuestKind) -> io::Result<Service> {
        raw::prepare_thread()?;
        // SAFETY: the caller's contract.
        Ok(unsafe { Service::begin(runtime, WorkerParts::new(Role::Guest(kind), runtime.config.observer.is_some())) })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let worker = &*self.0;
        worker.wait_for_last_fiber();
        // SAFETY: no fiber is left, and the thread's own stack is in no wait or `join` of this worker's.
        unsafe {
            worker.registry.remove(&worker.thread_fiber.entry);
            Worker::set_current(None);
        }
        worker.timers.withdraw_alarm();
        worker.put_back_unpicked();
        worker.queues.leave();
        if worker.index().is_none() {
            worker.runtime.workers.remove(&worker.shared);
            worker.stacks.cache.shrink_to(0);
            worker.runtime.trim_stacks_later();
        }
    }
}
