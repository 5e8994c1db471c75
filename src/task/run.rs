//! A task's way from the queue to its end. None of this is generic, so each `spawn` adds little to a program.

use std::ptr::NonNull;

use super::header::Header;
use super::{JoinError, Place, queued};
use crate::base::Id;
use crate::context::unwind::{self, Payload};
use crate::context::{Env, Region, TaskPtr, cancel, strand};
use crate::fiber::StackSize;
use crate::runtime::{JobRef, Moment, Observed, Runtime, TaskGroup, Worker};

/// What can be done to a task's cell, which holds first its closure and then its result.
pub(super) struct CellOps {
    /// Uses up the closure, and stores its value unless it unwinds.
    pub(super) call: unsafe fn(NonNull<Header>),
    pub(super) drop_closure: unsafe fn(NonNull<Header>),
    /// The cell must be empty.
    pub(super) store_error: unsafe fn(NonNull<Header>, JoinError),
    /// Empties the cell of its result, and drops that unless it is an error.
    pub(super) take_error: unsafe fn(NonNull<Header>) -> Option<JoinError>,
    pub(super) value_needs_drop: bool,
}

/// Counts and queues a new task.
///
/// # Safety
/// As for `cell::spawn`, and the caller gives up the runner's reference.
#[inline]
pub(super) unsafe fn submit(task: NonNull<Header>, ops: &CellOps, runtime: &Runtime, place: Place) {
    // SAFETY: the runner's reference keeps the task until it is queued, and a scope outlives a spawn into it.
    let (group, priority) = unsafe { (task.as_ref().group(), task.as_ref().state.priority()) };
    // SAFETY: the task is in no queue, so this thread is its runner.
    if place == Place::Dedicated && unsafe { submit_dedicated(task, ops, runtime) } {
        return;
    }
    Worker::with_current(|worker| {
        let worker = worker.filter(|worker| worker.serves(runtime));
        // SAFETY: as above.
        if !unsafe { admit(task, ops, runtime, worker) } {
            return;
        }
        match worker {
            Some(worker)
                if place == Place::Any && worker.keeps(priority) && group.and_then(TaskGroup::isolated).is_none() =>
            {
                // SAFETY: the runner's reference goes with the job, which may run anywhere.
                unsafe { worker.push(into_job(task, Id::of(runtime)), priority) };
            }
            // SAFETY: the caller vouches for the place.
            _ => unsafe { route(task, runtime, worker, place) },
        }
    });
}

/// Counts a new task, and tells its scope and the observer. After the shutdown it ends the task, and gives false.
///
/// # Safety
/// The caller is the runner of a task that has not been queued. `worker` is the calling thread's, and serves `runtime`.
#[inline(always)]
unsafe fn admit(task: NonNull<Header>, ops: &CellOps, runtime: &Runtime, worker: Option<&Worker>) -> bool {
    // SAFETY: the runner's reference keeps the task, and a scope outlives a spawn into it.
    let group = unsafe { task.as_ref().group() };
    if !worker.map_or_else(|| runtime.tasks.admit(), Worker::count_spawn) {
        group.inspect(|group| group.note_refused_child());
        // SAFETY: the caller is the runner.
        unsafe { refuse(task, ops, JoinError::CANCELLED) };
        return false;
    }
    if let Some(group) = group {
        group.add_child();
    }
    if let Some(observer) = runtime.observer() {
        // SAFETY: the task has not been queued yet.
        observer.tell(Observed::Task(unsafe { TaskPtr::new(task) }), worker.and_then(Worker::index), Moment::Spawn);
    }
    true
}

/// Gives a task a thread of its own, or fails it. False, with nothing done, under a simulation.
///
/// # Safety
/// As for [`submit`].
#[cold]
unsafe fn submit_dedicated(task: NonNull<Header>, ops: &CellOps, runtime: &Runtime) -> bool {
    if runtime.is_simulated() {
        return false;
    }
    // SAFETY: the runner's reference keeps the task, and a scope outlives a spawn into it.
    let (header, group) = unsafe { (task.as_ref(), task.as_ref().group()) };
    let stack_size = header.cold.if_made().and_then(|cold| cold.stack_size);
    // After the shutdown nobody would join the thread.
    let open = runtime.tasks.keep_open();
    let start = || runtime.start_dedicated_thread(header.cold.name(), stack_size, header.state.priority());
    match open.is_some().then(start).transpose() {
        // SAFETY: this is the runner, and the task may run on any thread. It has no home, so it gets no further entry.
        Ok(thread) => Worker::with_current(|worker| unsafe {
            if admit(task, ops, runtime, worker.filter(|worker| worker.serves(runtime))) {
                thread.expect("a scheduler that admits a task is open").run(JobRef::new(task.cast()));
            }
        }),
        Err(error) => {
            let fail = || panic!("cannot start a thread for a dedicated task: {error}");
            let failure = unwind::catch(fail).err();
            group.inspect(|group| group.note_panic());
            // SAFETY: this is the runner.
            unsafe { refuse(task, ops, JoinError(failure)) };
        }
    }
    true
}

