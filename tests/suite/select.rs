//! `select!`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use marline::channel::{Receiver, RecvError, RecvTimeoutError, SendError, TryRecvError, bounded, unbounded};
use marline::{scope, select, task};

use crate::common::{each_pool, with_pool};
use crate::support::*;

#[test]
fn an_arm_is_plain_code() {
    fn sum() -> u32 {
        let ((to_a, mut a), (to_b, b)) = (unbounded(), unbounded());
        (1..=3).for_each(|n| to_a.send(n).unwrap());
        to_b.send(10).unwrap();
        drop(to_a);
        let (mut total, (_never, silent)) = (0, unbounded());
        let mut silent = Some(silent);
        loop {
            select! {
                recv(a) -> message => match message {
                    Ok(n) => total += n,
                    Err(RecvError) => a = silent.take().unwrap(),
                },
                recv(&b) -> message => {
                    total += message.unwrap();
                    continue;
                }
                default => return total,
            }
        }
    }
    assert_eq!(sum(), 16);
}

#[test]
fn a_value_is_made_only_for_the_arm_that_is_chosen() {
    let ((full, _held), (closed, _)) = (bounded(0), bounded(1));
    let made = Counter::default();
    assert_eq!(select! { send(full, made.bump()) -> _ => "sent", default => "full" }, "full");
    assert_eq!(select! { send(full, made.bump()) -> _ => "sent", default(BRIEF) => "late" }, "late");
    assert_eq!(made.get(), 0);
    assert_eq!(select! { send(full, made.bump()) -> sent => sent, send(closed, 7) -> sent => sent }, Err(SendError(7)));
    assert_eq!(made.get(), 0);
}

#[test]
fn every_value_that_is_made_is_received_once_and_in_order_whatever_times_out() {
    const EACH: usize = 300;
    each_pool(|_| {
        for capacity in [0, 1, 3] {
            let (sender, receiver) = bounded(capacity);
            let mut received: Vec<_> = scope(|s| {
                for id in 0..2 {
                    let (sender, mut next) = (sender.clone(), 0..EACH);
                    s.spawn(move || {
                        while !next.is_empty() {
                            select! {
                                send(sender, { marline::yield_now(); (id, next.next().unwrap()) }) -> sent => sent.unwrap(),
                                default(Duration::from_micros(20)) => {}
                            }
                        }
                    });
                }
                drop(sender);
                let receive = |kind| {
                    let mut seen = Vec::new();
                    loop {
                        let message = match kind {
                            0 => receiver.recv_deadline(Instant::now() + Duration::from_micros(20)),
                            1 => select! { recv(receiver) -> it => it.map_err(|_| RecvTimeoutError::Disconnected) },
                            _ => task::timeout(Duration::from_micros(50), || receiver.recv_timeout(AMPLE))
                                .unwrap_or(Err(RecvTimeoutError::Timeout)),
                        };
                        match message {
                            Ok(message) => seen.push(message),
                            Err(RecvTimeoutError::Timeout) => {}
                            Err(RecvTimeoutError::Disconnected) => break,
                        }
                    }
                    assert!((0..2).all(|id| seen.iter().filter(|it| it.0 == id).is_sorted()));
                    seen
                };
                [0, 1, 2]
                    .map(|kind| s.spawn(move || receive(kind)))
                    .into_iter()
                    .flat_map(|it| it.join().unwrap())
                    .collect()
            });
            received.sort();
            assert!(received.into_iter().eq((0..2).flat_map(|id| (0..EACH).map(move |n| (id, n)))));
        }
    });
}

#[test]
fn a_value_that_unwinds_gives_its_place_and_its_receiver_back() {
    with_pool(2, |scheduler| {
        for capacity in [0, 1] {
            let (sender, receiver) = bounded::<u8>(capacity);
            scope(|s| {
                let waiting = s.spawn(|| receiver.recv());
                until_parked(scheduler, 1);
                let fail = || -> u8 { throw("value") };
                assert!(catch_unwind(AssertUnwindSafe(|| select! { send(sender, fail()) -> _ => () })).is_err());
                sender.send(5).unwrap();
                assert_eq!(waiting.join().unwrap(), Ok(5));
            });
        }
    });
}

