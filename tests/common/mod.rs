//! Fixtures that every test binary shares.
#![allow(dead_code, reason = "each test binary uses only some of these")]

use std::ffi::OsStr;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::{self, Command, ExitStatus};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use marline::Scheduler;

/// The worker counts at which [`each_pool`] repeats a test.
pub const POOL_SIZES: [usize; 5] = [0, 1, 2, 8, 64];

/// How long a test may take before it counts as hung. It allows for an emulator on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Set in a child process of [`in_child`].
const CHILD: &str = "MARLINE_TEST_CHILD";

/// The harness names each test's thread after it.
fn test_name() -> String {
    thread::current().name().expect("a fixture is called on the test's own thread").to_owned()
}

/// Runs `test` on this thread. A hung thread cannot be stopped, so a hang ends the process, with the test's name.
pub fn watchdog<R>(test: impl FnOnce() -> R) -> R {
    let _running = start_watching(test_name());
    test()
}

/// The watch ends when the result is dropped.
fn start_watching(label: String) -> mpsc::Sender<()> {
    let (running, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            // Not `eprintln!`: the harness would capture that, and never get to print it.
            let _ = writeln!(io::stderr(), "\nwatchdog: {label} is still running after {PATIENCE:?}");
            process::exit(101);
        }
    });
    running
}

/// Builds a scheduler, runs `test` inside its `enter` and drops it, all under the watchdog.
pub fn with_pool<R>(workers: usize, test: impl FnOnce(&Scheduler) -> R) -> R {
    let mut result = None;
    enter_pool(workers, Box::new(|scheduler| result = Some(test(scheduler))));
    result.expect("the test has run")
}

/// This is not generic, since a copy of `enter` for each test would be much of the time that the suite takes to build.
fn enter_pool(workers: usize, test: Box<dyn FnOnce(&Scheduler) + '_>) {
    with_scheduler(workers, |scheduler| scheduler.enter(|| test(&scheduler)));
}

/// As [`with_pool`], but `test` owns the scheduler and runs outside it.
pub fn with_scheduler<R>(workers: usize, test: impl FnOnce(Scheduler) -> R) -> R {
    let (_running, scheduler) = start_scheduler(workers);
    test(scheduler)
}

fn start_scheduler(workers: usize) -> (mpsc::Sender<()>, Scheduler) {
    // Shown only when the test fails, where the last such line is the one that failed.
    println!("at {workers} workers");
    let running = start_watching(format!("{} at {workers} workers", test_name()));
    (running, Scheduler::builder().workers(workers).build().expect("the scheduler starts"))
}

/// Runs [`with_pool`] at each of [`POOL_SIZES`].
pub fn each_pool(mut test: impl FnMut(&Scheduler)) {
    for workers in POOL_SIZES {
        enter_pool(workers, Box::new(&mut test));
    }
}

/// Runs [`with_scheduler`] at each of [`POOL_SIZES`].
pub fn each_scheduler(mut test: impl FnMut(Scheduler)) {
    for workers in POOL_SIZES {
        with_scheduler(workers, &mut test);
    }
}

/// The emulator, with its arguments, through which cargo runs this target's programs.
pub fn runner() -> Option<String> {
    let arch = match env::consts::ARCH {
        "arm" => "armv7",
        "riscv64" => "riscv64gc",
        arch => arch,
    };
    let arch = format!("CARGO_TARGET_{}_", arch.to_uppercase());
    let os = format!("_{}_", env::consts::OS.to_uppercase());
    // Wine starts Windows programs by itself.
    let is_ours = |key: &str| cfg!(unix) && key.starts_with(&arch) && key.contains(&os) && key.ends_with("_RUNNER");
    env::vars_os().find(|(key, _)| key.to_str().is_some_and(is_ours)).and_then(|(_, value)| value.into_string().ok())
}

/// A command that runs a program built for the same target as this test.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let runner = runner().unwrap_or_default();
    let mut words = runner.split_whitespace().map(OsStr::new).chain([program.as_ref()]);
    let mut command = Command::new(words.next().expect("there is at least the program"));
    command.args(words);
    command
}

/// How a child process ended.
#[derive(Debug)]
pub struct Exit {
    pub status: ExitStatus,
    pub stderr: String,
}

impl Exit {
    /// What a child writes once its body has returned. A status alone would not show that it ran at all.
    const FINISHED: &str = "[the child's body returned]";

    #[track_caller]
    pub fn assert_finished(&self) {
        assert!(self.status.success() && self.stderr.contains(Self::FINISHED), "{}\n{}", self.status, self.stderr);
    }

    #[track_caller]
    pub fn assert_aborted_with(&self, phrases: &[&str]) {
        #[cfg(unix)]
        let aborted = std::os::unix::process::ExitStatusExt::signal(&self.status) == Some(libc::SIGABRT);
        #[cfg(not(unix))]
        let aborted = !self.status.success();
        assert!(aborted, "expected an abort, got {}\n{}", self.status, self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "expected {phrase:?} in:\n{}", self.stderr);
        }
    }
}

/// Runs the calling test again, alone in a new process, where this call runs `body` and exits. One call to a test.
pub fn in_child(body: impl FnOnce()) -> Exit {
    in_child_with(&[], body)
}

/// As [`in_child`], with these environment variables set.
pub fn in_child_with(variables: &[(&str, &str)], body: impl FnOnce()) -> Exit {
    if env::var_os(CHILD).is_some() {
        forbid_core_files();
        watchdog(body);
        eprintln!("{}", Exit::FINISHED);
        process::exit(0);
    }
    run_child(variables)
}

fn run_child(variables: &[(&str, &str)]) -> Exit {
    let output = command(env::current_exe().expect("the test binary has a path"))
        .args([&test_name(), "--exact", "--include-ignored", "--nocapture"])
        .env(CHILD, "1")
        .envs(variables.iter().copied())
        .output()
        .expect("the test binary starts");
    Exit { status: output.status, stderr: String::from_utf8_lossy(&output.stderr).into_owned() }
}

fn forbid_core_files() {
    #[cfg(unix)]
    // SAFETY: the limit is a valid `rlimit`.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    }
}

/// The text of a panic's payload.
#[track_caller]
pub fn message(payload: Box<dyn std::any::Any + Send>) -> String {
    match payload.downcast::<String>() {
        Ok(text) => *text,
        Err(payload) => payload.downcast_ref::<&str>().expect("the payload is text").to_string(),
    }
}

/// The text with which `f` panics.
#[track_caller]
pub fn panic_message<R>(f: impl FnOnce() -> R) -> String {
    message(panic::catch_unwind(AssertUnwindSafe(f)).map(drop).expect_err("expected a panic"))
}

/// A small generator (xorshift), so that a seed always gives the same test.
pub struct Rng(u64);

impl Rng {
    pub fn new(seed: u64) -> Rng {
        // The state must not be zero, and small seeds should not start alike.
        Rng(seed.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1)
    }

    pub fn next_u64(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0
    }

    /// A number in `0..bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        (self.next_u64() % bound as u64) as usize
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}
