//! What macOS and iOS do in their own way.

use std::io;

pub(super) const SYSTEM: &str = if cfg!(target_os = "ios") { "iOS" } else { "macOS" };

/// Puts the calling thread in the class for long work that the user is not waiting for. The one class below that would
/// also throttle its I/O, and keep it off the fast cores while they are idle.
pub(crate) fn lower_thread_priority() -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    match unsafe { libc::pthread_set_qos_class_self_np(libc::qos_class_t::QOS_CLASS_UTILITY, 0) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
