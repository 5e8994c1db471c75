//! The jobs that one call to `isolate` may run on its thread, and that no other worker sees.

use std::sync::Arc;

use super::JobRef;
use super::inbox::Inbox;
use crate::base::SpinLock;
use crate::context::Priority;
use crate::wake::Mailbox;

/// The two lanes of the inbox. Priorities play no part among the few jobs of an isolated thread.
const CHILDREN: Priority = Priority::Normal;
const AWAITED: Priority = Priority::High;

pub(crate) struct IsolatedJobs {
    pub(super) inbox: Inbox,
    /// `None` once the isolation has ended. A scope inside a suspended generator can outlast it.
    thread: SpinLock<Option<Arc<Mailbox>>>,
}

impl IsolatedJobs {
    pub(super) fn new(thread: Arc<Mailbox>) -> IsolatedJobs {
        IsolatedJobs { inbox: Inbox::default(), thread: SpinLock::new(Some(thread)) }
    }

    /// Queues a child, from any thread, or gives it back if the isolation has ended.
    pub(crate) fn push(&self, job: JobRef) -> Result<(), JobRef> {
        let thread = self.thread.lock();
        let Some(mailbox) = &*thread else { return Err(job) };
        self.inbox.push(job, CHILDREN);
        mailbox.unpark();
        Ok(())
    }

    /// For the isolated thread: queues a further entry for a task that is in some other queue.
    pub(crate) fn push_awaited(&self, job: JobRef) {
        self.inbox.push(job, AWAITED);
    }

    /// Children go newest first, so that a tree of them needs few stacks.
    pub(super) fn pop(&self) -> Option<JobRef> {
        self.inbox.pop(AWAITED).or_else(|| self.pop_child_if(&|_| true))
    }

    pub(crate) fn pop_child_if(&self, wanted: &dyn Fn(&JobRef) -> bool) -> Option<JobRef> {
        self.inbox.pop_newest_if(CHILDREN, wanted)
    }

    /// Refuses further children, and gives those that are left.
    pub(super) fn close(&self) -> Vec<JobRef> {
        self.thread.lock().take();
        std::iter::from_fn(|| self.inbox.pop(AWAITED)).for_each(JobRef::release);
        self.inbox.remove_all(&JobRef::is_claimed).into_iter().for_each(JobRef::release);
        self.inbox.remove_all(&|_| true)
    }
}
