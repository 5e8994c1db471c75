//! A profiler may stop a thread at any instruction and unwind it, also in the middle of a switch.

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use windows_sys::Win32::Foundation::EXCEPTION_SINGLE_STEP;
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, CONTEXT, EXCEPTION_CONTINUE_EXECUTION, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
    RaiseException, RtlLookupFunctionEntry, RtlVirtualUnwind, UNW_FLAG_NHANDLER,
};

use crate::common::in_child;
use crate::support::*;

/// The bit of the flags register that makes the processor trap after the next instruction.
const TRAP_FLAG: u32 = 1 << 8;

static IS_STEPPING: AtomicBool = AtomicBool::new(true);
static SAMPLES: Counter = Counter::new();
static STRAYS: Counter = Counter::new();

/// Whether each return address leads to a function, until one is zero.
///
/// # Safety
/// The registers are those of the calling thread, at an exception that it is still handling.
unsafe fn unwinds_cleanly(mut registers: CONTEXT) -> bool {
    for depth in 0..200 {
        let (address, mut image) = (registers.Rip, 0);
        // SAFETY: the stack that the registers describe is alive, and the other pointers are to locals.
        unsafe {
            let function = RtlLookupFunctionEntry(address, &mut image, ptr::null_mut());
            if function.is_null() {
                // Only a leaf may lack a table, and the switch is never in one.
                return address == 0 || depth == 0;
            }
            let (mut data, mut frame) = (ptr::null_mut(), 0);
            let no_pointers = ptr::null_mut();
            RtlVirtualUnwind(
                UNW_FLAG_NHANDLER,
                image,
                address,
                function,
                &mut registers,
                &mut data,
                &mut frame,
                no_pointers,
            );
        }
    }
    false
}

unsafe extern "system" fn sample(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system passes a valid record and the registers of this thread.
    let (record, registers) = unsafe { (&*(*exception).ExceptionRecord, &mut *(*exception).ContextRecord) };
    if record.ExceptionCode != EXCEPTION_SINGLE_STEP {
        return EXCEPTION_CONTINUE_SEARCH;
    }
    if IS_STEPPING.load(SeqCst) {
        // SAFETY: as above.
        if SAMPLES.bump() > 0 && !unsafe { unwinds_cleanly(*registers) } {
            STRAYS.bump();
            eprintln!("astray at {:#x}", registers.Rip);
        }
        registers.EFlags |= TRAP_FLAG;
    }
    EXCEPTION_CONTINUE_EXECUTION
}

#[test]
fn every_instruction_of_a_fibers_life_unwinds_cleanly() {
    let exit = in_child(|| {
        // The first use sets up the thread, which is of no interest here.
        switch_back_and_forth(|| false);
        // SAFETY: the handler has the right signature, and continues from this exception with the trap flag set.
        unsafe {
            AddVectoredExceptionHandler(1, Some(sample));
            RaiseException(EXCEPTION_SINGLE_STEP as u32, 0, 0, ptr::null());
        }
        let rounds = Counter::new();
        switch_back_and_forth(|| rounds.bump() < 2);
        IS_STEPPING.store(false, SeqCst);
        assert!(SAMPLES.get() >= 100);
        assert_eq!(STRAYS.get(), 0, "of {} traces, these went astray", SAMPLES.get());
    });
    exit.assert_finished();
}
