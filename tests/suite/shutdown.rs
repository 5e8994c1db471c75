//! Dropping a scheduler.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use marline::Scheduler;
use marline::sync::{Event, TicketQueue};
use marline::task::{Builder, Place};

use crate::common::{POOL_SIZES, each_scheduler, in_child, panic_message, watchdog, with_scheduler};
use crate::support::*;

#[test]
fn a_drop_finishes_queued_tasks_and_those_that_they_spawn() {
    each_scheduler(|scheduler| {
        let ran = Arc::new(Counter::new());
        for _ in 0..1000 {
            let ran = Arc::clone(&ran);
            scheduler.spawn(move || {
                ran.bump();
                marline::spawn(move || ran.bump());
            });
        }
        drop(scheduler);
        assert_eq!(ran.get(), 2000);
    });
}

#[test]
fn a_drop_finishes_parked_and_sleeping_tasks() {
    each_scheduler(|scheduler| {
        let (gate, arrived, ran) = (Arc::new(Event::manual()), Arc::new(Counter::new()), Arc::new(Counter::new()));
        for _ in 0..100 {
            let (gate, arrived, ran) = (Arc::clone(&gate), Arc::clone(&arrived), Arc::clone(&ran));
            scheduler.spawn(move || {
                arrived.bump();
                gate.wait();
                // The drop must wait for a task that has a timer, too.
                marline::sleep(BRIEF);
                ran.bump();
            });
        }
        let (handle, dropper) = (scheduler.handle(), SystemThread::current());
        let opener = thread::spawn(move || {
            hold_thread_until(|| arrived.get() == 100 && handle.metrics().parked >= 100);
            // The drop is the only wait that is left to that thread.
            dropper.until_asleep();
            gate.signal();
        });
        drop(scheduler);
        assert_eq!(ran.get(), 100);
        opener.join().unwrap();
    });
}

#[test]
fn a_drop_runs_the_calls_that_wait_on_tickets() {
    each_scheduler(|scheduler| {
        let (queue, ran) = (TicketQueue::new(), Arc::new(Counter::new()));
        scheduler.enter(|| {
            for _ in 0..100 {
                let ran = Arc::clone(&ran);
                queue.take().on_call(move || {
                    marline::yield_now();
                    ran.bump();
                });
            }
        });
        drop(scheduler);
        assert_eq!(ran.get(), 100);
    });
}

#[test]
fn a_drop_joins_every_thread() {
    static ENDED: Counter = Counter::new();
    struct SlowToEnd;
    impl Drop for SlowToEnd {
        fn drop(&mut self) {
            // The sleep stands for slow work, which must be waited for.
            thread::sleep(BRIEF);
            ENDED.bump();
        }
    }
    thread_local!(static WITNESS: SlowToEnd = const { SlowToEnd });

    watchdog(|| drop(Scheduler::builder().workers(8).on_thread_start(|_| WITNESS.with(|_| ())).build().unwrap()));
    assert_eq!(ENDED.get(), 8);
}

#[test]
#[cfg_attr(windows, ignore = "no thread can end while a thread-local's destructor runs")]
fn a_drop_by_a_thread_local_of_a_dedicated_task_joins_the_workers() {
    thread_local!(static KEPT: Cell<Option<Box<dyn Send>>> = const { Cell::new(None) });
    with_scheduler(1, |outer| {
        let (stopped, (report, stopped_at_drop)) = (Arc::new(Counter::new()), mpsc::channel());
        let on_stop = Arc::clone(&stopped);
        let builder = Scheduler::builder().workers(2).on_thread_stop(move |_| {
            // The sleep stands for slow work, which must be waited for.
            thread::sleep(BRIEF);
            on_stop.bump();
        });
        let owner = Box::new((builder.build().unwrap(), OnDrop::new(move || report.send(stopped.get()).unwrap())));
        Builder::new().place(Place::Dedicated).spawn_on(&outer, || KEPT.set(Some(owner)));
        assert_eq!(stopped_at_drop.recv_timeout(AMPLE), Ok(2));
    });
}

