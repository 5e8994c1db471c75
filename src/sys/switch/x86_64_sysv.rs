//! Binds `asm/x86_64_sysv.s`.

use std::arch::{asm, naked_asm};

use super::{Entry, HAS_UNWIND_TABLES};
use crate::sys::StackBounds;

#[derive(Default)]
#[repr(C)]
pub(super) struct Registers {
    sp: usize,
    ip: usize,
    rbp: usize,
    rbx: usize,
}

impl Registers {
    /// The switch counts as a call, so no red zone is in use below the stack pointer.
    pub(super) fn lowest_used_address(&self) -> Option<usize> {
        Some(self.sp)
    }
    #[inline(always)]
    pub(super) unsafe fn new(_stack: &StackBounds, start: *mut u8, entry: Entry) -> Registers {
        Registers { sp: start as usize, ip: fiber_entry as *const () as usize, rbp: 0, rbx: entry as usize }
    }
}

#[unsafe(naked)]
unsafe extern "C" fn fiber_entry() -> ! {
    naked_asm!(include_str!("../../../asm/x86_64_sysv.s"), entry = const 1, has_tables = const 1)
}

#[inline(always)]
pub(super) unsafe fn switch(save: *mut Registers, load: *const Registers, mut word: usize, _for_good: bool) -> usize {
    // SAFETY: when control comes back, the three saved registers are restored and all others are declared clobbered.
    unsafe {
        asm!(
            include_str!("../../../asm/x86_64_sysv.s"),
            entry = const 0,
            has_tables = const HAS_UNWIND_TABLES as u8,
            inout("rdi") save => _,
            inout("rsi") load => _,
            inout("rdx") word,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("sysv64"),
        );
    }
    word
}
