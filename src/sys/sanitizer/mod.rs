//! Tells a sanitizer, if the build has one, that the thread has moved to another stack.
//!
//! Each [`Context`](super::Context) has `Notes`. A stack calls `leave` just before it switches, and the other calls
//! `arrive` before anything else: after its own switch, or at its entry.
//! A stack that exits is still running on what the sanitizer keeps for it, so that is freed by the one that arrives.

#[cfg_attr(sanitizer = "address", path = "address.rs")]
#[cfg_attr(sanitizer = "thread", path = "thread.rs")]
#[cfg_attr(not(sanitizer), path = "none.rs")]
mod back_end;

#[cfg(sanitizer = "address")]
pub(crate) use back_end::on_real_stack;
pub(super) use back_end::{Notes, arrive, leave, notes_for};

/// Whether use of memory is checked allocation by allocation, which carving them from larger ones would defeat.
pub(crate) const CHECKS_ALLOCATIONS: bool = cfg!(sanitizer = "address");
/// Whether an ordering that rests on a fence alone would be reported as a race.
#[cfg(not(any(target_vendor = "apple", target_os = "freebsd")))]
pub(crate) const IS_BLIND_TO_FENCES: bool = cfg!(sanitizer = "thread");
