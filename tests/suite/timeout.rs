//! `task::timeout`.

use std::panic;
use std::time::{Duration, Instant};

use marline::sleep;
use marline::sync::{Event, Monitor};
use marline::task::{self, TimedOut, timeout};

use crate::common::{each_pool, panic_message, watchdog};
use crate::support::*;

/// Runs `test` in a main task, in an ordinary one and on a plain thread.
fn everywhere(test: fn()) {
    each_pool(|_| {
        test();
        in_task(test).unwrap();
    });
    watchdog(test);
}

#[test]
fn it_fires_no_earlier_than_asked_and_leaves_the_caller_uncancelled() {
    everywhere(|| {
        let start = Instant::now();
        assert_eq!(timeout(BRIEF, forever), Err(TimedOut));
        assert!(start.elapsed() >= BRIEF && !task::is_cancelled());
        let in_time = || {
            // The sleep is a wait under test.
            sleep(BRIEF / 5);
            7
        };
        assert_eq!(timeout(AMPLE, in_time), Ok(7));
    });
}

#[test]
fn zero_cancels_at_the_first_point_and_the_longest_duration_never() {
    everywhere(|| {
        assert_eq!(timeout(Duration::ZERO, task::checkpoint), Err(TimedOut));
        // The sleep is a wait under test.
        assert_eq!(timeout(Duration::MAX, || sleep(BRIEF / 5)), Ok(()));
    });
}

#[test]
fn code_that_meets_no_cancellation_point_succeeds_however_late() {
    // The sleep stands for computing.
    everywhere(|| assert_eq!(timeout(BRIEF / 10, || std::thread::sleep(BRIEF / 2)), Ok(())));
}

#[test]
fn it_fires_while_its_thread_computes() {
    everywhere(|| assert_eq!(timeout(BRIEF / 5, || hold_thread_until(task::is_cancelled)), Err(TimedOut)));
}

#[test]
fn work_that_swallows_the_cancellation_does_not_pass_for_complete() {
    everywhere(|| assert_eq!(timeout(BRIEF / 5, || panic::catch_unwind(forever).is_err()), Err(TimedOut)));
}

#[test]
fn nested_timeouts_each_catch_their_own() {
    everywhere(|| {
        assert_eq!(timeout(AMPLE, || timeout(BRIEF / 5, forever)), Ok(Err(TimedOut)));
        let went_on = Flag::default();
        let inner = || {
            _ = timeout(AMPLE, forever);
            went_on.set();
        };
        assert_eq!(timeout(BRIEF / 5, inner), Err(TimedOut));
        assert!(!went_on.is_set());
        assert_eq!(timeout(Duration::ZERO, || task::shield(|| timeout(BRIEF / 5, forever))), Ok(Err(TimedOut)));
    });
}

#[test]
fn a_timeout_that_has_returned_never_ends_a_later_wait() {
    everywhere(|| {
        (0..50).for_each(|micros| _ = timeout(Duration::from_micros(micros * 20), marline::yield_now));
        let start = Instant::now();
        assert!(!Event::auto().wait_timeout(BRIEF) && start.elapsed() >= BRIEF);
    });
}

#[test]
fn a_panic_or_the_tasks_own_cancellation_passes_through() {
    each_pool(|_| {
        assert_eq!(panic_message(|| timeout(AMPLE, || throw("inner"))), "inner");
        assert_eq!(panic_message(|| timeout(Duration::ZERO, || task::is_cancelled().then(|| throw("late")))), "late");
        let cancelled = || {
            cancel_self();
            forever();
        };
        assert!(in_task(|| timeout(AMPLE, cancelled)).unwrap_err().is_cancelled());
    });
}

#[test]
fn it_cancels_its_scopes_and_waits_for_their_clean_up() {
    each_pool(|_| {
        let (started, cleaned) = (Counter::new(), Counter::new());
        let child = || {
            started.bump();
            let _clean_up = OnDrop::new(|| {
                // The sleep stands for slow work, which must be waited for.
                sleep(BRIEF / 5);
                cleaned.bump();
            });
            forever();
        };
        assert_eq!(timeout(BRIEF, || marline::scope(|s| (0..10).for_each(|_| _ = s.spawn(child)))), Err(TimedOut));
        assert_eq!(cleaned.get(), started.get());
    });
}

#[test]
fn a_consumer_that_sees_its_cancelled_producer_close_gives_no_partial_answer() {
    each_pool(|_| {
        let (items, opened) = (Monitor::new(), Flag::default());
        let produce = || {
            let _close = OnDrop::new(|| items.notify(None));
            opened.set();
            (1..=3).for_each(|item| items.notify(Some(item)));
            forever();
        };
        let consume = || std::iter::from_fn(|| items.subscribe()).sum::<u32>();
        // The consumer is shielded, so only the producer meets the cancellation.
        let run = || {
            marline::scope(|s| {
                s.spawn(produce);
                until(|| opened.is_set());
                task::shield(consume)
            })
        };
        assert_eq!(timeout(BRIEF, run), Err(TimedOut));
    });
}

#[test]
fn it_bounds_a_wait_in_clean_up_code() {
    each_pool(|_| {
        let gave_up = Flag::default();
        let outcome = in_task(|| {
            let _clean_up = OnDrop::new(|| _ = timeout(BRIEF / 5, forever).map_err(|_| gave_up.set()));
            task::exit()
        });
        assert!(outcome.is_err_and(|error| error.is_cancelled()) && gave_up.is_set());
    });
}
