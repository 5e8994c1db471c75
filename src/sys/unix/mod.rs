//! The calls that are made through libc.

mod library;
mod memory;
#[cfg_attr(any(target_os = "linux", target_os = "android"), path = "linux/mod.rs")]
#[cfg_attr(any(target_vendor = "apple", target_os = "freebsd"), path = "bsd/mod.rs")]
mod os;
mod overflow;
mod signal_stack;

pub(super) use library::pin_own_library;
pub(crate) use memory::{Mapping, STACK_HEADER, guard_stack, page_size};
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(crate) use os::guard_in_bulk;
use os::install_guard;
pub(crate) use os::{DISCARD_KEEPS_GUARDS, affinity, discard_pages, fence, lower_thread_priority};
pub(crate) use overflow::watch_for_overflow;

/// Here the timeout of std's park is precise already.
pub(crate) mod park {
    pub(crate) use std::thread::{Thread, current, park, park_timeout};
}

/// How many threads can run at once, given the calling thread's cores and the quota of the process.
pub(crate) fn own_parallelism() -> usize {
    // Only std looks at the quotas of parent cgroups. Only `num_cpus` has an answer where std has an error.
    num_cpus::get().min(std::thread::available_parallelism().map_or(usize::MAX, usize::from))
}

/// Turns a libc status into a result.
fn check(status: libc::c_int) -> std::io::Result<()> {
    if status == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}
