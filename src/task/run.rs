//! A task's way from its spawner through a queue to its end. None of this is generic, so each `spawn` adds little to a
//! program.
//!
//! No entry can be taken out of the middle of a deque. So a task that must start sooner gets a further entry, which
//! holds a reference of its own. The first entry to be run *claims* the task, and the others then do nothing.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use super::{JoinError, Place, Task, header::Header};
use crate::base::Id;
use crate::context::unwind::{self, Cancellation, Payload};
use crate::context::{self, Env, Priority, Region, TaskPtr, cancel, strand};
use crate::fiber::StackSize;
use crate::runtime::{self, Job, JobOps, JobRef, Moment, Role, Runtime, TaskGroup, Worker, isolate};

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
        let (group, home) = (runner.group(), home_of(place, runtime, worker));
        let (priority, isolated) = (runner.task.header().state.priority(), group.and_then(|group| group.isolated));
        // SAFETY: a task starts only when its runner is used up.
        unsafe { runner.task.header().set_home(home) };
        if isolated.is_some() && home != Id::of(runtime) {
            run_here_if_isolated(&runner.task, false);
        }
        let job = match isolated.filter(|_| home == Id::of(runtime)) {
            Some(isolated) => isolated.push(runner.into_job()).err(),
            None => Some(runner.into_job()),
        };
        if let Some(job) = job {
            enqueue(job, priority, (place, runtime, worker), group.is_none_or(|it| it.is_ordered.load(Relaxed)));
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
    if (worker.shared.role == Role::Background && has_moved_to_workers(header)) || !header.state.claim() {
        // The entry's reference is the caller's to give up.
        return drop(ManuallyDrop::into_inner(task));
    }
    // A dedicated thread's own stack has been made to the size that its task asks for.
    let is_dedicated = |it: &Region| {
        matches!(worker.shared.role, Role::Dedicated { .. }) && it.env().task.is_none() && it.env().stack.is_none()
    };
    match header.cold.get().and_then(|cold| cold.stack_size) {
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

    fn task_ptr(&self) -> TaskPtr<'_> {
        // SAFETY: the runner's reference keeps the header until `finish`, after which no code runs in the task.
        unsafe { TaskPtr::new(self.task.as_ptr()) }
    }

    /// A task that has not been given a [home](Header::home) by now gets no further entry.
    fn into_job(self) -> JobRef {
        // SAFETY: the runner's reference goes with the job, and `submit` chooses the queue by the task's place.
        unsafe { JobRef::new(self.task.as_ptr().cast()) }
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
        let header = self.task.header();
        _ = header.cold().runs_apart_in.set(Id::of(runtime));
        let fail = |error| unwind::catch(|| panic!("cannot start a thread for a dedicated task: {error}")).err();
        match runtime.start_dedicated_thread(self.task.name(), header.cold().stack_size, header.state.priority()) {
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
            cancel::run_destructors(&mut || (self.ops.drop_closure)(self.task.as_ptr()));
            cancel::discard(self.task.header().vars.take());
            self.store_error(JoinError(panic.map(Box::new)));
            let _ = self.task.header().state.claim();
            Header::finish(self.task.as_ptr(), true);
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
        unsafe { (self.ops.store_error)(self.task.as_ptr(), error) };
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
        let (task, ops) = (self.task.as_ptr(), self.ops);
        // SAFETY: the region lasts until the task has finished. The closure is in the cell, and is used once.
        let error = unsafe {
            if self.task.header().start(root) || root.observe_cancellation() || failure.is_some() {
                cancel::run_destructors(&mut move || (ops.drop_closure)(task));
                Some(JoinError(failure.map(Box::new)))
            } else {
                unwind::catch(move || (ops.call)(task))
                    .err()
                    .map(|it| JoinError((!Cancellation::is(&it)).then(|| Box::new(it))))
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
            if !Header::finish(self.task.as_ptr(), has_result) {
                self.drop_result();
                strand::drop_locals_of(root);
                Header::finish(self.task.as_ptr(), false);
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
        match (cancel::shield(|| unwind::catch(|| unsafe { (self.ops.take_error)(self.task.as_ptr()) })), self.group())
        {
            (Ok(None), _) => {}
            (Ok(Some(error)), Some(group)) => group.note_unjoined(error.try_into_panic().ok()),
            (Err(panic), Some(group)) => group.report_panic(panic),
            (unwanted, None) => cancel::discard(unwanted),
        }
    }
}

/// The operations of a task whose cell is run by `run`.
pub(super) const fn job_ops(run: unsafe fn(NonNull<Job>)) -> JobOps {
    // SAFETY: each function is given an entry for a task, which has a reference to the header.
    unsafe {
        JobOps {
            is_claimed: |job| job.cast::<Header>().as_ref().state.is_claimed(),
            settle_if_cancelled: |job| settle_if_cancelled(job.cast().as_ref()),
            release: |job| drop(ManuallyDrop::into_inner(Task::borrow(job.cast()))),
            ..JobOps::new(run)
        }
    }
}

fn settle_if_cancelled(header: &Header) -> bool {
    // SAFETY: the task cannot finish while this is called, so its scope is still open.
    let is_scope_cancelled = || unsafe { header.group() }.is_some_and(|group| group.children.observe_cancellation());
    // Only a scoped closure is sure to be `Send`, and only a scope has to wait for one that is cancelled.
    let is_cancelled = header.job.group.is_some() && header.state.is_cancelled_unclaimed(is_scope_cancelled);
    if is_cancelled {
        header.cancel();
    }
    is_cancelled
}

/// A task's place and its scheduler, and the caller's worker.
type Destination<'a> = (Place, &'a Runtime, Option<&'a Worker>);

/// The identity of the queues that a new task with this place goes to. `worker` is the caller's.
pub(super) fn home_of(place: Place, runtime: &Runtime, worker: Option<&Worker>) -> Id {
    match (place, worker) {
        (Place::Here, Some(worker)) => Id::of(&worker.shared.pinned),
        (Place::Worker(index), _) => Id::of(&runtime.queues.workers[index].pinned),
        (Place::Main, _) => Id::of(&runtime.queues.main),
        _ => Id::of(runtime),
    }
}

/// Puts an entry in those queues.
#[inline(always)]
pub(super) fn enqueue(job: JobRef, priority: Priority, to: Destination<'_>, is_ordered: bool) {
    let (place, runtime, worker) = to;
    match (place, worker) {
        (Place::Here, Some(worker)) => worker.queues.shared.pin(Some(&worker.shared), job, priority),
        (Place::Worker(index), _) => runtime.queues.pin(Some(&runtime.queues.workers[index]), job, priority),
        (Place::Main, _) => runtime.queues.pin(None, job, priority),
        (_, Some(worker)) if worker.keeps[priority] => worker.push(job, priority, is_ordered),
        _ => runtime.inject(job, priority),
    }
}

/// Gives a task that is still queued the priority of the task that is about to wait for it, if that is higher.
pub(super) fn lend_priority(task: &Task) {
    let (priority, is_task) = context::with_current(|region| (region.env().priority, region.env().task.is_some()));
    let lend = |runtime: &Runtime, worker: Option<&Worker>| {
        let (home, workers) = (task.header().home(), (0..runtime.workers.len()).map(Place::Worker));
        let mut places = [Place::Any, Place::Here, Place::Main].into_iter().chain(workers);
        if let Some(place) = places.find(|&it| Some(home_of(it, runtime, worker)) == home)
            && task.header().state.raise_priority(priority)
            && let Some(job) = task.retain_job()
        {
            // SAFETY: the new reference goes with the entry, which goes to the queues that the first is in.
            enqueue(unsafe { JobRef::new(job) }, priority, (place, runtime, worker), true);
        }
    };
    if priority.outranks(task.header().state.priority()) && is_task {
        runtime::with_current(|runtime| Worker::with_current(|worker| lend(runtime, worker)));
    }
}

/// Whether a background worker must pass over its entry for a task, because the lender of a priority has made another
/// for the workers. An isolated thread runs only what it is waiting for, so that passes over nothing.
///
/// With no workers, this also notes in the task which scheduler a thread that waits for it has to stand by for.
#[cold]
pub(super) fn has_moved_to_workers(task: &Header) -> bool {
    runtime::with_current(|it| (it.workers.len() == 0).then(|| task.cold().runs_apart_in.set(Id::of(it))));
    let is_for_workers = |runtime: &Runtime| runtime.workers.len() > 0 && task.home() == Some(Id::of(runtime));
    task.state.priority() != Priority::Low && !context::is_isolated() && runtime::with_current(is_for_workers)
}

/// An isolated thread starts no unrelated task, and every other thread may be blocked by a lock that it holds. So it
/// takes a task that it is about to wait for, if the task has not started and may run on this thread.
///
/// A thread of the user's cannot leave a task that has started on it, and the task may be waiting for what that thread
/// does next. So it leaves the task to the workers if it `may_give_up` its wait, or a `timeout` may end that.
pub(super) fn run_here_if_isolated(task: &Task, may_give_up: bool) {
    let Some(home) = task.header().home().filter(|_| context::is_isolated()) else { return };
    let takes_any =
        |it: &Worker| matches!(it.shared.role, Role::Pool(_) | Role::Background) || it.runtime.workers.len() == 0;
    let is_endless = !may_give_up && !context::with_current(Region::is_under_timeout);
    let is_pinned_here = |it: &Worker| it.queues.own_inboxes().any(|own| Id::of(own) == home);
    let may_take = |runtime: &&Runtime| match home == Id::of(*runtime) {
        true => is_endless || Worker::if_current(takes_any) == Some(true),
        false => Worker::if_current(is_pinned_here) == Some(true),
    };
    if let Some(isolated) = runtime::with_started(|runtime| isolate::queue_for_children(runtime.filter(may_take)?))
        && let Some(job) = task.retain_job()
    {
        // SAFETY: the new reference goes with the entry. The task is queued for this thread, or for any of the
        // scheduler that this thread serves.
        isolated.inbox.push(unsafe { JobRef::new(job) }, Priority::High);
    }
}

/// For the end of a wait for a task. An isolated thread does not reach the entries that it has left behind in its own
/// queues, so they would pile up.
pub(super) fn tidy_if_isolated() {
    if context::is_isolated() {
        Worker::if_current(|worker| worker.queues.drop_claimed_jobs());
    }
}
