//! What priorities promise once tasks are running: order, lending, reservation and ageing.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use marline::sync::Event;
use marline::task::Priority::{High, Low, Normal};
use marline::task::{self, Place};
use marline::{JoinHandle, Scheduler, block_on, blocking, scope, spawn, yield_now};

use crate::common::{each_pool, watchdog, with_pool, with_scheduler};
use crate::support::*;

/// No task makes a call at which it could step aside, and they are too few for any to be given a turn.
#[test]
fn a_worker_resumes_and_starts_in_priority_order() {
    with_scheduler(1, |scheduler| {
        let (go, (log, order)) = (Arc::new(Event::manual()), mpsc::channel());
        for (parked, priority) in [Low, Normal, High].into_iter().enumerate() {
            let (go, log) = (Arc::clone(&go), log.clone());
            with_priority(priority).spawn_on(&scheduler, move || (go.wait(), log.send((priority, "resumed"))));
            until_parked(&scheduler, parked + 1);
        }
        let busy = occupy(&scheduler, task::Builder::new());
        for priority in [Low, Normal, High] {
            let log = log.clone();
            with_priority(priority).spawn_on(&scheduler, move || log.send((priority, "started")));
        }
        go.signal();
        drop((busy, log));
        let expected = [High, Normal, Low].map(|it| [(it, "resumed"), (it, "started")]);
        assert_eq!(Vec::from_iter(order), expected.as_flattened());
    });
}

/// A yielder holds the worker while the `High` task is queued. Nothing has outranked the yielders, so none has aged.
#[test]
fn a_yield_gives_way_to_a_queued_high_task_before_any_other_yielder() {
    for priority in [Low, Normal] {
        with_pool(1, |_| {
            let (started, slices) = (Counter::new(), Counter::new());
            let [is_held, is_queued] = [(); 2].map(|()| Flag::default());
            let yielder = || {
                started.bump();
                while !task::is_cancelled() {
                    slices.bump();
                    if started.get() == 8 && !is_held.is_set() {
                        is_held.set();
                        hold_thread_until(|| is_queued.is_set());
                    }
                    yield_now();
                }
            };
            scope(|s| {
                (0..8).for_each(|_| _ = with_priority(priority).spawn_scoped(s, yielder));
                until(|| is_held.is_set());
                let (before, urgent) = (slices.get(), with_priority(High).spawn_scoped(s, || slices.get()));
                is_queued.set();
                assert_eq!(urgent.join().unwrap(), before, "at {priority:?}");
                s.cancel();
            });
        });
    }
}

#[test]
fn a_yield_gives_way_to_equals_and_betters_only() {
    let ran = || {
        with_pool(0, |_| {
            let [high, normal, low] = [High, Normal, Low].map(|it| with_priority(it).spawn(|| ()));
            (0..4).for_each(|_| yield_now());
            [high, normal, low].map(|task| task.is_finished())
        })
    };
    assert_eq!(ran(), [true, true, false]);
}

/// Has a `High` task `wait` for a task from `builder` that is queued among others on the only worker. Gives how many of
/// those ran first.
fn overtakers(builder: task::Builder, wait: fn(JoinHandle<()>)) -> usize {
    with_scheduler(1, |scheduler| {
        let (ran, busy) = (Arc::new(Counter::new()), occupy(&scheduler, task::Builder::new()));
        let fill = || {
            for place in [Place::Any, Place::Worker(0)].repeat(4) {
                let ran = Arc::clone(&ran);
                at(place).spawn_on(&scheduler, move || ran.bump());
            }
        };
        fill();
        let needed = builder.spawn_on(&scheduler, || ());
        fill();
        let joiner = with_priority(High).spawn_on(&scheduler, move || {
            wait(needed);
            ran.get()
        });
        drop(busy);
        joiner.join().unwrap()
    })
}

#[test]
fn a_join_or_an_await_lends_its_priority_to_a_queued_task() {
    let waits: [fn(JoinHandle<()>); 2] = [|task| task.join().unwrap(), |task| block_on(task).unwrap()];
    for wait in waits {
        for (priority, place) in [(Normal, Place::Any), (Low, Place::Any), (Low, Place::Worker(0))] {
            assert_eq!(overtakers(at(place).priority(priority), wait), 0, "{priority:?} at {place:?}");
        }
    }
}

#[test]
fn a_lent_priority_lasts_and_is_inherited() {
    with_pool(0, |_| {
        let borrower = with_priority(Low).spawn(|| {
            let bystander = with_priority(Normal).spawn(|| ());
            scope(|s| _ = s.spawn(yield_now));
            yield_now();
            bystander.is_finished()
        });
        assert!(!with_priority(High).spawn(|| borrower.join().unwrap()).join().unwrap());
    });
}

