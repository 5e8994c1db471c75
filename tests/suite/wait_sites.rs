//! A dump gives the user's line for every public wait, and for every way to spawn.

use std::sync::Arc;
use std::time::Instant;

use marline::channel::{Select, bounded};
use marline::sync::*;
use marline::{Dag, Scheduler, parallel, task};

use crate::common::{watchdog, with_pool};
use crate::support::*;

/// Runs `wait` in a task and the dump beside it, then cancels it and calls `release`.
fn check(line: u32, activity: &str, wait: impl FnOnce() + Send, release: impl FnOnce()) {
    let (scheduler, ended) = (marline::scheduler::current(), Flag::default());
    let dump = marline::scope(|s| {
        s.spawn(|| {
            wait();
            ended.set();
        });
        // With no workers, the dump is taken while all else waits.
        let mut dump = String::new();
        until(|| {
            dump = scheduler.dump().to_string();
            dump.contains(&format!("{activity} at")) || ended.is_set()
        });
        s.cancel();
        release();
        dump
    });
    assert!(dump.contains(&format!("{activity} at {}:{line}:", file!())), "line {line}:\n{dump}");
    assert!(!dump.contains("src/") && !dump.contains("src\\"), "line {line} shows the library's:\n{dump}");
}

/// Checks each wait, while the value before `=>` is held.
macro_rules! waits {
    ($activity:literal, $held:expr => $wait:expr) => {{
        let held = $held;
        check(line!(), $activity, || _ = $wait, move || _ = { held });
    }};
    ($activity:literal, $wait:expr) => {
        check(line!(), $activity, || _ = $wait, || ())
    };
}

/// Makes a call, and gives the line that it is on.
macro_rules! line_of {
    ($call:expr) => {{
        $call;
        line!()
    }};
}

#[test]
fn locks_and_their_guards() {
    with_pool(0, |_| {
        let (mutex, lock, monitor) = (Mutex::new(()), RwLock::new(()), Monitor::<()>::new());
        let later = Instant::now() + AMPLE;
        waits!("Mutex", mutex.lock() => mutex.lock());
        waits!("Mutex", mutex.lock() => mutex.try_lock_for(AMPLE));
        waits!("Mutex", mutex.lock() => mutex.try_lock_until(later));
        waits!("RwLock", lock.write() => lock.read());
        waits!("RwLock", lock.write() => lock.try_read_for(AMPLE));
        waits!("RwLock", lock.write() => lock.try_read_until(later));
        waits!("RwLock", lock.read() => lock.write());
        waits!("RwLock", lock.read() => lock.try_write_for(AMPLE));
        waits!("RwLock", lock.read() => lock.try_write_until(later));
        waits!("Mutex", monitor.lock() => monitor.lock());
        waits!("Mutex", monitor.lock() => monitor.lock_timeout(AMPLE));
        waits!("Mutex", monitor.lock() => monitor.with(|| ()));
    });
}

#[test]
fn a_lock_that_is_taken_again_after_a_wait() {
    with_pool(0, |scheduler| {
        let (mutex, changed, monitor) = (Mutex::new(()), Condvar::new(), Monitor::new());
        let shows = |line: u32| scheduler.dump().to_string().contains(&format!("Mutex at {}:{line}:", file!()));
        marline::scope(|s| {
            let line = line_of!(s.spawn(|| changed.wait(&mut mutex.lock())));
            until_parked(scheduler, 1);
            let _held = mutex.lock();
            changed.notify_one();
            until(|| shows(line));
        });
        marline::scope(|s| {
            let line = line_of!(s.spawn(|| monitor.with(|| monitor.subscribe())));
            until_parked(scheduler, 1);
            let _held = monitor.lock();
            monitor.notify(());
            until(|| shows(line));
        });
        marline::scope(|s| {
            let mut guard = mutex.lock();
            let line = line_of!(s.spawn(|| MutexGuard::bump(&mut mutex.lock())));
            until_parked(scheduler, 1);
            MutexGuard::bump(&mut guard);
            assert!(shows(line), "{}", scheduler.dump());
        });
    });
}

#[test]
fn primitives() {
    with_pool(0, |_| {
        let (event, group, barrier) = (Event::manual(), WaitGroup::new(1), Barrier::new(2));
        waits!("Event", event.wait());
        waits!("Event", event.wait_timeout(AMPLE));
        waits!("Event", Event::wait_any(&[&event]));
        waits!("Event", Event::wait_any_timeout(&[&event], AMPLE));
        waits!("WaitGroup", group.wait());
        waits!("WaitGroup", group.wait_timeout(AMPLE));
        waits!("Barrier", barrier.wait());
        waits!("Barrier", barrier.wait_timeout(AMPLE));

        let (mutex, changed) = (Mutex::new(()), Condvar::new());
        waits!("ConditionVariable", changed.wait(&mut mutex.lock()));
        waits!("ConditionVariable", changed.wait_timeout(&mut mutex.lock(), AMPLE));
        waits!("ConditionVariable", changed.wait_while(&mut mutex.lock(), |_| true));
        waits!("ConditionVariable", changed.wait_while_timeout(&mut mutex.lock(), AMPLE, |_| true));

        let (permits, pool, queue) = (Arc::new(Semaphore::new(0)), Pool::bounded(1, || ()), TicketQueue::new());
        waits!("Semaphore", permits.acquire());
        waits!("Semaphore", permits.acquire_timeout(AMPLE));
        waits!("Semaphore", permits.acquire_many(2));
        waits!("Semaphore", permits.acquire_many_timeout(2, AMPLE));
        waits!("Semaphore", permits.acquire_owned());
        waits!("Semaphore", permits.acquire_owned_timeout(AMPLE));
        waits!("Pool", pool.borrow() => pool.borrow());
        waits!("Pool", pool.borrow() => pool.borrow_timeout(AMPLE));
        waits!("Ticket", queue.take() => queue.take().wait());
        waits!("Ticket", queue.take() => queue.take().wait_timeout(AMPLE));

        let (once, cell, monitor) = (Once::new(), OnceLock::<()>::new(), Monitor::<()>::new());
        waits!("Once", once.wait());
        waits!("Once", once.wait_timeout(AMPLE));
        waits!("Once", marline::scope(|s| (0..2).for_each(|_| _ = s.spawn(|| once.call_once(forever)))));
        waits!("Once", cell.wait());
        waits!("Once", cell.wait_timeout(AMPLE));
        waits!("Once", marline::scope(|s| (0..2).for_each(|_| _ = s.spawn(|| cell.get_or_init(forever)))));
        waits!("message", monitor.subscribe());
        waits!("message", monitor.subscribe_timeout(AMPLE));
        waits!("message", monitor.subscribe_now());
        waits!("message", monitor.subscribe_now_timeout(AMPLE));
    });
}

