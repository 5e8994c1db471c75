//! Rounds for as long as asked, beside the work of a service, with an eye on memory.

use std::thread;
use std::time::{Duration, Instant};

use crate::failure::{self, say};
use crate::heap::{self, Blocks};
use crate::process::{self, resident_kib};
use crate::round::Rounds;
use crate::service::{AWAITINGS, Awaiting, Service};
use crate::support::{AMPLE, KIB};

const PERIODS: usize = 40;
/// This many rounds include every kind of scheduler.
const ROUNDS_IN_A_CYCLE: usize = 10;
const SMALL_BURST: usize = 500;
const LARGE_BURST: usize = 10_000;
/// By how much the floor of resident memory may rise from the second quarter to the last. In a soak of 100 million
/// tasks, a byte lost for every ten comes to more.
const RESIDENT_SLACK_KIB: usize = 4096;
/// The same for the heap's small blocks, which is where a lost task, waiter or timer would be.
const SMALL_SLACK_KIB: usize = 128;
/// The same for its large blocks. Each queue of a worker doubles in the first round that fills it, and may halve again.
const LARGE_SLACK_KIB: usize = 512;
/// The same for the blocks that each thread keeps some of, which fill up and empty by chance.
const CACHED_SLACK_KIB: usize = 1024;

/// A soak ends when it reaches either limit.
pub struct Goal {
    pub duration: Option<Duration>,
    pub tasks: Option<u64>,
}

impl Goal {
    /// From 0 at the start to 1 at the goal.
    fn progress(&self, elapsed: Duration, tasks: u64) -> f64 {
        let by_time = self.duration.map_or(0.0, |goal| elapsed.as_secs_f64() / goal.as_secs_f64());
        let by_tasks = self.tasks.map_or(0.0, |goal| tasks as f64 / goal as f64);
        by_time.max(by_tasks)
    }
}

/// The least readings of one period, in KiB. Bursts and caches come and go, but a leak raises the floor too.
struct Floor {
    small: usize,
    large: usize,
    cached: usize,
    resident: usize,
}

pub fn run(rounds: &mut Rounds, goal: &Goal) {
    process::keep_arenas_trimmed();
    let (service, start) = (Service::start(), Instant::now());
    let tasks = |rounds: &Rounds| rounds.tasks + service.tasks();
    let mut floors = Vec::with_capacity(PERIODS);
    let mut awaitings = AWAITINGS.into_iter().cycle();
    for period in 1..=PERIODS {
        let mut floor = Floor { small: usize::MAX, large: usize::MAX, cached: usize::MAX, resident: usize::MAX };
        loop {
            (0..ROUNDS_IN_A_CYCLE).for_each(|_| rounds.run_next());
            service.serve();
            service.burst(SMALL_BURST, awaitings.next().unwrap(), || ());
            floor.small = floor.small.min(heap::live_bytes(Blocks::Small) / KIB);
            floor.large = floor.large.min(heap::live_bytes(Blocks::Large) / KIB);
            floor.cached = floor.cached.min(heap::live_bytes(Blocks::Cached) / KIB);
            floor.resident = floor.resident.min(resident_kib());
            if goal.progress(start.elapsed(), tasks(rounds)) >= period as f64 / PERIODS as f64 {
                break;
            }
        }
        let (seconds, tasks, seed) = (start.elapsed().as_secs(), tasks(rounds), rounds.seed);
        let Floor { small, large, cached, resident } = floor;
        let heap = format!("{small:5} small {large:5} large {cached:5} cached");
        say(format_args!("{seconds:5} s {tasks:12} tasks, KiB: {heap} {resident:7} resident, next seed {seed}"));
        floors.push(floor);
        // Each way of waiting has one large burst in each quarter.
        if let Some(&awaiting) = AWAITINGS.get((period - 1) % (PERIODS / 4)) {
            expect_memory_back(&service, awaiting);
        }
    }
    expect_flat("the small blocks", floors.iter().map(|floor| floor.small), SMALL_SLACK_KIB);
    expect_flat("the large blocks", floors.iter().map(|floor| floor.large), LARGE_SLACK_KIB);
    expect_flat("the cached blocks", floors.iter().map(|floor| floor.cached), CACHED_SLACK_KIB);
    expect_flat("resident memory", floors.iter().map(|floor| floor.resident), RESIDENT_SLACK_KIB);
    let rate = tasks(rounds) as f64 / start.elapsed().as_secs_f64();
    say(format_args!("soak passed: {} tasks, {rate:.0} a second", tasks(rounds)));
}

/// After a large burst, and with no further work to prompt it, the scheduler gives back most of what the burst took.
fn expect_memory_back(service: &Service, awaiting: Awaiting) {
    let (before, mut peak) = (resident_kib(), 0);
    service.burst(LARGE_BURST, awaiting, || peak = resident_kib());
    let (most, start) = (before + RESIDENT_SLACK_KIB + peak.saturating_sub(before) / 4, Instant::now());
    loop {
        failure::note_progress();
        let now = resident_kib();
        if now <= most {
            return;
        }
        assert!(start.elapsed() < AMPLE, "after a burst and {awaiting:?}, {now} KiB stayed: {before} rose to {peak}");
        thread::sleep(Duration::from_millis(50));
    }
}

/// Compares the last quarter with the second. The first is left for the caches to fill.
fn expect_flat(what: &str, floors: impl Iterator<Item = usize>, slack: usize) {
    let floors: Vec<_> = floors.collect();
    let quarters: Vec<_> = floors.chunks(PERIODS / 4).filter_map(|quarter| quarter.iter().min()).collect();
    let (early, late) = (*quarters[1], *quarters[3]);
    assert!(late <= early + slack, "{what} grew from {early} KiB to {late} KiB");
    say(format_args!("{what} went from {early} KiB to {late} KiB"));
}
