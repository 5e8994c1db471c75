//! Hand-offs that race the cancellation of their wait. A wait either takes effect and returns, or does neither.

use std::thread;
use std::time::Duration;

use marline::channel::{self, Receiver, Select};
use marline::sync::{Event, Monitor, Semaphore};
use marline::task;

use crate::program::Program;
use crate::support::{OnDrop, spin_for};
use crate::world::Tally;

const TURNS: usize = 8;
/// How often a giver looks for its waiter before it waits too.
const LOOKS: usize = 2000;
/// Cases that never go ahead make a select slow, which widens the window that another thread has to hit.
const IDLE_CASES: usize = 48;

/// Waits under `task::timeout`, which must pass on the result of a wait that has returned.
pub fn under_timeout<T>(limit: Duration, wait: impl FnOnce() -> T) -> Option<T> {
    let mut has_returned = false;
    let result = task::timeout(limit, || {
        let value = wait();
        has_returned = true;
        value
    });
    assert!(result.is_ok() || !has_returned, "a timeout dropped the result of a wait that took effect");
    result.ok()
}

/// A select of the receivers, each followed by many cases on `idle`. It gives the index of a receiver.
fn slow_select<'a>(receivers: &'a [Receiver<()>], idle: &'a Receiver<()>) -> Select<'a, usize> {
    let mut select = Select::new();
    for (index, from) in receivers.iter().enumerate() {
        select = select.recv(from, move |_| index);
        for _ in 0..IDLE_CASES {
            select = select.recv(idle, |_| unreachable!("an idle channel was ready"));
        }
    }
    select
}

/// Does `attempt` as soon as it can succeed, or else falls back on `wait`.
fn eagerly(attempt: impl Fn() -> bool, wait: impl Fn()) {
    if !(0..LOOKS).any(|_| attempt()) {
        wait();
    }
}

impl Program {
    pub fn race(&mut self) {
        let (sender, receiver) = channel::bounded(self.rng.below(3) / 2);
        let (send, receive) = (|| sender.send(()).unwrap(), || receiver.recv().unwrap());
        let send_eagerly = || eagerly(|| sender.try_send(()).is_ok(), send);
        let (semaphore, event, monitor) = (Semaphore::new(0), Event::auto(), Monitor::new());
        let (_open, idle) = channel::bounded(0);
        match self.rng.below(8) {
            0 => self.hand_over(send_eagerly, receive),
            1 if sender.capacity() == Some(0) => {
                self.hand_over(|| eagerly(|| receiver.try_recv().is_ok(), receive), send);
            }
            2 => self.hand_over(|| semaphore.add_permits(1), || semaphore.acquire().forget()),
            3 => self.hand_over(|| event.signal(), || event.wait()),
            4 => self.hand_over(|| monitor.notify(()), || monitor.subscribe()),
            _ => {
                let receivers = [receiver.clone()];
                self.hand_over(send_eagerly, || assert_eq!(slow_select(&receivers, &idle).wait(), 0));
            }
        }
        let left = receiver.len() + semaphore.available_permits() + monitor.queue_info().queued;
        assert_eq!(left, 0, "more was taken than was given");
    }

    /// Each turn gives once and takes once. A take that is cut short is made again, so one that was lost hangs.
    fn hand_over(&mut self, give: impl Fn() + Sync, take: impl Fn() + Sync) {
        let is_ready = Event::auto();
        self.convene([true, false], |party, is_giver| {
            let mut lead = party.moment();
            for _ in 0..TURNS {
                if is_giver {
                    is_ready.wait();
                    party.pause();
                    give();
                    continue;
                }
                is_ready.signal();
                // The work before the wait grows while the wait wins and shrinks while it loses, so it settles where
                // the cancellation comes just as the wait begins.
                if party.take_or_be_cancelled(lead, &take) {
                    lead += Duration::from_micros(7);
                } else {
                    lead = lead.saturating_sub(Duration::from_micros(5));
                    take();
                }
            }
        });
    }

    /// Works for `lead` and then waits, while a cancellation is on its way. Says whether the wait returned.
    fn take_or_be_cancelled(&mut self, lead: Duration, take: &(impl Fn() + Sync)) -> bool {
        let (limit, taken) = (self.moment() / 4, Tally::default());
        let work = || {
            spin_for(lead);
            take();
            taken.add(1);
        };
        match self.rng.below(8) {
            0 => marline::scope(|s| {
                let taker = s.spawn(work);
                marline::sleep(limit);
                taker.cancel();
                assert_eq!(taker.join().is_ok(), taken.get() == 1, "a join misreported a wait");
            }),
            1 => marline::scope(|s| {
                s.spawn(work);
                marline::sleep(limit);
                s.cancel();
            }),
            _ => _ = under_timeout(limit, work),
        }
        taken.get() == 1
    }

    /// Runs a construct whose parts meet no cancellation point, while a cancellation is on its way. If every part has
    /// run, the result is complete and has to come out.
    pub fn deliver(&mut self) {
        let (construct, work, parts) = (self.rng.below(5), self.moment() / 2, 2);
        let (ran, delivered) = (Tally::default(), Tally::default());
        let part = || {
            spin_for(work);
            ran.add(1);
        };
        let run = || {
            match construct {
                0 => marline::blocking(|| (0..parts).for_each(|_| part())),
                1 => _ = marline::join(part, part),
                2 => marline::scope(|s| (0..parts).for_each(|_| _ = s.spawn(part))),
                3 => marline::parallel::for_each(0..2, |_| part()),
                _ => {
                    let mut graph = marline::Dag::<()>::builder();
                    let first = graph.node("first", |_| part());
                    graph.then(first, "second", |_| part());
                    // The round's `cancel_all` can leave a node unfinished.
                    let Ok(_) = graph.build().unwrap().run(&()) else { return };
                }
            }
            delivered.add(1);
        };
        let limit = self.moment();
        let _account =
            OnDrop::new(|| assert_eq!(delivered.get() == 1, ran.get() == parts, "a complete result was dropped"));
        match self.rng.below(3) {
            0 => _ = under_timeout(limit, run),
            way => marline::scope(|s| {
                let task = s.spawn(run);
                marline::sleep(limit);
                if way == 1 { task.cancel() } else { s.cancel() }
            }),
        }
    }

    /// Two messages move between two channels, one at a time, so some case of a select is ready at every instant.
    pub fn select_ready(&mut self) {
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..2).map(|_| channel::unbounded()).unzip();
        let (_open, idle) = channel::bounded(0);
        senders.iter().for_each(|sender| sender.try_send(()).unwrap());
        let (moves, selects) = (Tally::default(), Tally::default());
        marline::scope(|s| {
            s.spawn(|| {
                while selects.get() < TURNS && moves.get() < LOOKS {
                    let from = moves.add(1) / 2 % 2;
                    if receivers[from].try_recv().is_ok() {
                        senders[1 - from].try_send(()).unwrap();
                    }
                }
            });
            // The two have to overlap, if another worker can be had.
            for _ in (0..TURNS).take_while(|_| moves.get() == 0) {
                thread::sleep(Duration::from_micros(20));
            }
            for _ in 0..TURNS {
                let index = slow_select(&receivers, &idle).try_wait().expect("a select missed, with a case ready");
                senders[index].try_send(()).unwrap();
                selects.add(1);
            }
        });
    }
}
