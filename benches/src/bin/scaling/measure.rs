//! How a case is measured, and the tools that cases share.
//!
//! | Could raise a false flag | Kept out by |
//! |---|---|
//! | Other programs | counting processor time, and taking the best of several rounds |
//! | Idle workers that spin | one worker, which also makes the order of events the same in every run |
//! | A cache that holds N and not 10N | sizes that overflow the inner caches at N, and evicting those first |
//! | A pool that holds N stacks and not 10N | a new scheduler for each sample |

use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::panic;
use std::process::ExitStatus;
use std::sync::LazyLock;
use std::time::Duration;

use marline::Scheduler;
use marline_benches::process::cpu_time;

pub const GROWTH: usize = 10;
const WORST_RATIO: f64 = 2.0;

/// A case that seems to grow gets the larger number of rounds, since noise only ever adds time.
const FEWEST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 9;
/// No new round begins after this much processor time.
const BUDGET: Duration = Duration::from_secs(4);
/// A case that is still running after this long is ended.
const LIMIT_SECONDS: u32 = 60;

/// A time limit that is never reached.
pub const HOUR: Duration = Duration::from_secs(3600);

pub struct Case {
    pub name: String,
    /// N.
    pub size: usize,
    /// Sets the case up at a size, and gives the cost of that many operations.
    sample: Box<dyn Fn(usize) -> Duration>,
}

/// Nanoseconds for each operation, at N and at 10N.
pub struct Costs {
    pub small: f64,
    pub large: f64,
}

impl Costs {
    pub fn ratio(&self) -> f64 {
        self.large / self.small
    }

    pub fn is_linear(&self) -> bool {
        self.ratio() <= WORST_RATIO
    }
}

impl Case {
    pub fn new(name: impl Into<String>, size: usize, sample: impl Fn(usize) -> Duration + 'static) -> Case {
        Case { name: name.into(), size, sample: Box::new(sample) }
    }

    /// A case that runs as a task on a scheduler's only worker.
    pub fn in_task(
        name: impl Into<String>,
        size: usize,
        sample: impl Fn(usize) -> Duration + Copy + Send + 'static,
    ) -> Case {
        Case::new(name, size, move |n| one_worker().spawn(move || sample(n)).join().expect("the case does not fail"))
    }

    pub fn measure(&self) -> Costs {
        // SAFETY: the call has no preconditions. Its signal ends the process.
        unsafe { libc::alarm(LIMIT_SECONDS) };
        let cost_each = |n: usize| (self.sample)(n).as_nanos() as f64 / n as f64;
        // The first sample pays for all that the process sets up once.
        cost_each(self.size);
        let mut best = Costs { small: f64::INFINITY, large: f64::INFINITY };
        for round in 1..=MOST_ROUNDS {
            best.small = best.small.min(cost_each(self.size));
            best.large = best.large.min(cost_each(self.size * GROWTH));
            if (round >= FEWEST_ROUNDS && best.is_linear()) || cpu_time() > BUDGET {
                break;
            }
        }
        best
    }
}

pub fn describe_failure(status: ExitStatus) -> String {
    match status.signal() {
        Some(libc::SIGALRM) => format!("not done after {LIMIT_SECONDS} s"),
        _ => format!("failed with {status}"),
    }
}

pub fn one_worker() -> Scheduler {
    Scheduler::builder().workers(1).build().expect("the scheduler starts")
}

/// Counts the processor time of all threads.
#[derive(Clone, Copy)]
pub struct Stopwatch(Duration);

impl Stopwatch {
    pub fn start() -> Stopwatch {
        evict_caches();
        Stopwatch(cpu_time())
    }

    pub fn elapsed(self) -> Duration {
        cpu_time() - self.0
    }
}

pub fn time<R>(f: impl FnOnce() -> R) -> Duration {
    let stopwatch = Stopwatch::start();
    black_box(f());
    stopwatch.elapsed()
}

fn evict_caches() {
    const CACHE_LINE: usize = 64;
    static FILLER: LazyLock<Vec<u8>> = LazyLock::new(|| vec![1; 16 << 20]);
    black_box(FILLER.iter().step_by(CACHE_LINE).fold(0, |sum, byte| sum ^ byte));
}

/// The order in which a case visits its waiters or handles. A list that is searched from one end is fast in one only.
#[derive(Clone, Copy)]
pub enum Order {
    Forward,
    Reversed,
    Shuffled,
}

impl Order {
    pub const ALL: [(&str, Order); 3] =
        [("in order", Order::Forward), ("reversed", Order::Reversed), ("shuffled", Order::Shuffled)];

    pub fn arrange<T>(self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        match self {
            Order::Forward => {}
            Order::Reversed => items.reverse(),
            Order::Shuffled => {
                let mut state = 1u64;
                for last in (1..items.len()).rev() {
                    state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                    items.swap(last, (state >> 33) as usize % (last + 1));
                }
            }
        }
        items
    }
}

/// Unwinds as a panic does, without the hook's report.
pub fn throw() -> ! {
    panic::resume_unwind(Box::new(()))
}

/// Waits until the caller is cancelled.
pub fn forever() {
    marline::sleep(Duration::MAX);
}
