//! What every started task was doing at one moment.

use crate::base::Id;
use crate::runtime::{Activity, ParkedWait, Role, Runtime};
use crate::task::inspect::{self, TaskFacts};
use crate::wait::Reason;

/// A task, or a side of a `join` that runs apart from its task.
#[derive(Clone)]
pub(super) struct Entry {
    /// What a lock that it holds knows it by.
    pub(super) record: Id,
    /// `None` for the side of a `join` that was made outside any task.
    pub(super) task: Option<TaskFacts>,
    /// The subject of the `join`'s wait, if this is a side of one.
    pub(super) join: Option<Id>,
    /// A worker's index, or more for any other thread.
    pub(super) thread: usize,
    pub(super) role: Role,
    /// `None` if it is running.
    wait: Option<ParkedWait>,
}

impl Entry {
    pub(super) fn wait(&self) -> Option<&ParkedWait> {
        self.wait.as_ref()
    }

    /// The subjects under which others can be waiting for this, but for its locks.
    pub(super) fn awaited_as(&self) -> impl Iterator<Item = Id> {
        let task = self.task.as_ref().filter(|_| self.join.is_none());
        [self.join, task.map(|task| task.subject), task.and_then(|task| Some(task.scope?.0))].into_iter().flatten()
    }
}

/// A task that runs another in place is shown as waiting for it.
fn wait_for(child: TaskFacts) -> ParkedWait {
    let ((subject, site), reason) = match child.scope {
        Some(scope) => (scope, Reason::Scope),
        None => ((child.subject, child.spawned_at), Reason::JoinHandle),
    };
    ParkedWait { reason, site, deadline: None, is_over: false, subject: Some(subject) }
}

/// `None` if the system would not allow a look.
pub(super) fn take(runtime: &Runtime) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    let is_whole = runtime.workers.visit_tasks(|(thread, role), record, activity| {
        let wait = match activity {
            Activity::Running => None,
            Activity::Parked(wait) => Some(wait),
            Activity::RunningInPlace(child) => inspect::facts(child).map(wait_for),
        };
        entries.push(Entry { record: record.id, task: inspect::facts(record), join: record.join, thread, role, wait });
    });
    is_whole.then_some(entries)
}
