//! What a sweep has measured.

use marline_benches::Workload;

use crate::child::{Job, Report};

/// One process's medians.
#[derive(Clone, Copy)]
pub struct Run {
    pub nanos: f64,
    pub tail_nanos: f64,
    pub peak_bytes: f64,
}

impl Run {
    pub fn check(job: &Job, report: &Report, answer: u64) -> Result<Self, String> {
        if let Some(wrong) = report.samples.iter().find(|sample| sample.answer != answer) {
            return Err(format!("answered {} instead of {answer}", wrong.answer));
        }
        Ok(Self {
            nanos: median(report.samples.iter().map(|sample| job.workload.nanos(job.n, sample.time))),
            tail_nanos: median(report.samples.iter().map(|sample| sample.tail.as_nanos() as f64)),
            peak_bytes: report.peak_bytes as f64,
        })
    }
}

pub enum Outcome {
    Runs(Vec<Run>),
    Died(String),
    Wrong(String),
}

/// One implementation of one workload at one worker count.
pub struct Cell {
    pub job: Job,
    pub outcome: Outcome,
}

impl Cell {
    /// The median of each figure over the runs, unless one of them failed.
    pub fn median(&self) -> Option<Run> {
        let Outcome::Runs(runs) = &self.outcome else { return None };
        Some(Run {
            nanos: median(runs.iter().map(|run| run.nanos)),
            tail_nanos: median(runs.iter().map(|run| run.tail_nanos)),
            peak_bytes: median(runs.iter().map(|run| run.peak_bytes)),
        })
    }

    pub fn is_broken(&self) -> bool {
        match self.outcome {
            Outcome::Runs(_) => false,
            Outcome::Died(_) => self.job.implementation.is_marline(),
            Outcome::Wrong(_) => true,
        }
    }
}

pub struct Measured {
    pub workload: &'static Workload,
    pub workers: Vec<usize>,
    pub rounds: usize,
    /// Never empty, and ordered by worker count, then as the workload lists its implementations.
    pub cells: Vec<Cell>,
}

impl Measured {
    /// The size, or a worker's part of one that grows.
    pub fn n(&self) -> u64 {
        let job = &self.cells[0].job;
        job.n / self.workload.sweep.growth(job.workers)
    }

    pub fn cell(&self, name: &str, workers: usize) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.job.implementation.name == name && cell.job.workers == workers)
    }

    pub fn median(&self, name: &str, workers: usize) -> Option<Run> {
        self.cell(name, workers)?.median()
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
