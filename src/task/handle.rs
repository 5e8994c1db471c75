//! What refers to a task from outside: its identity, to name, watch and cancel it by, and the right to its result.

use std::any::Any;
use std::error::Error;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, ptr, slice};

use super::{cell::Finished, guest, header::Header, run};
use crate::base::impl_debug;
use crate::context::{self, TaskInfo, TaskPtr, cancel, unwind::Payload};
use crate::runtime::{Job, TaskGroup};
use crate::wait::{self, Arm, Reason, Wait};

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
pub struct Task(NonNull<Header>);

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

    pub(super) fn as_ptr(&self) -> NonNull<Header> {
        self.0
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
        self.header().name()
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
        // The clone may outlast a name that the task has borrowed.
        if let Some(name) = self.name() {
            self.header().cold().name.get_or_init(|| name.into());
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
        run::run_here_if_isolated(task, tasks.len() > 1 || wait.deadline.is_some());
    }
    guest::for_tasks(tasks, &wait, &|| {
        // With no queues, one has finished meanwhile.
        let Some(queues): Option<Vec<_>> = tasks.iter().map(|task| task.header().joiners()).collect() else { return };
        if let Err(miss) = wait::wait_any(queues.into_iter().map(|joiners| Arm::new(joiners, 0, ())), &wait) {
            miss.unwind_if_cancelled();
        }
    });
    run::tidy_if_isolated();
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
        run::run_here_if_isolated(task, wait.deadline.is_some());
    }
    guest::for_tasks(tasks, &wait, &|| _ = tasks.iter().all(|task| task.header().wait(&wait)));
    tasks.iter().filter(|task| task.is_finished()).count()
}

#[track_caller]
fn refuse_endless_wait(wait: &Wait, needs: impl FnOnce(&Task) -> bool) {
    let is_endless = wait.deadline.is_none() && current().is_some_and(|me| needs(&me));
    assert!(!is_endless, "a task cannot wait for itself to finish");
}

/// The right to a task's result. Dropping it lets the task run on unwatched.
///
/// It is also a [`Future`] that gives what [`join`](Self::join) gives, for any executor.
pub struct JoinHandle<T> {
    /// `None` once the result has been taken.
    task: Option<ManuallyDrop<Task>>,
    _owns: PhantomData<T>,
}

// SAFETY: a handle moves a `T` between threads, and never shares one.
unsafe impl<T: Send> Sync for JoinHandle<T> {}
impl<T> Unpin for JoinHandle<T> {}
impl<T> std::panic::UnwindSafe for JoinHandle<T> {}
impl<T> std::panic::RefUnwindSafe for JoinHandle<T> {}

impl<T> JoinHandle<T> {
    /// # Safety
    /// The task's result is a `T`, and its `HANDLE` reference is the caller's to give.
    pub(super) unsafe fn new(task: ManuallyDrop<Task>) -> JoinHandle<T> {
        JoinHandle { task: Some(task), _owns: PhantomData }
    }

    #[track_caller]
    fn held(&self) -> &Task {
        self.task.as_ref().expect("this join handle has already given its result to `.await`")
    }

    /// Waits for the task to finish, and gives its result. A cancellation point, unless the task has a result to give
    /// by then; the task runs on. It may let other tasks run even if the task has finished.
    ///
    /// If the task is still queued, the calling task lends it its [`Priority`](super::Priority). If its scheduler has
    /// [no workers](crate::scheduler::Builder::workers), some thread runs that scheduler's tasks meanwhile.
    ///
    /// ```
    /// let answer = marline::spawn(|| 6 * 7);
    /// assert_eq!(answer.join().unwrap(), 42);
    /// ```
    ///
    /// # Panics
    /// If a task joins itself.
    #[track_caller]
    pub fn join(mut self) -> Result<T, JoinError> {
        wait::share_thread(Duration::MAX);
        let header = self.held().header();
        if !header.state.is_finished() {
            let wait = Wait::begin(Reason::JoinHandle);
            let is_caller = Header::with_current(|task| task.is_some_and(|task| ptr::eq(task, header)));
            assert!(!is_caller, "a task cannot join itself");
            self.hasten(false);
            guest::for_tasks(slice::from_ref(self.held()), &wait, &|| _ = header.wait(&wait));
        }
        let result = self.take_for_joiner();
        // What has cancelled the task has often cancelled its joiner too, who should not take that for a failure.
        if result.as_ref().is_err_and(JoinError::is_cancelled) {
            cancel::checkpoint();
        }
        result
    }

    /// For a caller that is about to wait for the task.
    #[track_caller]
    fn hasten(&self, may_give_up: bool) {
        // The child of an `isolate` must stay in the queue of that call, where priorities play no part.
        // SAFETY: a scope outlives the handles of its children.
        if unsafe { self.held().header().group() }.is_none_or(|group| group.isolated.is_none()) {
            run::lend_priority(self.held());
        }
        run::run_here_if_isolated(self.held(), may_give_up);
    }

