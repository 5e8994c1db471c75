//! What a program gets without asking.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use marline::channel::{Select, bounded};
use marline::sync::Monitor;
use marline::task::{self, Builder, Place, spawn_local};
use marline::{Scheduler, scheduler};

use crate::common::{each_pool, in_child_with, watchdog, with_pool, with_scheduler};
use crate::support::*;

#[test]
fn a_stack_is_as_large_as_rust_min_stack_says() {
    in_child_with(&[("RUST_MIN_STACK", "9000000")], || {
        assert!(marline::spawn(task::remaining_stack).join().unwrap() >= Some(9_000_000));
        marline::fiber::scope(|s| s.spawn(|| assert!(task::remaining_stack() >= Some(9_000_000))).switch_to());
    })
    .assert_finished();
}

#[test]
fn with_no_workers_a_plain_thread_joins_a_task_though_others_have_started_and_go_on() {
    with_scheduler(0, |scheduler| {
        let (sender, receiver) = bounded(0);
        let service = scheduler.spawn(move || receiver.iter().sum::<u32>());
        let request = sender.clone();
        scheduler.spawn(move || request.send(7)).join().unwrap().unwrap();
        at(Place::Main).spawn_on(&scheduler, || ()).join().unwrap();
        drop(sender);
        assert_eq!(service.join().unwrap(), 7);
    });
}

#[test]
fn with_no_workers_any_other_waiter_gets_its_result_and_can_still_time_out() {
    with_scheduler(0, |scheduler| {
        let seven = || scheduler.spawn(|| 7);
        assert_eq!(marline::block_on(seven()).unwrap(), 7);
        assert_eq!(task::wait_all(&[seven().task(), seven().task()], AMPLE), 2);
        assert_eq!(with_pool(1, |_| in_task(|| seven().join().unwrap()).unwrap()), 7);

        let endless = scheduler.spawn(forever);
        let task = endless.task();
        assert_eq!(task::wait_any(std::slice::from_ref(&task), BRIEF), None);
        assert!(task::timeout(BRIEF, || endless.join()).is_err());
        task.cancel();
    });
}

#[test]
fn a_send_that_has_room_runs_no_other_task() {
    with_pool(1, |scheduler| {
        scheduler.run(|| {
            let (sender, _receiver) = bounded(1 << 20);
            let neighbour = spawn_local(|| ());
            for _ in 0..100 {
                spin_for(BRIEF / 100);
                sender.send(()).unwrap();
                Select::new().send(&sender, &mut Some(()), Result::unwrap).wait();
            }
            assert!(!neighbour.is_finished());
        });
    });
}

#[test]
fn a_monitor_whose_guard_outlasts_its_task_or_thread_stays_locked() {
    static MONITOR: Monitor<()> = Monitor::new();
    each_pool(|_| {
        let guards = Vec::from_iter((0..20).filter_map(|_| spawn_local(|| MONITOR.try_lock()).join().unwrap()));
        assert_eq!(guards.len(), 1);
    });
    let monitor = Monitor::<()>::new();
    let take = || thread::scope(|s| s.spawn(|| monitor.try_lock().map(std::mem::forget)).join().unwrap());
    assert_eq!((0..20).filter_map(|_| take()).count(), 1);
}

#[test]
fn a_lock_whose_guard_outlasts_its_task_is_not_said_to_be_held_by_a_later_one() {
    static LOCK: marline::sync::Mutex<()> = marline::sync::Mutex::new(());
    with_pool(1, |scheduler| {
        let guard = scheduler.spawn(|| LOCK.lock()).join().unwrap();
        scheduler.spawn(|| drop(LOCK.lock()));
        until_parked(scheduler, 1);
        let dump = scheduler.dump().to_string();
        drop(guard);
        assert!(!dump.contains("deadlock"), "{dump}");
    });
}

#[test]
fn the_hook_of_a_dropped_scheduler_leaves_its_cancellers_neighbours_their_own() {
    watchdog(|| {
        let other = Scheduler::builder().workers(1).build().unwrap();
        let ((send_main, main), (in_hook, hook_may_end)) = (mpsc::channel(), (Flag::default(), Flag::default()));
        thread::scope(|threads| {
            threads.spawn(|| {
                let simulated = Scheduler::builder().simulate(1).build().unwrap();
                let handle = simulated.handle();
                let main = || {
                    drop(simulated);
                    let hook = || (in_hook.set(), until(|| hook_may_end.is_set())).1;
                    task::on_cancel(hook, || {
                        send_main.send(task::current().unwrap()).unwrap();
                        hold_thread_until(|| hook_may_end.is_set());
                    });
                };
                assert!(task::is_cancellation(&*catch_unwind(AssertUnwindSafe(|| handle.enter(main))).unwrap_err()));
            });
            let main: task::Task = main.recv().unwrap();
            other.spawn(move || main.cancel());
            hold_thread_until(|| in_hook.is_set());
            let workers = other.spawn(|| scheduler::current().workers()).join().unwrap();
            hook_may_end.set();
            assert_eq!(workers, 1);
        });
    });
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stall {
    StdLock,
    Cycle,
    AllBlocked,
    ShutOut,
    Computing,
    WaitingForThread,
}

#[test]
#[ignore = "it waits for a report in real time: see scripts/checks/reports"]
fn a_stall_that_cannot_be_ordinary_is_reported_once_and_no_other() {
    use Stall::*;
    let stalls = [StdLock, Cycle, AllBlocked, ShutOut, Computing, WaitingForThread];
    let exits = in_children(&stalls, |stall| {
        static STD_LOCK: Mutex<()> = Mutex::new(());
        let scheduler = Scheduler::builder().workers(1).build().unwrap();
        let culprit = |f: Box<dyn FnOnce() + Send>| Builder::new().name("culprit").spawn_on(&scheduler, f);
        let gate = Arc::new(marline::sync::Event::manual());
        let opened = Arc::clone(&gate);
        let neighbour = scheduler.spawn(move || STD_LOCK.lock().is_ok_and(|_held| opened.wait_timeout(AMPLE)));
        until_parked(&scheduler, 1);
        culprit(match stall {
            StdLock => Box::new(move || (gate.signal(), drop(STD_LOCK.lock())).1),
            Cycle => Box::new(|| {
                let lock = marline::sync::Mutex::new(());
                drop((lock.lock(), lock.lock()));
            }),
            // The sleep stands for a call that blocks its worker.
            AllBlocked => Box::new(|| (marline::spawn(|| ()), thread::sleep(AMPLE)).1),
            ShutOut => Box::new(move || task::isolate(|| _ = marline::join(|| gate.signal(), || neighbour.join()))),
            // It computes for a tenth of the time, to spare the other tests.
            Computing => Box::new(move || {
                gate.signal();
                loop {
                    spin_for(BRIEF / 10);
                    thread::sleep(BRIEF);
                }
            }),
            WaitingForThread => Box::new(move || _ = neighbour.join()),
        });
        // The time that passes is what is under test.
        thread::sleep(Duration::from_secs(16));
        std::mem::forget(scheduler);
    });
    for (exit, stall) in exits.iter().zip(stalls) {
        exit.assert_finished();
        let expected = usize::from(!matches!(stall, Computing | WaitingForThread));
        assert_eq!(exit.stderr.matches("marline: stall").count(), expected, "{}", exit.stderr);
        assert_eq!(exit.stderr.contains("culprit"), expected == 1, "{}", exit.stderr);
    }
}
