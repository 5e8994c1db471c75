//! A small build tool: `cargo run --release --example make -- [-j JOBS] [-f FILE] [--dot] [TARGET..]`.
//!
//! It brings the named targets, or else all, up to date by the rules in `Buildfile`:
//!
//! ```text
//! # At most two of the rules that name this pool run at once, whatever JOBS is.
//! pool links 2
//! # A target, its inputs, its pools, and the shell commands that make it.
//! app: main.o util.o | links
//!     cc -o app main.o util.o
//! main.o: main.c util.h
//!     cc -c main.c
//! ```
//!
//! One graph, with a node for each file, finds what is out of date. A second runs those rules, longest chain first.
//! The first failure cancels the other nodes, Ctrl-C cancels the whole run, and a cancelled node kills its command as
//! it unwinds. With `--dot` the second graph is printed for Graphviz instead.

mod rules;
mod shell;
#[path = "../signals/mod.rs"]
mod signals;
mod stale;

use std::error::Error;
use std::io::{self, ErrorKind, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, thread};

use lexopt::prelude::*;
use marline::dag::{Dag, RunError};
use marline::sync::Event;

use rules::{File, Rules};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// What a shell reports for a program that Ctrl-C has ended.
const INTERRUPTED: u8 = 130;

struct Arguments {
    jobs: NonZero<usize>,
    file: PathBuf,
    draw: bool,
    goals: Vec<String>,
}

fn main() -> ExitCode {
    let arguments = match parse_arguments() {
        Ok(arguments) => arguments,
        Err(error) => {
            eprintln!("make: {error}\nusage: make [-j JOBS] [-f FILE] [--dot] [TARGET..]");
            return ExitCode::from(2);
        }
    };
    match make(&arguments) {
        Ok(status) => status,
        Err(error) => {
            report(&*error);
            ExitCode::FAILURE
        }
    }
}

fn parse_arguments() -> Result<Arguments> {
    let jobs = thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN);
    let mut arguments = Arguments { jobs, file: "Buildfile".into(), draw: false, goals: Vec::new() };
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Short('j') => arguments.jobs = parser.value()?.parse()?,
            Short('f') => arguments.file = parser.value()?.into(),
            Long("dot") => arguments.draw = true,
            Value(goal) => arguments.goals.push(goal.string()?),
            _ => return Err(argument.unexpected().into()),
        }
    }
    Ok(arguments)
}

/// Says what went wrong, unless it is only that nobody reads the output any more.
fn report(error: &(dyn Error + 'static)) {
    let is_closed_pipe = |error: &(dyn Error + 'static)| {
        error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe)
    };
    if let Some(run) = error.downcast_ref::<RunError>() {
        for (target, cause) in run.failed().filter(|&(_, cause)| !is_closed_pipe(cause)) {
            eprintln!("make: {target}: {cause}");
        }
    } else if !is_closed_pipe(error) {
        eprintln!("make: {error}");
    }
}

fn make(arguments: &Arguments) -> Result<ExitCode> {
    let path = arguments.file.display();
    let text = fs::read_to_string(&arguments.file).map_err(|error| format!("{path}: {error}"))?;
    let rules = Rules::parse(&text).map_err(|error| format!("{path}:{error}"))?;
    let stale = stale::find(&rules, &rules.needed_for(&arguments.goals)?)?;

    let total = stale.iter().filter(|&&file| !rules.files[file].commands.is_empty()).count();
    let progress = Progress { done: AtomicUsize::new(0), total };
    let mut graph = Dag::builder();
    let mut nodes = vec![None; rules.files.len()];
    for &file in &stale {
        let (target, progress) = (&rules.files[file], &progress);
        nodes[file] = Some(graph.try_node(target.path, move |_| build(target, progress)));
    }
    for (file, node) in rules.files.iter().zip(&nodes) {
        let Some(node) = *node else { continue };
        file.inputs.iter().filter_map(|&input| nodes[input]).for_each(|input| graph.edge(input, node));
        file.pools.iter().for_each(|pool| graph.uses(node, pool));
    }
    rules.pools.iter().for_each(|&(name, size)| graph.pool(name, size));
    graph.limit(arguments.jobs.get());
    let graph = graph.build()?;

    if arguments.draw {
        io::stdout().write_all(graph.to_dot().as_bytes())?;
    } else if total == 0 {
        writeln!(io::stdout(), "make: nothing to do")?;
    } else if until_interrupted(|| graph.run(&()))?.transpose()?.is_none() {
        eprintln!("make: interrupted");
        return Ok(ExitCode::from(INTERRUPTED));
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs `work` as a task that Ctrl-C cancels, and then gives `None`. A second Ctrl-C ends the process at once.
fn until_interrupted<T: Send>(work: impl FnOnce() -> T + Send) -> Result<Option<T>> {
    static SIGNALLED: Event = Event::manual();
    signals::on_stop(|| {
        if SIGNALLED.is_signalled() {
            process::exit(INTERRUPTED.into());
        }
        SIGNALLED.signal();
    })?;
    let outcome = marline::scope(|s| {
        s.spawn(|| {
            SIGNALLED.wait();
            s.cancel();
        });
        let outcome = s.spawn(work).join();
        s.cancel();
        outcome
    });
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is_cancelled() => Ok(None),
        Err(error) => Err(error.to_string().into()),
    }
}

struct Progress {
    done: AtomicUsize,
    total: usize,
}

impl Progress {
    /// Counts a rule as done, and prints what its commands wrote in one piece.
    fn show(&self, target: &str, output: &[u8]) -> io::Result<()> {
        let mut screen = io::stdout().lock();
        writeln!(screen, "[{}/{}] {target}", self.done.fetch_add(1, Relaxed) + 1, self.total)?;
        screen.write_all(output)?;
        if output.last().is_some_and(|&byte| byte != b'\n') { writeln!(screen) } else { Ok(()) }
    }
}

fn build(target: &File, progress: &Progress) -> Result<()> {
    if target.commands.is_empty() {
        return Ok(());
    }
    let path = Path::new(target.path);
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let before = stale::modified(path)?;
    // What a failed or killed command has half written would pass for up to date the next time.
    let clean_up = scopeguard::guard((), |()| {
        if stale::modified(path).is_ok_and(|after| after != before) {
            _ = fs::remove_file(path);
        }
    });
    let mut output = Vec::new();
    let outcome = target.commands.iter().try_for_each(|command| shell::run(command, &mut output));
    if outcome.is_ok() {
        scopeguard::ScopeGuard::into_inner(clean_up);
    }
    progress.show(target.path, &output)?;
    outcome
}
