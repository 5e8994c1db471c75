//! A stack overflow aborts with a report. Each runs in a child process.

use std::hint::black_box;

use marline::sync::Event;
use marline::{Scheduler, fiber, task};

use crate::common::{in_child, with_pool};
use crate::support::*;

fn recurse_for_ever() {
    below(1024 * MIB, || ());
}

#[test]
fn endless_recursion_names_the_task_and_its_stack_size() {
    in_child(|| {
        let builder = task::Builder::new().name("the \"deep\" one").stack_size(2 * MIB);
        with_pool(2, |_| builder.spawn(recurse_for_ever).join().unwrap());
    })
    .assert_aborted_with(&["task 'the \"deep\" one' has overflowed", "2097152 bytes"]);
}

#[test]
fn an_unnamed_task_on_an_entered_thread_is_reported_with_the_schedulers_stack_size() {
    in_child(|| {
        let scheduler = Scheduler::builder().workers(0).stack_size(128 * KIB).build().unwrap();
        scheduler.enter(|| marline::spawn(recurse_for_ever).join().unwrap());
    })
    .assert_aborted_with(&["task '<unnamed>' has overflowed", "131072 bytes"]);
}

fn default_size_text() -> String {
    format!("{} bytes", if usize::BITS < 64 { MIB } else { 2 * MIB })
}

#[test]
fn a_child_that_overflows_is_named_and_not_its_parent() {
    in_child(|| {
        let named = |name| task::Builder::new().name(name);
        let parent = move || marline::scope(|s| drop(named("child").spawn_scoped(s, recurse_for_ever)));
        with_pool(1, |_| named("parent").spawn(parent).join().unwrap());
    })
    .assert_aborted_with(&["task 'child' has overflowed", &default_size_text()]);
}

#[test]
fn a_task_that_overflows_after_a_wait_is_named_and_not_its_neighbour() {
    in_child(|| {
        let gate = Event::manual();
        with_pool(1, |scheduler| {
            marline::scope(|s| {
                task::Builder::new().name("sleeper").spawn_scoped(s, || {
                    gate.wait();
                    recurse_for_ever();
                });
                until_parked(scheduler, 1);
                task::Builder::new().name("neighbour").spawn_scoped(s, || gate.signal());
            })
        });
    })
    .assert_aborted_with(&["task 'sleeper' has overflowed"]);
}

#[test]
fn a_frame_larger_than_the_guard_is_caught() {
    #[inline(never)]
    fn huge_frame() {
        black_box(&mut [0u8; 4 * MIB]);
    }
    in_child(|| with_pool(1, |_| task::Builder::new().name("wide").spawn(huge_frame).join().unwrap()))
        .assert_aborted_with(&["task 'wide' has overflowed"]);
}

#[test]
#[cfg_attr(windows, ignore = "there every such frame must probe, or a thread's stack would not grow either")]
fn frames_larger_than_a_page_that_do_not_probe_are_caught() {
    /// Touches the stack as C code would with 60 KiB frames and no stack probes, for the length of the task's stack
    /// and a little more. Reading does no harm if a guard is missed.
    fn stride_down() {
        let here = 0u8;
        for frame in 1..=4 {
            let address = stack_address(&here) - frame * 60 * KIB;
            // SAFETY: none; this child process is meant to fault here.
            unsafe { std::ptr::with_exposed_provenance::<u8>(address).read_volatile() };
        }
    }
    in_child(|| {
        let scheduler = Scheduler::builder().workers(1).stack_size(64 * KIB).build().unwrap();
        task::Builder::new().name("foreign").spawn_on(&scheduler, stride_down).join().unwrap();
    })
    .assert_aborted_with(&["task 'foreign' has overflowed", "65536 bytes"]);
}

#[test]
fn a_fiber_outside_any_task_is_reported() {
    in_child(|| fiber::scope(|s| s.spawn(recurse_for_ever).switch_to()))
        .assert_aborted_with(&["a fiber has overflowed", &default_size_text()]);
}

#[test]
fn a_stack_that_was_given_back_to_the_system_is_guarded_when_it_is_used_again() {
    in_child(|| {
        fiber::scope(|s| {
            let suspended = |_| {
                let fiber = s.spawn(|| s.root().switch_to());
                fiber.switch_to();
                fiber
            };
            // These fill their mappings exactly, and every second one keeps its mapping alive.
            let first: Vec<_> = (0..256).map(suspended).collect();
            first.into_iter().step_by(2).for_each(fiber::Fiber::switch_to);
            // These take the free stacks that were kept whole.
            let _second: Vec<_> = (0..100).map(suspended).collect();
            s.spawn(recurse_for_ever).switch_to();
        })
    })
    .assert_aborted_with(&["a fiber has overflowed"]);
}

#[test]
fn a_plain_threads_overflow_is_still_reported_by_std() {
    in_child(|| {
        fiber::scope(|s| s.spawn(|| ()).switch_to());
        std::thread::Builder::new().name("plain".into()).spawn(recurse_for_ever).unwrap().join().unwrap();
    })
    .assert_aborted_with(&["thread 'plain'", "has overflowed its stack"]);
}

#[test]
fn a_stolen_side_of_a_join_has_the_stack_size_of_its_task() {
    let exit = in_child(|| {
        let scheduler = marline::Scheduler::builder().workers(2).build().unwrap();
        let task = marline::task::Builder::new().stack_size(8 * MIB).spawn_on(&scheduler, || {
            let done = Flag::default();
            marline::join(|| hold_thread_until(|| done.is_set()), || below(4 * MIB, || done.set()));
        });
        task.join().unwrap();
    });
    exit.assert_finished();
}
