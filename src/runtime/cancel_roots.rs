//! How `cancel_all` reaches every task without a list of tasks.
//!
//! Each task that is neither a main task nor shielded is below a *cancel root*. For a task from `spawn` that is a
//! region of the worker that it started on. A scope that is opened outside any ordinary task has one of its own, above
//! its children. Cancelling the roots cancels all that runs, and all that starts until the request is withdrawn.

use std::ptr;
use std::sync::{Arc, Mutex};

use super::workers::{WorkerList, WorkerShared};
use crate::base::{Defer, Id, IgnorePoison};
use crate::context::{self, Region, region::CANCELLED_FROM_INSIDE};

#[derive(Default)]
struct State {
    /// How many calls of `cancel_all` are under way.
    cancelling: usize,
    /// The root of each scope that has one, and the region of its own closure. A root is used only under the lock.
    scopes: Vec<(&'static Region, Id)>,
}

pub(crate) struct CancelRoots {
    workers: Arc<WorkerList>,
    state: Mutex<State>,
}

impl CancelRoots {
    pub(super) fn new(workers: Arc<WorkerList>) -> CancelRoots {
        CancelRoots { workers, state: Mutex::default() }
    }

    /// Cancels every task, and those spawned later, until the result is dropped.
    pub(crate) fn cancel_all(&self) -> impl Sized + use<'_> {
        let mut state = self.state.lock().ignore_poison();
        state.cancelling += 1;
        for (root, _) in state.scopes.iter().filter(|(_, body)| context::with_current(|it| it.is_within(*body))) {
            root.mark(CANCELLED_FROM_INSIDE);
        }
        self.for_each_root(&state, Region::cancel);
        Defer(|| {
            let mut state = self.state.lock().ignore_poison();
            state.cancelling -= 1;
            if state.cancelling == 0 {
                self.for_each_root(&state, Region::withdraw_cancellation);
            }
        })
    }

    fn for_each_root(&self, state: &State, f: fn(&Region)) {
        self.workers.all().iter().map(|it| &*it.cancel_root).chain(state.scopes.iter().map(|it| it.0)).for_each(f);
    }

    /// Adds a guest to the list of workers. That happens under this lock so that no `cancel_all` can miss it.
    pub(super) fn add_guest(&self, guest: Arc<WorkerShared>) {
        let state = self.state.lock().ignore_poison();
        if state.cancelling > 0 {
            guest.cancel_root.cancel();
        }
        self.workers.add(guest);
    }

    /// Calls `f` with a cancel root below `body`.
    pub(crate) fn with_scope_root<R>(&self, body: &Region, f: impl FnOnce(&Region) -> R) -> R {
        body.with_child(|root| {
            let mut state = self.state.lock().ignore_poison();
            if state.cancelling > 0 {
                root.cancel();
            }
            // SAFETY: only the lifetime changes, and the root is taken off the list before it ends.
            state.scopes.push((unsafe { &*ptr::from_ref(root) }, Id::of(body)));
            drop(state);
            let _unlist = Defer(|| {
                let scopes = &mut self.state.lock().ignore_poison().scopes;
                scopes.swap_remove(scopes.iter().rposition(|it| ptr::eq(it.0, root)).expect("the root is listed"));
            });
            f(root)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_is_cancelled_for_as_long_as_any_cancel_all_lasts() {
        let roots = CancelRoots::new(Arc::new(WorkerList::new([].into())));
        let earlier = roots.cancel_all();
        context::nest(|body| {
            roots.with_scope_root(body, |root| {
                assert!(root.is_cancelled() && !body.is_cancelled() && !root.has(CANCELLED_FROM_INSIDE));
                drop(roots.cancel_all());
                assert!(root.is_cancelled() && root.has(CANCELLED_FROM_INSIDE));
                drop(earlier);
                assert!(!root.is_cancelled());
            })
        });
    }
}
