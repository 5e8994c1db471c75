//! A primitive that wakes one waiter at a time, whose first waiters are fibers of a thread that is then isolated. They
//! cannot run, so a later waiter must be served in their place.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;
use std::thread;

use marline::channel::{Select, bounded};
use marline::sync::{Condvar, Event, Monitor, Mutex, Once, Pool, RwLock, Semaphore};
use marline::task::{Builder, Place, isolate};
use marline::{Scheduler, scope};

use crate::common::with_pool;
use crate::support::*;

/// Whose thread is isolated.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Isolated {
    LaterWaiter,
    /// A task that only waits for the later waiter to be served.
    Bystander,
    Releaser,
}

#[derive(Clone, Copy, Debug)]
struct Trial<'a> {
    scheduler: &'a Scheduler,
    /// How many waiters are shut out.
    earlier: usize,
    isolated: Isolated,
    wakes_before_isolation: bool,
}

impl Trial<'_> {
    /// `release` lets one waiter through. `release_rest` is called once for each earlier waiter, after the isolation.
    fn run(self, earlier: impl Fn() + Sync, later: impl Fn() + Sync, release: impl FnOnce(), release_rest: impl Fn()) {
        let (is_held, is_released, served) = (Flag::default(), Flag::default(), Event::manual());
        // The later waiter and a bystander each send their thread just before they wait.
        let (will_wait, waiting) = mpsc::channel();
        let announce = || will_wait.send(SystemThread::current()).unwrap();
        let later = || {
            announce();
            later();
            served.signal();
        };
        let wait_until_served = || assert!(served.wait_timeout(AMPLE), "the later waiter was never served");
        let on_worker = || {
            if self.wakes_before_isolation {
                is_held.set();
                hold_thread_until(|| is_released.is_set());
            }
            isolate(|| {
                if self.isolated == Isolated::LaterWaiter {
                    later();
                } else {
                    announce();
                    wait_until_served();
                }
            });
        };
        let place = if self.isolated == Isolated::Releaser { Place::Here } else { Place::Worker(0) };
        thread::scope(|threads| {
            let until_next_waits = || waiting.recv_timeout(AMPLE).expect("a thread comes to wait").until_asleep();
            scope(|s| {
                (0..self.earlier).for_each(|_| _ = Builder::new().place(place).spawn_scoped(s, &earlier));
                until_parked(self.scheduler, self.earlier);
                if self.isolated != Isolated::LaterWaiter {
                    threads.spawn(later);
                    until_next_waits();
                }
                if self.isolated != Isolated::Releaser {
                    Builder::new().place(place).spawn_scoped(s, on_worker);
                    if self.wakes_before_isolation {
                        hold_thread_until(|| is_held.is_set())
                    } else {
                        until_next_waits()
                    }
                }
                if self.isolated == Isolated::Releaser && !self.wakes_before_isolation {
                    isolate(|| {
                        release();
                        wait_until_served();
                    });
                } else {
                    release();
                    is_released.set();
                    isolate(wait_until_served);
                }
                (0..self.earlier).for_each(|_| release_rest());
            })
        });
    }
}

fn each_trial(set_up: impl Fn(Trial)) {
    with_pool(1, |scheduler| {
        for isolated in [Isolated::LaterWaiter, Isolated::Bystander, Isolated::Releaser] {
            for (earlier, wakes_before_isolation) in [(1, false), (1, true), (3, false), (3, true)] {
                // Said at once, since a stuck lock ends in the watchdog.
                println!("{isolated:?}, {earlier} earlier, woken before the isolation: {wakes_before_isolation}");
                set_up(Trial { scheduler, earlier, isolated, wakes_before_isolation });
            }
        }
    });
}

#[test]
fn a_mutex_passes_over_them() {
    each_trial(|trial| {
        let mutex = Mutex::new(());
        let (held, lock) = (mutex.lock(), || drop(mutex.lock()));
        trial.run(lock, lock, || drop(held), || ());
    });
}

#[test]
fn a_monitors_lock_passes_over_them() {
    each_trial(|trial| {
        let monitor = Monitor::<()>::new();
        let (held, lock) = (monitor.lock(), || drop(monitor.lock()));
        trial.run(lock, lock, || drop(held), || ());
    });
}

fn with_rw_lock(earlier_write: bool, later_writes: bool) {
    each_trial(|trial| {
        let lock = RwLock::new(());
        let held = lock.write();
        let take = |writes| if writes { drop(lock.write()) } else { drop(lock.read()) };
        trial.run(|| take(earlier_write), || take(later_writes), || drop(held), || ());
    });
}

