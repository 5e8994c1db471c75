//! What macOS does in its own way, or not at all.

use std::io;
use std::ops::Range;

use super::check;

pub(super) const MAP_FLAGS: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
pub(crate) const DISCARD_KEEPS_GUARDS: bool = false;

/// Puts the calling thread in the class for long work that the user is not waiting for. The one class below that would
/// also throttle its I/O, and keep it off the fast cores while they are idle.
pub(crate) fn lower_thread_priority() -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    match unsafe { libc::pthread_set_qos_class_self_np(libc::qos_class_t::QOS_CLASS_UTILITY, 0) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// Anonymous memory gets huge pages only if it asks for them.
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

/// No call confines a thread to a core.
pub(crate) mod affinity {
    use std::io;

    pub(crate) fn allowed_cores() -> io::Result<Vec<usize>> {
        Err(unsupported())
    }

    pub(crate) fn confine_to(_cores: &[usize]) -> io::Result<()> {
        Err(unsupported())
    }

    fn unsupported() -> io::Error {
        io::Error::new(io::ErrorKind::Unsupported, "an affinity cannot be set: macOS does not confine threads to cores")
    }
}

/// No call is documented to fence other threads.
pub(crate) mod fence {
    pub(crate) fn is_available() -> bool {
        false
    }

    #[must_use]
    pub(crate) fn all_threads() -> bool {
        false
    }
}
