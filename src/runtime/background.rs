//! The workers that run `Low` tasks, at a low priority of the operating system.
//!
//! They are a second pool, with queues and stacks of their own. The ordinary workers never steal from them or take
//! their forks, so a background thread that is preempted holds nothing that those need in order to find work.

use std::sync::Arc;

use std::io;

use super::Runtime;
use super::idle::Sleepers;
use super::lifecycle::{Config, Role};
use super::queue::SharedQueues;
use super::threads::ThreadSpec;
use super::worker::{Worker, WorkerParts};

use crate::fiber::raw;

/// The parts of each background worker, and their queues if there is any.
pub(super) fn prepare(config: &Config) -> (Vec<WorkerParts>, Option<SharedQueues>) {
    let count = if config.simulate.is_some() { 0 } else { config.background_workers };
    let parts: Vec<_> = (0..count).map(|_| WorkerParts::new(config, Role::Background)).collect();
    let handles = parts.iter().map(|parts| Arc::clone(parts.queues.handle()));
    let queues = (count > 0).then(|| SharedQueues::new(handles, Sleepers::new()));
    (parts, queues)
}

pub(super) fn start(runtime: &Arc<Runtime>, index: usize, parts: WorkerParts) -> io::Result<()> {
    let (shared, low_priority) = (Arc::clone(runtime), runtime.starter.low_priority()?);
    let serve = move || {
        let queues = shared.background.as_ref().expect("a background worker has queues");
        // Without its signal stack an overflow still ends the process, but with no report.
        let _ = raw::prepare_thread();
        // On other cores it still works.
        let _ = shared.cores.as_ref().map(|cores| cores.confine_to_usable());
        shared.run_own_thread(|| {
            Worker::serve(&shared, parts, queues, |worker| {
                worker.lower_priority(low_priority);
                shared.wait_for_stop()
            });
        });
    };
    let spec = ThreadSpec::new(format!("{}-background-{index}", runtime.thread_name()), None);
    runtime.worker_threads.add(spec.spawn(serve)?);
    Ok(())
}
