//! The figures of a program that has a job for every worker all the time, and so is as fast as its load is even.

use std::time::Duration;

use crate::job::{Job, Mode, Receipt};
use crate::measure::{Setting, in_turns, median, millis};
use crate::table::{Figure, Table, Target};

/// Runs a program on a new pool with this many workers. Gives the time of its busy part, and its answer.
pub type Program<'a> = &'a dyn Fn(usize, Job) -> (Duration, Receipt);

/// Prints the row for a program that runs `job` on the inputs in `0..jobs`.
pub fn compare(setting: Setting, table: &mut Table, job: Job, jobs: usize, marline: Program, tokio: Program) {
    let checked = |program: Program| {
        let (time, receipt) = program(setting.workers, job);
        job.check(0..jobs, receipt);
        (time, receipt)
    };
    let runs = in_turns(setting.repeats, [&|| checked(marline), &|| checked(tokio)]);
    let figure = match setting.mode {
        Mode::Computing => {
            let [own, peer] = runs.map(|runs| median(&runs, |(time, _)| millis(time)));
            let context = format!("{own:.0} ms; tokio {peer:.0} ms");
            Figure {
                meaning: "time over tokio's",
                value: own / peer,
                decimals: 2,
                target: Target::AtMost(1.1),
                context,
            }
        }
        Mode::Simulation => {
            let share = |(time, receipt): &_| ideal_time(receipt, setting.workers).div_duration_f64(*time);
            let [own, peer] = runs.map(|runs| median(&runs, share));
            let (target, context) = (Target::AtLeast(0.85), format!("tokio {peer:.2}"));
            Figure { meaning: "share of the ideal speed", value: own, decimals: 2, target, context }
        }
    };
    table.figure(setting, figure);
}

/// A sleep overruns through no fault of the scheduler's, so this goes by how long the jobs really took. A job cannot be
/// divided, so a last round that leaves some workers idle counts in full.
fn ideal_time(receipt: &Receipt, workers: usize) -> Duration {
    receipt.busy.mul_f64(receipt.jobs.div_ceil(workers) as f64 / receipt.jobs as f64)
}
