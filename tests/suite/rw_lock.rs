//! `RwLock`.

use std::thread;
use std::time::Duration;

use marline::sync::{Barrier, RwLock, RwLockWriteGuard};
use marline::{task, yield_now};

use crate::common::{Rng, each_pool};
use crate::support::*;

#[test]
fn readers_that_queued_behind_a_writer_hold_the_lock_together() {
    each_pool(|scheduler| {
        let (lock, all_inside) = (RwLock::new(0), Barrier::new(10));
        marline::scope(|s| {
            let mut writer = lock.write();
            for _ in 0..10 {
                s.spawn(|| {
                    let value = lock.read();
                    all_inside.wait();
                    assert_eq!(*value, 1);
                });
            }
            until_parked(scheduler, 10);
            *writer = 1;
        });
    });
}

#[test]
fn the_try_forms_follow_who_holds_the_lock() {
    static LOCK: RwLock<()> = RwLock::new(());
    let reader = LOCK.read();
    assert!(LOCK.is_locked() && !LOCK.is_locked_exclusive());
    assert!(LOCK.try_read().is_some() && LOCK.try_write().is_none());
    drop(reader);
    let writer = LOCK.try_write().unwrap();
    assert!(LOCK.is_locked_exclusive() && LOCK.try_read().is_none() && LOCK.try_write().is_none());
    drop(writer);
    assert!(!LOCK.is_locked());
}

#[test]
fn a_writer_excludes_everyone_among_tasks_threads_and_timed_attempts() {
    each_pool(|_| {
        let (lock, writes) = (RwLock::new((0, 0)), Counter::new());
        let work = |seed| {
            let mut rng = Rng::new(seed);
            for _ in 0..150 {
                let patience = [Duration::MAX, Duration::from_micros(rng.below(2000) as u64)][rng.below(2)];
                if rng.below(3) == 0 {
                    let Some(mut pair) = lock.try_write_for(patience) else { continue };
                    pair.0 += 1;
                    yield_now();
                    pair.1 = writes.bump() + 1;
                } else if let Some(pair) = lock.try_read_for(patience) {
                    yield_now();
                    assert_eq!(*pair, (writes.get(), writes.get()));
                }
            }
        };
        thread::scope(|threads| {
            let outsider = threads.spawn(|| work(99));
            marline::scope(|s| (0..12).for_each(|seed| _ = s.spawn(move || work(seed))));
            until(|| outsider.is_finished());
        });
        assert!(writes.get() > 0);
        assert_eq!(*lock.try_write().unwrap(), (writes.get(), writes.get()));
    });
}

/// Three tasks retake the lock without a pause, while the main task wants it once.
fn gets_a_turn(hog: fn(&RwLock<()>), want: fn(&RwLock<()>) -> bool) {
    each_pool(|_| {
        let (lock, rounds) = (RwLock::new(()), Counter::new());
        marline::scope(|s| {
            for _ in 0..3 {
                s.spawn(|| {
                    while !task::is_cancelled() {
                        hog(&lock);
                        rounds.bump();
                    }
                });
            }
            until(|| rounds.get() > 20);
            assert!(want(&lock));
            s.cancel();
        });
    });
}

#[test]
fn overlapping_readers_do_not_starve_a_writer() {
    let hog = |lock: &RwLock<()>| {
        let _held = lock.read();
        yield_now();
    };
    gets_a_turn(hog, |lock| lock.try_write_for(AMPLE).is_some());
}

#[test]
fn writers_in_a_tight_loop_starve_neither_a_reader_nor_a_writer() {
    let want = |lock: &RwLock<()>| lock.try_read_for(AMPLE).is_some() && lock.try_write_for(AMPLE).is_some();
    let hog = |lock: &RwLock<()>| {
        let _held = lock.write();
        yield_now();
    };
    gets_a_turn(hog, want);
}

#[test]
fn a_writer_that_times_out_lets_the_readers_behind_it_in() {
    each_pool(|_| {
        let lock = RwLock::new(());
        let _reader = lock.read();
        marline::scope(|s| {
            let writer = s.spawn(|| lock.try_write_for(BRIEF * 3).is_some());
            until(|| lock.try_read().is_none() || writer.is_finished());
            assert!(lock.try_read_for(AMPLE).is_some());
            assert!(!writer.join().unwrap());
        });
    });
}

#[test]
fn a_cancellation_that_unwinds_through_unlocked_takes_the_lock_again() {
    each_pool(|_| {
        let (lock, seen_locked) = (RwLock::new(()), Flag::default());
        let result = task::timeout(Duration::ZERO, || {
            let mut guard = lock.write();
            let _check = OnDrop::new(|| _ = lock.is_locked_exclusive().then(|| seen_locked.set()));
            RwLockWriteGuard::unlocked(&mut guard, task::checkpoint);
        });
        assert!(result.is_err() && seen_locked.is_set() && !lock.is_locked());
    });
}
