//! How runs are repeated, confined and summed up.

use std::time::Duration;
use std::{panic, thread};

use marline_benches::process::confine_to_cores;
use tokio::runtime;

use crate::job::Mode;

/// The conditions under which some rows are measured.
#[derive(Clone, Copy)]
pub struct Setting {
    pub workload: &'static str,
    pub mode: Mode,
    pub workers: usize,
    pub repeats: usize,
    pub is_quick: bool,
}

impl Setting {
    /// Gives how many of a workload's frames, bursts or rounds to run. Their size stays the same in a quick run, so its
    /// figures mean the same and are only noisier.
    pub fn shorten(self, count: usize) -> usize {
        if self.is_quick { count.div_ceil(3) } else { count }
    }
}

/// Runs the contenders in turns, so that a slow spell of the machine falls on all of them. Gives each one's results.
pub fn in_turns<T, const N: usize>(repeats: usize, contenders: [&dyn Fn() -> T; N]) -> [Vec<T>; N] {
    let mut results = [(); N].map(|()| Vec::new());
    for repeat in 0..repeats {
        // Whoever goes first may find the cores cold, so that passes round too.
        for index in (0..N).map(|turn| (repeat + turn) % N) {
            results[index].push(contenders[index]());
        }
    }
    results
}

pub fn median<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut figures: Vec<f64> = runs.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    f64::midpoint(figures[(figures.len() - 1) / 2], figures[figures.len() / 2])
}

pub fn millis(time: &Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub fn cores() -> usize {
    thread::available_parallelism().expect("cannot count the cores").get()
}

/// Keeps `run` and the threads that it starts on `count` cores, so that extra threads do not bring extra cores.
pub fn on_cores<T: Send>(count: usize, run: impl FnOnce() -> T + Send) -> T {
    let confined = || {
        confine_to_cores(count);
        run()
    };
    thread::scope(|threads| threads.spawn(confined).join()).unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Configures tokio with its timer, as `#[tokio::main]` does.
pub fn tokio_builder(workers: usize) -> runtime::Builder {
    let mut builder = runtime::Builder::new_multi_thread();
    builder.worker_threads(workers).enable_time();
    builder
}
