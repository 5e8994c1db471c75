//! The command line.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;
use std::{iter, thread};

use lexopt::prelude::*;
use marline_benches::{Implementation, Pace, Workload, workloads};

use crate::Result;
use crate::child::Job;

pub const USAGE: &str = "\
Usage: compare [OPTIONS] [WORKLOAD]...     measure these workloads (default: all; `graph` means `graph-*`)
       compare curve [OPTIONS]             measure those that show how a program scales with the cores
       compare run WORKLOAD IMPL [OPTIONS] run one in this process, for a profiler (default: 1 worker)
       compare list                        name the workloads and their implementations
       compare build-peers FOLDER          build the Go and oneTBB peers, for --peers on another machine

Options:
  -i, --only IMPL,..    only these implementations (`marline` includes `marline-*`)
  -w, --workers N,..    worker counts, at most 1024 (default: 1, 2, 4, .. and the core count);
                        switch and the effects always use 1, and parked 2
  -s, --size FACTOR     scale the work, from 0.001 to 1000 (default 1)
  -r, --rounds N        processes per figure (default 5, or 3 for long workloads)
  -t, --seconds S       how long a process repeats a short workload (default 0.1)
  -q, --quick           3 rounds of 0.03 s, and long workloads at a tenth of their size
      --limit S         kill a process that takes this much longer (default 60)
      --peers FOLDER    use prebuilt peers (default: build them with `go` and `c++`, where installed)
  -o, --out FOLDER      also write performance-table.md and performance.svg there

The table goes to standard output. The status is 1 if marline fails or any answer is wrong. A missed target or a
peer that dies is a result, not an error.
";

pub enum Command {
    Help,
    List,
    BuildPeers(PathBuf),
    Sweep(Options),
    Run(Job, Options),
    /// What a sweep asks of its children: see [`crate::child`].
    Sample(Job),
}

pub struct Options {
    pub workloads: Vec<&'static Workload>,
    pub workers: Vec<usize>,
    pub limit: Duration,
    pub peers: Option<PathBuf>,
    pub out: Option<PathBuf>,
    only: Vec<String>,
    size: f64,
    rounds: Option<NonZero<usize>>,
    seconds: Option<Duration>,
    quick: bool,
}

impl Options {
    pub fn includes(&self, implementation: &Implementation) -> bool {
        self.only.is_empty() || self.only.iter().any(|filter| selects(filter, implementation.name))
    }

    pub fn rounds(&self, workload: &Workload) -> usize {
        self.rounds.map_or(if self.quick || workload.pace == Pace::Once { 3 } else { 5 }, NonZero::get)
    }

    pub fn job(&self, workload: &'static Workload, implementation: &'static Implementation, workers: usize) -> Job {
        let (shrink, repeat_for) = match workload.pace {
            Pace::Once => (if self.quick { 0.1 } else { 1.0 }, Duration::ZERO),
            Pace::Repeated => (1.0, self.seconds.unwrap_or(Duration::from_millis(if self.quick { 30 } else { 100 }))),
        };
        let n = workload.n(self.size * shrink) * workload.sweep.growth(workers);
        Job { workload, implementation, workers, n, repeat_for }
    }
}

