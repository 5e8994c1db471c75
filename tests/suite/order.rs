//! Siblings start in order, a queued task starts beside a computation, and no more starts than can run.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use marline::sync::OnceLock;
use marline::task::{Place, Priority};
use marline::{channel, parallel};

use crate::common::with_pool;
use crate::support::*;

/// The order in which this many children of one scope start.
fn order_of_siblings(count: usize) -> Vec<usize> {
    let started = &Mutex::new(Vec::new());
    marline::scope(|s| (0..count).for_each(|index| _ = s.spawn(move || started.lock().unwrap().push(index))));
    started.lock().unwrap().clone()
}

#[test]
fn siblings_start_in_the_order_of_their_spawning() {
    with_pool(1, |_| {
        for count in [2, 16, 17, 200] {
            let order = marline::spawn(move || order_of_siblings(count)).join().unwrap();
            assert_eq!(order, Vec::from_iter(0..count));
        }
    });
}

/// A turn starts the oldest job of the deque, so there are more of the older ones than there can be turns.
#[test]
fn many_siblings_start_in_order_above_older_jobs() {
    with_pool(1, |_| {
        for count in [17, 40] {
            let parent = move || {
                marline::scope(|older| {
                    (0..2 * count).for_each(|_| _ = older.spawn(|| ()));
                    order_of_siblings(count)
                })
            };
            assert_eq!(marline::spawn(parent).join().unwrap(), Vec::from_iter(0..count));
        }
    });
}

/// Runs `compute` on the only worker. It has to go on until the function that it is given says that a task, which is
/// queued meanwhile, has started.
fn a_queued_task_starts_beside(compute: fn(&(dyn Fn() -> bool + Sync))) {
    for priority in [Priority::Normal, Priority::High] {
        with_pool(1, |_| {
            let (is_computing, has_started) = (Arc::new(Flag::default()), Arc::new(Flag::default()));
            let computation = marline::spawn({
                let (is_computing, has_started, start) = (is_computing.clone(), has_started.clone(), Instant::now());
                move || {
                    compute(&|| {
                        is_computing.set();
                        assert!(start.elapsed() < AMPLE, "the queued task was starved");
                        has_started.is_set()
                    });
                    assert!(has_started.is_set(), "the computation ended first");
                }
            });
            until(|| is_computing.is_set());
            let queued = with_priority(priority).spawn(move || has_started.set());
            computation.join().unwrap();
            queued.join().unwrap();
        });
    }
}

/// A millisecond of work, until the other task has started.
fn step(is_done: &(dyn Fn() -> bool + Sync)) {
    if !is_done() {
        spin_for(Duration::from_millis(1));
    }
}

#[test]
fn a_queued_task_starts_beside_a_long_loop() {
    a_queued_task_starts_beside(|is_done| parallel::for_each(0..20_000, |_| step(is_done)));
}

#[test]
fn a_queued_task_starts_beside_a_recursion_of_joins() {
    fn recurse(depth: u32, is_done: &(dyn Fn() -> bool + Sync)) {
        if depth > 0 && !is_done() {
            marline::join(|| recurse(depth - 1, is_done), || recurse(depth - 1, is_done));
        }
    }
    a_queued_task_starts_beside(|is_done| recurse(48, is_done));
}

#[test]
fn a_queued_task_starts_beside_a_receiver_with_a_backlog() {
    a_queued_task_starts_beside(|is_done| {
        let (sender, receiver) = channel::unbounded();
        (0..20_000).for_each(|_| sender.send(()).unwrap());
        drop(sender);
        while receiver.recv().is_ok() {
            step(is_done);
        }
    });
}

#[test]
fn a_queued_task_starts_beside_tasks_that_yield() {
    a_queued_task_starts_beside(|is_done| {
        let work = || {
            while !is_done() {
                step(is_done);
                marline::yield_now();
            }
        };
        marline::scope(|s| (0..2).for_each(|_| _ = s.spawn(work)));
    });
}

