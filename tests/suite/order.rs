//! Siblings start in order, a queued task starts beside a computation, and no more starts than can run.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use marline::sync::OnceLock;
use marline::task::Priority;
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

/// A turn may start the oldest job of the deque, which is then the last sibling.
#[test]
fn many_siblings_start_in_order_above_older_jobs() {
    with_pool(1, |_| {
        for count in [17, 40] {
            let parent = move || {
                marline::scope(|older| {
                    (0..8).for_each(|_| _ = older.spawn(|| ()));
                    order_of_siblings(count)
                })
            };
            within_tries(|| marline::spawn(parent).join().unwrap(), |order| order.iter().copied().eq(0..count));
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
fn memoised_queries_hold_few_stacks() {
    const LEVELS: usize = 8;
    const WIDTH: usize = 200;
    fn query(memo: &[OnceLock<u64>], (level, index): (usize, usize), note: &(dyn Fn() + Sync)) -> u64 {
        *memo[level * WIDTH + index].get_or_init(|| {
            note();
            spin_for(Duration::from_micros(20));
            if level == 0 {
                return 1;
            }
            let input = |which: usize| query(memo, (level - 1, (index * 7 + which * 13) % WIDTH), note);
            parallel::map(0..4, input).into_iter().sum()
        })
    }
    with_pool(2, |scheduler| {
        let most_stacks = || {
            let (memo, most) = (Vec::from_iter((0..LEVELS * WIDTH).map(|_| OnceLock::new())), AtomicUsize::new(0));
            let note = || _ = most.fetch_max(scheduler.metrics().stacks, Relaxed);
            let results = in_task(|| parallel::map(0..WIDTH, |index| query(&memo, (LEVELS - 1, index), &note)));
            assert_eq!(results.unwrap(), [4u64.pow(LEVELS as u32 - 1); WIDTH]);
            most.into_inner()
        };
        within_tries(most_stacks, |&most| most <= 64);
    });
}

#[test]
fn jobs_that_wait_for_their_own_children_do_not_all_start() {
    const JOBS: usize = 100;
    for workers in [1, 2] {
        with_pool(workers, |_| {
            let most_at_once = || {
                let (running, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
                let job = || {
                    most.fetch_max(running.fetch_add(1, Relaxed) + 1, Relaxed);
                    marline::scope(|s| (0..8).for_each(|_| _ = s.spawn(|| spin_for(Duration::from_micros(100)))));
                    running.fetch_sub(1, Relaxed);
                };
                in_task(|| marline::scope(|s| (0..JOBS).for_each(|_| _ = s.spawn(job)))).unwrap();
                most.into_inner()
            };
            within_tries(most_at_once, |&most| most <= 6 * workers);
        });
    }
}
