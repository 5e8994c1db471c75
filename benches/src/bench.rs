//! The seam between a workload and the front end that measures it.

use std::time::{Duration, Instant};

use crate::process;

/// The outcome of running a workload once.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// What the run computed, for the front end to check.
    pub answer: u64,
    /// Wall time, CPU time or median latency: the workload's [`Figure`](crate::Figure) says which.
    pub time: Duration,
    /// The 99th percentile of a latency, and zero for any other figure.
    pub tail: Duration,
}

impl Sample {
    pub(crate) fn new(answer: u64, time: Duration) -> Self {
        Self { answer, time, tail: Duration::ZERO }
    }
}

/// Runs a prepared workload once.
pub type Body<'a> = &'a mut dyn FnMut() -> Sample;

/// One measurement. An implementation sets up its pool, then hands over the part to be timed, which the front end
/// runs as often as it likes.
pub struct Bench<'a> {
    /// How many threads may run tasks.
    pub workers: usize,
    /// The workload's size, from [`Workload::n`](crate::Workload::n) and [`Sweep::growth`](crate::Sweep::growth).
    pub n: u64,
    pub front_end: &'a mut dyn FnMut(Body),
}

impl Bench<'_> {
    /// Measures the wall time of `run`, which returns the answer.
    pub(crate) fn wall(self, mut run: impl FnMut() -> u64) {
        self.custom(|| {
            let start = Instant::now();
            let answer = run();
            Sample::new(answer, start.elapsed())
        });
    }

    /// Measures the CPU time that the whole process uses during `run`.
    pub(crate) fn cpu(self, mut run: impl FnMut() -> u64) {
        self.custom(|| {
            let start = process::cpu_time();
            let answer = run();
            Sample::new(answer, process::cpu_time() - start)
        });
    }

    pub(crate) fn custom(self, mut run: impl FnMut() -> Sample) {
        (self.front_end)(&mut run);
    }
}
