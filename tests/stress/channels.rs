//! Producers and consumers on one or two channels, with an account of every message.

use std::time::Duration;

use marline::channel::{self, Receiver, RecvTimeoutError, Select, Sender};

use crate::program::Program;
use crate::support::OnDrop;
use crate::world::{Tally, Token};

const EACH: usize = 6;

struct Message {
    number: usize,
    _token: Token,
}

#[derive(Default)]
struct Fate {
    accepted: Tally,
    returned: Tally,
    received: Tally,
}

enum Role {
    Producer(usize, Vec<Sender<Message>>),
    Consumer(Vec<Receiver<Message>>),
}

/// What lets the parties stop.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// The channels stay open, so no disconnection makes up for a lost wake.
    Counted,
    ProducersLeave,
    ConsumersLeave,
}

impl Program {
    pub fn pass_messages(&mut self) {
        let (producers, consumers) = (1 + self.rng.below(3), 1 + self.rng.below(3));
        let ending = [Ending::Counted, Ending::ProducersLeave, Ending::ConsumersLeave][self.rng.below(3)];
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..=self.rng.below(2))
            .map(|_| match self.rng.below(4) {
                3 => channel::unbounded::<Message>(),
                capacity => channel::bounded(capacity),
            })
            .unzip();
        let roles = (0..producers).map(|index| Role::Producer(index, senders.clone()));
        let roles: Vec<_> = roles.chain((0..consumers).map(|_| Role::Consumer(receivers.clone()))).collect();
        let _open = Some(senders).filter(|_| ending == Ending::Counted);
        let kept = Some(receivers).filter(|_| ending != Ending::ConsumersLeave);
        let fates: Vec<Fate> = (0..producers * EACH).map(|_| Fate::default()).collect();
        // This holds after a cancellation too.
        let _audit = OnDrop::new(|| {
            for left in kept.iter().flatten().flat_map(Receiver::try_iter) {
                fates[left.number].received.add(1);
            }
            for fate in &fates {
                let (accepted, received) = (fate.accepted.get(), fate.received.get());
                assert!(received <= accepted && accepted + fate.returned.get() <= 1, "a message was repeated");
                assert!(received == accepted || kept.is_none(), "a message was lost");
            }
        });
        let claims = Tally::default();
        self.convene(roles, |party, role| match role {
            Role::Producer(index, senders) => {
                (index * EACH..(index + 1) * EACH).for_each(|number| party.produce(&senders, number, &fates[number]));
            }
            Role::Consumer(mut receivers) => {
                while match ending {
                    Ending::Counted => claims.add(1) < fates.len(),
                    Ending::ProducersLeave => !receivers.is_empty(),
                    Ending::ConsumersLeave => !receivers.is_empty() && !party.one_in(EACH),
                } {
                    party.pause();
                    match party.insist(|limit| receive(&receivers, limit)) {
                        Ok(message) => _ = fates[message.number].received.add(1),
                        Err(closed) => drop(receivers.remove(closed)),
                    }
                }
            }
        });
        let is_settled = |fate: &Fate| {
            fate.received.get() == 1 || (kept.is_none() && fate.accepted.get() + fate.returned.get() == 1)
        };
        assert!(fates.iter().all(is_settled), "a message neither arrived nor came back");
    }

    fn produce(&mut self, senders: &[Sender<Message>], number: usize, fate: &Fate) {
        self.pause();
        let mut message = Some(Message { number, _token: self.new_token() });
        let (sender, other) = (&senders[self.rng.below(senders.len())], &senders[0]);
        let sent = match self.rng.below(3) {
            0 => sender.send(message.take().unwrap()).map_err(|error| error.0),
            1 => {
                // A send that is cancelled drops its message. Had it sent it too, the spare would be a repeat.
                let mut spare = Some(Message { number, _token: self.new_token() });
                self.insist(|limit| {
                    match sender.send_timeout(message.take().or_else(|| spare.take()).unwrap(), limit) {
                        Err(error) if error.is_timeout() => message.replace(error.into_inner()).map(Err),
                        sent => Some(sent.map_err(|error| error.into_inner())),
                    }
                })
            }
            _ => {
                let mut twin = Some(Message { number, _token: self.new_token() });
                let sent = self.insist(|limit| {
                    let select = Select::new().send(sender, &mut message, |sent| sent);
                    select.send(other, &mut twin, |sent| sent).wait_timeout(limit)
                });
                assert!(message.is_some() != twin.is_some(), "a select did not do exactly one case");
                sent.map_err(|error| error.0)
            }
        };
        match sent {
            Ok(()) => _ = fate.accepted.add(1),
            Err(message) => assert_eq!((message.number, fate.returned.add(1)), (number, 0)),
        }
    }
}

/// A message, or the index of a channel that has closed; `None` after the limit.
fn receive(receivers: &[Receiver<Message>], limit: Duration) -> Option<Result<Message, usize>> {
    if let [only] = receivers {
        return match only.recv_timeout(limit) {
            Err(RecvTimeoutError::Timeout) => None,
            received => Some(received.map_err(|_| 0)),
        };
    }
    let cases = receivers.iter().enumerate();
    let select =
        cases.fold(Select::new(), |select, (index, from)| select.recv(from, move |got| got.map_err(|_| index)));
    select.wait_timeout(limit)
}
