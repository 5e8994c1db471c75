//! Binds `asm/aarch64.s`.

use std::arch::{asm, naked_asm};

use super::{Entry, HAS_UNWIND_TABLES};
use crate::sys::StackBounds;

#[derive(Default)]
#[repr(C)]
pub(super) struct Registers {
    sp: usize,
    ip: usize,
    x29: usize,
    x19: usize,
}

impl Registers {
    /// The switch counts as a call, so no red zone is in use below the stack pointer.
    pub(super) fn lowest_used_address(&self) -> Option<usize> {
        Some(self.sp)
    }
    #[inline(always)]
    pub(super) unsafe fn new(_stack: &StackBounds, start: *mut u8, entry: Entry) -> Registers {
        Registers { sp: start as usize, ip: fiber_entry as *const () as usize, x29: 0, x19: entry as usize }
    }
}

#[unsafe(naked)]
unsafe extern "C" fn fiber_entry() -> ! {
    naked_asm!(include_str!("../../../asm/aarch64.s"), entry = const 1, has_tables = const 1)
}

#[inline(always)]
pub(super) unsafe fn switch(save: *mut Registers, load: *const Registers, mut word: usize, _for_good: bool) -> usize {
    // SAFETY: when control comes back, the three saved registers are restored and all others are declared clobbered.
    unsafe {
        asm!(
            include_str!("../../../asm/aarch64.s"),
            entry = const 0,
            has_tables = const HAS_UNWIND_TABLES as u8,
            inout("x0") save => _,
            inout("x1") load => _,
            inout("x4") word,
            out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _,
            out("x25") _, out("x26") _, out("x27") _, out("x28") _,
            clobber_abi("C"),
        );
    }
    word
}
