//! What the diagnostics may know of tasks.
//!
//! A record shows that its task is running and cannot finish for now. That is no licence to take a counted reference to
//! it from another thread, since its runner may count on having the only one.

use std::sync::Arc;

use super::header::Header;
use super::{Task, TaskId};
use crate::base::Id;
use crate::runtime::{Moment, Observer, TaskRecord};
use crate::wait::Site;

#[derive(Clone)]
pub(crate) struct TaskFacts {
    /// What a wait for this task has as its subject.
    pub(crate) subject: Id,
    pub(crate) id: TaskId,
    pub(crate) name: Option<Arc<str>>,
    pub(crate) spawned_at: Site,
    pub(crate) is_main: bool,
    /// The subject of its scope's wait, and where that scope is.
    pub(crate) scope: Option<(Id, Site)>,
}

pub(crate) fn facts(record: &TaskRecord<'_>) -> Option<TaskFacts> {
    let header = Header::of(record.task?);
    // SAFETY: a task that has a record has not finished, so its scope is still open.
    let scope = unsafe { header.group() };
    Some(TaskFacts {
        subject: Id::of(header),
        id: header.id(),
        name: header.cold.get().name.clone(),
        spawned_at: header.site,
        is_main: header.state.is_main(),
        scope: scope.map(|scope| (scope.latch_id(), scope.site)),
    })
}

/// Cancels the record's task if that is a main task.
pub(crate) fn cancel_if_main(record: &TaskRecord<'_>) {
    if let Some(main) = record.task.map(Header::of).filter(|task| task.state.is_main()) {
        main.cancel();
    }
}

/// An observer that passes `tell` the task, and whether the moment is only that of a side of one of its `join`s.
pub(crate) fn observer(tell: impl Fn(Option<&Task>, bool, Option<usize>, Moment) + Send + Sync + 'static) -> Observer {
    Observer(Arc::new(move |task, is_side, worker, moment| {
        // SAFETY: an observer is called by the task's runner, by its spawner before it is queued, or by a side of a
        // `join` that the runner is waiting for.
        let task = task.map(|task| unsafe { Task::retain(task) });
        tell(task.as_ref(), is_side, worker, moment);
    }))
}
