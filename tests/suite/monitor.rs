//! `Monitor`.

use std::thread;
use std::time::Duration;

use marline::sync::Monitor;
use marline::task::{self, Builder, Place};

use crate::common::{each_pool, panic_message, watchdog};
use crate::support::*;

fn is_free<M: Send>(monitor: &Monitor<M>) -> bool {
    thread::scope(|threads| threads.spawn(|| monitor.try_lock().is_some()).join().unwrap())
}

fn counts<M>(monitor: &Monitor<M>) -> (usize, usize) {
    let info = monitor.queue_info();
    (info.waiters, info.queued)
}

#[test]
fn the_owner_may_lock_again_and_holds_it_until_the_last_level_goes() {
    let test = || {
        let monitor = Monitor::<()>::new();
        let mut levels = vec![monitor.lock(), monitor.try_lock().unwrap(), monitor.lock_timeout(BRIEF).unwrap()];
        assert_eq!(monitor.with(|| task::shield(|| monitor.with(|| 7))), 7);
        while !levels.is_empty() {
            assert!(!is_free(&monitor));
            drop(levels.remove(0));
        }
        assert!(is_free(&monitor));
    };
    each_pool(|_| test());
    watchdog(test);
}

#[test]
fn the_owner_is_the_task_or_side_and_never_the_thread() {
    each_pool(|_| {
        let monitor = Monitor::<()>::new();
        let takes = || monitor.try_lock().is_some();
        let _held = monitor.lock();
        marline::scope(|s| assert!(!Builder::new().place(Place::Here).spawn_scoped(s, takes).join().unwrap()));
        assert_eq!(marline::join(takes, takes), (false, false));
    });
}

#[test]
fn tasks_exclude_each_other_over_a_wait() {
    each_pool(|_| {
        let (monitor, entries) = (Monitor::<()>::new(), Counter::new());
        let enter = || {
            let before = entries.bump();
            monitor.with(marline::yield_now);
            marline::yield_now();
            assert_eq!(entries.get(), before + 1);
        };
        marline::scope(|s| (0..10).for_each(|_| _ = s.spawn(|| (0..30).for_each(|_| monitor.with(enter)))));
        assert_eq!(entries.get(), 300);
    });
}

#[test]
fn notify_queues_with_no_waiter_and_messages_leave_in_order() {
    let monitor = Monitor::new();
    (1..=3).for_each(|message| monitor.notify(message));
    assert_eq!(counts(&monitor), (0, 3));
    assert_eq!(monitor.subscribe(), 1);
    assert_eq!(monitor.subscribe_timeout(Duration::ZERO), Some(2));
    assert_eq!((monitor.try_subscribe(), monitor.try_subscribe()), (Some(3), None));
}

#[test]
fn notify_all_serves_only_those_now_waiting_and_stores_nothing() {
    each_pool(|_| {
        let monitor = Monitor::new();
        assert_eq!(monitor.notify_all("unheard".to_owned()), 0);
        marline::scope(|s| {
            (0..5).for_each(|_| _ = s.spawn(|| assert_eq!(monitor.subscribe(), "heard")));
            until(|| counts(&monitor) == (5, 0));
            assert_eq!(monitor.notify_all("heard".to_owned()), 5);
            assert_eq!(counts(&monitor), (0, 0));
        });
    });
}

#[test]
fn subscribe_now_empties_the_queue_and_then_waits() {
    each_pool(|_| {
        let monitor = Monitor::new();
        monitor.notify("stale");
        assert_eq!((monitor.subscribe_now_timeout(Duration::ZERO), counts(&monitor)), (None, (0, 0)));
        monitor.notify("stale");
        let send = || {
            until(|| counts(&monitor) == (1, 0));
            monitor.notify("fresh");
        };
        assert_eq!(marline::join(|| monitor.subscribe_now(), send).0, "fresh");
    });
}

#[test]
fn subscribe_releases_every_level_and_restores_them_on_every_way_out() {
    each_pool(|_| {
        for ending in ["message", "timeout", "cancellation"] {
            let (monitor, holding, checks) = (Monitor::new(), Flag::default(), Counter::new());
            let still_held = || OnDrop::new(|| _ = (!is_free(&monitor)).then(|| checks.bump()));
            let patience = if ending == "timeout" { BRIEF } else { AMPLE };
            marline::scope(|s| {
                let subscriber = s.spawn(|| {
                    let (_outer, _check, _inner, _again) = (monitor.lock(), still_held(), monitor.lock(), still_held());
                    holding.set();
                    monitor.subscribe_timeout(patience)
                });
                until(|| holding.is_set());
                monitor.with(|| {
                    match ending {
                        "message" => monitor.notify(1),
                        "cancellation" => subscriber.cancel(),
                        _ => {}
                    }
                    let before = checks.get();
                    // This only gives a fault the time to show.
                    marline::sleep(BRIEF / 2);
                    assert_eq!(checks.get(), before, "the subscriber went on without the lock");
                });
                let expected = [("message", Some(Some(1))), ("timeout", Some(None)), ("cancellation", None)];
                assert!(expected.contains(&(ending, subscriber.join().ok())));
            });
            assert!(checks.get() == 2 && is_free(&monitor), "after a {ending}");
        }
    });
}

/// A message whose `Clone` and `Drop` use its monitor, which would hang under an internal lock.
struct Nosy {
    monitor: &'static Monitor<Nosy>,
    clones: bool,
}

impl Clone for Nosy {
    fn clone(&self) -> Nosy {
        assert!(self.monitor.queue_info().waiters > 0 && self.clones, "no clone");
        Nosy { ..*self }
    }
}

impl Drop for Nosy {
    fn drop(&mut self) {
        self.monitor.queue_info();
    }
}

#[test]
fn a_message_may_use_its_monitor_as_it_is_cloned_or_dropped_and_a_failed_clone_strands_nobody() {
    static MONITOR: Monitor<Nosy> = Monitor::new();
    let nosy = |clones| Nosy { monitor: &MONITOR, clones };
    each_pool(|_| {
        assert_eq!(MONITOR.notify_all(nosy(true)), 0);
        MONITOR.notify(nosy(true));
        marline::scope(|s| {
            (0..3).for_each(|_| _ = s.spawn(|| MONITOR.subscribe_now()));
            until(|| counts(&MONITOR) == (3, 0));
            assert_eq!(panic_message(|| MONITOR.notify_all(nosy(false))), "no clone");
            assert_eq!(MONITOR.notify_all(nosy(true)), 3);
        });
    });
}
