//! The calls that are made through windows-sys.

pub(crate) mod affinity;
mod exceptions;
pub(crate) mod fence;
mod library;
mod memory;
pub(crate) mod park;

pub(crate) use affinity::own_parallelism;
pub(super) use exceptions::on_unhandled_exception;
pub(crate) use exceptions::watch_for_overflow;
pub(super) use library::pin_own_library;
pub(crate) use memory::{DISCARD_KEEPS_GUARDS, Mapping, STACK_HEADER, discard_pages, guard_stack, page_size};
pub(super) use memory::{OVERFLOW_ROOM, committed_limit};

/// Lets the calling thread run only while no ordinary one wants the core.
pub(crate) fn lower_thread_priority() -> std::io::Result<()> {
    use windows_sys::Win32::System::Threading::{GetCurrentThread, SetThreadPriority, THREAD_PRIORITY_LOWEST};
    // SAFETY: the handle of the current thread is always valid.
    check(unsafe { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_LOWEST) } != 0)
}

/// Turns the success of a call into a result.
fn check(succeeded: bool) -> std::io::Result<()> {
    if succeeded { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}
