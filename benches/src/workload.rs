//! What describes a workload: its size, its answer, who implements it and what marline aims for.

use std::time::Duration;

use crate::Bench;

pub struct Workload {
    pub name: &'static str,
    /// One sentence, in which `{n}` stands for the size, or for a worker's part of one that grows.
    pub about: &'static str,
    /// The size for a factor, where 1.0 is the standard size and the work grows with the factor.
    pub size: fn(f64) -> f64,
    /// What every implementation must compute for a size.
    pub answer: fn(u64) -> u64,
    pub figure: Figure,
    pub sweep: Sweep,
    pub pace: Pace,
    pub implementations: &'static [Implementation],
    pub targets: &'static [Target],
}

impl Workload {
    pub fn n(&self, factor: f64) -> u64 {
        ((self.size)(factor).round() as u64).max(1)
    }

    /// A sample's time as the table gives it, in nanoseconds.
    pub fn nanos(&self, n: u64, time: Duration) -> f64 {
        let operations = match self.figure {
            Figure::Per(_, count) => count(n),
            Figure::Total | Figure::Cpu | Figure::Latency => 1,
        };
        time.as_nanos() as f64 / operations as f64
    }
}

/// What a sample's time means.
#[derive(Clone, Copy)]
pub enum Figure {
    /// Wall time, divided by how many of the named operation a size makes.
    Per(&'static str, fn(u64) -> u64),
    Total,
    Cpu,
    Latency,
}

/// The worker counts at which a workload means something.
#[derive(Clone, Copy)]
pub enum Sweep {
    Every,
    TwoOrMore,
    Only(usize),
    /// From this count up, with the size multiplied by the count, so that perfect scaling keeps the time level.
    GrowingFrom(usize),
}

impl Sweep {
    pub fn select(self, counts: &[usize]) -> Vec<usize> {
        let from = |least| counts.iter().copied().filter(|&count| count >= least).collect();
        match self {
            Self::Every => counts.to_vec(),
            Self::TwoOrMore => from(2),
            Self::Only(count) => vec![count],
            Self::GrowingFrom(least) => from(least),
        }
    }

    /// What the size is multiplied by at this worker count.
    pub fn growth(self, workers: usize) -> u64 {
        if matches!(self, Self::GrowingFrom(_)) { workers as u64 } else { 1 }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// Short: a process warms up with one run, then repeats it.
    Repeated,
    /// Long: a process runs it once, and so pays for fresh memory.
    Once,
}

pub struct Implementation {
    pub name: &'static str,
    pub code: Code,
}

impl Implementation {
    pub(crate) const GO: Self = Self { name: "go", code: Code::Foreign(Peer::Go) };
    pub(crate) const TBB: Self = Self { name: "tbb", code: Code::Foreign(Peer::Tbb) };

    pub(crate) const fn rust(name: &'static str, run: fn(Bench)) -> Self {
        Self { name, code: Code::Rust(run) }
    }

    pub fn is_marline(&self) -> bool {
        self.name.starts_with("marline")
    }
}

#[derive(Clone, Copy)]
pub enum Code {
    Rust(fn(Bench)),
    Foreign(Peer),
}

/// A program in `peers/`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    Go,
    Tbb,
}

/// A bound on the implementation named `of`.
#[derive(Clone, Copy)]
pub enum Target {
    /// Its time over the peer's.
    Ratio {
        of: &'static str,
        peer: &'static str,
        at_most: f64,
    },
    /// Its time on one worker over its time on two.
    Speedup {
        of: &'static str,
        at_least: f64,
    },
    /// The time of the implementation named `ideal` over its own.
    Share {
        of: &'static str,
        at_least: f64,
    },
    Time {
        of: &'static str,
        at_most: Duration,
    },
    /// The process's peak memory.
    Memory {
        of: &'static str,
        at_most: u64,
    },
    /// That peak over the size.
    MemoryEach {
        of: &'static str,
        at_most: u64,
    },
}

impl Target {
    pub(crate) const fn ratio(at_most: f64, peer: &'static str) -> Self {
        Self::Ratio { of: "marline", peer, at_most }
    }
}
