//! Binds `asm/riscv64.s`.

use std::arch::{asm, naked_asm};

use super::{Entry, HAS_UNWIND_TABLES};
use crate::sys::StackBounds;

#[derive(Default)]
#[repr(C)]
pub(super) struct Registers {
    sp: usize,
    ip: usize,
    s0: usize,
    s1: usize,
}

impl Registers {
    /// This ABI has no red zone below the stack pointer.
    pub(super) fn lowest_used_address(&self) -> Option<usize> {
        Some(self.sp)
    }
    #[inline(always)]
    pub(super) unsafe fn new(_stack: &StackBounds, start: *mut u8, entry: Entry) -> Registers {
        Registers { sp: start as usize, ip: fiber_entry as *const () as usize, s0: 0, s1: entry as usize }
    }
}

#[unsafe(naked)]
unsafe extern "C" fn fiber_entry() -> ! {
    naked_asm!(include_str!("../../../asm/riscv64.s"), entry = const 1, has_tables = const 1)
}

#[inline(always)]
pub(super) unsafe fn switch(save: *mut Registers, load: *const Registers, mut word: usize, _for_good: bool) -> usize {
    // SAFETY: when control comes back, the three saved registers are restored. gp and tp are the same on all stacks of
    // a thread, and all others are declared clobbered.
    unsafe {
        asm!(
            include_str!("../../../asm/riscv64.s"),
            entry = const 0,
            has_tables = const HAS_UNWIND_TABLES as u8,
            inout("a0") save => _,
            inout("a1") load => _,
            inout("a2") word,
            out("s2") _, out("s3") _, out("s4") _, out("s5") _, out("s6") _,
            out("s7") _, out("s8") _, out("s9") _, out("s10") _, out("s11") _,
            out("fs0") _, out("fs1") _, out("fs2") _, out("fs3") _, out("fs4") _, out("fs5") _,
            out("fs6") _, out("fs7") _, out("fs8") _, out("fs9") _, out("fs10") _, out("fs11") _,
            clobber_abi("C"),
        );
    }
    word
}
