//! A flag to wait for.

#![allow(unsafe_code)]

use crate::shim::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::base::impl_debug;
use crate::shim::const_fn;
use crate::wait::{self, Arm, Choice, Contended, Miss, QueueGuard, Readiness, Reason, Wait, WaitQueue};

/// A flag that tasks and threads wait for.
///
/// ```
/// use marline::sync::Event;
///
/// let loaded = Event::manual();
/// marline::scope(|s| {
///     for _ in 0..10 {
///         s.spawn(|| loaded.wait());
///     }
///     loaded.signal();
/// });
/// assert!(loaded.is_signalled());
/// ```
pub struct Event {
    /// Each waiter carries whether it has been given a signal. One that is woken without tries again.
    state: WaitQueue<Signals, bool>,
    /// Whether the count is above zero. It is written under the lock, to be read without.
    signalled: AtomicBool,
    clears_itself: bool,
}

struct Signals {
    /// At most one, and one more for each waiter that is retrying.
    count: usize,
    /// How many waiters of an auto event have been woken without a signal, since an `isolate` had shut them out. Each
    /// would have had one of its own.
    retrying: usize,
}

type Locked<'a> = QueueGuard<'a, Signals, bool>;

impl Readiness for Signals {
    fn is_ready(&self, _: usize, _: &dyn Fn(usize) -> bool) -> bool {
        self.count > 0
    }
}

impl Event {
    const_fn! {
        /// An event whose signal releases every waiter, and stays until it is cleared.
        pub fn manual() -> Event {
            let state = WaitQueue::new(Signals { count: 0, retrying: 0 });
            Event { state, signalled: AtomicBool::new(false), clears_itself: false }
        }
    }

    const_fn! {
        /// An event whose signal is used up by the one wait that it releases. Signals do not add up.
        pub fn auto() -> Event {
            Event { clears_itself: true, ..Event::manual() }
        }
    }

    /// Releases all waiters of a manual event, or the earliest of an auto event that can run. Never waits.
    #[inline]
    pub fn signal(&self) {
        let mut state = self.state.lock();
        if self.clears_itself {
            return self.hand_over(&mut state);
        }
        while let Some(has_signal) = state.notify_first(0) {
            *has_signal = true;
        }
        self.set(&mut state, 1);
    }

    /// Withdraws the signal. Waiters that it has already released stay released. Never waits.
    pub fn clear(&self) {
        let signals = &mut *self.state.lock();
        self.set(signals, signals.count.min(signals.retrying));
    }

    /// Whether the event is signalled. This does not use up the signal of an auto event. Never waits.
    pub fn is_signalled(&self) -> bool {
        self.signalled.load(Acquire)
    }

    /// Takes the signal if there is one. Never waits.
    pub fn try_wait(&self) -> bool {
        self.take(&mut self.state.lock())
    }

    /// Waits for the signal. A cancellation point.
    #[inline]
    #[track_caller]
    pub fn wait(&self) {
        _ = self.wait_timeout(Duration::MAX);
    }

    /// Waits for the signal, and gives `false` if `timeout` passes first. A cancellation point.
    #[must_use = "the wait may have timed out"]
    #[inline]
    #[track_caller]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        let wait = Wait::begin_sharing(Reason::Event, timeout);
        wait::poll_briefly(|| self.signalled.load(Relaxed));
        let mut state = self.state.lock();
        while !self.take(&mut state) {
            match state.wait_in(0, &wait, false) {
                Ok(true) => break,
                Ok(false) => state = self.lock_to_retry(),
                Err(missed) => return missed.unwind_if_cancelled(),
            }
        }
        true
    }

    /// Waits for one of `events`, takes its signal alone, and gives its index: the lowest, if several are signalled
    /// already. A cancellation point.
    ///
    /// # Panics
    /// If `events` is empty.
    #[track_caller]
    pub fn wait_any(events: &[&Event]) -> usize {
        assert!(!events.is_empty(), "`Event::wait_any` was given no events, so it would wait for ever");
        Event::wait_any_timeout(events, Duration::MAX).expect("a wait with no deadline does not time out")
    }

    /// As [`Event::wait_any`], but gives `None` if `timeout` passes first. `events` may be empty. A cancellation
    /// point.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn wait_any_timeout(events: &[&Event], timeout: Duration) -> Option<usize> {
        let wait = Wait::begin_sharing(Reason::Event, timeout);
        loop {
            if let Some(index) = events.iter().position(|event| event.try_wait()) {
                return Some(index);
            }
            let arms = events.iter().map(|event| Arm::new(&event.state, 0, false));
            match wait::wait_any(arms, &wait).map_err(Miss::unwind_if_cancelled).ok()? {
                Some((index, true)) => return Some(index),
                Some((index, false)) if events[index].take(&mut events[index].lock_to_retry()) => return Some(index),
                _ => {}
            }
        }
    }

    #[inline(always)]
    fn set(&self, signals: &mut Signals, count: usize) {
        signals.count = count;
        self.signalled.store(count > 0, Release);
    }

    #[inline(always)]
    fn take(&self, signals: &mut Signals) -> bool {
        let count = signals.count;
        if count > 0 && self.clears_itself {
            self.set(signals, count - 1);
        }
        count > 0
    }

    /// Locks for a waiter that has been woken without a signal.
    #[cold]
    fn lock_to_retry(&self) -> Locked<'_> {
        let mut state = self.state.lock();
        state.retrying -= 1;
        state
    }

    /// Signals an auto event.
    #[inline(always)]
    fn hand_over(&self, state: &mut Locked<'_>) {
        if state.has_waiters(0)
            && let Some((signals, has_signal)) = state.notify_runnable(self, 0, Choice::HandOver, |_| true)
        {
            (signals.retrying, *has_signal) = (signals.retrying - 1, true);
        } else {
            let count = state.count.min(state.retrying) + 1;
            self.set(state, count);
        }
    }
}

// SAFETY: the queue is a field, and passing a wake on only notifies.
unsafe impl Contended<Signals, bool> for Event {
    fn queue(&self) -> &WaitQueue<Signals, bool> {
        &self.state
    }

    unsafe fn pass_on(&self, state: &mut Locked<'_>, _: usize, has_signal: &mut bool) {
        *has_signal = false;
        state.retrying += 1;
        self.hand_over(state);
    }

    #[inline(always)]
    fn on_notify(signals: &mut Signals, _: &bool) {
        signals.retrying += 1;
    }
}

impl_debug!([] Event, |event| { auto: event.clears_itself, signalled: event.is_signalled() });
