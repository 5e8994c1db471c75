//! No work is stranded, nothing that is ready starves, and tasks that wait are spread over the workers.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use marline::sync::{Event, WaitGroup};

use crate::common::{each_pool, with_pool, with_scheduler};
use crate::support::*;

#[test]
fn as_many_tasks_as_workers_all_start_though_none_gives_up_its_thread() {
    each_pool(|scheduler| {
        let workers = scheduler.workers();
        let round = || {
            let started = Counter::new();
            let meet = || {
                started.bump();
                hold_thread_until(|| started.get() == workers);
            };
            marline::scope(|s| (0..workers).for_each(|_| _ = s.spawn(meet)));
        };
        for _ in 0..200 / workers.max(4) {
            round();
            marline::scope(|s| _ = s.spawn(round));
        }
    });
}

#[test]
fn an_idle_worker_starts_a_child_while_its_parent_computes() {
    for workers in [2, 8, 64] {
        with_pool(workers, |_| {
            for round in 0..20 {
                // From workers that are still looking for work to workers that are sound asleep.
                thread::sleep(BRIEF * round / 50);
                let parent = marline::spawn(|| {
                    let child = marline::spawn(|| ());
                    hold_thread_until(|| child.is_finished());
                    let second_side = Flag::default();
                    marline::join(|| hold_thread_until(|| second_side.is_set()), || second_side.set());
                });
                parent.join().unwrap();
            }
        });
    }
}

/// Repeats `work` until `flag` is set.
#[track_caller]
fn repeat_until(flag: &Flag, mut work: impl FnMut()) {
    let start = Instant::now();
    while !flag.is_set() {
        assert!(start.elapsed() < AMPLE, "another task was starved");
        work();
    }
}

#[test]
fn a_yielding_task_lets_one_in_its_own_queue_run() {
    each_pool(|_| {
        let flag = Flag::default();
        let parent = || {
            marline::scope(|s| {
                s.spawn(|| flag.set());
                repeat_until(&flag, marline::yield_now);
            })
        };
        marline::scope(|s| _ = s.spawn(parent));
    });
}

#[test]
fn yielding_tasks_let_one_in_the_shared_queue_run() {
    each_pool(|scheduler| {
        let (flag, started, yielders) =
            (Arc::new(Flag::default()), Counter::new(), 2 * scheduler.workers().clamp(1, 8));
        thread::scope(|threads| {
            threads.spawn(|| {
                hold_thread_until(|| started.get() == yielders);
                let flag = Arc::clone(&flag);
                scheduler.spawn(move || flag.set());
            });
            let yielder = || {
                started.bump();
                repeat_until(&flag, marline::yield_now);
            };
            marline::scope(|s| (0..yielders).for_each(|_| _ = s.spawn(yielder)));
        });
    });
}

#[test]
fn a_yielding_task_lets_one_in_a_busy_workers_queue_run() {
    with_pool(2, |_| {
        let (flag, started) = (Flag::default(), Counter::new());
        let take_a_worker_each = || {
            started.bump();
            hold_thread_until(|| started.get() == 2);
        };
        marline::scope(|s| {
            s.spawn(|| {
                take_a_worker_each();
                repeat_until(&flag, marline::yield_now);
            });
            s.spawn(|| {
                take_a_worker_each();
                s.spawn(|| flag.set());
                hold_thread_until(|| flag.is_set());
            });
        });
    });
}

/// On one thread, starts a sleeper and then `hog`, which keeps that thread busy until the sleeper sets the flag.
fn a_sleep_ends_beside(hog: fn(Arc<Flag>)) {
    for workers in [0, 1] {
        with_pool(workers, |scheduler| {
            let sleeper = marline::spawn(move || {
                let (woke, start) = (Arc::new(Flag::default()), Instant::now());
                let theirs = Arc::clone(&woke);
                marline::spawn(move || hog(theirs));
                // The sleep is a wait under test.
                marline::sleep(BRIEF);
                woke.set();
                start.elapsed()
            });
            let slept = sleeper.join().unwrap();
            assert!(slept < AMPLE / 6, "slept for {slept:?}");
            scheduler.wait_for_all();
        });
    }
}

#[test]
fn a_short_sleep_ends_on_a_worker_whose_queue_never_empties() {
    fn respawn(woke: Arc<Flag>) {
        if !woke.is_set() {
            marline::spawn(|| respawn(woke));
        }
    }
    a_sleep_ends_beside(respawn);
}

