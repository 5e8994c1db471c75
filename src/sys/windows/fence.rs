//! A fence that one thread makes on behalf of all the others, which then need only a compiler fence.

use std::sync::LazyLock;
use std::sync::atomic::{Ordering, fence};

use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};
use windows_sys::Win32::System::Threading::FlushProcessWriteBuffers;
use windows_sys::s;

use crate::sys::sanitizer::IS_BLIND_TO_FENCES;

/// Whether [`all_threads`] can work in this process. Wine may accept the call and do nothing.
pub(crate) fn is_available() -> bool {
    // SAFETY: both names end with a zero, and ntdll is always loaded.
    static IS_WINE: LazyLock<bool> = LazyLock::new(|| unsafe {
        GetProcAddress(GetModuleHandleA(s!("ntdll.dll")), s!("wine_get_version")).is_some()
    });
    !IS_BLIND_TO_FENCES && !*IS_WINE
}

/// The call needs no preparation.
pub(crate) fn prepare() {}

/// Acts as a sequentially consistent fence at some point in every thread. False if the system cannot do that.
#[must_use]
pub(crate) fn all_threads() -> bool {
    fence(Ordering::SeqCst);
    // SAFETY: the call has no preconditions.
    unsafe { FlushProcessWriteBuffers() };
    fence(Ordering::SeqCst);
    is_available()
}
