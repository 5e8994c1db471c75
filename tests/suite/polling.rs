//! A poll of several cases finds one if some case was ready throughout, even though no single case was.
//!
//! In each test another thread moves the readiness back and forth between two cases. It always makes the one ready
//! before it takes the other away.

use std::thread;
use std::time::{Duration, Instant};

use marline::channel::{Receiver, Select, bounded};
use marline::sync::Event;

use crate::common::watchdog;
use crate::support::*;

/// Cases that are never ready. They put time between a poll's looks at the two that can be.
const IDLE_CASES: usize = 16;
/// A test ends once this many polls have overlapped a move. On one core few do, so it ends after a time too.
const RACES: usize = 1000;
const TIME_LIMIT: Duration = Duration::from_millis(400);

type Poll = fn(Select<'_, usize>) -> Option<usize>;

const WAYS_TO_POLL: [Poll; 2] = [|select| select.try_wait(), |select| select.wait_timeout(Duration::ZERO)];

/// Case 0 is ready at the start. `poll` says whether it found a case, and puts back what it took. `take_away` says
/// whether it could, which it cannot until then.
fn assert_never_misses(
    make_ready: impl Fn(usize) + Sync,
    take_away: impl Fn(usize) -> bool + Sync,
    poll: impl Fn() -> bool,
) {
    let (moves, is_over) = (Counter::new(), Flag::default());
    let move_readiness = || {
        while !is_over.is_set() {
            let from = moves.bump() % 2;
            make_ready(1 - from);
            while !take_away(from) && !is_over.is_set() {
                thread::yield_now();
            }
        }
    };
    make_ready(0);
    watchdog(|| {
        thread::scope(|threads| {
            let _end = OnDrop::new(|| is_over.set());
            threads.spawn(move_readiness);
            let (start, mut races) = (Instant::now(), 0);
            while races < RACES && start.elapsed() < TIME_LIMIT {
                let moves_before = moves.get();
                assert!(poll(), "a poll found no case, after {races} races");
                races += usize::from(moves.get() != moves_before);
            }
        })
    });
}

fn with_idle_cases<'a>(select: Select<'a, usize>, idle: &'a Receiver<()>) -> Select<'a, usize> {
    (0..IDLE_CASES).fold(select, |select, _| select.recv(idle, |_| unreachable!("nothing is sent")))
}

#[test]
fn a_select_finds_a_message_that_moves_between_its_channels() {
    for poll in WAYS_TO_POLL {
        let (channels, (_silent, idle)) = ([bounded(2), bounded(2)], bounded(0));
        let send = |case: usize| channels[case].0.send(()).unwrap();
        let select = || {
            let case = |select, case: usize| with_idle_cases(select, &idle).recv(&channels[case].1, move |_| case);
            poll((0..2).fold(Select::new(), case)).map(send).is_some()
        };
        assert_never_misses(send, |case| channels[case].1.try_recv().is_ok(), select);
    }
}

#[test]
fn a_select_finds_room_that_moves_between_its_channels() {
    for poll in WAYS_TO_POLL {
        let (channels, (_silent, idle)) = ([bounded(1), bounded(1)], bounded(0));
        let fill = |case: usize| channels[case].0.try_send(()).is_ok();
        let empty = |case: usize| channels[case].1.recv().unwrap();
        assert!(fill(0) && fill(1));
        let select = || {
            let (mut first, mut second) = (Some(()), Some(()));
            let select = with_idle_cases(Select::new(), &idle).send(&channels[0].0, &mut first, |_| 0);
            let select = with_idle_cases(select, &idle).send(&channels[1].0, &mut second, |_| 1);
            poll(select).map(empty).is_some()
        };
        assert_never_misses(empty, fill, select);
    }
}

#[test]
fn wait_any_finds_a_signal_that_moves_between_its_events() {
    let events = [(); 2 * IDLE_CASES].map(|()| Event::manual());
    let clear = |case: usize| {
        events[case * IDLE_CASES].clear();
        true
    };
    let poll = || Event::wait_any_timeout(&events.each_ref(), Duration::ZERO).is_some();
    assert_never_misses(|case| events[case * IDLE_CASES].signal(), clear, poll);
}
