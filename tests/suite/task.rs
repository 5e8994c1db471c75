//! `spawn`, its handle, `sleep` and `task::Builder`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use marline::sync::Event;
use marline::{Scheduler, task};

use crate::common::{each_pool, watchdog, with_scheduler};
use crate::support::*;

#[test]
fn each_result_reaches_its_joiner() {
    each_pool(|_| {
        let squares = || {
            let tasks: Vec<_> = (0..500u64).map(|n| marline::spawn(move || (n * n).to_string())).collect();
            assert!(tasks.into_iter().map(|task| task.join().unwrap()).eq((0..500u64).map(|n| (n * n).to_string())));
        };
        squares();
        marline::spawn(squares).join().unwrap();
    });
}

#[test]
fn large_and_over_aligned_closures_and_results_arrive_whole() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(align(256))]
    struct Wide([u8; 5000]);

    each_pool(|_| {
        let wide = Wide(std::array::from_fn(|index| index as u8));
        let echo = move || {
            assert!(std::hint::black_box(&raw const wide).is_aligned());
            wide
        };
        assert_eq!(marline::spawn(echo).join().unwrap(), wide);
        assert_eq!(marline::scope(|s| s.spawn(echo).join().unwrap()), wide);
        assert_eq!(marline::join(echo, echo), (wide, wide));
    });
}

#[test]
fn is_finished_turns_true_when_the_task_ends() {
    each_pool(|scheduler| {
        let gate = Arc::new(Event::manual());
        let held = Arc::clone(&gate);
        let task = marline::spawn(move || held.wait());
        until_parked(scheduler, 1);
        assert!(!task.is_finished());
        gate.signal();
        until(|| task.is_finished());
    });
}

#[test]
fn a_detached_task_runs_and_its_result_is_dropped_once() {
    each_pool(|scheduler| {
        let dropped = Arc::new(Counter::new());
        let spawn_one = |_| {
            let dropped = Arc::clone(&dropped);
            marline::spawn(move || OnDrop::new(move || _ = dropped.bump()))
        };
        (0..100).map(spawn_one).for_each(drop);
        let kept: Vec<_> = (0..100).map(spawn_one).collect();
        scheduler.wait_for_all();
        assert_eq!(dropped.get(), 100);
        drop(kept);
        until(|| dropped.get() >= 200);
        assert_eq!(dropped.get(), 200);
    });
}

#[test]
fn a_long_chain_of_tasks_that_join_the_next_does_not_overflow() {
    fn chain(length: usize) -> usize {
        if length == 0 { 0 } else { 1 + marline::spawn(move || chain(length - 1)).join().unwrap() }
    }
    each_pool(|_| assert_eq!(chain(2000), 2000));
}

#[test]
fn sleep_never_ends_early_in_a_task_or_on_a_thread() {
    let sleep = |micros| {
        let (start, duration) = (Instant::now(), Duration::from_micros(micros));
        // The sleep is a wait under test.
        marline::sleep(duration);
        assert!(start.elapsed() >= duration);
    };
    watchdog(|| sleep(5000));
    each_pool(|_| marline::scope(|s| (0..200).for_each(|n| _ = s.spawn(move || sleep(n * 53)))));
}

#[test]
fn sleeping_tasks_do_not_hold_their_thread() {
    // Each sleeps until all have begun, and they are more than any pool has threads.
    each_pool(|_| {
        let (began, woke) = (Counter::new(), Counter::new());
        marline::scope(|s| {
            for _ in 0..500 {
                s.spawn(|| {
                    began.bump();
                    while began.get() < 500 {
                        marline::sleep(BRIEF);
                    }
                    woke.bump();
                });
            }
        });
        assert_eq!(woke.get(), 500);
    });
}

#[test]
fn a_short_sleep_is_not_held_up_by_a_longer_wait_that_began_before_it() {
    each_pool(|scheduler| {
        let woke = Event::manual();
        marline::scope(|s| {
            s.spawn(|| assert!(woke.wait_timeout(AMPLE)));
            until_parked(scheduler, 1);
            s.spawn(|| {
                // The sleep is a wait under test.
                marline::sleep(BRIEF);
                woke.signal();
            });
        });
    });
}

#[test]
fn a_task_may_use_all_the_stack_that_its_builder_asked_for() {
    each_pool(|_| {
        let deep = || {
            below(8 * MIB, || {
                marline::yield_now();
                42
            })
        };
        let builder = || task::Builder::new().name("deep").stack_size(8 * MIB);
        assert_eq!(builder().spawn(deep).join().unwrap(), 42);
        let from_a_task = marline::spawn(move || marline::scope(|s| builder().spawn_scoped(s, deep).join().unwrap()));
        assert_eq!(from_a_task.join().unwrap(), 42);
    });
}

#[test]
fn a_child_gets_its_whole_stack_however_deep_its_parent_is() {
    const SIZE: usize = 256 * KIB;
    fn nest(levels: usize) -> usize {
        below(SIZE - 8 * KIB, || match levels {
            0 => 0,
            _ if levels.is_multiple_of(2) => 1 + marline::scope(|s| s.spawn(|| nest(levels - 1)).join().unwrap()),
            _ => 1 + marline::spawn(move || nest(levels - 1)).join().unwrap(),
        })
    }
    for workers in [0, 1, 2] {
        watchdog(|| {
            let scheduler = Scheduler::builder().workers(workers).stack_size(SIZE).build().unwrap();
            assert_eq!(scheduler.enter(|| marline::spawn(|| nest(8)).join().unwrap()), 8);
        });
    }
}

#[test]
fn a_builder_spawns_on_the_handle_that_it_is_given() {
    with_scheduler(3, |scheduler| {
        let task = task::Builder::new().name("guest").spawn_on(&scheduler, || marline::scheduler::current().workers());
        assert_eq!(task.join().unwrap(), 3);
    });
}

#[test]
fn a_local_whose_destructor_uses_it_again_does_not_keep_its_task_for_ever() {
    struct Log;
    impl Drop for Log {
        fn drop(&mut self) {
            assert!(DROPS.bump() < 1000, "the value is made again without end");
            LOG.with(|_| ());
        }
    }
    static DROPS: Counter = Counter::new();
    marline::task_local!(static LOG: Log = Log);
    crate::common::with_pool(1, |_| marline::spawn(|| LOG.with(|_| ())).join().unwrap());
    assert_eq!(DROPS.get(), 8);
}

#[test]
fn destructors_may_use_locals_while_a_plain_thread_ends() {
    static USES: Counter = Counter::new();
    static DROPS: Counter = Counter::new();
    marline::task_local! {
        static PLAIN: OnDrop<fn()> = OnDrop::new(|| _ = DROPS.bump());
        static USER: OnDrop<fn()> = OnDrop::new(|| _ = PLAIN.with(|_| USES.bump()));
    }
    std::thread::spawn(|| USER.with(|_| ())).join().unwrap();
    assert_eq!((USES.get(), DROPS.get()), (1, 1));

    // Whichever order the system drops these in, one of them outlasts the thread's task-locals.
    thread_local! {
        static EARLY: OnDrop<fn()> = OnDrop::new(|| _ = PLAIN.with(|_| USES.bump()));
        static LATE: OnDrop<fn()> = OnDrop::new(|| _ = PLAIN.with(|_| USES.bump()));
    }
    let thread = std::thread::spawn(|| {
        EARLY.with(|_| ());
        PLAIN.with(|_| ());
        LATE.with(|_| ());
    });
    thread.join().unwrap();
    assert_eq!(USES.get(), 3);
}