#[test]
fn a_drop_by_its_own_task_finishes_the_shutdown_in_the_background() {
    for workers in [1, 2, 8] {
        watchdog(|| {
            let stopped = Arc::new(Counter::new());
            let on_stop = Arc::clone(&stopped);
            let builder = Scheduler::builder().workers(workers).on_thread_stop(move |_| _ = on_stop.bump());
            let scheduler = builder.build().unwrap();
            let (handle, dropped) = ((*scheduler).clone(), Arc::new(Event::manual()));
            let signal = Arc::clone(&dropped);
            let neighbour = handle.spawn(move || dropped.wait());
            let owner = handle.spawn(move || {
                drop(scheduler);
                signal.signal();
            });
            owner.join().unwrap();
            neighbour.join().unwrap();
            hold_thread_until(|| stopped.get() == workers);
        });
    }
}

#[test]
fn a_task_spawned_through_a_late_handle_never_runs_and_joins_as_cancelled() {
    each_scheduler(|scheduler| {
        let handle = (*scheduler).clone();
        drop(scheduler);
        let (sender, receiver) = mpsc::channel();
        let task = handle.spawn(move || sender.send(()));
        assert!(task.join().unwrap_err().is_cancelled());
        assert_eq!(receiver.try_recv(), Err(mpsc::TryRecvError::Disconnected), "the closure is dropped, not called");
        handle.wait_for_all();
        assert_eq!(handle.metrics().live, 0);
    });
}

#[test]
fn a_spawn_that_races_the_drop_either_runs_or_joins_as_cancelled() {
    watchdog(|| {
        for round in 0..100 {
            let scheduler = Scheduler::builder().workers(round % 3).build().unwrap();
            let (handle, ran) = ((*scheduler).clone(), Arc::new(Counter::new()));
            let spawn_one = |_| {
                let ran = Arc::clone(&ran);
                handle.spawn(move || ran.bump())
            };
            let tasks: Vec<_> = thread::scope(|s| {
                s.spawn(|| drop(scheduler));
                (0..200).map(spawn_one).collect()
            });
            let errors: Vec<_> = tasks.into_iter().filter_map(|task| task.join().err()).collect();
            assert!(errors.iter().all(|error| error.is_cancelled()));
            assert_eq!(ran.get() + errors.len(), 200);
        }
    });
}

#[test]
fn a_scheduler_that_a_destructor_builds_and_drops_during_a_panic_finishes_its_tasks() {
    watchdog(|| {
        let mut task = None;
        let flush = || {
            // With no workers, the task cannot start before the drop.
            let scheduler = Scheduler::builder().workers(0).build().unwrap();
            task = Some(scheduler.spawn(|| 7));
        };
        panic_message(|| {
            let _flush = OnDrop::new(flush);
            throw("owner")
        });
        assert_eq!(task.unwrap().join().unwrap(), 7);
    });
}

/// A panic drops a scheduler with an endless task, and one that is shielded for `time`. Says which of them are named.
fn named_by_a_drop_in_a_panic(workers: usize, time: Duration) -> [bool; 2] {
    let exit = in_child(|| {
        static ENDED: Counter = Counter::new();
        static STARTED: Counter = Counter::new();
        let fail = || {
            let scheduler = Scheduler::builder().workers(workers).build().unwrap();
            let spawn = |name: &str, body: fn(Duration)| {
                Builder::new().name(name).spawn_on(&scheduler, move || {
                    let _end = ENDED.bump_on_drop();
                    STARTED.bump();
                    body(time);
                })
            };
            // The sleep is a wait under test.
            spawn("shielded", |time| marline::task::shield(|| marline::sleep(time)));
            spawn("endless", |_| forever());
            until(|| STARTED.get() == 2);
            throw("owner")
        };
        assert_eq!(panic_message(fail), "owner");
        assert_eq!(ENDED.get(), 2);
    });
    exit.assert_finished();
    ["shielded", "endless"].map(|name| exit.stderr.contains(name))
}

#[test]
fn a_drop_by_a_panic_cancels_the_tasks_and_waits_for_them() {
    assert_eq!(named_by_a_drop_in_a_panic(2, BRIEF), [false, false]);
}