/// # Safety
/// As for [`submit`], and the job goes to `home`.
#[inline(always)]
unsafe fn into_job(task: NonNull<Header>, home: Id) -> JobRef {
    // SAFETY: the runner's reference keeps the task, and goes with the job.
    unsafe {
        task.as_ref().set_home(home);
        JobRef::new(task.cast())
    }
}

/// Queues a task that does not simply go to its spawner's deque.
///
/// # Safety
/// As for [`submit`].
unsafe fn route(task: NonNull<Header>, runtime: &Runtime, worker: Option<&Worker>, place: Place) {
    // SAFETY: the runner's reference keeps the task until it is queued, and a scope outlives a spawn into it.
    let (group, priority) = unsafe { (task.as_ref().group(), task.as_ref().state.priority()) };
    let queues = &runtime.queues;
    // SAFETY: each arm makes one job, for a queue that `place` allows.
    let job_for = |home| unsafe { into_job(task, home) };
    let isolated = group.and_then(TaskGroup::isolated);
    let pinned_job_for = |home| {
        let job = job_for(home);
        if isolated.is_some() {
            // SAFETY: the job has a reference.
            unsafe { queued::run_here_if_isolated(task, false) };
        }
        job
    };
    match (place, worker) {
        (Place::Here, Some(worker)) => worker.pin(pinned_job_for(worker.inbox_id()), priority),
        (Place::Worker(index), _) => {
            queues.pin_to_worker(index, pinned_job_for(queues.inbox_id(Some(index))), priority)
        }
        (Place::Main, _) => queues.pin_to_main(pinned_job_for(queues.inbox_id(None)), priority),
        (Place::Any | Place::Here | Place::Dedicated, _) => {
            let mut job = job_for(Id::of(runtime));
            if let Some(isolated) = isolated {
                let Err(refused) = isolated.push(job) else { return };
                job = refused;
            }
            match worker.filter(|worker| worker.keeps(priority)) {
                // SAFETY: the task has no place of its own, and its scope waits for it.
                Some(worker) => unsafe { worker.push(job, priority) },
                None => runtime.inject(job, priority),
            }
        }
    }
}

/// Ends a task that cannot be started.
///
/// # Safety
/// The caller is the runner of a task that has not started, and whose handle has not been given out.
#[cold]
unsafe fn refuse(task: NonNull<Header>, ops: &CellOps, error: JoinError) {
    // SAFETY: the closure and the variables are the runner's, and the handle will take the error.
    unsafe {
        cancel::run_destructors(&mut || (ops.drop_closure)(task));
        cancel::discard(task.as_ref().vars.take());
        (ops.store_error)(task, error);
        let _ = task.as_ref().state.claim();
        Header::finish(task, true);
    }
}

/// Runs a task that has come out of a queue.
///
/// # Safety
/// The caller is a worker, and gives up a queue entry's reference. `ops` are those of the task's cell.
#[inline(never)]
pub(super) unsafe fn run(task: NonNull<Header>, ops: &CellOps) {
    // SAFETY: the caller is a worker, and the runner's reference keeps the header.
    let (worker, header) = unsafe { (Worker::current(), task.as_ref()) };
    if (worker.is_background() && queued::has_moved_to_workers(header)) || !header.state.claim() {
        // SAFETY: the entry's reference is the caller's to give up.
        return unsafe { Header::release(task) };
    }
    let runner = Runner { task, ops, worker };
    match header.cold.if_made().and_then(|cold| cold.stack_size) {
        Some(size) if size != worker.stack_size() && !worker.is_on_dedicated_stack() => runner.run_on_own_stack(size),
        _ => runner.run(None),
    }
}

/// The runner's reference to a task that has not started.
struct Runner<'a> {
    task: NonNull<Header>,
    ops: &'a CellOps,
    worker: &'a Worker,
}

impl<'a> Runner<'a> {
    #[cold]
    #[inline(never)]
    fn run_on_own_stack(self, size: StackSize) {
        let (worker, mut runner) = (self.worker, Some(self));
        let mut run = |failure| runner.take().map_or((), |runner| runner.run(failure));
        if let Err(error) = worker.call_on_stack(size, &mut || run(None)) {
            run(unwind::catch(|| panic!("cannot get a stack of {} bytes for a task: {error}", size.bytes())).err());
        }
    }

