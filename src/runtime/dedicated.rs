//! The threads of tasks that have one to themselves.
//!
//! Such a thread is a guest that shares no work, and runs one job on its own stack. It is not pooled, since it has its
//! task's name, stack size and priority, and since the task expects thread-locals of its own.

use std::io;
use std::sync::mpsc;

use super::{JobRef, Role, Runtime, Worker, threads::ThreadSpec};
use crate::base::Priority;
use crate::fiber::StackSize;

/// Well below the number at which a process runs out of mappings, where std aborts rather than give an error.
const MAX_DEDICATED_THREADS: usize = 4096;
/// Room on the stack for the frames below the task's own, and for the thread-locals that some systems keep there.
const STACK_MARGIN: usize = 256 << 10;

impl Runtime {
    /// Starts the thread for a task with these settings. It waits for its job, and ends if the sender is dropped.
    pub(crate) fn start_dedicated_thread(
        &self,
        name: Option<&str>,
        stack_size: Option<StackSize>,
        priority: Priority,
    ) -> io::Result<mpsc::Sender<JobRef>> {
        let spec = self.spec.named("dedicated");
        // A task's name may hold a NUL, and a thread's may not.
        let name = name.map_or(spec.name, |name| name.replace('\0', " "));
        let stack_size = Some(stack_size.unwrap_or(self.stacks.size).bytes() + STACK_MARGIN);
        let (runtime, (sender, receiver), is_low) = (self.handle().0, mpsc::channel(), priority == Priority::Low);
        // Dedicated tasks may go on to take every thread that the system allows, and a low one needs the timer's.
        self.timer.start().or_else(|error| if is_low { Err(error) } else { Ok(()) })?;
        let serve = move || {
            if let Ok(job) = receiver.recv() {
                Worker::serve_alone(&runtime, Role::Dedicated { is_low }, vec![job]);
                runtime.abort_if_inherited();
            }
            runtime.dedicated_threads.retire();
        };
        self.dedicated_threads.add(|running| match running {
            ..MAX_DEDICATED_THREADS => ThreadSpec { name, cores: spec.cores, stack_size }.spawn(serve),
            _ => Err(io::Error::other(format!("a scheduler has at most {MAX_DEDICATED_THREADS} at a time"))),
        })?;
        Ok(sender)
    }
}
