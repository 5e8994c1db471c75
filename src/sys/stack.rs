//! Where a stack is in memory, and how much of it is left.

/// The addresses of one fiber stack. It grows down, from `top` towards `limit`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StackBounds {
    /// The start of the guard, which ends at `limit`.
    pub(crate) guard: usize,
    /// The lowest usable address.
    pub(crate) limit: usize,
    pub(crate) top: usize,
    /// The size that was asked for. The usable part is larger by a margin.
    pub(crate) size: usize,
}

impl StackBounds {
    /// Roughly how many bytes are free. `None` if another library has moved the caller to a stack of its own.
    #[inline(always)]
    pub(crate) fn remaining(&self) -> Option<usize> {
        let marker = 0u8;
        #[cfg(sanitizer = "address")]
        let stack_pointer = super::sanitizer::on_real_stack(&marker);
        #[cfg(not(sanitizer = "address"))]
        let stack_pointer = (&raw const marker).addr();
        (self.limit..self.top).contains(&stack_pointer).then(|| stack_pointer - self.limit)
    }
}
