//! A wait that is handed something as it is cancelled. Either the wait succeeds, and so does the task or `timeout`
//! around it, or the thing is still there for someone else.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use marline::Scheduler;
use marline::channel::{Select, bounded};
use marline::sync::{Barrier, Event, Monitor, Pool, Semaphore, TicketQueue};
use marline::task::{self, Builder, Place};

use crate::common::{Rng, with_pool};
use crate::support::*;

/// Cases that are never ready. They make a wait slow to begin, so that a race is likely to fall inside it.
const IDLE_CASES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Canceller {
    Timeout,
    Handle,
    Scope,
    CancelAll,
}

const CANCELLERS: [Canceller; 4] = [Canceller::Timeout, Canceller::Handle, Canceller::Scope, Canceller::CancelAll];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Timing {
    /// The waiter has parked, and its thread is held until it has been both served and cancelled.
    Parked,
    /// The waiter and its canceller each begin after a delay of their own.
    Racing { waiter: Duration, canceller: Duration },
}

#[derive(Clone, Copy, Debug)]
struct Trial<'a> {
    scheduler: &'a Scheduler,
    canceller: Canceller,
    timing: Timing,
    gives_first: bool,
}

/// What is known after a trial.
struct Outcome<T> {
    /// What came out of the waiter's task.
    result: Option<T>,
    was_given: bool,
    /// Whether the waiter was parked and not yet cancelled when it was served.
    was_given_in_time: bool,
}

impl<T> Outcome<T> {
    /// Checks that what was given is either in the result or left behind.
    #[track_caller]
    fn assert_conserved(self, is_left: bool) {
        let (taken, left) = (usize::from(self.result.is_some()), usize::from(is_left));
        assert_eq!(taken + left, usize::from(self.was_given), "{taken} taken and {left} left");
    }

    /// The check for a wait that uses nothing up.
    #[track_caller]
    fn assert_succeeded_if_in_time(self) {
        assert!(self.result.is_some() || !self.was_given_in_time, "a wait that had been served was cancelled");
    }
}

