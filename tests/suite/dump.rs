//! What a dump shows, and that it returns whatever the scheduler is doing.

use std::sync::{Arc, mpsc};
use std::thread;

use marline::sync::{Event, Mutex, RwLock};
use marline::task::Builder;
use marline::{Scheduler, parallel};

use crate::common::{each_pool, with_pool, with_scheduler};
use crate::support::*;

fn text(scheduler: &Scheduler) -> String {
    scheduler.dump().to_string()
}

#[test]
fn names_the_holder_of_a_lock_and_escapes_names() {
    each_pool(|scheduler| {
        let (lock, taken) = (RwLock::new(()), Event::manual());
        let (dump, holder) = marline::scope(|s| {
            let hold = || {
                let _held = lock.write();
                taken.signal();
                forever();
            };
            let holder = Builder::new().name("a \"b\"\nc").spawn_scoped(s, hold).task().id();
            taken.wait();
            Builder::new().name("reader").spawn_scoped(s, || drop(lock.read()));
            until(|| text(scheduler).contains("RwLock at"));
            let dump = text(scheduler);
            s.cancel();
            (dump, holder)
        });
        let line = dump.lines().find(|line| line.contains("\"reader\"")).unwrap();
        assert!(line.ends_with(&format!(r#"held by task {holder} "a \"b\"\nc""#)), "{dump}");
        assert!(!dump.contains("deadlock"), "{dump}");
    });
}

#[test]
fn finds_a_cycle_through_a_lock_a_scope_and_a_join_handle() {
    each_pool(|scheduler| {
        let mutex = Mutex::new(());
        let dump = marline::scope(|s| {
            let outer = Builder::new().name("outer").spawn_scoped(s, || {
                marline::scope(|s| {
                    Builder::new().name("holder").spawn_scoped(s, || {
                        marline::scope(|s| {
                            let _held = mutex.lock();
                            _ = Builder::new().name("locker").spawn_scoped(s, || drop(mutex.lock())).join();
                        });
                    });
                });
            });
            until(|| text(scheduler).contains("deadlock"));
            let dump = text(scheduler);
            outer.cancel();
            dump
        });
        let cycle = dump.split("\n\n").find(|part| part.starts_with("deadlock")).unwrap();
        assert!(cycle.contains("\"holder\" is waiting for a task"), "{dump}");
        assert!(cycle.contains("\"locker\" is waiting for a Mutex") && !cycle.contains("\"outer\""), "{dump}");
    });
}

#[test]
fn a_wait_with_a_deadline_is_no_deadlock() {
    with_pool(1, |scheduler| {
        let mutex = Mutex::new(());
        let held = mutex.lock();
        let dump = marline::scope(|s| {
            let child = s.spawn(|| mutex.try_lock_for(AMPLE).is_some());
            s.spawn(|| {
                until(|| ["Mutex at", "a task at"].iter().all(|wait| text(scheduler).contains(wait)));
                let dump = text(scheduler);
                drop(held);
                assert!(dump.contains("held by main task") && !dump.contains("deadlock"), "{dump}");
            });
            child.join()
        });
        assert!(dump.unwrap());
    });
}

#[test]
fn many_parked_tasks_make_one_short_group() {
    let tasks = 2_000;
    with_pool(2, |scheduler| {
        let gate = Event::manual();
        let dump = marline::scope(|s| {
            (0..tasks).for_each(|_| _ = s.spawn(|| gate.wait()));
            until_parked(scheduler, tasks);
            let dump = scheduler.dump();
            gate.signal();
            dump
        });
        let (short, whole) = (format!("{dump}"), format!("{dump:#}"));
        assert!(short.contains(&format!("\n{tasks} waiting for an Event at")) && short.lines().count() < 30, "{short}");
        assert_eq!(whole.matches("\n  task ").count(), tasks);
    });
}

#[test]
fn returns_while_a_worker_is_stuck() {
    with_scheduler(1, |scheduler| {
        let (unstick, stuck) = mpsc::channel::<()>();
        let sleeper = Builder::new().name("sleeper").spawn_on(&scheduler, forever);
        until_parked(&scheduler, 1);
        Builder::new().name("hog").spawn_on(&scheduler, move || stuck.recv());
        until(|| text(&scheduler).contains("\"hog\""));
        scheduler.spawn(|| ());
        let dump = text(&scheduler);
        #[cfg(feature = "backtrace")]
        assert_eq!(scheduler.dump_with_backtraces().to_string(), dump);
        drop(unstick);
        sleeper.cancel();
        assert!(dump.starts_with("2 started, 1 queued, 1 workers\n\n1 running"), "{dump}");
        assert!(dump.contains("\"hog\" on worker 0") && dump.contains("\"sleeper\" on worker 0"), "{dump}");
    });
}

/// Spawns, joins, locks and waits, in ways that begin and end actors on every path.
fn churn(mutex: &Mutex<usize>) {
    marline::scope(|s| {
        for _ in 0..8 {
            Builder::new().name("churn").spawn_scoped(s, || {
                parallel::for_each(0..4, |_| {
                    let _held = mutex.lock();
                    marline::yield_now();
                });
                marline::scope(|s| _ = s.spawn(|| *mutex.lock() += 1));
                marline::spawn(|| ()).join().unwrap();
            });
        }
    });
}

#[test]
fn returns_amid_heavy_spawning_from_tasks_and_threads_while_guests_come_and_go() {
    for workers in [0, 1, 4] {
        with_scheduler(workers, |scheduler| {
            let (mutex, rounds, done) = (Arc::new(Mutex::new(0)), Counter::new(), Flag::default());
            let guest = || {
                while !done.is_set() {
                    scheduler.enter(|| {
                        churn(&mutex);
                        let own =
                            in_task(|| (marline::task::current().unwrap().id(), format!("{:#}", scheduler.dump())));
                        let (id, dump) = own.unwrap();
                        assert!(dump.contains(&format!("task {id} on")), "{dump}");
                    });
                    rounds.bump();
                }
            };
            thread::scope(|threads| {
                let (guests, _stop) = ([threads.spawn(guest), threads.spawn(guest)], OnDrop::new(|| done.set()));
                let mut dumps = 0;
                while (dumps < 200 || rounds.get() < 20) && !guests.iter().any(|guest| guest.is_finished()) {
                    assert!(text(&scheduler).contains(" started, "));
                    dumps += 1;
                }
            });
            assert_eq!(*mutex.lock(), 8 * rounds.get());
        });
    }
}

#[cfg(feature = "backtrace")]
mod backtraces {
    use super::*;

    #[inline(never)]
    fn wait_in_a_named_function(gate: &Event) {
        gate.wait();
        std::hint::black_box(());
    }

    #[test]
    fn show_the_callers_of_a_wait_which_then_goes_on() {
        for workers in [0, 2] {
            with_pool(workers, |scheduler| {
                let (gate, woken) = (Event::manual(), Counter::new());
                marline::scope(|s| {
                    let _open = OnDrop::new(|| gate.signal());
                    for _ in 0..3 {
                        s.spawn(|| {
                            wait_in_a_named_function(&gate);
                            woken.bump();
                        });
                    }
                    until_parked(scheduler, 3);
                    until(|| scheduler.dump_with_backtraces().to_string().contains("wait_in_a_named_function"));
                    assert_eq!(woken.get(), 0);
                });
                assert_eq!(woken.get(), 3);
            });
        }
    }

    #[test]
    fn can_be_taken_amid_heavy_spawning_on_the_smallest_stacks() {
        let scheduler = Scheduler::builder().workers(2).stack_size(0).build().unwrap();
        let (mutex, rounds, done) = (Mutex::new(0), Counter::new(), Flag::default());
        let work = || {
            while !done.is_set() {
                churn(&mutex);
                rounds.bump();
            }
        };
        let test = || {
            marline::scope(|s| {
                s.spawn(work);
                let _stop = OnDrop::new(|| done.set());
                until(|| rounds.get() > 0);
                (0..10).for_each(|_| _ = in_task(|| scheduler.dump_with_backtraces().to_string()).unwrap());
            })
        };
        crate::common::watchdog(|| scheduler.enter(test));
        assert_eq!(*mutex.lock(), 8 * rounds.get());
    }
}
