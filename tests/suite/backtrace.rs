//! Backtraces stop at a fiber's entry, whatever its stack held before.

use std::backtrace::Backtrace;
use std::cell::RefCell;
use std::hint::black_box;

use marline::sync::WaitGroup;
use marline::{Scheduler, fiber};

use crate::common::{in_child_with, with_pool};
use crate::support::*;

#[inline(never)]
fn landmark() -> Backtrace {
    black_box(Backtrace::force_capture())
}

/// Fills the stack with real return addresses, which would mislead an unwinder that ran past the entry.
fn soil_the_stack() {
    below(32 * KIB, || ());
}

#[track_caller]
fn assert_ends_cleanly(trace: Backtrace) {
    let text = trace.to_string();
    let frames = text.lines().filter(|line| line.trim_start().starts_with(|c: char| c.is_ascii_digit())).count();
    assert!(text.contains("landmark") && frames < 100, "{text}");
    for foreign in ["descend", "soil_the_stack", "test::run_test", "thread_start"] {
        assert!(!text.contains(foreign), "the trace ran on into {foreign}:\n{text}");
    }
}

#[test]
fn a_backtrace_on_a_reused_fiber_stack_stops_at_the_entry() {
    let (traces, places) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
    let note_place = || places.borrow_mut().push(stack_address(black_box(&black_box(0u8))));
    fiber::scope(|s| {
        let first = s.spawn(|| {
            note_place();
            soil_the_stack();
        });
        first.switch_to();
        let second = s.spawn(|| {
            note_place();
            traces.borrow_mut().push(landmark());
        });
        second.switch_to();
    });
    let places = places.into_inner();
    assert!(places[0].abs_diff(places[1]) < 4 * KIB, "the stack was not reused");
    assert_ends_cleanly(traces.into_inner().remove(0));
}

#[test]
fn a_backtrace_on_a_reused_task_stack_stops_at_the_entry() {
    with_pool(1, |_| {
        // Tasks that wait for each other have a stack each.
        fn together<T: Send>(f: fn() -> T) -> Vec<T> {
            let all = WaitGroup::new(4);
            let task = || {
                all.done();
                all.wait();
                f()
            };
            marline::scope(|s| [(); 4].map(|()| s.spawn(task)).map(|task| task.join().unwrap()).into())
        }
        together(soil_the_stack);
        together(landmark).into_iter().for_each(assert_ends_cleanly);
    });
}

#[test]
fn a_panic_backtrace_fits_on_the_smallest_stack() {
    #[inline(never)]
    fn fail_on_a_small_stack() {
        panic!("small stack");
    }
    let exit = in_child_with(&[("RUST_BACKTRACE", "full")], || {
        let scheduler = Scheduler::builder().workers(1).stack_size(0).build().unwrap();
        assert!(scheduler.spawn(fail_on_a_small_stack).join().unwrap_err().is_panic());
    });
    exit.assert_finished();
    assert!(exit.stderr.contains("::fail_on_a_small_stack"), "{}", exit.stderr);
}
