//! The switch of Boost.Context, through the `context` crate.
//!
//! Boost keeps a suspended stack's registers on that stack, and tells the stack that is resumed where they are. So it
//! is the resumed stack that fills in the other's [`Registers`].

use std::cell::Cell;
use std::ptr;

use ::context::stack::Stack;
use ::context::{Context, Transfer};

use super::Entry;
use crate::sys::StackBounds;

#[derive(Default)]
pub(super) struct Registers {
    suspended: Option<Context>,
    first_call: Option<(Entry, usize)>,
}

/// The arguments of a switch, which the resumed stack reads before anything else runs.
#[derive(Clone, Copy)]
struct Handover {
    save: *mut Registers,
    load: *const Registers,
    word: usize,
}

/// Boost does not say where a suspended stack ends.
pub(super) fn lowest_used_address(_: &Cell<Registers>) -> Option<usize> {
    None
}

impl Registers {
    #[inline]
    pub(super) unsafe fn new(stack: &StackBounds, start: *mut u8, entry: Entry) -> Registers {
        // SAFETY: the stack is unused from `start` down.
        let context = unsafe { Context::new(&Stack::new(start.cast(), stack.limit as *mut _), fiber_entry) };
        Registers { suspended: Some(context), first_call: Some((entry, start as usize)) }
    }
}

extern "C" fn fiber_entry(transfer: Transfer) -> ! {
    // On x86 Boost enters with the stack misaligned. A local like this makes the compiler align it for our callees.
    #[repr(align(32))]
    struct Realign(#[expect(dead_code)] u8);
    let realign = Realign(0);
    std::hint::black_box(&realign);
    // SAFETY: only `switch` resumes a context, and one that starts here came from `Registers::new`.
    unsafe {
        let (entry, start) = (*arrive(transfer).load).first_call.unwrap_unchecked();
        entry(start as *mut u8)
    }
}

/// # Safety
/// The transfer comes from [`switch`], and the stack that sent it has not been touched since.
#[inline(always)]
unsafe fn arrive(transfer: Transfer) -> Handover {
    // SAFETY: the caller's contract.
    unsafe {
        let handover = ptr::with_exposed_provenance::<Handover>(transfer.data).read();
        (*handover.save).suspended = Some(transfer.context);
        handover
    }
}

// Not always: in a debug build its locals would swell the frame of every function that may switch.
#[inline]
pub(super) unsafe fn switch(save: *mut Registers, load: *const Registers, word: usize, _for_good: bool) -> usize {
    if ptr::eq(save, load) {
        return word;
    }
    let handover = Handover { save, load, word };
    // SAFETY: `load` is new or suspended, so it holds a context, which is not used again before it is replaced.
    unsafe {
        let to = (&raw const (*load).suspended).read().unwrap_unchecked();
        arrive(to.resume((&raw const handover).expose_provenance())).word
    }
}
