//! The schedulers that have no workers, whose tasks start only on a thread that has entered or is waiting for them.
//!
//! A queued task knows the identity of its queue, but not its scheduler. This list leads from one to the other.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use super::{Handle, Role, Runtime, Worker};
use crate::base::IgnorePoison;
use crate::sys::fork::PerProcess;

static LIST: PerProcess<Mutex<Vec<Weak<Runtime>>>> = PerProcess::new(Mutex::default);
/// Spares the programs that have no such scheduler a look at the list.
static LEN: AtomicUsize = AtomicUsize::new(0);

/// Lists a scheduler that has no workers while it `is_running`.
pub(super) fn list(runtime: &Runtime, is_running: bool) {
    if runtime.workers.len() == 0 {
        let mut list = LIST.get().lock().ignore_poison();
        list.retain(|listed| !listed.ptr_eq(&runtime.this));
        list.extend(is_running.then(|| runtime.this.clone()));
        LEN.store(list.len(), Relaxed);
    }
}

/// Those for which the calling thread has to find a guest, if it waits for one of their tasks.
pub(crate) fn needing_guest() -> impl Iterator<Item = Handle> {
    let listed = if LEN.load(Relaxed) == 0 { Vec::new() } else { LIST.get().lock().ignore_poison().clone() };
    let is_served = |runtime: &Arc<Runtime>| Worker::if_current(|worker| worker.serves(runtime)) == Some(true);
    // A second thread would make a simulation unrepeatable.
    let has_guest = |runtime: &Runtime| runtime.workers.all().iter().any(|it| matches!(it.role, Role::Guest(_)));
    let is_in_need =
        move |runtime: &Arc<Runtime>| !(is_served(runtime) || runtime.is_simulated() && has_guest(runtime));
    listed.into_iter().filter_map(|listed| listed.upgrade()).filter(is_in_need).map(Handle)
}
