//! The sizes that a guarded stack may have, and its layout.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::tuning::{STACK_GUARD, STACK_MARGIN};
use crate::sys::{self, StackBounds};

/// How many bytes of stack code may use, within the limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StackSize(usize);

impl StackSize {
    const MIN: usize = 64 * 1024;
    const MAX: usize = 1 << 30;

    pub(crate) fn new(bytes: usize) -> io::Result<StackSize> {
        if bytes > Self::MAX {
            let message = format!("a stack size of {bytes} bytes is past the limit of {} bytes (1 GiB)", Self::MAX);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(StackSize(bytes.max(Self::MIN)))
    }

    /// As [`StackSize::new`], for callers that have no error to return.
    #[track_caller]
    pub(crate) fn or_panic(bytes: usize) -> StackSize {
        match StackSize::new(bytes) {
            Ok(size) => size,
            Err(error) => panic!("{error}"),
        }
    }

    pub(crate) fn saturating_double(self) -> StackSize {
        StackSize(self.0.saturating_mul(2).min(Self::MAX))
    }

    pub(crate) fn bytes(self) -> usize {
        self.0
    }

    /// The distance between neighbouring stacks in a mapping.
    pub(super) fn stride(self) -> usize {
        (STACK_GUARD + STACK_MARGIN + self.0).next_multiple_of(sys::page_size())
    }

    /// The bounds of a stack in the [`stride`](Self::stride) bytes from `start`.
    pub(super) fn bounds_at(self, start: usize) -> StackBounds {
        StackBounds { guard: start, limit: start + STACK_GUARD, top: start + self.stride(), size: self.0 }
    }

    pub(super) fn of(stack: &StackBounds) -> StackSize {
        StackSize(stack.size)
    }
}

/// That of a thread from std, except where address space is short.
impl Default for StackSize {
    fn default() -> StackSize {
        // This is no `LazyLock`, which a `fork` could leave locked.
        static KNOWN: AtomicUsize = AtomicUsize::new(0);
        if KNOWN.load(Relaxed) == 0 {
            let asked = std::env::var("RUST_MIN_STACK").ok().and_then(|text| text.parse::<usize>().ok());
            let usual = if usize::BITS < 64 { 1 << 20 } else { 2 << 20 };
            KNOWN.store(asked.unwrap_or(usual).clamp(Self::MIN, Self::MAX), Relaxed);
        }
        StackSize(KNOWN.load(Relaxed))
    }
}
