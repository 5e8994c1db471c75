//! What the process as a whole knows of its schedulers.
//!
//! A queued task knows the identity of its queue, but not its scheduler. That matters only if the scheduler has no
//! workers, since its tasks then start only on a thread that has entered or is waiting for them. So those are listed.
//!
//! A child process has none of a scheduler's threads, so there the scheduler is *inherited*: its calls panic, its drop
//! does nothing, and if it was the default scheduler another starts in its place.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, Once, Weak};

use super::{Handle, Runtime, Worker};
use crate::base::IgnorePoison;
use crate::context;
use crate::sys::fork::{self, PerProcess};

static LIST: PerProcess<Mutex<Vec<Weak<Runtime>>>> = PerProcess::new(Mutex::default);
/// Spares the programs that have no such scheduler a look at the list.
static LEN: AtomicUsize = AtomicUsize::new(0);

/// Lists a scheduler that has no workers while it `is_running`.
pub(super) fn list_if_workerless(runtime: &Runtime, is_running: bool) {
    if runtime.workers.len() == 0 {
        let mut list = LIST.get().lock().ignore_poison();
        list.retain(|listed| !listed.ptr_eq(&runtime.this));
        list.extend(is_running.then(|| runtime.this.clone()));
        LEN.store(list.len(), Relaxed);
    }
}

/// The running schedulers that have no workers.
pub(crate) fn workerless() -> impl Iterator<Item = Handle> {
    let listed = if LEN.load(Relaxed) == 0 { Vec::new() } else { LIST.get().lock().ignore_poison().clone() };
    listed.into_iter().filter_map(|listed| listed.upgrade()).map(Handle)
}

/// Prepares for a `fork`, and gives the generation of this process.
pub(super) fn watch_for_forks() -> u32 {
    static WATCHING: Once = Once::new();
    fork::watch();
    // SAFETY: the handler only stores to a lock word and to thread-locals.
    WATCHING.call_once(|| unsafe { fork::call_in_children(leave_inherited_scheduler) });
    fork::generation()
}

/// Makes the thread that has forked a plain one.
extern "C" fn leave_inherited_scheduler() {
    // SAFETY: the child has no other thread, and `fork` is never called under this lock.
    unsafe { context::Region::release_move_lock() };
    // SAFETY: this handler runs only in a child, on its one thread.
    Worker::if_current(|worker| unsafe { worker.leave_to_parent() });
}
