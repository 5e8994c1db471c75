//! `Mutex`.

use std::thread;
use std::time::{Duration, Instant};

use marline::sync::{Event, Mutex};

use crate::common::each_pool;
use crate::support::*;

#[test]
fn tasks_and_threads_exclude_each_other_over_a_wait() {
    each_pool(|_| {
        let total = Mutex::new(0);
        let add = || {
            for _ in 0..20 {
                let mut total = total.lock();
                let seen = *total;
                marline::yield_now();
                *total = seen + 1;
            }
        };
        thread::scope(|threads| {
            (0..2).for_each(|_| _ = threads.spawn(add));
            marline::scope(|s| (0..18).for_each(|_| _ = s.spawn(add)));
        });
        assert_eq!(total.into_inner(), 400);
    });
}

#[test]
fn a_timed_lock_fails_no_earlier_than_asked_and_succeeds_once_the_lock_is_free() {
    each_pool(|_| {
        let (lock, refused) = (Mutex::new(()), Event::manual());
        marline::scope(|s| {
            let held = lock.lock();
            s.spawn(|| {
                let _signal = OnDrop::new(|| refused.signal());
                assert!(lock.try_lock().is_none() && lock.try_lock_for(Duration::ZERO).is_none());
                let start = Instant::now();
                assert!(lock.try_lock_for(BRIEF).is_none());
                assert!(start.elapsed() >= BRIEF);
            });
            s.spawn(|| assert!(lock.try_lock_for(Duration::MAX).is_some()));
            refused.wait();
            drop(held);
        });
    });
}

#[test]
fn waiters_that_time_out_strand_no_other_waiter() {
    each_pool(|_| {
        let (total, taken) = (&Mutex::new(0), &Counter::new());
        let contend = move |patient: bool| {
            for round in 0..40 {
                let guard = if patient { Some(total.lock()) } else { total.try_lock_for(Duration::from_micros(round)) };
                if let Some(mut total) = guard {
                    marline::yield_now();
                    *total += 1;
                    taken.bump();
                }
            }
        };
        marline::scope(|s| (0..12).for_each(|n| _ = s.spawn(move || contend(n % 3 == 0))));
        assert!(taken.get() >= 160);
        assert_eq!(*total.lock(), taken.get());
    });
}

#[test]
fn a_task_that_relocks_in_a_tight_loop_does_not_starve_another() {
    each_pool(|_| {
        let (served, looping, start) = (Mutex::new(false), Event::manual(), Instant::now());
        marline::scope(|s| {
            s.spawn(|| {
                // The lock is held over each wait, and free only for an instant in between.
                while let Some(served) = served.try_lock_for(AMPLE)
                    && !*served
                {
                    assert!(start.elapsed() < AMPLE, "the other task never got the lock");
                    looping.signal();
                    marline::sleep(Duration::from_micros(100));
                }
            });
            s.spawn(|| {
                looping.wait();
                *served.lock() = true;
            });
        });
    });
}

#[test]
fn tasks_that_take_one_lock_fork_and_wait_under_it_finish() {
    each_pool(|_| {
        let total = Mutex::new(0);
        let fork_under_lock = || {
            let mut total = total.lock();
            let after_a_yield = |value| {
                marline::yield_now();
                value
            };
            let (a, b) = marline::join(|| after_a_yield(1), || 2);
            *total += a + b + marline::scope(|s| s.spawn(|| after_a_yield(3)).join().unwrap());
        };
        let fork_many = || marline::scope(|s| (0..100).for_each(|_| _ = s.spawn(fork_under_lock)));
        marline::scope(|s| _ = s.spawn(fork_many));
        assert_eq!(total.into_inner(), 600);
    });
}
