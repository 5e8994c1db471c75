//! Requests past a limit, and running out of stacks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use marline::sync::Event;
use marline::{Scheduler, task};

use crate::common::{in_child, panic_message, watchdog, with_pool};
use crate::support::*;

#[test]
fn too_many_workers_is_an_error_that_names_the_limit() {
    for workers in [4097, usize::MAX] {
        let error = Scheduler::builder().workers(workers).build().unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
        assert!(error.to_string().contains("4096"), "{error}");
    }
}

#[test]
fn too_large_a_stack_is_an_error_that_names_the_limit() {
    for bytes in [1024 * MIB + 1, usize::MAX] {
        let error = Scheduler::builder().stack_size(bytes).build().unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
        assert!(error.to_string().contains("1 GiB"), "{error}");
    }
}

#[test]
fn too_large_a_stack_for_one_task_is_a_panic_that_names_the_limit() {
    let message = with_pool(1, |_| panic_message(|| task::Builder::new().stack_size(usize::MAX).spawn(|| ())));
    assert!(message.contains("1 GiB"), "{message}");
}

#[test]
fn the_largest_stack_is_allowed_and_a_tiny_one_is_raised() {
    for (asked, used) in [(1024 * MIB, 4 * MIB), (1, 64 * KIB)] {
        watchdog(|| {
            let scheduler = Scheduler::builder().workers(1).stack_size(asked).build().unwrap();
            assert_eq!(scheduler.spawn(move || below(used, || 7)).join().unwrap(), 7);
        });
    }
}

#[test]
fn more_waiting_tasks_than_stacks_all_finish_because_timers_still_fire() {
    for workers in [0, 1, 2, 8] {
        watchdog(|| {
            let scheduler = Scheduler::builder().workers(workers).max_stacks(64).build().unwrap();
            let (started, ran) = (Counter::new(), Counter::new());
            let task = || {
                // The tasks count themselves, since the metrics add up the workers one by one and can see a stack twice.
                started.bump();
                let started = started.get();
                assert!(started <= ran.get() + 64);
                // The sleep is a wait under test.
                marline::sleep(BRIEF / 5);
                ran.bump();
            };
            scheduler.enter(|| marline::scope(|s| (0..1000).for_each(|_| _ = s.spawn(task))));
            assert_eq!(ran.get(), 1000);
        });
    }
}

#[test]
fn tasks_that_were_refused_a_stack_start_once_an_outside_wake_frees_some() {
    for workers in [1, 2, 8] {
        watchdog(|| {
            let scheduler = Scheduler::builder().workers(workers).max_stacks(64).build().unwrap();
            let gate = Arc::new(Event::manual());
            let tasks: Vec<_> =
                std::iter::repeat_n(&gate, 1000).cloned().map(|gate| scheduler.spawn(move || gate.wait())).collect();
            until_parked(&scheduler, 32);
            // This only gives a fault the time to show.
            std::thread::sleep(BRIEF * 5);
            let metrics = scheduler.metrics();
            gate.signal();
            assert!(metrics.stacks <= 64 && metrics.parked <= 64, "{metrics:?}");
            assert!(tasks.into_iter().all(|task| task.join().is_ok()));
        });
    }
}

#[test]
#[ignore = "it waits for a report in real time: see scripts/checks/reports"]
fn a_deadlock_for_want_of_stacks_aborts_after_ten_seconds_and_names_the_limit() {
    let start = Instant::now();
    in_child(|| {
        static STARTED: Counter = Counter::new();
        static ALL_STARTED: Event = Event::manual();
        let scheduler = Scheduler::builder().workers(2).max_stacks(64).build().unwrap();
        for _ in 0..1000 {
            scheduler.spawn(|| if STARTED.bump() == 999 { ALL_STARTED.signal() } else { ALL_STARTED.wait() });
        }
    })
    .assert_aborted_with(&["max_stacks", "64"]);
    assert!(start.elapsed() >= Duration::from_secs(10));
}

#[test]
#[ignore = "it waits for a report in real time: see scripts/checks/reports"]
fn a_want_of_stacks_with_a_timer_pending_names_the_limit_once_after_ten_seconds_and_goes_on() {
    const STILL_EARLY: &str = "[nine seconds have passed]";
    static GATE: Event = Event::manual();

    #[derive(Clone, Copy, Debug)]
    enum Timer {
        TimedWait,
        Timeout,
        Ticker,
    }
    let exits = in_children(&[Timer::TimedWait, Timer::Timeout, Timer::Ticker], |timer| {
        let scheduler = Scheduler::builder().workers(2).max_stacks(64).build().unwrap();
        scheduler.spawn(move || match timer {
            Timer::TimedWait => assert!(GATE.wait_timeout(AMPLE * 100)),
            Timer::Timeout => task::timeout(AMPLE * 100, || GATE.wait()).unwrap(),
            Timer::Ticker => while !GATE.wait_timeout(BRIEF * 20) {},
        });
        until_parked(&scheduler, 1);
        let tasks: Vec<_> = (0..200).map(|_| scheduler.spawn(|| GATE.wait())).collect();
        // The time that passes is what is under test.
        std::thread::sleep(Duration::from_secs(9));
        eprintln!("{STILL_EARLY}");
        std::thread::sleep(Duration::from_secs(3));
        GATE.signal();
        assert!(tasks.into_iter().all(|task| task.join().is_ok()));
    });
    for exit in exits {
        exit.assert_finished();
        let (early, late) = exit.stderr.split_once(STILL_EARLY).unwrap();
        let reports = |text: &str| text.lines().filter(|line| line.contains("max_stacks")).count();
        assert_eq!((reports(early), reports(late)), (0, 1), "{}", exit.stderr);
    }
}
