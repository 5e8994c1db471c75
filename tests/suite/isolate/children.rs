//! An isolated task holds a std lock and forks. Its children may wait, though every other worker is stuck on that lock.

use std::sync::{Arc, Mutex, Once};
use std::thread;

use marline::sync::{Barrier, Event};
use marline::task::{Builder, Place, isolate};
use marline::{Scheduler, join, parallel, scope, sleep};

use crate::common::{watchdog, with_pool};
use crate::support::*;

type Child<'a> = &'a (dyn Fn() + Sync);
type Fork = fn(Child);

/// Ways to run a child twice. Each holds its thread for a moment first, so that an idle worker could steal the other.
const FORKS: [(&str, Fork); 5] = [
    ("a scope", |child| {
        scope(|s| {
            (0..2).for_each(|_| _ = s.spawn(child));
            tempt_thieves();
        })
    }),
    ("a scope whose children are joined", |child| {
        scope(|s| {
            let children = [s.spawn(child), s.spawn(child)];
            tempt_thieves();
            children.into_iter().for_each(|child| child.join().unwrap());
        })
    }),
    ("a join", |child| _ = join(|| after_tempting_thieves(child), child)),
    ("a loop", |child| parallel::for_each(0..2, |_| after_tempting_thieves(child))),
    ("a join in a scope", |child| {
        scope(|s| {
            s.spawn(|| join(|| after_tempting_thieves(child), child));
            tempt_thieves();
        })
    }),
];

fn tempt_thieves() {
    thread::sleep(BRIEF / 10);
}

fn after_tempting_thieves(child: Child) {
    tempt_thieves();
    child();
}

#[derive(Clone, Copy, Debug)]
struct Trial {
    workers: usize,
    /// Whether the main task holds the lock, or a task on the first worker.
    main_holds_lock: bool,
    /// Whether the other workers get stuck before the fork, or once a child has started, perhaps on one of them.
    stuck_from_start: bool,
}

impl Trial {
    fn run(self, fork: fn(Child), wait: Child) {
        let (lock, stuck, finished) = (&Mutex::new(()), &Counter::new(), &Counter::new());
        let rivals_called = &Once::new();
        let other_workers = &(usize::from(!self.main_holds_lock)..self.workers);
        // Polling holds the thread as `lock` would, and gives up in the end where that would hang.
        let rival = move || {
            stuck.bump();
            hold_thread_until(|| lock.try_lock().is_ok());
        };
        scope(|s| {
            let call_rivals = move || {
                let call = |worker| _ = Builder::new().place(Place::Worker(worker)).spawn_scoped(s, rival);
                rivals_called.call_once(|| other_workers.clone().for_each(call));
                until(|| stuck.get() == other_workers.len());
            };
            let holder = move || {
                let _held = lock.lock().unwrap();
                if self.stuck_from_start {
                    call_rivals();
                }
                fork(&|| {
                    call_rivals();
                    wait();
                    finished.bump();
                });
            };
            if self.main_holds_lock {
                isolate(holder);
            } else {
                Builder::new().place(Place::Worker(0)).spawn_scoped(s, move || isolate(holder)).join().unwrap();
            }
        });
        assert_eq!(finished.get(), 2);
    }
}

fn assert_children_finish(wait: impl Fn() + Sync) {
    for workers in [1, 2, 4] {
        with_pool(workers, |_| {
            for (name, fork) in FORKS {
                for (main_holds_lock, stuck_from_start) in [(false, false), (false, true), (true, false), (true, true)]
                {
                    let trial = Trial { workers, main_holds_lock, stuck_from_start };
                    let _report = say_on_failure(format!("{name}: {trial:?}"));
                    trial.run(fork, &wait);
                }
            }
        });
    }
}

#[test]
fn children_may_sleep() {
    assert_children_finish(|| sleep(BRIEF / 20));
}

#[test]
fn children_may_make_blocking_calls() {
    assert_children_finish(|| marline::blocking(|| thread::sleep(BRIEF / 20)));
}

#[test]
fn children_may_wait_for_one_another() {
    let both = Barrier::new(2);
    assert_children_finish(|| assert!(both.wait_timeout(AMPLE).is_some(), "the other child never came"));
}

#[test]
fn children_may_wait_for_a_task_that_they_spawn() {
    assert_children_finish(|| marline::spawn(|| sleep(BRIEF / 20)).join().unwrap());
}

#[test]
fn children_stay_on_the_thread_with_no_workers_and_in_a_simulation() {
    for builder in [Scheduler::builder().workers(0), Scheduler::builder().simulate(1)] {
        let (scheduler, home, finished) = (builder.build().unwrap(), this_thread(), Counter::new());
        let child = || {
            sleep(BRIEF / 20);
            assert_eq!(this_thread(), home);
            finished.bump();
        };
        watchdog(|| scheduler.enter(|| FORKS.iter().for_each(|(_, fork)| isolate(|| fork(&child)))));
        assert_eq!(finished.get(), 2 * FORKS.len());
    }
}

#[test]
fn a_task_that_an_ended_isolate_left_on_a_spare_thread_can_spawn_for_another_isolate() {
    with_pool(1, |_| {
        let (sender, receiver) = marline::channel::bounded::<marline::JoinHandle<i32>>(1);
        let [is_isolated, has_started, may_spawn] = [(); 3].map(|()| Arc::new(Event::manual()));
        let wait_for_task = || {
            is_isolated.signal();
            receiver.recv().unwrap().join().unwrap()
        };
        scope(|s| {
            let other = at(Place::Worker(0)).spawn_scoped(s, || isolate(wait_for_task));
            is_isolated.wait();
            let (started, go) = (Arc::clone(&has_started), Arc::clone(&may_spawn));
            let task = isolate(|| {
                let task = marline::spawn(move || {
                    started.signal();
                    go.wait();
                    result_of(marline::spawn(|| 7))
                });
                has_started.wait();
                task
            });
            may_spawn.signal();
            sender.send(task).unwrap();
            assert_eq!(other.join().unwrap(), 7);
        });
    });
}

#[test]
fn a_task_on_the_main_thread_can_spawn_while_the_only_worker_waits_for_it_under_isolate() {
    with_pool(1, |_| {
        let wait_for_main = || result_of(at(Place::Main).spawn(|| result_of(marline::spawn(|| 7))));
        assert_eq!(result_of(at(Place::Worker(0)).spawn(move || isolate(wait_for_main))), 7);
    });
}

#[test]
fn a_spawned_task_starts_while_the_only_worker_keeps_running_children_under_isolate() {
    with_pool(1, |_| {
        let work_until_it_has_run = || {
            let task = marline::spawn(|| ());
            until(|| scope(|s| s.spawn(|| task.is_finished()).join().unwrap()));
        };
        result_of(at(Place::Worker(0)).spawn(move || isolate(work_until_it_has_run)));
    });
}
