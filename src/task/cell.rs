//! A task's memory, and the little of its handling that depends on its types.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::header::{Header, SpawnOptions};
use super::run::{self, CellOps};
use super::{JoinError, JoinHandle, Place, Task, state::TaskState};
use crate::runtime::{self, Handle, Job, JobOps, Runtime, TaskGroup, chunks};

/// A task with its closure, or with its result.
#[repr(C)]
pub(super) struct Holding<X> {
    header: Header,
    contents: X,
}

impl<X> Holding<X> {
    pub(super) fn contents(this: NonNull<Header>) -> *mut X {
        this.as_ptr().wrapping_byte_add(std::mem::offset_of!(Self, contents)).cast()
    }
}

/// A task that has finished, as its join handle knows it.
pub(super) type Finished<T> = Holding<Result<T, JoinError>>;

/// The result takes the place of the closure.
#[repr(C)]
union TaskCell<F, T> {
    unstarted: ManuallyDrop<Holding<F>>,
    finished: ManuallyDrop<Finished<T>>,
}

impl<F: FnOnce() -> T, T> TaskCell<F, T> {
    // SAFETY: each function is given the header of such a cell, in the state that `CellOps` asks for.
    const OPS: CellOps = unsafe {
        CellOps {
            call: |cell| {
                let value = Holding::<F>::contents(cell).read()();
                Finished::<T>::contents(cell).write(Ok(value));
            },
            drop_closure: |cell| Holding::<F>::contents(cell).drop_in_place(),
            store_error: |cell, error| Finished::<T>::contents(cell).write(Err(error)),
            take_error: |cell| Finished::<T>::contents(cell).read().err(),
            value_needs_drop: std::mem::needs_drop::<T>(),
        }
    };

    // SAFETY: the job is the start of such a cell, and the caller is a worker that gives up an entry for it.
    const JOB_OPS: JobOps = run::job_ops(|job| unsafe { run::run(job.cast(), &Self::OPS) });
}

/// Starts a task that belongs to no scope. `place` must exist in `runtime`.
#[inline(always)]
pub(crate) fn spawn_detached<F, T>(runtime: &Runtime, place: Place, options: SpawnOptions, f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    // SAFETY: the bounds let the task run anywhere and at any time.
    unsafe { spawn(runtime, None, place, options, f) }
}

/// # Safety
/// `F` and `T` may be used on the threads that `place` leads to. With a `group`, they are valid until its owner has
/// waited for it, which it will; with none, they are valid for ever.
#[inline(always)]
pub(super) unsafe fn spawn<F: FnOnce() -> T, T>(
    runtime: &Runtime,
    group: Option<&TaskGroup<'_>>,
    place: Place,
    options: SpawnOptions,
    f: F,
) -> JoinHandle<T> {
    let job = Job { ops: &TaskCell::<F, T>::JOB_OPS, group: group.map(TaskGroup::as_ptr) };
    let (cell, offset) = chunks::allocate::<TaskCell<F, T>>();

    let header = Header::new(job, TaskState::new(options.priority, offset, runtime.generation as u8), options);
    // SAFETY: the memory is new, and has room for either form of the cell. The task is made with one reference for its
    // runner and one for its handle.
    unsafe {
        cell.cast().write(Holding { header, contents: f });
        run::submit(Task::borrow(cell.cast()), &TaskCell::<F, T>::OPS, runtime, place);
        JoinHandle::new(Task::borrow(cell.cast()))
    }
}

/// A task that is set up in one place, and started later from another. It has the scheduler, priority, variables and
/// line of the code that made it.
pub(crate) struct PreparedTask {
    scheduler: Handle,
    options: SpawnOptions,
}

impl PreparedTask {
    #[track_caller]
    pub(crate) fn new() -> PreparedTask {
        PreparedTask { scheduler: runtime::with_current(Runtime::handle), options: SpawnOptions::inherited() }
    }

    /// Spawns `run(state)`, or gives `state` back if the scheduler has shut down.
    pub(crate) fn start<S: Send + 'static>(self, state: S, run: fn(S)) -> Result<(), S> {
        let runtime = &*self.scheduler.0;
        let Some(_open) = runtime.tasks.keep_open() else { return Err(state) };
        spawn_detached(runtime, Place::Any, self.options, move || run(state));
        Ok(())
    }
}
