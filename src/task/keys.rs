//! The keys of a task's state: locals, of which each task has its own, and variables, which are bound for a region and
//! inherited by the tasks made in it.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use crate::base::{Id, impl_debug};
use crate::context::{strand, vars};

/// Declares statics of type [`LocalKey`](crate::task::LocalKey), which hold a fresh value in each task.
///
/// Tasks share their thread's `thread_local!`s, so use this for state that must not be seen by another task during a
/// wait.
///
/// ```
/// use std::cell::Cell;
///
/// marline::task_local! {
///     static DEPTH: Cell<u32> = Cell::new(0);
/// }
///
/// DEPTH.with(|depth| depth.set(5));
/// assert_eq!(marline::spawn(|| DEPTH.with(Cell::get)).join().unwrap(), 0);
/// ```
#[macro_export]
macro_rules! task_local {
    ($($(#[$meta:meta])* $vis:vis static $name:ident: $ty:ty = $value:expr);* $(;)?) => {
        $($(#[$meta])* $vis static $name: $crate::task::LocalKey<$ty> = $crate::task::LocalKey::__new(|| $value);)*
    };
}

/// A [`task_local!`](crate::task_local).
///
/// Each task, each side of a [`join`](super::join) and each thread outside them has its own value, made on first use.
/// A task's values are dropped, newest first, before it counts as finished. A destructor that uses a value which has
/// gone makes it afresh; where that goes round in a circle, the ninth in line is leaked. So is a value that a
/// `thread_local!`'s destructor makes after its thread's own values have been dropped.
pub struct LocalKey<T: 'static> {
    make: fn() -> T,
    /// Gives each key an address of its own.
    _identity: AtomicU8,
}

impl<T: 'static> LocalKey<T> {
    #[doc(hidden)]
    pub const fn __new(make: fn() -> T) -> LocalKey<T> {
        LocalKey { make, _identity: AtomicU8::new(0) }
    }

    /// Calls `f` with the calling task's value. `f` may wait.
    #[inline]
    pub fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        // SAFETY: only this function makes a value for this key, and it makes a `T`.
        f(&*unsafe { strand::local(Id::of(self), self.make) })
    }
}

impl_debug!([T] LocalKey<T>, |_| {} ..);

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
    #[inline]
    pub fn bind<R>(&'static self, value: T, f: impl FnOnce() -> R) -> R {
        vars::bind(Id::of(self), Arc::new(value), f)
    }

    /// Calls `f` with the innermost binding. `f` may wait.
    #[inline]
    pub fn with<R>(&'static self, f: impl FnOnce(Option<&T>) -> R) -> R {
        // SAFETY: only `bind` makes a value for this key, and it makes a `T`, which lasts for this call.
        vars::with(Id::of(self), |value| f(unsafe { value.cast::<T>().as_ref() }))
    }

    /// A clone of the innermost binding.
    #[inline]
    pub fn get(&'static self) -> Option<T> {
        self.with(|value| value.cloned())
    }
}

impl_debug!([T] VarKey<T>, |_| {} ..);