#[test]
fn try_recv_meets_a_waiting_send_arm_unless_it_is_isolated() {
    with_pool(0, |scheduler| {
        let (sender, receiver) = bounded(0);
        scope(|s| {
            s.spawn(|| select! { send(sender, 1) -> sent => sent.unwrap() });
            until_parked(scheduler, 1);
            assert_eq!(task::isolate(|| receiver.try_recv()), Err(TryRecvError::Empty));
            assert_eq!(receiver.try_recv(), Ok(1));
        });
    });
}

#[test]
fn it_is_a_cancellation_point_unless_it_cannot_wait() {
    let (_sender, receiver) = unbounded::<()>();
    assert!(task::timeout(BRIEF, || select! { recv(receiver) -> _ => () }).is_err());
    assert_eq!(task::timeout(Duration::ZERO, || select! { recv(receiver) -> _ => 1, default => 2 }), Ok(2));
}

#[test]
fn a_value_is_moved_only_by_the_arm_that_is_chosen() {
    let ((first, from_first), (second, from_second)) = (bounded(1), bounded(1));
    let offer = |text: String| {
        select! {
            send(first, text) -> _ => None,
            send(second, text) -> _ => None,
            default => Some(text),
        }
    };
    assert_eq!(["a", "b", "c"].map(|text| offer(text.into())), [None, None, Some("c".into())]);
    assert_eq!((from_first.len(), from_second.len()), (1, 1));
}

#[test]
fn an_arm_may_drop_the_sender_of_any_arm() {
    let ((open, _receiver), (full, _held)) = (bounded(1), bounded(0));
    select! {
        send(open, 1) -> _ => drop((open, full)),
        send(full, 2) -> _ => drop((open, full)),
    }
}

#[test]
fn a_channel_may_borrow_from_a_temporary() {
    let absent = std::hint::black_box(None::<&Receiver<u8>>);
    assert_eq!(select! { recv(absent.unwrap_or(&bounded(0).1)) -> _ => 1, default => 2 }, 2);
}

#[test]
fn isolated_code_passes_over_a_send_arm_that_it_keeps_from_running() {
    with_pool(0, |scheduler| {
        let ((sender, receiver), (_unused, silent)) = (bounded(0), bounded::<u8>(0));
        scope(|s| {
            s.spawn(|| select! { send(sender, 1) -> sent => sent.unwrap() });
            until_parked(scheduler, 1);
            task::isolate(|| {
                assert_eq!(receiver.recv_timeout(BRIEF), Err(RecvTimeoutError::Timeout));
                assert!(select! { recv(receiver) -> _ => false, recv(silent) -> _ => false, default => true });
                assert!(select! { recv(receiver) -> _ => false, default(BRIEF) => true });
                scope(|s| {
                    s.spawn(|| select! { send(sender, 2) -> sent => sent.unwrap() });
                    until_parked(scheduler, 2);
                    assert_eq!(receiver.recv(), Ok(2));
                });
            });
            assert_eq!(receiver.recv(), Ok(1));
        });
    });
}

#[test]
fn an_isolated_try_recv_finds_a_sender_behind_a_send_arm() {
    with_pool(0, |scheduler| {
        let (sender, receiver) = bounded(0);
        scope(|s| {
            s.spawn(|| select! { send(sender, 1) -> sent => sent.unwrap() });
            until_parked(scheduler, 1);
            s.spawn(|| sender.send(2).unwrap());
            until_parked(scheduler, 2);
            assert_eq!(task::isolate(|| receiver.try_recv()), Ok(2));
            assert_eq!(receiver.try_recv(), Ok(1));
        });
    });
}
