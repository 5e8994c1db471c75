//! Channels: what each call does, then cancellation, select, and a comparison with crossbeam-channel.

mod cancel;
mod model;
mod select;

use std::panic::{self, AssertUnwindSafe};
use std::thread;
use std::time::{Duration, Instant};

use marline::channel::{
    Receiver, RecvError, RecvTimeoutError, SendError, SendTimeoutError, Sender, TryRecvError, bounded, unbounded,
};
use marline::{scope, spawn, yield_now};

use crate::common::{each_pool, watchdog, with_pool};
use crate::support::{AMPLE, BRIEF, Counter, Flag, OnDrop, hold_thread_until, spin_for, throw, until, until_parked};

const CAPACITIES: [usize; 4] = [0, 1, 7, usize::MAX];

/// Checks that `received` has each of `0..count` once.
#[track_caller]
fn assert_each_once(mut received: Vec<usize>, count: usize) {
    received.sort_unstable();
    assert!(received.iter().copied().eq(0..count), "{} of {count} messages: {received:?}", received.len());
}

#[test]
fn every_message_arrives_once_and_in_its_senders_order() {
    const EACH: usize = 300;
    each_pool(|_| {
        for capacity in CAPACITIES {
            let (sender, receiver) = bounded(capacity);
            let consumers: Vec<_> = (0..4).map(|_| receiver.clone()).map(|it| spawn(|| Vec::from_iter(it))).collect();
            for (producer, sender) in vec![sender; 4].into_iter().enumerate() {
                spawn(move || (0..EACH).for_each(|n| sender.send(producer * EACH + n).unwrap()));
            }
            let received: Vec<_> = consumers.into_iter().map(|it| it.join().unwrap()).collect();
            for (seen, producer) in received.iter().flat_map(|seen| (0..4).map(move |producer| (seen, producer))) {
                assert!(seen.iter().filter(|&n| n / EACH == producer).is_sorted());
            }
            assert_each_once(received.concat(), 4 * EACH);
        }
    });
}

#[test]
fn plain_threads_and_tasks_share_a_channel() {
    with_pool(2, |_| {
        for capacity in CAPACITIES {
            let ((requests, served), (replies, answers)) = (bounded(capacity), bounded(capacity));
            spawn(move || served.iter().try_for_each(|n: usize| replies.send(n + 1)));
            let client = thread::spawn(move || {
                (0..200).fold(0, |n, _| {
                    requests.send(n).unwrap();
                    answers.recv().unwrap()
                })
            });
            assert_eq!(client.join().unwrap(), 200);
        }
    });
}

#[test]
fn a_send_waits_for_room_or_in_a_rendezvous_for_a_receiver() {
    for capacity in [0, 3] {
        with_pool(0, |scheduler| {
            let ((sender, receiver), sent) = (bounded(capacity), Counter::new());
            scope(|s| {
                s.spawn(|| (0..=capacity).for_each(|n| sender.send(n).map(|()| _ = sent.bump()).unwrap()));
                until_parked(scheduler, 1);
                assert_eq!((sent.get(), receiver.len(), receiver.is_full()), (capacity, capacity, true));
                assert_eq!(receiver.try_recv(), Ok(0));
            });
            assert!(receiver.try_iter().eq(1..=capacity));
        });
    }
}

#[test]
fn disconnection_wakes_every_waiter_and_gives_senders_their_messages_back() {
    each_pool(|scheduler| {
        for capacity in [0, 1] {
            let ((full, receiver), (sender, empty)) = (bounded(capacity), bounded::<usize>(capacity));
            _ = full.try_send(usize::MAX);
            scope(|s| {
                for n in 0..5 {
                    let full = &full;
                    s.spawn(move || assert_eq!(full.send(n), Err(SendError(n))));
                    s.spawn(|| assert_eq!(empty.recv(), Err(RecvError)));
                }
                until_parked(scheduler, 10);
                drop((receiver, sender));
            });
        }
    });
}

#[test]
fn timed_calls_wait_their_time_and_keep_the_message() {
    let check = || {
        let (sender, receiver) = bounded(0);
        let start = Instant::now();
        assert_eq!(sender.send_timeout(5, BRIEF), Err(SendTimeoutError::Timeout(5)));
        assert_eq!(receiver.recv_timeout(BRIEF), Err(RecvTimeoutError::Timeout));
        assert!(start.elapsed() >= 2 * BRIEF);
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
    };
    watchdog(check);
    with_pool(1, |_| spawn(check).join().unwrap());
}

#[test]
fn very_short_timeouts_lose_and_repeat_nothing() {
    const COUNT: usize = 600;
    each_pool(|_| {
        for capacity in [0, 1] {
            let (sender, receiver) = bounded(capacity);
            let consume = |receiver: Receiver<usize>| {
                let attempts = (1..).map(|n| receiver.recv_timeout(Duration::from_micros(n % 20 + 1)));
                attempts.take_while(|it| *it != Err(RecvTimeoutError::Disconnected)).flatten().collect::<Vec<_>>()
            };
            let consumers: Vec<_> = vec![receiver; 3].into_iter().map(|it| spawn(move || consume(it))).collect();
            let send = |n: usize| sender.send_timeout(n, Duration::from_micros(n as u64 % 20)).err();
            let returned: Vec<_> = (0..COUNT).filter_map(send).map(SendTimeoutError::into_inner).collect();
            drop(sender);
            assert_each_once(consumers.into_iter().flat_map(|it| it.join().unwrap()).chain(returned).collect(), COUNT);
        }
    });
}

