//! Measures marline beside its peers, a process per run, and reports ratios against the targets.

mod chart;
mod child;
mod options;
mod peers;
mod results;
mod sweep;
mod table;
mod units;
mod verdict;

use std::fs;
use std::process::ExitCode;

use marline_benches::{Code, workloads};

use child::{Job, Report};
use options::{Command, Options};
use peers::Peers;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("compare: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    match options::parse()? {
        Command::Help => print!("{}", options::USAGE),
        Command::List => {
            for workload in workloads::all() {
                let names: Vec<_> = workload.implementations.iter().map(|each| each.name).collect();
                println!("{:20}{}", workload.name, names.join(" "));
            }
        }
        Command::BuildPeers(folder) => Peers::build_all(&folder)?,
        Command::Sample(job) => print!("{}", job.run_here()?),
        Command::Run(job, options) => run_one(&job, &options)?,
        Command::Sweep(options) => compare(&options)?,
    }
    Ok(())
}

fn run_one(job: &Job, options: &Options) -> Result<()> {
    let report: Report = match job.implementation.code {
        Code::Rust(_) => job.run_here()?,
        Code::Foreign(peer) => {
            job.run_in_child(&Peers::find(options.peers.as_deref(), &[peer])?, options.limit + job.repeat_for)?
        }
    };
    let run = results::Run::check(job, &report, (job.workload.answer)(job.n))?;
    println!(
        "{job}: {} {}, median of {}; peak memory {}",
        units::time(run.nanos),
        units::meaning(job.workload.figure),
        report.samples.len(),
        units::bytes(run.peak_bytes)
    );
    Ok(())
}

fn compare(options: &Options) -> Result<()> {
    if let Some(folder) = &options.out {
        fs::create_dir_all(folder).map_err(|error| format!("cannot create {}: {error}", folder.display()))?;
    }
    let results = sweep::run(options)?;
    let markdown = table::render(&results)?;
    print!("{markdown}");
    if let Some(folder) = &options.out {
        for (name, text) in [("performance-table.md", markdown), ("performance.svg", chart::render(&results)?)] {
            let path = folder.join(name);
            fs::write(&path, text).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
    }
    let cells = results.iter().flat_map(|measured| &measured.cells);
    let broken: Vec<_> = cells.filter(|cell| cell.is_broken()).map(|cell| cell.job.to_string()).collect();
    if broken.is_empty() { Ok(()) } else { Err(format!("failed: {}", broken.join("; ")).into()) }
}
