//! Starting a closure on a stack, and leaving one stack for another.

#[cfg_attr(any(switch = "x86_64_sysv", switch = "aarch64", switch = "riscv64"), path = "unix.rs")]
#[cfg_attr(switch = "x86_64_windows", path = "windows.rs")]
#[cfg_attr(switch = "boost", path = "boost.rs")]
mod back_end;
pub(super) mod shadow_stack;

use std::cell::Cell;

use back_end::Registers;
#[cfg(not(apx))]
use back_end::switch;

use super::os::STACK_HEADER;
use super::{StackBounds, sanitizer};

/// The first function on a new stack. Its argument is where the stack's frames begin.
type Entry = unsafe extern "C" fn(*mut u8) -> !;

/// Where a stack that is not running goes on.
#[derive(Default)]
pub(crate) struct Context {
    registers: Cell<Registers>,
    notes: Cell<sanitizer::Notes>,
}

/// A context that runs `body` on `stack`, and then leaves that stack for good, for the context that `body` returns.
///
/// # Safety
/// The stack has its guard and is unused, and stays so until `body` has returned and been left. `body` sets the current
/// region before it relies on one, does not unwind, and returns what [`Context::switch`] could go on at. It is leaked
/// if the context is never resumed.
#[inline(always)]
pub(crate) unsafe fn prepare<F: FnOnce() -> *const Context>(stack: StackBounds, body: F) -> Context {
    const { assert!(size_of::<F>() <= 256 && align_of::<F>() <= 16) };
    // The first frames of neighbours differ by cache lines, or their busy ends would share cache sets.
    let colour = ((stack.top >> 12) as u32).wrapping_mul(0x9E37_79B9) >> 28;
    let start = ((stack.top - STACK_HEADER - colour as usize * 64 - size_of::<F>()) & !15) as *mut u8;
    // SAFETY: `start` is aligned and inside the unused stack, with room for an `F` between it and the header.
    let registers = unsafe {
        start.cast::<F>().write(body);
        Registers::new(&stack, start, enter::<F>)
    };
    Context { registers: Cell::new(registers), notes: Cell::new(sanitizer::notes_for(&stack)) }
}

unsafe extern "C" fn enter<F: FnOnce() -> *const Context>(body: *mut u8) -> ! {
    // SAFETY: a switch has just come here, to where `prepare` put an `F`. Nothing on this stack is needed once that has
    // returned, and nobody knows the context that is then saved, so nobody resumes it.
    unsafe {
        sanitizer::arrive();
        let (to, gone) = (&*body.cast::<F>().read()(), Context::default());
        sanitizer::leave(gone.notes.as_ptr(), to.notes.as_ptr(), true);
        switch(gone.registers.as_ptr(), to.registers.as_ptr(), Context::EXITED, true);
        std::hint::unreachable_unchecked()
    }
}

impl Context {
    /// The word that a stack passes when it is left for good.
    pub(crate) const EXITED: usize = 1;

    #[inline(always)]
    pub(crate) fn replace(&self, new: Context) {
        self.registers.set(new.registers.into_inner());
        self.notes.set(new.notes.into_inner());
    }

    /// The lowest address that the stack suspended here still needs. `None` if this back end cannot tell, or if the
    /// pages below it must stay.
    pub(crate) fn lowest_used_address(&self) -> Option<usize> {
        back_end::lowest_used_address(&self.registers)
    }

    /// Saves the running stack here and goes on at `to`. Returns when something switches back, with the `word`
    /// that it passed. A new context ignores the word.
    ///
    /// # Safety
    /// `to` is `self`; or it is new or was saved on this thread, and has not been resumed since. It may have been saved
    /// on another thread if none of its frames relies on its thread.
    #[inline(always)]
    pub(crate) unsafe fn switch(&self, to: *const Context, word: usize) -> usize {
        // SAFETY: the caller's contract; both contexts last at least until the other stack is running.
        unsafe {
            sanitizer::leave(self.notes.as_ptr(), (*to).notes.as_ptr(), false);
            let word = switch(self.registers.as_ptr(), (*to).registers.as_ptr(), word, false);
            sanitizer::arrive();
            word
        }
    }
}

/// Intel's APX adds the registers r16 to r31. `clobber_abi` leaves them out and they cannot be named as clobbers, so
/// the compiler would keep values in them over an inlined switch. It keeps none there over a call with this ABI.
///
/// # Safety
/// As for [`Context::switch`].
#[cfg(apx)]
#[inline(never)]
unsafe extern "sysv64" fn switch(save: *mut Registers, load: *const Registers, word: usize, for_good: bool) -> usize {
    // SAFETY: the caller's contract.
    unsafe { back_end::switch(save, load, word, for_good) }
}
