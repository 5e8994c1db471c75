//! Counts the tasks that ran. A counter per thread keeps the check from being what is measured.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicU64);

static COUNTERS: Mutex<Vec<&Counter>> = Mutex::new(Vec::new());

thread_local! {
    static MINE: &'static Counter = {
        let counter = &*Box::leak(Box::default());
        COUNTERS.lock().unwrap().push(counter);
        counter
    };
}

#[inline]
pub fn hit() {
    add(1);
}

#[inline]
pub fn add(hits: u64) {
    MINE.with(|counter| counter.0.store(counter.0.load(Relaxed) + hits, Relaxed));
}

/// The hits since the last call. The caller must have waited for the tasks that made them.
pub fn take() -> u64 {
    COUNTERS.lock().unwrap().iter().map(|counter| counter.0.swap(0, Relaxed)).sum()
}