#[test]
fn a_short_sleep_ends_beside_a_task_that_only_yields() {
    a_sleep_ends_beside(|woke| repeat_until(&woke, marline::yield_now));
}

#[test]
fn a_short_sleep_ends_beside_a_task_that_only_opens_scopes() {
    a_sleep_ends_beside(|woke| repeat_until(&woke, || marline::scope(|s| _ = s.spawn(|| ()))));
}

#[test]
fn a_short_sleep_ends_beside_a_task_that_only_joins() {
    a_sleep_ends_beside(|woke| repeat_until(&woke, || _ = marline::join(|| (), || ())));
}

/// Keeps two tasks waking each other until `flag` is set.
fn ping_pong(flag: Arc<Flag>) {
    let (ping, pong, over) = (Event::auto(), Event::auto(), Event::manual());
    marline::scope(|s| {
        s.spawn(|| {
            while Event::wait_any(&[&ping, &over]) == 0 {
                pong.signal();
            }
        });
        let _over = OnDrop::new(|| over.signal());
        repeat_until(&flag, || {
            ping.signal();
            pong.wait();
        });
    });
}

#[test]
fn a_short_sleep_ends_beside_a_ping_pong_pair() {
    a_sleep_ends_beside(ping_pong);
}

#[test]
fn a_ping_pong_pair_does_not_starve_a_task_that_has_not_started() {
    for workers in [0, 1] {
        with_pool(workers, |_| {
            let pair = marline::spawn(|| {
                let flag = Arc::new(Flag::default());
                let theirs = Arc::clone(&flag);
                marline::spawn(move || theirs.set());
                ping_pong(flag);
            });
            pair.join().unwrap();
        });
    }
}

#[test]
fn the_oldest_task_starts_under_an_endless_stream_of_newer_ones() {
    fn respawn(flag: Arc<Flag>, start: Instant) {
        if !flag.is_set() && start.elapsed() < AMPLE {
            marline::spawn(move || respawn(flag, start));
        }
    }
    for workers in [0, 1] {
        with_pool(workers, |_| {
            let parent = marline::spawn(|| {
                let (flag, start) = (Arc::new(Flag::default()), Instant::now());
                let theirs = Arc::clone(&flag);
                let oldest = marline::spawn(move || {
                    theirs.set();
                    start.elapsed()
                });
                respawn(flag, start);
                oldest
            });
            assert!(parent.join().unwrap().join().unwrap() < AMPLE);
        });
    }
}

/// How many of `tasks` gated tasks, all spawned by one task, belong to the worker that has the most.
///
/// A worker that the system holds up looks busy, and rightly loses its share once a task has been left for it for
/// [`PATIENCE`]. So this counts the tasks that started before any had been left for so long.
fn busiest_share(tasks: usize) -> usize {
    let (arrived, gate) = (&WaitGroup::new(tasks), &Event::manual());
    let starts: Vec<_> = marline::scope(|s| {
        let spawn = |_| {
            let due = Instant::now() + PATIENCE;
            s.spawn(move || {
                let started = Instant::now();
                arrived.done();
                gate.wait();
                (this_thread(), started, due)
            })
        };
        let gated: Vec<_> = (0..tasks).map(spawn).collect();
        arrived.wait();
        gate.signal();
        gated.into_iter().map(|task| task.join().unwrap()).collect()
    });
    let first_missed = starts.iter().filter(|(_, started, due)| started >= due).map(|&(_, _, due)| due).min();
    let mut residents = HashMap::new();
    for (thread, _, _) in starts.iter().filter(|(_, started, _)| first_missed.is_none_or(|due| *started < due)) {
        *residents.entry(thread).or_insert(0) += 1;
    }
    residents.into_values().max().unwrap_or(0)
}

#[test]
fn gated_tasks_are_spread_over_the_workers() {
    const TASKS: usize = 64;
    // Loads within a sixteenth count as equal, and the spawner may keep two partners.
    const SLACK: usize = 5;
    for workers in [2, 4, 16] {
        // Each round has a new pool, since a worker that was late in the last would not be waited for.
        for _ in 0..25 {
            let share = with_scheduler(workers, |scheduler| scheduler.spawn(|| busiest_share(TASKS)).join().unwrap());
            assert!(share <= TASKS / workers + SLACK, "of {TASKS} tasks the busiest worker had {share}");
        }
    }
}
