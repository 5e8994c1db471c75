//! The bindings of task variables.
//!
//! Outside effect computations, a [`VarScope`] has every binding in one shared table, so a spawn only clones an `Arc`.
//! A computation sees the variables of whoever is stepping it, which change from step to step. Inside one the scopes
//! therefore form a chain, which is followed at each look-up and flattened at each spawn.

use std::any::Any;
use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::{Env, VarScope, nest_with, with_current};
use crate::base::Id;

pub(crate) type Value = Arc<dyn Any + Send + Sync>;
pub(super) type Binding = (Id, Value);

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
            Some(VarScope::Table(vars)) => Vars(vars.table().cloned().into()),
            Some(_) => Vars::flatten(None),
        })
    }

    /// The innermost binding of each key, with `innermost` ahead of them all.
    #[cold]
    fn flatten(innermost: Option<Binding>) -> Vars {
        let mut table = Vec::from_iter(innermost);
        find_map(|binding| {
            if table.iter().all(|(key, _)| *key != binding.0) {
                table.push(binding.clone());
            }
            None::<()>
        });
        Vars((!table.is_empty()).then(|| Arc::new(table)).into())
    }

    #[inline(always)]
    fn table(&self) -> Option<&Arc<Vec<Binding>>> {
        // SAFETY: nothing reads while `take` writes.
        unsafe { &*self.0.get() }.as_ref()
    }

    /// What an `Env` needs in order to have these variables. `None` if there are none.
    #[inline(always)]
    pub(crate) fn scope(&self) -> Option<ManuallyDrop<VarScope<'_>>> {
        self.table().map(|_| ManuallyDrop::new(VarScope::Table(self)))
    }

    /// Empties the snapshot, and gives the values for the caller to drop.
    ///
    /// # Safety
    /// No other thread is running in a region that refers to this snapshot.
    #[inline(always)]
    pub(crate) unsafe fn take(&self) -> Option<impl Sized + use<>> {
        // SAFETY: no other thread reads, and this module holds no reference into the table once its calls return.
        unsafe { (*self.0.get()).take() }
    }
}

/// Shows `find` the bindings that the running code sees, innermost first, until it gives a result. A key may come
/// twice.
fn find_map<T>(mut find: impl FnMut(&Binding) -> Option<T>) -> Option<T> {
    with_current(|region| {
        let mut scope = region.env().vars;
        loop {
            scope = match scope? {
                VarScope::Table(vars) => return vars.table()?.iter().find_map(find),
                VarScope::One { binding, outer } => match find(binding) {
                    Some(found) => return Some(found),
                    None => *outer,
                },
                // SAFETY: the caller runs inside the computation, so the step that is running it has not ended.
                VarScope::OfStepper(root) => unsafe { root.parent() }?.env().vars,
            };
        }
    })
}

/// The innermost value bound to `key`.
pub(crate) fn get(key: Id) -> Option<Value> {
    find_map(|(bound, value)| (*bound == key).then(|| Arc::clone(value)))
}

/// Runs `f` with `key` bound to `value`.
pub(crate) fn bind<R>(key: Id, value: Value, f: impl FnOnce() -> R) -> R {
    with_current(|parent| {
        let table;
        let scope = match parent.env().vars {
            None | Some(VarScope::Table(_)) => {
                table = Vars::flatten(Some((key, value)));
                VarScope::Table(&table)
            }
            outer => VarScope::One { binding: (key, value), outer },
        };
        nest_with(&Env { vars: Some(&scope), ..*parent.env() }, |_| f())
    })
}
