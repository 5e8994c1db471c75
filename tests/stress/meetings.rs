//! A few tasks that wait for each other on a primitive of their own. Every wake is needed, so one that is lost hangs.

use std::time::Duration;

use marline::sync::{Barrier, Condvar, Event, Monitor, Mutex, Once, OnceLock, TicketQueue, WaitGroup};

use crate::program::Program;
use crate::races::under_timeout;
use crate::settings;
use crate::world::Tally;

const TURNS: usize = 3;

impl Program {
    /// Runs each role as a task, beside a part whose panic or cancellation ends them all. It returns only if every role
    /// has. A role may pause, but runs no part: that could cancel one party alone.
    pub fn convene<R: Send>(&mut self, roles: impl IntoIterator<Item = R>, play: impl Fn(&mut Program, R) + Sync) {
        let mut roles: Vec<_> = roles.into_iter().collect();
        self.rng.shuffle(&mut roles);
        marline::scope(|s| {
            for role in roles {
                let (mut party, play) = (self.branch(), &play);
                self.builder().spawn_scoped(s, move || play(&mut party, role));
            }
            self.part().run();
        });
    }

    /// Waits, after an attempt that a short limit or a cancellation may end. The last attempt has no limit, to hide
    /// no lost wake.
    pub fn insist<T>(&mut self, mut attempt: impl FnMut(Duration) -> Option<T>) -> T {
        let early = match self.rng.below(8) {
            0 | 1 => attempt(self.moment()),
            2 if settings::includes("timed_out_waits") => {
                under_timeout(self.moment(), || attempt(Duration::MAX)).flatten()
            }
            _ => None,
        };
        early.or_else(|| attempt(Duration::MAX)).expect("a wait with no limit timed out")
    }

    pub fn meet(&mut self) {
        let parties = 2 + self.rng.below(4);
        let meetings =
            [Self::events, Self::condition, Self::barrier, Self::group, Self::tickets, Self::once, Self::monitor];
        meetings[self.rng.below(meetings.len())](self, parties);
    }

    fn events(&mut self, parties: usize) {
        let (batons, never): (Vec<_>, _) = ((0..parties).map(|_| Event::auto()).collect(), Event::manual());
        let passes = Tally::default();
        batons[0].signal();
        self.convene(0..parties, |party, seat| {
            for turn in 0..TURNS {
                if party.one_in(3) {
                    assert_eq!(party.insist(|limit| Event::wait_any_timeout(&[&never, &batons[seat]], limit)), 1);
                } else {
                    party.insist(|limit| batons[seat].wait_timeout(limit).then_some(()));
                }
                assert_eq!(passes.add(1), turn * parties + seat, "an event released a task out of turn");
                party.pause();
                batons[(seat + 1) % parties].signal();
            }
        });
        assert_eq!(passes.get(), TURNS * parties);
    }

    fn condition(&mut self, parties: usize) {
        let (passes, changed) = (Mutex::new(0), Condvar::new());
        self.convene(0..parties, |party, seat| {
            for turn in 0..TURNS {
                let mut passes = passes.lock();
                while *passes % parties != seat {
                    if party.one_in(4) {
                        _ = changed.wait_timeout(&mut passes, party.moment());
                    } else {
                        changed.wait(&mut passes);
                    }
                }
                party.pause();
                assert_eq!(*passes, turn * parties + seat, "a condition wait returned without its lock");
                *passes += 1;
                drop(passes);
                if parties == 2 { changed.notify_one() } else { changed.notify_all() }
            }
        });
        assert_eq!(passes.into_inner(), TURNS * parties);
    }

    fn barrier(&mut self, parties: usize) {
        let (barrier, arrivals, leaders) = (Barrier::new(parties), Tally::default(), Tally::default());
        self.convene(0..parties, |party, _| {
            for turn in 1..=TURNS {
                party.pause();
                arrivals.add(1);
                leaders.add(party.insist(|limit| barrier.wait_timeout(limit)).is_leader().into());
                assert!(arrivals.get() >= turn * parties, "a task left a barrier early");
            }
        });
        assert_eq!(leaders.get(), TURNS, "a barrier's round did not have one leader");
    }

    fn group(&mut self, parties: usize) {
        let (group, opened, arrivals) = (WaitGroup::new(parties), Event::manual(), Tally::default());
        self.convene(0..parties, |party, seat| {
            party.pause();
            arrivals.add(1);
            group.done();
            if seat % 2 == 0 {
                party.insist(|limit| group.wait_timeout(limit).then_some(()));
            } else {
                opened.wait();
            }
            assert_eq!(arrivals.get(), parties, "a task left a group early");
            if seat == 0 {
                opened.signal();
            }
        });
    }

    fn tickets(&mut self, parties: usize) {
        let (queue, latest) = (TicketQueue::new(), Tally::default());
        self.convene((1..=parties).map(|number| (number, queue.take())), |party, (number, ticket)| {
            party.pause();
            if !party.one_in(5) {
                party.insist(|limit| ticket.wait_timeout(limit).then_some(()));
                party.pause();
                let before = latest.get();
                assert!(before < number, "a ticket overtook an earlier one");
                latest.add(number - before);
            }
        });
        assert!(queue.take().try_wait(), "a ticket was never done");
    }

    fn once(&mut self, parties: usize) {
        let (once, cell, calls, values) = (Once::new(), OnceLock::new(), Tally::default(), Tally::default());
        self.convene(0..parties, |party, _| {
            once.call_once(|| {
                party.pause();
                assert_eq!(calls.add(1), 0, "an initialiser completed twice");
            });
            cell.get_or_init(|| {
                party.pause();
                assert_eq!(values.add(1), 0, "a cell was filled twice");
                party.new_token()
            });
            assert_eq!((calls.get(), values.get()), (1, 1), "a task passed an unfinished initialiser");
        });
    }

    fn monitor(&mut self, parties: usize) {
        let (monitor, balance) = (Monitor::new(), Tally::default());
        self.convene(0..parties * 2, |party, seat| {
            for _ in 0..TURNS {
                party.pause();
                let _held = party.one_in(2).then(|| monitor.lock());
                if seat % 2 == 0 {
                    let token = party.new_token();
                    balance.add(token.id as usize);
                    monitor.notify(token);
                } else {
                    balance.subtract(party.insist(|limit| monitor.subscribe_timeout(limit)).id as usize);
                }
            }
        });
        assert_eq!((balance.get(), monitor.queue_info().queued), (0, 0), "a monitor lost or repeated a message");
    }
}
