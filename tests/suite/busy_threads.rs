//! Nothing that is free waits for a busy thread, and a task that never has to wait still shares its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use marline::channel::{self, Select};
use marline::sync::{Barrier, Event, Mutex, Pool, RwLock, Semaphore, WaitGroup};
use marline::task::{self, Place, spawn_local};
use marline::{Scheduler, yield_now};

use crate::common::{watchdog, with_pool, with_scheduler};
use crate::support::*;

type Take = Arc<dyn Fn() + Send + Sync>;
type Release<'a> = Box<dyn FnOnce() + 'a>;

/// Calls `test` with a way to wait for each thing, and a way to free it for one waiter.
fn each_contended_thing(test: impl Fn(&Scheduler, Take, Release<'_>)) {
    let run = |label: &str, take: Take, release: Release<'_>, finish: Release<'_>| {
        let _label = say_on_failure(label);
        with_scheduler(2, |scheduler| {
            let _finish = OnDrop::new(finish);
            test(&scheduler, take, release);
        });
    };
    let (mutex, rw_lock) = (Arc::new(Mutex::new(())), Arc::new(RwLock::new(())));
    let (lock, held) = (Arc::clone(&mutex), mutex.lock());
    run("Mutex", Arc::new(move || drop(lock.lock())), Box::new(|| drop(held)), Box::new(|| ()));
    let (lock, held) = (Arc::clone(&rw_lock), rw_lock.read());
    run("RwLock::write", Arc::new(move || drop(lock.write())), Box::new(|| drop(held)), Box::new(|| ()));
    let (lock, held) = (Arc::clone(&rw_lock), rw_lock.write());
    run("RwLock::read", Arc::new(move || drop(lock.read())), Box::new(|| drop(held)), Box::new(|| ()));
    for selects in [false, true] {
        let (sender, receiver) = channel::unbounded();
        let take = move || _ = if selects { Select::new().recv(&receiver, |it| it).wait() } else { receiver.recv() };
        let last = sender.clone();
        run("recv", Arc::new(take), Box::new(move || sender.send(()).unwrap()), Box::new(|| drop(last)));
    }
    let (sender, receiver) = channel::bounded(1);
    let last = receiver.clone();
    sender.send(()).unwrap();
    let release = Box::new(move || receiver.recv().unwrap());
    run("send", Arc::new(move || _ = sender.send(())), release, Box::new(|| drop(last)));
}

/// Parks `earlier` waiters on worker 0 and then one on worker 1, which it gives.
fn queue_up(scheduler: &Scheduler, take: &Take, earlier: usize) -> marline::JoinHandle<()> {
    let wait_on = |worker| {
        let take = Arc::clone(take);
        at(Place::Worker(worker)).spawn_on(scheduler, move || take())
    };
    (0..earlier).for_each(|_| drop(wait_on(0)));
    until_parked(scheduler, earlier);
    let last = wait_on(1);
    until_parked(scheduler, earlier + 1);
    last
}

#[test]
fn a_waiter_on_an_idle_worker_overtakes_those_on_a_busy_one() {
    for earlier in [1, 2, 40] {
        each_contended_thing(|scheduler, take, release| {
            let last = queue_up(scheduler, &take, earlier);
            let _busy = occupy(scheduler, at(Place::Worker(0)));
            release();
            result_of(last);
        });
    }
}

#[test]
fn when_every_worker_is_busy_the_first_to_come_free_is_served() {
    for earlier in [1, 3] {
        each_contended_thing(|scheduler, take, release| {
            let last = queue_up(scheduler, &take, earlier);
            let [_busy, briefly_busy] = [0, 1].map(|worker| occupy(scheduler, at(Place::Worker(worker))));
            release();
            drop(briefly_busy);
            result_of(last);
        });
    }
}

#[test]
fn a_wake_is_passed_on_by_a_worker_that_turns_to_something_else() {
    for _ in 0..5 {
        each_contended_thing(|scheduler, take, release| {
            let (last, done) = (queue_up(scheduler, &take, 1), Arc::new(Flag::default()));
            let (_done, is_done) = (OnDrop::new(|| done.set()), Arc::clone(&done));
            let rival = at(Place::Worker(0)).priority(task::Priority::High);
            rival.spawn_on(scheduler, move || hold_thread_until(|| is_done.is_set()));
            release();
            // The first waiter is served instead if its worker had not yet seen the rival.
            until(|| last.is_finished() || scheduler.metrics().live < 3);
        });
    }
}

/// Gives a flag that is set by a task of this thread, which has started and is ready.
fn ready_neighbour() -> Arc<Flag> {
    let (go, flags) = (Arc::new(Event::manual()), [(); 2].map(|()| Arc::new(Flag::default())));
    let (told, [started, ran]) = (Arc::clone(&go), flags.clone());
    spawn_local(move || {
        started.set();
        told.wait();
        ran.set();
    });
    while !flags[0].is_set() {
        yield_now();
    }
    go.signal();
    Arc::clone(&flags[1])
}

type Calls<'a> = &'a [(&'a str, &'a dyn Fn())];

fn with_waits_that_end_at_once(test: impl FnOnce(Calls<'_>)) {
    let unbounded = channel::unbounded();
    let (event, semaphore, pool) = (Event::manual(), Semaphore::new(1), Pool::bounded(1, || ()));
    event.signal();
    test(&[
        ("recv", &|| _ = (unbounded.0.send(()), unbounded.1.recv())),
        ("recv_timeout", &|| _ = (unbounded.0.send(()), unbounded.1.recv_timeout(AMPLE))),
        ("a select", &|| _ = (unbounded.0.send(()), Select::new().recv(&unbounded.1, |it| it).wait())),
        ("block_on", &|| marline::block_on(async {})),
        ("Event", &|| event.wait()),
        ("Semaphore", &|| drop(semaphore.acquire())),
        ("Pool", &|| drop(pool.borrow())),
        ("WaitGroup", &|| WaitGroup::new(0).wait()),
        ("Barrier", &|| _ = Barrier::new(1).wait()),
    ]);
}

#[track_caller]
fn repeat_until(call: &dyn Fn(), is_done: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < AMPLE, "the neighbour never had a turn");
        call();
    }
}

