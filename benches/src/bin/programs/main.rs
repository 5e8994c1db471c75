//! Whole programs, whose speed depends on where a scheduler places their tasks more than on what a task costs.
//!
//! All of them run in this process and read no files, so the executable can be copied to another machine by itself.
//!
//! ```sh
//! cargo run --release --bin programs -- --quick                        # everything, once and shortened
//! cargo run --release --bin programs -- -m computing -w 1,2,4,8,16     # on real cores only
//! cargo run --release --bin programs -- -m simulation arrivals permits # some workloads, on simulated cores
//! ```

mod arrivals;
mod balance;
mod calls;
mod consumers;
mod counts;
mod frames;
mod job;
mod measure;
mod options;
mod permits;
mod server;
mod shapes;
mod stages;
mod syscalls;
mod table;

use std::process::ExitCode;

use job::Mode::{self, Computing, Simulation};
use measure::{Setting, cores};
use options::{Command, Options, USAGE};
use table::Table;

struct Workload {
    name: &'static str,
    /// The modes that it runs in, each with its default worker counts.
    modes: &'static [(Mode, &'static [usize])],
    /// Measures it in one setting, and prints the rows.
    run: fn(Setting, &mut Table),
}

const COMPUTED: &[(Mode, &[usize])] = &[(Computing, &[2])];
const ALSO_SIMULATED: &[(Mode, &[usize])] = &[(Computing, &[2]), (Simulation, &[4, 16, 64])];
const COUNTED: &[(Mode, &[usize])] = &[(Computing, COUNTED_WORKERS), (Simulation, COUNTED_WORKERS)];
const COUNTED_WORKERS: &[usize] = &[2, 8, 32, 64];

const WORKLOADS: &[Workload] = &[
    Workload { name: "arrivals-thread", modes: ALSO_SIMULATED, run: arrivals::from_a_thread },
    Workload { name: "arrivals-task", modes: ALSO_SIMULATED, run: arrivals::from_a_task },
    Workload { name: "permits", modes: ALSO_SIMULATED, run: permits::run },
    Workload { name: "consumers", modes: ALSO_SIMULATED, run: consumers::run },
    Workload { name: "stages-equal", modes: COMPUTED, run: stages::equal },
    Workload { name: "stages-uneven", modes: COMPUTED, run: stages::uneven },
    Workload { name: "server", modes: &[(Computing, &[1])], run: server::run },
    Workload { name: "frames", modes: COMPUTED, run: frames::run },
    Workload { name: "counts-loop", modes: COUNTED, run: counts::parallel_loop },
    Workload { name: "counts-tree", modes: COUNTED, run: counts::tree },
    Workload { name: "counts-detached", modes: COUNTED, run: counts::detached },
    // Only one task has work at a time, so there is no shortage of cores for a simulation to make up for.
    Workload { name: "counts-ping-pong", modes: &[(Computing, COUNTED_WORKERS)], run: counts::ping_pong },
    // Last, because it starts the default scheduler, whose threads stay.
    Workload { name: "calls", modes: COMPUTED, run: calls::run },
];

fn main() -> ExitCode {
    let names: Vec<&str> = WORKLOADS.iter().map(|workload| workload.name).collect();
    match options::parse(&names) {
        Ok(Command::Help) => print!("{USAGE}"),
        Ok(Command::List) => println!("{}", names.join("\n")),
        Ok(Command::Run(options)) => run(&options),
        Err(error) => {
            eprintln!("{error}; see --help");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

fn run(options: &Options) {
    let (repeats, is_quick) = (options.repeats(), options.is_quick);
    println!("Cores: {}. Repeats: {repeats}, of which a figure is the median unless it says otherwise.", cores());
    println!("In a simulation a sleeping thread stands for a busy core, so it shows placement and not cache traffic.");
    if !syscalls::has_membarrier() {
        println!("This kernel does not offer membarrier, so its counts say nothing about one that does.");
    }
    let mut table = Table::default();
    for workload in WORKLOADS.iter().filter(|workload| options.includes(workload.name)) {
        for &(mode, default_workers) in workload.modes {
            if options.mode.is_some_and(|only| only != mode) {
                continue;
            }
            for &workers in options.workers(mode).unwrap_or(default_workers) {
                let setting = Setting { workload: workload.name, mode, workers, repeats, is_quick };
                (workload.run)(setting, &mut table);
            }
        }
    }
    table.finish();
}
