//! A task's memory, and the little of its handling that depends on its types.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::header::{Header, SpawnOptions};
use super::run::{self, CellOps};
use super::{JoinError, JoinHandle, Place, Task, queued, state::TaskState};
use crate::runtime::{Job, JobOps, Runtime, TaskGroup, chunks};

/// A task that has finished, as its join handle knows it.
#[repr(C)]
pub(super) struct Finished<T> {
    header: Header,
    result: Result<T, JoinError>,
}

#[repr(C)]
struct Unstarted<F> {
    header: Header,
    closure: F,
}

/// The result takes the place of the closure.
#[repr(C)]
union TaskCell<F, T> {
    unstarted: ManuallyDrop<Unstarted<F>>,
    finished: ManuallyDrop<Finished<T>>,
}

impl<F: FnOnce() -> T, T> TaskCell<F, T> {
    // SAFETY: each function is given the header of such a cell, in the state that `CellOps` asks for.
    const OPS: CellOps = unsafe {
        CellOps {
            call: |cell| {
                let value = Self::closure(cell).read()();
                Finished::<T>::result(cell).write(Ok(value));
            },
            drop_closure: |cell| Self::closure(cell).drop_in_place(),
            store_error: |cell, error| Finished::<T>::result(cell).write(Err(error)),
            take_error: |cell| Finished::<T>::result(cell).read().err(),
            value_needs_drop: std::mem::needs_drop::<T>(),
        }
    };

    // SAFETY: the job is the start of such a cell, and the caller is a worker that gives up an entry for it.
    const JOB_OPS: JobOps = queued::job_ops(|job| unsafe { run::run(job.cast(), &Self::OPS) });

    fn closure(this: NonNull<Header>) -> *mut F {
        this.as_ptr().wrapping_byte_add(std::mem::offset_of!(Unstarted<F>, closure)).cast()
    }
}

impl<T> Finished<T> {
    pub(super) fn result(this: NonNull<Header>) -> *mut Result<T, JoinError> {
        this.as_ptr().wrapping_byte_add(std::mem::offset_of!(Self, result)).cast()
    }
}

/// Starts a task that belongs to no scope. `place` must exist in `runtime`.
#[inline(always)]
pub(super) fn spawn_detached<F, T>(runtime: &Runtime, place: Place, options: SpawnOptions, f: F) -> JoinHandle<T>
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
        cell.cast().write(Unstarted { header, closure: f });
        run::submit(cell.cast(), &TaskCell::<F, T>::OPS, runtime, place);
        JoinHandle::new(Task::borrow(cell.cast()))
    }
}
