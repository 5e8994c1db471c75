//! Memory for tasks.
//!
//! A thread allocates tasks one after another in a 4 KiB chunk, and the chunk is used again when all of them have gone.
//! Neighbours are mostly freed by one thread in a row, which counts them up and tells the chunk once. So neither end
//! costs an atomic operation for each task. The price: a task that lasts keeps its whole chunk.

use std::alloc::{self, Layout};
use std::cell::{Cell, RefCell};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use crate::base::IgnorePoison;
use crate::base::tuning::IDLE_PERIOD;
use crate::sys::fork::PerProcess;
use crate::sys::sanitizer::CHECKS_ALLOCATIONS;

const LINE: usize = 64;
const CHUNK: Layout = match Layout::from_size_align(4096, LINE) {
    Ok(layout) => layout,
    Err(_) => unreachable!(),
};
/// Anything larger, or more aligned than a block, is allocated by itself.
const LARGEST: usize = 512;
const BLOCK: usize = 16;
/// A chunk's count starts at this, which is more than it has room for. The allocating thread passes one unit to each
/// allocation without touching the count, and subtracts what it has left when it moves on to the next chunk.
const ALLOCATOR_SHARE: usize = CHUNK.size();
/// How many free chunks move between a thread and the pool at a time.
const BATCH: usize = 16;
/// How many the pool keeps: at the most, and once it has gone unused for `IDLE_PERIOD`.
const KEPT_BUSY: usize = 16 * 1024;
const KEPT_IDLE: usize = 256;

/// How far into its chunk an allocation is, in blocks; zero if it has none.
pub(crate) type Offset = u8;

/// The first line of a chunk counts its users.
type Count = AtomicUsize;

struct FreeChunk(NonNull<Count>);

// SAFETY: nobody else refers to a free chunk.
unsafe impl Send for FreeChunk {}

impl Drop for FreeChunk {
    fn drop(&mut self) {
        // SAFETY: chunks are allocated with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr().cast(), CHUNK) }
    }
}

#[derive(Default)]
struct ChunkPool {
    chunks: Vec<FreeChunk>,
    last_used: Option<Instant>,
}

/// A thread that spawns or ends tasks never waits for this lock, whose holder may have been preempted. It goes to the
/// allocator instead.
static POOL: PerProcess<Mutex<ChunkPool>> = PerProcess::new(Mutex::default);
static POOL_LEN: AtomicUsize = AtomicUsize::new(0);

fn pool() -> MutexGuard<'static, ChunkPool> {
    POOL.get().lock().ignore_poison()
}

/// A chunk, and how much this thread has yet to take off its count.
struct Share {
    chunk: Cell<*mut Count>,
    owed: Cell<usize>,
}

struct Cache {
    allocating: Share,
    used: Cell<usize>,
    freeing: Share,
    free: RefCell<Vec<FreeChunk>>,
}

thread_local! {
    static CACHE: Cache = const {
        Cache {
            allocating: Share::new(),
            used: Cell::new(CHUNK.size()),
            freeing: Share::new(),
            free: RefCell::new(Vec::new()),
        }
    };
}

impl Share {
    const fn new() -> Share {
        Share { chunk: Cell::new(ptr::null_mut()), owed: Cell::new(0) }
    }

    /// Settles this share and begins another.
    fn replace(&self, chunk: *mut Count, owed: usize) -> Option<FreeChunk> {
        let (old, owed) = (NonNull::new(self.chunk.replace(chunk)), self.owed.replace(owed));
        // SAFETY: a share is part of its chunk's count.
        old.and_then(|chunk| unsafe { settle(chunk, owed) })
    }
}

/// # Safety
/// The caller holds `owed` of the chunk's count.
unsafe fn settle(chunk: NonNull<Count>, owed: usize) -> Option<FreeChunk> {
    // SAFETY: the caller's contract.
    (unsafe { chunk.as_ref() }.fetch_sub(owed, AcqRel) == owed).then(|| FreeChunk(chunk))
}

impl Cache {
    #[inline(always)]
    fn bump_allocate(&self, size: usize) -> (NonNull<u8>, Offset) {
        if self.used.get() + size > CHUNK.size() {
            self.next_chunk();
        }
        let offset = self.used.replace(self.used.get() + size);
        self.allocating.owed.set(self.allocating.owed.get() - 1);
        // SAFETY: there is a chunk, and the offset is inside it.
        let memory = unsafe { NonNull::new_unchecked(self.allocating.chunk.get().cast::<u8>().add(offset)) };
        (memory, (offset / BLOCK) as Offset)
    }

    #[cold]
    fn next_chunk(&self) {
        if self.free.borrow().is_empty()
            && POOL_LEN.load(Relaxed) > 0
            && let Ok(mut pool) = POOL.get().try_lock()
        {
            let left = pool.chunks.len().saturating_sub(BATCH);
            self.free.borrow_mut().extend(pool.chunks.drain(left..));
            POOL_LEN.store(left, Relaxed);
        }
        let recycled = self.free.borrow_mut().pop().map(|chunk| std::mem::ManuallyDrop::new(chunk).0);
        let chunk = recycled.unwrap_or_else(|| allocate_alone(CHUNK).cast());
        // SAFETY: the chunk is ours alone.
        unsafe { chunk.write(Count::new(ALLOCATOR_SHARE)) };
        self.used.set(LINE);
        self.keep(self.allocating.replace(chunk.as_ptr(), ALLOCATOR_SHARE));
    }

    #[inline(always)]
    fn release(&self, chunk: NonNull<Count>) {
        if self.freeing.chunk.get() == chunk.as_ptr() {
            self.freeing.owed.set(self.freeing.owed.get() + 1);
        } else {
            self.release_in_another(chunk);
        }
    }

    #[inline(never)]
    fn release_in_another(&self, chunk: NonNull<Count>) {
        self.keep(self.freeing.replace(chunk.as_ptr(), 1));
    }

    fn keep(&self, chunk: Option<FreeChunk>) {
        let mut free = self.free.borrow_mut();
        free.extend(chunk);
        if free.len() >= 2 * BATCH {
            let (batch, now) = (free.drain(..BATCH), Instant::now());
            let Ok(mut pool) = POOL.get().try_lock() else { return };
            if pool.chunks.len() < KEPT_BUSY {
                pool.chunks.extend(batch);
                POOL_LEN.store(pool.chunks.len(), Relaxed);
            }
            pool.last_used = Some(now);
        }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        for share in [&self.allocating, &self.freeing] {
            share.replace(ptr::null_mut(), 0);
        }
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
        let chunk = memory.sub(usize::from(offset) * BLOCK).cast();
        if offset == 0 {
            let (whole, start) = with_prefix(memory.cast::<Layout>().sub(1).read_unaligned());
            alloc::dealloc(memory.sub(start).as_ptr(), whole);
        } else if CACHE.try_with(|cache| cache.release(chunk)).is_err() {
            drop(settle(chunk, 1));
        }
    }
}

pub(super) fn has_excess() -> bool {
    POOL_LEN.load(Relaxed) > KEPT_IDLE
}

/// Gives back what a burst has left, or says when to try again.
pub(super) fn trim(now: Instant) -> Option<Instant> {
    let due = has_excess().then(|| pool().last_used)?.map(|used| used + IDLE_PERIOD).filter(|&due| due > now);
    if due.is_none() {
        shrink();
    }
    due
}

pub(super) fn shrink() {
    let mut pool = pool();
    let kept = pool.chunks.len().min(KEPT_IDLE);
    let excess = pool.chunks.split_off(kept);
    POOL_LEN.store(kept, Relaxed);
    drop(pool);
    drop(excess);
}
