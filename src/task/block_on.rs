//! Waiting for a future.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::pin::pin;
use std::ptr;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, RawWakerVTable, Wake, Waker};
use std::time::Duration;

use crate::wait::{self, Reason, Wait, WaitQueue};
use crate::{base::tuning::FUTURE_SCORES, context::cancel, runtime::Worker};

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

/// What one thread has learnt of the futures of one call site: whether a turn for the other tasks makes them ready.
///
/// A read of a socket that finds nothing costs several system calls and a wake of the reactor's thread. On a busy
/// server the next request has mostly come by the time that the other ready tasks have run, so it pays to go behind
/// those first. That is done while the score is positive, and a future that is ready anyway or waits anyway is spared.
#[derive(Clone, Copy)]
struct Score(i8);

impl Score {
    fn yields_first(self) -> bool {
        (1..FUTURE_SCORES[1]).contains(&self.0)
    }

    fn after_poll(self, is_ready: bool) -> Score {
        let [trust, _, rest] = FUTURE_SCORES;
        Score(match (self.yields_first(), is_ready) {
            (true, true) => self.0 + 1,
            (true, false) if self.0 > 2 => self.0 - 2,
            (true, false) => rest,
            (false, true) => self.0.min(0),
            (false, false) => (self.0 + 1).min(trust),
        })
    }
}

thread_local! {
    /// By a hash of the call site. Sites that share a score lose only time.
    static SCORES: [Cell<Score>; 32] = const { [const { Cell::new(Score(0)) }; 32] };
}

/// Polls `future` on the calling task or thread, and waits between polls. A cancellation point, which drops it.
///
/// It brings no reactor: a future that needs tokio's, say, must have been made inside a tokio runtime that is running.
/// It allocates only if the future keeps its waker or has to wait. Like a `recv`, it may give the thread's other tasks
/// a turn even if the future is ready.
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
    let site = ptr::from_ref(Location::caller()).addr() / size_of::<Location<'_>>();
    let mut slot = Worker::has_ready_neighbour().then_some(site % 32);
    if slot.is_some_and(|slot| SCORES.with(|scores| scores[slot].get().yields_first())) {
        super::yield_now();
    }
    loop {
        let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
        if let Some(slot) = slot.take() {
            SCORES.with(|scores| scores[slot].update(|score| score.after_poll(poll.is_ready())));
        }
        if let Poll::Ready(output) = poll {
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

#[cfg(test)]
mod tests {
    use super::Score;

    /// How many of a thousand calls yield first, given whether a future is ready with and without that.
    fn yields(is_ready: fn(bool) -> bool) -> usize {
        let scores =
            std::iter::successors(Some(Score(0)), |score| Some(score.after_poll(is_ready(score.yields_first()))));
        scores.take(1000).filter(|score| score.yields_first()).count()
    }

    #[test]
    fn only_a_future_that_the_turn_makes_ready_often_gets_it() {
        assert_eq!(yields(|_| true), 0);
        assert!(yields(|_| false) < 40);
        assert!(yields(|has_yielded| has_yielded) > 970);
    }
}
