//! The threads that last as long as their scheduler.

use std::sync::Mutex;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::base::IgnorePoison;
use crate::wait::{Reason, Wait, WaitQueue};

/// A thread-local's destructor can drop a scheduler on one of its own threads, which cannot wait for itself.
pub(in crate::runtime) fn join_unless_current(thread: JoinHandle<()>) {
    if thread.thread().id() != std::thread::current().id() {
        // The panic hook has reported any failure.
        let _ = thread.join();
    }
}

pub(in crate::runtime) struct Threads {
    is_stopping: WaitQueue<bool>,
    handles: Mutex<Vec<JoinHandle<()>>>,
}

impl Threads {
    pub(in crate::runtime) fn new() -> Threads {
        Threads { is_stopping: WaitQueue::new(false), handles: Mutex::default() }
    }

    /// Adds a thread that ends once [`Threads::wait_for_stop`] has given true.
    pub(in crate::runtime) fn add(&self, thread: JoinHandle<()>) {
        self.handles.lock().ignore_poison().push(thread);
    }

    /// False if `timeout` passes first.
    pub(in crate::runtime) fn wait_for_stop(&self, timeout: Duration) -> bool {
        let wait = Wait::uncancellable(Reason::Shutdown).timeout(timeout);
        let is_stopping = self.is_stopping.lock();
        *is_stopping || is_stopping.wait(&wait)
    }

    pub(in crate::runtime) fn stop_and_join(&self) {
        let mut is_stopping = self.is_stopping.lock();
        *is_stopping = true;
        is_stopping.notify_all();
        drop(is_stopping);
        let handles = std::mem::take(&mut *self.handles.lock().ignore_poison());
        handles.into_iter().for_each(join_unless_current);
    }
}
