//! The modules of the suite that concern stacks and switching.

#[path = "../common/mod.rs"]
mod common;
#[path = "../suite/support.rs"]
#[allow(dead_code, reason = "the other modules of the suite use the rest")]
mod support;

#[path = "../suite/backtrace.rs"]
mod backtrace;
#[path = "../suite/fiber.rs"]
mod fiber;
#[path = "../suite/overflow.rs"]
mod overflow;

#[cfg(feature = "branch-protection")]
mod branch_protection;
#[cfg(target_os = "macos")]
#[path = "../suite/macos.rs"]
mod macos;
// The test is written for the DWARF unwinder that comes with glibc, and a sanitizer may put off a signal.
#[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64", not(sanitizer)))]
#[path = "../suite/sampling.rs"]
mod sampling;
#[cfg(windows)]
#[path = "../suite/sampling_windows.rs"]
mod sampling;
#[cfg(target_os = "linux")]
#[path = "../suite/linux/signals.rs"]
mod signals;
#[cfg(windows)]
#[path = "../suite/windows.rs"]
mod windows;

/// An emulator that ignored the setting would pass everything else.
#[test]
#[cfg(unix)]
fn pages_have_the_size_that_the_emulator_was_given() {
    // SAFETY: `sysconf` has no preconditions.
    let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    std::env::var("QEMU_PAGESIZE").into_iter().for_each(|asked| assert_eq!(size.to_string(), asked));
}
