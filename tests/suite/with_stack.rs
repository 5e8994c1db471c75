//! Code that moves to a new stack before it runs out of its own.

use std::hint::black_box;

use marline::task::{self, Builder, Place, remaining_stack, with_stack};
use marline::{Scheduler, effect, parallel};

use crate::common::{each_pool, panic_message, watchdog, with_pool};
use crate::support::*;

fn left() -> usize {
    remaining_stack().unwrap()
}

#[test]
fn the_remaining_stack_falls_with_use_and_is_unknown_on_a_threads_own() {
    with_pool(1, |_| {
        let (top, lower) = in_task(|| (left(), below(256 * KIB, left))).unwrap();
        assert!((2 * MIB..3 * MIB).contains(&top) && (250 * KIB..280 * KIB).contains(&(top - lower)), "{top} {lower}");
        assert_eq!([remaining_stack(), result_of(at(Place::Dedicated).spawn(remaining_stack))], [None; 2]);
    });
}

#[test]
fn a_new_stack_has_the_default_size_or_twice_what_was_asked_for() {
    let scheduler = Scheduler::builder().workers(1).stack_size(2 * MIB).build().unwrap();
    let sizes = || [512 * KIB, MIB - 200 * KIB, 3 * MIB].map(|bytes| with_stack(bytes, left) / (128 * KIB));
    let [kept, default, doubled] = watchdog(|| scheduler.run(|| below(MIB + 400 * KIB, sizes)));
    assert!(kept < 6 && (default, doubled) == (16, 48), "{kept} {default} {doubled}");
    assert!(panic_message(|| with_stack(usize::MAX, || ())).contains("1 GiB"));
}

#[test]
fn a_recursion_goes_far_deeper_than_any_one_stack() {
    fn descend(depth: usize) -> usize {
        let frame = black_box([1u8; KIB]);
        if depth == 0 { 0 } else { with_stack(64 * KIB, || descend(depth - 1)) + usize::from(black_box(frame)[0]) }
    }
    assert_eq!(descend(10_000), 10_000);
    with_pool(1, |_| assert_eq!(in_task(|| descend(10_000)).unwrap(), 10_000));
}

#[test]
fn waits_effects_panics_and_cancellation_pass_through() {
    each_pool(|_| {
        let drops = Counter::new();
        let moved = |f: &dyn Fn()| {
            with_stack(4 * MIB, || {
                let _dropped = drops.bump_on_drop();
                // The sleep is a wait under test.
                marline::sleep(BRIEF / 10);
                f();
            })
        };
        let first = effect::scope(|s| s.generate(|out| moved(&|| (0..9).for_each(|n| out.emit(n)))).nth(3));
        assert_eq!(first, Some(3));
        assert_eq!(panic_message(|| moved(&|| panic!("planned"))), "planned");
        assert!(task::timeout(BRIEF, || moved(&forever)).is_err());
        assert_eq!(drops.get(), 3);
    });
}

#[test]
fn a_recursion_through_loops_moves_to_new_stacks_wherever_it_begins() {
    fn descend(depth: usize) -> usize {
        let item = |index| if index == 0 && depth > 0 { below(8 * KIB, || descend(depth - 1)) + 1 } else { 0 };
        match depth % 3 {
            0 => parallel::map(0..2, item)[0],
            1 => parallel::map_reduce(0..1, item, usize::max).unwrap(),
            _ => parallel::find_map(0..2, |index| Some(item(index))).unwrap(),
        }
    }
    const DEPTH: usize = 600;
    assert_eq!(watchdog(|| descend(DEPTH)), DEPTH);
    for workers in [0, 2] {
        with_pool(workers, |_| {
            assert_eq!(descend(DEPTH), DEPTH);
            for builder in [Builder::new(), Builder::new().stack_size(128 * KIB), at(Place::Dedicated)] {
                assert_eq!(builder.spawn(|| descend(DEPTH)).join().unwrap(), DEPTH);
            }
        });
    }
}
