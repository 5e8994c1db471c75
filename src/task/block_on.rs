//! Waiting for a future.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crate::wait::{Reason, Wait, WaitQueue};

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

/// Polls `future` on the calling task or thread, and waits between polls. A cancellation point, which drops it.
///
/// It brings no reactor: a future that needs tokio's, say, must have been made inside a tokio runtime that is running.
/// Like a `recv`, it may give the thread's other tasks a turn even if the future is ready.
///
/// ```
/// let answer = marline::block_on(async { marline::spawn(|| 21).await.unwrap() * 2 });
/// assert_eq!(answer, 42);
/// ```
#[track_caller]
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let wait = Wait::begin_sharing(Reason::Future, Duration::MAX);
    let woken = Arc::new(Woken(WaitQueue::new(false)));
    let waker = Waker::from(Arc::clone(&woken));
    let mut future = pin!(future.into_future());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        let mut woken = woken.0.lock();
        if std::mem::take(&mut *woken) {
            // A future that wakes itself is yielding.
            drop(woken);
            super::yield_now();
        } else {
            woken.wait(&wait);
        }
    }
}