#[test]
fn an_rw_lock_passes_over_writers_for_a_writer() {
    with_rw_lock(true, true);
}

#[test]
fn an_rw_lock_passes_over_writers_for_a_reader() {
    with_rw_lock(true, false);
}

#[test]
fn an_rw_lock_passes_over_readers_for_a_writer() {
    with_rw_lock(false, true);
}

#[test]
fn a_buffered_channel_passes_over_receivers() {
    each_trial(|trial| {
        let (sender, receiver) = bounded(1);
        let (send, receive) = (|| sender.send(()).unwrap(), || receiver.recv().unwrap());
        trial.run(receive, receive, send, send);
    });
}

#[test]
fn a_buffered_channel_passes_over_selects() {
    each_trial(|trial| {
        let ((sender, receiver), (_silent, idle)) = (bounded(1), bounded::<()>(1));
        let send = || sender.send(()).unwrap();
        let select = || Select::new().recv(&idle, drop).recv(&receiver, Result::unwrap).wait();
        trial.run(select, select, send, send);
    });
}

#[test]
fn a_buffered_channel_passes_over_senders() {
    each_trial(|trial| {
        let (sender, receiver) = bounded(1);
        let (send, receive) = (|| sender.send(()).unwrap(), || receiver.recv().unwrap());
        send();
        trial.run(send, send, receive, receive);
    });
}

#[test]
fn a_once_whose_initialiser_fails_passes_over_them() {
    each_trial(|trial| {
        let (once, is_inside, may_fail) = (Once::new(), Event::manual(), Event::manual());
        let fail = || {
            is_inside.signal();
            may_fail.wait();
            throw("initialiser")
        };
        thread::scope(|threads| {
            let first = threads.spawn(|| panic::catch_unwind(AssertUnwindSafe(|| once.call_once(fail))));
            is_inside.wait();
            let release = || {
                may_fail.signal();
                first.join().unwrap().unwrap_err();
            };
            let call = || _ = once.call_once(|| ());
            trial.run(call, call, release, || ());
        });
    });
}

#[test]
fn a_semaphore_passes_over_them() {
    each_trial(|trial| {
        let permits = Semaphore::new(2);
        let (held, take) = (permits.acquire_many(2), || drop(permits.acquire_many(2)));
        trial.run(take, take, || drop(held), || ());
        assert_eq!(permits.available_permits(), 2);
    });
}

#[test]
fn a_pool_passes_over_them() {
    each_trial(|trial| {
        let pool = Pool::bounded(1, || ());
        let (held, take) = (pool.borrow(), || drop(pool.borrow()));
        trial.run(take, take, || drop(held), || ());
    });
}

#[test]
fn an_auto_event_passes_over_them_and_loses_no_signal() {
    for any in [false, true] {
        each_trial(|trial| {
            let (event, idle) = (Event::auto(), Event::auto());
            let wait = || if any { assert_eq!(Event::wait_any(&[&idle, &event]), 1) } else { event.wait() };
            let taken = Counter::new();
            // Signals do not add up, so each waits until the last has been taken.
            let signal_again = || {
                let before = taken.get();
                event.signal();
                until(|| taken.get() > before);
            };
            trial.run(|| _ = (wait(), taken.bump()), wait, || event.signal(), signal_again);
            assert!(!event.is_signalled());
        });
    }
}

#[test]
fn signals_for_waiters_that_are_all_shut_out_do_not_merge() {
    with_pool(1, |scheduler| {
        scheduler.run(|| {
            let event = Event::auto();
            scope(|s| {
                (0..3).for_each(|_| _ = s.spawn(|| event.wait()));
                until_parked(scheduler, 3);
                event.signal();
                isolate(|| (0..4).for_each(|_| event.signal()));
            });
            assert!(event.try_wait() && !event.try_wait());
        });
    });
}

#[test]
fn a_monitors_message_passes_over_them() {
    each_trial(|trial| {
        let monitor = Monitor::new();
        trial.run(|| monitor.subscribe(), || monitor.subscribe(), || monitor.notify(()), || monitor.notify(()));
        assert_eq!(monitor.queue_info().queued, 0);
    });
}

#[test]
fn notify_one_passes_over_them() {
    each_trial(|trial| {
        let (items, arrived) = (Mutex::new(0), Condvar::new());
        let take = || {
            let mut items = items.lock();
            arrived.wait_while(&mut items, |items| *items == 0);
            *items -= 1;
        };
        let give = || {
            *items.lock() += 1;
            arrived.notify_one();
        };
        trial.run(take, take, give, give);
    });
}
