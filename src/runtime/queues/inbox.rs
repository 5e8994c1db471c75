//! Queues that are nearly always empty, such as those of the jobs that are meant for one thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::JobRef;
use crate::base::{Priority, SpinLock};
use crate::wake::Mailbox;

/// Three queues under one lock. While all are empty, a look at them costs one load.
pub(crate) struct Lanes<T> {
    lanes: SpinLock<[VecDeque<T>; 3]>,
    /// Written under the lock.
    len: AtomicUsize,
}

/// The jobs for one thread, with a lane for each priority.
pub(crate) type Inbox = Lanes<JobRef>;

impl<T> Default for Lanes<T> {
    fn default() -> Self {
        Lanes { lanes: SpinLock::default(), len: AtomicUsize::new(0) }
    }
}

impl<T> Lanes<T> {
    #[inline(never)]
    pub(crate) fn with_lanes<R>(&self, f: impl FnOnce(&mut [VecDeque<T>; 3]) -> R) -> R {
        let mut lanes = self.lanes.lock();
        let result = f(&mut lanes);
        // This gives back the room that a burst has left.
        lanes.iter_mut().filter(|lane| lane.is_empty() && lane.capacity() > 256).for_each(VecDeque::shrink_to_fit);
        self.len.store(lanes.iter().map(VecDeque::len).sum(), Relaxed);
        result
    }

    /// Calls `f` with one lane, unless all are empty.
    pub(crate) fn find_in<R>(&self, lane: usize, f: impl FnOnce(&mut VecDeque<T>) -> Option<R>) -> Option<R> {
        if self.is_empty() { None } else { self.with_lanes(|lanes| f(&mut lanes[lane])) }
    }

    /// Takes all that are `wanted`, in the order in which they would have come.
    pub(crate) fn remove_all(&self, wanted: impl Fn(&T) -> bool) -> Vec<T> {
        let remove = |lane: &mut VecDeque<T>| {
            let (removed, kept): (VecDeque<_>, _) = lane.drain(..).partition(&wanted);
            *lane = kept;
            removed
        };
        self.with_lanes(|lanes| lanes.iter_mut().flat_map(remove).collect())
    }

    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl Inbox {
    pub(crate) fn push(&self, job: JobRef, priority: Priority) {
        self.with_lanes(|lanes| lanes[priority as usize].push_back(job));
    }

    #[inline(always)]
    pub(crate) fn pop(&self, priority: Priority) -> Option<JobRef> {
        self.find_in(priority as usize, VecDeque::pop_front)
    }

    pub(crate) fn count(&self, priority: Priority) -> usize {
        self.find_in(priority as usize, |lane| Some(lane.len())).unwrap_or(0)
    }
}

/// The jobs that one call to `isolate` may run on its thread, and that no other worker sees. Priorities play no part
/// among them: the children are in the `Normal` lane, and the tasks that the call waits for in the `High` one.
pub(crate) struct IsolatedJobs {
    pub(crate) inbox: Inbox,
    /// `None` once the isolation has ended. A scope inside a suspended generator can outlast it.
    thread: SpinLock<Option<Arc<Mailbox>>>,
}

impl IsolatedJobs {
    pub(crate) fn new(thread: Arc<Mailbox>) -> Arc<IsolatedJobs> {
        Arc::new(IsolatedJobs { inbox: Inbox::default(), thread: SpinLock::new(Some(thread)) })
    }

    /// Queues a child, from any thread, or gives it back if the isolation has ended.
    pub(crate) fn push(&self, job: JobRef) -> Result<(), JobRef> {
        let Some(mailbox) = &*self.thread.lock() else { return Err(job) };
        self.inbox.push(job, Priority::Normal);
        mailbox.unpark();
        Ok(())
    }

    /// Children go newest first, so that a tree of them needs few stacks.
    pub(crate) fn pop(&self) -> Option<JobRef> {
        self.inbox.pop(Priority::High).or_else(|| self.pop_child_if(&|_| true))
    }

    pub(crate) fn pop_child_if(&self, wanted: &dyn Fn(&JobRef) -> bool) -> Option<JobRef> {
        self.inbox.find_in(Priority::Normal as usize, |children| children.pop_back_if(|job| wanted(job)))
    }

    /// Refuses further children, and gives those that are left.
    pub(crate) fn close(&self) -> Vec<JobRef> {
        self.thread.lock().take();
        std::iter::from_fn(|| self.inbox.pop(Priority::High)).for_each(JobRef::release);
        self.inbox.remove_all(JobRef::is_claimed).into_iter().for_each(JobRef::release);
        self.inbox.remove_all(|_| true)
    }
}
