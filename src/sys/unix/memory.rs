//! Address space for stacks.

use std::{io, ptr};

use super::os::{MAP_FLAGS, install_guard, refuse_huge_pages};
use crate::sys::StackBounds;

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
        // SAFETY: a new anonymous mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, MAP_FLAGS, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        refuse_huge_pages(start as usize..start as usize + len);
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
    // SAFETY: the caller's contract.
    unsafe { install_guard(stack.guard..stack.limit) }
}
