//! Small tools, the priorities and the tuning constants.

mod locks;
mod priority;
mod timer_map;
pub(crate) mod tuning;

use std::io::Write;
use std::num::NonZero;
use std::sync::{LockResult, PoisonError};

pub(crate) use locks::{BiasedLock, Held, SpinGuard, SpinLock, back_off_until, spin_until};
pub use priority::Priority;
pub(crate) use priority::{PRIORITIES, PerPriority};
pub(crate) use timer_map::{TimerKey, TimerMap};

/// The identity of a value, taken from its address. It can be compared, but never followed.
///
/// Two values that are alive at the same time differ. A later value may get the identity of one that has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id(NonZero<usize>);

impl Id {
    #[inline(always)]
    pub(crate) fn of<T>(value: &T) -> Id {
        Id(std::ptr::NonNull::from(value).addr())
    }

    /// An identity that is no address of an aligned value, for something that must not be taken for a later one.
    pub(crate) fn numbered(number: usize) -> Id {
        Id(NonZero::<usize>::MIN | number << 1)
    }

    /// For keeping an optional identity in an atomic.
    #[inline(always)]
    pub(crate) fn to_word(id: Option<Id>) -> usize {
        id.map_or(0, |id| id.0.get())
    }

    pub(crate) fn from_word(word: usize) -> Option<Id> {
        NonZero::new(word).map(Id)
    }
}

/// Runs a closure when dropped, unwinding included.
pub(crate) struct Defer<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for Defer<F> {
    #[inline(always)]
    fn drop(&mut self) {
        (self.0)();
    }
}

/// For the library's own uses of std's locks, none of which leaves its data half changed after a panic.
pub(crate) trait IgnorePoison<T> {
    fn ignore_poison(self) -> T;
}

impl<T> IgnorePoison<T> for LockResult<T> {
    fn ignore_poison(self) -> T {
        self.unwrap_or_else(PoisonError::into_inner)
    }
}

/// Writes a line to standard error. Unlike with `eprintln!`, a test harness cannot capture the text and then lose it
/// when the process hangs or aborts.
#[cold]
pub(crate) fn warn(message: std::fmt::Arguments<'_>) {
    let _ = writeln!(std::io::stderr(), "marline: {message}");
}

/// Ends the process for a fault that can be neither unwound nor waited out.
#[cold]
pub(crate) fn fatal(reason: std::fmt::Arguments<'_>) -> ! {
    warn(reason);
    std::process::abort()
}

/// Implements `Debug` for a type whose own fields would tell a user nothing. A closing `..` says that it has more.
macro_rules! impl_debug {
    ([$($generics:tt)*] $ty:ty, |$this:pat_param| { $($field:ident: $value:expr),* } $($more:tt)?) => {
        impl<$($generics)*> std::fmt::Debug for $ty {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let name = stringify!($ty).split('<').next().unwrap_or_default().trim_end();
                let ($this, mut text) = (self, f.debug_struct(name));
                $(text.field(stringify!($field), &$value);)*
                if stringify!($($more)?).is_empty() { text.finish() } else { text.finish_non_exhaustive() }
            }
        }
    };
}

pub(crate) use impl_debug;
