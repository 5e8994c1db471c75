//! Fibonacci with a `join` per call and no cut-off: nothing but the cost of forking.

use std::hint::black_box;
use std::num::NonZero;

use crate::pools::{self, Fork, Marline, Rayon, in_task};
use crate::{Bench, Figure, Implementation, Pace, Sweep, Target, Workload};

const GOLDEN_RATIO: f64 = 1.618;

pub const FORK_JOIN: Workload = Workload {
    name: "fork-join",
    about: "fib({n}) with a `join` per call and no cut-off",
    size: |factor| (30.0 + factor.log(GOLDEN_RATIO)).max(2.0),
    answer: iterative,
    figure: Figure::Per("join", |n| iterative(n + 1) - 1),
    sweep: Sweep::Every,
    pace: Pace::Repeated,
    implementations: &[
        Implementation::rust("marline", marline),
        Implementation::rust("rayon", rayon),
        Implementation::rust("chili", chili),
        Implementation::TBB,
    ],
    targets: &[Target::ratio(0.8, "rayon"), Target::ratio(1.25, "chili")],
};

fn iterative(n: u64) -> u64 {
    (0..n).fold((0, 1), |(a, b), _| (b, a + b)).0
}

fn fib<F: Fork>(n: u64) -> u64 {
    if n < 2 {
        return n;
    }
    let (a, b) = F::join(move || fib::<F>(n - 1), move || fib::<F>(n - 2));
    a + b
}

fn marline(bench: Bench) {
    let (n, scheduler) = (bench.n, pools::marline(bench.workers));
    bench.wall(|| in_task(&scheduler, move || fib::<Marline>(black_box(n))));
}

fn rayon(bench: Bench) {
    let (n, pool) = (bench.n, pools::rayon(bench.workers));
    bench.wall(|| pool.install(|| fib::<Rayon>(black_box(n))));
}

fn chili(bench: Bench) {
    fn fib(scope: &mut chili::Scope, n: u64) -> u64 {
        if n < 2 {
            return n;
        }
        let (a, b) = scope.join(move |s| fib(s, n - 1), move |s| fib(s, n - 2));
        a + b
    }

    // chili counts the calling thread among its workers.
    let config = chili::Config { thread_count: NonZero::new(bench.workers), ..Default::default() };
    let (n, pool) = (bench.n, chili::ThreadPool::with_config(config));
    bench.wall(|| fib(&mut pool.scope(), black_box(n)));
}
