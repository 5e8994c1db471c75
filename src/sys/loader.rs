//! A shared library that has used marline stays loaded until the process ends.
//!
//! Fault handlers and threads run this library's code long after the call that set them up. They
//! cannot be withdrawn as it unloads: another handler may have been chained in front of ours, and the default
//! scheduler's threads may be in the middle of a task.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Call this before leaving behind a thread or a pointer to a function.
pub(crate) fn stay_loaded() {
    // A `Once` could deadlock: its first caller needs the loader's lock, which a second may hold in a constructor.
    static IS_PINNED: AtomicBool = AtomicBool::new(false);
    if !IS_PINNED.swap(true, Relaxed) {
        pin_own_library();
    }
}

/// Makes `dlclose` leave this code mapped. It does nothing if the code is part of the program itself.
#[cfg(all(unix, not(target_feature = "crt-static")))]
fn pin_own_library() {
    // SAFETY: all zeros is a valid `Dl_info`. The name that `dladdr` puts there lasts while this code is loaded, and
    // with `RTLD_NOLOAD` no new code is loaded or run.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(pin_own_library as *const _, &mut info) != 0
            && libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE).is_null()
        {
            // A program cannot be opened by its name. The host must not take this error for one of its own.
            libc::dlerror();
        }
    }
}

/// A static program has no loader, and the linker warns of any use of one.
#[cfg(all(unix, target_feature = "crt-static"))]
fn pin_own_library() {}

/// Makes `FreeLibrary` leave this code mapped.
#[cfg(windows)]
fn pin_own_library() {
    use windows_sys::Win32::System::LibraryLoader as loader;

    let flags = loader::GET_MODULE_HANDLE_EX_FLAG_PIN | loader::GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
    // SAFETY: with these flags the second argument is only looked up as an address, and the third is a temporary.
    unsafe { loader::GetModuleHandleExW(flags, pin_own_library as *const _, &mut std::ptr::null_mut()) };
}
