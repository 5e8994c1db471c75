//! The threads of tasks that have one to themselves.
//!
//! Such a thread is a guest that shares no work, and runs one job on its own stack. It is not pooled, since it has its
//! task's name, stack size and priority, and since the task expects thread-locals of its own.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;

use super::queue::JobRef;
use super::threads::{ThreadSpec, at_ordinary_priority};
use super::{Runtime, Worker};
use crate::base::Defer;
use crate::context::Priority;
use crate::fiber::StackSize;

/// Well below the number at which a process runs out of mappings, where std aborts rather than give an error.
const MAX_DEDICATED_THREADS: usize = 4096;
/// Room on the stack for the frames below the task's own, and for the thread-locals that some systems keep there.
const STACK_MARGIN: usize = 256 << 10;

/// A thread that is waiting for its job. It ends if this is dropped.
pub(crate) struct DedicatedThread(mpsc::SyncSender<JobRef>);

impl DedicatedThread {
    pub(crate) fn run(self, job: JobRef) {
        assert!(self.0.send(job).is_ok(), "a dedicated thread waits for its job");
    }
}

impl Runtime {
    /// Starts the thread for a task with these settings.
    pub(crate) fn start_dedicated_thread(
        &self,
        name: Option<&str>,
        stack_size: Option<StackSize>,
        priority: Priority,
    ) -> io::Result<DedicatedThread> {
        // A task's name may hold a NUL, and a thread's may not.
        let name = name.map_or_else(|| format!("{}-dedicated", self.thread_name()), |name| name.replace('\0', " "));
        let stack_size = stack_size.unwrap_or(self.stacks.size()).bytes() + STACK_MARGIN;
        let spec = ThreadSpec::new(name, self.cores.as_ref()).with_stack(stack_size);
        let (runtime, (sender, receiver)) = (self.handle().0, mpsc::sync_channel(1));
        let is_past_limit = self.dedicated_threads.fetch_add(1, Relaxed) >= MAX_DEDICATED_THREADS;
        let counted = Defer({
            let runtime = self.handle().0;
            move || _ = runtime.dedicated_threads.fetch_sub(1, Relaxed)
        });
        if is_past_limit {
            return Err(io::Error::other(format!("a scheduler has at most {MAX_DEDICATED_THREADS} at a time")));
        }
        let low_priority =
            (priority == Priority::Low).then(|| at_ordinary_priority(|| self.starter.low_priority())).transpose()?;
        // Dedicated tasks may go on to take every thread that the system allows.
        let _ = self.timer.start();
        self.dedicated_roster.start(&spec, move || {
            let _counted = counted;
            if let Ok(job) = receiver.recv() {
                Worker::serve_as_dedicated(&runtime, job, low_priority);
                runtime.abort_if_inherited();
            }
        })?;
        Ok(DedicatedThread(sender))
    }
}
