//! `Event`.

use std::time::{Duration, Instant};

use marline::sync::{Event, Mutex};

use crate::common::{Rng, each_pool, panic_message, watchdog};
use crate::support::*;

#[test]
fn an_auto_event_releases_one_waiter_for_each_signal_and_clears() {
    each_pool(|scheduler| {
        let (event, released) = (Event::auto(), Counter::new());
        marline::scope(|s| {
            for _ in 0..10 {
                s.spawn(|| {
                    event.wait();
                    released.bump();
                });
            }
            until_parked(scheduler, 10);
            for signals in 1..=5 {
                event.signal();
                until(|| released.get() >= signals);
                // This only gives a fault the time to show.
                marline::sleep(BRIEF / 5);
                assert_eq!(released.get(), signals);
                assert!(!event.is_signalled());
            }
            // Signals in quick succession are not merged while there are waiters for them.
            (0..5).for_each(|_| event.signal());
            until(|| released.get() == 10);
        });
        assert!(!event.is_signalled());
    });
}

#[test]
fn an_auto_event_with_no_waiter_keeps_one_signal() {
    let event = Event::auto();
    event.signal();
    event.signal();
    assert!(event.is_signalled() && event.is_signalled());
    assert!(event.try_wait());
    assert!(!event.try_wait() && !event.is_signalled());
}

#[test]
fn a_manual_event_releases_every_waiter_and_stays_set_until_cleared() {
    each_pool(|scheduler| {
        let (event, released) = (Event::manual(), Counter::new());
        marline::scope(|s| {
            for _ in 0..100 {
                s.spawn(|| {
                    event.wait();
                    released.bump();
                });
            }
            until_parked(scheduler, 100);
            assert_eq!(released.get(), 0);
            event.signal();
        });
        event.wait();
        assert!(event.try_wait() && event.wait_timeout(Duration::ZERO) && event.is_signalled());
        event.clear();
        assert!(!event.try_wait() && !event.wait_timeout(Duration::ZERO));
    });
}

#[test]
fn clearing_a_manual_event_at_once_still_releases_those_that_were_waiting() {
    each_pool(|scheduler| {
        let event = Event::manual();
        marline::scope(|s| {
            (0..20).for_each(|_| _ = s.spawn(|| assert!(event.wait_timeout(AMPLE))));
            until_parked(scheduler, 20);
            event.signal();
            event.clear();
        });
    });
}

#[test]
fn a_chain_of_events_orders_its_tasks() {
    each_pool(|scheduler| {
        let (links, order) = (&[(); 201].map(|()| Event::auto()), &Mutex::new(Vec::new()));
        let mut positions: Vec<_> = (0..200).collect();
        Rng::new(scheduler.workers() as u64).shuffle(&mut positions);
        marline::scope(|s| {
            for n in positions {
                s.spawn(move || {
                    links[n].wait();
                    order.lock().push(n);
                    links[n + 1].signal();
                });
            }
            links[0].signal();
            links[200].wait();
        });
        assert!(order.lock().iter().copied().eq(0..200));
    });
}

#[test]
fn a_timed_wait_ends_no_earlier_than_asked() {
    let time_out = || {
        let start = Instant::now();
        assert!(!Event::auto().wait_timeout(BRIEF));
        assert!(start.elapsed() >= BRIEF);
    };
    watchdog(time_out);
    each_pool(|_| {
        marline::scope(|s| {
            s.spawn(time_out);
            time_out();
        })
    });
}

#[test]
fn wait_any_names_the_event_that_was_signalled_and_takes_only_that_signal() {
    each_pool(|scheduler| {
        let events = [Event::auto(), Event::auto(), Event::auto()];
        for index in 0..3 {
            marline::scope(|s| {
                let waiter = s.spawn(|| Event::wait_any(&events.each_ref()));
                until_parked(scheduler, 1);
                events[index].signal();
                assert_eq!(waiter.join().unwrap(), index);
            });
            assert!(!events.iter().any(Event::is_signalled));
        }
    });
}

#[test]
fn signals_that_race_for_one_wait_any_are_each_taken_once() {
    each_pool(|_| {
        let events = [Event::auto(), Event::auto(), Event::auto()];
        for _ in 0..100 {
            let mut taken = marline::scope(|s| {
                events.iter().for_each(|event| _ = s.spawn(|| event.signal()));
                [(); 3].map(|()| Event::wait_any(&events.each_ref()))
            });
            taken.sort();
            assert_eq!(taken, [0, 1, 2]);
        }
    });
}

#[test]
fn wait_any_accepts_many_events_and_the_same_one_twice() {
    each_pool(|scheduler| {
        let events: Vec<_> = (0..100).map(|_| Event::auto()).collect();
        let twice: Vec<_> = events.iter().chain(&events).collect();
        marline::scope(|s| {
            let waiter = s.spawn(|| Event::wait_any(&twice));
            until_parked(scheduler, 1);
            events[77].signal();
            assert_eq!(waiter.join().unwrap() % 100, 77);
        });
        assert!(!events[77].is_signalled());
    });
}

#[test]
fn wait_any_on_no_events_panics_instead_of_hanging() {
    let message = watchdog(|| panic_message(|| Event::wait_any(&[])));
    assert!(message.contains("wait_any"), "{message}");
}
