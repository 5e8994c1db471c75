//! Hardware shadow stacks, which would fault on the first return after a switch.

use std::io;

/// Fails if the calling thread has one.
pub(crate) fn check_shadow_stack() -> io::Result<()> {
    #[allow(unused_mut, reason = "a processor has at most one of these")]
    let (mut intel_pointer, mut arm_is_off) = (0usize, 1usize);
    // SAFETY: the instruction reads a register, and is a no-op where shadow stacks are absent or off.
    #[cfg(all(target_arch = "x86_64", not(target_vendor = "apple")))]
    unsafe {
        std::arch::asm!("rdsspq {}", inout(reg) intel_pointer, options(nomem, nostack, preserves_flags));
    }
    // SAFETY: `chkfeat x16` clears the bits of the features that are on, and is a no-op on older cores.
    #[cfg(all(target_arch = "aarch64", not(target_vendor = "apple")))]
    unsafe {
        std::arch::asm!("hint #40", inout("x16") arm_is_off, options(nomem, nostack, preserves_flags));
    }
    if intel_pointer != 0 || arm_is_off == 0 {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "fibers cannot run under a hardware shadow stack"));
    }
    Ok(())
}