/// A wait by name, and code that sets it up afresh and passes it to the trial.
type Row = (&'static str, fn(Trial));

const WAITS: &[Row] = &[
    ("recv from a rendezvous", |trial| receive(trial, 0)),
    ("recv from a buffer", |trial| receive(trial, 1)),
    ("send to a rendezvous", |trial| send(trial, 0)),
    ("send to a buffer", |trial| send(trial, 1)),
    ("Select to receive from a rendezvous", |trial| select_to_receive(trial, 0)),
    ("Select to receive from a buffer", |trial| select_to_receive(trial, 1)),
    ("Select to send", |trial| {
        let ((sender, receiver), (_silent, idle)) = (bounded(0), bounded::<()>(0));
        let take = || {
            let mut message = Some(());
            let select = Select::new().send(&sender, &mut message, Result::unwrap);
            (0..IDLE_CASES).fold(select, |select, _| select.recv(&idle, drop)).wait()
        };
        trial.run(take, || receiver.try_recv().is_ok()).assert_conserved(false);
    }),
    ("Semaphore", |trial| {
        let permits = Semaphore::new(0);
        let outcome = trial.run(|| permits.acquire_many(2), always(|| permits.add_permits(2)));
        outcome.assert_conserved(permits.available_permits() == 2);
    }),
    ("Pool", |trial| {
        let pool = Pool::bounded(1, || ());
        let loan = pool.borrow();
        trial.run(|| pool.borrow(), always(|| drop(loan))).assert_conserved(pool.try_borrow().is_some());
    }),
    ("Event", |trial| {
        let event = Event::auto();
        trial.run(|| event.wait(), always(|| event.signal())).assert_conserved(event.is_signalled());
    }),
    ("Event::wait_any", |trial| {
        let events = [(); IDLE_CASES].map(|()| Event::auto());
        let outcome = trial.run(|| Event::wait_any(&events.each_ref()), always(|| events[0].signal()));
        outcome.assert_conserved(events[0].is_signalled());
    }),
    ("Monitor::subscribe", |trial| {
        let monitor = Monitor::new();
        let outcome = trial.run(|| monitor.subscribe(), always(|| monitor.notify(())));
        outcome.assert_conserved(monitor.try_subscribe().is_some());
    }),
    ("Monitor::subscribe_now", |trial| {
        let monitor = Monitor::new();
        trial.run(|| monitor.subscribe_now(), || monitor.notify_all(()) == 1).assert_conserved(false);
    }),
    ("Barrier", |trial| {
        let barrier = Barrier::new(2);
        trial.run(|| barrier.wait(), || barrier.wait_timeout(Duration::ZERO).is_some()).assert_conserved(false);
    }),
    ("Ticket", |trial| {
        let queue = TicketQueue::new();
        let (first, second) = (queue.take(), queue.take());
        trial.run(|| second.wait(), always(|| first.done())).assert_succeeded_if_in_time();
    }),
    ("JoinHandle", |trial| {
        // With no workers, the child runs only when its scheduler is waited for.
        let (other, gate) = (Scheduler::builder().workers(0).build().unwrap(), Arc::new(Event::manual()));
        let opened = Arc::clone(&gate);
        let child = other.spawn(move || opened.wait());
        let finish = || {
            gate.signal();
            thread::scope(|threads| _ = threads.spawn(|| other.wait_for_all()));
        };
        trial.run(|| child.join().unwrap(), always(finish)).assert_succeeded_if_in_time();
    }),
];

fn receive(trial: Trial, capacity: usize) {
    let (sender, receiver) = bounded(capacity);
    trial.run(|| receiver.recv().unwrap(), || sender.try_send(()).is_ok()).assert_conserved(!receiver.is_empty());
}

/// What the sender is given is room for its message.
fn send(trial: Trial, capacity: usize) {
    let (sender, receiver) = bounded(capacity);
    (0..capacity).for_each(|_| sender.send(()).unwrap());
    trial.run(|| sender.send(()).unwrap(), || receiver.try_recv().is_ok()).assert_conserved(sender.len() < capacity);
}

fn select_to_receive(trial: Trial, capacity: usize) {
    let ((sender, receiver), (_silent, idle)) = (bounded(capacity), bounded::<()>(0));
    let take = || {
        let select = Select::new().recv(&receiver, Result::unwrap);
        (0..IDLE_CASES).fold(select, |select, _| select.recv(&idle, drop)).wait()
    };
    trial.run(take, || sender.try_send(()).is_ok()).assert_conserved(!receiver.is_empty());
}

/// A way to give that works whether or not anyone is waiting.
fn always(give: impl FnOnce()) -> impl FnMut() -> bool {
    let mut give = Some(give);
    move || {
        give.take().expect("it is given once")();
        true
    }
}

impl Trial<'_> {
    /// Runs `take` on the worker, and `give` here. `give` never waits, and says whether it gave.
    fn run<T: Send>(self, take: impl FnOnce() -> T + Send, mut give: impl FnMut() -> bool) -> Outcome<T> {
        let [began, returned, ended, is_held, may_resume] = [(); 5].map(|()| Flag::default());
        let (waiter_delay, canceller_delay) = match self.timing {
            Timing::Parked => (Duration::ZERO, BRIEF / 2),
            Timing::Racing { waiter, canceller } => (waiter, canceller),
        };
        let wait = || {
            began.set();
            spin_for(waiter_delay);
            let taken = take();
            returned.set();
            taken
        };
        let waiter = || {
            let _end = OnDrop::new(|| ended.set());
            if self.canceller == Canceller::Timeout { task::timeout(canceller_delay, wait).ok() } else { Some(wait()) }
        };
        let hold_worker = || {
            is_held.set();
            hold_thread_until(|| may_resume.is_set() || task::is_cancelled());
        };
        let earliest_timeout = Instant::now() + canceller_delay;
        let outcome = marline::scope(|s| {
            let on_worker = || Builder::new().place(Place::Worker(0));
            let waiter = on_worker().spawn_scoped(s, waiter);
            while !began.is_set() {
                thread::yield_now();
            }
            if self.timing == Timing::Parked {
                on_worker().spawn_scoped(s, hold_worker);
                hold_thread_until(|| is_held.is_set());
            } else {
                spin_for(canceller_delay);
            }
            let cancel = || match self.canceller {
                // The sleep only gives the limit the time to pass. A limit that is late makes the trial easier.
                Canceller::Timeout if self.timing == Timing::Parked => thread::sleep(canceller_delay + BRIEF / 10),
                Canceller::Timeout => {}
                Canceller::Handle => waiter.cancel(),
                Canceller::Scope => s.cancel(),
                Canceller::CancelAll => self.scheduler.cancel_all(),
            };
            if !self.gives_first {
                cancel();
            }
            let mut was_given = give();
            while !was_given && self.timing != Timing::Parked && !ended.is_set() {
                thread::yield_now();
                was_given = give();
            }
            let may_have_timed_out = self.canceller == Canceller::Timeout && Instant::now() >= earliest_timeout;
            let was_given_in_time = self.timing == Timing::Parked && self.gives_first && !may_have_timed_out;
            if self.gives_first {
                cancel();
            }
            may_resume.set();
            let result = waiter.join().unwrap_or_else(|error| {
                assert!(error.is_cancelled(), "{error}");
                None
            });
            Outcome { result, was_given, was_given_in_time }
        });
        assert_eq!(outcome.result.is_some(), returned.is_set(), "the wait returned, and its result was dropped");
        outcome
    }
}

/// Tries each wait under each canceller, in both orders, at each of `timings`.
fn try_every_wait(timings: &[Timing]) {
    with_pool(1, |scheduler| {
        for &(name, set_up) in WAITS {
            for canceller in CANCELLERS {
                for (&timing, gives_first) in timings.iter().flat_map(|timing| [(timing, true), (timing, false)]) {
                    let _report = say_on_failure(format!("{name}: {canceller:?}, {timing:?}, {gives_first}"));
                    set_up(Trial { scheduler, canceller, timing, gives_first });
                }
            }
        }
    });
}

#[test]
fn a_parked_wait_that_is_both_served_and_cancelled_loses_nothing() {
    try_every_wait(&[Timing::Parked]);
}

#[test]
fn a_wait_that_is_served_and_cancelled_as_it_begins_loses_nothing() {
    let mut rng = Rng::new(1);
    let mut micros = |bound| Duration::from_micros(rng.below(bound) as u64);
    try_every_wait(&[(); 20].map(|()| Timing::Racing { waiter: micros(120), canceller: micros(120) }));
}
