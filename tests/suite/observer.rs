//! What an observer is told, and that a careless one harms nothing.
//!
//! Each sleep is a wait under test, which parks and resumes its task.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;
use std::time::Duration;

use marline::diagnostics::{Observer, TaskEvent};
use marline::task::{self, TaskId};
use marline::{Scheduler, parallel};

use crate::common::watchdog;
use crate::support::*;

/// Passes each moment on as a letter: new, start, park, resume or finish.
struct Each<F>(F);

impl<F: Fn(char, &TaskEvent<'_>) + Send + Sync> Observer for Each<F> {
    fn on_spawn(&self, event: &TaskEvent<'_>) {
        self.0('n', event);
    }

    fn on_start(&self, event: &TaskEvent<'_>) {
        self.0('s', event);
    }

    fn on_park(&self, event: &TaskEvent<'_>) {
        self.0('p', event);
    }

    fn on_resume(&self, event: &TaskEvent<'_>) {
        self.0('r', event);
    }

    fn on_finish(&self, event: &TaskEvent<'_>) {
        self.0('f', event);
    }
}

/// How many tasks `program` spawns.
const TASKS: usize = 15;

/// Tasks that wait, fork, run children in place, panic and are cancelled.
fn program() {
    let total = marline::sync::Mutex::new(0);
    marline::scope(|s| {
        for _ in 0..4 {
            s.spawn(|| {
                parallel::for_each(0..3, |_| {
                    let mut total = total.lock();
                    marline::sleep(Duration::from_micros(50));
                    *total += 1;
                });
                marline::scope(|s| _ = s.spawn(marline::yield_now));
                task::isolate(|| marline::scope(|s| _ = s.spawn(|| ())));
            });
        }
        let waits_while_unwinding = || {
            let _waits = OnDrop::new(|| marline::sleep(BRIEF / 10));
            throw(7)
        };
        assert_eq!(s.spawn(waits_while_unwinding).join().unwrap_err().into_panic().downcast_ref(), Some(&7));
        s.spawn(forever).cancel();
    });
    assert_eq!((total.into_inner(), marline::spawn(|| 1).join().unwrap()), (12, 1));
}

fn observe(workers: usize, tell: impl Fn(char, &TaskEvent<'_>) + Send + Sync + 'static) {
    let scheduler = Scheduler::builder().workers(workers).observer(Arc::new(Each(tell))).build().unwrap();
    watchdog(move || scheduler.enter(program));
}

#[test]
fn each_task_has_a_whole_life_and_runs_never_overlap() {
    for workers in [0, 1, 4] {
        let log = Arc::new(Mutex::new(Vec::new()));
        let written = log.clone();
        observe(workers, move |moment, event| {
            let is_spare = std::thread::current().name() == Some("marline-spare");
            written.lock().unwrap().push((moment, event.task().id(), this_thread(), event.worker(), is_spare));
        });
        let (mut lives, mut running) = (HashMap::<TaskId, String>::new(), HashMap::<ThreadId, TaskId>::new());
        for &(moment, task, thread, worker, is_spare) in log.lock().unwrap().iter() {
            lives.entry(task).or_default().push(moment);
            assert_eq!(worker.is_some_and(|index| index < workers), thread != this_thread() && !is_spare);
            match moment {
                's' | 'r' => assert_eq!(running.insert(thread, task), None),
                'p' | 'f' => assert_eq!(running.remove(&thread), Some(task)),
                _ => {}
            }
        }
        assert!(lives.values().any(|life| life.contains("pr")));
        assert_eq!(lives.values().map(|life| life.replace("pr", "")).collect::<Vec<_>>(), ["nsf"; TASKS]);
    }
}

/// Runs the program under an observer that does `act` at every moment of the program's own tasks.
fn survives(act: impl Fn() + Clone + Send + Sync + 'static) {
    const OWN: &str = "the observer's";
    for workers in [0, 1, 4] {
        let (finished, act) = (Arc::new(Counter::new()), act.clone());
        let count = finished.clone();
        observe(workers, move |moment, event| {
            if event.task().name() != Some(OWN) {
                _ = (moment == 'f').then(|| count.bump());
                act();
            }
        });
        assert_eq!(finished.get(), TASKS);
    }
}

#[test]
fn an_observer_may_panic() {
    survives(|| throw("from the observer"));
    survives(|| throw(OnDrop::new(|| throw("from its payload"))));
}

#[test]
fn an_observer_may_lock_wait_and_dump() {
    let lock = Arc::new(marline::sync::Mutex::new(()));
    survives(move || {
        let _held = lock.lock();
        marline::sleep(Duration::from_micros(10));
        marline::yield_now();
        _ = task::timeout(Duration::from_micros(10), forever);
        _ = marline::blocking(|| marline::scheduler::current().dump().to_string());
        _ = marline::scheduler::current().dump();
    });
}

#[test]
fn an_observer_may_spawn_under_its_own_lock() {
    let lock = Arc::new(Mutex::new(()));
    survives(move || {
        let _held = lock.lock().unwrap();
        task::Builder::new().name("the observer's").spawn(|| ());
    });
    survives(|| marline::scope(|s| _ = task::Builder::new().name("the observer's").spawn_scoped(s, || ())));
}

#[test]
fn an_observer_may_open_a_scope_whose_children_wait_for_one_another_at_every_moment() {
    let children = Arc::new(Counter::new());
    let counted = children.clone();
    let observer = Each(move |_, event: &TaskEvent<'_>| {
        if event.task().name() == Some("watched") {
            let both = marline::sync::Barrier::new(2);
            marline::scope(|s| (0..2).for_each(|_| _ = s.spawn(|| (both.wait(), counted.bump()))));
        }
    });
    let scheduler = Scheduler::builder().workers(1).observer(Arc::new(observer)).build().unwrap();
    let watched = || task::Builder::new().name("watched").spawn(|| marline::sleep(BRIEF / 10)).join().unwrap();
    watchdog(|| scheduler.run(|| (watched(), task::isolate(watched))));
    // Each is spawned, starts, parks, resumes and finishes.
    watchdog(|| drop(scheduler));
    assert_eq!(children.get(), 2 * 5 * 2);
}

#[test]
fn the_task_locals_that_an_observer_makes_are_dropped() {
    static MADE: Counter = Counter::new();
    static DROPPED: Counter = Counter::new();
    marline::task_local!(
        static LOCAL: Box<dyn Send> = {
            MADE.bump();
            Box::new(DROPPED.bump_on_drop())
        };
    );
    survives(|| LOCAL.with(|_| ()));
    assert!(MADE.get() >= TASKS);
    assert_eq!(DROPPED.get(), MADE.get());
}
