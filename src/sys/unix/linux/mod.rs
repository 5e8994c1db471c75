//! The calls that only Linux has, Android included. Those in this file guard stacks and give their memory back.
//!
//! `MADV_GUARD_INSTALL` (Linux 6.13) marks pages without splitting their mapping. `mprotect` costs two mappings a
//! stack, so under it the default `vm.max_map_count` ends at about 32,700 stacks.

pub(crate) mod affinity;
pub(crate) mod fence;

use std::io;

use std::os::fd::AsRawFd;
use std::sync::LazyLock;

pub(crate) use affinity::lower_thread_priority;

use super::{Mapping, check, page_size};
use crate::sys::StackBounds;

pub(super) const MAP_FLAGS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
pub(crate) const DISCARD_KEEPS_GUARDS: bool = true;

const MADV_GUARD_INSTALL: libc::c_int = 102;

/// Stands for the calling process (Linux 6.15). An older kernel refuses it.
const PIDFD_SELF: libc::c_int = -10000;

static MARKERS_WORK: LazyLock<bool> = LazyLock::new(|| markers_fault().unwrap_or(false));

/// Guards several stacks with one call, and says how many of the first are done. A second call gives each its top page,
/// which costs less than the fault that it would soon take.
///
/// # Safety
/// The stacks are parts of [`Mapping`]s, and not in use.
pub(crate) unsafe fn guard_in_bulk<'a>(stacks: impl Iterator<Item = &'a StackBounds>) -> usize {
    let range = |start: usize, end: usize| libc::iovec { iov_base: start as *mut _, iov_len: end - start };
    let ends = |stack: &StackBounds| (range(stack.guard, stack.limit), range(stack.top - page_size(), stack.top));
    let (guards, tops): (Vec<_>, Vec<_>) = stacks.map(ends).unzip();
    if guards.len() < 2 || !*MARKERS_WORK {
        return 0;
    }
    // SAFETY: the kernel only reads the list, and nothing needs the contents of the ranges.
    let advise = |ranges: &[libc::iovec], advice: libc::c_int| unsafe {
        libc::syscall(libc::SYS_process_madvise, PIDFD_SELF, ranges.as_ptr(), ranges.len(), advice, 0)
    };
    let Ok(bytes) = usize::try_from(advise(&guards, MADV_GUARD_INSTALL)) else { return 0 };
    advise(&tops, libc::MADV_POPULATE_WRITE);
    // All guards have the same size.
    bytes / guards[0].iov_len
}

/// The advice that makes pages a guard, if this kernel has it.
pub(super) fn guard_advice() -> Option<libc::c_int> {
    MARKERS_WORK.then_some(MADV_GUARD_INSTALL)
}

/// An emulator may accept the advice and do nothing, so have the kernel try to read a marked page.
fn markers_fault() -> io::Result<bool> {
    let page = Mapping::new(page_size())?;
    let (_reader, writer) = io::pipe()?;
    let start = page.start() as *mut libc::c_void;
    // SAFETY: the page is ours alone, and only the kernel reads it.
    let written = unsafe {
        check(libc::madvise(start, page_size(), MADV_GUARD_INSTALL))?;
        libc::write(writer.as_raw_fd(), start, 1)
    };
    Ok(written < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT))
}

/// Gives the memory behind `pages` back to the system. Guards among them stay.
///
/// # Safety
/// The pages are parts of [`Mapping`]s, and nothing needs their contents.
pub(crate) unsafe fn discard_pages(pages: std::ops::Range<usize>) {
    // SAFETY: the caller's contract.
    unsafe { libc::madvise(pages.start as *mut _, pages.len(), libc::MADV_DONTNEED) };
}
