//! One wait by one stack, from the race that decides it to the wake that ends it.
//!
//! A waiter that has been claimed is in one list at a time. The lists are linked through the waiters themselves, so a
//! claim allocates nothing.

use std::cell::{Cell, UnsafeCell};
use std::ptr::{self, NonNull};

use super::{Mailbox, ReadyQueue};
use crate::base::{Priority, tuning::WAKES_PER_BATCH};
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::shim::atomic::{AtomicBool, AtomicUsize};
use crate::shim::{self, Arc, SharedCell, Thread};

/// What ended a wait. For a notifier it is the number of the arm, since a select waits in several queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outcome(pub(crate) usize);

impl Outcome {
    const UNDECIDED: Outcome = Outcome(usize::MAX);
    pub(crate) const TIMED_OUT: Outcome = Outcome(usize::MAX - 1);
    pub(crate) const CANCELLED: Outcome = Outcome(usize::MAX - 2);
    /// The waiter itself found that it need not wait.
    pub(crate) const WITHDRAWN: Outcome = Outcome(usize::MAX - 3);
}

/// How soon a waiter would run if it were woken now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadState {
    /// At once.
    Idle,
    /// When its thread next switches, or gets a core.
    Busy,
    /// Not until an `isolate` has ended.
    Shut,
}

/// It runs on the waker's thread with no lock held, and must neither wait nor unwind.
type Callback = std::sync::Arc<dyn Fn() + Send + Sync>;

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
    /// Nothing is parked, and the wake is a call.
    Callback(Callback),
}

pub(crate) struct Waiter {
    outcome: AtomicUsize,
    target: Target,
    pub(crate) priority: Priority,
    /// The number of the isolation in which a fiber began to wait.
    pub(super) isolation: u64,
    /// The link in whichever list of claimed waiters this is in. It belongs to that list's owner.
    pub(super) next: SharedCell<*const Waiter>,
    /// Whether its wake is among its thread's pending wakes.
    pub(super) has_pending_wake: SharedCell<bool>,
    /// It is likely to pass on its wake, so nothing is handed to it and it is only ever told to try again.
    pub(crate) is_unreliable: AtomicBool,
    /// A word in which the scheduler notes how to resume the fiber. Only the fiber's own thread uses it.
    pub(crate) resume_token: UnsafeCell<*const ()>,
}

impl Waiter {
    /// A waiter whose wake puts it in `queue`.
    ///
    /// # Safety
    /// The queue stays where it is until the wait has ended.
    pub(crate) unsafe fn for_fiber(queue: &ReadyQueue, priority: Priority) -> Waiter {
        let target = Target::Fiber { queue, mailbox: Arc::as_ptr(&queue.mailbox) };
        Waiter { isolation: queue.isolation(), ..Waiter::new(target, priority) }
    }

    /// A waiter whose wake unparks the calling thread.
    pub(crate) fn for_thread() -> Waiter {
        Waiter::new(Target::Thread { thread: shim::current(), woken: AtomicBool::new(false) }, Priority::Normal)
    }

    pub(crate) fn calling(callback: Callback) -> Waiter {
        Waiter::new(Target::Callback(callback), Priority::Normal)
    }

    fn new(target: Target, priority: Priority) -> Waiter {
        Waiter {
            priority,
            isolation: 0,
            outcome: AtomicUsize::new(Outcome::UNDECIDED.0),
            target,
            next: SharedCell::new(ptr::null()),
            has_pending_wake: SharedCell::new(false),
            is_unreliable: AtomicBool::new(false),
            resume_token: UnsafeCell::new(ptr::null()),
        }
    }

    /// Tries to decide the wait. Unless the winner is the waiter itself, it must then wake it.
    #[inline(always)]
    pub(crate) fn claim(&self, outcome: Outcome) -> bool {
        self.outcome.compare_exchange(Outcome::UNDECIDED.0, outcome.0, AcqRel, Acquire).is_ok()
    }

    pub(crate) fn is_undecided(&self) -> bool {
        self.outcome.load(Relaxed) == Outcome::UNDECIDED.0
    }

    #[inline(always)]
    pub(crate) fn outcome(&self) -> Outcome {
        Outcome(self.outcome.load(Acquire))
    }

    pub(crate) fn is_fiber(&self) -> bool {
        matches!(self.target, Target::Fiber { .. })
    }

    /// Whether a waiter from [`Waiter::for_thread`] has had its wake.
    pub(crate) fn is_thread_woken(&self) -> bool {
        matches!(&self.target, Target::Thread { woken, .. } if woken.load(Acquire))
    }

    /// Whether both are fibers of one thread, and an `isolate` would shut out both or neither.
    pub(crate) fn shares_thread_with(&self, other: &Waiter) -> bool {
        let targets = (&self.target, &other.target);
        matches!(targets, (Target::Fiber { queue: a, .. }, Target::Fiber { queue: b, .. }) if a == b)
            && self.isolation == other.isolation
    }

    /// # Safety
    /// The wait is under way, or the caller is the waiter.
    #[inline(always)]
    pub(super) unsafe fn mailbox(&self) -> Option<&Mailbox> {
        match self.target {
            // SAFETY: a mailbox outlives the waits of its fibers.
            Target::Fiber { mailbox, .. } => Some(unsafe { &*mailbox }),
            Target::Thread { .. } | Target::Callback(_) => None,
        }
    }

