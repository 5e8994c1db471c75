//! Waiting for a future.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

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
/// A future that is ready lets no other task run, so a loop over a busy socket needs a [`yield_now`](super::yield_now).
///
/// ```
/// let answer = marline::block_on(async { marline::spawn(|| 21).await.unwrap() * 2 });
/// assert_eq!(answer, 42);
/// ```
#[track_caller]
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let wait = Wait::begin(Reason::Future);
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
