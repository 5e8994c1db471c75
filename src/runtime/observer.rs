//! Telling an observer of each turn in the life of a task.

use std::cell::Cell;
use std::sync::Arc;

use crate::context::{self, TaskPtr, strand};
use crate::wait::Site;

/// A turn in the life of a task.
#[derive(Clone, Copy)]
pub(crate) enum Moment {
    Spawn,
    Start,
    /// With the line of the wait. With none, the task is about to run another in place.
    Park(Option<Site>),
    Resume,
    Finish,
}

/// Takes the task, whether the moment is only that of a side of one of its `join`s, and the index of the worker. Such a
/// side may be in no task.
type Callback = dyn Fn(Option<TaskPtr<'_>>, bool, Option<usize>, Moment) + Send + Sync;

#[derive(Clone)]
pub(crate) struct Observer(pub(crate) Arc<Callback>);

impl Observer {
    /// The callback is user code in the midst of a switch, so it is allowed neither to switch nor to unwind.
    ///
    /// # Safety
    /// The caller is the task's runner, its spawner before it is queued, or a side of a `join` that the runner waits
    /// for. The callback takes a reference to the task, and a runner may count on nobody else doing so.
    #[cold]
    pub(crate) unsafe fn tell(&self, task: Option<TaskPtr<'_>>, is_side: bool, worker: Option<usize>, moment: Moment) {
        thread_local!(static IS_OBSERVING: Cell<bool> = const { Cell::new(false) });
        // An observer that spawns would otherwise call itself without end, or wait for its own lock.
        if !IS_OBSERVING.replace(true) {
            context::isolate(|| strand::call_back(|| self.0(task, is_side, worker, moment)));
            IS_OBSERVING.set(false);
        }
    }
}
