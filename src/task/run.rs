//! A task's way from its spawner through a queue to its end. None of this is generic, so each `spawn` adds little to a
//! program.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use super::{JoinError, Place, Task, header::Header, queued};
use crate::base::Id;
use crate::context::unwind::{self, Cancellation, Payload};
use crate::context::{self, Env, Region, TaskPtr, cancel, strand};
use crate::fiber::StackSize;
use crate::runtime::{JobRef, Moment, Role, Runtime, TaskGroup, Worker};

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

/// A task's *runner*, which has nothing to do with the runners of a loop. It holds a reference to a task that has not
/// started, and must queue that task, run it or end it. Only `submit` and `run` make one.
struct Runner<'a> {
    task: ManuallyDrop<Task>,
    ops: &'a CellOps,
}

/// Counts and queues a new task.
///
/// # Safety
/// As for `cell::spawn`, and `task` is the runner's reference, which the caller gives up.
#[inline]
pub(super) unsafe fn submit(task: ManuallyDrop<Task>, ops: &CellOps, runtime: &Runtime, place: Place) {
    Worker::with_current(|worker| {
        let (runner, worker) = (Runner { task, ops }, worker.filter(|worker| worker.serves(runtime)));
        if place == Place::Dedicated && !runtime.is_simulated() {
            return runner.start_thread(runtime, worker);
        }
        let Some(runner) = runner.admit(runtime, worker) else { return };
        let (group, home) = (runner.group(), queued::home_of(place, runtime, worker));
        let (priority, isolated) = (runner.task.header().state.priority(), group.and_then(|group| group.isolated));
        // SAFETY: a task starts only when its runner is used up.
        unsafe { runner.task.header().set_home(home) };
        if isolated.is_some() && home != Id::of(runtime) {
            queued::run_here_if_isolated(&runner.task, false);
        }
        let job = match isolated.filter(|_| home == Id::of(runtime)) {
            Some(isolated) => isolated.push(runner.into_job()).err(),
            None => Some(runner.into_job()),
        };
        if let Some(job) = job {
            queued::enqueue(
                job,
                priority,
                (place, runtime, worker),
                group.is_none_or(|it| it.is_ordered.load(Relaxed)),
            );
        }
    });
}

/// Runs a task that has come out of a queue.
///
/// # Safety
/// The caller is a worker, and gives up a queue entry's reference. `ops` are those of the task's cell.
#[inline(never)]
pub(super) unsafe fn run(task: NonNull<Header>, ops: &CellOps) {
    // SAFETY: the caller is a worker, and the entry's reference keeps the header.
    let (worker, task) = unsafe { (Worker::current(), Task::borrow(task)) };
    let header = task.header();
    if (worker.shared.role == Role::Background && queued::has_moved_to_workers(header)) || !header.state.claim() {
        // The entry's reference is the caller's to give up.
        return drop(ManuallyDrop::into_inner(task));
    }
    // A dedicated thread's own stack has been made to the size that its task asks for.
    let is_dedicated = |it: &Region| {
        matches!(worker.shared.role, Role::Dedicated { .. }) && it.env().task.is_none() && it.env().stack.is_none()
    };
    match header.cold.stack_size() {
        Some(size) if size != worker.stack_size() && !context::with_current(is_dedicated) => {
            Runner { task, ops }.run_on_own_stack(worker, size)
        }
        _ => Runner { task, ops }.run(worker, None),
    }
}

impl<'a> Runner<'a> {
    #[inline(always)]
    fn group(&self) -> Option<&'a TaskGroup<'a>> {
        // SAFETY: a scope outlives a spawn into it, and waits until its child has been counted as finished.
        unsafe { self.task.header().group() }
    }