#[test]
#[ignore = "it waits for a report in real time: see scripts/checks/reports"]
fn a_drop_by_a_panic_names_the_tasks_that_keep_it_waiting() {
    assert_eq!(named_by_a_drop_in_a_panic(1, Duration::from_secs(8)), [true, false]);
}

#[test]
fn a_main_task_that_outlasts_its_scheduler_is_told_why_it_cannot_fork_or_block() {
    with_scheduler(1, |scheduler| {
        scheduler.handle().enter(|| {
            drop(scheduler);
            assert!(panic_message(|| marline::join(|| 1, || 2)).contains("dropped"));
            assert!(panic_message(|| marline::blocking(|| 1)).contains("dropped"));
        });
    });
}

#[test]
fn a_drop_does_not_wait_for_the_deadline_of_a_timeout_that_has_ended() {
    for workers in POOL_SIZES {
        watchdog(|| {
            let name = format!("ended{workers}");
            let scheduler = Scheduler::builder().workers(workers).thread_name(&name).build().unwrap();
            let until_deadline_is_awaited = || SystemThread::named(&format!("{name}-timer")).until_asleep();
            scheduler.run(|| marline::task::timeout(100 * AMPLE, until_deadline_is_awaited)).unwrap();
            drop(scheduler);
        });
    }
}

#[test]
fn the_last_owner_may_go_on_a_thread_of_the_blocking_pool() {
    thread_local!(static KEPT: Cell<Option<Box<dyn Send>>> = const { Cell::new(None) });
    let ways: [fn(Box<dyn Send>); 2] = [drop, |owner| KEPT.set(Some(owner))];
    // On Windows no thread can end while a thread-local's destructor runs, so that cannot drop a scheduler.
    let in_destructor = cfg!(not(windows)).then_some((ways[1], 2));
    for (let_go, workers) in [(ways[0], 0), (ways[0], 2)].into_iter().chain(in_destructor) {
        with_scheduler(workers, |scheduler| {
            let (handle, (dropped, has_dropped)) = (scheduler.handle(), mpsc::channel());
            // A pooled thread ends, and drops its thread-locals, once it has been idle for a second.
            let owner = Box::new((scheduler, OnDrop::new(move || dropped.send(()).unwrap())));
            let task = handle.spawn(move || marline::blocking(move || let_go(owner)));
            handle.enter(|| task.join().unwrap());
            has_dropped.recv_timeout(AMPLE).unwrap();
            until(|| handle.spawn(|| ()).join().is_err());
        });
    }
}

#[test]
fn a_drop_does_not_wait_for_a_stand_in_that_runs_part_of_a_main_task() {
    watchdog(|| {
        let scheduler = Scheduler::builder().workers(0).build().unwrap();
        let (handle, go_on) = (scheduler.handle(), Event::manual());
        let (is_forked, is_stolen) = (Flag::default(), Arc::new(Event::manual()));
        std::thread::scope(|threads| {
            let first = || {
                is_forked.set();
                hold_thread_until(|| is_stolen.is_signalled());
            };
            let second = || {
                is_stolen.signal();
                go_on.wait();
            };
            threads.spawn(move || handle.enter(|| marline::join(first, second)));
            until(|| is_forked.is_set());
            let awaited = Arc::clone(&is_stolen);
            scheduler.spawn(move || awaited.wait()).join().unwrap();
            drop(scheduler);
            go_on.signal();
        });
    });
}

#[test]
fn a_drop_joins_a_thread_that_has_stood_in_for_the_workers() {
    thread_local!(static KEPT: Cell<Option<Box<dyn Send>>> = const { Cell::new(None) });
    let has_ended = Arc::new(Flag::default());
    let flag = Arc::clone(&has_ended);
    let slow_to_drop = OnDrop::new(move || {
        // The sleep stands for slow work, which must be waited for.
        thread::sleep(BRIEF);
        flag.set();
    });
    with_scheduler(0, |scheduler| scheduler.spawn(|| KEPT.set(Some(Box::new(slow_to_drop)))).join().unwrap());
    assert!(has_ended.is_set());
}
