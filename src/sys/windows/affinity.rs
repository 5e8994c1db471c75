//! The cores that the calling thread may run on.
//!
//! A thread's mask lies in one processor group. Core `n` of group `g` has the number `64 * g + n`.

use std::{io, ptr};

use windows_sys::Win32::System::SystemInformation::GROUP_AFFINITY;
use windows_sys::Win32::System::Threading::{GetCurrentThread, GetThreadGroupAffinity, SetThreadGroupAffinity};

use super::check;

const GROUP_SIZE: usize = usize::BITS as usize;

pub(crate) fn allowed_cores() -> io::Result<Vec<usize>> {
    let mut affinity = GROUP_AFFINITY::default();
    // SAFETY: the pointer is to a local.
    check(unsafe { GetThreadGroupAffinity(GetCurrentThread(), &mut affinity) } != 0)?;
    let first = usize::from(affinity.Group) * GROUP_SIZE;
    Ok((0..GROUP_SIZE).filter(|bit| affinity.Mask >> bit & 1 != 0).map(|bit| first + bit).collect())
}

/// Nothing needs this here, where a new thread gets the cores of the process and not those of its parent.
pub(crate) fn main_thread_cores() -> io::Result<Vec<usize>> {
    Err(io::ErrorKind::Unsupported.into())
}

/// `cores` are among those that one call of [`allowed_cores`] has given.
pub(crate) fn confine_to(cores: &[usize]) -> io::Result<()> {
    let mut affinity = GROUP_AFFINITY::default();
    for core in cores {
        affinity.Group = (core / GROUP_SIZE) as u16;
        affinity.Mask |= 1 << (core % GROUP_SIZE);
    }
    // SAFETY: the pointer is to a local.
    check(unsafe { SetThreadGroupAffinity(GetCurrentThread(), &affinity, ptr::null_mut()) } != 0)
}
