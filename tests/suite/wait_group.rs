//! `WaitGroup`.

use std::thread;
use std::time::{Duration, Instant};

use marline::sync::WaitGroup;

use crate::common::{each_pool, panic_message};
use crate::support::*;

#[test]
fn one_group_waits_for_none_then_one_then_many() {
    each_pool(|_| {
        let group = WaitGroup::new(0);
        for count in [0, 1, 1000, 1, 0] {
            let ran = Counter::new();
            group.add(count);
            marline::scope(|s| {
                for _ in 0..count {
                    s.spawn(|| {
                        ran.bump();
                        group.done();
                    });
                }
                group.wait();
                assert_eq!(ran.get(), count);
            });
        }
    });
}

#[test]
fn the_last_done_releases_every_waiting_task_and_thread() {
    each_pool(|scheduler| {
        let (group, released) = (WaitGroup::new(2), Counter::new());
        let wait = || {
            group.wait();
            released.bump();
        };
        thread::scope(|threads| {
            threads.spawn(wait);
            marline::scope(|s| {
                (0..30).for_each(|_| _ = s.spawn(wait));
                until_parked(scheduler, 30);
                group.done();
                // This only gives a fault the time to show.
                marline::sleep(BRIEF);
                let early = released.get();
                group.done();
                assert_eq!(early, 0);
            });
        });
        assert_eq!(released.get(), 31);
    });
}

#[test]
fn reuse_at_once_still_releases_those_that_were_waiting() {
    each_pool(|scheduler| {
        let group = WaitGroup::new(1);
        marline::scope(|s| {
            (0..20).for_each(|_| _ = s.spawn(|| assert!(group.wait_timeout(AMPLE))));
            until_parked(scheduler, 20);
            group.done();
            group.add(1);
        });
    });
}

#[test]
fn a_timed_wait_fails_no_earlier_than_asked_while_a_guard_lives() {
    each_pool(|_| {
        let group = WaitGroup::new(0);
        let (guard, start) = (group.guard(), Instant::now());
        assert!(!group.wait_timeout(Duration::ZERO) && !group.wait_timeout(BRIEF));
        assert!(start.elapsed() >= BRIEF);
        marline::scope(|s| {
            s.spawn(move || drop(guard));
            assert!(group.wait_timeout(Duration::MAX));
        });
    });
}

#[test]
fn done_once_too_often_panics_and_leaves_the_group_usable() {
    let group = WaitGroup::new(1);
    group.done();
    let message = panic_message(|| group.done());
    assert!(message.contains("WaitGroup") && message.contains("done"), "{message}");
    assert!(group.wait_timeout(Duration::ZERO));
    group.add(1);
    assert!(!group.wait_timeout(Duration::ZERO));
}

#[test]
fn a_count_that_would_overflow_panics() {
    let message = panic_message(|| WaitGroup::new(1).add(usize::MAX));
    assert!(message.contains("WaitGroup"), "{message}");
}
