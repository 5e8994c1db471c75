//! Dropping a channel of messages that all panic as they drop. A second panic during the first would abort, so each
//! test runs in children.

use marline::channel::{bounded, unbounded};

use crate::common::panic_message;
use crate::support::*;

const MESSAGES: usize = 100;

static DROPPED: Counter = Counter::new();

struct Message;

impl Drop for Message {
    fn drop(&mut self) {
        throw(format!("message {}", DROPPED.bump()));
    }
}

#[derive(Clone, Copy, Debug)]
enum Queue {
    Bounded,
    Unbounded,
    /// The receiver outlives the sender.
    Disconnected,
}

impl Queue {
    const ALL: [Queue; 3] = [Queue::Bounded, Queue::Unbounded, Queue::Disconnected];

    /// Fills a queue, and gives whatever owns it.
    fn filled(self) -> Box<dyn Send> {
        let (sender, receiver) = match self {
            Queue::Bounded => bounded(MESSAGES),
            Queue::Unbounded | Queue::Disconnected => unbounded(),
        };
        (0..MESSAGES).for_each(|_| sender.send(Message).unwrap());
        if let Queue::Disconnected = self { Box::new(receiver) } else { Box::new((receiver, sender)) }
    }
}

#[test]
fn all_are_dropped_and_the_first_panic_comes_out() {
    let test = |queue: Queue| {
        assert_eq!(panic_message(|| drop(queue.filled())), "message 0");
        assert_eq!(DROPPED.get(), MESSAGES);
    };
    in_children(&Queue::ALL, test).iter().for_each(|exit| exit.assert_finished());
}

#[test]
fn all_are_dropped_during_another_panic_and_that_one_comes_out() {
    let test = |queue: Queue| {
        let fail = || {
            let _queue = queue.filled();
            throw("owner")
        };
        assert_eq!(panic_message(fail), "owner");
        assert_eq!(DROPPED.get(), MESSAGES);
    };
    in_children(&Queue::ALL, test).iter().for_each(|exit| exit.assert_finished());
}
