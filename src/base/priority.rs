//! The three levels of urgency.

/// Which work a worker does first: which queued task it starts, and which ready task it resumes.
///
/// Nothing is preempted, but a task may lose its thread in a call that does not have to wait. The rules are:
///
/// - **Order.** Each worker takes the highest priority that it has, and a ready task before a queued one of the same
///   priority. [`yield_now`](crate::yield_now) gives way only to work of the caller's priority or above.
/// - **Stepping aside.** A task that is in a parallel loop, a [`join`](crate::join), a `yield_now`, or a wait that is
///   over at once such as a `recv`, lets a queued task of its priority or above start on its thread, within about 50
///   ms. If tasks of its own priority that started so are still computing there, the next waits longer: 50 ms after
///   one, and 800 ms after more.
/// - **Ageing.** Work that a worker has passed over for about 50 ms gets a turn: one queued task starts, and the
///   ready ones come first for a millisecond. A worker checks this every 32 times that it starts or resumes a task.
/// - **Lending.** A task that joins or awaits a queued task of its own scheduler raises that to its own priority, for
///   good. Nothing is lent to a task that has started, by a thread that is in no task, or through a lock.
/// - **Reservation.** While a `High` task waits for its children, a task or a [`blocking`](crate::blocking) call, its
///   worker leaves queued tasks of a lower priority to the others, for 20 ms at most after the latest such wait began.
///   If all are reserved and idle, one goes back into service. Tasks that have started on the worker, or are placed
///   there, still run.
///
/// To keep `Low` work off the workers altogether, see
/// [`background_workers`](crate::scheduler::Builder::background_workers).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Runs before all others.
    High,
    /// The priority of a task that neither asks for nor inherits another.
    #[default]
    Normal,
    /// Runs when a worker has nothing else to run.
    Low,
}

impl Priority {
    /// The next above this one.
    pub(crate) fn higher(self) -> Option<Priority> {
        PRIORITIES.into_iter().rev().find(|priority| priority.outranks(self))
    }

    #[inline(always)]
    pub(crate) fn outranks(self, other: Priority) -> bool {
        (self as u8) < other as u8
    }
}

/// Highest first.
pub(crate) const PRIORITIES: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

#[derive(Default)]
pub(crate) struct PerPriority<T>(pub(crate) [T; 3]);

impl<T> std::ops::Index<Priority> for PerPriority<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, priority: Priority) -> &T {
        &self.0[priority as usize]
    }
}
