//! The calls that promise to allocate little or nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use marline::channel::{Receiver, Select, bounded};
use marline::sync::Event;
use marline::{Scheduler, block_on, select};

const BRIEF: Duration = Duration::from_millis(1);

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static FREES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does all the work, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller has made the same promises to this function.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        FREES.set(FREES.get() + 1);
        // SAFETY: the block came from the system's allocator, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Checks `f` on a plain thread and in a task. Its first call in each may set up buffers and timers.
#[track_caller]
fn assert_allocations(expected: usize, f: impl Fn() + Sync) {
    let count = || {
        f();
        let before = ALLOCATIONS.get();
        f();
        ALLOCATIONS.get() - before
    };
    let scheduler = Scheduler::builder().workers(1).build().unwrap();
    assert_eq!((count(), scheduler.run(count)), (expected, expected));
}

#[test]
fn the_select_macro_allocates_nothing() {
    let ((sender, receiver), (_unused, silent)) = (bounded(1), bounded::<u8>(0));
    assert_allocations(0, || {
        select! { send(sender, 1) -> sent => sent.unwrap(), recv(silent) -> _ => unreachable!() }
        assert_eq!(select! { recv(receiver) -> it => it, recv(silent) -> it => it }, Ok(1));
        assert!(select! { recv(receiver) -> _ => false, recv(silent) -> _ => false, default => true });
        assert!(select! { recv(receiver) -> _ => false, recv(silent) -> _ => false, default(BRIEF) => true });
    });
}

fn select_among(receivers: &[Receiver<u8>]) -> Select<'_, u8> {
    receivers.iter().fold(Select::new(), |select, receiver| select.recv(receiver, Result::unwrap))
}

#[test]
fn a_select_allocates_nothing_for_four_cases_and_once_for_64() {
    for (cases, expected) in [(4, 0), (64, 1)] {
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..cases).map(|_| bounded(1)).unzip();
        assert_allocations(expected, || {
            senders[cases - 1].send(1).unwrap();
            assert_eq!(select_among(&receivers).wait(), 1);
        });
        assert_allocations(expected, || assert_eq!(select_among(&receivers).try_wait(), None));
        assert_allocations(expected, || assert_eq!(select_among(&receivers).wait_timeout(BRIEF), None));
    }
}

#[test]
fn a_wait_for_any_of_four_events_allocates_nothing_and_leaves_nothing_on_the_idle_ones() {
    let (never, ping, pong) = (Event::manual(), Event::auto(), Event::auto());
    let rounds = |count| {
        for _ in 0..count {
            pong.signal();
            assert_eq!(Event::wait_any(&[&never, &never, &never, &ping]), 3);
        }
    };
    let answer = || {
        loop {
            pong.wait();
            ping.signal();
        }
    };
    // With no workers both sides run on this thread, whose allocations are counted.
    let allocations = Scheduler::builder().workers(0).build().unwrap().enter(|| {
        marline::scope(|s| {
            s.spawn(answer);
            rounds(100);
            let before = ALLOCATIONS.get();
            rounds(10_000);
            let after = ALLOCATIONS.get();
            s.cancel();
            after - before
        })
    });
    assert_eq!(allocations, 0);
}

#[test]
fn block_on_allocates_nothing_for_a_ready_future() {
    assert_allocations(0, || assert_eq!(block_on(async { 1 }), 1));
}

#[test]
fn with_no_workers_further_looks_at_a_task_keep_no_memory() {
    static GATE: Event = Event::manual();
    let scheduler = Scheduler::builder().workers(0).build().unwrap();
    let dedicated = marline::task::Builder::new().place(marline::task::Place::Dedicated);
    let task = [dedicated.spawn_on(&scheduler, || GATE.wait()).task()];
    let kept_after_look =
        |_| (marline::task::wait_all(&task, Duration::ZERO), ALLOCATIONS.get().wrapping_sub(FREES.get()));
    let kept = [(); 20].map(kept_after_look);
    GATE.signal();
    assert_eq!(kept[1], kept[19]);
}
