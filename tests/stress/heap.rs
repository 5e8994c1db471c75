//! The global allocator, which counts the bytes in use.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// One count for every thread would slow the allocations down, and space out the very races that the test looks for.
const STRIPES: usize = 64;

/// Bytes allocated less bytes freed. One stripe may wrap around, since a block can be freed by another thread.
#[repr(align(128))]
struct Stripe(AtomicUsize);

static LIVE: [[Stripe; STRIPES]; 3] = [const { [const { Stripe(AtomicUsize::new(0)) }; STRIPES] }; 3];
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static STRIPE: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Cached blocks and large buffers are counted apart, since they come and go by chance and would hide a small leak.
#[derive(Clone, Copy)]
pub enum Blocks {
    Small,
    Large,
    Cached,
}

fn count(layout: Layout) -> &'static AtomicUsize {
    let blocks = match (layout.size(), layout.align()) {
        // The chunks of tasks, and crossbeam-epoch's records of ended threads and its bags of garbage. A thread that
        // lasts keeps up to 64 of those before it hands them in.
        (4096, 16) | (2049..=2304, _) => Blocks::Cached,
        (..4096, _) => Blocks::Small,
        _ => Blocks::Large,
    };
    let index = STRIPE.get().unwrap_or_else(|| THREADS.fetch_add(1, Relaxed) % STRIPES);
    STRIPE.set(Some(index));
    &LIVE[blocks as usize][index].0
}

/// The sum is exact only while no other thread allocates.
pub fn live_bytes(blocks: Blocks) -> usize {
    LIVE[blocks as usize].iter().fold(0, |sum, stripe| sum.wrapping_add(stripe.0.load(Relaxed)))
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does all the work, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller has made the same promises to this function.
        let block = unsafe { System.alloc(layout) };
        if !block.is_null() {
            count(layout).fetch_add(layout.size(), Relaxed);
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(layout).fetch_sub(layout.size(), Relaxed);
        // SAFETY: the block came from the system's allocator, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
