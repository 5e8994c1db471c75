//! Waiting for all of a scheduler's tasks, from wherever the caller is, and ending its threads.

use std::thread;
use std::time::Duration;

use super::Handle;
use crate::base::{Defer, warn};
use crate::context::{self, cancel, strand, unwind};
use crate::diagnostics::Dump;
use crate::runtime::{GuestKind, Runtime, ServeResult, Worker, at_ordinary_priority};
use crate::task::{CallerKind, caller_kind};
use crate::wait::{Reason, Wait, WaitQueue};

/// How long a drop by a panic waits in silence.
const PATIENCE_AFTER_PANIC: Duration = Duration::from_secs(3);

/// Calls `wait` while some thread stands by to run the tasks that need an entered one. If none can, it only waits.
#[track_caller]
pub(super) fn standing_by(runtime: &Runtime, wait: impl Fn() + Sync) {
    let for_drainer = Wait::uncancellable(Reason::AllTasks);
    let as_guest = || Worker::serve_as_guest(runtime, GuestKind::Standby, |_| unwind::catch(&wait)).ok();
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
                let result = strand::run_for(caller, f);
                let mut done = done.lock();
                *done = true;
                done.notify_all();
                result
            };
            let drainer = at_ordinary_priority(|| drain_thread(runtime).spawn_scoped(threads, run)).ok()?;
            wait_until_set(&done, wait);
            drainer.join().ok()?.ok()
        })
    })
}

fn wait_until_set(flag: &WaitQueue<bool>, wait: &Wait) {
    let is_set = flag.lock();
    if !*is_set {
        is_set.wait(wait);
    }
}

fn drain_thread(runtime: &Runtime) -> thread::Builder {
    thread::Builder::new().name(format!("{}-drain", runtime.thread_name()))
}

pub(super) fn shut_down(scheduler: &Handle) {
    let runtime = &*scheduler.0;
    if runtime.is_inherited() {
        // Its parts may be in any state, so they are never dropped either.
        return std::mem::forget(scheduler.clone());
    }
    if matches!(caller_kind(runtime), CallerKind::Task | CallerKind::OtherWork) {
        let scheduler = scheduler.clone();
        // With no thread to be had, the workers finish their tasks and then sleep until the process ends.
        drop(at_ordinary_priority(|| drain_thread(runtime).spawn(move || shut_down(&scheduler))));
        return;
    }
    let wait = Wait::uncancellable(Reason::AllTasks);
    let explains_delay = unwind::is_unwinding() && !runtime.is_simulated();
    let _stop = Defer(|| runtime.stop_threads());
    let _cancelling = runtime.cancels_on_drop().then(|| runtime.cancel_roots.cancel_all());
    standing_by(runtime, || {
        if explains_delay {
            if runtime.tasks.close(&wait.timeout(PATIENCE_AFTER_PANIC)) {
                return;
            }
            let advice = "`Builder::cancel_on_drop` would cancel them";
            warn(format_args!(
                "a panic is dropping the scheduler, which waits for its tasks; {advice}\n{}",
                Dump::of(runtime)
            ));
        }
        runtime.tasks.close(&wait);
    });
}
