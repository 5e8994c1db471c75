//! Memory for tasks.
//!
//! A thread allocates tasks one after another in a 4 KiB chunk, and the chunk is freed when all of them have gone.
//! Neighbours are mostly freed by one thread in a row, which counts them up and tells the chunk once. So neither end
//! costs an atomic operation for each task. The price: a task that lasts keeps its whole chunk.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel};

use crate::sys::sanitizer::CHECKS_ALLOCATIONS;

/// Anything larger, or more aligned than a block, is allocated by itself.
const LARGEST: usize = 512;
const BLOCK: usize = 16;
const CHUNK_SIZE: usize = 4096;
/// A chunk begins with the count of its users, which has a cache line's worth of room to itself.
const FIRST_OFFSET: usize = 64;

#[repr(C, align(16))]
struct Chunk([u8; CHUNK_SIZE]);

/// How far into its chunk an allocation is, in blocks; zero if it has none.
pub(crate) type Offset = u8;

/// Part of a chunk's count, which this thread has yet to take off it. Dropping it does so.
struct Share {
    chunk: NonNull<AtomicUsize>,
    owed: usize,
}

impl Drop for Share {
    fn drop(&mut self) {
        // SAFETY: a share is part of its chunk's count, and whoever takes off the last part owns the chunk.
        unsafe {
            if self.chunk.as_ref().fetch_sub(self.owed, AcqRel) == self.owed {
                alloc::dealloc(self.chunk.as_ptr().cast(), Layout::new::<Chunk>());
            }
        }
    }
}

struct Cache {
    /// A new chunk's count is more than it has room for, and each allocation is given one unit of this share.
    allocating: Cell<Option<Share>>,
    used: Cell<usize>,
    freeing: Cell<Option<Share>>,
}

thread_local! {
    static CACHE: Cache =
        const { Cache { allocating: Cell::new(None), used: Cell::new(0), freeing: Cell::new(None) } };
}

impl Cache {
    #[inline(always)]
    fn bump_allocate(&self, size: usize) -> (NonNull<u8>, Offset) {
        let mut share = match self.allocating.take() {
            Some(share) if self.used.get() + size <= CHUNK_SIZE => share,
            full => self.next_chunk(full),
        };
        let offset = self.used.replace(self.used.get() + size);
        share.owed -= 1;
        // SAFETY: the offset is inside the chunk.
        let memory = unsafe { share.chunk.byte_add(offset) };
        std::mem::forget(self.allocating.replace(Some(share)));
        (memory.cast(), (offset / BLOCK) as Offset)
    }

    #[cold]
    fn next_chunk(&self, full: Option<Share>) -> Share {
        drop(full);
        let chunk = allocate_alone(Layout::new::<Chunk>()).cast();
        // SAFETY: the chunk is ours alone.
        unsafe { chunk.write(AtomicUsize::new(CHUNK_SIZE)) };
        self.used.set(FIRST_OFFSET);
        Share { chunk, owed: CHUNK_SIZE }
    }

    fn release(&self, mut share: Share) {
        match self.freeing.take() {
            Some(earlier) if earlier.chunk == share.chunk => share.owed += std::mem::ManuallyDrop::new(earlier).owed,
            other => drop(other),
        }
        std::mem::forget(self.freeing.replace(Some(share)));
    }
}

fn allocate_alone(layout: Layout) -> NonNull<u8> {
    // SAFETY: no caller's layout is empty.
    NonNull::new(unsafe { alloc::alloc(layout) }).unwrap_or_else(|| alloc::handle_alloc_error(layout))
}

/// Room for a `T`.
#[inline(always)]
pub(crate) fn allocate<T>() -> (NonNull<T>, Offset) {
    let size = size_of::<T>().max(1).next_multiple_of(BLOCK);
    let fits = !CHECKS_ALLOCATIONS && size <= LARGEST && align_of::<T>() <= BLOCK;
    // A thread that is ending has no cache.
    let bump_allocated = fits.then(|| CACHE.try_with(|cache| cache.bump_allocate(size)).ok()).flatten();
    let (memory, offset) = bump_allocated.unwrap_or_else(|| (allocate_outside(Layout::new::<T>()), 0));
    (memory.cast(), offset)
}

/// What has no chunk is preceded by its own layout.
fn with_prefix(layout: Layout) -> (Layout, usize) {
    Layout::new::<Layout>().extend(layout).expect("a task is smaller than the address space")
}

fn allocate_outside(layout: Layout) -> NonNull<u8> {
    let (whole, start) = with_prefix(layout);
    // SAFETY: there is room for a layout before `start`.
    unsafe {
        let memory = allocate_alone(whole).add(start);
        memory.cast::<Layout>().sub(1).write_unaligned(layout);
        memory
    }
}

/// # Safety
/// The two came from one call of [`allocate`], and the memory is not used again.
#[inline(always)]
pub(crate) unsafe fn free(memory: NonNull<u8>, offset: Offset) {
    // SAFETY: the caller's contract; an allocation in a chunk holds one unit of its count.
    unsafe {
        if offset == 0 {
            let (whole, start) = with_prefix(memory.cast::<Layout>().sub(1).read_unaligned());
            return alloc::dealloc(memory.sub(start).as_ptr(), whole);
        }
        let share = Share { chunk: memory.sub(usize::from(offset) * BLOCK).cast(), owed: 1 };
        // On a thread that is ending, the share is dropped with the closure.
        let _ = CACHE.try_with(|cache| cache.release(share));
    }
}
