//! A task as something to name, watch and cancel.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::time::Duration;

use super::{header::Header, queued, standby};
use crate::base::impl_debug;
use crate::context::{self, TaskPtr};
use crate::runtime::Job;
use crate::wait::{self, Arm, Deadline, Reason, Wait};

/// Tells tasks apart. No two tasks of a process ever have the same one, and its value means nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskId(pub(super) u64);

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Refers to a task, during its life and after it. It keeps neither the closure nor the result alive.
///
/// ```
/// let handle = marline::task::Builder::new().name("idle").spawn(|| marline::sleep(std::time::Duration::MAX));
/// let task = handle.task();
/// task.cancel();
/// assert!(handle.join().is_err() && task.is_finished());
/// assert_eq!(task.name(), Some("idle"));
/// ```
#[derive(PartialEq, Eq)]
pub struct Task(pub(super) NonNull<Header>);

// SAFETY: the parts of a header that a `Task` uses are made to be shared.
unsafe impl Send for Task {}
// SAFETY: as above.
unsafe impl Sync for Task {}
impl std::panic::UnwindSafe for Task {}
impl std::panic::RefUnwindSafe for Task {}

/// The calling task, or `None` on a thread that is in no task.
///
/// ```
/// use marline::task;
///
/// assert!(task::current().is_none());
/// let name = task::Builder::new().name("loader").spawn(|| task::current().unwrap().name().map(String::from));
/// assert_eq!(name.join().unwrap().as_deref(), Some("loader"));
/// ```
pub fn current() -> Option<Task> {
    // SAFETY: the task's runner has a reference, and the caller is part of the task.
    context::with_current(|region| Some(unsafe { Task::retain(region.env().task?) }))
}

impl Task {
    /// # Safety
    /// The caller is part of the task, or is its spawner and has not queued it. Otherwise the runner may count on
    /// having the only reference.
    pub(super) unsafe fn retain(task: TaskPtr<'_>) -> Task {
        (*ManuallyDrop::new(Task(task.as_ptr().cast()))).clone()
    }

    /// # Safety
    /// Somebody has a reference that outlasts every use of the result. Only its holder may drop the `Task`.
    pub(super) unsafe fn borrow(header: NonNull<Header>) -> ManuallyDrop<Task> {
        ManuallyDrop::new(Task(header))
    }

    /// The job with a new reference, for a further entry in a queue. `None` if the task has been claimed.
    pub(super) fn retain_job(&self) -> Option<NonNull<Job>> {
        (!self.header().state.is_claimed()).then(|| ManuallyDrop::new(self.clone()).0.cast())
    }

    pub(super) fn header(&self) -> &Header {
        // SAFETY: this has a reference.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn spawned_at(&self) -> &'static std::panic::Location<'static> {
        self.header().site
    }

    /// The task's identifier.
    pub fn id(&self) -> TaskId {
        self.header().id()
    }

    /// The name from [`Builder::name`](super::Builder::name).
    pub fn name(&self) -> Option<&str> {
        self.header().cold.name()
    }

    /// Whether this is the closure of an [`enter`](crate::scheduler::Handle::enter).
    pub fn is_main(&self) -> bool {
        self.header().state.is_main()
    }

    /// Whether the task has ended, in any way, and dropped its locals.
    pub fn is_finished(&self) -> bool {
        self.header().state.is_finished()
    }

    /// Asks the task to stop, and returns at once. See [cancellation](super#cancellation).
    pub fn cancel(&self) {
        self.header().cancel();
    }
}

impl Clone for Task {
    fn clone(&self) -> Task {
        // The clone may outlast a name that the task has borrowed, which `get` copies.
        if self.name().is_some() {
            self.header().cold.get();
        }
        self.header().state.retain();
        Task(self.0)
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if self.header().state.release() {
            // SAFETY: this had the last reference, so the task has been run and its result is gone.
            unsafe { Header::free(self.0) };
        }
    }
}

impl Hash for Task {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl_debug!([] Task, |it| {
    id: it.id(), name: it.name(), spawned_at: format_args!("{}", it.spawned_at()), finished: it.is_finished()
});

/// Waits until one of `tasks` has finished, and gives the lowest index of those that have. `None` if `timeout` passes
/// first, and at once if there are no tasks. A cancellation point.
///
/// # Panics
/// If `timeout` is `Duration::MAX` and the caller is the only task, which would wait for itself.
///
/// ```
/// use std::time::Duration;
///
/// let slow = marline::spawn(|| marline::sleep(Duration::MAX));
/// let quick = marline::spawn(|| ());
/// assert_eq!(marline::task::wait_any(&[slow.task(), quick.task()], Duration::MAX), Some(1));
/// slow.cancel();
/// ```
#[must_use = "the wait may have timed out"]
#[track_caller]
pub fn wait_any(tasks: &[Task], timeout: Duration) -> Option<usize> {
    let wait = Wait::begin_sharing(Reason::JoinHandle, timeout);
    let first_finished = || tasks.iter().position(Task::is_finished);
    if tasks.is_empty() {
        return None;
    }
    refuse_endless_wait(&wait, |me| tasks.iter().all(|task| task == me));
    if let Some(index) = first_finished() {
        return Some(index);
    }
    for task in tasks {
        queued::run_here_if_isolated(task, tasks.len() > 1 || wait.deadline != Deadline::Never);
    }
    standby::for_tasks(tasks, &wait, &|| {
        // With no queues, one has finished meanwhile.
        let Some(queues): Option<Vec<_>> = tasks.iter().map(|task| task.header().joiners()).collect() else { return };
        if let Err(miss) = wait::wait_any(queues.into_iter().map(|joiners| Arm::new(joiners, 0, ())), &wait) {
            miss.unwind_if_cancelled();
        }
    });
    queued::tidy_if_isolated();
    first_finished()
}

/// Waits until all of `tasks` have finished or `timeout` has passed, and says how many have. A cancellation point.
///
/// # Panics
/// If `timeout` is `Duration::MAX` and the caller is among the tasks.
#[track_caller]
pub fn wait_all(tasks: &[Task], timeout: Duration) -> usize {
    let wait = Wait::begin_sharing(Reason::JoinHandle, timeout);
    refuse_endless_wait(&wait, |me| tasks.contains(me));
    for task in tasks {
        queued::run_here_if_isolated(task, wait.deadline != Deadline::Never);
    }
    standby::for_tasks(tasks, &wait, &|| _ = tasks.iter().all(|task| task.header().wait(&wait)));
    tasks.iter().filter(|task| task.is_finished()).count()
}

#[track_caller]
fn refuse_endless_wait(wait: &Wait, needs: impl FnOnce(&Task) -> bool) {
    let is_endless = wait.deadline == Deadline::Never && current().is_some_and(|me| needs(&me));
    assert!(!is_endless, "a task cannot wait for itself to finish");
}
