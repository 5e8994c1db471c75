//! `Semaphore`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use marline::sync::{Mutex, Semaphore};

use crate::common::{Rng, each_pool, panic_message};
use crate::support::*;

#[test]
fn no_more_permits_are_out_than_exist_and_none_is_lost_to_timeouts_or_cancellation() {
    each_pool(|_| {
        let (semaphore, out, served) = (Semaphore::new(5), AtomicUsize::new(0), Counter::new());
        let work = |seed| {
            let mut rng = Rng::new(seed);
            loop {
                let (count, patience) = (1 + rng.below(5), Duration::from_micros(rng.below(1000) as u64));
                let Some(_permit) = semaphore.acquire_many_timeout(count, patience) else { continue };
                let _leave = OnDrop::new(|| _ = out.fetch_sub(count, SeqCst));
                assert!(out.fetch_add(count, SeqCst) + count <= 5);
                served.bump();
                // The sleep only keeps this held while the others try.
                marline::sleep(Duration::from_micros(20));
            }
        };
        marline::scope(|s| {
            (0..8).for_each(|seed| _ = s.spawn(move || work(seed)));
            until(|| served.get() > 200);
            s.cancel();
        });
        assert_eq!(semaphore.available_permits(), 5);
    });
}

#[test]
fn waiters_are_served_in_order_and_a_small_request_does_not_pass_a_large_one() {
    each_pool(|scheduler| {
        let (semaphore, order) = (&Semaphore::new(2), &Mutex::new(Vec::new()));
        marline::scope(|s| {
            for (index, count) in [3, 1, 3].into_iter().enumerate() {
                s.spawn(move || {
                    let _permit = semaphore.acquire_many(count);
                    order.lock().push(index);
                });
                until_parked(scheduler, index + 1);
            }
            assert!(semaphore.try_acquire().is_none() && order.lock().is_empty());
            assert!(semaphore.try_acquire_many(0).is_some());
            semaphore.add_permits(1);
        });
        assert_eq!(*order.lock(), [0, 1, 2]);
    });
}

#[test]
fn a_cancelled_waiter_at_the_head_lets_those_behind_it_go() {
    each_pool(|scheduler| {
        let semaphore = Semaphore::new(2);
        marline::scope(|s| {
            let large = s.spawn(|| drop(semaphore.acquire_many(5)));
            until_parked(scheduler, 1);
            let small = s.spawn(|| semaphore.acquire().forget());
            until_parked(scheduler, 2);
            large.cancel();
            small.join().unwrap();
            assert!(large.join().unwrap_err().is_cancelled());
        });
        assert_eq!(semaphore.available_permits(), 1);
    });
}

#[test]
fn a_waiter_that_times_out_at_the_head_lets_those_behind_it_go() {
    each_pool(|_| {
        let semaphore = Semaphore::new(2);
        marline::scope(|s| {
            let large = s.spawn(|| semaphore.acquire_many_timeout(5, BRIEF * 3).is_some());
            until(|| semaphore.try_acquire().is_none() || large.is_finished());
            assert!(semaphore.acquire_timeout(AMPLE).is_some());
            assert!(!large.join().unwrap());
        });
    });
}

#[test]
fn an_owned_permit_moves_into_a_task_and_comes_back_when_that_panics() {
    each_pool(|_| {
        let semaphore = Arc::new(Semaphore::new(1));
        let permit = semaphore.acquire_owned();
        assert!(semaphore.try_acquire_owned().is_none() && semaphore.acquire_owned_timeout(Duration::ZERO).is_none());
        let holder = marline::spawn(move || {
            let _permit = permit;
            throw("failed")
        });
        drop(semaphore.acquire_owned());
        assert!(holder.join().unwrap_err().is_panic());
        assert_eq!((semaphore.available_permits(), Arc::strong_count(&semaphore)), (1, 1));
    });
}

#[test]
fn too_many_permits_panic_with_the_cause_and_held_ones_count() {
    let semaphore = Semaphore::new(usize::MAX);
    let held = semaphore.acquire_many(10);
    assert!(panic_message(|| semaphore.add_permits(1)).contains("permits would overflow"));
    assert_eq!(semaphore.available_permits(), usize::MAX - 10);
    held.forget();
    semaphore.add_permits(10);
    assert_eq!(semaphore.available_permits(), usize::MAX);
}
