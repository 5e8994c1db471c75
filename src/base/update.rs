//! Changing an atomic by a function of its value.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering};

/// std's `try_update`. The oldest Rust that we support has only its old name, which later ones deprecate.
pub(crate) trait UpdateIf<T> {
    fn update_if(&self, set: Ordering, fetch: Ordering, change: impl FnMut(T) -> Option<T>) -> Result<T, T>;
}

macro_rules! update_if {
    ($($atomic:ty: $t:ty),*) => {$(
        impl UpdateIf<$t> for $atomic {
            #[allow(deprecated)]
            fn update_if(&self, set: Ordering, fetch: Ordering, change: impl FnMut($t) -> Option<$t>) -> Result<$t, $t> {
                self.fetch_update(set, fetch, change)
            }
        }
    )*};
}

update_if!(AtomicU8: u8, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);
