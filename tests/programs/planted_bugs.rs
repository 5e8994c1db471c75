//! Bugs on fibers, which a sanitizer must report. Run by `scripts/checks/sanitizers`: the argument names the case.

use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use marline::{Scheduler, fiber, task};

/// Waits and unwinds on many stacks, so that each bug is made after switches, on a stack that has been used before.
fn churn() {
    marline::scope(|s| {
        for _ in 0..20 {
            s.spawn(|| fiber::scope(|fibers| fibers.spawn(move || fibers.root().switch_to()).switch_to()));
            s.spawn(marline::yield_now);
        }
    });
}

#[inline(never)]
fn planted_use_after_free() {
    let pointer = black_box(&raw const *Box::new(7u8));
    marline::yield_now();
    // SAFETY: none; the box has been freed.
    black_box(unsafe { pointer.read_volatile() });
}

#[inline(never)]
fn planted_overrun() {
    let local = [0u8; 16];
    churn();
    // SAFETY: none; this is one past the end.
    black_box(unsafe { black_box(&local).as_ptr().add(black_box(16)).read_volatile() });
}

#[inline(never)]
fn planted_use_after_return() {
    #[inline(never)]
    fn escape() -> *const u8 {
        let local = 7;
        marline::yield_now();
        black_box(&raw const local)
    }
    // SAFETY: none; the frame has gone.
    black_box(unsafe { escape().read_volatile() });
}

#[inline(never)]
fn planted_race() {
    static mut SHARED: u64 = 0;
    static WRITES: AtomicUsize = AtomicUsize::new(0);
    // Each side holds its worker to the end, so nothing that the scheduler does can order the writes by chance.
    let hold_until = |writes| {
        while WRITES.load(Relaxed) < writes {
            std::thread::yield_now();
        }
    };
    let write_in_turn = |turn| {
        hold_until(turn);
        // SAFETY: none; a relaxed count does not order the two writes.
        unsafe { (&raw mut SHARED).write_volatile(1) };
        WRITES.fetch_add(1, Relaxed);
        hold_until(2);
    };
    marline::scope(|s| {
        s.spawn(|| write_in_turn(0));
        write_in_turn(1);
    });
}

fn main() {
    let case = std::env::args().nth(1).expect("the argument names a case");
    let bug = match &*case {
        "none" => churn,
        "use_after_free" => planted_use_after_free,
        "overrun" => planted_overrun,
        "use_after_return" => planted_use_after_return,
        "race" => planted_race,
        _ => panic!("there is no case {case}"),
    };
    let scheduler = Scheduler::builder().workers(2).build().unwrap();
    let body = move || {
        churn();
        bug();
    };
    task::Builder::new().spawn_on(&scheduler, body).join().unwrap();
    println!("{case} ran to its end");
}
