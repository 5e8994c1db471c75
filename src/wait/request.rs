//! What a wait is for, and what may cut it short.

use std::panic::Location;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{now, share_thread};
use crate::base::Id;
use crate::context::{self, cancel};

/// The line of the user's program that made a call.
pub(crate) type Site = &'static Location<'static>;

/// When a wait that begins now times out. A time too far away for the clock never comes.
#[inline]
pub(crate) fn deadline_after(timeout: Duration) -> Option<Instant> {
    // Far enough inside the clock's range for a system call to add to it.
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
    (timeout <= CENTURY).then(|| now() + timeout)
}

/// Declares each reason together with what a dump says of a task that waits for it.
macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident: $activity:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub(crate) enum Reason { $($(#[$doc])* $name),* }

        const ACTIVITIES: &[&str] = &[$($activity),*];
    };
}

reasons! {
    ConditionVariable: "waiting for a ConditionVariable",
    Event: "waiting for an Event",
    Mutex: "waiting for a Mutex",
    RwLock: "waiting for a RwLock",
    Semaphore: "waiting for a Semaphore",
    Barrier: "waiting at a Barrier",
    Once: "waiting for a Once",
    Monitor: "waiting for a Monitor's message",
    Pool: "waiting for a Pool",
    Ticket: "waiting for a Ticket",
    Send: "waiting to send",
    Receive: "waiting to receive",
    Select: "waiting in a Select",
    WaitGroup: "waiting for a WaitGroup",
    Blocking: "waiting for a blocking call",
    Future: "waiting for a future",
    Sleep: "sleeping",
    Yield: "yielding",
    JoinHandle: "waiting for a task",
    Scope: "waiting for a scope",
    Join: "waiting for a join",
    AllTasks: "waiting for all tasks",
    /// A long computation has stepped aside for the other fibers of its thread.
    TimeSlice: "stepping aside",
    /// A thread's own stack, waiting for the scheduler to be done with the thread.
    Shutdown: "waiting for the shutdown",
}

impl Reason {
    /// Whether the wait is for something that one task holds.
    pub(crate) fn is_lock(self) -> bool {
        matches!(self, Reason::Mutex | Reason::RwLock | Reason::Once)
    }

    /// Whether the waiters are served strictly in the order of their arrival, several at a time.
    #[inline(always)]
    pub(crate) fn is_served_in_order(self) -> bool {
        matches!(self, Reason::Semaphore | Reason::Pool)
    }

    /// Whether a waiter that is handed what it waits for can give that back, and wait again without its caller knowing.
    pub(crate) fn can_give_back(self) -> bool {
        self.is_lock() || self.is_served_in_order() || matches!(self, Reason::Event | Reason::Monitor)
    }

    /// Whether the waiter has handed out work of its own, and is likely to have it back soon.
    pub(crate) fn is_wait_for_own_work(self) -> bool {
        matches!(self, Reason::JoinHandle | Reason::Scope | Reason::Join | Reason::Blocking)
    }

    pub(crate) fn activity(self) -> &'static str {
        ACTIVITIES[self as usize]
    }

    /// Whether the waiter only needs other tasks to end or, after a time slice, to have had their turn. Any other wait
    /// is for something to happen, which tends to last, and to bring the waiter's worker more work later.
    #[inline(always)]
    pub(crate) fn is_wait_for_other_tasks(self) -> bool {
        use Reason::*;
        matches!(self, JoinHandle | Scope | Join | AllTasks | TimeSlice | Shutdown)
    }
}

/// Whom a wait is waiting for, where that is known. Only dumps use it, to find cycles of waits.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Unknown,
    Lock(&'a LockHolder),
    /// A task, or the latch of a scope or `join`.
    Work(Id),
}

/// The record of the task that has a lock to itself.
pub(crate) struct LockHolder(AtomicUsize);

impl LockHolder {
    pub(crate) const fn new() -> LockHolder {
        LockHolder(AtomicUsize::new(0))
    }

    /// For whoever has just taken the lock.
    #[inline(always)]
    pub(crate) fn set(&self) {
        self.0.store(Id::to_word(context::with_current(|region| region.env().record)), Relaxed);
    }

    /// For whoever is about to release it.
    #[inline(always)]
    pub(crate) fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    pub(crate) fn get(&self) -> Option<Id> {
        Id::from_word(self.0.load(Relaxed))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Wait<'a> {
    pub(crate) reason: Reason,
    pub(crate) site: Site,
    pub(crate) deadline: Option<Instant>,
    pub(crate) cancellable: bool,
    pub(crate) subject: Subject<'a>,
}

impl<'a> Wait<'a> {
    /// Begins a wait that is a cancellation point: unwinds at once if the caller has been cancelled.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn begin(reason: Reason) -> Self {
        cancel::checkpoint();
        Wait::cancellable(reason)
    }

    /// As [`Wait::begin`], for a caller that has just been through a checkpoint.
    #[track_caller]
    pub(crate) fn cancellable(reason: Reason) -> Self {
        Wait { cancellable: true, ..Wait::uncancellable(reason) }
    }

    /// As [`Wait::begin`], for a wait that may be over at once, and so may first [`share_thread`].
    #[inline(always)]
    #[track_caller]
    pub(crate) fn begin_sharing(reason: Reason, timeout: Duration) -> Self {
        let deadline = deadline_after(timeout);
        share_thread(timeout);
        Wait::begin(reason).until(deadline)
    }

    #[track_caller]
    pub(crate) fn uncancellable(reason: Reason) -> Self {
        let site = Location::caller();
        Wait { reason, site, deadline: None, cancellable: false, subject: Subject::Unknown }
    }

    pub(crate) fn at(self, site: Site) -> Self {
        Wait { site, ..self }
    }

    pub(crate) fn on(self, subject: Subject<'a>) -> Self {
        Wait { subject, ..self }
    }

    pub(crate) fn until(self, deadline: Option<Instant>) -> Self {
        Wait { deadline, ..self }
    }

    #[inline(always)]
    pub(crate) fn timeout(self, timeout: Duration) -> Self {
        self.until(deadline_after(timeout))
    }

    #[inline]
    pub(super) fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|at| now() >= at)
    }
}

/// Why a wait ended without what it waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) enum Miss {
    TimedOut,
    Cancelled,
}

impl Miss {
    /// Unwinds after a cancellation, and returns after a timeout.
    #[inline(always)]
    pub(crate) fn unwind_if_cancelled(self) {
        if self == Miss::Cancelled {
            cancel::throw();
        }
    }
}
