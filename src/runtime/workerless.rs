//! The schedulers that have no workers, whose tasks start only on a thread that has entered or is waiting for them.
//!
//! A queued task knows the identity of its queue, but not its scheduler. This list leads from one to the other.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Weak};

use super::{Handle, Role, Runtime, Worker};
use crate::base::{Id, IgnorePoison};
use crate::sys::fork::PerProcess;

static LIST: PerProcess<Mutex<Vec<Weak<Runtime>>>> = PerProcess::new(Mutex::default);
/// Spares the programs that have no such scheduler a look at the list.
static LEN: AtomicUsize = AtomicUsize::new(0);

fn list() -> MutexGuard<'static, Vec<Weak<Runtime>>> {
    LIST.get().lock().ignore_poison()
}

pub(super) fn add(runtime: Weak<Runtime>) {
    list().push(runtime);
    LEN.fetch_add(1, Relaxed);
}

pub(super) fn remove(runtime: &Runtime) {
    let mut list = list();
    LEN.fetch_sub(list.extract_if(.., |listed| std::ptr::eq(listed.as_ptr(), runtime)).count(), Relaxed);
}

#[inline]
pub(crate) fn may_exist() -> bool {
    LEN.load(Relaxed) != 0
}

/// The scheduler that has the queue `home`, if the calling thread has to see to it that the queue is served.
pub(crate) fn needing_guest(home: Id) -> Option<Handle> {
    let has_queue = |runtime: &Runtime| home == Id::of(runtime) || home == Id::of(runtime.queues.inbox(None));
    if Worker::with_current(|worker| worker.is_some_and(|worker| has_queue(&worker.runtime))) {
        return None;
    }
    let listed = list().clone();
    let runtime = listed.iter().filter_map(Weak::upgrade).find(|runtime| has_queue(runtime))?;
    // A second thread would make a simulation unrepeatable.
    let has_guest = || runtime.workers.all().iter().any(|worker| matches!(worker.role, Role::Guest(_)));
    (!(runtime.is_simulated() && has_guest())).then_some(Handle(runtime))
}
