//! One seed: two schedulers, the programs that run on them, and the accounts afterwards.

use std::sync::Arc;
use std::time::Duration;

use marline::Scheduler;
use marline::scheduler::Handle;

use crate::common::Rng;
use crate::program::Program;
use crate::world::{Stage, World};
use crate::{failure, process, settings};

const WORKERS: [usize; 7] = [0, 1, 2, 3, 4, 8, 16];
const PROGRAMS_IN_A_WORLD: usize = 4;
const DEPTH: u32 = 4;
pub const THREAD_NAME: &str = "round";

pub struct Rounds {
    pub seed: u64,
    pub tasks: u64,
    step: u64,
    /// It serves some rounds from first to last, to show memory that only a scheduler's drop would free.
    veteran: Scheduler,
    /// Every round that is not simulated has this one too, for its tasks to cross over to.
    second: Scheduler,
}

impl Rounds {
    pub fn new(seed: u64, step: u64) -> Rounds {
        let build = |workers| Scheduler::builder().workers(workers).build().unwrap();
        Rounds { seed, tasks: 0, step, veteran: build(4), second: build(2) }
    }

    pub fn run_next(&mut self) {
        let (seed, second) = (self.seed, Some(self.second.handle()));
        let builder = || Scheduler::builder().thread_name(THREAD_NAME).max_blocking_threads(3);
        self.tasks += match seed as usize % 10 {
            kind @ 0..7 => on_new_scheduler(
                seed,
                builder().workers(WORKERS[kind]).background_workers(background_workers(seed)),
                second,
            ),
            7 => on_new_scheduler(seed, builder().simulate(seed), None),
            _ => run(seed, &self.veteran, second),
        };
        self.seed = seed.wrapping_add(self.step);
    }
}

fn isolates(seed: u64) -> bool {
    Rng::new(seed).below(3) > 0
}

fn background_workers(seed: u64) -> usize {
    if settings::includes("background") { seed as usize / 10 % 3 } else { 0 }
}

fn on_new_scheduler(seed: u64, builder: marline::scheduler::Builder, second: Option<Handle>) -> u64 {
    let scheduler = builder.build().unwrap();
    let (tasks, handle) = (run(seed, &scheduler, second), scheduler.handle());
    drop(scheduler);
    let left = handle.metrics();
    assert_eq!((left.live, left.parked, left.stacks), (0, 0, 0), "something outlived the scheduler");
    process::expect_threads(THREAD_NAME, 0);
    tasks
}

/// Returns how many tasks were spawned.
fn run(seed: u64, scheduler: &Handle, second: Option<Handle>) -> u64 {
    let mut rng = Rng::new(!seed);
    let stage = Stage { first: scheduler.clone(), second, isolates: isolates(seed) };
    failure::begin_round(seed, stage.clone());
    let before = spawned(&stage);
    // A few programs let workers fall asleep, which is when a wake gets lost. Many keep the queues full.
    let (count, cancels_all) = ([1, 4, 16][rng.below(3)], rng.below(4) == 0);
    let worlds: Vec<_> = (0..count).map(|_| World::new(stage.clone(), !cancels_all && rng.below(2) == 0)).collect();
    let mut start_programs = || {
        for world in worlds.iter().flat_map(|world| [world; PROGRAMS_IN_A_WORLD]) {
            scheduler.spawn(Program::new(world, rng.next_u64(), DEPTH).into_task());
        }
    };
    start_programs();
    scheduler.enter(|| {
        if cancels_all {
            marline::sleep(Duration::from_micros(seed % 2000));
            scheduler.cancel_all();
        }
        start_programs();
        drain(&stage);
    });
    assert!(stage.schedulers().all(|scheduler| scheduler.metrics().live == 0), "a task outlived wait_for_all");
    for world in worlds {
        Arc::into_inner(world).expect("a closure, result or local was never dropped").audit();
    }
    spawned(&stage) - before
}

fn spawned(stage: &Stage) -> u64 {
    stage.schedulers().map(|scheduler| scheduler.metrics().spawned).sum()
}

/// Each scheduler's tasks may spawn on the other, so both are empty only after a pass in which nothing was spawned.
fn drain(stage: &Stage) {
    loop {
        let before = spawned(stage);
        stage.schedulers().for_each(Handle::wait_for_all);
        if spawned(stage) == before {
            return;
        }
    }
}
