//! The cores that the calling thread may run on, and its priority there.
//!
//! A thread's mask lies in one processor group. Core `n` of group `g` has the number `64 * g + n`.

use std::{io, ptr};

use windows_sys::Win32::System::SystemInformation::GROUP_AFFINITY;
use windows_sys::Win32::System::Threading::{
    GetActiveProcessorCount, GetCurrentProcess, GetCurrentThread, GetProcessAffinityMask, GetProcessGroupAffinity,
    GetThreadGroupAffinity, SetThreadGroupAffinity, SetThreadPriority, THREAD_PRIORITY_LOWEST,
};

use super::check;

const GROUP_SIZE: usize = usize::BITS as usize;

pub(crate) fn allowed_cores() -> io::Result<Vec<usize>> {
    let mut affinity = GROUP_AFFINITY::default();
    // SAFETY: the pointer is to a local.
    check(unsafe { GetThreadGroupAffinity(GetCurrentThread(), &mut affinity) } != 0)?;
    let first = usize::from(affinity.Group) * GROUP_SIZE;
    Ok((0..GROUP_SIZE).filter(|bit| affinity.Mask >> bit & 1 != 0).map(|bit| first + bit).collect())
}

/// How many new threads can run at once. They get the cores of the process. std and `num_cpus` count every core of one
/// group instead, whatever the mask.
pub(crate) fn own_parallelism() -> usize {
    /// The call may refuse an array that is aligned only as its elements are.
    #[repr(align(4))]
    struct Groups([u16; 64]);

    let (mut groups, mut group_count, mut mask, mut system_mask) = (Groups([0; 64]), 64, 0, 0);
    // SAFETY: the pointers are to locals, and `group_count` is the length of the array.
    let has_groups = unsafe {
        GetProcessAffinityMask(GetCurrentProcess(), &mut mask, &mut system_mask);
        GetProcessGroupAffinity(GetCurrentProcess(), &mut group_count, groups.0.as_mut_ptr()) != 0
    };
    // From Windows 11 a process spans all groups unless it is confined, and its mask describes only one of them.
    if has_groups && group_count > 1 && mask == system_mask {
        // SAFETY: the call takes no pointers.
        let cores_in = |&group: &u16| unsafe { GetActiveProcessorCount(group) } as usize;
        groups.0[..group_count.into()].iter().map(cores_in).sum()
    } else if mask != 0 {
        mask.count_ones() as usize
    } else {
        num_cpus::get()
    }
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

/// Lets the calling thread run only while no ordinary one wants the core.
pub(crate) fn lower_thread_priority() -> io::Result<()> {
    // SAFETY: the handle of the current thread is always valid.
    check(unsafe { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_LOWEST) } != 0)
}
