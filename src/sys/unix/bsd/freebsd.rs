//! What FreeBSD does in its own way.

use std::io;

use crate::sys::unix::check;

pub(super) const SYSTEM: &str = "FreeBSD";

/// Puts the calling thread in the idle class, which the system may refuse to an ordinary user. A nice value would not
/// do: here it belongs to the whole process.
pub(crate) fn lower_thread_priority() -> io::Result<()> {
    let mut priority = libc::rtprio { type_: libc::RTP_PRIO_IDLE, prio: 0 };
    // SAFETY: the pointer is to a local. Id 0 is the calling thread.
    check(unsafe { libc::rtprio_thread(libc::RTP_SET, 0, &mut priority) })
}
