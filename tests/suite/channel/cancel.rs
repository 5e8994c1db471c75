//! No message and no wake is lost to a cancelled waiter.

use std::time::Duration;

use marline::channel::{Receiver, Select, TryRecvError, bounded};
use marline::task::{self, timeout};
use marline::{scope, spawn};

use crate::common::{each_pool, watchdog, with_pool};
use crate::support::{BRIEF, Counter, Flag, until_parked};

type Receive = fn(&Receiver<u32>) -> Option<u32>;

const WAYS_TO_RECEIVE: [Receive; 2] = [|it| it.recv().ok(), |it| Select::new().recv(it, Result::ok).wait()];

#[test]
fn a_woken_receiver_that_is_cancelled_passes_its_wake_on() {
    for receive in WAYS_TO_RECEIVE {
        with_pool(0, |scheduler| {
            let (sender, receiver) = bounded(1);
            scope(|s| {
                let first = s.spawn(|| receive(&receiver));
                until_parked(scheduler, 1);
                let second = s.spawn(|| receive(&receiver));
                until_parked(scheduler, 2);
                sender.send(7).unwrap();
                first.cancel();
                assert!(first.join().unwrap_err().is_cancelled());
                assert_eq!(second.join().unwrap(), Some(7));
            });
        });
    }
}

#[test]
fn a_woken_sender_that_is_cancelled_passes_its_wake_on() {
    with_pool(0, |scheduler| {
        let (sender, receiver) = bounded(1);
        sender.send(0).unwrap();
        scope(|s| {
            let first = s.spawn(|| sender.send(1));
            until_parked(scheduler, 1);
            s.spawn(|| sender.send(2).unwrap());
            until_parked(scheduler, 2);
            assert_eq!(receiver.recv(), Ok(0));
            first.cancel();
            assert_eq!(receiver.recv(), Ok(2));
        });
    });
}

#[test]
fn exactly_one_of_two_receivers_gets_a_message_that_races_a_cancellation() {
    each_pool(|_| {
        for round in 0..120 {
            let ((sender, receiver), receive) = (bounded(round % 2), WAYS_TO_RECEIVE[round / 2 % 2]);
            let [first, second] = [receiver.clone(), receiver].map(|it| spawn(move || receive(&it)));
            // The sleep only varies the order of the race.
            marline::sleep(Duration::from_micros(round as u64));
            let task = first.task();
            spawn(move || task.cancel());
            sender.send(7).unwrap();
            let first = first.join().ok().flatten();
            // Only now, since a disconnection would wake the second even if its wake had been lost.
            let sender = first.is_none().then_some(sender);
            assert_eq!(first.xor(second.join().unwrap()), Some(7));
            drop(sender);
        }
    });
}

#[test]
fn a_cancelled_send_drops_its_message_once_and_delivers_nothing() {
    with_pool(1, |scheduler| {
        let dropped = Counter::new();
        let (sender, receiver) = bounded(0);
        scope(|s| {
            let sending = s.spawn(|| sender.send(dropped.bump_on_drop()).is_ok());
            until_parked(scheduler, 1);
            sending.cancel();
            assert!(sending.join().unwrap_err().is_cancelled());
        });
        assert_eq!((dropped.get(), receiver.try_recv().err()), (1, Some(TryRecvError::Empty)));
    });
}

#[test]
fn calls_that_may_wait_are_cancellation_points_even_when_they_need_not() {
    watchdog(|| {
        let (sender, receiver) = bounded(2);
        sender.send(1).unwrap();
        assert!(timeout(Duration::ZERO, || sender.send(2)).is_err());
        for receive in WAYS_TO_RECEIVE {
            assert!(timeout(Duration::ZERO, || receive(&receiver)).is_err());
        }
        assert_eq!(timeout(Duration::ZERO, || receiver.try_iter().collect()), Ok(vec![1]));
    });
}

#[test]
fn a_waiter_that_is_woken_by_disconnection_meets_its_cancellation_first() {
    for receive in WAYS_TO_RECEIVE {
        with_pool(0, |scheduler| {
            let ((sender, empty), (full, receiver)) = (bounded(0), bounded(0));
            let waiters = [spawn(move || receive(&empty).is_some()), spawn(move || full.send(1).is_ok())];
            until_parked(scheduler, 2);
            drop((sender, receiver));
            waiters.iter().for_each(|it| it.cancel());
            assert!(waiters.into_iter().all(|it| it.join().unwrap_err().is_cancelled()));
        });
    }
}

#[test]
fn a_timeout_that_cancels_a_producer_gives_no_partial_answer() {
    each_pool(|_| {
        for round in 0..16 {
            let ((sender, receiver), saw_the_end) = (bounded(round % 4), Flag::default());
            let result = timeout(BRIEF / 10, || {
                scope(|s| {
                    s.spawn(move || {
                        loop {
                            sender.send(()).unwrap();
                            task::yield_now();
                        }
                    });
                    let count = receiver.into_iter().count();
                    saw_the_end.set();
                    count
                })
            });
            assert!(result.is_err() && !saw_the_end.is_set());
        }
    });
}

#[test]
fn a_cancelled_select_leaves_its_message_with_the_caller() {
    watchdog(|| {
        let ((sender, receiver), mut message) = (bounded(0), Some("kept"));
        assert!(timeout(BRIEF, || Select::new().send(&sender, &mut message, drop).wait()).is_err());
        assert_eq!((message, receiver.try_recv()), (Some("kept"), Err(TryRecvError::Empty)));
    });
}