    /// Takes the result of a task that has finished, and gives its scope if it has one.
    fn take(&mut self) -> (Result<T, JoinError>, Option<&TaskGroup<'_>>) {
        let task = ManuallyDrop::into_inner(self.task.take().filter(|it| it.is_finished()).expect("it has finished"));
        // SAFETY: the result is a `T`, and the handle's, which has just given up its right to it. A scope outlives the
        // handles of its children.
        unsafe { (Finished::<T>::contents(task.0).read(), task.header().group()) }
    }

    /// Takes the result, so that a panic in it is no longer the concern of the task's scope.
    fn take_for_joiner(&mut self) -> Result<T, JoinError> {
        let (result, group) = self.take();
        if let Some(group) = group.filter(|_| result.as_ref().is_err_and(JoinError::is_panic)) {
            group.unclaimed_panics.fetch_sub(1, Relaxed);
        }
        result
    }

    /// The task, to name, watch or cancel without its result.
    #[track_caller]
    pub fn task(&self) -> Task {
        self.held().clone()
    }

    /// Asks the task to stop, and returns at once. See [cancellation](super#cancellation).
    pub fn cancel(&self) {
        if let Some(task) = &self.task {
            task.cancel();
        }
    }

    /// Whether [`join`](Self::join) would return without waiting.
    pub fn is_finished(&self) -> bool {
        self.task.as_ref().is_none_or(|task| task.is_finished())
    }

    #[inline(never)]
    fn drop_result(&mut self) {
        if let (Err(error), Some(group)) = self.take() {
            group.note_unjoined(error.try_into_panic().ok());
        }
    }
}

impl<T> Drop for JoinHandle<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.task.as_ref().is_some_and(|task| !task.header().state.detach()) {
            self.drop_result();
        }
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.hasten(true);
        // The executor may now sleep until the task has finished.
        guest::stranded(slice::from_ref(self.held())).into_iter().for_each(guest::start_standby_thread);
        if let Some(joiners) = self.held().header().joiners() {
            // Wakers are cloned and dropped outside the lock.
            let mut waker = Some(cx.waker().clone());
            let mut joiners = joiners.lock();
            if !joiners.finished {
                std::mem::swap(&mut joiners.waker, &mut waker);
                return Poll::Pending;
            }
        }
        Poll::Ready(self.take_for_joiner())
    }
}

impl_debug!([T] JoinHandle<T>, |it| { finished: it.is_finished() } ..);

/// As [`JoinHandle`], for a task of a [`scope`](super::scope). Once it is dropped, the task's panic is the scope's.
pub struct ScopedJoinHandle<'scope, T>(pub(super) JoinHandle<T>, pub(super) PhantomData<&'scope ()>);

impl<T> ScopedJoinHandle<'_, T> {
    /// As [`JoinHandle::join`].
    #[track_caller]
    pub fn join(mut self) -> Result<T, JoinError> {
        JoinHandle { task: self.0.task.take(), _owns: PhantomData }.join()
    }

    /// As [`JoinHandle::task`].
    #[track_caller]
    pub fn task(&self) -> Task {
        self.0.task()
    }

    /// As [`JoinHandle::cancel`].
    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// As [`JoinHandle::is_finished`].
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

/// Tells the borrow checker that dropping the handle uses the scope.
impl<T> Drop for ScopedJoinHandle<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {}
}

impl<T> Future for ScopedJoinHandle<'_, T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx)
    }
}

impl_debug!([T] ScopedJoinHandle<'_, T>, |it| { finished: it.is_finished() } ..);

/// A task was cancelled, or panicked.
///
/// ```
/// let error = marline::spawn(|| marline::task::exit()).join().unwrap_err();
/// assert!(error.is_cancelled() && !error.is_panic());
/// ```
// The payload is boxed again, which keeps the smallest task at 80 bytes.
pub struct JoinError(pub(super) Option<Box<Payload>>);

// SAFETY: through a shared reference the payload is only ever read as a string.
unsafe impl Sync for JoinError {}

impl JoinError {
    /// Whether the task was cancelled, or called [`exit`](super::exit).
    pub fn is_cancelled(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the task panicked.
    pub fn is_panic(&self) -> bool {
        self.0.is_some()
    }

    /// The panic's payload, for [`std::panic::resume_unwind`].
    ///
    /// # Panics
    /// If the task was cancelled.
    #[track_caller]
    pub fn into_panic(self) -> Box<dyn Any + Send> {
        *self.0.expect("`into_panic` was called on the error of a task that was cancelled")
    }

    /// The panic's payload, or this error again if the task was cancelled.
    ///
    /// ```
    /// let error = marline::spawn(|| marline::task::exit()).join().unwrap_err();
    /// assert!(error.try_into_panic().unwrap_err().is_cancelled());
    /// ```
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, JoinError> {
        self.0.map(|payload| *payload).ok_or(JoinError(None))
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(payload) = &self.0 else { return f.write_str("the task was cancelled") };
        match payload.downcast_ref::<&str>().copied().or_else(|| payload.downcast_ref::<String>().map(String::as_str)) {
            Some(message) => write!(f, "the task panicked: {message}"),
            None => f.write_str("the task panicked"),
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinError").field(&format_args!("{self}")).finish()
    }
}

impl Error for JoinError {}
