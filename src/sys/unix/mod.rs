//! The calls that are made through libc.

mod library;
mod memory;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod os;
mod overflow;
mod signal_stack;

pub(super) use library::pin_own_library;
pub(crate) use memory::{Mapping, STACK_HEADER, guard_stack, page_size};
#[cfg(target_os = "linux")]
pub(crate) use os::guard_in_bulk;
use os::install_guard;
pub(crate) use os::{DISCARD_KEEPS_GUARDS, affinity, discard_pages, fence, lower_thread_priority};
pub(crate) use overflow::watch_for_overflow;

/// Turns a libc status into a result.
fn check(status: libc::c_int) -> std::io::Result<()> {
    if status == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}