    #[inline(always)]
    fn task_ptr(&self) -> TaskPtr<'_> {
        // SAFETY: the runner's reference keeps the header until `finish`, after which no code runs in the task.
        unsafe { TaskPtr::new(self.task.0) }
    }

    /// A task that has not been given a [home](Header::home) by now gets no further entry.
    #[inline(always)]
    fn into_job(self) -> JobRef {
        // SAFETY: the runner's reference goes with the job, and `submit` chooses the queue by the task's place.
        unsafe { JobRef::new(self.task.0.cast()) }
    }

    /// Counts a new task, and tells its scope and the observer. After the shutdown it ends the task instead.
    #[inline(always)]
    fn admit(self, runtime: &Runtime, worker: Option<&Worker>) -> Option<Self> {
        // Only a guest or a plain thread can outlast the shutdown.
        if let Some(worker) = worker.filter(|worker| worker.index().is_some()) {
            worker.shared.counters.spawned.add(1);
        } else if !runtime.tasks.admit() {
            self.refuse(None);
            return None;
        }
        if let Some(group) = self.group() {
            // SAFETY: a spawner has borrowed the scope, which is lent only to its body and its children.
            unsafe { group.add_child() };
        }
        if let Some(observer) = &runtime.config.observer {
            // SAFETY: this is the spawner, and the task is not queued yet.
            unsafe { observer.tell(Some(self.task_ptr()), false, worker.and_then(Worker::index), Moment::Spawn) };
        }
        Some(self)
    }

    /// Gives a new task a thread of its own, or fails it.
    #[cold]
    fn start_thread(self, runtime: &Runtime, worker: Option<&Worker>) {
        // After the shutdown nobody would join the thread.
        let Some(_open) = runtime.tasks.keep_open() else { return self.refuse(None) };
        let Header { cold, state, .. } = self.task.header();
        let fail = |error| unwind::catch(|| panic!("cannot start a thread for a dedicated task: {error}")).err();
        match runtime.start_dedicated_thread(cold.name(), cold.stack_size(), state.priority()) {
            Ok(thread) => {
                if let Some(runner) = self.admit(runtime, worker) {
                    _ = thread.send(runner.into_job());
                }
            }
            Err(error) => self.refuse(fail(error)),
        }
    }

    /// Ends a new task that cannot be started, with this `panic` or because the scheduler has shut down.
    #[cold]
    fn refuse(self, panic: Option<Payload>) {
        if let (None, Some(group)) = (&panic, self.group()) {
            group.lost_to_shutdown.store(true, Relaxed);
        }
        // SAFETY: the closure and the variables are the runner's, and the handle, not yet given out, will take the
        // error.
        unsafe {
            cancel::run_destructors(&mut || (self.ops.drop_closure)(self.task.0));
            cancel::discard(self.task.header().vars.take());
            self.store_error(JoinError(panic));
            let _ = self.task.header().state.claim();
            Header::finish(self.task.0, true);
        }
    }

    /// # Safety
    /// The closure has gone, and has left no value.
    #[cold]
    unsafe fn store_error(&self, error: JoinError) {
        if let Some(group) = self.group().filter(|_| error.is_panic()) {
            group.unclaimed_panics.fetch_add(1, Relaxed);
        }
        // SAFETY: the cell is empty.
        unsafe { (self.ops.store_error)(self.task.0, error) };
    }

    #[cold]
    #[inline(never)]
    fn run_on_own_stack(self, worker: &Worker, size: StackSize) {
        let mut runner = Some(self);
        let mut run = |failure| runner.take().expect("a task runs once").run(worker, failure);
        if let Err(error) = worker.call_on_stack(size, &mut || run(None)) {
            run(unwind::catch(|| panic!("cannot get a stack of {} bytes for a task: {error}", size.bytes())).err());
        }
    }

    /// With a `failure`, the task panics with that instead of running. This never unwinds.
    #[inline(always)]
    fn run(self, worker: &Worker, failure: Option<Payload>) {
        let (group, vars) = (self.task.header().job.group, self.task.header().vars.scope());
        let env = Env {
            task: Some(self.task_ptr()),
            vars: vars.as_ref(),
            priority: self.task.header().state.priority(),
            interruptible: self.group().and_then(|group| group.children.env().interruptible),
            needs_cancel_root: false,
            ..Env::EMPTY
        };
        let parent = self.group().map_or(worker.cancel_root(), |group| group.children);
        // SAFETY: `run_strand` calls these two once each, in this order and in one region. The task was counted as a
        // child of its group, and does nothing after it has been counted off.
        unsafe {
            worker.run_strand(
                parent,
                (env, None),
                #[inline(always)]
                |root| self.execute(root, failure),
                #[inline(always)]
                |root, has_result| self.finish(worker, root, has_result),
            );
            worker.count_retired();
            if let Some(group) = group {
                worker.finished_children.add(group);
            }
        }
    }

    /// Calls the closure or, if the task is cancelled already, drops it. Says whether a result is left for the handle.
    ///
    /// # Safety
    /// Called once, in the task's root region, which lasts until `finish` has returned.
    #[inline(always)]
    unsafe fn execute(&self, root: &Region, failure: Option<Payload>) -> bool {
        let (task, ops) = (self.task.0, self.ops);
        // SAFETY: the region lasts until the task has finished. The closure is in the cell, and is used once.
        let error = unsafe {
            if self.task.header().start(root) || root.observe_cancellation() || failure.is_some() {
                cancel::run_destructors(&mut move || (ops.drop_closure)(task));
                Some(JoinError(failure))
            } else {
                unwind::catch(move || (ops.call)(task))
                    .err()
                    .map(|it| JoinError((!Cancellation::is(&it)).then_some(it)))
            }
        };
        let needs_drop = error.is_some() || ops.value_needs_drop;
        if let Some(error) = error {
            // SAFETY: with an error, the closure has left no value.
            unsafe { self.store_error(error) };
        }
        let has_handle = self.task.header().state.has_handle();
        if !has_handle && needs_drop {
            // SAFETY: the result is in the cell, and no handle will take it.
            unsafe { self.drop_result() };
        }
        if root.env().vars.is_some() {
            // The destructors of task-locals may still read the variables.
            strand::drop_locals_of(root);
            // SAFETY: every strand below this task has ended.
            cancel::discard(unsafe { self.task.header().vars.take() });
        }
        has_handle
    }

    /// Shows the task as finished.
    ///
    /// # Safety
    /// Called once, with what `execute` gave. The runner has no reference afterwards.
    #[inline(always)]
    unsafe fn finish(&self, worker: &Worker, root: &Region, has_result: bool) {
        worker.shared.counters.ended.add(1);
        // SAFETY: this is the runner. If the handle goes at the last moment, the result is the runner's again.
        unsafe {
            if !Header::finish(self.task.0, has_result) {
                self.drop_result();
                strand::drop_locals_of(root);
                Header::finish(self.task.0, false);
            }
        }
    }

    /// Gets rid of a result that nobody will join. A scope takes over the panic of its child.
    ///
    /// # Safety
    /// The runner owns the result in the cell.
    #[inline(never)]
    unsafe fn drop_result(&self) {
        // SAFETY: the caller's contract.
        match (cancel::shield(|| unwind::catch(|| unsafe { (self.ops.take_error)(self.task.0) })), self.group()) {
            (Ok(None), _) => {}
            (Ok(Some(error)), Some(group)) => group.note_unjoined(error.0),
            (Err(panic), Some(group)) => group.report_panic(panic),
            (unwanted, None) => cancel::discard(unwanted),
        }
    }
}
