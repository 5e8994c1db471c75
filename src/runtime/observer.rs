//! Telling an observer of each turn in the life of a task.

use std::cell::Cell;
use std::sync::Arc;

use crate::context::{self, TaskPtr, strand};
use crate::runtime::queues::without_fork_list;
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

/// Whose life it is.
#[derive(Clone, Copy)]
pub(crate) enum Observed<'a> {
    Task(TaskPtr<'a>),
    /// A side of a `join` that runs apart from the other side, and the task that it is part of.
    JoinSide(Option<TaskPtr<'a>>),
}

/// Also takes the index of the worker.
type Callback = dyn Fn(Observed<'_>, Option<usize>, Moment) + Send + Sync;

#[derive(Clone)]
pub(crate) struct Observer(Arc<Callback>);

impl Observer {
    pub(crate) fn new(callback: impl Fn(Observed<'_>, Option<usize>, Moment) + Send + Sync + 'static) -> Observer {
        Observer(Arc::new(callback))
    }

    /// The callback is user code in the midst of a switch, so it is allowed neither to switch nor to unwind.
    #[cold]
    pub(crate) fn tell(&self, observed: Observed<'_>, worker: Option<usize>, moment: Moment) {
        thread_local!(static IS_OBSERVING: Cell<bool> = const { Cell::new(false) });
        // An observer that spawns would otherwise call itself without end, or wait for its own lock.
        if !IS_OBSERVING.replace(true) {
            context::isolate(|| without_fork_list(|| strand::call_back(|| self.0(observed, worker, moment))));
            IS_OBSERVING.set(false);
        }
    }
}
