//! The cores that the calling thread may run on.

use std::io;

use crate::sys::unix::check;

type Word = libc::c_ulong;
const WORD_BITS: usize = Word::BITS as usize;
/// Linux's own limit.
const CORES: usize = 8192;
type Mask = [Word; CORES / WORD_BITS];

pub(crate) fn allowed_cores() -> io::Result<Vec<usize>> {
    cores_of(0)
}

/// The cores of the main thread, which stand for those that the process was given.
pub(crate) fn main_thread_cores() -> io::Result<Vec<usize>> {
    // The main thread has the id of the process.
    cores_of(std::process::id() as libc::pid_t)
}

/// Id 0 is the calling thread.
fn cores_of(thread: libc::pid_t) -> io::Result<Vec<usize>> {
    let mut mask: Mask = [0; _];
    // SAFETY: the kernel writes no more than the size given.
    check(unsafe { libc::sched_getaffinity(thread, size_of::<Mask>(), mask.as_mut_ptr().cast()) })?;
    Ok((0..CORES).filter(|core| mask[core / WORD_BITS] >> (core % WORD_BITS) & 1 != 0).collect())
}

/// Runs the calling thread, for a moment, on each core that the process may use.
pub(super) fn visit_every_core() -> io::Result<()> {
    let own = allowed_cores()?;
    // The kernel cuts a mask down to the process's cpuset, which may be wider than this thread's own mask.
    confine_to(&Vec::from_iter(0..CORES))?;
    let visited = allowed_cores().and_then(|all| all.into_iter().try_for_each(|core| confine_to(&[core])));
    confine_to(&own).and(visited)
}

/// At least one of `cores` is among those that the process may use.
pub(crate) fn confine_to(cores: &[usize]) -> io::Result<()> {
    let mut mask: Mask = [0; _];
    cores.iter().for_each(|core| mask[core / WORD_BITS] |= 1 << (core % WORD_BITS));
    // SAFETY: the kernel reads no more than the size given.
    check(unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), mask.as_ptr().cast()) })
}