#[test]
fn a_task_that_is_lent_a_priority_runs_once_and_in_its_place() {
    each_pool(|scheduler| {
        let (runs, main) = (Counter::new(), this_thread());
        let joiner = || {
            for place in [Place::Any, Place::Here, Place::Main].repeat(20) {
                let child = || (runs.bump(), this_thread()).1;
                let ran_on = scope(|s| at(place).priority(Low).spawn_scoped(s, child).join().unwrap());
                assert!(place == Place::Any || ran_on == if place == Place::Here { this_thread() } else { main });
            }
        };
        scope(|s| _ = with_priority(High).spawn_scoped(s, joiner));
        scheduler.wait_for_all();
        assert_eq!(runs.get(), 60);
    });
}

type Job<'a> = &'a (dyn Fn() + Sync);
type Fork = fn(Job, Job);

/// Ways to hand the second job to another thread, run the first, and wait for the second.
const WAITS_FOR_OWN_WORK: [(&str, Fork); 3] = [
    ("a scope", |own, other| scope(|s| (s.spawn(other), own()).1)),
    ("a join handle", |own, other| scope(|s| (s.spawn(other), own()).0.join().unwrap())),
    ("a join", |own, other| _ = marline::join(own, other)),
];

#[test]
fn the_entries_that_lending_leaves_behind_do_not_delay_a_low_task() {
    with_scheduler(1, |scheduler| {
        scheduler.run(|| {
            // Were each of these to use up a turn, the last task would start after minutes.
            let lent: Vec<_> = (0..5000).map(|_| with_priority(Low).spawn(|| ())).collect();
            let (last, start) = (with_priority(Low).spawn(|| ()), Instant::now());
            lent.into_iter().for_each(|task| task.join().unwrap());
            while !last.is_finished() {
                assert!(start.elapsed() < AMPLE, "the task starves");
                yield_now();
            }
        });
    });
}

/// The other worker is busy until the queued task has run, so only the end of the reservation can start that.
#[test]
fn a_high_task_that_waits_for_its_child_keeps_its_worker_free_but_not_for_ever() {
    for (label, fork) in WAITS_FOR_OWN_WORK {
        for priority in [Normal, Low] {
            let _label = say_on_failure(format!("{label} beside {priority:?}"));
            with_scheduler(2, |scheduler| {
                let frame = at(Place::Worker(0)).priority(High).spawn_on(&scheduler, move || {
                    let (taken, queued) = (Flag::default(), std::sync::OnceLock::<JoinHandle<_>>::new());
                    let queue = || {
                        hold_thread_until(|| taken.is_set());
                        let queued_at = Instant::now();
                        _ = queued.set(with_priority(priority).spawn(move || queued_at.elapsed()));
                    };
                    fork(&queue, &|| {
                        taken.set();
                        hold_thread_until(|| queued.get().is_some_and(JoinHandle::is_finished));
                    });
                    queued.into_inner().unwrap().join().unwrap()
                });
                assert!(frame.join().unwrap() >= RESERVATION);
            });
        }
    }
}

#[test]
fn a_high_task_in_a_blocking_call_keeps_its_worker_free_and_a_high_one_starts_first() {
    with_scheduler(2, |scheduler| {
        let _busy = occupy(&scheduler, at(Place::Worker(1)));
        let frame = with_priority(High).spawn_on(&scheduler, || {
            let queued_at = Instant::now();
            let builders = [with_priority(Normal), with_priority(High), at(Place::Here).priority(Low)];
            let tasks = builders.map(|builder| builder.spawn(move || queued_at.elapsed()));
            blocking(|| hold_thread_until(|| tasks.iter().all(JoinHandle::is_finished)));
            tasks.map(|task| task.join().unwrap())
        });
        let [normal, high, placed] = frame.join().unwrap();
        assert!(normal >= RESERVATION && high <= normal.min(placed), "{normal:?}, {high:?} and {placed:?}");
    });
}

#[test]
fn a_high_task_does_not_start_what_it_spawned_last_as_its_partner() {
    with_scheduler(2, |scheduler| {
        let ((go, gone), (started, has_started)) = (mpsc::channel(), mpsc::channel());
        let frame = at(Place::Worker(0)).priority(High).spawn_on(&scheduler, move || {
            started.send(()).unwrap();
            gone.recv().unwrap();
            let queued_at = Instant::now();
            let task = with_priority(Normal).spawn(move || queued_at.elapsed());
            blocking(|| hold_thread_until(|| task.is_finished()));
            task.join().unwrap()
        });
        has_started.recv().unwrap();
        // The other worker goes idle in each sleep and finds only `Normal` queues in use, so both take quick paths.
        for _ in 0..2 {
            result_of(at(Place::Worker(1)).spawn_on(&scheduler, || marline::sleep(BRIEF / 10)));
        }
        let _busy = occupy(&scheduler, at(Place::Worker(1)));
        go.send(()).unwrap();
        assert!(frame.join().unwrap() >= RESERVATION);
    });
}