#[test]
fn channels() {
    with_pool(0, |_| {
        let (sender, receiver) = bounded(0);
        waits!("send", sender.send(()));
        waits!("send", sender.send_timeout((), AMPLE));
        waits!("receive", receiver.recv());
        waits!("receive", receiver.recv_timeout(AMPLE));
        waits!("receive", receiver.iter().next());
        waits!("receive", receiver.clone().into_iter().next());
        waits!("Select", Select::new().recv(&receiver, drop).wait());
        waits!("Select", Select::new().recv(&receiver, drop).wait_timeout(AMPLE));
    });
}

#[test]
fn tasks_and_graphs() {
    with_pool(0, |_| {
        // The sleep is a wait under test.
        waits!("sleeping", marline::sleep(AMPLE));
        let (sleeper, gate) = (marline::spawn(forever), Event::manual());
        let tasks = [sleeper.task()];
        waits!("future", marline::block_on(std::future::pending::<()>()));
        waits!("a task", task::wait_any(&tasks, AMPLE));
        waits!("a task", task::wait_all(&tasks, AMPLE));
        waits!("a task", sleeper.join());
        waits!("a task", marline::scope(|s| s.spawn(forever).join()));
        waits!("blocking call", OnDrop::new(|| gate.signal()) => marline::blocking(|| gate.wait()));
        tasks[0].cancel();

        let mut graph = Dag::<()>::builder();
        let (first, second) = (graph.node("first", |_| ()), graph.node("second", |_| forever()));
        graph.edge(first, second);
        let graph = graph.build().unwrap();
        // The first side parks until the second has started, so that the join has to wait for that one.
        let started = Event::auto();
        let side = |index: usize| {
            if index == 0 {
                started.wait();
            } else {
                started.signal();
                forever();
            }
        };
        waits!("a join", marline::join(|| side(0), || side(1)));
        waits!("a join", parallel::for_each(0..2, side));
        waits!("a join", parallel::map(0..2, side));
        waits!("a join", parallel::map_reduce(0..2, side, |(), ()| ()));
        in_a_dump_of(|| _ = graph.run(&()), line!());
        in_a_dump_of(|| _ = graph.run_keep_going(&()), line!());
    });
}

/// Checks the scope of a graph's run, and the spawn of its second node.
fn in_a_dump_of(run: impl FnOnce() + Send, line: u32) {
    let scheduler = marline::scheduler::current();
    let dump = marline::scope(|s| {
        s.spawn(run);
        // The run may have only stepped aside for its second node, and not be in its wait yet.
        let mut dump = String::new();
        until(|| {
            dump = scheduler.dump().to_string();
            dump.contains("\"second\"") && !dump.contains("stepping aside")
        });
        s.cancel();
        dump
    });
    for what in ["scope at", "spawned at"] {
        assert!(dump.contains(&format!("{what} {}:{line}:", file!())), "{dump}");
    }
}

#[test]
fn waits_for_another_scheduler() {
    let other = Scheduler::builder().workers(1).build().unwrap();
    with_pool(0, |scheduler| {
        let (sleeper, handle) = (other.spawn(forever), other.handle());
        let (waiter, line) = (marline::spawn(move || handle.wait_for_all()), line!());
        until(|| scheduler.dump().to_string().contains(&format!("all tasks at {}:{line}:", file!())));
        sleeper.cancel();
        assert!(waiter.join().is_ok());
    });
}

#[test]
fn every_spawn() {
    let scheduler = Scheduler::builder().workers(0).build().unwrap();
    let test = || {
        let lines = [
            line_of!(marline::spawn(forever)),
            line_of!(scheduler.spawn(forever)),
            line_of!(task::spawn_local(forever)),
            line_of!(task::Builder::new().spawn(forever)),
            line_of!(task::Builder::new().spawn_on(&scheduler, forever)),
            line_of!(TicketQueue::new().take().on_call(forever)),
        ];
        until_parked(&scheduler, lines.len());
        let dump = scheduler.dump().to_string();
        scheduler.cancel_all();
        (dump, lines)
    };
    let ((dump, lines), entered) = (watchdog(|| scheduler.enter(test)), line!());
    for line in lines.into_iter().chain([entered]) {
        assert!(dump.contains(&format!("spawned at {}:{line}:", file!())), "line {line}:\n{dump}");
    }
}