#[test]
fn a_huge_capacity_is_not_allocated() {
    for capacity in [usize::MAX / 2, usize::MAX] {
        let (sender, receiver) = bounded(capacity);
        sender.send([7u8; 4096]).unwrap();
        assert_eq!((receiver.capacity(), receiver.recv()), (Some(capacity), Ok([7; 4096])));
    }
}

#[test]
fn a_channel_goes_on_after_freeing_the_buffer_of_a_burst() {
    let (sender, receiver) = unbounded();
    for _ in 0..2 {
        (0..1000u64).for_each(|n| sender.send([n; 256]).unwrap());
        assert!(receiver.try_iter().map(|it| it[255]).eq(0..1000));
        assert_eq!(receiver.recv_timeout(Duration::ZERO), Err(RecvTimeoutError::Timeout));
    }
}

#[test]
fn the_last_receiver_drops_the_queue_where_a_destructor_may_use_the_channel() {
    struct Boomerang<'a>(Sender<Boomerang<'a>>, &'a Counter);
    impl Drop for Boomerang<'_> {
        fn drop(&mut self) {
            assert!(self.0.is_empty());
            self.1.bump();
        }
    }
    watchdog(|| {
        let dropped = Counter::new();
        let (sender, receiver) = unbounded();
        (0..3).for_each(|_| sender.send(Boomerang(sender.clone(), &dropped)).unwrap());
        drop(receiver.clone());
        assert_eq!(dropped.get(), 0);
        drop(receiver);
        assert_eq!(dropped.get(), 3);
    });
}

#[test]
fn a_panicking_destructor_leaves_the_other_messages_dropped_and_the_channel_closed() {
    let dropped = Counter::new();
    let message = || OnDrop::new(|| _ = (dropped.bump() == 1).then(|| throw("from a message")));
    let (sender, receiver) = bounded(4);
    (0..4).for_each(|_| sender.send(message()).unwrap());
    assert!(panic::catch_unwind(AssertUnwindSafe(|| drop(receiver))).is_err());
    assert_eq!(dropped.get(), 4);
    assert!(sender.try_send(message()).unwrap_err().is_disconnected());
}

#[test]
fn a_receiver_that_is_always_overtaken_is_served_in_the_end() {
    with_pool(0, |scheduler| {
        let (sender, receiver) = bounded(1);
        scope(|s| {
            let slow = s.spawn(|| receiver.recv());
            until_parked(scheduler, 1);
            let start = Instant::now();
            while sender.send(1).is_ok() && receiver.try_recv().is_ok() {
                assert!(start.elapsed() < AMPLE, "the receiver starves");
                yield_now();
            }
            assert_eq!(slow.join().unwrap(), Ok(1));
        });
    });
}

#[test]
fn a_sender_that_is_always_overtaken_is_served_in_the_end() {
    with_pool(0, |scheduler| {
        let (sender, receiver) = bounded(1);
        sender.send("fast").unwrap();
        scope(|s| {
            s.spawn(|| sender.send("slow").unwrap());
            until_parked(scheduler, 1);
            let start = Instant::now();
            while receiver.recv().is_ok() && sender.try_send("fast").is_ok() {
                assert!(start.elapsed() < AMPLE, "the sender starves");
                yield_now();
            }
        });
        assert_eq!(receiver.try_recv(), Ok("slow"));
    });
}

#[test]
fn a_receiver_that_has_lost_for_a_millisecond_is_handed_the_next_message() {
    with_pool(0, |scheduler| {
        let (sender, receiver) = bounded(1);
        scope(|s| {
            let slow = s.spawn(|| receiver.recv());
            for _ in 0..2 {
                until_parked(scheduler, 1);
                sender.send(0).unwrap();
                receiver.try_recv().unwrap();
                spin_for(Duration::from_millis(2));
                // The receiver runs, finds that it has lost, and parks again.
                yield_now();
            }
            assert_eq!((sender.try_send(1), sender.try_send(2)), (Ok(()), Ok(())));
            assert_eq!((slow.join().unwrap(), receiver.recv()), (Ok(1), Ok(2)));
        });
    });
}

#[test]
fn a_buffered_message_is_not_stranded_behind_the_computation_of_a_waiters_worker() {
    with_pool(1, |scheduler| {
        let ((sender, receiver), computing, received) = (bounded(1), Flag::default(), Flag::default());
        scope(|s| {
            let stuck = s.spawn(|| receiver.recv());
            until_parked(scheduler, 1);
            s.spawn(|| {
                computing.set();
                hold_thread_until(|| received.is_set());
            });
            until(|| computing.is_set());
            sender.send(1).unwrap();
            let taken = receiver.try_recv();
            received.set();
            drop(sender);
            assert_eq!((taken, stuck.join().unwrap()), (Ok(1), Err(RecvError)));
        });
    });
}
