//! Reaching a worker just as it goes to sleep.

use std::ptr;

use crate::harness::{
    Data, SOON, as_fiber, as_fiber_among, check, check_outcomes, fiber_waiter, next_ready, race, with_ready_queue,
};
use crate::shim::atomic::AtomicBool;
use crate::shim::atomic::Ordering::Relaxed;
use crate::shim::{self, Arc, SharedCell};
use crate::sync::Event;
use crate::wake::{Mailbox, Outcome, Waiter, WakeList};

/// The second wait meets whatever the first wake has left behind.
#[test]
fn a_fiber_is_woken_from_outside_twice() {
    check(4, || {
        let (mailbox, steps) = (Arc::new(Mailbox::new(false)), [(); 2].map(|()| (Event::auto(), Data::new(0))));
        let fiber = || {
            for (event, data) in &steps {
                event.wait();
                assert_eq!(data.get(), 1);
            }
        };
        let outsider = || {
            for (event, data) in &steps {
                data.set(1);
                event.signal();
            }
        };
        race(|| as_fiber(&mailbox, fiber), &[&outsider]);
    });
}

#[test]
fn two_threads_post_at_once() {
    check(2, || {
        as_fiber(&Arc::new(Mailbox::new(false)), || {
            let waiters = [(); 2].map(|()| fiber_waiter());
            let worker = || [(); 2].map(|()| with_ready_queue(next_ready));
            // SAFETY: nobody else can end these waits.
            let wake = |index: usize| unsafe { _ = Waiter::wake(&waiters[index]).map(|mailbox| mailbox.unpark()) };
            let mut woken = race(worker, &[&|| wake(0), &|| wake(1)]);
            woken.sort();
            assert_eq!(woken, waiters.each_ref().map(ptr::from_ref));
        });
    });
}

/// Two fibers of one worker are posted together, and the fiber of a second worker goes to its own mailbox.
#[test]
fn notify_all_reaches_every_fiber_of_two_workers() {
    check(2, || {
        let (event, data, has_queued) = (Event::manual(), Data::new(0), Event::manual());
        let wait = || {
            event.wait();
            assert_eq!(data.get(), 1);
        };
        let first = || as_fiber_among(&Arc::new(Mailbox::new(false)), &[&wait, &|| has_queued.signal()], wait);
        let second = || as_fiber(&Arc::new(Mailbox::new(false)), wait);
        let notifier = || {
            has_queued.wait();
            data.set(1);
            event.signal();
        };
        race(first, &[&second, &notifier]);
    });
}

/// Wakes the fibers of two workers at once. If both sleep, the one that was claimed last has to wake the other. That
/// one calls `before_sleep` first.
fn wake_two_workers(before_sleep: fn(&Mailbox)) {
    let resume = |waiter: &Waiter| assert!(ptr::eq(with_ready_queue(next_ready), waiter));
    as_fiber(&Arc::new(Mailbox::new(false)), || {
        let (leaf, mailbox) = (fiber_waiter(), Arc::new(Mailbox::new(false)));
        let relay_worker = || {
            let relay = fiber_waiter();
            let notifier = || {
                let wakes = WakeList::default();
                // SAFETY: the waiters outlast the race.
                assert!([&leaf, &relay].iter().all(|waiter| unsafe { wakes.claim(waiter, Outcome(0)) }));
            };
            let idle = || {
                before_sleep(&mailbox);
                resume(&relay);
            };
            race(idle, &[&notifier]);
        };
        race(|| resume(&leaf), &[&|| as_fiber(&mailbox, relay_worker)]);
    });
}

#[test]
fn a_relay_wakes_the_second_sleeper() {
    check(2, || wake_two_workers(|_| ()));
}

/// The first sleeper may be gone before it is given the second, or between that and its own wake.
#[test]
fn a_relay_that_wakes_by_itself_loses_nobody() {
    check(2, || wake_two_workers(|mailbox| mailbox.sleep(Some(shim::now() + SOON), || false)));
}

/// Wherever the other post comes, none is lost and the two stay in order.
#[test]
fn two_waiters_are_posted_beside_a_single_one() {
    check_outcomes(2, [[0, 1, 2], [0, 2, 1], [2, 0, 1]], || {
        as_fiber(&Arc::new(Mailbox::new(false)), || {
            let waiters = [(); 3].map(|()| fiber_waiter());
            let wake = |waiters: &[Waiter]| {
                let wakes = WakeList::default();
                // SAFETY: the waiters outlast the race.
                assert!(waiters.iter().all(|waiter| unsafe { wakes.claim(waiter, Outcome(0)) }));
            };
            let worker = || [(); 3].map(|()| with_ready_queue(next_ready));
            race(worker, &[&|| wake(&waiters[..2]), &|| wake(&waiters[2..])])
                .map(|woken| waiters.iter().position(|waiter| ptr::eq(waiter, woken)).unwrap())
        })
    });
}

/// The worker's thread may end, and drop its share of the mailbox, as soon as the fiber has been posted.
#[test]
fn a_worker_may_end_while_it_is_being_woken() {
    check(5, || {
        let event = Event::auto();
        let worker = || {
            let mailbox = Arc::new(Mailbox::new(false));
            as_fiber(&mailbox, || {
                event.wait();
                // Loom reorders a clone with the next look at the count, but not with a drop.
                assert!(Arc::strong_count(&mailbox) <= 3);
            });
        };
        race(worker, &[&|| event.signal()]);
    });
}

#[test]
fn an_alert_ends_a_sleep_that_follows_a_timed_one() {
    check(5, || {
        let (mailbox, work) = (Arc::new(Mailbox::new(false)), AtomicBool::new(false));
        let worker = || {
            let mut deadline = Some(shim::now() + SOON);
            while !work.load(Relaxed) {
                mailbox.sleep(deadline.take(), || work.load(Relaxed));
            }
        };
        let producer = || {
            work.store(true, Relaxed);
            mailbox.alert();
        };
        race(|| as_fiber(&mailbox, worker), &[&producer]);
    });
}

#[test]
fn a_busy_worker_sees_the_work_or_is_still_asked_to_look() {
    check(5, || {
        let (mailbox, work, seen) = (Mailbox::new(false), AtomicBool::new(false), SharedCell::new(false));
        // SAFETY: only this thread acts as the owner.
        let clear_request = || unsafe { mailbox.attention.lock_as_owner() }.set_request(false);
        clear_request();
        let worker = || {
            clear_request();
            seen.set(work.load(Relaxed));
        };
        let producer = || {
            work.store(true, Relaxed);
            mailbox.alert();
        };
        race(worker, &[&producer]);
        assert!(seen.get() || mailbox.attention.is_requested());
    });
}
