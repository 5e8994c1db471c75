//! How `cancel_all` reaches every task without a list of tasks.
//!
//! Each task that is neither a main task nor shielded is below a *cancel root*. For a task from `spawn` that is a
//! region of the worker that it started on. A scope that is opened outside any ordinary task has one of its own, above
//! its children. Cancelling the roots cancels all that runs, and all that starts until the request is withdrawn.

use std::sync::{Arc, Mutex, MutexGuard};
use std::{collections::HashSet, ops::ControlFlow, ptr::NonNull};

use super::workers::{WorkerList, WorkerShared};
use crate::base::{Defer, Id, IgnorePoison};
use crate::context::{self, Region};

struct ScopeRoot {
    root: NonNull<Region>,
    /// The region of the scope's own closure.
    body: Id,
    /// Whether `cancel_all` was called from inside the scope, whose code therefore knows that children were lost.
    has_cancelled_itself: bool,
}

// SAFETY: regions may be shared between threads.
unsafe impl Send for ScopeRoot {}

#[derive(Default)]
struct State {
    /// How many calls of `cancel_all` are under way.
    cancelling: usize,
    scopes: Vec<ScopeRoot>,
}

pub(crate) struct CancelRoots {
    workers: Arc<WorkerList>,
    state: Mutex<State>,
}

impl CancelRoots {
    pub(super) fn new(workers: Arc<WorkerList>) -> CancelRoots {
        CancelRoots { workers, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().ignore_poison()
    }

    /// Cancels every task, and those spawned later, until the result is dropped.
    pub(crate) fn cancel_all(&self) -> impl Sized + use<'_> {
        let mut around_caller = HashSet::new();
        context::with_current(|caller| {
            caller.walk_up(|it| ControlFlow::<()>::Continue(_ = around_caller.insert(Id::of(it))))
        });
        let mut state = self.state();
        state.cancelling += 1;
        for scope in &mut state.scopes {
            scope.has_cancelled_itself |= around_caller.contains(&scope.body);
        }
        self.for_each_root(&state, Region::cancel);
        Defer(|| {
            let mut state = self.state();
            state.cancelling -= 1;
            if state.cancelling == 0 {
                self.for_each_root(&state, Region::withdraw_cancellation);
            }
        })
    }

    fn for_each_root(&self, state: &State, f: fn(&Region)) {
        for worker in self.workers.all() {
            f(&worker.cancel_root);
        }
        for scope in &state.scopes {
            // SAFETY: `with_scope_root` takes a root off the list, under this lock, before it lets go of it.
            f(unsafe { scope.root.as_ref() });
        }
    }

    /// Adds a guest to the list of workers. That happens under this lock so that no `cancel_all` can miss it.
    pub(super) fn add_guest(&self, guest: Arc<WorkerShared>) {
        let state = self.state();
        if state.cancelling > 0 {
            guest.cancel_root.cancel();
        }
        self.workers.add(guest);
    }

    /// Calls `f` with a cancel root below `body`. Also says whether code inside `body` called `cancel_all` meanwhile.
    pub(crate) fn with_scope_root<R>(&self, body: &Region, f: impl FnOnce(&Region) -> R) -> (R, bool) {
        body.with_child(|root| {
            let mut state = self.state();
            if state.cancelling > 0 {
                root.cancel();
            }
            state.scopes.push(ScopeRoot { root: root.into(), body: Id::of(body), has_cancelled_itself: false });
            drop(state);
            let mut has_cancelled_itself = false;
            let unlist = Defer(|| {
                let scopes = &mut self.state().scopes;
                let index = scopes.iter().rposition(|scope| scope.root == NonNull::from(root));
                has_cancelled_itself = scopes.swap_remove(index.expect("the root is listed")).has_cancelled_itself;
            });
            let result = f(root);
            drop(unlist);
            (result, has_cancelled_itself)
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
        let ((), has_cancelled_itself) = context::nest(|body| {
            roots.with_scope_root(body, |root| {
                assert!(root.is_cancelled() && !body.is_cancelled());
                drop(roots.cancel_all());
                assert!(root.is_cancelled());
                drop(earlier);
                assert!(!root.is_cancelled());
            })
        });
        assert!(has_cancelled_itself);
    }
}