    /// With a `failure`, the task panics with that instead of running. This never unwinds.
    #[inline(always)]
    fn run(self, failure: Option<Payload>) {
        let (group, vars) = (self.header().job.group, self.header().vars.scope());
        let env = Env {
            // SAFETY: the runner's reference keeps the header until `finish`, after which no code runs in the task.
            task: Some(unsafe { TaskPtr::new(self.task) }),
            vars: vars.as_ref(),
            priority: self.header().state.priority(),
            interruptible: self.group().and_then(|group| group.children().env().interruptible),
            needs_cancel_root: false,
            ..Env::EMPTY
        };
        self.worker.run_strand(
            self.group().map_or(self.worker.cancel_root(), TaskGroup::children),
            env,
            None,
            // SAFETY: `run_strand` calls these two once each, in this order and in one region.
            #[inline(always)]
            |root| unsafe { self.execute(root, failure) },
            // SAFETY: as above.
            #[inline(always)]
            |root, has_result| unsafe { self.finish(root, has_result) },
        );
        // SAFETY: this is the job's last act.
        unsafe { self.worker.retire(group) };
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the runner's reference keeps the header.
        unsafe { self.task.as_ref() }
    }

    #[inline(always)]
    fn group(&self) -> Option<&'a TaskGroup<'a>> {
        // SAFETY: the group waits until the job has retired.
        unsafe { self.header().group() }
    }

    /// Calls the closure or, if the task is cancelled already, drops it. Says whether a result is left for the handle.
    ///
    /// # Safety
    /// Called once, in the task's root region, which lasts until `finish` has returned.
    #[inline(always)]
    unsafe fn execute(&self, root: &Region, failure: Option<Payload>) -> bool {
        let (task, ops) = (self.task, self.ops);
        // SAFETY: the region lasts until the task has finished.
        let is_cancelled = unsafe { self.header().start(root) } || root.observe_cancellation();
        let error = if is_cancelled || failure.is_some() {
            // SAFETY: the closure is in the cell, and is never called.
            cancel::run_destructors(&mut move || unsafe { (ops.drop_closure)(task) });
            Some(JoinError(failure))
        } else {
            // SAFETY: the closure is in the cell.
            unwind::catch(move || unsafe { (ops.call)(task) }).err().map(JoinError::from_payload)
        };
        let needs_drop = ops.value_needs_drop || error.is_some();
        if let Some(error) = error {
            if let Some(group) = self.group().filter(|_| error.is_panic()) {
                group.note_panic();
            }
            // SAFETY: the closure has gone, and has left no value.
            unsafe { (ops.store_error)(task, error) };
        }
        let has_handle = self.header().state.has_handle();
        if !has_handle && needs_drop {
            // SAFETY: the result is in the cell, and no handle will take it.
            unsafe { drop_result(task, ops, self.group()) };
        }
        if root.env().vars.is_some() {
            // The destructors of task-locals may still read the variables.
            strand::drop_locals_of(root);
            // SAFETY: every strand below this task has ended.
            cancel::discard(unsafe { self.header().vars.take() });
        }
        has_handle
    }

    /// Shows the task as finished.
    ///
    /// # Safety
    /// Called once, with what `execute` gave. The runner has no reference afterwards.
    #[inline(always)]
    unsafe fn finish(&self, root: &Region, has_result: bool) {
        self.worker.count_end();
        // SAFETY: this is the runner. If the handle goes at the last moment, the result is the runner's again.
        unsafe {
            if !Header::finish(self.task, has_result) {
                drop_result(self.task, self.ops, self.group());
                strand::drop_locals_of(root);
                Header::finish(self.task, false);
            }
        }
    }
}

/// Gets rid of a result that nobody will join. A scope takes over the panic of its child.
///
/// # Safety
/// The caller is the runner, and owns the result in the cell.
#[inline(never)]
unsafe fn drop_result(task: NonNull<Header>, ops: &CellOps, group: Option<&TaskGroup<'_>>) {
    // SAFETY: the result is in the cell, and is the caller's.
    match (cancel::shield(|| unwind::catch(|| unsafe { (ops.take_error)(task) })), group) {
        (Ok(None), _) => {}
        (Ok(Some(error)), Some(group)) => group.note_unjoined(error.0),
        (Err(panic), Some(group)) => group.report_panic(panic),
        (unwanted, None) => cancel::discard(unwanted),
    }
}
