//! The threads of tasks that have one to themselves.
//!
//! Such a thread is a guest that shares no work, and runs one job on its own stack. It is not pooled, since it has its
//! task's name, stack size and priority, and since the task expects thread-locals of its own.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle, ThreadId};
use std::{io, mem};

use super::lifecycle::{HelperThreads, at_ordinary_priority, join_retiring, retire_after};
use super::queue::JobRef;
use super::{Runtime, Worker};
use crate::base::IgnorePoison;
use crate::context::Priority;
use crate::fiber::StackSize;

/// Well below the number at which a process runs out of mappings, where std aborts rather than give an error.
const MAX_DEDICATED_THREADS: usize = 4096;
/// Room on the stack for the frames below the task's own, and for the thread-locals that some systems keep there.
const STACK_MARGIN: usize = 256 << 10;

#[derive(Default)]
pub(super) struct DedicatedThreads(Mutex<State>);

#[derive(Default)]
struct State {
    running: HashMap<ThreadId, JoinHandle<()>>,
    /// The last thread to end. The next one joins it, which frees its stack.
    retired: Option<JoinHandle<()>>,
}

/// A thread that is waiting for its job. It ends if this is dropped.
pub(crate) struct DedicatedThread(mpsc::SyncSender<JobRef>);

impl DedicatedThread {
    pub(crate) fn run(self, job: JobRef) {
        assert!(self.0.send(job).is_ok(), "a dedicated thread waits for its job");
    }
}

impl DedicatedThreads {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().ignore_poison()
    }

    fn retire_current(&self) {
        let mut state = self.state();
        let earlier = state.running.remove(&thread::current().id()).and_then(|own| state.retired.replace(own));
        drop(state);
        retire_after(earlier);
    }

    /// Joins every thread. No task may be left.
    pub(super) fn stop(&self) {
        let State { running, retired } = mem::take(&mut *self.state());
        join_retiring(running.into_values().chain(retired));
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
        let setup = thread::Builder::new().stack_size(stack_size.unwrap_or(self.stacks.size()).bytes() + STACK_MARGIN);
        let (threads, (sender, receiver)) = (HelperThreads::new(name, self.cores.as_ref()), mpsc::sync_channel(1));
        let runtime = self.handle().0;
        at_ordinary_priority(move || {
            let low_priority = (priority == Priority::Low).then(|| self.starter.low_priority()).transpose()?;
            // Dedicated tasks may go on to take every thread that the system allows.
            let _ = self.timer.start();
            let mut state = self.dedicated.state();
            if state.running.len() >= MAX_DEDICATED_THREADS {
                return Err(io::Error::other(format!("a scheduler has at most {MAX_DEDICATED_THREADS} at a time")));
            }
            let thread = threads.spawn(setup, move || {
                if let Ok(job) = receiver.recv() {
                    Worker::serve_as_dedicated(&runtime, job, low_priority);
                    runtime.abort_if_inherited();
                }
                runtime.dedicated.retire_current();
            })?;
            state.running.insert(thread.thread().id(), thread);
            Ok(DedicatedThread(sender))
        })
    }
}
