//! The command line.

use std::num::NonZero;

use lexopt::prelude::*;

use crate::job::Mode;

pub const USAGE: &str = "\
Usage: programs [OPTIONS] [WORKLOAD]...   measure these workloads (default: all; `stages` means `stages-*`)

Options:
  -w, --workers N,..     worker counts when computing (default: 2, and 2,8,32,64 for the counts)
  -s, --simulated N,..   worker counts in a simulation (default: 4,16,64, and 2,8,32,64 for the counts)
  -m, --mode MODE        only `computing`, or only `simulation`
  -r, --repeats N        runs per figure, which take turns with the peer's (default: 3, or 1 with --quick)
  -q, --quick            a third of the frames, bursts and rounds
  -l, --list             name the workloads

The tables go to standard output. A wrong answer ends the program with a panic. A missed target is a result, not an
error.
";

pub enum Command {
    Help,
    List,
    Run(Options),
}

#[derive(Default)]
pub struct Options {
    computing_workers: Option<Vec<usize>>,
    simulated_workers: Option<Vec<usize>>,
    repeats: Option<NonZero<usize>>,
    pub is_quick: bool,
    pub mode: Option<Mode>,
    filters: Vec<String>,
}

impl Options {
    /// The worker counts that were asked for, if any were.
    pub fn workers(&self, mode: Mode) -> Option<&[usize]> {
        match mode {
            Mode::Computing => self.computing_workers.as_deref(),
            Mode::Simulation => self.simulated_workers.as_deref(),
        }
    }

    pub fn repeats(&self) -> usize {
        self.repeats.map_or(if self.is_quick { 1 } else { 3 }, NonZero::get)
    }

    pub fn includes(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| selects(filter, name))
    }
}

/// Reads the arguments, of which each filter must select one of `names`.
pub fn parse(names: &[&str]) -> Result<Command, lexopt::Error> {
    let mut options = Options::default();
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Short('w') | Long("workers") => {
                options.computing_workers = Some(parser.value()?.parse_with(worker_counts)?)
            }
            Short('s') | Long("simulated") => {
                options.simulated_workers = Some(parser.value()?.parse_with(worker_counts)?)
            }
            Short('q') | Long("quick") => options.is_quick = true,
            Short('r') | Long("repeats") => options.repeats = Some(parser.value()?.parse()?),
            Short('m') | Long("mode") => options.mode = Some(parser.value()?.parse_with(mode)?),
            Short('l') | Long("list") => return Ok(Command::List),
            Short('h') | Long("help") => return Ok(Command::Help),
            Value(filter) => options.filters.push(filter.string()?),
            _ => return Err(argument.unexpected()),
        }
    }
    match options.filters.iter().find(|filter| !names.iter().any(|name| selects(filter, name))) {
        Some(filter) => Err(format!("no workload is named `{filter}`").into()),
        None => Ok(Command::Run(options)),
    }
}

fn selects(filter: &str, name: &str) -> bool {
    name.strip_prefix(filter).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

fn worker_counts(text: &str) -> Result<Vec<usize>, &'static str> {
    let count = |word: &str| word.parse().ok().filter(|count| (1..=1024).contains(count));
    text.split(',').map(count).collect::<Option<_>>().ok_or("expected counts from 1 to 1024")
}

fn mode(text: &str) -> Result<Mode, &'static str> {
    let modes = [Mode::Computing, Mode::Simulation];
    modes.into_iter().find(|mode| mode.name() == text).ok_or("expected `computing` or `simulation`")
}
