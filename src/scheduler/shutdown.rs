//! Waiting for all of a scheduler's tasks, from wherever the caller is, and ending its threads.

use super::Handle;
use crate::base::tuning::PATIENCE_AFTER_PANIC;
use crate::base::{Defer, warn};
use crate::diagnostics::Dump;

use crate::task::standby::standing_by;
use crate::task::{CallerKind, caller_kind};
use crate::wait::{Reason, Wait};

/// `has_failed` says that a panic or a cancellation is dropping the scheduler.
pub(super) fn shut_down(scheduler: &Handle, has_failed: bool) {
    let runtime = &*scheduler.0;
    if runtime.is_inherited() {
        // Its parts may be in any state, so they are never dropped either.
        return std::mem::forget(scheduler.clone());
    }
    if matches!(caller_kind(runtime), CallerKind::Task | CallerKind::OtherWork) {
        let scheduler = scheduler.clone();
        // With no thread to be had, the workers finish their tasks and then sleep until the process ends.
        drop(runtime.spec.named("drain").spawn(move || shut_down(&scheduler, has_failed)));
        return;
    }
    let wait = Wait::uncancellable(Reason::AllTasks);
    let _stop = Defer(|| runtime.stop_threads());
    let _cancelling = (has_failed || runtime.config.cancels_on_drop).then(|| runtime.cancel_roots.cancel_all());
    standing_by(runtime, &|| {
        if has_failed && !runtime.is_simulated() {
            if runtime.tasks.close(&wait.timeout(PATIENCE_AFTER_PANIC)) {
                return;
            }
            let dump = Dump::of(runtime);
            warn(format_args!("a panic is dropping the scheduler, which waits for its cancelled tasks to end\n{dump}"));
        }
        runtime.tasks.close(&wait);
    });
}
