//! One wait by one stack, from the race that decides it to the wake that ends it.

use std::cell::Cell;
use std::ptr;

use super::{Mailbox, ReadyQueue};
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::shim::atomic::{AtomicBool, AtomicUsize};
use crate::shim::{self, Arc, SharedCell, Thread};

/// What ended a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outcome(usize);

impl Outcome {
    const UNDECIDED: Outcome = Outcome(usize::MAX);
    pub(crate) const TIMED_OUT: Outcome = Outcome(usize::MAX - 1);
    pub(crate) const CANCELLED: Outcome = Outcome(usize::MAX - 2);
    /// The waiter itself found that it need not wait.
    pub(crate) const WITHDRAWN: Outcome = Outcome(usize::MAX - 3);

    /// A notifier ended the wait. A select waits in several queues, and `arm` says which one it was.
    #[inline(always)]
    pub(crate) const fn notified(arm: usize) -> Outcome {
        Outcome(arm)
    }

    /// The arm of an outcome that was made by [`Outcome::notified`].
    #[inline(always)]
    pub(crate) fn arm(self) -> usize {
        self.0
    }
}

/// What a wake has to get running.
enum Target {
    /// `mailbox` comes from [`Arc::as_ptr`], so that a waker can make its own `Arc` of it.
    Fiber {
        queue: *const ReadyQueue,
        mailbox: *const Mailbox,
    },
    Thread {
        thread: Thread,
        woken: AtomicBool,
    },
}

pub(crate) struct Waiter {
    outcome: AtomicUsize,
    target: Target,
    /// The link in whichever list of claimed waiters this is in. It belongs to that list's owner.
    pub(super) next: SharedCell<*const Waiter>,
    /// A word in which the scheduler notes how to resume the fiber. Only the fiber's own thread uses it.
    pub(crate) resume_token: Cell<*const ()>,
}

impl Waiter {
    /// A waiter whose wake puts it in `queue`.
    #[inline(always)]
    pub(crate) fn for_fiber(queue: &ReadyQueue) -> Waiter {
        Waiter::new(Target::Fiber { queue, mailbox: Arc::as_ptr(queue.mailbox()) })
    }

    /// A waiter whose wake unparks the calling thread.
    pub(crate) fn for_thread() -> Waiter {
        Waiter::new(Target::Thread { thread: shim::current(), woken: AtomicBool::new(false) })
    }

    #[inline(always)]
    fn new(target: Target) -> Waiter {
        Waiter {
            outcome: AtomicUsize::new(Outcome::UNDECIDED.0),
            target,
            next: SharedCell::new(ptr::null()),
            resume_token: Cell::new(ptr::null()),
        }
    }

    /// Tries to decide the wait. Unless the winner is the waiter itself, it must then wake it.
    #[inline(always)]
    pub(crate) fn claim(&self, outcome: Outcome) -> bool {
        self.outcome.compare_exchange(Outcome::UNDECIDED.0, outcome.0, AcqRel, Acquire).is_ok()
    }

    #[inline(always)]
    pub(crate) fn is_undecided(&self) -> bool {
        self.outcome.load(Relaxed) == Outcome::UNDECIDED.0
    }

    #[inline(always)]
    pub(crate) fn outcome(&self) -> Outcome {
        Outcome(self.outcome.load(Acquire))
    }

    #[inline(always)]
    pub(crate) fn is_fiber(&self) -> bool {
        matches!(self.target, Target::Fiber { .. })
    }

    /// Whether a waiter from [`Waiter::for_thread`] has had its wake.
    pub(crate) fn is_thread_woken(&self) -> bool {
        matches!(&self.target, Target::Thread { woken, .. } if woken.load(Acquire))
    }

    /// Whether the waiter would run as soon as it was woken, rather than queue behind other work on its thread.
    ///
    /// # Safety
    /// The wait is under way.
    pub(crate) unsafe fn has_idle_thread(&self) -> bool {
        match self.target {
            // SAFETY: a mailbox outlives the waits of its fibers.
            Target::Fiber { mailbox, .. } => unsafe { &*mailbox }.is_idle(),
            Target::Thread { .. } => true,
        }
    }

    /// # Safety
    /// The caller has won the claim, or is otherwise the only one who can end this wait, and the waiter stays until it
    /// is woken. It may be gone before this returns, which is why `this` is no reference.
    #[inline(always)]
    pub(crate) unsafe fn wake(this: *const Waiter) {
        // SAFETY: the waiter, and so the ready queue of its thread, last until the wake is published.
        unsafe {
            match (*this).target {
                Target::Fiber { queue, .. } if queue == ReadyQueue::current() => (*queue).push(this),
                _ => Waiter::wake_other_thread(this),
            }
        }
    }

    /// # Safety
    /// As for [`Waiter::wake`].
    unsafe fn wake_other_thread(this: *const Waiter) {
        ReadyQueue::note_remote_wake();
        // SAFETY: the waiter lasts until the wake is published. Its thread may end right afterwards, so each arm first
        // takes its own reference to what it still needs then.
        unsafe {
            match &(*this).target {
                &Target::Fiber { mailbox, .. } => {
                    Arc::increment_strong_count(mailbox);
                    Arc::from_raw(mailbox).post(this);
                }
                Target::Thread { thread, woken } => {
                    let thread = thread.clone();
                    woken.store(true, Release);
                    thread.unpark();
                }
            }
        }
    }
}
