//! Notifiers, timeouts and cancellers racing to end a wait.

use crate::context::Region;
use crate::harness::{Data, SOON, check, check_outcomes, race, task};
use crate::sync::Event;
use crate::wait::{Reason, Wait, WaitQueue};

#[test]
fn a_signal_publishes_what_came_before_it() {
    check(5, || {
        let (event, data) = (Event::auto(), Data::new(0));
        let waiter = || {
            event.wait();
            assert_eq!(data.get(), 1);
        };
        race(
            waiter,
            &[&|| {
                data.set(1);
                event.signal();
            }],
        );
    });
}

/// `is_signalled` takes no lock, so only the flag can publish the data.
#[test]
fn a_poll_that_sees_a_signal_sees_what_came_before_it() {
    fn poll_during_signal(event: Event) -> Option<u32> {
        let data = Data::new(0);
        let signal = || {
            data.set(1);
            event.signal();
        };
        race(|| event.is_signalled().then(|| data.get()), &[&signal])
    }
    check_outcomes(5, [None, Some(1)], || poll_during_signal(Event::manual()));
    check_outcomes(5, [None, Some(1)], || poll_during_signal(Event::auto()));
}

/// The payload is filled in after the claim, so only the wake can publish it.
#[test]
fn a_wake_publishes_the_payload() {
    check_outcomes(5, [None, Some(1)], || {
        let queue = WaitQueue::<bool, Data>::new(false);
        let receive = || {
            let closed = queue.lock();
            let wait = Wait::begin(Reason::Event).timeout(SOON);
            if *closed { None } else { closed.wait_in(0, &wait, Data::new(0)).ok().map(|data| data.get()) }
        };
        let sent = Data::new(0);
        let send = || {
            let mut closed = queue.lock();
            *closed = true;
            if let Some(data) = closed.notify_first(0) {
                data.set(1);
                sent.set(1);
            }
        };
        let received = race(receive, &[&send]);
        assert_eq!(received.unwrap_or(0), sent.get());
        received
    });
}

#[test]
fn one_of_notify_timeout_and_cancel_wins() {
    check_outcomes(2, [None, Some(false), Some(true)], || {
        let (event, root) = (Event::auto(), Region::cancel_root());
        let waited = race(|| task(&root, || event.wait_timeout(SOON)), &[&|| event.signal(), &|| root.cancel()]);
        assert_eq!(event.is_signalled(), waited != Some(true), "the signal was lost or doubled");
        waited
    });
}

#[test]
fn a_signal_passes_over_a_cancelled_waiter() {
    check_outcomes(1, [None, Some(())], || {
        let (event, root) = (Event::auto(), Region::cancel_root());
        // The second waiter needs the signal, so the first passes it on if it gets it.
        let first = || task(&root, || event.wait()).inspect(|()| event.signal());
        let waited = race(first, &[&|| event.wait(), &|| root.cancel(), &|| event.signal()]);
        assert!(!event.is_signalled());
        waited
    });
}

#[test]
fn wait_any_takes_one_signal_of_two() {
    check_outcomes(3, [0, 1], || {
        let events = [Event::auto(), Event::auto()];
        let [a, b] = &events;
        let chosen = race(|| Event::wait_any(&[a, b]), &[&|| a.signal(), &|| b.signal()]);
        assert!(!events[chosen].is_signalled() && events[1 - chosen].is_signalled());
        chosen
    });
}

#[test]
fn wait_any_that_gives_up_takes_nothing() {
    check_outcomes(2, [None, Some(None), Some(Some(1))], || {
        let (a, b, root) = (Event::auto(), Event::auto(), Region::cancel_root());
        let wait = || task(&root, || Event::wait_any_timeout(&[&a, &b], SOON));
        let chosen = race(wait, &[&|| b.signal(), &|| root.cancel()]);
        assert_eq!(b.is_signalled(), chosen != Some(Some(1)));
        chosen
    });
}
