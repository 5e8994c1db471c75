//! The private queues of one call to `isolate`. `runtime::isolate` says what they are for.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use std::time::Duration;

use super::SharedQueues;
use crate::runtime::idle::Sleepers;
use crate::wait::{Reason, Wait, WaitQueue};

pub(crate) struct Team {
    /// They have no workers, so the team's threads share them as guests.
    pub(in crate::runtime) queues: Arc<SharedQueues>,
    leases: AtomicUsize,
    is_closed: WaitQueue<bool>,
}

/// Keeps a team open, and so keeps its spare threads in it.
pub(crate) struct TeamLease(Arc<Team>);

impl Team {
    /// `add_thread` is called whenever a job is queued and none of the team's threads is free to take it.
    pub(in crate::runtime) fn open(add_thread: impl Fn(Arc<Team>) + Send + Sync + 'static) -> TeamLease {
        TeamLease(Arc::new_cyclic(|this: &std::sync::Weak<Team>| {
            let this = this.clone();
            let sleepers = Sleepers::with_reserve(move || this.upgrade().map_or((), &add_thread));
            let queues = Arc::new(SharedQueues::new([], sleepers));
            Team { queues, leases: AtomicUsize::new(1), is_closed: WaitQueue::new(false) }
        }))
    }

    /// `None` once the last lease has gone.
    pub(in crate::runtime) fn lease(self: &Arc<Self>) -> Option<TeamLease> {
        self.leases.fetch_update(AcqRel, Acquire, |count| (count > 0).then_some(count + 1)).ok()?;
        Some(TeamLease(Arc::clone(self)))
    }

    pub(in crate::runtime) fn close(&self) {
        let mut is_closed = self.is_closed.lock();
        *is_closed = true;
        is_closed.notify_all();
    }

    pub(in crate::runtime) fn is_closed(&self) -> bool {
        *self.is_closed.lock()
    }

    /// False if `timeout` passes first.
    pub(in crate::runtime) fn wait_until_closed(&self, timeout: Duration) -> bool {
        let wait = Wait::uncancellable(Reason::Shutdown).timeout(timeout);
        let is_closed = self.is_closed.lock();
        *is_closed || is_closed.wait(&wait)
    }
}

impl Deref for TeamLease {
    type Target = Arc<Team>;

    fn deref(&self) -> &Arc<Team> {
        &self.0
    }
}

impl Drop for TeamLease {
    fn drop(&mut self) {
        if self.0.leases.fetch_sub(1, AcqRel) == 1 {
            self.0.close();
        }
    }
}
