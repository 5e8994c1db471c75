//! Waiting for tasks that no worker would start: those of a scheduler that has none, and those placed on a main thread.

use std::thread;

use super::{Task, queued};
use crate::context::{self, cancel, strand, unwind};
use crate::runtime::{self, GuestKind, Runtime, ServeResult, Worker, at_ordinary_priority};
use crate::wait::{Reason, Wait, WaitQueue};

/// Calls `wait`, which waits for `tasks`. If one is queued on a scheduler that has no workers, some thread runs the tasks
/// of that scheduler meanwhile.
#[inline]
#[track_caller]
pub(super) fn for_tasks(tasks: &[Task], wait: &(dyn Fn() + Sync)) {
    if !runtime::workerless::may_exist() {
        return wait();
    }
    let mut stranded: Vec<(runtime::Handle, &Task)> = Vec::new();
    for task in tasks {
        if let Some(scheduler) = task.header().home().and_then(runtime::workerless::needing_guest)
            && !stranded.iter().any(|(known, _)| known.0.erased() == scheduler.0.erased())
        {
            stranded.push((scheduler, task));
        }
    }
    for_each(&stranded, wait);
}

#[track_caller]
fn for_each(stranded: &[(runtime::Handle, &Task)], wait: &(dyn Fn() + Sync)) {
    let Some(((scheduler, task), rest)) = stranded.split_first() else { return wait() };
    standing_by(&scheduler.0, &|| {
        // A task that starts on a guest keeps it until the task ends, so no other starts unless this one waits.
        queued::run_first(task, &scheduler.0);
        for_each(rest, wait);
    });
}

/// For a poll of a task's handle, after which the executor may sleep until the task has finished. Runs the task to its
/// end if no thread is there to start it.
pub(super) fn for_polled_task(task: &Task) {
    if runtime::workerless::may_exist()
        && let Some(scheduler) = task.header().home().and_then(runtime::workerless::needing_guest)
        && !scheduler.0.has_guest()
    {
        let wait = Wait::uncancellable(Reason::JoinHandle);
        for_each(&[(scheduler, task)], &|| _ = task.header().wait(&wait));
    }
}

/// Calls `wait` while some thread stands by to run the tasks that need an entered one. If none can, it only waits.
#[track_caller]
pub(crate) fn standing_by(runtime: &Runtime, wait: &(dyn Fn() + Sync)) {
    let for_drainer = Wait::uncancellable(Reason::AllTasks);
    let as_guest = || Worker::serve_as_guest(runtime, GuestKind::Standby, |_| unwind::catch(wait)).ok();
    let stood_by = cancel::shield_if_unwinding(|| match Worker::with_current(|it| it.map(|it| it.serves(runtime))) {
        Some(true) if !context::is_isolated() => None,
        None if !context::is_isolated() => as_guest(),
        _ => on_another_thread(runtime, &for_drainer, as_guest).flatten(),
    });
    match stood_by {
        Some(ServeResult { deadlock: Some(report), .. }) if !unwind::is_unwinding() => panic!("{report}"),
        Some(ServeResult { result, .. }) => result.unwrap_or_else(|payload| unwind::resume(payload)),
        None => wait(),
    }
}

/// Parks the calling task while a new thread runs `f`, which does not unwind. `None` if no thread can start.
fn on_another_thread<R: Send>(runtime: &Runtime, wait: &Wait, f: impl FnOnce() -> R + Send) -> Option<R> {
    let done = WaitQueue::<bool>::new(false);
    context::with_current(|caller| {
        thread::scope(|threads| {
            let run = || {
                let result = strand::run_for(caller, runtime.erased(), f);
                done.set();
                result
            };
            let drainer = at_ordinary_priority(|| drain_thread(runtime).spawn_scoped(threads, run)).ok()?;
            done.wait_until_set(wait);
            drainer.join().ok()?.ok()
        })
    })
}

pub(crate) fn drain_thread(runtime: &Runtime) -> thread::Builder {
    thread::Builder::new().name(format!("{}-drain", runtime.thread_name()))
}
