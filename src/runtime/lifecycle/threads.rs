//! The threads that last as long as their scheduler.

use std::cell::Cell;
use std::sync::Mutex;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::base::IgnorePoison;
use crate::wait::{Reason, Wait, WaitQueue};

/// A thread-local's destructor can drop a scheduler on one of its own threads, which cannot wait for itself.
fn join_unless_current(thread: JoinHandle<()>) {
    if thread.thread().id() != std::thread::current().id() {
        // The panic hook has reported any failure.
        let _ = thread.join();
    }
}

thread_local! {
    static HAS_RETIRED: Cell<bool> = const { Cell::new(false) };
}

/// The last act of a thread that ends before its scheduler does. Each such thread joins the one before it.
pub(in crate::runtime) fn retire_after(earlier: Option<JoinHandle<()>>) {
    HAS_RETIRED.set(true);
    earlier.into_iter().for_each(join_unless_current);
}

/// Joins threads that end with [`retire_after`]. If the caller has retired itself, and so is in a thread-local's
/// destructor, any of them may be joining the caller, and they are left to end by themselves.
pub(in crate::runtime) fn join_retiring(threads: impl Iterator<Item = JoinHandle<()>>) {
    threads.filter(|_| !HAS_RETIRED.get()).for_each(join_unless_current);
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
        self.is_stopping.wait_until_set(&Wait::uncancellable(Reason::Shutdown).timeout(timeout))
    }

    pub(in crate::runtime) fn stop_and_join(&self) {
        self.is_stopping.set();
        let handles = std::mem::take(&mut *self.handles.lock().ignore_poison());
        handles.into_iter().for_each(join_unless_current);
    }
}