pub fn parse() -> Result<Command> {
    let mut options = Options {
        workloads: Vec::new(),
        workers: up_to_the_cores()?,
        limit: Duration::from_secs(60),
        peers: None,
        out: None,
        only: Vec::new(),
        size: 1.0,
        rounds: None,
        seconds: None,
        quick: false,
    };
    let (mut parser, mut words) = (lexopt::Parser::from_env(), Vec::new());
    while let Some(argument) = parser.next()? {
        match argument {
            Short('i') | Long("only") => options.only.extend(parser.value()?.string()?.split(',').map(String::from)),
            Short('w') | Long("workers") => options.workers = parser.value()?.parse_with(worker_counts)?,
            Short('s') | Long("size") => options.size = parser.value()?.parse_with(|text| number(text, 1e3))?,
            Short('r') | Long("rounds") => options.rounds = Some(parser.value()?.parse()?),
            Short('t') | Long("seconds") => options.seconds = Some(parser.value()?.parse_with(seconds)?),
            Short('q') | Long("quick") => options.quick = true,
            Long("limit") => options.limit = parser.value()?.parse_with(seconds)?,
            Long("peers") => options.peers = Some(parser.value()?.into()),
            Short('o') | Long("out") => options.out = Some(parser.value()?.into()),
            Short('h') | Long("help") => return Ok(Command::Help),
            Value(word) => words.push(word.string()?),
            _ => return Err(argument.unexpected().into()),
        }
    }
    Ok(match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["list"] => Command::List,
        ["build-peers", folder] => Command::BuildPeers(folder.into()),
        ["run", workload, implementation] => {
            let (workload, implementation) = find(workload, implementation)?;
            let mut job = options.job(workload, implementation, options.workers[0]);
            job.repeat_for = options.seconds.unwrap_or(job.repeat_for);
            Command::Run(job, options)
        }
        ["sample", workload, implementation, workers, n, millis] => {
            let (workload, implementation) = find(workload, implementation)?;
            let repeat_for = Duration::from_millis(millis.parse()?);
            Command::Sample(Job { workload, implementation, workers: workers.parse()?, n: n.parse()?, repeat_for })
        }
        [command @ ("list" | "build-peers" | "run" | "sample"), ..] => {
            return Err(format!("wrong arguments for `{command}`; see --help").into());
        }
        ref filters => {
            options.workloads = select_workloads(filters)?;
            let implementations = || workloads::all().flat_map(|workload| workload.implementations);
            if let Some(name) = options.only.iter().find(|name| !implementations().any(|i| selects(name, i.name))) {
                return Err(format!("no implementation is named `{name}`; see `compare list`").into());
            }
            Command::Sweep(options)
        }
    })
}

fn selects(filter: &str, name: &str) -> bool {
    name.strip_prefix(filter).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

fn select_workloads(filters: &[&str]) -> Result<Vec<&'static Workload>> {
    if let Some(name) = filters.iter().find(|filter| !workloads::all().any(|each| selects(filter, each.name))) {
        return Err(format!("no workload is named `{name}`; see `compare list`").into());
    }
    let selected = |workload: &&Workload| filters.is_empty() || filters.iter().any(|f| selects(f, workload.name));
    Ok(workloads::all().filter(selected).collect())
}

fn find(workload: &str, implementation: &str) -> Result<(&'static Workload, &'static Implementation)> {
    let found = workloads::all()
        .find(|each| each.name == workload)
        .and_then(|workload| Some((workload, workload.implementations.iter().find(|i| i.name == implementation)?)));
    Ok(found.ok_or_else(|| format!("there is no `{workload}` for `{implementation}`; see `compare list`"))?)
}

fn up_to_the_cores() -> Result<Vec<usize>> {
    let cores = thread::available_parallelism()?.get();
    Ok(iter::successors(Some(1), |&count| (count < cores).then(|| cores.min(count * 2))).collect())
}

fn worker_counts(text: &str) -> std::result::Result<Vec<usize>, &'static str> {
    let count = |word: &str| word.parse().ok().filter(|count| (1..=1024).contains(count));
    let mut counts: Vec<_> =
        text.split(',').map(count).collect::<Option<_>>().ok_or("expected counts from 1 to 1024")?;
    counts.sort_unstable();
    counts.dedup();
    Ok(counts)
}

fn number(text: &str, most: f64) -> std::result::Result<f64, String> {
    let number = text.parse().ok().filter(|number| (0.001..=most).contains(number));
    number.ok_or_else(|| format!("expected a number from 0.001 to {most}"))
}

fn seconds(text: &str) -> std::result::Result<Duration, String> {
    number(text, 86_400.0).map(Duration::from_secs_f64)
}
