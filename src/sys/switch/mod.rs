//! Leaving one stack for another.

#[cfg_attr(switch = "x86_64_sysv", path = "x86_64_sysv.rs")]
#[cfg_attr(switch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(switch = "riscv64", path = "riscv64.rs")]
#[cfg_attr(switch = "x86_64_windows", path = "x86_64_windows.rs")]
#[cfg_attr(switch = "boost", path = "boost.rs")]
mod back_end;
mod shadow_stack;

use std::cell::UnsafeCell;

#[cfg(not(apx))]
use back_end::switch;
pub(crate) use shadow_stack::check_shadow_stack;

use super::sanitizer::{self, Notes};
use crate::sys::StackBounds;

/// The first function on a new stack. Its argument is where the stack's frames begin.
pub(crate) type Entry = unsafe extern "C" fn(*mut u8) -> !;

/// Whether the compiler gives every function an unwind table. Unless a flag decides, it does so if panics unwind.
#[allow(dead_code, reason = "only the back ends that amend a DWARF table ask")]
const HAS_UNWIND_TABLES: bool =
    cfg!(any(unwind_tables = "always", all(unwind_tables = "for_panics", panic = "unwind")));

/// Where a stack that is not running goes on.
#[derive(Default)]
pub(crate) struct Context {
    registers: UnsafeCell<back_end::Registers>,
    notes: UnsafeCell<Notes>,
}

impl Context {
    pub(crate) const EXITED: usize = 1;

    /// A context that calls `entry(start)` with the stack pointer just below `start`.
    ///
    /// # Safety
    /// `start` is 16-byte aligned and inside `stack` below its header, and nothing below it is in use. The stack has
    /// its guard, and any earlier context on it has left through [`Context::exit`].
    #[inline(always)]
    pub(crate) unsafe fn new(stack: &StackBounds, start: *mut u8, entry: Entry) -> Context {
        let (notes, entry) = Notes::new(stack, entry);
        // SAFETY: the caller's contract.
        let registers = unsafe { back_end::Registers::new(stack, start, entry) };
        Context { registers: UnsafeCell::new(registers), notes: UnsafeCell::new(notes) }
    }

    /// # Safety
    /// No stack is suspended in this context.
    #[inline(always)]
    pub(crate) unsafe fn replace(&self, new: Context) {
        // SAFETY: a context is not shared between threads, and no reference into it outlives a call.
        unsafe {
            self.registers.get().write(new.registers.into_inner());
            self.notes.get().write(new.notes.into_inner());
        }
    }

    /// The lowest address that the stack suspended here still needs. `None` if this back end cannot tell, or if the
    /// pages below it must stay.
    pub(crate) fn lowest_used_address(&self) -> Option<usize> {
        // SAFETY: a context is not shared between threads, and no reference into it outlives a call.
        unsafe { &*self.registers.get() }.lowest_used_address()
    }

    /// Saves the running stack here and goes on at `to`. Returns when something switches back, with the `word`
    /// that it passed. A new context ignores the word.
    ///
    /// # Safety
    /// `to` is `self`; or it is new or was saved on this thread, and has not been resumed since. It may have been saved
    /// on another thread if none of its frames relies on its thread.
    #[inline(always)]
    pub(crate) unsafe fn switch(&self, to: *const Context, word: usize) -> usize {
        // SAFETY: the caller's contract.
        unsafe { self.pass(to, word, false) }
    }

    /// Leaves the running stack for good, passing [`Context::EXITED`].
    ///
    /// # Safety
    /// As for [`Context::switch`]; and nothing on the running stack is still needed.
    #[inline(always)]
    pub(crate) unsafe fn exit(to: *const Context) -> ! {
        // SAFETY: the caller's contract; nobody else knows the context that is saved, so nobody resumes it.
        unsafe {
            Context::default().pass(to, Context::EXITED, true);
            std::hint::unreachable_unchecked()
        }
    }

    /// # Safety
    /// As for [`Context::switch`].
    #[inline(always)]
    unsafe fn pass(&self, to: *const Context, word: usize, for_good: bool) -> usize {
        // SAFETY: the caller's contract; both contexts last at least until the other stack is running.
        unsafe {
            sanitizer::leave(self.notes.get(), (*to).notes.get(), for_good);
            let word = switch(self.registers.get(), (*to).registers.get(), word, for_good);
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
unsafe extern "sysv64" fn switch(
    save: *mut back_end::Registers,
    load: *const back_end::Registers,
    word: usize,
    for_good: bool,
) -> usize {
    // SAFETY: the caller's contract.
    unsafe { back_end::switch(save, load, word, for_good) }
}
