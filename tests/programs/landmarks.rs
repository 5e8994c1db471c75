//! Calls `landmark` on each kind of stack, for `scripts/checks/backtraces` to look at with gdb and perf.

use std::hint::black_box;

use marline::{Scheduler, effect, fiber, task};

/// Computes for long enough to be sampled.
#[inline(never)]
fn landmark() {
    let mut turns = 0u32;
    while black_box(turns) < 5_000_000 {
        turns += 1;
    }
}

macro_rules! callers {
    ($($name:ident)*) => {$(
        #[inline(never)]
        fn $name() {
            landmark();
            black_box(stringify!($name));
        }
    )*};
}
callers!(in_task in_sized_task in_fiber in_effect);

fn main() {
    let scheduler = Scheduler::builder().workers(1).build().unwrap();
    let resumed = || {
        marline::yield_now();
        in_task();
    };
    scheduler.spawn(resumed).join().unwrap();
    task::Builder::new().stack_size(8 << 20).spawn_on(&scheduler, in_sized_task).join().unwrap();
    fiber::scope(|s| s.spawn(in_fiber).switch_to());
    effect::scope(|s| s.generate(|_: &effect::Emitter<()>| in_effect()).count());
}