#[test]
fn a_wait_that_always_ends_at_once_gives_ready_sleeping_and_pinned_neighbours_a_turn() {
    let test = || {
        with_waits_that_end_at_once(|calls| {
            for (label, call) in calls {
                let (_label, ready) = (say_on_failure(label), ready_neighbour());
                repeat_until(call, || ready.is_set());
                // The sleep is a wait under test.
                let sleeper = spawn_local(|| marline::sleep(BRIEF / 10));
                repeat_until(call, || sleeper.is_finished());
            }
        });
    };
    with_pool(0, |_| test());
    with_pool(2, |scheduler| scheduler.run(test));
}

/// Repeats each call for longer than a time slice, inside `around`.
fn assert_no_switch(calls: Calls<'_>, around: fn(&dyn Fn())) {
    for (label, call) in calls {
        let neighbour = ready_neighbour();
        around(&|| {
            for _ in 0..3 {
                spin_for(BRIEF / 10);
                (0..40).for_each(|_| call());
            }
        });
        assert!(!neighbour.is_set(), "{label} let another task run");
    }
}

#[test]
fn locks_and_calls_that_never_wait_let_no_neighbour_run() {
    let (mutex, rw_lock, (sender, receiver)) = (Mutex::new(()), RwLock::new(()), channel::unbounded());
    let (bounded, event, semaphore) = (channel::bounded(1), Event::manual(), Semaphore::new(1));
    event.signal();
    let calls: Calls<'_> = &[
        ("Mutex", &|| drop(mutex.lock())),
        ("RwLock", &|| _ = (drop(rw_lock.read()), drop(rw_lock.write()))),
        ("a timed lock", &|| _ = (mutex.try_lock_for(AMPLE), rw_lock.try_write_for(AMPLE))),
        ("an unbounded send", &|| _ = (sender.send(()), sender.send_timeout((), AMPLE))),
        ("try_recv", &|| _ = receiver.try_recv()),
        ("try_send", &|| _ = (bounded.0.try_send(()), bounded.1.try_recv())),
        ("try_wait", &|| _ = (event.try_wait(), Select::new().recv(&receiver, |it| it).try_wait())),
        ("try_acquire", &|| drop(semaphore.try_acquire())),
        ("a zero recv_timeout", &|| _ = receiver.recv_timeout(Duration::ZERO)),
        ("a zero send_timeout", &|| _ = bounded.0.send_timeout((), Duration::ZERO)),
        ("a zero wait_timeout", &|| _ = event.wait_timeout(Duration::ZERO)),
        ("a zero acquire_timeout", &|| drop(semaphore.acquire_timeout(Duration::ZERO))),
    ];
    with_pool(0, |_| assert_no_switch(calls, |f| f()));
}

#[test]
fn a_wait_that_ends_at_once_lets_no_neighbour_run_under_isolate_or_simulate() {
    with_waits_that_end_at_once(|calls| {
        with_pool(1, |_| assert_no_switch(calls, |f| task::isolate(f)));
        let simulation = Scheduler::builder().simulate(1).build().unwrap();
        watchdog(move || simulation.enter(|| assert_no_switch(calls, |f| f())));
    });
}
