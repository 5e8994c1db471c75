//! Keeping the shared library that contains this code, if there is one, from being unloaded.

/// Makes `dlclose` leave this code mapped. It does nothing if the code is part of the program itself.
#[cfg(not(target_feature = "crt-static"))]
pub(in crate::sys) fn pin_own_library() {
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
#[cfg(target_feature = "crt-static")]
pub(in crate::sys) fn pin_own_library() {}
