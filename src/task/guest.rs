//! Threads of the user's among a scheduler's own. One that enters runs a main task on its own stack. One that waits for
//! tasks that no worker would start, because there is none or they are placed on a main thread, has a thread stand by.

use std::ops::ControlFlow::{Break, Continue};

use super::header::{Header, SpawnOptions};
use super::{Place, Task, run::home_of, state::TaskState};
use crate::base::Id;
use crate::context::unwind::{self, Payload};
use crate::context::{self, Env, Region, TaskPtr, cancel, strand};
use crate::runtime::{GuestKind, Handle, Job, JobOps, Purpose, Runtime, Worker, chunks, process};
use crate::wait::{Reason, Site, Wait};

/// Runs `f` as a main task that was made at `site`. It keeps the variables and the cancellation of its caller.
pub(crate) fn run_main_task(guest: &Worker, site: Site, f: &mut dyn FnMut()) -> Result<(), Payload> {
    let job = Job { ops: &const { JobOps::new(|_| unreachable!("a main task is never queued")) }, group: None };
    let mut options = SpawnOptions::inherited();
    (options.site, options.vars) = (site, Default::default());
    let (task, offset) = chunks::allocate::<Header>();
    // SAFETY: the memory is new. This is the task's runner, whose reference and region last until `Header::finish`, and
    // it has neither a result nor variables of its own. The body catches all that `f` throws, and has its caller's
    // hooks.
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

/// Calls `f`, which makes this `wait` for `tasks`. If one is queued on a scheduler that has no workers, some thread
/// runs the tasks of that scheduler meanwhile.
#[inline]
#[track_caller]
pub(super) fn for_tasks(tasks: &[Task], wait: &Wait<'_>, f: &(dyn Fn() + Sync)) {
    let stranded = stranded(tasks);
    // A task that starts on this thread keeps it until the task ends, which may be long after the wait. Only a
    // simulation takes that risk, since it has to stay on one thread, and reports the deadlock. It must have all
    // the tasks, or it would mistake the wait for another scheduler's for a deadlock.
    if let [(Handle(runtime), queued)] = &stranded[..]
        && runtime.is_simulated()
        && !runtime.admits_no_guest()
        && tasks.iter().filter(|task| !task.is_finished()).count() == queued.len()
        && wait.deadline.is_none()
        && !context::with_current(Region::is_cancellable)
        && !context::is_isolated()
        && Worker::with_current(|worker| worker.is_none())
    {
        return standing_by(runtime, f);
    }
    stranded.into_iter().for_each(start_standby_thread);
    f();
}

/// Those of `tasks` that no thread may ever start, or that may need others which none will, by their scheduler.
pub(super) fn stranded(tasks: &[Task]) -> Vec<(Handle, Vec<Task>)> {
    let homes = |runtime: &Runtime| [Place::Any, Place::Main].map(|place| Some(home_of(place, runtime, None)));
    let own = Worker::if_current(|worker| homes(&worker.runtime)).unwrap_or_default();
    let apart = |task: &Task| task.header().cold.get()?.runs_apart_in.get().copied().filter(|_| !task.is_finished());
    let home = |task: &Task| task.header().home().or_else(|| apart(task));
    let foreign = tasks.iter().filter(|task| home(task).is_some_and(|home| !own.contains(&Some(home))));
    let queued_on = |scheduler: Handle| {
        let queued: Vec<_> = foreign.clone().filter(|it| homes(&scheduler.0).contains(&home(it))).cloned().collect();
        (!queued.is_empty()).then_some((scheduler, queued))
    };
    // The list has a lock, which a wait for a task of the caller's own scheduler must not take.
    foreign.clone().next().map_or_else(Vec::new, |_| process::workerless().filter_map(queued_on).collect())
}

/// Has a pooled thread run the scheduler's tasks until these have finished.
pub(super) fn start_standby_thread((scheduler, tasks): (Handle, Vec<Task>)) {
    // Under the task's lock, since a simulation that found its tasks finished and the thread still needed would report
    // a deadlock.
    let mut left = tasks.iter().filter_map(|task| Some(task.header().joiners()?.lock())).filter(|it| !it.finished);
    let started = left.try_for_each(|mut it| Worker::call_standby(&scheduler.0).map(|new| it.standby = Some(new)));
    // A scheduler that has shut down meanwhile has no task left.
    if let Some(error) = started.err().filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe) {
        panic!("this task's scheduler has no workers, and no thread can be started to run it: {error}");
    }
}

/// Calls `wait` while some thread stands by to run the tasks that need an entered one. If none can, it only waits.
#[track_caller]
pub(crate) fn standing_by(runtime: &Runtime, wait: &(dyn Fn() + Sync)) {
    let parked = Wait::uncancellable(Reason::AllTasks);
    let as_guest = || Worker::serve_as_guest(runtime, GuestKind::Standby, |_| unwind::catch(wait)).ok();
    let stood_by = cancel::shield_if_unwinding(|| match Worker::with_current(|it| it.map(|it| it.serves(runtime))) {
        Some(true) if !context::is_isolated() => None,
        None if !context::is_isolated() => as_guest(),
        _ => context::with_current(|caller| {
            let for_caller = || strand::run_for(caller, runtime, as_guest).ok()?;
            runtime.pool.call(Purpose::Standby, &parked, for_caller).ok()??.ok()?
        }),
    });
    if let Some(outcome) = stood_by { conclude(outcome) } else { wait() }
}

/// Passes on how a guest's own closure has ended, or fails with the report of a simulation's deadlock.
#[track_caller]
pub(crate) fn conclude((result, deadlock): (unwind::Caught<()>, Option<String>)) {
    if let Some(report) = deadlock.filter(|_| !unwind::is_unwinding()) {
        panic!("{report}");
    }
    result.unwrap_or_else(|payload| unwind::resume(payload))
}
