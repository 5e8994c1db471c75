//! The calls that only Linux has, Android included.

pub(crate) mod affinity;
pub(crate) mod fence;
mod guard;

use std::ops::Range;

pub(crate) use guard::guard_in_bulk;
pub(super) use guard::install_guard;

pub(super) const MAP_FLAGS: libc::c_int =
    libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
pub(crate) const DISCARD_KEEPS_GUARDS: bool = true;

/// Makes the calling thread as nice as can be. In the idle class it could hold up the exit of its process for a second
/// on a busy machine.
pub(crate) fn lower_thread_priority() -> std::io::Result<()> {
    // SAFETY: the call takes no pointers. On Linux, id 0 is the calling thread alone.
    super::check(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 19) })
}

/// A huge page would make every stack resident in full. A kernel without them refuses, which is as good.
pub(super) fn refuse_huge_pages(pages: Range<usize>) {
    // SAFETY: the advice changes no contents.
    unsafe { libc::madvise(pages.start as *mut _, pages.len(), libc::MADV_NOHUGEPAGE) };
}

/// Gives the memory behind `pages` back to the system. Guards among them stay.
///
/// # Safety
/// The pages are parts of [`Mapping`](super::Mapping)s, and nothing needs their contents.
pub(crate) unsafe fn discard_pages(pages: Range<usize>) {
    // SAFETY: the caller's contract.
    unsafe { libc::madvise(pages.start as *mut _, pages.len(), libc::MADV_DONTNEED) };
}