#[test]
fn memoised_queries_are_each_answered_once() {
    const LEVELS: usize = 8;
    const WIDTH: usize = 200;
    fn query(memo: &[OnceLock<u64>], (level, index): (usize, usize), answered: &Counter) -> u64 {
        *memo[level * WIDTH + index].get_or_init(|| {
            answered.bump();
            spin_for(Duration::from_micros(20));
            if level == 0 {
                return 1;
            }
            let input = |which: usize| query(memo, (level - 1, (index * 7 + which * 13) % WIDTH), answered);
            parallel::map(0..4, input).into_iter().sum()
        })
    }
    with_pool(2, |_| {
        let (memo, answered) = (Vec::from_iter((0..LEVELS * WIDTH).map(|_| OnceLock::new())), Counter::new());
        let results = in_task(|| parallel::map(0..WIDTH, |index| query(&memo, (LEVELS - 1, index), &answered)));
        assert_eq!(results.unwrap(), [4u64.pow(LEVELS as u32 - 1); WIDTH]);
        assert_eq!(answered.get(), LEVELS * WIDTH);
    });
}

/// The other worker is busy until the queued task has run, so only the end of the reservation can start that.
#[test]
fn a_worker_with_three_tasks_waiting_for_an_initialiser_starts_no_more_but_not_for_ever() {
    with_pool(2, |scheduler| {
        let (cell, has_begun, delay) = (&OnceLock::new(), Flag::default(), &std::sync::OnceLock::new());
        let initialise = || (has_begun.set(), hold_thread_until(|| delay.get().is_some())).1;
        marline::scope(|s| {
            at(Place::Worker(1)).spawn_scoped(s, || cell.get_or_init(initialise));
            until(|| has_begun.is_set());
            (0..2).for_each(|_| _ = at(Place::Worker(0)).spawn_scoped(s, || cell.get_or_init(|| ())));
            until_parked(scheduler, 2);
            at(Place::Worker(0)).spawn_scoped(s, move || {
                let queued_at = Instant::now();
                s.spawn(move || delay.set(queued_at.elapsed()));
                cell.get_or_init(|| ());
            });
        });
        assert!(delay.get() >= Some(&RESERVATION), "{delay:?}");
    });
}

#[test]
fn jobs_that_wait_for_their_own_children_do_not_all_start() {
    const JOBS: usize = 100;
    /// Beyond the first few, a worker starts one such job out of order in this time.
    const TURN: Duration = Duration::from_millis(800);
    for workers in [1, 2] {
        with_pool(workers, |_| {
            let (running, most, start) = (AtomicUsize::new(0), AtomicUsize::new(0), Instant::now());
            let job = || {
                most.fetch_max(running.fetch_add(1, Relaxed) + 1, Relaxed);
                marline::scope(|s| (0..8).for_each(|_| _ = s.spawn(|| spin_for(Duration::from_micros(100)))));
                running.fetch_sub(1, Relaxed);
            };
            in_task(|| marline::scope(|s| (0..JOBS).for_each(|_| _ = s.spawn(job)))).unwrap();
            let (most, turns) = (most.into_inner(), start.elapsed().div_duration_f64(TURN) as usize);
            assert!(most <= (6 + turns) * workers, "{most} at once in {:?}", start.elapsed());
        });
    }
}

/// The child ends while its owner is parked on the same thread, and an unrelated job is in that thread's deque.
#[test]
fn the_owner_of_a_finished_scope_goes_on_before_a_less_urgent_job_starts() {
    for workers in [0, 1] {
        with_pool(workers, |_| {
            let owner = || {
                let (has_gone_on, mut other) = (Arc::new(Flag::default()), None);
                let (seen, has_body_ended) = (has_gone_on.clone(), Flag::default());
                marline::scope(|s| {
                    s.spawn(|| {
                        until(|| has_body_ended.is_set());
                        other = Some(with_priority(Priority::Low).spawn(move || seen.is_set()));
                    });
                    marline::yield_now();
                    has_body_ended.set();
                });
                has_gone_on.set();
                other
            };
            let other = result_of(with_priority(Priority::High).spawn(owner));
            assert!(result_of(other.unwrap()));
        });
    }
}
