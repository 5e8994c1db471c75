//! The calls that are made through windows-sys. Those in this file give address space for stacks, which the system
//! commits as it does a thread's. `asm/x86_64_windows.s` has a diagram.

pub(crate) mod affinity;
mod exceptions;
pub(crate) mod fence;
pub(crate) mod park;

use std::{io, ptr};

pub(crate) use affinity::{lower_thread_priority, own_parallelism};
pub(crate) use exceptions::{on_unhandled_exception, watch_for_overflow};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_DECOMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_GUARD, PAGE_READWRITE, VirtualAlloc, VirtualFree,
};

use crate::base::tuning::FIRST_COMMIT;
use crate::sys::StackBounds;

/// The bytes at the top of a stack that are not for frames.
pub(crate) const STACK_HEADER: usize = 16;
pub(crate) const DISCARD_KEEPS_GUARDS: bool = false;
/// How much stack is left for the handler when the system raises an overflow. It comes out of the guard.
pub(crate) const OVERFLOW_ROOM: usize = 24 * 1024;

pub(crate) fn page_size() -> usize {
    4096
}

/// Address space that costs nothing until parts of it are committed.
pub(crate) struct Mapping(usize);

impl Mapping {
    pub(crate) fn new(len: usize) -> io::Result<Mapping> {
        // Reserved pages fault whatever their protection, but Wine gives this one to those that a stack grows into.
        // SAFETY: a new reservation at an address of the system's choice disturbs nothing.
        let start = unsafe { VirtualAlloc(ptr::null(), len, MEM_RESERVE, PAGE_READWRITE) };
        check(!start.is_null())?;
        Ok(Mapping(start as usize))
    }

    pub(crate) fn start(&self) -> usize {
        self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the reservation is this mapping's own.
        unsafe { VirtualFree(self.0 as *mut _, 0, MEM_RELEASE) };
    }
}

/// The word of the header that says how far down the stack is committed, while no fiber is on it.
#[inline(always)]
pub(crate) fn committed_limit(stack: &StackBounds) -> *mut usize {
    (stack.top - size_of::<usize>()) as *mut usize
}

/// Commits the top of `stack`, and below that the pages whose first touch makes it grow.
///
/// # Safety
/// The stack is part of a [`Mapping`], and is new or has been discarded.
pub(crate) unsafe fn guard_stack(stack: &StackBounds) -> io::Result<()> {
    let limit = stack.top - FIRST_COMMIT;
    let (tripwire, len) = (limit - OVERFLOW_ROOM - page_size(), OVERFLOW_ROOM + page_size());
    // SAFETY: the caller's contract; the smallest stack is larger than both ranges together.
    unsafe {
        check(!VirtualAlloc(limit as *const _, FIRST_COMMIT, MEM_COMMIT, PAGE_READWRITE).is_null())?;
        check(!VirtualAlloc(tripwire as *const _, len, MEM_COMMIT, PAGE_READWRITE | PAGE_GUARD).is_null())?;
        committed_limit(stack).write(limit);
    }
    Ok(())
}

/// Only Linux has a call for this, so no stack is done.
pub(crate) unsafe fn guard_in_bulk<'a>(_stacks: impl Iterator<Item = &'a StackBounds>) -> usize {
    0
}

/// Gives the memory behind `pages` back to the system.
///
/// # Safety
/// The pages are part of one [`Mapping`], and nothing needs their contents.
pub(crate) unsafe fn discard_pages(pages: std::ops::Range<usize>) {
    // SAFETY: the caller's contract.
    unsafe { VirtualFree(pages.start as *mut _, pages.len(), MEM_DECOMMIT) };
}

/// Turns the success of a call into a result.
fn check(succeeded: bool) -> io::Result<()> {
    if succeeded { Ok(()) } else { Err(io::Error::last_os_error()) }
}
