//! Tasks with a name, a stack size, a priority or a place.

use std::sync::{Arc, OnceLock};

use super::header::{ColdFields, Header, SpawnOptions};
use super::{JoinHandle, Priority, Scope, ScopedJoinHandle, cell};
use crate::fiber::StackSize;
use crate::runtime::{self, Handle, Runtime, Worker};

/// The thread that a task runs on.
///
/// ```
/// use marline::task::{Builder, Place};
///
/// let scheduler = marline::Scheduler::builder().workers(2).build()?;
/// let thread = Builder::new().place(Place::Worker(1)).spawn_on(&scheduler, std::thread::current);
/// assert_eq!(thread.join().unwrap().name(), Some("marline-1"));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Place {
    /// The scheduler chooses. The task usually starts on its spawner's worker or on an idle one. If tasks with the same
    /// closure tend to wait, it may be left for a worker that has fewer such tasks.
    #[default]
    Any,
    /// The thread of the task that spawns it.
    Here,
    /// The worker with this index.
    Worker(usize),
    /// The earliest of the threads that are in [`enter`](Handle::enter). The task stays queued until there is one.
    Main,
    /// A new thread, which the system balances and preempts like any other. Choose it for a task that computes or
    /// blocks for most of a long life, or that calls code which needs a real thread.
    ///
    /// The task runs on that thread's own stack, and the thread has the task's name. In all else it is a task. Its
    /// children go to the workers, except those placed `Here`, which run while it waits. If there are no workers, a
    /// pooled thread stands in while it joins a child, or another thread joins it. A `Low` one gets the low priority of
    /// a [background worker](crate::scheduler::Builder::background_workers). Thread hooks do not run on the thread, and
    /// no affinity confines it. Under [`simulate`](crate::scheduler::Builder::simulate) this is `Any`.
    ///
    /// A scheduler has at most 4,096 such threads at a time. Past that, or if the system refuses one, the task fails
    /// as if it had panicked, with a message that says why.
    ///
    /// ```
    /// use marline::task::{Builder, Place};
    ///
    /// let mut samples = vec![0.5f32; 1024];
    /// marline::scope(|s| {
    ///     Builder::new().name("mixer").place(Place::Dedicated).spawn_scoped(s, || {
    ///         assert_eq!(std::thread::current().name(), Some("mixer"));
    ///         samples.iter_mut().for_each(|sample| *sample *= 2.0);
    ///     });
    /// });
    /// assert_eq!(samples[0], 1.0);
    /// ```
    Dedicated,
}

impl Place {
    #[track_caller]
    fn check(self, runtime: &Runtime) -> Place {
        match self.try_check(runtime) {
            Ok(()) => self,
            Err(reason) => panic!("{reason}"),
        }
    }

    /// Says why the running code cannot spawn a task on `runtime` with this place, if it cannot.
    #[inline]
    pub(crate) fn try_check(self, runtime: &Runtime) -> Result<(), String> {
        let workers = runtime.workers.len();
        match self {
            Place::Worker(index) if index >= workers => {
                Err(format!("Place::Worker({index}) is out of range: the scheduler has {workers} workers"))
            }
            Place::Here if !is_in_task_of(runtime) => {
                Err("Place::Here was used outside a task of that scheduler".into())
            }
            _ => Ok(()),
        }
    }
}

fn is_in_task_of(runtime: &Runtime) -> bool {
    Worker::with_current(|worker| worker.is_some_and(|worker| worker.serves(runtime)))
        && Header::with_current(|task| task.is_some())
}

/// Sets up a task before it is spawned.
///
/// ```
/// use marline::task::{Builder, Priority};
///
/// let parser = Builder::new().name("parser").stack_size(16 << 20).priority(Priority::High).spawn(|| 1);
/// assert_eq!(parser.join().unwrap(), 1);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    name: Option<Arc<str>>,
    stack_size: Option<StackSize>,
    priority: Option<Priority>,
    pub(crate) place: Place,
    hides_vars: bool,
}

impl Builder {
    /// The settings of a plain `spawn`.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// The name that shows in [`Task::name`](super::Task::name), in dumps and traces, and in the report of a stack
    /// overflow.
    pub fn name(self, name: impl Into<String>) -> Builder {
        Builder { name: Some(name.into().into()), ..self }
    }

