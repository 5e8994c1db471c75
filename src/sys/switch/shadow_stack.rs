//! Hardware shadow stacks, which would fault on the first return after a switch.

use std::io;

/// Fails if the calling thread has one.
pub(crate) fn check_shadow_stack() -> io::Result<()> {
    if is_on() {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "fibers cannot run under a hardware shadow stack"));
    }
    Ok(())
}

#[cfg(all(target_arch = "x86_64", not(target_vendor = "apple")))]
fn is_on() -> bool {
    let mut pointer = 0usize;
    // SAFETY: the instruction reads a register, and is a no-op where shadow stacks are absent or off.
    unsafe { std::arch::asm!("rdsspq {}", inout(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer != 0
}

#[cfg(all(target_arch = "aarch64", not(target_vendor = "apple")))]
fn is_on() -> bool {
    let mut is_off = 1usize;
    // SAFETY: `chkfeat x16` clears the bits of the features that are on, and is a no-op on older cores.
    unsafe { std::arch::asm!("hint #40", inout("x16") is_off, options(nomem, nostack, preserves_flags)) };
    is_off == 0
}

#[cfg(any(target_vendor = "apple", not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
fn is_on() -> bool {
    false
}
