//! The task that a thread's own stack becomes when it enters a scheduler, and telling that from the other callers,
//! which may not wait for all of the scheduler's tasks.

use std::ops::ControlFlow::{Break, Continue};

use super::header::{Header, SpawnOptions};
use super::state::TaskState;
use crate::base::Id;
use crate::context::unwind::{self, Payload};
use crate::context::{self, Env, Region, TaskPtr};
use crate::runtime::{Job, JobOps, Runtime, Worker, chunks};
use crate::wait::Site;

/// Runs `f` as a main task that was made at `site`. It keeps the variables and the cancellation of its caller.
pub(crate) fn run(guest: &Worker, site: Site, f: &mut dyn FnMut()) -> Result<(), Payload> {
    let job = Job { ops: &const { JobOps::new(|_| unreachable!("a main task is never queued")) }, group: None };
    let options = SpawnOptions { site, vars: Default::default(), ..SpawnOptions::inherited() };
    let (task, offset) = chunks::allocate::<Header>();
    // SAFETY: the memory is new. This is the task's runner, whose reference and region last until `Header::finish`, and
    // it has neither a result nor variables of its own. The body catches all that `f` throws, and has its caller's hooks.
    context::with_current(|caller| unsafe {
        task.write(Header::new(job, TaskState::new_main(offset), options));
        let Env { vars, hooks, interruptible, .. } = *caller.env();
        let env = Env { task: Some(TaskPtr::new(task)), vars, hooks, interruptible, ..Env::EMPTY };
        let body = |root: &Region| {
            task.as_ref().start(root);
            unwind::catch(f)
        };
        guest.run_strand(caller, (env, None), body, |_, result| {
            Header::finish(task, false);
            result
        })
    })
}

/// What the running code is to a scheduler, in the order of how closely it is bound to that scheduler.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CallerKind {
    Outsider,
    /// One of its main tasks, outside any `join`.
    MainTask,
    /// Other work that must end before its threads can, such as a side of a `join` or a thread hook.
    OtherWork,
    /// One of its ordinary tasks, or work that one is waiting for.
    Task,
}

pub(crate) fn caller_kind(runtime: &Runtime) -> CallerKind {
    context::with_current(|caller| {
        let (mut kind, strand) = (CallerKind::Outsider, Id::of(caller.strand_root()));
        caller.walk_up(|region| {
            if Runtime::of(region).is_some_and(|it| std::ptr::eq(it, runtime)) {
                kind = kind.max(match region.env().task.map(Header::of) {
                    Some(task) if !task.state.is_main() => CallerKind::Task,
                    Some(main) if main.region_id() == Some(strand) => CallerKind::MainTask,
                    _ => CallerKind::OtherWork,
                });
            }
            if kind == CallerKind::Task { Break(()) } else { Continue(()) }
        });
        kind
    })
}
