//! What every started task was doing at one moment, and which of them wait for each other.

use std::collections::HashMap;

use crate::base::Id;
use crate::runtime::{Activity, ParkedWait, Role, Runtime};
use crate::task::{self, TaskFacts};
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
            Activity::RunningInPlace(child) => task::facts(child).map(wait_for),
        };
        entries.push(Entry { record: record.id, task: task::facts(record), join: record.join, thread, role, wait });
    });
    is_whole.then_some(entries)
}

/// What a wait is for: whether it is for a lock, and the record of the lock's holder or else the awaited work.
fn subject_of(entry: &Entry) -> Option<(bool, Id)> {
    let wait = entry.wait().filter(|wait| !wait.is_over)?;
    Some((wait.reason.is_lock(), wait.subject?))
}

/// The entries that each subject of a wait stands for.
pub(super) struct Subjects(HashMap<(bool, Id), Vec<usize>>);

impl Subjects {
    /// Knows only the subjects that somebody is waiting for, which keeps it small beside a million entries.
    pub(super) fn of(entries: &[Entry]) -> Subjects {
        let mut awaited: HashMap<_, _> = entries.iter().filter_map(subject_of).map(|it| (it, Vec::new())).collect();
        for (index, entry) in entries.iter().enumerate() {
            // Others may wait for a lock that the entry holds, for it as the side of a `join` or as a task, or for
            // its scope.
            let task = entry.task.as_ref().filter(|_| entry.join.is_none());
            let work = [entry.join, task.map(|task| task.subject), task.and_then(|task| Some(task.scope?.0))];
            for subject in work.into_iter().flatten().map(|work| (false, work)).chain([(true, entry.record)]) {
                if let Some(all) = awaited.get_mut(&subject) {
                    all.push(index);
                }
            }
        }
        Subjects(awaited)
    }

    /// The entries that `entry` is waiting for.
    pub(super) fn blocking(&self, entry: &Entry) -> &[usize] {
        subject_of(entry).and_then(|subject| self.0.get(&subject)).map_or(&[], Vec::as_slice)
    }

    /// Cycles of waits that have no deadline. No two share an entry, and each is in the order of its waits.
    pub(super) fn cycles(&self, entries: &[Entry]) -> Vec<Vec<usize>> {
        let edges = |index: usize| {
            let is_endless = entries[index].wait().is_some_and(|wait| wait.deadline.is_none());
            if is_endless { self.blocking(&entries[index]) } else { &[] }.iter()
        };
        // Where on the path each entry was put when the search reached it. It has left if another is there by now.
        let (mut depths, mut cycles, mut path) = (vec![None; entries.len()], Vec::new(), Vec::new());
        for start in 0..entries.len() {
            let mut next = Some(start);
            loop {
                match next.map(|index| (index, depths[index])) {
                    Some((index, None)) => {
                        depths[index] = Some(path.len());
                        path.push((index, edges(index)));
                    }
                    Some((index, Some(depth))) if path.get(depth).is_some_and(|step| step.0 == index) => {
                        cycles.push(path.drain(depth..).map(|(index, _)| index).collect());
                    }
                    Some(_) => {}
                    None => _ = path.pop(),
                }
                let Some((_, rest)) = path.last_mut() else { break };
                next = rest.next().copied();
            }
        }
        cycles
    }
}