#[test]
fn high_tasks_that_wait_on_every_worker_leave_lower_work_running() {
    for workers in [1, 2, 4] {
        with_pool(workers, |_| {
            let done = Flag::default();
            let frames = || {
                while !done.is_set() {
                    // The sleep stands for computing.
                    blocking(|| std::thread::sleep(BRIEF / 10));
                }
            };
            scope(|s| {
                let _done = OnDrop::new(|| done.set());
                (0..workers).for_each(|index| _ = at(Place::Worker(index)).priority(High).spawn_scoped(s, frames));
                result_of(with_priority(Low).spawn(|| result_of(spawn(|| ()))));
            });
        });
    }
}

/// The `Low` task needs a turn to start, and another to resume.
fn poll_until_a_low_task_acts(poll: fn()) {
    let acted = Flag::default();
    let act = || {
        // The sleep is a wait under test.
        marline::sleep(BRIEF / 10);
        acted.set();
    };
    let frame = || {
        scope(|s| {
            with_priority(Low).spawn_scoped(s, act);
            let start = Instant::now();
            while !acted.is_set() {
                assert!(start.elapsed() < AMPLE, "the Low task has starved");
                poll();
            }
        });
    };
    scope(|s| _ = with_priority(High).spawn_scoped(s, frame));
}

#[test]
fn a_high_task_that_yields_until_a_low_one_acts_ends() {
    for workers in [0, 1] {
        with_pool(workers, |_| poll_until_a_low_task_acts(yield_now));
    }
    for seed in 0..4 {
        let simulation = Scheduler::builder().simulate(seed).build().unwrap();
        watchdog(move || simulation.enter(|| poll_until_a_low_task_acts(yield_now)));
    }
}

#[test]
fn a_high_task_that_forks_until_a_low_one_acts_ends() {
    with_pool(1, |_| poll_until_a_low_task_acts(|| scope(|s| _ = s.spawn(|| ()))));
    with_pool(1, |_| poll_until_a_low_task_acts(|| spawn(|| ()).join().unwrap()));
}

#[test]
fn high_tasks_that_keep_waking_each_other_starve_no_lower_priority() {
    with_pool(1, |_| {
        let (sender, receiver) = marline::channel::bounded(0);
        let listener = with_priority(High).spawn(move || receiver.iter().count());
        let talker = with_priority(High).spawn(move || while sender.send(()).is_ok() {});
        let _stop = OnDrop::new(|| talker.cancel());
        // The sleep is a wait under test.
        let lower = [Normal, Low].map(|it| with_priority(it).spawn(|| marline::sleep(BRIEF / 10)));
        lower.into_iter().for_each(result_of);
        assert!(!listener.is_finished());
    });
}

/// Runs `test` while a `High` task is parked on each worker.
fn beside_parked_high_tasks(workers: usize, test: impl Fn(&Scheduler)) {
    let waits: [fn(&Event); 2] = [Event::wait, |event| blocking(|| event.wait())];
    for wait in waits {
        with_pool(workers, |scheduler| {
            let done = Event::manual();
            scope(|s| {
                let _done = OnDrop::new(|| done.signal());
                for index in 0..workers {
                    at(Place::Worker(index)).priority(High).spawn_scoped(s, || wait(&done));
                }
                until_parked(scheduler, workers);
                test(scheduler);
            });
        });
    }
}

#[test]
fn a_low_task_is_not_left_to_an_isolated_worker_while_a_high_one_is_parked() {
    with_pool(2, |scheduler| {
        let done = Event::manual();
        scope(|s| {
            let _done = OnDrop::new(|| done.signal());
            at(Place::Worker(0)).priority(High).spawn_scoped(s, || done.wait());
            until_parked(scheduler, 1);
            result_of(at(Place::Worker(1)).spawn(|| task::isolate(|| result_of(with_priority(Low).spawn(|| ())))));
        });
    });
    beside_parked_high_tasks(2, |_| {
        result_of(spawn(|| task::isolate(|| result_of(with_priority(Low).spawn(|| ())))));
    });
}

#[test]
fn low_children_of_an_isolate_start_while_a_high_task_is_parked() {
    let meet = || {
        let barrier = marline::sync::Barrier::new(3);
        scope(|s| {
            (0..2).for_each(|_| _ = with_priority(Low).spawn_scoped(s, || barrier.wait()));
            barrier.wait();
        });
    };
    for workers in [1, 2] {
        beside_parked_high_tasks(workers, |_| {
            result_of(spawn(move || task::isolate(meet)));
            // Here the task that is parked is one of the team.
            let high_parent = move || scope(|s| with_priority(High).spawn_scoped(s, meet).is_finished());
            result_of(spawn(move || task::isolate(high_parent)));
        });
    }
}
