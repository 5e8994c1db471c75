//! Long-lived tasks spread evenly over the workers, however they arrive.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::ThreadId;

use marline::sync::{Event, Mutex, Pool, Semaphore};
use marline::task::{Place, Priority};
use marline::{JoinHandle, Scheduler, sleep, spawn};

use crate::common::with_scheduler;
use crate::support::*;

const WORKERS: usize = 4;
const TASKS: usize = 24;

/// Tasks that wait until they are counted.
struct Crowd {
    started: Counter,
    dismissed: Event,
}

impl Crowd {
    fn new() -> Arc<Crowd> {
        Arc::new(Crowd { started: Counter::new(), dismissed: Event::manual() })
    }

    /// Each `KIND` gives a closure of another type.
    fn member<const KIND: usize>(self: &Arc<Self>) -> impl FnOnce() -> ThreadId + Send + use<KIND> {
        let crowd = Arc::clone(self);
        move || {
            crowd.started.bump();
            crowd.dismissed.wait();
            this_thread()
        }
    }

    /// Spawns a task, and gives the workers the time to fall asleep after it.
    fn arrive(&self, spawn: impl FnOnce() -> JoinHandle<ThreadId>) -> JoinHandle<ThreadId> {
        let before = self.started.get();
        let task = spawn();
        until(|| self.started.get() > before);
        sleep(BRIEF / 10);
        task
    }

    /// How many of `tasks` each worker has.
    fn census(&self, tasks: Vec<JoinHandle<ThreadId>>) -> Vec<usize> {
        until(|| self.started.get() >= tasks.len());
        self.dismissed.signal();
        let mut counts = HashMap::new();
        tasks.into_iter().for_each(|task| *counts.entry(task.join().unwrap()).or_insert(0) += 1);
        counts.into_values().collect()
    }
}

fn is_even(counts: &[usize]) -> bool {
    counts.len() == WORKERS && counts.iter().all(|count| count.abs_diff(TASKS / WORKERS) <= 2)
}

/// Runs `accept` on an entered thread, and then on a worker. Each census that it gives must be even.
#[track_caller]
fn assert_spreads<const N: usize>(accept: fn(&Arc<Crowd>) -> [Vec<usize>; N]) {
    let from_thread = |scheduler: Scheduler| scheduler.enter(|| accept(&Crowd::new()));
    let from_task = |scheduler: Scheduler| scheduler.run(|| accept(&Crowd::new()));
    for run in [&from_thread as &dyn Fn(Scheduler) -> _, &from_task] {
        within_tries(|| with_scheduler(WORKERS, run), |censuses| censuses.iter().all(|counts| is_even(counts)));
    }
}

#[test]
fn arrivals_one_at_a_time() {
    assert_spreads(|crowd| [crowd.census((0..TASKS).map(|_| crowd.arrive(|| spawn(crowd.member::<0>()))).collect())]);
}

#[test]
fn arrivals_in_a_batch() {
    assert_spreads(|crowd| [crowd.census((0..TASKS).map(|_| spawn(crowd.member::<0>())).collect())]);
}

#[test]
fn arrivals_among_short_tasks() {
    assert_spreads(|crowd| {
        let arrive = |index| {
            marline::scope(|s| (0..index % 5).for_each(|_| _ = s.spawn(|| ())));
            crowd.arrive(|| spawn(crowd.member::<0>()))
        };
        [crowd.census((0..TASKS).map(arrive).collect())]
    });
}

#[test]
fn arrivals_at_a_low_priority() {
    assert_spreads(|crowd| {
        let arrive = |_| crowd.arrive(|| with_priority(Priority::Low).spawn(crowd.member::<0>()));
        [crowd.census((0..TASKS).map(arrive).collect())]
    });
}

#[test]
fn two_kinds_that_arrive_in_turns_each_reach_every_worker() {
    assert_spreads(|crowd| {
        let pair = |_| (crowd.arrive(|| spawn(crowd.member::<0>())), crowd.arrive(|| spawn(crowd.member::<1>())));
        let (readers, writers) = (0..TASKS).map(pair).unzip();
        [crowd.census(readers), crowd.census(writers)]
    });
}

#[test]
fn a_worker_that_is_stuck_holds_up_no_arrival() {
    with_scheduler(2, |scheduler| {
        let (_stuck, crowd) = (occupy(&scheduler, at(Place::Worker(0))), Crowd::new());
        let tasks = (0..TASKS).map(|_| crowd.arrive(|| scheduler.spawn(crowd.member::<0>()))).collect();
        assert_eq!(crowd.census(tasks), [TASKS]);
    });
}

/// Queues tasks through `hold`, which runs its argument while it has the one permit. Gives how many of them are on the
/// same worker as the one before.
fn neighbours_on_one_worker(hold: impl Fn(&dyn Fn()) + Sync) -> usize {
    with_scheduler(WORKERS, |scheduler| {
        let order = Mutex::new(Vec::new());
        scheduler.enter(|| {
            marline::scope(|s| {
                hold(&|| {
                    (0..2 * TASKS).for_each(|_| _ = s.spawn(|| hold(&|| order.lock().push(this_thread()))));
                    until_parked(&scheduler, 2 * TASKS);
                });
            });
        });
        order.into_inner().windows(2).filter(|pair| pair[0] == pair[1]).count()
    })
}

#[test]
fn neighbours_in_the_queue_for_a_permit_or_a_loan_are_on_different_workers() {
    let (semaphore, pool) = (Semaphore::new(1), Pool::bounded(1, || ()));
    let with_permit = |f: &dyn Fn()| {
        let _permit = semaphore.acquire();
        f();
    };
    let with_loan = |f: &dyn Fn()| {
        let _loan = pool.borrow();
        f();
    };
    within_tries(|| neighbours_on_one_worker(with_permit), |&count| count <= TASKS / 2);
    within_tries(|| neighbours_on_one_worker(with_loan), |&count| count <= TASKS / 2);
}