    /// # Safety
    /// The wait is under way.
    pub(crate) unsafe fn thread_state(&self) -> ThreadState {
        // SAFETY: the wait is under way.
        match unsafe { self.mailbox() } {
            Some(mailbox) if mailbox.pending.shuts_out(self) => ThreadState::Shut,
            Some(it) if !it.is_prompt() || it.has_mail() || it.pending.has_retry.load(Relaxed) => ThreadState::Busy,
            _ => ThreadState::Idle,
        }
    }

    /// Whether a wake from the calling thread would go through a mailbox.
    #[inline]
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.target, Target::Fiber { queue, .. } if queue != ReadyQueue::current())
    }

    /// Ends the wait, from any thread. For a fiber this gives the mailbox, which the caller must unpark.
    ///
    /// # Safety
    /// The caller has won the claim, or is otherwise the only one who can end this wait, and the waiter stays until it
    /// is woken. It may be gone before this returns, which is why `this` is no reference.
    pub(crate) unsafe fn wake(this: *const Waiter) -> Option<Arc<Mailbox>> {
        // SAFETY: the waiter, its ready queue and its mailbox last until the wake is published. Its thread may end
        // right afterwards, so this first takes a reference of its own to what it must then unpark.
        unsafe {
            match &(*this).target {
                &Target::Fiber { mailbox, .. } => {
                    Arc::increment_strong_count(mailbox);
                    let mailbox = Arc::from_raw(mailbox);
                    mailbox.post(this);
                    return Some(mailbox);
                }
                Target::Thread { thread, woken } => {
                    let thread = thread.clone();
                    woken.store(true, Release);
                    thread.unpark();
                }
                Target::Callback(callback) => Callback::clone(callback)(),
            }
        }
        None
    }
}

/// First in, first out.
#[derive(Default)]
pub(super) struct WaiterList {
    head: Cell<*const Waiter>,
    tail: Cell<*const Waiter>,
}

impl WaiterList {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.head.get().is_null()
    }

    /// # Safety
    /// The waiter is in no other list, and lasts until it is popped.
    pub(super) unsafe fn push(&self, waiter: *const Waiter) {
        // SAFETY: the new waiter is alive, and so are those in the list.
        unsafe {
            (*waiter).next.set(ptr::null());
            if self.is_empty() { self.head.set(waiter) } else { (*self.tail.get()).next.set(waiter) }
        }
        self.tail.set(waiter);
    }

    #[inline(always)]
    pub(super) fn pop(&self) -> Option<NonNull<Waiter>> {
        let first = NonNull::new(self.head.get().cast_mut())?;
        // SAFETY: the waiters in the list are alive.
        self.head.set(unsafe { first.as_ref() }.next.get());
        Some(first)
    }

    pub(super) fn swap(&self, other: &WaiterList) {
        self.head.swap(&other.head);
        self.tail.swap(&other.tail);
    }
}

/// Waiters that have been claimed, and are woken when this is dropped.
#[derive(Default)]
pub(crate) struct WakeList(WaiterList);

impl WakeList {
    /// Tries to decide `waiter`'s wait. If that succeeds, this list will wake it, and until then it cannot run.
    ///
    /// # Safety
    /// If the claim succeeds, `waiter` stays valid until it is woken.
    #[inline(always)]
    pub(crate) unsafe fn claim(&self, waiter: &Waiter, outcome: Outcome) -> bool {
        // SAFETY: only the winner of the claim puts a waiter in a list, and it stays until this list wakes it.
        waiter.claim(outcome).then(|| unsafe { self.0.push(waiter) }).is_some()
    }

    /// It is out of line, so that dropping a list that is empty stays small enough to be inlined.
    #[inline(never)]
    fn wake(&self) {
        // SAFETY: the waiters stay until they are woken.
        while let Some(first) = unsafe { self.0.head.get().as_ref() } {
            if !first.is_fiber() || first.is_remote() {
                return self.wake_on_any_thread();
            }
            self.0.head.set(first.next.get());
            // SAFETY: this list won the claim, and the waiter was made for this thread's queue.
            unsafe { (*ReadyQueue::current()).push(first) };
        }
    }

    /// If several threads are asleep, this leaves them until last, so that they can wake one another.
    #[inline(never)]
    fn wake_on_any_thread(&self) {
        let mut sleepers = Vec::new();
        ReadyQueue::if_current(|own| own.has_woken_other.set(true));
        for (waiter, count) in std::iter::from_fn(|| self.0.pop()).zip(1..) {
            // SAFETY: this list won the claim.
            match unsafe { Waiter::wake(waiter.as_ptr()) } {
                Some(mailbox) if !mailbox.is_asleep() || (sleepers.is_empty() && self.0.is_empty()) => {
                    _ = mailbox.unpark()
                }
                Some(mailbox) if !sleepers.iter().any(|it| Arc::ptr_eq(it, &mailbox)) => sleepers.push(mailbox),
                _ => {}
            }
            if !sleepers.is_empty() && (self.0.is_empty() || count % WAKES_PER_BATCH == 0) {
                Mailbox::unpark_all(std::mem::take(&mut sleepers));
            }
        }
    }
}

impl Drop for WakeList {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.0.is_empty() {
            self.wake();
        }
    }
}
