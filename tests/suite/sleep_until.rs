//! `task::sleep_until`.

use std::time::Duration;

use marline::task::{self, sleep_until, spawn_local};
use marline::{Scheduler, time};

use crate::common::{each_pool, watchdog, with_pool};
use crate::support::*;

#[test]
fn it_never_ends_early() {
    let test = || {
        let deadline = time::now() + BRIEF / 5;
        sleep_until(deadline);
        assert!(time::now() >= deadline);
    };
    test();
    each_pool(|_| in_task(test).unwrap());
}

#[test]
fn a_deadline_that_has_passed_is_a_yield() {
    with_pool(0, |_| {
        let (past, neighbour) = (time::now(), spawn_local(|| ()));
        sleep_until(past);
        assert!(neighbour.is_finished());
        assert!(in_task(|| (cancel_self(), sleep_until(past))).unwrap_err().is_cancelled());
    });
}

#[test]
fn a_distant_deadline_can_be_cancelled() {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
    with_pool(1, |_| {
        for years in [1, 200] {
            assert!(task::timeout(BRIEF / 5, || sleep_until(time::now() + years * YEAR)).is_err());
        }
    });
}

#[test]
fn it_follows_the_simulated_clock_and_does_not_drift() {
    let simulation = Scheduler::builder().simulate(1).build().unwrap();
    watchdog(move || {
        simulation.enter(|| {
            let start = time::now();
            for tick in 1..=100 {
                // The sleep is a wait under test.
                marline::sleep(BRIEF);
                sleep_until(start + tick * AMPLE);
            }
            assert_eq!(time::now() - start, 100 * AMPLE);
        });
    });
}
