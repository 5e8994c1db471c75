//! The right to a task's result.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::{ptr, slice, time::Duration};

use super::{JoinError, Task, cell::Finished, header::Header, queued, standby};
use crate::wait::{self, Reason, Wait};
use crate::{base::impl_debug, context::cancel, runtime::TaskGroup};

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
    #[inline(always)]
    pub(super) unsafe fn new(task: ManuallyDrop<Task>) -> JoinHandle<T> {
        JoinHandle { task: Some(task), _owns: PhantomData }
    }

    #[track_caller]
    fn held(&self) -> &Task {
        self.task.as_ref().expect("this join handle has already given its result to `.await`")
    }

    fn group<'a>(&self) -> Option<&'a TaskGroup<'a>>
    where
        Self: 'a,
    {
        // SAFETY: a scope outlives the handles of its children.
        unsafe { self.held().header().group() }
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
            standby::for_tasks(slice::from_ref(self.held()), &wait, &|| _ = header.wait(&wait));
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
        if self.group().is_none_or(|group| group.isolated.is_none()) {
            queued::lend_priority(self.held());
        }
        queued::run_here_if_isolated(self.held(), may_give_up);
    }

    /// Takes the result of a task that has finished, and gives its scope if it has one.
    fn take(&mut self) -> (Result<T, JoinError>, Option<&TaskGroup<'_>>) {
        let (group, task) = (self.group(), self.task.take().filter(|it| it.is_finished()));
        let task = ManuallyDrop::into_inner(task.expect("the task has finished"));
        // SAFETY: the result is a `T`, and the handle's, which has just given up its right to it.
        (unsafe { Finished::<T>::contents(task.0).read() }, group)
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
            group.note_unjoined(error.0);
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
        standby::for_polled_task(self.held());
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
