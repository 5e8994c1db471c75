//! Shapes of real programs, with as much work for each worker at any count: `compare curve`.
//!
//! A shape's size is its number of items, each of which calls [`work`] once with its own number.

mod compute;
mod messages;
mod sharing;

use std::hint::black_box;
use std::ops::Range;

use tokio::runtime::Runtime;

use super::loops::{self, Marline, Rayon, in_marline, in_rayon, outside_marline, outside_rayon};
use crate::kernels::{SEED, churn, sum_below};
use crate::{Bench, Figure, Implementation, Pace, Sample, Sweep, Target, Workload, pools, tally};

/// A row of the table. Where both libraries keep every core busy they tie, so the target leaves room for noise.
macro_rules! shape {
    ($name:literal, $size:literal, $about:literal, $marline:expr, $peer:literal: $theirs:expr) => {
        Workload {
            name: concat!("curve-", $name),
            about: $about,
            size: |factor| $size as f64 * factor,
            answer: |n| sum_below(n + 1),
            figure: Figure::Total,
            sweep: Sweep::GrowingFrom(1),
            pace: Pace::Repeated,
            implementations: &[Implementation::rust("marline", $marline), Implementation::rust($peer, $theirs)],
            targets: &[Target::ratio(1.05, $peer)],
        }
    };
}

pub const SHAPES: &[Workload] = &[
    shape!("joins", 10_000, "An uneven tree of `join`s has {n} leaves of 1 µs a worker",
        |bench| drive(in_marline, bench, compute::joins::<pools::Marline>),
        "rayon": |bench| drive(in_rayon, bench, compute::joins::<pools::Rayon>)),
    shape!("scopes", 10_000, "Nested scopes of ten tasks have {n} leaves of 0.5 µs a worker",
        |bench| drive(in_marline, bench, |n, _| compute::marline_scopes(0..n)),
        "rayon": |bench| drive(in_rayon, bench, |n, _| compute::rayon_scopes(0..n))),
    shape!("spawns", 500, "One task spawns {n} tasks of 20 µs a worker",
        |bench| drive(in_marline, bench, |n, _| marline_tasks(n, job)),
        "rayon": |bench| drive(in_rayon, bench, compute::rayon_spawns)),
    shape!("loops", 6_400, "{n} items of 1 µs a worker, in one loop after another of 64 a worker",
        |bench| drive(in_marline, bench, compute::short_loops::<Marline>),
        "rayon": |bench| drive(in_rayon, bench, compute::short_loops::<Rayon>)),
    Workload {
        // marline's caller works too, so beside one worker it would have twice rayon's threads.
        sweep: Sweep::GrowingFrom(2),
        ..shape!("outside", 6_400, "A plain thread runs {n} items of 1 µs a worker, in loops of 64 a worker",
            |bench| drive(outside_marline, bench, compute::short_loops::<Marline>),
            "rayon": |bench| drive(outside_rayon, bench, compute::short_loops::<Rayon>))
    },
    shape!("serial", 768, "{n} items of 5 µs a worker, in loops of 64 a worker that each follow 500 µs of serial work",
        |bench| drive(in_marline, bench, compute::loops_after_serial_work::<Marline>),
        "rayon": |bench| drive(in_rayon, bench, compute::loops_after_serial_work::<Rayon>)),
    Workload {
        name: "curve-reduce",
        about: "`tiny-reduce` over {n} numbers a worker",
        size: |factor| 2e5 * factor,
        sweep: Sweep::GrowingFrom(1),
        ..loops::REDUCE
    },
    Workload {
        name: "curve-sort",
        about: "`sort-random` over {n} numbers a worker, whose work grows a little faster than their count",
        size: |factor| 1e5 * factor,
        sweep: Sweep::GrowingFrom(1),
        ..loops::SORT_RANDOM
    },
    shape!("stream", 200, "`stream` takes {n} items of 50 µs a worker in order; rayon's `par_bridge` keeps no order",
        |bench| drive(in_marline, bench, compute::marline_stream),
        "rayon": |bench| drive(in_rayon, bench, compute::rayon_bridge)),
    shape!("graph", 800, "A graph has {n} nodes of 10 µs a worker, in layers of four a worker; rayon's uses counters",
        compute::marline_graph, "rayon": compute::rayon_graph),
    shape!("pairs", 4_000, "Four pairs of tasks a worker make {n} round trips in all over `bounded(1)`, 1 µs a side",
        messages::marline_pairs, "tokio": messages::tokio_pairs),
    shape!("requests", 800, "Four clients a worker make {n} requests of 10 µs in all, with a timeout and two subtasks",
        messages::marline_requests, "tokio": messages::tokio_requests),
    Workload {
        // The load stays the same, since the question is what the spare workers cost.
        sweep: Sweep::Every,
        figure: Figure::Cpu,
        ..shape!("trickle", 256, "A plain thread sends {n} requests of 10 µs to 64 tasks, and sleeps 50 µs after each",
            messages::marline_trickle, "tokio": messages::tokio_trickle)
    },
    shape!("queue", 500, "A task a worker adds a job of 20 µs to a shared channel and takes one, {n} times",
        messages::marline_queue, "crossbeam": messages::crossbeam_queue),
    shape!("feed", 500, "A plain thread feeds {n} jobs of 20 µs a worker to a consumer a worker, through one channel",
        messages::marline_feed, "crossbeam": messages::crossbeam_feed),
    shape!("mutex", 500, "A task a worker takes a number from under one mutex every 20 µs, {n} times",
        sharing::marline_mutex, "parking_lot": sharing::parking_lot_mutex),
    shape!("rwlock", 500, "A task a worker reads under one `RwLock` every 20 µs, {n} times",
        sharing::marline_rwlock, "parking_lot": sharing::parking_lot_rwlock),
    shape!("barrier", 200, "A task a worker waits at one barrier every 50 µs, {n} times",
        sharing::marline_barrier, "std": sharing::std_barrier),
    shape!("permits", 500, "Four tasks a worker do {n} jobs of 20 µs in all, under a semaphore with a permit a worker",
        |it| sharing::marline_permits(it.workers, job, it), "tokio": |it| sharing::tokio_permits(it.workers, job, it)),
    shape!("turns", 20, "Four tasks a worker do {n} uneven jobs of 200 µs in all, with 3 permits for 4 workers",
        |it| sharing::marline_permits((3 * it.workers).div_ceil(4), sharing::uneven, it),
        "tokio": |it| sharing::tokio_permits((3 * it.workers).div_ceil(4), sharing::uneven, it)),
    Workload {
        targets: &[Target::Share { of: "marline", at_least: 0.75 }],
        ..shape!("tickets", 100, "{n} tasks of 100 µs a worker end in ticket order; `ideal` is threads that never wait",
            |bench| drive(in_marline, bench, sharing::marline_tickets), "ideal": sharing::ideal_tickets)
    },
];

