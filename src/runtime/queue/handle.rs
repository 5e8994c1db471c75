//! One worker's queues, in the two halves that it and the other threads hold.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_deque::{Steal, Stealer};
use crossbeam_utils::CachePadded;

use super::deque::Deque;
use super::forks::{ForkList, ForkOwner};
use super::inbox::Inbox;
use super::residents::Residents;
use super::{JobRef, PerPriority};
use crate::context::Priority;
use crate::runtime::counters::Counters;
use crate::runtime::idle::SleepSlot;
use crate::wake::Mailbox;

/// The half that other threads see.
pub(in crate::runtime) struct QueueHandle {
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) counters: Arc<Counters>,
    pub(super) stealers: PerPriority<Stealer<JobRef>>,
    pub(super) forks: Arc<ForkList>,
    /// Jobs that must run on this thread.
    pub(super) pinned: Inbox,
    pub(super) residents: CachePadded<Residents>,
    /// The job that it last queued in an empty deque was a task of a kind that waits, perhaps its spawner's partner.
    pub(super) has_lone_task: AtomicBool,
    /// It is being kept free for a `High` task.
    pub(super) is_reserved: AtomicBool,
    /// This is the guest that runs `Place::Main` tasks.
    pub(super) serves_main: AtomicBool,
}

impl QueueHandle {
    /// Whether a thief could get a job of one of these priorities, or perhaps a fork.
    pub(super) fn may_have_work(&self, priorities: &[Priority]) -> bool {
        self.forks.may_hide_forks() || priorities.iter().any(|&priority| !self.stealers[priority].is_empty())
    }

    /// Whether there is a job that has not started, and that no other thread may start.
    pub(in crate::runtime) fn has_unclaimed_pinned_job(&self) -> bool {
        self.pinned.has_unclaimed()
    }

    /// A hint that this worker would start a job of this priority at once.
    pub(super) fn is_free_for(&self, priority: Priority) -> bool {
        self.mailbox.is_idle()
            && !self.mailbox.is_shut()
            && (priority == Priority::High || !self.is_reserved.load(Relaxed))
    }
}

/// The half that only the worker uses. It can be made on one thread and sent to another.
pub(in crate::runtime) struct QueueOwner {
    pub(super) handle: Arc<QueueHandle>,
    pub(super) deques: PerPriority<Deque>,
    pub(super) forks: ForkOwner,
    pub(super) sleep_slot: Arc<SleepSlot>,
}

impl QueueOwner {
    /// Empty queues, with a new mailbox and counters.
    pub(in crate::runtime) fn new() -> QueueOwner {
        let (mailbox, deques) = (Arc::new(Mailbox::new()), PerPriority::from_fn(|_| Deque::new()));
        // SAFETY: the mailbox is new.
        let forks = unsafe { ForkOwner::new(Arc::clone(&mailbox)) };
        let sleep_slot = Arc::new(SleepSlot::new(Arc::clone(&mailbox)));
        let handle = Arc::new(QueueHandle {
            mailbox,
            counters: Arc::default(),
            stealers: PerPriority::from_fn(|priority| deques[priority].stealer()),
            forks: Arc::clone(forks.list()),
            pinned: Inbox::default(),
            residents: CachePadded::new(Residents::new()),
            has_lone_task: AtomicBool::new(false),
            is_reserved: AtomicBool::new(false),
            serves_main: AtomicBool::new(false),
        });
        QueueOwner { handle, deques, forks, sleep_slot }
    }

    pub(in crate::runtime) fn handle(&self) -> &Arc<QueueHandle> {
        &self.handle
    }

    pub(in crate::runtime) fn mailbox(&self) -> &Arc<Mailbox> {
        &self.handle.mailbox
    }

    pub(in crate::runtime) fn counters(&self) -> &Arc<Counters> {
        &self.handle.counters
    }
}

/// Repeats a steal for as long as it loses a race with another.
pub(super) fn steal_with(attempt: impl FnMut() -> Steal<JobRef>) -> Option<JobRef> {
    std::iter::repeat_with(attempt).find(|steal| !steal.is_retry())?.success()
}
