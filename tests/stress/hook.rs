//! The panics that programs plan, and the waits that the panic hook makes for them.

use std::cell::Cell;
use std::panic::{self, PanicHookInfo};
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use marline::channel::{self, Sender};

use crate::program::Program;
use crate::settings;

/// The payload of a panic that is no failure. It says how the hook is to wait.
#[derive(Clone, Copy)]
pub enum Planned {
    Quiet,
    Yield,
    Sleep(Duration),
    Log,
}

/// A rendezvous with a plain thread, so that a send waits for something that no task can hold up.
static LOG: OnceLock<Sender<()>> = OnceLock::new();

thread_local! {
    static IS_PANIC_EXPECTED: Cell<bool> = const { Cell::new(false) };
}

pub fn start_logger() {
    let (log, lines) = channel::bounded(0);
    LOG.set(log).expect("the logger starts once");
    thread::spawn(move || lines.into_iter().for_each(drop));
}

/// Excuses the next panic on this thread, which the library is to raise before any other task has run.
pub fn expect_panic() {
    IS_PANIC_EXPECTED.set(true);
}

pub fn expect_no_panic() {
    IS_PANIC_EXPECTED.set(false);
}

/// Waits as the panic asks. False if nobody planned it.
pub fn handle_if_planned(panic: &PanicHookInfo) -> bool {
    match panic.payload().downcast_ref() {
        None => return IS_PANIC_EXPECTED.replace(false),
        Some(Planned::Quiet) => {}
        Some(Planned::Yield) => marline::yield_now(),
        Some(Planned::Sleep(moment)) => marline::sleep(*moment),
        Some(Planned::Log) => LOG.get().expect("the logger has started").send(()).expect("the logger never ends"),
    }
    true
}

impl Program {
    pub fn panic(&mut self) -> ! {
        let planned = match self.rng.below(6) {
            _ if !settings::includes("hook_waits") => Planned::Quiet,
            0 => Planned::Yield,
            1 => Planned::Sleep(self.moment()),
            2 if !self.world().stage.is_simulated() => Planned::Log,
            _ => Planned::Quiet,
        };
        panic::panic_any(planned)
    }
}
