//! A flag to wait for.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::shim::const_fn;
use crate::wait::{self, Arm, Chosen, QueueArm, Reason, Wait, WaitQueue};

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
    signalled: WaitQueue<bool>,
    /// A copy of the flag, to watch without the lock.
    seems_signalled: AtomicBool,
    clears_itself: bool,
}

impl Event {
    const_fn! {
        /// An event whose signal releases every waiter, and stays until it is cleared.
        pub fn manual() -> Event {
            Event { signalled: WaitQueue::new(false), seems_signalled: AtomicBool::new(false), clears_itself: false }
        }
    }

    const_fn! {
        /// An event whose signal is used up by the one wait that it releases. Signals do not add up.
        pub fn auto() -> Event {
            Event { signalled: WaitQueue::new(false), seems_signalled: AtomicBool::new(false), clears_itself: true }
        }
    }

    /// Releases all waiters of a manual event, or the earliest of an auto event. Never waits.
    #[inline]
    pub fn signal(&self) {
        let mut signalled = self.signalled.lock();
        if self.clears_itself {
            *signalled = !signalled.notify_one();
        } else {
            *signalled = true;
            signalled.notify_all();
        }
        self.seems_signalled.store(*signalled, Relaxed);
    }

    /// Withdraws the signal. Waiters that it has already released stay released.
    pub fn clear(&self) {
        let mut signalled = self.signalled.lock();
        *signalled = false;
        self.seems_signalled.store(false, Relaxed);
    }

    /// Whether the event is signalled. This does not use up the signal of an auto event.
    pub fn is_signalled(&self) -> bool {
        *self.signalled.lock()
    }

    /// Takes the signal if there is one. Never waits.
    pub fn try_wait(&self) -> bool {
        self.take(&mut self.signalled.lock())
    }

    /// Waits for the signal. A cancellation point.
    #[inline]
    #[track_caller]
    pub fn wait(&self) {
        self.wait_for(&Wait::begin_sharing(Reason::Event, Duration::MAX));
    }

    /// Waits for the signal, and gives `false` if `timeout` passes first. A cancellation point.
    #[track_caller]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.wait_for(&Wait::begin_sharing(Reason::Event, timeout))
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

    /// As [`Event::wait_any`], but gives `None` if `timeout` passes first. `events` may be empty.
    #[track_caller]
    pub fn wait_any_timeout(events: &[&Event], timeout: Duration) -> Option<usize> {
        let wait = Wait::begin_sharing(Reason::Event, timeout);
        loop {
            if let Some(index) = events.iter().position(|event| event.try_wait()) {
                return Some(index);
            }
            let mut arms: Vec<_> = events.iter().map(|it| QueueArm::new(&it.signalled, 0, (), |set, _| *set)).collect();
            match wait::wait_any(arms.iter_mut().map(|arm| arm as &mut dyn Arm), &wait) {
                Ok(Chosen::Notified(index)) => return Some(index),
                Ok(Chosen::Ready) => {}
                Err(miss) => {
                    miss.unwind_if_cancelled();
                    return None;
                }
            }
        }
    }

    #[inline(always)]
    fn take(&self, signalled: &mut bool) -> bool {
        let was_signalled = *signalled;
        if was_signalled && self.clears_itself {
            *signalled = false;
            self.seems_signalled.store(false, Relaxed);
        }
        was_signalled
    }

    #[inline(always)]
    pub(crate) fn wait_for(&self, wait: &Wait) -> bool {
        wait::poll_briefly(|| self.seems_signalled.load(Relaxed));
        let mut signalled = self.signalled.lock();
        self.take(&mut signalled) || signalled.wait(wait)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("auto", &self.clears_itself).field("signalled", &self.is_signalled()).finish()
    }
}
