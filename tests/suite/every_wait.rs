//! What each public wait does when it is notified, times out or is cancelled, in a task and on a plain thread.
//!
//! | Ending | A cancellation point | Any other wait |
//! |---|---|---|
//! | Notified | succeeds, and not before | the same |
//! | Timed out | fails, no earlier than asked | the same |
//! | Cancelled | unwinds | goes on waiting, and succeeds when notified |

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use marline::channel::{Select, bounded, unbounded};
use marline::sync::*;
use marline::task::{self, Place, Task};
use marline::{JoinHandle, Scheduler};

use crate::common::each_pool;
use crate::support::*;

const PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    CancellationPoint,
    Uncancellable,
}
use Kind::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Notified,
    TimedOut,
    Cancelled,
}

#[derive(Clone, Copy, Debug)]
struct Trial {
    kind: Kind,
    ending: Ending,
    in_task: bool,
    uses_timed_form: bool,
}

/// A wait by name, and code that sets it up afresh and passes it to the trial.
type Row = (&'static str, Kind, fn(Trial));

const WAITS: &[Row] = &[
    ("Event::wait", CancellationPoint, |trial| {
        let event = Event::auto();
        trial.both(|| event.wait(), |limit| event.wait_timeout(limit), || event.signal());
    }),
    ("Event::wait_any", CancellationPoint, |trial| {
        let all = [&Event::auto(), &Event::manual()];
        trial.both(
            || Event::wait_any(&all),
            |limit| Event::wait_any_timeout(&all, limit) == Some(1),
            || all[1].signal(),
        );
    }),
    ("ConditionVariable::wait", CancellationPoint, |trial| {
        let (mutex, changed) = (Mutex::new(false), Condvar::new());
        let locked = || {
            let mut began = mutex.lock();
            *began = true;
            began
        };
        let notify = || {
            until(|| *mutex.lock());
            changed.notify_one();
        };
        trial.both(|| changed.wait(&mut locked()), |limit| changed.wait_timeout(&mut locked(), limit), notify);
    }),
    ("ConditionVariable::wait_while", CancellationPoint, |trial| {
        let (busy, changed) = (Mutex::new(true), Condvar::new());
        trial.both(
            || changed.wait_while(&mut busy.lock(), |busy| *busy),
            |limit| changed.wait_while_timeout(&mut busy.lock(), limit, |busy| *busy),
            || {
                let mut busy = busy.lock();
                *busy = false;
                changed.notify_all();
            },
        );
    }),
    ("WaitGroup::wait", CancellationPoint, |trial| {
        let group = WaitGroup::new(1);
        trial.both(|| group.wait(), |limit| group.wait_timeout(limit), || group.done());
    }),
    ("Ticket::wait", CancellationPoint, |trial| {
        let queue = TicketQueue::new();
        let (first, second) = (queue.take(), queue.take());
        trial.both(|| second.wait(), |limit| second.wait_timeout(limit), || first.done());
    }),
    ("Semaphore::acquire", CancellationPoint, |trial| {
        let permits = Semaphore::new(0);
        trial.both(|| permits.acquire(), |limit| permits.acquire_timeout(limit).is_some(), || permits.add_permits(1));
    }),
    ("Semaphore::acquire_many", CancellationPoint, |trial| {
        let permits = Semaphore::new(1);
        let timed = |limit| permits.acquire_many_timeout(2, limit).is_some();
        trial.both(|| permits.acquire_many(2), timed, || permits.add_permits(1));
    }),
    ("Semaphore::acquire_owned", CancellationPoint, |trial| {
        let permits = Arc::new(Semaphore::new(1));
        let held = permits.acquire_owned();
        trial.both(|| permits.acquire_owned(), |limit| permits.acquire_owned_timeout(limit).is_some(), || drop(held));
    }),
    ("Barrier::wait", CancellationPoint, |trial| {
        let barrier = Barrier::new(2);
        trial.both(|| barrier.wait(), |limit| barrier.wait_timeout(limit).is_some(), || _ = barrier.wait());
    }),
    ("Once::wait", CancellationPoint, |trial| {
        let once = Once::new();
        trial.both(|| once.wait(), |limit| once.wait_timeout(limit), || assert!(once.call_once(|| ())));
    }),
    ("Once::call_once", CancellationPoint, |trial| {
        let once = Once::new();
        trial.behind(|hold| _ = once.call_once(hold), || assert!(!once.call_once(|| ())));
    }),
    ("OnceLock::wait", CancellationPoint, |trial| {
        let cell = OnceLock::new();
        trial.both(|| cell.wait(), |limit| cell.wait_timeout(limit) == Some(&1), || cell.set(1).unwrap());
    }),
    ("OnceLock::get_or_init", CancellationPoint, |trial| {
        let cell = OnceLock::new();
        let first = |hold: &dyn Fn()| {
            cell.get_or_init(|| {
                hold();
                1
            });
        };
        trial.behind(first, || assert_eq!(*cell.get_or_init(|| 2), 1));
    }),
    ("Monitor::subscribe", CancellationPoint, |trial| {
        let monitor = Monitor::new();
        trial.both(|| monitor.subscribe(), |limit| monitor.subscribe_timeout(limit) == Some(1), || monitor.notify(1));
    }),
    ("Monitor::subscribe_now", CancellationPoint, |trial| {
        let monitor = Monitor::new();
        monitor.notify(0);
        let notify = || until(|| monitor.notify_all(1) == 1);
        trial.both(|| monitor.subscribe_now(), |limit| monitor.subscribe_now_timeout(limit).is_some(), notify);
    }),
    ("Pool::borrow", CancellationPoint, |trial| {
        let pool = Pool::bounded(1, || ());
        let loan = pool.borrow();
        trial.both(|| pool.borrow(), |limit| pool.borrow_timeout(limit).is_some(), || drop(loan));
    }),
    ("Receiver::recv", CancellationPoint, |trial| {
        let (sender, receiver) = unbounded();
        let timed = |limit| receiver.recv_timeout(limit) == Ok(1);
        trial.both(|| receiver.recv().unwrap(), timed, || sender.send(1).unwrap());
    }),
    ("Sender::send to a full channel", CancellationPoint, |trial| {
        let (sender, receiver) = bounded(1);
        sender.send(0).unwrap();
        let receive = || assert_eq!(receiver.recv(), Ok(0));
        trial.both(|| sender.send(1).unwrap(), |limit| sender.send_timeout(1, limit).is_ok(), receive);
    }),
    ("Sender::send to a rendezvous", CancellationPoint, |trial| {
        let (sender, receiver) = bounded(0);
        let receive = || assert_eq!(receiver.recv(), Ok(1));
        trial.both(|| sender.send(1).unwrap(), |limit| sender.send_timeout(1, limit).is_ok(), receive);
    }),
    ("Select::wait", CancellationPoint, |trial| {
        let ((_silent, first), (sender, second)) = (bounded(0), bounded(0));
        let select = || Select::new().recv(&first, Result::unwrap).recv(&second, Result::unwrap);
        trial.both(|| select().wait(), |limit| select().wait_timeout(limit) == Some(1), || sender.send(1).unwrap());
    }),
    ("Select::wait to send", CancellationPoint, |trial| {
        let (sender, receiver) = bounded(0);
        trial.both(
            || Select::new().send(&sender, &mut Some(1), Result::unwrap).wait(),
            |limit| Select::new().send(&sender, &mut Some(1), Result::unwrap).wait_timeout(limit).is_some(),
            || assert_eq!(receiver.recv(), Ok(1)),
        );
    }),
    ("JoinHandle::join", CancellationPoint, |trial| {
        let (child, _, finish) = gated(&marline::scheduler::current());
        trial.untimed(|| child.join().unwrap(), finish);
    }),
    ("task::wait_any", CancellationPoint, |trial| {
        let (_, tasks, finish) = gated(&marline::scheduler::current());
        let timed = |limit| task::wait_any(&tasks, limit) == Some(0);
        trial.both(|| assert!(timed(Duration::MAX)), timed, finish);
    }),
    ("task::wait_all", CancellationPoint, |trial| {
        let (_, tasks, finish) = gated(&marline::scheduler::current());
        let timed = |limit| task::wait_all(&tasks, limit) == 1;
        trial.both(|| assert!(timed(Duration::MAX)), timed, finish);
    }),
    ("scope", CancellationPoint, |trial| {
        let gate = Event::manual();
        trial.untimed(|| marline::scope(|s| _ = s.spawn(|| gate.wait())), || gate.signal());
    }),
    ("ScopedJoinHandle::join", CancellationPoint, |trial| {
        let gate = Event::manual();
        trial.untimed(|| marline::scope(|s| s.spawn(|| gate.wait()).join().is_ok()), || gate.signal());
    }),
    ("join", CancellationPoint, |trial| {
        let gate = Event::manual();
        trial.untimed(|| marline::join(|| gate.wait(), || gate.wait()), || gate.signal());
    }),
    ("parallel::for_each", CancellationPoint, |trial| {
        let gate = Event::manual();
        trial.untimed(|| marline::parallel::for_each(0..3, |_| gate.wait()), || gate.signal());
    }),
    ("blocking", CancellationPoint, |trial| {
        let gate = Event::manual();
        let timed = |limit| marline::blocking(|| gate.wait_timeout(limit));
        trial.both(|| marline::blocking(|| gate.wait()), timed, || gate.signal());
    }),
    ("block_on", CancellationPoint, |trial| {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        trial.untimed(|| assert_eq!(marline::block_on(receiver), Ok(1)), || sender.send(1).unwrap());
    }),
    ("sleep", CancellationPoint, |trial| {
        // Nothing notifies a sleep, and it has only a timed form.
        if trial.uses_timed_form && trial.ending != Ending::Notified {
            let timed = |limit| {
                marline::sleep(limit);
                false
            };
            trial.run(timed, || ());
        }
    }),
    ("Dag::run", CancellationPoint, |trial| {
        let (gate, mut graph) = (Event::manual(), marline::Dag::<()>::builder());
        graph.node("gated", |_| gate.wait());
        let graph = graph.build().unwrap();
        trial.untimed(|| graph.run(&()).unwrap(), || gate.signal());
    }),
    ("Handle::wait_for_all", CancellationPoint, |trial| {
        let other = Scheduler::builder().workers(1).build().unwrap();
        let (_, _, finish) = gated(&other);
        trial.untimed(|| other.wait_for_all(), finish);
    }),
    ("Handle::cancel_all", Uncancellable, |trial| {
        let other = Scheduler::builder().workers(1).build().unwrap();
        let (_, _, finish) = gated(&other);
        trial.untimed(|| other.cancel_all(), finish);
    }),
    ("Mutex::lock", Uncancellable, |trial| {
        let mutex = Mutex::new(());
        let held = mutex.lock();
        trial.both(|| mutex.lock(), |limit| mutex.try_lock_for(limit).is_some(), || drop(held));
    }),
    ("RwLock::read", Uncancellable, |trial| {
        let lock = RwLock::new(());
        let held = lock.write();
        trial.both(|| lock.read(), |limit| lock.try_read_for(limit).is_some(), || drop(held));
    }),
    ("RwLock::write", Uncancellable, |trial| {
        let lock = RwLock::new(());
        let held = lock.read();
        trial.both(|| lock.write(), |limit| lock.try_write_for(limit).is_some(), || drop(held));
    }),
    ("Monitor::lock", Uncancellable, |trial| {
        let monitor = Monitor::<()>::new();
        let held = monitor.lock();
        trial.both(|| monitor.lock(), |limit| monitor.lock_timeout(limit).is_some(), || drop(held));
    }),
];

#[test]
fn every_wait_ends_as_documented() {
    each_pool(|_| {
        for &(name, kind, set_up) in WAITS {
            for ending in [Ending::Notified, Ending::TimedOut, Ending::Cancelled] {
                for (in_task, uses_timed_form) in [(true, true), (true, false), (false, true), (false, false)] {
                    let trial = Trial { kind, ending, in_task, uses_timed_form };
                    let _report = say_on_failure(format!("{name}: {trial:?}"));
                    set_up(trial);
                }
            }
        }
    });
}

/// A started task that nothing cancels, which ends when the closure is called or dropped.
fn gated(scheduler: &marline::scheduler::Handle) -> (JoinHandle<()>, [Task; 1], impl FnOnce() + use<>) {
    let (sender, receiver) = bounded(0);
    let child = scheduler.spawn(move || task::shield(|| receiver.iter().for_each(drop)));
    sender.send(()).unwrap();
    let tasks = [child.task()];
    (child, tasks, move || drop(sender))
}

impl Trial {
    /// Tries a wait that has both forms. `timed` says whether it succeeded.
    fn both<T>(
        self,
        plain: impl FnOnce() -> T + Send,
        timed: impl FnOnce(Duration) -> bool + Send,
        notify: impl FnOnce(),
    ) {
        if self.uses_timed_form { self.run(timed, notify) } else { self.untimed(plain, notify) }
    }

    fn untimed<T>(self, plain: impl FnOnce() -> T + Send, notify: impl FnOnce()) {
        if !self.uses_timed_form && self.ending != Ending::TimedOut {
            let wait = |_| {
                plain();
                true
            };
            self.run(wait, notify);
        }
    }

    /// Tries a wait for `first`, which stays inside the closure that it is given until the notification.
    fn behind(self, first: impl FnOnce(&dyn Fn()) + Send, plain: impl FnOnce() + Send) {
        let (inside, leave) = (Event::manual(), Event::manual());
        marline::scope(|s| {
            s.spawn(|| {
                first(&|| {
                    inside.signal();
                    leave.wait();
                })
            });
            inside.wait();
            self.untimed(plain, || leave.signal());
            leave.signal();
        });
    }

    fn run(self, wait: impl FnOnce(Duration) -> bool + Send, notify: impl FnOnce()) {
        let (began, ended) = (Event::manual(), Event::manual());
        let caller = || {
            let (_end, start) = (OnDrop::new(|| ended.signal()), Instant::now());
            let succeeded = wait(if self.ending == Ending::TimedOut { PAUSE } else { AMPLE });
            assert!(succeeded || start.elapsed() >= PAUSE, "it timed out early");
            succeeded
        };
        let unwinds = self.ending == Ending::Cancelled && self.kind == CancellationPoint;
        let conduct = |cancel: &dyn Fn()| {
            began.wait();
            if self.ending == Ending::Cancelled {
                cancel();
            }
            if self.ending != Ending::TimedOut && !unwinds {
                assert!(!ended.wait_timeout(PAUSE), "it ended before it was notified");
                notify();
            }
            assert!(ended.wait_timeout(AMPLE), "it never ended");
        };
        let outcome = if self.in_task {
            marline::scope(|s| {
                let child = s.spawn(|| {
                    // On the caller's thread, this cannot start before the caller has parked.
                    task::Builder::new().place(Place::Here).spawn_scoped(s, || began.signal());
                    caller()
                });
                conduct(&|| child.cancel());
                child.join().map_err(|error| assert!(error.is_cancelled(), "{error}")).ok()
            })
        } else {
            // Only a timeout can cancel a plain thread. One that is not to unwind is cancelled from the start.
            let limit = match self.ending {
                Ending::Cancelled if unwinds => PAUSE,
                Ending::Cancelled => Duration::ZERO,
                _ => Duration::MAX,
            };
            thread::scope(|threads| {
                let announced = || {
                    began.signal();
                    caller()
                };
                let thread = threads.spawn(move || task::timeout(limit, announced).ok());
                conduct(&|| ());
                thread.join().unwrap()
            })
        };
        assert_eq!(outcome, (!unwinds).then_some(self.ending != Ending::TimedOut));
    }
}
