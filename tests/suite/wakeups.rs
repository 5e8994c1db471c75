//! Races between a wake and a timer, a worker's sleep or the end of the waiter. Loom checks the protocols; these
//! check them assembled.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use marline::sync::{ConditionVariable, Event, Mutex, WaitGroup};

use crate::common::{Rng, each_pool, with_pool, with_scheduler};
use crate::support::*;

/// Counts rounds up to `limit`, or for as many as fit in a quarter of a second unless `MARLINE_ALL_ROUNDS` is set.
fn rounds(limit: usize) -> impl Iterator<Item = usize> {
    let start = Instant::now();
    let runs_all = std::env::var_os("MARLINE_ALL_ROUNDS").is_some();
    (0..limit).take_while(move |&round| runs_all || round < 20 || start.elapsed() < Duration::from_millis(250))
}

#[test]
fn short_timed_waits_that_race_a_notifier_neither_end_early_nor_end_a_later_wait() {
    each_pool(|_| {
        let (lock, changed, never, stop) = (Mutex::new(()), ConditionVariable::new(), Event::manual(), Flag::default());
        let waiter = |seed| {
            let mut rng = Rng::new(seed);
            for _ in rounds(500) {
                let (start, limit) = (Instant::now(), Duration::from_micros(rng.below(50) as u64));
                let notified = changed.wait_timeout(&mut lock.lock(), limit);
                assert!(notified || start.elapsed() >= limit);

                let (start, limit) = (Instant::now(), Duration::from_micros(100));
                assert!(!never.wait_timeout(limit) && start.elapsed() >= limit);
            }
        };
        thread::scope(|threads| {
            let _stop = OnDrop::new(|| stop.set());
            threads.spawn(|| {
                while !stop.is_set() {
                    changed.notify_one();
                    spin_for(Duration::from_micros(10));
                    changed.notify_all();
                }
            });
            marline::scope(|s| (0..8).for_each(|seed| _ = s.spawn(move || waiter(seed))));
        });
    });
}

#[test]
fn one_signal_goes_to_exactly_one_waiter_when_another_times_out_at_that_moment() {
    each_pool(|_| {
        let mut rng = Rng::new(1);
        for _ in rounds(500) {
            let event = Event::auto();
            let [limit, delay] = [(); 2].map(|()| Duration::from_micros(rng.below(100) as u64));
            marline::scope(|s| {
                let hasty = s.spawn(|| event.wait_timeout(limit));
                let patient = s.spawn(|| event.wait_timeout(AMPLE));
                // The sleep only varies the order of the race.
                marline::sleep(delay);
                event.signal();
                if hasty.join().unwrap() {
                    assert!(!patient.is_finished());
                    event.signal();
                }
                assert!(patient.join().unwrap());
            });
            assert!(!event.is_signalled());
        }
    });
}

#[test]
fn a_task_woken_from_outside_as_its_worker_goes_to_sleep_always_runs() {
    for workers in [1, 2, 8] {
        with_scheduler(workers, |scheduler| {
            let shared = Arc::new((Event::auto(), Counter::new(), Flag::default()));
            let (wake, woken, stop) = &*shared;
            let theirs = Arc::clone(&shared);
            scheduler.spawn(move || {
                let (wake, woken, stop) = &*theirs;
                while !stop.is_set() {
                    woken.bump();
                    wake.wait();
                }
            });
            let _stop = OnDrop::new(|| {
                stop.set();
                wake.signal();
            });
            let mut rng = Rng::new(2);
            for round in rounds(20_000) {
                spin_until(|| woken.get() > round);
                spin_for(Duration::from_nanos(rng.below(100_000) as u64));
                wake.signal();
            }
        });
    }
}

#[test]
fn a_task_spawned_from_outside_as_the_workers_go_to_sleep_always_runs() {
    for workers in [1, 2, 8] {
        with_scheduler(workers, |scheduler| {
            let mut rng = Rng::new(3);
            for _ in rounds(20_000) {
                let task = scheduler.spawn(|| ());
                spin_until(|| task.is_finished());
                spin_for(Duration::from_nanos(rng.below(100_000) as u64));
            }
        });
    }
}

/// Sees the moment that `condition` comes true, where a sleep would miss the worker's way to its own.
#[track_caller]
fn spin_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < AMPLE, "a wake was lost");
        thread::yield_now();
    }
}

#[test]
fn a_scope_may_be_freed_as_soon_as_its_wait_returns() {
    for workers in [0, 1, 2, 8] {
        with_pool(workers, |_| {
            let churn = || {
                for round in rounds(1_000_000) {
                    let mut slots = Box::new([0; 2]);
                    marline::scope(|s| slots.iter_mut().for_each(|slot| _ = s.spawn(move || *slot = round)));
                    assert_eq!(*slots, [round; 2]);
                }
            };
            marline::scope(|s| {
                s.spawn(churn);
                churn();
            });
        });
    }
}

#[test]
fn a_group_may_be_freed_as_soon_as_its_wait_returns() {
    for workers in [0, 1, 2, 8] {
        with_pool(workers, |_| {
            for round in rounds(1_000_000) {
                let shared = Arc::new((WaitGroup::new(1), Counter::new()));
                let theirs = Arc::clone(&shared);
                marline::spawn(move || {
                    theirs.1.bump();
                    theirs.0.done();
                });
                shared.0.wait();
                // The waiter's node was on this stack: overwrite it while the waker may still be running.
                below(2 * KIB, || assert_eq!(shared.1.get(), 1, "in round {round}"));
            }
        });
    }
}