/// Steps of [`churn`] in about a microsecond.
const MICROSECOND: u64 = 600;

fn compute_for(steps: u64) {
    black_box(churn(SEED, steps));
}

/// Does an item's work and signs for it, so that one which is lost or repeated changes the answer.
fn work(id: u64, steps: u64) {
    compute_for(steps);
    tally::add(id + 1);
}

fn job(id: u64) {
    work(id, 20 * MICROSECOND);
}

/// Spoils the answer unless a promise was kept. A panic could leave the other tasks waiting for this one.
fn require(kept: bool) {
    if !kept {
        tally::hit();
    }
}

/// One of `parts` nearly equal pieces of `0..n`.
fn piece(n: u64, part: u64, parts: u64) -> Range<u64> {
    n * part / parts..n * (part + 1) / parts
}

fn tallied(run: impl FnMut()) -> Sample {
    loops::timed(1, run, |()| tally::take())
}

type Timed<'a> = Box<dyn Fn(usize) -> Sample + Sync + 'a>;

/// Measures `run`, which takes the size and the worker count, in the pool that `enter` starts.
fn drive<'a>(enter: impl FnOnce(Bench, Timed<'a>), bench: Bench, run: impl Fn(u64, u64) + Sync + 'a) {
    let workers = bench.workers as u64;
    enter(bench, Box::new(move |n| tallied(|| run(n as u64, workers))));
}

fn marline_tasks(count: u64, task: impl Fn(u64) + Sync) {
    let task = &task;
    marline::scope(|s| (0..count).for_each(|index| drop(s.spawn(move || task(index)))));
}

/// Shares the items among `each` tasks a worker.
fn on_marline(bench: Bench, each: u64, task: impl Fn(Range<u64>) + Sync) {
    drive(in_marline, bench, |n, workers| {
        marline_tasks(each * workers, |part| task(piece(n, part, each * workers)));
    });
}

/// Shares the items among `each` tasks a worker, which a task spawns, as in marline.
fn on_tokio<F>(runtime: Runtime, bench: Bench, each: u64, task: impl Fn(Range<u64>) -> F + Copy + Send + 'static)
where
    F: Future<Output = ()> + Send + 'static,
{
    let (n, parts) = (bench.n, each * bench.workers as u64);
    bench.wall(|| {
        pools::in_tokio_task(&runtime, async move {
            let tasks: Vec<_> = (0..parts).map(|part| tokio::spawn(task(piece(n, part, parts)))).collect();
            for task in tasks {
                task.await.unwrap();
            }
            tally::take()
        })
    });
}

/// Shares the items among a thread a worker. They are rayon's, so that starting them is not timed.
fn on_threads(bench: Bench, thread: impl Fn(Range<u64>) + Sync) {
    drive(in_rayon, bench, |n, workers| {
        rayon::broadcast(|context| thread(piece(n, context.index() as u64, workers)));
    });
}

/// marline's counterpart of [`on_threads`].
fn on_a_task_each(bench: Bench, task: impl Fn(Range<u64>) + Sync) {
    on_marline(bench, 1, task);
}
