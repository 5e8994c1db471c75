//! Many tasks in one wait. An operation is one task's arrival and departure.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use marline::channel::{Select, bounded};
use marline::sync::*;
use marline::task::{self, Task};
use marline::yield_now;

use crate::measure::{Case, HOUR, Order, forever, throw, time};

const WAITERS: usize = 1000;

/// A wait by name, and code that sets it up and passes it to the crowd.
type Row = (&'static str, fn(Crowd) -> Duration);

/// Waits that are measured twice: ended in the ordinary way, and cancelled one by one.
const CANCELLATION_POINTS: &[Row] = &[
    ("Event, manual", |crowd| {
        let event = Event::manual();
        crowd.run(|_| event.wait(), || event.signal())
    }),
    ("Event, auto", |crowd| {
        let event = Event::auto();
        crowd.one_by_one(|_| event.wait(), |_| event.signal())
    }),
    ("Event::wait_timeout", |crowd| {
        let event = Event::auto();
        crowd.one_by_one(|_| assert!(event.wait_timeout(HOUR)), |_| event.signal())
    }),
    ("WaitGroup", |crowd| {
        let group = WaitGroup::new(crowd.size);
        crowd.one_by_one(|_| group.wait(), |_| group.done())
    }),
    ("ConditionVariable::notify_one", |crowd| {
        let (mutex, changed) = (Mutex::new(()), Condvar::new());
        crowd.one_by_one(|_| changed.wait(&mut mutex.lock()), |_| changed.notify_one())
    }),
    ("ConditionVariable::notify_all", |crowd| {
        let (mutex, changed) = (Mutex::new(()), Condvar::new());
        crowd.run(|_| changed.wait(&mut mutex.lock()), || changed.notify_all())
    }),
    ("Semaphore, one permit passed on", |crowd| {
        let permits = Semaphore::new(0);
        crowd.run(|_| hold(permits.acquire()), || permits.add_permits(1))
    }),
    ("Semaphore::acquire_many", |crowd| {
        let permits = Semaphore::new(0);
        crowd.one_by_one(|_| permits.acquire_many(2).forget(), |_| permits.add_permits(2))
    }),
    ("Semaphore::acquire_owned", |crowd| {
        let permits = Arc::new(Semaphore::new(0));
        crowd.run(|_| hold(permits.acquire_owned()), || permits.add_permits(8))
    }),
    ("Barrier", |crowd| {
        let barrier = Barrier::new(crowd.size + 1);
        crowd.run(|_| _ = barrier.wait(), || _ = barrier.wait())
    }),
    ("Once::wait", |crowd| {
        let once = Once::new();
        crowd.run(|_| once.wait(), || _ = once.call_once(|| ()))
    }),
    ("Once, every initialiser fails", |crowd| {
        let (once, gate) = (Once::new(), Event::manual());
        crowd.run(|_| _ = once.call_once(|| fail_after(&gate)), || gate.signal())
    }),
    ("Once, failing beside callers of wait", |crowd| {
        let (once, gate) = (Once::new(), Event::manual());
        let initialisers = WaitGroup::new(crowd.size / 2);
        let wait = |index| {
            if index % 2 == 0 {
                return once.wait();
            }
            _ = panic::catch_unwind(AssertUnwindSafe(|| once.call_once(|| fail_after(&gate))));
            initialisers.done();
        };
        crowd.run(wait, || {
            gate.signal();
            initialisers.wait();
            once.call_once(|| ());
        })
    }),
    ("OnceLock::wait", |crowd| {
        let cell = OnceLock::new();
        crowd.run(|_| *cell.wait(), || cell.set(()).unwrap())
    }),
    ("OnceLock, every initialiser fails", |crowd| {
        let (cell, gate) = (OnceLock::new(), Event::manual());
        crowd.run(|_| *cell.get_or_init(|| fail_after(&gate)), || gate.signal())
    }),
    ("Monitor::notify", |crowd| {
        let monitor = Monitor::new();
        crowd.one_by_one(|_| monitor.subscribe(), |_| monitor.notify(()))
    }),
    ("Monitor::notify_all", |crowd| {
        let monitor = Monitor::new();
        crowd.run(|_| monitor.with(|| monitor.subscribe()), || _ = monitor.notify_all(()))
    }),
    ("Pool", |crowd| {
        let pool = Pool::bounded(1, || ());
        let loan = pool.borrow();
        crowd.run(|_| hold(pool.borrow()), || drop(loan))
    }),
    ("recv, rendezvous", |crowd| receivers(crowd, 0)),
    ("recv, buffered", |crowd| receivers(crowd, 1)),
    ("recv, unbounded", |crowd| {
        let (sender, receiver) = marline::channel::unbounded();
        crowd.run(|_| receiver.recv().unwrap(), || (0..crowd.size).for_each(|_| sender.send(()).unwrap()))
    }),
    ("recv, disconnected", |crowd| {
        let (sender, receiver) = bounded::<()>(0);
        crowd.run(|_| _ = receiver.recv(), || drop(sender))
    }),
    ("send, rendezvous", |crowd| senders(crowd, 0)),
    ("send, buffered", |crowd| senders(crowd, 1)),
    ("send, disconnected", |crowd| {
        let (sender, receiver) = bounded(0);
        crowd.run(|_| _ = sender.send(()), || drop(receiver))
    }),
    ("Select, shared inbox and stop", |crowd| {
        let ((sender, inbox), (_stop, stopped)) = (bounded(1), bounded::<()>(0));
        let select = |_| Select::new().recv(&inbox, Result::unwrap).recv(&stopped, drop).wait();
        crowd.one_by_one(select, |_| sender.send(()).unwrap())
    }),
    ("Select, shared outbox and stop", |crowd| {
        let ((outbox, receiver), (_stop, stopped)) = (bounded(0), bounded::<()>(0));
        let select = |_| Select::new().send(&outbox, &mut Some(()), Result::unwrap).recv(&stopped, drop).wait();
        crowd.one_by_one(select, |_| receiver.recv().unwrap())
    }),
    ("Select, stopped", |crowd| {
        let ((_sender, inbox), (stop, stopped)) = (bounded::<()>(1), bounded::<()>(0));
        crowd.run(|_| Select::new().recv(&inbox, drop).recv(&stopped, drop).wait(), || drop(stop))
    }),
    ("task::wait_all, one task", |crowd| {
        let sleeper = [marline::spawn(forever).task()];
        let cost = crowd.run(|_| _ = task::wait_all(&sleeper, HOUR), || sleeper[0].cancel());
        sleeper[0].cancel();
        cost
    }),
    ("block_on", |crowd| {
        let permits = tokio::sync::Semaphore::new(0);
        crowd.one_by_one(|_| marline::block_on(permits.acquire()).unwrap().forget(), |_| permits.add_permits(1))
    }),
    ("timeout, not reached", |crowd| {
        let event = Event::auto();
        crowd.one_by_one(|_| task::timeout(HOUR, || event.wait()).unwrap(), |_| event.signal())
    }),
];

/// Waits in which each task has a signal of its own. They are also measured in each [`Order`] of those.
const PRIVATE_SIGNALS: &[Row] = &[
    ("Select, own inbox and shared stop", |crowd| {
        let (_stop, stopped) = bounded::<()>(0);
        let (senders, inboxes): (Vec<_>, Vec<_>) = (0..crowd.size).map(|_| bounded(1)).unzip();
        let select = |index: usize| Select::new().recv(&inboxes[index], Result::unwrap).recv(&stopped, drop).wait();
        crowd.one_by_one(select, |index| senders[index].send(()).unwrap())
    }),
    ("Event::wait_any, shared stop", |crowd| {
        let stop = Event::manual();
        let own: Vec<_> = (0..crowd.size).map(|_| Event::auto()).collect();
        crowd.one_by_one(|index| _ = Event::wait_any(&[&own[index], &stop]), |index| own[index].signal())
    }),
    ("task::wait_any, shared stop", |crowd| {
        let sleeper = || marline::spawn(forever).task();
        let stop = sleeper();
        let pairs: Vec<_> = (0..crowd.size).map(|_| [sleeper(), stop.clone()]).collect();
        let cost = crowd.one_by_one(|index| _ = task::wait_any(&pairs[index], HOUR), |index| pairs[index][0].cancel());
        pairs.iter().flatten().for_each(Task::cancel);
        cost
    }),
    ("TicketQueue", |crowd| {
        let queue = TicketQueue::new();
        let first = queue.take();
        let tickets = crowd.order.arrange((0..crowd.size).map(|_| Mutex::new(Some(queue.take()))));
        crowd.run(|index| tickets[index].lock().take().unwrap().wait(), || first.done())
    }),
];

/// Waits that no cancellation ends, or that end by themselves.
const OTHERS: &[Row] = &[
    ("Mutex", |crowd| {
        let mutex = Mutex::new(());
        let held = mutex.lock();
        crowd.run(|_| hold(mutex.lock()), || drop(held))
    }),
    ("RwLock, readers", |crowd| readers_and_writers(crowd, |_| false)),
    ("RwLock, writers", |crowd| readers_and_writers(crowd, |_| true)),
    ("RwLock, readers and writers", |crowd| readers_and_writers(crowd, |index| index % 2 == 0)),
    ("Monitor::lock", |crowd| {
        let monitor = Monitor::<()>::new();
        let held = monitor.lock();
        crowd.run(|_| hold(monitor.lock()), || drop(held))
    }),
    ("sleep", |crowd| crowd.timing_out(marline::sleep)),
    ("timeout, reached", |crowd| crowd.timing_out(|limit| _ = task::timeout(limit, forever))),
    ("Mutex, timed out", |crowd| {
        let mutex = Mutex::new(());
        let _held = mutex.lock();
        crowd.timing_out(|limit| _ = mutex.try_lock_for(limit))
    }),
    ("RwLock, writers timed out", |crowd| {
        let lock = RwLock::new(());
        let _held = lock.read();
        crowd.timing_out(|limit| _ = lock.try_write_for(limit))
    }),
    ("RwLock, readers timed out", |crowd| {
        let lock = RwLock::new(());
        let _held = lock.write();
        crowd.timing_out(|limit| _ = lock.try_read_for(limit))
    }),
    ("Semaphore, timed out", |crowd| {
        let permits = Semaphore::new(1);
        crowd.timing_out(|limit| _ = permits.acquire_many_timeout(2, limit))
    }),
    ("Barrier, timed out", |crowd| {
        let barrier = Barrier::new(crowd.size + 1);
        crowd.timing_out(|limit| _ = barrier.wait_timeout(limit))
    }),
    ("Select, timed out", |crowd| {
        let (_stop, stopped) = bounded::<()>(0);
        crowd.timing_out(|limit| _ = Select::new().recv(&stopped, drop).wait_timeout(limit))
    }),
    ("yield_now", |crowd| crowd.run(|_| yield_now(), || ())),
];

pub fn cases() -> Vec<Case> {
    let case = |name: String, set_up: fn(Crowd) -> Duration, order, is_cancelled| {
        Case::in_task(name, WAITERS, move |size| set_up(Crowd { size, order, is_cancelled }))
    };
    let mut cases = Vec::new();
    for &(name, set_up) in CANCELLATION_POINTS.iter().chain(OTHERS) {
        cases.push(case(format!("waiters: {name}"), set_up, Order::Forward, false));
    }
    for &(name, set_up) in PRIVATE_SIGNALS {
        for (order_name, order) in Order::ALL {
            cases.push(case(format!("waiters: {name}, {order_name}"), set_up, order, false));
        }
    }
    for &(name, set_up) in CANCELLATION_POINTS.iter().chain(PRIVATE_SIGNALS) {
        cases.push(case(format!("cancelled waiters: {name}"), set_up, Order::Shuffled, true));
    }
    cases
}

#[derive(Clone, Copy)]
struct Crowd {
    size: usize,
    order: Order,
    /// Whether the tasks are cancelled instead of released.
    is_cancelled: bool,
}

impl Crowd {
    /// Has every task call `wait` with its index, and calls `release` once all have parked.
    ///
    /// The tasks start before the measurement and end after it. Getting a stack costs far more than a wait, and would
    /// hide its growth.
    fn run(self, wait: impl Fn(usize) + Sync, release: impl FnOnce()) -> Duration {
        let [started, arrived, left] = [(); 3].map(|()| WaitGroup::new(self.size));
        let (begin, end) = (Event::manual(), Event::manual());
        let member = |index| {
            started.done();
            begin.wait();
            arrived.done();
            _ = panic::catch_unwind(AssertUnwindSafe(|| wait(index)));
            left.done();
            task::shield(|| end.wait());
        };
        marline::scope(|s| {
            let member = &member;
            let members = self.order.arrange((0..self.size).map(|index| s.spawn(move || member(index))));
            started.wait();
            let cost = time(|| {
                begin.signal();
                arrived.wait();
                if self.is_cancelled {
                    for member in &members {
                        member.cancel();
                        yield_now();
                    }
                } else {
                    release();
                }
                left.wait();
            });
            end.signal();
            cost
        })
    }

    /// As [`run`](Self::run), but each task leaves while those that come later in the order are still waiting.
    fn one_by_one(self, wait: impl Fn(usize) + Sync, release: impl Fn(usize)) -> Duration {
        let indices = self.order.arrange(0..self.size);
        self.run(wait, || {
            for index in indices {
                release(index);
                yield_now();
            }
        })
    }

    /// Gives each task a time limit that passes once all have parked, and in no relation to the order of arrival.
    fn timing_out(self, wait: impl Fn(Duration) + Sync) -> Duration {
        const TIME_TO_PARK: Duration = Duration::from_micros(5);
        let delays = Order::Shuffled.arrange((0..self.size as u64).map(|rank| Duration::from_nanos(rank * 20)));
        let all_parked = std::sync::OnceLock::new();
        let limit = |index: usize| {
            let all_parked = *all_parked.get_or_init(|| Instant::now() + TIME_TO_PARK * self.size as u32);
            (all_parked + delays[index]).saturating_duration_since(Instant::now())
        };
        self.run(|index| wait(limit(index)), || ())
    }
}

/// Keeps a guard over a switch, so that whoever was woken too early has to wait again.
fn hold<G>(guard: G) {
    yield_now();
    drop(guard);
}

/// An initialiser that lets the other callers run before it fails.
fn fail_after(gate: &Event) {
    gate.wait();
    yield_now();
    throw();
}

fn receivers(crowd: Crowd, capacity: usize) -> Duration {
    let (sender, receiver) = bounded(capacity);
    crowd.one_by_one(|_| receiver.recv().unwrap(), |_| sender.send(()).unwrap())
}

fn senders(crowd: Crowd, capacity: usize) -> Duration {
    let (sender, receiver) = bounded(capacity);
    (0..capacity).for_each(|_| sender.send(()).unwrap());
    crowd.one_by_one(|_| sender.send(()).unwrap(), |_| receiver.recv().unwrap())
}

fn readers_and_writers(crowd: Crowd, is_writer: fn(usize) -> bool) -> Duration {
    let lock = RwLock::new(());
    let held = lock.write();
    crowd.run(|index| if is_writer(index) { hold(lock.write()) } else { hold(lock.read()) }, || drop(held))
}
