//! Values that are bound for a region, and inherited by the tasks made in it.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use crate::base::{Id, impl_debug};
use crate::context::vars;

/// Declares statics of type [`VarKey`](crate::task::VarKey), whose bindings are inherited by children of every kind.
///
/// ```
/// marline::task_var! {
///     static LOCALE: String;
/// }
///
/// let child = LOCALE.bind("fr".into(), || marline::spawn(|| LOCALE.get()));
/// assert_eq!(child.join().unwrap().as_deref(), Some("fr"));
/// assert_eq!(LOCALE.get(), None);
/// ```
#[macro_export]
macro_rules! task_var {
    ($($(#[$meta:meta])* $vis:vis static $name:ident: $ty:ty);* $(;)?) => {
        $($(#[$meta])* $vis static $name: $crate::task::VarKey<$ty> = $crate::task::VarKey::__new();)*
    };
}

/// A [`task_var!`](crate::task_var).
pub struct VarKey<T: 'static> {
    /// Gives each key an address of its own.
    _identity: AtomicU8,
    _type: PhantomData<fn(T) -> T>,
}

impl<T: Clone + Send + Sync + 'static> VarKey<T> {
    #[doc(hidden)]
    pub const fn __new() -> VarKey<T> {
        VarKey { _identity: AtomicU8::new(0), _type: PhantomData }
    }

    /// Runs `f` with the variable bound to `value`. Tasks spawned inside keep the binding after `f` has returned.
    pub fn bind<R>(&'static self, value: T, f: impl FnOnce() -> R) -> R {
        vars::bind(Id::of(self), Arc::new(value), f)
    }

    /// Calls `f` with the innermost binding. `f` may wait.
    pub fn with<R>(&'static self, f: impl FnOnce(Option<&T>) -> R) -> R {
        // SAFETY: only `bind` makes a value for this key, and it makes a `T`, which lasts for this call.
        vars::with(Id::of(self), |value| f(unsafe { value.cast::<T>().as_ref() }))
    }

    /// A clone of the innermost binding.
    pub fn get(&'static self) -> Option<T> {
        self.with(|value| value.cloned())
    }
}

impl_debug!([T] VarKey<T>, |_| {} ..);
