//! The task that a thread's own stack becomes when it enters a scheduler.

use super::header::{Header, SpawnOptions};
use super::state::TaskState;
use crate::context::unwind::{self, Payload};
use crate::context::{self, Env, Region, TaskPtr};
use crate::runtime::{Job, JobOps, Worker, chunks};
use crate::wait::Site;

/// Runs `f` as a main task that was made at `site`. It keeps the variables and the cancellation of its caller.
pub(crate) fn run(guest: &Worker, site: Site, f: &mut dyn FnMut()) -> Result<(), Payload> {
    let job = Job { ops: &const { JobOps::new(|_| unreachable!("a main task is never queued")) }, group: None };
    let options = SpawnOptions { site, vars: Default::default(), ..SpawnOptions::inherited() };
    let (task, offset) = chunks::allocate::<Header>();
    // SAFETY: the memory is new. This is the task's runner, whose reference lasts until `Header::finish`.
    let task_ptr = unsafe {
        task.write(Header::new(job, TaskState::new_main(offset), options));
        TaskPtr::new(task)
    };
    let body = |root: &Region| {
        // SAFETY: the region lasts until `finish` has returned.
        unsafe { task.as_ref().start(root) };
        unwind::catch(f)
    };
    let finish = |_: &Region, result| {
        // SAFETY: this is the runner, and the task has neither a result nor variables of its own.
        unsafe { Header::finish(task, false) };
        result
    };
    context::with_current(|caller| {
        let Env { vars, hooks, interruptible, .. } = *caller.env();
        guest.run_strand(
            caller,
            (Env { task: Some(task_ptr), vars, hooks, interruptible, ..Env::EMPTY }, None),
            body,
            finish,
        )
    })
}
