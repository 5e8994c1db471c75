//! The handlers that report a fiber's overflow, and treat any other fault on a fiber as it would be on a thread.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::{io, ptr};

use windows_sys::Win32::Foundation::EXCEPTION_STACK_OVERFLOW;
use windows_sys::Win32::Storage::FileSystem::WriteFile;
use windows_sys::Win32::System::Console::{GetStdHandle, STD_ERROR_HANDLE};
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, CONTEXT, EXCEPTION_CONTINUE_EXECUTION, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
    EXCEPTION_RECORD, UnhandledExceptionFilter,
};
use windows_sys::Win32::System::Kernel::{EXCEPTION_DISPOSITION, ExceptionContinueExecution, ExceptionContinueSearch};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetCurrentThreadStackLimits, TerminateProcess};

use crate::sys::{OnFault, stay_loaded};

/// It holds `None` if the system has refused the handler.
static ON_FAULT: OnceLock<Option<OnFault>> = OnceLock::new();

/// Prepares the calling thread to report an overflow of any fiber that it runs.
///
/// # Safety
/// `on_fault` does only what a signal handler may: it neither allocates nor waits for a lock.
pub(crate) unsafe fn watch_for_overflow(on_fault: OnFault) -> io::Result<()> {
    stay_loaded();
    // It goes ahead of std's handler, which would blame the thread.
    // SAFETY: the handler has the signature that is called for.
    let install = || (!unsafe { AddVectoredExceptionHandler(1, Some(on_exception)) }.is_null()).then_some(on_fault);
    let is_installed = ON_FAULT.get_or_init(install).is_some();
    if is_installed { Ok(()) } else { Err(io::Error::other("cannot add a handler for stack overflows")) }
}

unsafe extern "system" fn on_exception(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system passes a valid record, and the other pointers are to locals and to the text.
    unsafe {
        if (*(*exception).ExceptionRecord).ExceptionCode == EXCEPTION_STACK_OVERFLOW
            && let Some(Some(on_fault)) = ON_FAULT.get()
        {
            // Only the running stack can overflow, and a fiber's begins with its guard.
            let (mut bottom, mut top) = (0, 0);
            GetCurrentThreadStackLimits(&mut bottom, &mut top);
            on_fault(bottom, &|text| {
                WriteFile(GetStdHandle(STD_ERROR_HANDLE), text.as_ptr(), text.len() as u32, &mut 0, ptr::null_mut());
            });
        }
    }
    EXCEPTION_CONTINUE_SEARCH
}

/// The handler of a fiber's first frame. A thread's first frame has its like, which is how crash reporters are called.
pub(crate) unsafe extern "system" fn on_unhandled_exception(
    record: *mut EXCEPTION_RECORD,
    _frame: *const c_void,
    machine: *mut CONTEXT,
    _dispatcher: *const c_void,
) -> EXCEPTION_DISPOSITION {
    // SAFETY: the system passes a valid record and context.
    unsafe {
        match UnhandledExceptionFilter(&EXCEPTION_POINTERS { ExceptionRecord: record, ContextRecord: machine }) {
            EXCEPTION_CONTINUE_EXECUTION => return ExceptionContinueExecution,
            // A debugger is attached, and gets its second chance.
            EXCEPTION_CONTINUE_SEARCH => {}
            _ => _ = TerminateProcess(GetCurrentProcess(), (*record).ExceptionCode as u32),
        }
    }
    ExceptionContinueSearch
}
