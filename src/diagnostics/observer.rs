//! Following the life of every task.

use std::panic::Location;
use std::sync::Arc;

use crate::runtime::{self, Moment};
use crate::task::{self, Task};

/// Is told of each turn in the life of each task, on the thread where it happens.
///
/// A task is spawned, starts, parks and resumes any number of times, and finishes; one that is cancelled while queued
/// starts and finishes at once. On one thread the runs never overlap, since a task that runs its child in place parks
/// for that time. Main tasks and the closures of `join` are not reported.
///
/// The calls come in the midst of scheduling, so keep them short. They run as if under
/// [`isolate`](crate::task::isolate) and [`shield`](crate::task::shield), and a panic goes no further than the hook.
/// A wait in a call holds the thread, so a call must not wait for a task, drop the scheduler, or take a lock that tasks
/// hold. Calls never nest: what happens on a thread during one, such as a spawn that it makes, is not reported.
///
/// ```
/// use std::sync::Arc;
/// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
/// use marline::diagnostics::{Observer, TaskEvent};
///
/// #[derive(Default)]
/// struct Finished(AtomicUsize);
///
/// impl Observer for Finished {
///     fn on_finish(&self, _: &TaskEvent<'_>) {
///         self.0.fetch_add(1, Relaxed);
///     }
/// }
///
/// let finished = Arc::new(Finished::default());
/// marline::Scheduler::builder().observer(finished.clone()).build()?.spawn(|| ()).join()?;
/// assert_eq!(finished.0.load(Relaxed), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[allow(unused_variables)]
pub trait Observer: Send + Sync {
    /// The task is about to be queued.
    fn on_spawn(&self, event: &TaskEvent<'_>) {}

    /// Its closure is about to be called.
    fn on_start(&self, event: &TaskEvent<'_>) {}

    /// It is about to give up its thread.
    fn on_park(&self, event: &TaskEvent<'_>) {}

    /// It has its thread again.
    fn on_resume(&self, event: &TaskEvent<'_>) {}

    /// It has ended, and is about to show as finished.
    fn on_finish(&self, event: &TaskEvent<'_>) {}

    /// For `ChromeTrace` alone: no other crate can name the argument's type.
    #[doc(hidden)]
    fn on_unreported_turn(&self, turn: &UnreportedTurn<'_>) {}
}

/// A turn in the life of a main task, or of a side of a `join` that runs apart from the other.
#[allow(missing_debug_implementations, reason = "it is not exported")]
#[cfg_attr(not(feature = "chrome-trace"), allow(dead_code))]
pub struct UnreportedTurn<'a> {
    pub(super) task: Option<&'a Task>,
    pub(super) is_side: bool,
    pub(super) moment: Moment,
}

/// What an [`Observer`] is told.
#[derive(Debug)]
pub struct TaskEvent<'a> {
    task: &'a Task,
    worker: Option<usize>,
    waits_at: Option<&'static Location<'static>>,
}

impl TaskEvent<'_> {
    /// The task that it happened to.
    pub fn task(&self) -> &Task {
        self.task
    }

    /// The index of the worker that it happened on, or `None` on any other thread.
    pub fn worker(&self) -> Option<usize> {
        self.worker
    }

    /// Where the task was spawned.
    pub fn spawned_at(&self) -> &'static Location<'static> {
        self.task.spawned_at()
    }

    /// In [`Observer::on_park`], the line of the wait, unless the task is about to run a child in place.
    pub fn waits_at(&self) -> Option<&'static Location<'static>> {
        self.waits_at
    }
}

pub(crate) fn adapt(observer: Arc<dyn Observer>) -> runtime::Observer {
    task::observer(move |task, is_side, worker, moment| {
        let Some(task) = task.filter(|task| !is_side && !task.is_main()) else {
            return observer.on_unreported_turn(&UnreportedTurn { task, is_side, moment });
        };
        let event = TaskEvent { task, worker, waits_at: None };
        match moment {
            Moment::Spawn => observer.on_spawn(&event),
            Moment::Start => observer.on_start(&event),
            Moment::Park(waits_at) => observer.on_park(&TaskEvent { waits_at, ..event }),
            Moment::Resume => observer.on_resume(&event),
            Moment::Finish => observer.on_finish(&event),
        }
    })
}
