//! Each message is received once or given back, and nobody waits beside a message or room.

use crate::channel::{RecvError, Select, bounded, unbounded};
use crate::context::Region;
use crate::harness::{Data, SOON, as_fiber, check, check_outcomes, race, skip_stale_values, task};
use crate::shim::Arc;
use crate::wake::Mailbox;

/// A fiber is only woken to try again, where a plain thread is handed its message.
fn in_fiber<R>(f: impl FnOnce() -> R) -> R {
    as_fiber(&Arc::new(Mailbox::new(false)), f)
}

#[test]
fn messages_arrive_in_order_and_then_the_disconnection() {
    fn model<const CAPACITY: usize>() {
        let (sender, receiver) = bounded(CAPACITY);
        let sender = std::cell::Cell::new(Some(sender));
        let produce = || {
            let sender = sender.take().unwrap();
            (1..=2).for_each(|number| assert!(sender.send(Data::new(number)).is_ok()));
        };
        let received: Vec<_> = race(|| receiver.iter().map(|data| data.get()).collect(), &[&produce]);
        assert_eq!(received, [1, 2]);
    }
    check(3, model::<0>);
    check(3, model::<1>);
}

#[test]
fn a_sender_gets_its_message_back_when_the_receiver_goes() {
    check(5, || {
        let (sender, receiver) = bounded(0);
        let refused = || assert_eq!(sender.send(Data::new(1)).err().map(|error| error.0.get()), Some(1));
        race(|| drop(receiver), &[&refused]);
    });
}

#[test]
fn a_rendezvous_that_times_out_is_over_for_both() {
    check_outcomes(4, [false, true], || {
        let ((sender, receiver), sent) = (bounded(0), Data::new(0));
        let send = || sent.set(sender.send_timeout(Data::new(1), SOON).is_ok().into());
        let received = race(|| receiver.recv_timeout(SOON).map_or(0, |data| data.get()), &[&send]);
        assert_eq!(received, sent.get());
        received == 1
    });
}

#[test]
fn two_receivers_get_a_message_each() {
    check(2, || {
        let (sender, receiver) = unbounded();
        let receive = || assert_eq!(receiver.recv(), Ok(()));
        race(|| in_fiber(receive), &[&|| in_fiber(receive), &|| (0..2).for_each(|_| sender.send(()).unwrap())]);
    });
}

#[test]
fn a_cancelled_receiver_passes_its_wake_on() {
    check_outcomes(2, [None, Some(())], || {
        skip_stale_values();
        let ((sender, receiver), root) = (bounded(1), Region::cancel_root());
        // The second receiver needs a message, so the first replaces the one that it takes.
        let first = || task(&root, || receiver.recv().unwrap()).inspect(|()| sender.send(()).unwrap());
        let send_and_cancel = || {
            sender.send(()).unwrap();
            root.cancel();
        };
        race(|| in_fiber(first), &[&|| receiver.recv().unwrap(), &send_and_cancel])
    });
}

/// Each offers to send to the other and to receive from it, and exactly one of those two exchanges happens.
#[test]
fn two_crossed_selects_agree() {
    check_outcomes(3, [0, 1], || {
        let (channels, theirs) = ([bounded::<Data>(0), bounded(0)], Data::new(2));
        let select = |me: u32| {
            let (to, from) = (&channels[me as usize].0, &channels[1 - me as usize].1);
            let mut message = Some(Data::new(me));
            let received = |data: Result<Data, RecvError>| data.unwrap().get();
            let sender = Select::new().send(to, &mut message, |_| me).recv(from, received).wait();
            assert_eq!(message.is_none(), sender == me);
            sender
        };
        let ours = race(|| select(0), &[&|| theirs.set(select(1))]);
        assert_eq!(ours, theirs.get());
        ours
    });
}

#[test]
fn a_message_that_is_made_once_its_arm_is_chosen_is_received() {
    fn model<const CAPACITY: usize>() -> bool {
        let ((sender, receiver), made) = (bounded(CAPACITY), Data::new(0));
        let make = || {
            made.set(1);
            Data::new(1)
        };
        let send = || crate::select!(send(sender, make()) -> sent => assert!(sent.is_ok()), default(SOON) => ());
        let received = race(|| receiver.recv_timeout(SOON).ok(), &[&send]);
        let left = if CAPACITY > 0 { receiver.try_recv().ok() } else { None };
        let is_received = received.is_some();
        assert_eq!(received.or(left).map_or(0, |data| data.get()), made.get());
        is_received
    }
    check_outcomes(3, [false, true], model::<0>);
    check_outcomes(3, [false, true], model::<1>);
}
