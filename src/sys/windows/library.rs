//! Keeping the DLL that contains this code, if there is one, from being unloaded.

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};

/// Makes `FreeLibrary` leave this code mapped.
pub(in crate::sys) fn pin_own_library() {
    let flags = GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
    // SAFETY: with these flags the second argument is only looked up as an address, and the third is a temporary.
    unsafe { GetModuleHandleExW(flags, pin_own_library as *const _, &mut std::ptr::null_mut()) };
}
