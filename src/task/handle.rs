//! The right to a task's result.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::ptr::{self, NonNull};
use std::slice;
use std::task::{Context, Poll};
use std::time::Duration;

use super::cell::Finished;
use super::header::Header;
use super::{JoinError, Task, queued, standby};
use crate::context::cancel;
use crate::runtime::TaskGroup;
use crate::wait::{self, Reason, Wait};

/// The right to a task's result. Dropping it lets the task run on unwatched.
///
/// It is also a [`Future`] that gives what [`join`](Self::join) gives, for any executor.
pub struct JoinHandle<T> {
    /// `None` once the result has been taken.
    cell: Option<NonNull<Finished<T>>>,
    _owns: PhantomData<T>,
}

// SAFETY: a handle moves a `T` between threads, and never shares one.
unsafe impl<T: Send> Send for JoinHandle<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for JoinHandle<T> {}
impl<T> Unpin for JoinHandle<T> {}
impl<T> std::panic::UnwindSafe for JoinHandle<T> {}
impl<T> std::panic::RefUnwindSafe for JoinHandle<T> {}

impl<T> JoinHandle<T> {
    /// # Safety
    /// The header's `HANDLE` reference is the caller's to give.
    #[inline(always)]
    pub(super) unsafe fn new(cell: NonNull<Finished<T>>) -> JoinHandle<T> {
        JoinHandle { cell: Some(cell), _owns: PhantomData }
    }

    #[track_caller]
    fn pointer(&self) -> NonNull<Header> {
        self.cell.expect("this join handle has already given its result to `.await`").cast()
    }

    #[track_caller]
    fn header(&self) -> &Header {
        // SAFETY: the handle has a reference.
        unsafe { self.pointer().as_ref() }
    }

    /// Waits for the task to finish, and gives its result. A cancellation point, unless the task has a result to give
    /// by then; the task runs on.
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
        let header = self.header();
        if !header.state.is_finished() {
            let wait = Wait::begin(Reason::JoinHandle);
            let is_caller = Header::with_current(|task| task.is_some_and(|task| ptr::eq(task, header)));
            assert!(!is_caller, "a task cannot join itself");
            self.hasten(false);
            standby::for_tasks(slice::from_ref(&self.borrowed_task()), &wait, &|| _ = header.wait(&wait));
        }
        // SAFETY: the task has finished.
        let result = unsafe { self.take_for_joiner() };
        // What has cancelled the task has often cancelled its joiner too, who should not take that for a failure.
        if result.as_ref().is_err_and(JoinError::is_cancelled) {
            cancel::checkpoint();
        }
        result
    }

    #[track_caller]
    fn borrowed_task(&self) -> ManuallyDrop<Task> {
        // SAFETY: the handle has a reference, and every caller is done with the result before the handle gives that up.
        unsafe { Task::borrow(self.pointer()) }
    }

    /// For a caller that is about to wait for the task.
    #[track_caller]
    fn hasten(&self, may_give_up: bool) {
        // SAFETY: the handle has a reference.
        unsafe {
            queued::lend_priority(self.pointer());
            queued::run_here_if_isolated(self.pointer(), may_give_up);
        }
    }

    /// Takes the result, and gives the task's scope if it has one.
    ///
    /// # Safety
    /// The task has finished.
    unsafe fn take(&mut self) -> (Result<T, JoinError>, Option<&TaskGroup<'_>>) {
        let header = self.pointer();
        self.cell = None;
        // SAFETY: the result is the handle's, as is a reference. A scope outlives the handles of its children.
        unsafe {
            let taken = (Finished::<T>::result(header.cast()).read(), header.as_ref().group());
            Header::release(header);
            taken
        }
    }

    /// Takes the result, so that a panic in it is no longer the concern of the task's scope.
    ///
    /// # Safety
    /// The task has finished.
    unsafe fn take_for_joiner(&mut self) -> Result<T, JoinError> {
        // SAFETY: the task has finished.
        let (result, group) = unsafe { self.take() };
        if let Some(group) = group.filter(|_| result.as_ref().is_err_and(JoinError::is_panic)) {
            group.note_panic_claimed();
        }
        result
    }

    /// The task, to name, watch or cancel without its result.
    #[track_caller]
    pub fn task(&self) -> Task {
        // SAFETY: the handle has a reference.
        unsafe { Task::retain(self.pointer()) }
    }

    /// Asks the task to stop, and returns at once. See [cancellation](super#cancellation).
    pub fn cancel(&self) {
        if self.cell.is_some() {
            self.header().cancel();
        }
    }

    /// Whether [`join`](Self::join) would return without waiting.
    pub fn is_finished(&self) -> bool {
        self.cell.is_none() || self.header().state.is_finished()
    }

    #[inline(never)]
    fn drop_result(&mut self) {
        assert!(self.is_finished());
        // SAFETY: the task has finished.
        if let (Err(error), Some(group)) = unsafe { self.take() } {
            group.note_unjoined(error.0);
        }
    }
}

impl<T> Drop for JoinHandle<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.cell.is_some() && !self.header().state.detach() {
            self.drop_result();
        }
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.hasten(true);
        standby::for_polled_task(&self.borrowed_task());
        if let Some(joiners) = self.header().joiners() {
            // Wakers are cloned and dropped outside the lock.
            let mut waker = Some(cx.waker().clone());
            let mut joiners = joiners.lock();
            if !joiners.finished {
                std::mem::swap(&mut joiners.waker, &mut waker);
                return Poll::Pending;
            }
        }
        // SAFETY: the task has finished.
        Poll::Ready(unsafe { self.take_for_joiner() })
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}

/// As [`JoinHandle`], for a task of a [`scope`](super::scope). Once it is dropped, the task's panic is the scope's.
pub struct ScopedJoinHandle<'scope, T> {
    handle: JoinHandle<T>,
    _scope: PhantomData<&'scope ()>,
}

impl<T> ScopedJoinHandle<'_, T> {
    #[inline(always)]
    pub(super) fn new(handle: JoinHandle<T>) -> Self {
        ScopedJoinHandle { handle, _scope: PhantomData }
    }

    /// As [`JoinHandle::join`].
    #[track_caller]
    pub fn join(mut self) -> Result<T, JoinError> {
        JoinHandle { cell: self.handle.cell.take(), _owns: PhantomData }.join()
    }

    /// As [`JoinHandle::task`].
    #[track_caller]
    pub fn task(&self) -> Task {
        self.handle.task()
    }

    /// As [`JoinHandle::cancel`].
    pub fn cancel(&self) {
        self.handle.cancel();
    }

    /// As [`JoinHandle::is_finished`].
    pub fn is_finished(&self) -> bool {
        self.handle.is_finished()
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
        Pin::new(&mut self.handle).poll(cx)
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedJoinHandle").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
