//! Locks and the other primitives.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use marline::sync::*;
use parking_lot as pl;
use tokio::sync::{Notify, watch};

const LONG: Duration = Duration::from_secs(60);

fn bump(count: &mut u64) -> u64 {
    std::mem::replace(count, *count + 1)
}

fn twice<T>(value: T) -> (Arc<T>, Arc<T>) {
    let value = Arc::new(value);
    (Arc::clone(&value), value)
}

/// Waits for the count to be `turn`, and passes the turn on.
macro_rules! take_turn {
    ($count:ident, $changed:ident, $turn:expr) => {{
        let mut count = $count.lock();
        $changed.wait_while(&mut count, |count| *count != $turn);
        $changed.notify_one();
        bump(&mut count) == $turn
    }};
}

pub const ROWS: &[super::Row] = &[
    row!("Mutex", LEVEL;
        calls!([let m = Mutex::new(0)] i => bump(&mut black_box(&m).lock()) == i);
        plain!("parking_lot", [let m = pl::Mutex::new(0)] i => bump(&mut black_box(&m).lock()) == i)),
    row!("Mutex, contended", LEVEL;
        calls!([let m = Mutex::new(0)] i => bump(&mut m.lock()) >= i, bump(&mut m.lock()) >= i);
        plain!("parking_lot", [let m = pl::Mutex::new(0)] i => bump(&mut m.lock()) >= i, bump(&mut m.lock()) >= i)),
    row!("RwLock, write and read", LEVEL;
        calls!([let l = RwLock::new(0)] i => bump(&mut black_box(&l).write()) == i && *l.read() > i);
        plain!("parking_lot", [let l = pl::RwLock::new(0)] i =>
            bump(&mut black_box(&l).write()) == i && *l.read() > i)),
    row!("ConditionVariable, nobody to notify", LEVEL;
        calls!([let c = Condvar::new()] _ => { black_box(&c).notify_one(); black_box(&c).notify_all(); true });
        plain!("parking_lot", [let c = pl::Condvar::new()] _ =>
            !black_box(&c).notify_one() && black_box(&c).notify_all() == 0)),
    row!("ConditionVariable, turns", LEVEL;
        calls!([let (m, c) = (Mutex::new(0), Condvar::new())] i =>
            take_turn!(m, c, 2 * i), take_turn!(m, c, 2 * i + 1));
        tokio!([let ((a, b), (c, d)) = (twice(Notify::new()), twice(Notify::new()))] _ =>
            { a.notify_one(); c.notified().await; true }, { b.notified().await; d.notify_one(); true });
        plain!("parking_lot", [let (m, c) = (pl::Mutex::new(0), pl::Condvar::new())] i =>
            take_turn!(m, c, 2 * i), take_turn!(m, c, 2 * i + 1))),
    row!("Event, signal and wait", LEVEL;
        calls!([let e = Event::auto()] _ => { e.signal(); e.wait_timeout(Duration::MAX) });
        tokio!([let e = Notify::new()] _ => { e.notify_one(); e.notified().await; true })),
    row!("Event, is_signalled", LEVEL;
        calls!([let e = Event::manual()] _ => !black_box(&e).is_signalled());
        plain!("tokio", [let (_set, e) = watch::channel(())] _ => !black_box(&e).has_changed().unwrap())),
    row!("Event, wait_any of 4", LEVEL;
        calls!([let e = [(); 4].map(|()| Event::auto())] _ => { e[3].signal(); Event::wait_any(&e.each_ref()) == 3 });
        tokio!([let e = [(); 4].map(|()| Notify::new())] _ => { e[3].notify_one(); tokio::select! {
            () = e[0].notified() => false, () = e[1].notified() => false,
            () = e[2].notified() => false, () = e[3].notified() => true,
        } })),
    row!("WaitGroup", LEVEL;
        calls!([] _ => { let g = WaitGroup::new(0); drop(black_box(&g).guard()); g.wait(); g.try_wait() });
        plain!("crossbeam", [] _ =>
            { let g = crossbeam_utils::sync::WaitGroup::new(); drop(g.clone()); g.wait(); true })),
    row!("Semaphore", LEVEL;
        calls!([let s = Semaphore::new(2)] _ => { let _held = s.acquire(); s.try_acquire_many(2).is_none() });
        tokio!([let s = tokio::sync::Semaphore::new(2)] _ =>
            { let _held = s.acquire().await; s.try_acquire_many(2).is_err() })),
    row!("Semaphore, with a timeout", LEVEL;
        calls!([let s = Semaphore::new(1)] _ => s.acquire_timeout(LONG).is_some());
        tokio!([let s = tokio::sync::Semaphore::new(1)] _ => tokio::time::timeout(LONG, s.acquire()).await.is_ok())),
    row!("Pool", LEVEL;
        calls!([let p = Pool::bounded(4, || 0)] i => bump(&mut p.borrow()) == i);
        plain!("crossbeam", [let (back, p) = crossbeam_channel::bounded(4); back.send(0).unwrap()] i =>
            p.recv() == Ok(i) && back.send(i + 1).is_ok())),
    row!("Barrier of 2", LEVEL;
        calls!([let b = Barrier::new(2)] _ => b.wait_timeout(Duration::MAX).is_some(), { b.wait(); true });
        tokio!([let (a, b) = twice(tokio::sync::Barrier::new(2))] _ =>
            { a.wait().await; true }, { b.wait().await; true });
        plain!("std", [let b = std::sync::Barrier::new(2)] _ => { b.wait(); true }, { b.wait(); true })),
    row!("Once and OnceLock, first call", STACKFUL;
        calls!([] i => *black_box(&OnceLock::new()).get_or_init(|| i) == i);
        plain!("std", [] i => *black_box(&std::sync::OnceLock::new()).get_or_init(|| i) == i)),
    row!("Once and OnceLock, later calls", LEVEL;
        calls!([let c = OnceLock::new()] i => *black_box(&c).get_or_init(|| i) == 0);
        plain!("std", [let c = std::sync::OnceLock::new()] i => *black_box(&c).get_or_init(|| i) == 0)),
    row!("OnceLock, wait when set", LEVEL;
        calls!([let c = OnceLock::from(7)] _ => *black_box(&c).wait() == 7);
        plain!("std", [let c = std::sync::OnceLock::from(7)] _ => *black_box(&c).wait() == 7)),
    row!("Monitor, lock twice", STACKFUL;
        calls!([let m = Monitor::<()>::new()] _ => black_box(&m).with(|| m.try_lock().is_some()));
        plain!("parking_lot", [let m = pl::ReentrantMutex::new(())] _ =>
            { let _held = black_box(&m).lock(); m.try_lock().is_some() })),
    row!("Monitor, notify and subscribe", LEVEL;
        calls!([let m = Monitor::new()] i => { m.notify(i); m.notify_all(i) == 0 && m.subscribe() == i });
        plain!("parking_lot", [let (m, c) = (pl::Mutex::new(VecDeque::new()), pl::Condvar::new())] i =>
            { m.lock().push_back(i); !c.notify_one() && c.notify_all() == 0 && m.lock().pop_front() == Some(i) })),
    tickets::<1>("TicketQueue, 1 out"),
    tickets::<1000>("TicketQueue, 1,000 out"),
];

/// The peer is a chain of one-shot channels, each of which is closed to call the next.
const fn tickets<const OUT: usize>(name: &'static str) -> super::Row {
    row!(name, LEVEL;
    calls!([let q = TicketQueue::new(); let mut out: VecDeque<_> = (1..OUT).map(|_| q.take()).collect()] _ => {
        out.push_back(q.take());
        out.pop_front().unwrap().wait_timeout(Duration::MAX)
    });
    tokio!([
        let mut last = tokio::sync::oneshot::channel::<()>().1;
        let mut take = move || {
            let (done, next) = tokio::sync::oneshot::channel();
            (std::mem::replace(&mut last, next), done)
        };
        let mut out: VecDeque<_> = (1..OUT).map(|_| take()).collect()
    ] _ => {
        out.push_back(take());
        let (turn, _done) = out.pop_front().unwrap();
        turn.await.is_err()
    }))
}
