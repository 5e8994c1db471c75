//! Waiting for a future.

use std::mem::ManuallyDrop;
use std::pin::pin;
use std::ptr;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, RawWakerVTable, Wake, Waker};
use std::time::Duration;

use crate::context::cancel;
use crate::wait::{self, Reason, Wait, WaitQueue};

/// Whether the future has been woken since it was last polled.
struct Woken(WaitQueue<bool>);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut woken = self.0.lock();
        *woken = !woken.notify_one();
    }
}

/// The waker that a future is lent. It is on the stack, and makes the real one only if the future clones or wakes it.
#[derive(Default)]
struct LazyWaker(OnceLock<Arc<Woken>>);

impl LazyWaker {
    // SAFETY: the data is a `LazyWaker`. A future only borrows the one waker that has it, so it is never consumed.
    const VTABLE: RawWakerVTable = unsafe {
        RawWakerVTable::new(
            |this| Arc::clone((*this.cast::<Self>()).get()).into(),
            |_| unreachable!("a borrowed waker cannot be consumed"),
            |this| (*this.cast::<Self>()).get().wake_by_ref(),
            |_| (),
        )
    };

    fn get(&self) -> &Arc<Woken> {
        self.0.get_or_init(|| Arc::new(Woken(WaitQueue::new(false))))
    }
}

/// Polls `future` on the calling task or thread, and waits between polls. A cancellation point, which drops it.
///
/// It brings no reactor: a future that needs tokio's, say, must have been made inside a tokio runtime that is running.
/// It allocates only if the future keeps its waker or has to wait. Like a `recv`, it may give the thread's other tasks a turn even if the future is ready.
///
/// ```
/// let answer = marline::block_on(async { marline::spawn(|| 21).await.unwrap() * 2 });
/// assert_eq!(answer, 42);
/// ```
#[inline]
#[track_caller]
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    wait::share_thread(Duration::MAX);
    cancel::checkpoint();
    let (lazy, mut future) = (LazyWaker::default(), pin!(future.into_future()));
    // SAFETY: the functions are those of a `LazyWaker`, which is `Sync` and outlasts this waker.
    let waker = ManuallyDrop::new(unsafe { Waker::new(ptr::from_ref(&lazy).cast(), &LazyWaker::VTABLE) });
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        let mut woken = lazy.get().0.lock();
        if std::mem::take(&mut *woken) {
            // A future that wakes itself is yielding.
            drop(woken);
            super::yield_now();
        } else {
            woken.wait(&Wait::cancellable(Reason::Future));
        }
    }
}
