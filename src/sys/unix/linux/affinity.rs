//! The cores that the calling thread may run on, and its priority there.

use std::io;

use crate::sys::os::check;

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
    let in_use = (0..mask.len()).filter(|&word| mask[word] != 0);
    let cores = in_use.flat_map(|word| word * WORD_BITS..(word + 1) * WORD_BITS);
    Ok(cores.filter(|core| mask[core / WORD_BITS] >> (core % WORD_BITS) & 1 != 0).collect())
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

/// Makes the calling thread as nice as can be. In the idle class it could hold up the exit of its process for a second
/// on a busy machine.
pub(crate) fn lower_thread_priority() -> io::Result<()> {
    // SAFETY: the call takes no pointers. On Linux, id 0 is the calling thread alone.
    check(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 19) })
}
