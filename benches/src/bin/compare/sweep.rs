//! Runs the children one at a time, interleaved, so that a machine's drift falls on every implementation alike.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use marline_benches::{Code, Peer, Workload};

use crate::options::Options;
use crate::peers::Peers;
use crate::results::{Cell, Measured, Outcome, Run};
use crate::{Result, units};

pub fn run(options: &Options) -> Result<Vec<Measured>> {
    let mut plan: Vec<_> = options.workloads.iter().map(|workload| plan(workload, options)).collect();
    let peers = find_peers(&mut plan, options)?;
    plan.retain(|measured| !measured.cells.is_empty());
    if plan.is_empty() {
        return Err("these workloads, implementations and worker counts leave nothing to run".into());
    }
    let (start, mut done) = (Instant::now(), 0);
    let total: usize = plan.iter().map(|measured| measured.rounds * measured.cells.len()).sum();
    for measured in &mut plan {
        // An answer may cost a whole serial run, so there is one for each size.
        let mut answers = HashMap::new();
        for round in 0..measured.rounds {
            let count = measured.cells.len();
            // Each round starts one cell later, so that none is always first.
            for index in (0..count).map(|index| (index + round) % count) {
                let cell = &mut measured.cells[index];
                let answer = *answers.entry(cell.job.n).or_insert_with(|| (cell.job.workload.answer)(cell.job.n));
                done += 1;
                if let Some(news) = run_once(cell, answer, &peers, options.limit) {
                    eprintln!("[{done}/{total}, {} s] {}: {news}", start.elapsed().as_secs(), cell.job);
                }
            }
        }
    }
    Ok(plan)
}

fn plan(workload: &'static Workload, options: &Options) -> Measured {
    let workers = workload.sweep.select(&options.workers);
    let mut cells = Vec::new();
    for &count in &workers {
        for implementation in workload.implementations.iter().filter(|each| options.includes(each)) {
            cells.push(Cell { job: options.job(workload, implementation, count), outcome: Outcome::Runs(Vec::new()) });
        }
    }
    Measured { workload, workers, rounds: options.rounds(workload), cells }
}

/// Finds the programs that the plan needs, and drops the cells of those that are missing.
fn find_peers(plan: &mut [Measured], options: &Options) -> Result<Peers> {
    let needs = |cell: &Cell, peer| matches!(cell.job.implementation.code, Code::Foreign(its) if its == peer);
    let mut wanted = vec![Peer::Go, Peer::Tbb];
    wanted.retain(|&peer| plan.iter().flat_map(|measured| &measured.cells).any(|cell| needs(cell, peer)));
    let peers = Peers::find(options.peers.as_deref(), &wanted)?;
    for peer in wanted.into_iter().filter(|&peer| peers.program(peer).is_none()) {
        eprintln!("leaving out {peer:?}, whose program is missing");
        for measured in &mut *plan {
            measured.cells.retain(|cell| !needs(cell, peer));
        }
    }
    Ok(peers)
}

/// Adds a run to the cell and says how it went. A cell that has failed is not run again.
fn run_once(cell: &mut Cell, answer: u64, peers: &Peers, limit: Duration) -> Option<String> {
    let Outcome::Runs(runs) = &mut cell.outcome else { return None };
    let report = cell.job.run_in_child(peers, limit + cell.job.repeat_for);
    Some(match report.map(|report| Run::check(&cell.job, &report, answer)) {
        Ok(Ok(run)) => {
            runs.push(run);
            format!("{}, {}", units::time(run.nanos), units::bytes(run.peak_bytes))
        }
        Ok(Err(reason)) => {
            cell.outcome = Outcome::Wrong(reason.clone());
            reason
        }
        Err(reason) => {
            cell.outcome = Outcome::Died(reason.to_string());
            reason.to_string()
        }
    })
}
