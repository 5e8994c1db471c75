//! The calls that are made through libc, and those that every Unix has.

#[cfg_attr(any(target_os = "linux", target_os = "android"), path = "linux/mod.rs")]
#[cfg_attr(any(target_vendor = "apple", target_os = "freebsd"), path = "bsd.rs")]
mod kernel;
mod overflow;

/// Here the timeout of std's park is precise already.
pub(crate) use std::thread as park;
use std::{io, ptr};

pub(crate) use kernel::{DISCARD_KEEPS_GUARDS, affinity, discard_pages, fence, guard_in_bulk, lower_thread_priority};
pub(crate) use overflow::watch_for_overflow;

use super::StackBounds;

/// The bytes at the top of a stack that are not for frames.
pub(crate) const STACK_HEADER: usize = 0;

pub(crate) fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Readable and writable memory that costs nothing until it is touched.
pub(crate) struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    pub(crate) fn new(len: usize) -> io::Result<Mapping> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new anonymous mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, protection, kernel::MAP_FLAGS, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // A huge page would make every stack resident in full. A kernel without them refuses, which is as good. Other
        // systems give one only to memory that asks for it or, as FreeBSD does, has used all of it.
        // SAFETY: the advice changes no contents.
        #[cfg(any(target_os = "linux", target_os = "android"))]
        let _ = unsafe { libc::madvise(start, len, libc::MADV_NOHUGEPAGE) };
        Ok(Mapping { start: start as usize, len })
    }

    pub(crate) fn start(&self) -> usize {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own.
        unsafe { libc::munmap(self.start as *mut _, self.len) };
    }
}

/// Makes `stack` ready for its first use.
///
/// # Safety
/// The stack is part of a [`Mapping`], and not in use.
pub(crate) unsafe fn guard_stack(stack: &StackBounds) -> io::Result<()> {
    let (start, len) = (stack.guard as *mut libc::c_void, stack.limit - stack.guard);
    // SAFETY: the caller's contract.
    let result = unsafe {
        // Markers are refused in locked memory, so even a kernel that has them may need `mprotect`.
        let is_marked = kernel::guard_advice().is_some_and(|advice| libc::madvise(start, len, advice) == 0);
        if is_marked { Ok(()) } else { check(libc::mprotect(start, len, libc::PROT_NONE)) }
    };
    if !cfg!(any(target_os = "linux", target_os = "android")) {
        return result;
    }
    let hint = "each guard takes two of the vm.max_map_count mappings";
    result.map_err(|error| io::Error::new(error.kind(), format!("{error}: {hint}")))
}

/// How many threads can run at once, given the calling thread's cores and the quota of the process.
pub(crate) fn own_parallelism() -> usize {
    // Only std looks at the quotas of parent cgroups. Only `num_cpus` has an answer where std has an error.
    num_cpus::get().min(std::thread::available_parallelism().map_or(usize::MAX, usize::from))
}

/// Turns a libc status into a result.
fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The same, for a call that returns the number of its error.
fn check_number(code: libc::c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}
