//! The work that keeps a core busy, and the proof that all of it was done.

use std::hint::black_box;
use std::iter::Sum;
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use marline_benches::kernels::{SEED, churn};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Computing,
    /// A sleeping thread stands for a busy core, so there can be more workers than the machine has cores.
    Simulation,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Mode::Computing => "computing",
            Mode::Simulation => "simulation",
        }
    }
}

/// A fixed amount of work, which holds its thread without the scheduler's knowledge.
#[derive(Clone, Copy)]
pub struct Job {
    steps: u64,
    sleep: Duration,
}

/// What some runs of a [`Job`] came to.
#[derive(Clone, Copy, Default)]
pub struct Receipt {
    pub jobs: usize,
    /// The wall time that they held their threads for.
    pub busy: Duration,
    checksum: u64,
}

impl Job {
    pub fn new(mode: Mode, length: Duration) -> Job {
        static STEPS_PER_SECOND: LazyLock<f64> = LazyLock::new(calibrate);
        match mode {
            Mode::Computing => Job { steps: (length.as_secs_f64() * *STEPS_PER_SECOND) as u64, sleep: Duration::ZERO },
            Mode::Simulation => Job { steps: 1, sleep: length },
        }
    }

    /// Does the work for the input with this number.
    pub fn run(self, id: usize) -> Receipt {
        let start = Instant::now();
        let checksum = self.transform(input(id));
        if !self.sleep.is_zero() {
            thread::sleep(self.sleep);
        }
        Receipt { jobs: 1, busy: start.elapsed(), checksum }
    }

    /// Does only the computing. It is linear over exclusive or, so a whole run can be checked for the price of one job.
    pub fn transform(self, value: u64) -> u64 {
        churn(value, self.steps)
    }

    /// Panics unless `receipt` is the sum of one run for each of `ids`.
    #[track_caller]
    pub fn check(self, ids: impl IntoIterator<Item = usize>, receipt: Receipt) {
        let (jobs, inputs) = ids.into_iter().fold((0, 0), |(jobs, inputs), id| (jobs + 1, inputs ^ input(id)));
        assert_eq!((receipt.jobs, receipt.checksum), (jobs, self.transform(inputs)), "the answer is wrong");
    }
}

impl Sum for Receipt {
    fn sum<I: Iterator<Item = Receipt>>(receipts: I) -> Receipt {
        receipts.fold(Receipt::default(), |a, b| Receipt {
            jobs: a.jobs + b.jobs,
            busy: a.busy + b.busy,
            checksum: a.checksum ^ b.checksum,
        })
    }
}

/// Scrambles a job's number, since consecutive numbers would cancel each other in a checksum.
pub fn input(id: usize) -> u64 {
    let spread = (id as u64 + 1).wrapping_mul(SEED);
    (spread ^ (spread >> 32)).wrapping_mul(SEED)
}

/// Finds this machine's steps per second. It takes the best of many short trials, as a disturbance only adds time.
fn calibrate() -> f64 {
    const STEPS: u64 = 200_000;
    let trial = |_| {
        let start = Instant::now();
        black_box(churn(SEED, STEPS));
        start.elapsed()
    };
    STEPS as f64 / (0..100).map(trial).min().expect("there were trials").as_secs_f64()
}
