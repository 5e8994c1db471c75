//! Ending the process with the seed: on a panic that was not planned, a hang, an abort or a memory fault.

use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fmt, panic, process, thread};

use crate::common::PATIENCE;
use crate::world::Stage;
use crate::{hook, settings};

static SEED: AtomicU64 = AtomicU64::new(0);
static ROUND: Mutex<Option<(Instant, Stage)>> = Mutex::new(None);
static FAILURE: Mutex<Option<String>> = Mutex::new(None);

const POLL: Duration = Duration::from_millis(20);

/// Prints past the harness, which would hold the text back and lose it in an exit.
pub fn say(text: fmt::Arguments) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn begin_round(seed: u64, stage: Stage) {
    SEED.store(seed, Relaxed);
    *ROUND.lock().unwrap() = Some((Instant::now(), stage));
}

/// Starts the wait for a hang afresh, for work between rounds.
pub fn note_progress() {
    if let Some((start, _)) = &mut *ROUND.lock().unwrap() {
        *start = Instant::now();
    }
}

pub fn install() {
    #[cfg(unix)]
    name_the_seed_on_fatal_signals();
    let patience = settings::number("PATIENCE").map_or(PATIENCE, Duration::from_secs);
    hook::start_logger();
    panic::set_hook(Box::new(|panic| {
        if !hook::handle_if_planned(panic) {
            let trace = std::backtrace::Backtrace::capture();
            FAILURE.lock().unwrap().get_or_insert(format!("{panic}\n{trace}"));
            // The dump is to show this moment. Should it need a lock that this thread holds, go without.
            thread::sleep(Duration::from_secs(10));
            process::exit(101);
        }
    }));
    thread::spawn(move || watch(patience));
}

fn watch(patience: Duration) {
    loop {
        thread::sleep(POLL);
        let round = ROUND.lock().unwrap().clone();
        let is_hung = round.as_ref().is_some_and(|(start, _)| start.elapsed() > patience);
        let failure = FAILURE.lock().unwrap().clone();
        if let Some(failure) = failure.or_else(|| is_hung.then(|| format!("a round has hung for {patience:?}"))) {
            let seed = SEED.load(Relaxed);
            say(format_args!("\nstress: {failure}\nreplay with MARLINE_STRESS_SEED={seed} MARLINE_STRESS_REPEAT=1"));
            for scheduler in round.iter().flat_map(|(_, stage)| stage.schedulers()) {
                say(format_args!("{:?}\n{}", scheduler.metrics(), scheduler.dump()));
            }
            process::exit(101);
        }
    }
}

#[cfg(unix)]
fn name_the_seed_on_fatal_signals() {
    extern "C" fn report(signal: libc::c_int) {
        let mut line = io::Cursor::new([0; 96]);
        let _ = writeln!(line, "\nstress: signal {signal} with MARLINE_STRESS_SEED={}", SEED.load(Relaxed));
        // SAFETY: the bytes have been written, and a handler may make all three calls.
        unsafe {
            libc::write(libc::STDERR_FILENO, line.get_ref().as_ptr().cast(), line.position() as usize);
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    for signal in [libc::SIGABRT, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL] {
        // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that these flags call for.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = report as extern "C" fn(libc::c_int) as usize;
            action.sa_flags = libc::SA_ONSTACK;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}