    /// How much stack the task may use, in place of the scheduler's size. It is raised to 64 KiB. If the system has
    /// no such stack to give when the task starts, the task panics.
    ///
    /// # Panics
    /// If `bytes` is more than 1 GiB.
    #[track_caller]
    pub fn stack_size(self, bytes: usize) -> Builder {
        Builder { stack_size: Some(StackSize::or_panic(bytes)), ..self }
    }

    /// How urgent the task is: see [`Priority`]. The default is the priority of the task that spawns this one.
    pub fn priority(self, priority: Priority) -> Builder {
        Builder { priority: Some(priority), ..self }
    }

    /// The thread to run on. Spawning panics if there is no such worker, or for `Here` outside a task.
    pub fn place(self, place: Place) -> Builder {
        Builder { place, ..self }
    }

    /// Whether the task sees the [`task_var!`](crate::task_var)s bound where it is spawned. The default is yes.
    pub fn inherit_vars(self, yes: bool) -> Builder {
        Builder { hides_vars: !yes, ..self }
    }

    /// As [`spawn`](crate::spawn).
    #[track_caller]
    pub fn spawn<F, T>(self, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // A closure cannot pass on the caller's line, so the checks that may panic are made outside it.
        if self.place != Place::Any {
            return self.spawn_on(&runtime::with_current(Runtime::handle), f);
        }
        let options = self.apply_to(SpawnOptions::inherited());
        runtime::with_current(|runtime| cell::spawn_detached(runtime, Place::Any, options, f))
    }

    /// As [`Handle::spawn`].
    #[track_caller]
    pub fn spawn_on<F, T>(self, scheduler: &Handle, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let runtime = scheduler.runtime();
        cell::spawn_detached(runtime, self.place.check(runtime), self.apply_to(SpawnOptions::inherited()), f)
    }

    /// As [`Scope::spawn`].
    #[track_caller]
    pub fn spawn_scoped<'scope, F, T>(self, scope: &'scope Scope<'scope, '_>, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        scope.spawn_at(self.place.check(scope.runtime), self.apply_to(SpawnOptions::inherited()), f)
    }

    /// As [`Builder::spawn_scoped`], but the task inherits from `parent`, and has `name` unless it was given one.
    pub(crate) fn spawn_for<'scope>(
        &self,
        parent: &SpawnOptions,
        scope: &'scope Scope<'scope, '_>,
        name: &'scope String,
        f: impl FnOnce() + Send + 'scope,
    ) {
        // SAFETY: the name outlasts the scope.
        let mut inherited = unsafe { SpawnOptions::named(name, scope.group.site) };
        (inherited.priority, inherited.vars) = (parent.priority, parent.vars.share());
        scope.spawn_at(self.place.check(scope.runtime), self.clone().apply_to(inherited), f);
    }

    pub(crate) fn has_place_or_priority(&self) -> bool {
        self.place != Place::Any || self.priority.is_some()
    }

    /// Puts what has been set here in place of what the task would inherit.
    fn apply_to(self, mut options: SpawnOptions) -> SpawnOptions {
        if self.name.is_some() || self.stack_size.is_some() {
            let name = self.name.map(OnceLock::from).unwrap_or_default();
            _ = options.cold.set(Box::new(ColdFields { name, stack_size: self.stack_size, ..ColdFields::default() }));
        }
        options.priority = self.priority.unwrap_or(options.priority);
        options.vars = if self.hides_vars { Default::default() } else { options.vars };
        options
    }
}

/// Starts a task on the calling task's thread, so neither the closure nor its result need be `Send`. Never waits.
///
/// ```
/// use std::rc::Rc;
///
/// let outer = marline::spawn(|| {
///     let shared = Rc::new(21);
///     *marline::task::spawn_local(move || Rc::new(*shared * 2)).join().unwrap()
/// });
/// assert_eq!(outer.join().unwrap(), 42);
/// ```
///
/// # Panics
/// Outside a task.
#[track_caller]
pub fn spawn_local<T: 'static>(f: impl FnOnce() -> T + 'static) -> JoinHandle<T> {
    let is_in_task = runtime::with_started(|runtime| runtime.is_some_and(is_in_task_of));
    assert!(is_in_task, "`spawn_local` was called outside a task");
    let options = SpawnOptions::inherited();
    // SAFETY: the closure is run or dropped on this thread, and so is the result unless its type lets the handle go.
    runtime::with_current(|runtime| unsafe { cell::spawn(runtime, None, Place::Here, options, f) })
}
