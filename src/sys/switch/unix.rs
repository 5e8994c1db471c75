//! Binds the files in `asm/` that are for Unix. They differ only in the names of their registers.

use std::arch::{asm, naked_asm};
use std::cell::Cell;

use super::Entry;
use crate::sys::StackBounds;

/// Whether the compiler gives every function an unwind table. Unless a flag decides, it does so if panics unwind.
const HAS_TABLES: bool = cfg!(any(unwind_tables = "always", all(unwind_tables = "for_panics", panic = "unwind")));

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Registers {
    sp: usize,
    ip: usize,
    /// These two cannot be named as clobbers. On a new stack the second holds the function to call.
    frame_pointer: usize,
    base_pointer: usize,
}

impl Registers {
    #[inline(always)]
    pub(super) unsafe fn new(_stack: &StackBounds, start: *mut u8, entry: Entry) -> Registers {
        let ip = fiber_entry as *const () as usize;
        Registers { sp: start as usize, ip, frame_pointer: 0, base_pointer: entry as usize }
    }
}

/// The switch counts as a call, so no red zone is in use below the stack pointer.
pub(super) fn lowest_used_address(saved: &Cell<Registers>) -> Option<usize> {
    Some(saved.get().sp)
}

/// Takes a file, the registers that hold its three arguments, and those that a call would preserve and it does not.
macro_rules! bind {
    ($file:literal, [$save:tt, $load:tt, $word:tt], [$($clobbered:tt),*]) => {
        #[unsafe(naked)]
        unsafe extern "C" fn fiber_entry() -> ! {
            naked_asm!(include_str!($file), entry = const 1, has_tables = const 1)
        }

        #[inline(always)]
        pub(super) unsafe fn switch(save: *mut Registers, load: *const Registers, mut word: usize, _: bool) -> usize {
            // SAFETY: when control comes back, what was saved is restored. Every other register is declared clobbered,
            // or is the same on all stacks of a thread.
            unsafe {
                asm!(
                    include_str!($file),
                    entry = const 0,
                    has_tables = const HAS_TABLES as u8,
                    inout($save) save => _,
                    inout($load) load => _,
                    inout($word) word,
                    $(out($clobbered) _,)*
                    clobber_abi("C"),
                );
            }
            word
        }
    };
}

#[cfg(switch = "x86_64_sysv")]
bind!("../../../asm/x86_64_sysv.s", ["rdi", "rsi", "rdx"], ["r12", "r13", "r14", "r15"]);

#[cfg(switch = "aarch64")]
bind!("../../../asm/aarch64.s", ["x0", "x1", "x4"], ["x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28"]);

#[cfg(switch = "riscv64")]
bind!(
    "../../../asm/riscv64.s",
    ["a0", "a1", "a2"],
    [
        "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "fs0", "fs1", "fs2", "fs3", "fs4", "fs5", "fs6",
        "fs7", "fs8", "fs9", "fs10", "fs11"
    ]
);
