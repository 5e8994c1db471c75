//! Binds `asm/x86_64_windows.s`.

use std::arch::{asm, naked_asm};
use std::cell::Cell;

use super::Entry;
use crate::sys::StackBounds;
use crate::sys::os::{OVERFLOW_ROOM, committed_limit, on_unhandled_exception};

#[derive(Default)]
#[repr(C)]
pub(super) struct Registers {
    sp: usize,
    ip: usize,
    rbp: usize,
    rbx: usize,
    exception_list: usize,
    stack_base: usize,
    stack_limit: usize,
    deallocation_stack: usize,
    guaranteed_stack_bytes: u32,
    /// What an unwinder takes for the return address while these registers are being loaded.
    zero: usize,
}

/// The system grows a stack through a guard page below its committed part, so no page of that part may go.
pub(super) fn lowest_used_address(_: &Cell<Registers>) -> Option<usize> {
    None
}

impl Registers {
    #[inline(always)]
    pub(super) unsafe fn new(stack: &StackBounds, start: *mut u8, entry: Entry) -> Registers {
        let return_address = start.cast::<usize>().wrapping_sub(1);
        // SAFETY: the stack is ready for use, so its header is set, and it is committed for some KiB below `start`.
        let stack_limit = unsafe {
            return_address.write(0);
            committed_limit(stack).read()
        };
        Registers {
            sp: return_address as usize,
            ip: fiber_entry as *const () as usize,
            rbx: entry as usize,
            // The end of the list. Windows keeps none on this architecture, but Wine does.
            exception_list: usize::MAX,
            stack_base: stack.top,
            stack_limit,
            deallocation_stack: stack.guard,
            guaranteed_stack_bytes: OVERFLOW_ROOM as u32,
            ..Registers::default()
        }
    }
}

#[unsafe(naked)]
unsafe extern "C" fn fiber_entry() -> ! {
    naked_asm!(
        include_str!("../../../asm/x86_64_windows.s"),
        entry = const 1,
        load = const 0,
        for_good = const 0,
        this = sym fiber_entry,
        last_handler = sym on_unhandled_exception,
        load_registers = const 0,
    )
}

/// The second half of [`switch`], which jumps here.
#[unsafe(naked)]
unsafe extern "C" fn load_registers() -> ! {
    naked_asm!(
        include_str!("../../../asm/x86_64_windows.s"),
        entry = const 0,
        load = const 1,
        for_good = const 0,
        this = sym load_registers,
        last_handler = const 0,
        load_registers = const 0,
    )
}

#[inline(always)]
pub(super) unsafe fn switch(save: *mut Registers, load: *const Registers, mut word: usize, for_good: bool) -> usize {
    macro_rules! switch {
        ($for_good:literal) => {
            asm!(
                include_str!("../../../asm/x86_64_windows.s"),
                entry = const 0,
                load = const 0,
                for_good = const $for_good,
                this = const 0,
                last_handler = const 0,
                load_registers = sym load_registers,
                inout("rdi") save => _,
                inout("rsi") load => _,
                inout("rdx") word,
                out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                // Unlike that of Windows, this ABI preserves no vector register.
                clobber_abi("sysv64"),
            )
        };
    }
    // SAFETY: when control comes back, what was saved is restored and all other registers are declared clobbered.
    // Only a fiber's stack is left for good, and that has a header.
    unsafe { if for_good { switch!(1) } else { switch!(0) } }
    word
}
