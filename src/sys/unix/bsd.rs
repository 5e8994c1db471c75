//! What macOS, iOS and FreeBSD do in their own way.

use std::io;

use crate::sys::StackBounds;

pub(super) const MAP_FLAGS: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
pub(crate) const DISCARD_KEEPS_GUARDS: bool = false;

/// Puts the calling thread in the class for long work that the user is not waiting for. The one class below that would
/// also throttle its I/O, and keep it off the fast cores while they are idle.
#[cfg(target_vendor = "apple")]
pub(crate) fn lower_thread_priority() -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    super::check_number(unsafe { libc::pthread_set_qos_class_self_np(libc::qos_class_t::QOS_CLASS_UTILITY, 0) })
}

/// Puts the calling thread in the idle class, which the system may refuse to an ordinary user. A nice value would not
/// do: here it belongs to the whole process.
#[cfg(target_os = "freebsd")]
pub(crate) fn lower_thread_priority() -> io::Result<()> {
    let mut priority = libc::rtprio { type_: libc::RTP_PRIO_IDLE, prio: 0 };
    // SAFETY: the pointer is to a local. Id 0 is the calling thread.
    super::check(unsafe { libc::rtprio_thread(libc::RTP_SET, 0, &mut priority) })
}

/// Only Linux can make a guard with `madvise`.
pub(super) fn guard_advice() -> Option<libc::c_int> {
    None
}

/// Only Linux has a call for this, so no stack is done.
pub(crate) unsafe fn guard_in_bulk<'a>(_stacks: impl Iterator<Item = &'a StackBounds>) -> usize {
    0
}

/// Gives the memory behind `pages` back to the system, by mapping fresh pages over them. After `madvise` they would
/// go on counting against the process.
///
/// # Safety
/// The pages are part of one [`Mapping`](super::Mapping), and nothing needs their contents.
pub(crate) unsafe fn discard_pages(pages: std::ops::Range<usize>) {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the caller's contract.
    unsafe { libc::mmap(pages.start as *mut _, pages.len(), protection, MAP_FLAGS | libc::MAP_FIXED, -1, 0) };
}

/// Apple's systems have no call that confines a thread to a core. FreeBSD's `cpuset_setaffinity` is not used.
pub(crate) mod affinity {
    use std::io;

    pub(crate) use allowed_cores as main_thread_cores;

    pub(crate) fn allowed_cores() -> io::Result<Vec<usize>> {
        let apple = if cfg!(target_os = "ios") { "iOS" } else { "macOS" };
        let system = if cfg!(target_os = "freebsd") { "FreeBSD" } else { apple };
        let message = format!("an affinity cannot be set: marline does not confine threads to cores on {system}");
        Err(io::Error::new(io::ErrorKind::Unsupported, message))
    }

    pub(crate) fn confine_to(_cores: &[usize]) -> io::Result<()> {
        allowed_cores().map(drop)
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
