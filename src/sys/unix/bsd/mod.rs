//! What macOS, iOS and FreeBSD have in common.

#[cfg_attr(target_vendor = "apple", path = "apple.rs")]
#[cfg_attr(target_os = "freebsd", path = "freebsd.rs")]
mod system;

use std::io;
use std::ops::Range;

pub(crate) use system::lower_thread_priority;

use super::check;

pub(super) const MAP_FLAGS: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
pub(crate) const DISCARD_KEEPS_GUARDS: bool = false;

/// Anonymous memory gets a huge page only if it asks for one or, on FreeBSD, once it has used all of it.
pub(super) fn refuse_huge_pages(_pages: Range<usize>) {}

/// Makes `pages` fault on any access.
///
/// # Safety
/// The pages are part of a [`Mapping`](super::Mapping), and not in use.
pub(super) unsafe fn install_guard(pages: Range<usize>) -> io::Result<()> {
    // SAFETY: the caller's contract.
    check(unsafe { libc::mprotect(pages.start as *mut _, pages.len(), libc::PROT_NONE) })
}

/// Gives the memory behind `pages` back to the system, by mapping fresh pages over them. After `madvise` they would
/// go on counting against the process.
///
/// # Safety
/// The pages are part of one [`Mapping`](super::Mapping), and nothing needs their contents.
pub(crate) unsafe fn discard_pages(pages: Range<usize>) {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the caller's contract.
    unsafe { libc::mmap(pages.start as *mut _, pages.len(), protection, MAP_FLAGS | libc::MAP_FIXED, -1, 0) };
}

/// Apple's systems have no call that confines a thread to a core. FreeBSD's `cpuset_setaffinity` is not used.
pub(crate) mod affinity {
    use std::io;

    use super::system::SYSTEM;

    pub(crate) fn allowed_cores() -> io::Result<Vec<usize>> {
        Err(unsupported())
    }

    pub(crate) fn main_thread_cores() -> io::Result<Vec<usize>> {
        Err(unsupported())
    }

    pub(crate) fn confine_to(_cores: &[usize]) -> io::Result<()> {
        Err(unsupported())
    }

    fn unsupported() -> io::Error {
        let message = format!("an affinity cannot be set: marline does not confine threads to cores on {SYSTEM}");
        io::Error::new(io::ErrorKind::Unsupported, message)
    }
}

/// Apple documents no call that fences other threads, and FreeBSD has one only in its latest releases.
pub(crate) mod fence {
    pub(crate) fn is_available() -> bool {
        false
    }

    pub(crate) fn prepare() {}

    #[must_use]
    pub(crate) fn all_threads() -> bool {
        false
    }
}
