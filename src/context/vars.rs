//! The bindings of task variables.
//!
//! A binding is a link on the stack of its `bind`, and a task begins with a table of those that its spawner saw. The
//! first spawn under a binding makes that table, and later ones only clone its `Arc`. An effect computation sees the
//! variables of whoever is stepping it, which change from step to step, so there each spawn makes a table afresh.

use std::cell::UnsafeCell;
use std::sync::{Arc, OnceLock};

use super::{Env, VarScope, nest_with, with_current};
use crate::base::{Id, tuning::LONGEST_CHAIN};

/// A key, the address of its value, and the value, in which finding that address would take a look at the vtable.
type Binding = (Id, usize, Arc<dyn Send + Sync>);

/// One call of `bind`.
pub(crate) struct Link<'a> {
    binding: Binding,
    outer: Option<&'a VarScope<'a>>,
    /// How many links there are down to a table. `None` if they lead to a stepper.
    length: Option<u8>,
    table: OnceLock<Vars>,
}

/// A snapshot of the bound variables, with each key once.
#[derive(Default)]
pub(crate) struct Vars(UnsafeCell<Option<Arc<Vec<Binding>>>>);

// SAFETY: the only write is in `take`, whose caller promises that nothing reads meanwhile.
unsafe impl Sync for Vars {}

impl Vars {
    /// What is bound in the running code.
    #[inline(always)]
    pub(crate) fn capture() -> Vars {
        with_current(|region| match region.env().vars {
            None => Vars::default(),
            Some(VarScope::Table(vars)) => vars.share(),
            Some(VarScope::Link(Link { length: Some(_), table, .. })) => {
                table.get_or_init(|| Vars::flatten(None)).share()
            }
            Some(_) => Vars::flatten(None),
        })
    }

    /// The same snapshot, for one more task.
    pub(crate) fn share(&self) -> Vars {
        Vars(self.table().cloned().into())
    }

    /// The innermost binding of each key, with `innermost` ahead of them all.
    #[cold]
    fn flatten(innermost: Option<Binding>) -> Vars {
        let mut table = Vec::from_iter(innermost);
        find_map(|binding, _| {
            if table.iter().all(|(key, ..)| *key != binding.0) {
                table.push(binding.clone());
            }
            None::<()>
        });
        Vars((!table.is_empty()).then(|| Arc::new(table)).into())
    }

    fn table(&self) -> Option<&Arc<Vec<Binding>>> {
        // SAFETY: nothing reads while `take` writes.
        unsafe { &*self.0.get() }.as_ref()
    }

    /// What an `Env` needs in order to have these variables. `None` if there are none.
    pub(crate) fn scope(&self) -> Option<VarScope<'_>> {
        self.table().map(|_| VarScope::Table(self))
    }

    /// Empties the snapshot, and gives the values for the caller to drop.
    ///
    /// # Safety
    /// No other thread is running in a region that refers to this snapshot.
    pub(crate) unsafe fn take(&self) -> Option<impl Sized + use<>> {
        // SAFETY: no other thread reads, and this module holds no reference into the table once its calls return.
        unsafe { (*self.0.get()).take() }
    }
}

/// Shows `find` the bindings that the running code sees, innermost first, until it gives a result. A key may come
/// twice. With each goes whether it is a stepper's.
#[inline]
fn find_map<T>(mut find: impl FnMut(&Binding, bool) -> Option<T>) -> Option<T> {
    with_current(|region| {
        let (mut scope, mut is_steppers) = (region.env().vars, false);
        loop {
            scope = match scope? {
                VarScope::Table(vars) => return vars.table()?.iter().find_map(|binding| find(binding, is_steppers)),
                VarScope::Link(link) => match find(&link.binding, is_steppers) {
                    Some(found) => return Some(found),
                    None => link.outer,
                },
                VarScope::OfStepper(root) => {
                    is_steppers = true;
                    // SAFETY: the caller runs inside the computation, so the step that is running it has not ended.
                    unsafe { root.parent() }?.env().vars
                }
            };
        }
    })
}

/// Calls `f` with the address of the innermost value bound to `key`, or with null.
#[inline]
pub(crate) fn with<R>(key: Id, f: impl FnOnce(*const ()) -> R) -> R {
    // A stepper's binding may end while `f` is suspended. Any other is around this call.
    let found = find_map(|it, is_steppers| (it.0 == key).then(|| (it.1, is_steppers.then(|| Arc::clone(&it.2)))));
    f(std::ptr::with_exposed_provenance(found.as_ref().map_or(0, |(address, _kept)| *address)))
}

/// Runs `f` with `key` bound to `value`.
#[inline]
pub(crate) fn bind<R>(key: Id, value: Arc<impl Send + Sync + 'static>, f: impl FnOnce() -> R) -> R {
    let binding: Binding = (key, Arc::as_ptr(&value).expose_provenance(), value);
    with_current(|parent| {
        let (outer, table) = (parent.env().vars, OnceLock::new());
        let length = match outer {
            None | Some(VarScope::Table(_)) => Some(1),
            Some(VarScope::Link(link)) => link.length.map(|length| length + 1),
            Some(VarScope::OfStepper(_)) => None,
        };
        let (vars, link);
        let scope = if length > Some(LONGEST_CHAIN) {
            vars = Vars::flatten(Some(binding));
            VarScope::Table(&vars)
        } else {
            link = Link { binding, outer, length, table };
            VarScope::Link(&link)
        };
        // SAFETY: the new scope is a table, or leads to the caller's.
        unsafe { nest_with(&Env { vars: Some(&scope), ..*parent.env() }, |_| f()) }
    })
}
