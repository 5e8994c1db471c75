//! Long-lived tasks spread evenly over the workers, however they arrive.
//!
//! A task is left for the worker with the least load only for a while. So the tests of evenness let the workers go idle
//! before each arrival, and those with a busy worker assert that a task was left for it, and not that it got there.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use marline::Scheduler;
use marline::sync::{Event, Pool, Semaphore};
use marline::task::{Builder, Place, Priority};

use crate::common::{watchdog, with_scheduler};
use crate::support::*;

const WORKERS: usize = 4;
const TASKS: usize = 24;
/// For how long a task is left for a worker that is idle.
const LONG_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
struct Arrival {
    kind: usize,
    thread: ThreadId,
    /// From its spawn to its start.
    delay: Duration,
}

/// Tasks that note their arrival, and then wait.
struct Crowd {
    arrivals: Arc<Mutex<Vec<Arrival>>>,
    wait: Arc<dyn Fn() + Send + Sync>,
}

impl Crowd {
    fn new(wait: impl Fn() + Send + Sync + 'static) -> Crowd {
        Crowd { arrivals: Arc::default(), wait: Arc::new(wait) }
    }

    /// The tasks wait until the second result is dropped.
    fn gated() -> (Crowd, impl Drop) {
        let gate = Arc::new(Event::manual());
        let awaited = Arc::clone(&gate);
        (Crowd::new(move || awaited.wait()), OnDrop::new(move || gate.signal()))
    }

    /// Each `KIND` gives a closure of another type.
    fn member<const KIND: usize>(&self) -> impl FnOnce() + Send + use<KIND> {
        let (arrivals, wait, spawned_at) = (Arc::clone(&self.arrivals), Arc::clone(&self.wait), Instant::now());
        move || {
            arrivals.lock().unwrap().push(Arrival { kind: KIND, thread: this_thread(), delay: spawned_at.elapsed() });
            wait();
        }
    }

    fn arrivals(&self) -> Vec<Arrival> {
        self.arrivals.lock().unwrap().clone()
    }

    /// Spawns a member, and waits until every worker is idle again.
    fn arrive<const KIND: usize>(&self, resting: &Resting, builder: Builder) {
        resting.after(self.arrivals().len() + 1, |scheduler| builder.spawn_on(scheduler, self.member::<KIND>()));
    }

    /// The threads of one kind, in order, for as long as the system gave each woken worker a core in time.
    fn threads(&self, kind: usize) -> Vec<ThreadId> {
        let in_time = self.arrivals().into_iter().take_while(|it| it.delay < LONG_PATIENCE);
        in_time.filter(|it| it.kind == kind).map(|it| it.thread).collect()
    }

    /// No worker got another task of this kind before every worker had as many.
    #[track_caller]
    fn assert_even(&self, kind: usize) {
        let is_spread = |round: &[ThreadId]| HashSet::<&ThreadId>::from_iter(round).len() == round.len();
        assert!(self.threads(kind).chunks(WORKERS).all(is_spread), "{:#?}", self.arrivals());
    }
}

fn with_resting_pool(test: impl FnOnce(&Resting)) {
    watchdog(|| test(&Resting::new(Scheduler::builder().workers(WORKERS))));
}

#[test]
fn arrivals_one_at_a_time() {
    for priority in [Priority::Normal, Priority::Low] {
        with_resting_pool(|resting| {
            let (crowd, _dismiss) = Crowd::gated();
            (0..TASKS).for_each(|_| crowd.arrive::<0>(resting, with_priority(priority)));
            crowd.assert_even(0);
        });
    }
}

#[test]
fn arrivals_among_short_tasks() {
    with_resting_pool(|resting| {
        let (crowd, _dismiss) = Crowd::gated();
        for parked in 1..=TASKS {
            crowd.arrive::<0>(resting, Builder::new());
            (0..parked % 3).for_each(|_| resting.after(parked, |scheduler| scheduler.spawn(|| ()).join().unwrap()));
        }
        crowd.assert_even(0);
    });
}

#[test]
fn two_kinds_that_arrive_in_turns_each_reach_every_worker() {
    with_resting_pool(|resting| {
        let (crowd, _dismiss) = Crowd::gated();
        for _ in 0..TASKS {
            crowd.arrive::<0>(resting, Builder::new());
            crowd.arrive::<1>(resting, Builder::new());
        }
        (0..2).for_each(|kind| crowd.assert_even(kind));
    });
}

#[test]
fn workers_take_turns_in_the_queue_for_a_permit_or_a_loan() {
    fn assert_turns(crowd: Crowd, only_permit: impl Sized) {
        with_resting_pool(|resting| {
            let _release = only_permit;
            (0..TASKS).for_each(|_| crowd.arrive::<0>(resting, Builder::new()));
            crowd.assert_even(0);
            let threads = crowd.threads(0);
            let is_in_turn = |(one, later): (&ThreadId, &ThreadId)| one == later;
            assert!(threads.iter().zip(threads.iter().skip(WORKERS)).skip(WORKERS).all(is_in_turn), "{threads:?}");
        });
    }
    static PERMITS: Semaphore = Semaphore::new(1);
    assert_turns(Crowd::new(|| drop(PERMITS.acquire())), PERMITS.acquire());
    static POOL: LazyLock<Pool<()>> = LazyLock::new(|| Pool::bounded(1, || ()));
    assert_turns(Crowd::new(|| drop(POOL.borrow())), POOL.borrow());
}

#[test]
fn a_busy_worker_with_less_load_is_waited_for_but_holds_up_no_arrival() {
    for (is_from_task, count) in [(false, 1), (false, TASKS), (true, 1), (true, TASKS)] {
        with_scheduler(2, |scheduler| {
            let (_stuck, (crowd, _dismiss)) = (occupy(&scheduler, at(Place::Worker(0))), Crowd::gated());
            scheduler.spawn(crowd.member::<0>());
            until_parked(&scheduler, 1);
            let members = Vec::from_iter((0..count).map(|_| crowd.member::<0>()));
            let handle = scheduler.handle();
            let spawn_all = move || members.into_iter().for_each(|member| _ = handle.spawn(member));
            if is_from_task {
                _ = at(Place::Worker(1)).spawn_on(&scheduler, spawn_all)
            } else {
                spawn_all()
            }
            until_parked(&scheduler, 1 + count);
            let arrivals = crowd.arrivals();
            assert!(arrivals[1..].iter().all(|it| it.delay >= PATIENCE), "{arrivals:#?}");
        });
    }
}
