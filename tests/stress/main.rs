//! Seeded random programs that nest every construct in every other, with panics and cancellations at odd moments.
//!
//! No program can deadlock, so a hang is a lost wake or a lost cancellation. Any panic but a planned one ends the
//! process with the seed and a dump, so no program can swallow a failed assertion. A seed fixes the programs and the
//! scheduler's settings; it fixes the order of events only in a simulated round.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `MARLINE_STRESS_SEED` | The seed of the first round; 0 by default |
//! | `MARLINE_STRESS_ROUNDS` | How many rounds to run; 20 by default |
//! | `MARLINE_STRESS_SECONDS` | Soak for this long instead, print progress, and check that memory stays flat |
//! | `MARLINE_STRESS_TASKS` | Soak until this many tasks have been spawned, or until the seconds are up |
//! | `MARLINE_STRESS_SWARM` | Programs also run random trees of up to this many tiny tasks; none by default |
//! | `MARLINE_STRESS_REPEAT` | If 1, every round has the first one's seed |
//! | `MARLINE_STRESS_WITHOUT` | Names from `steps.rs` and `settings.rs` to leave out, with commas between |
//! | `MARLINE_STRESS_PATIENCE` | After how many seconds a round counts as hung; 90 by default |
//! | `MARLINE_STRESS_LOAD` | Run no programs: only keep this many threads busy for `MARLINE_STRESS_SECONDS` |
//!
//! A sleep is a step of a random program, varies a race, or paces a poll. No check relies on its length.

#[path = "../common/mod.rs"]
mod common;
#[path = "../suite/support.rs"]
#[allow(dead_code, reason = "the suite uses the rest")]
mod support;

mod channels;
mod failure;
mod guests;
mod heap;
mod hook;
mod isolation;
mod locks;
mod meetings;
mod process;
mod program;
mod races;
mod round;
mod schedulers;
mod service;
mod settings;
mod soak;
mod stacks;
mod standing;
mod steps;
mod swarm;
mod tasks;
mod unwinding;
mod world;

use std::thread;
use std::time::Duration;

use round::Rounds;
use settings::number as setting;
use soak::Goal;

/// The only test of this binary, because it takes over the panic hook and counts the process's threads.
#[test]
fn random_programs_conserve_tasks_messages_and_resources() {
    let (first, count) = (setting("SEED").unwrap_or(0), setting("ROUNDS").unwrap_or(20));
    let (duration, step) = (setting("SECONDS").map(Duration::from_secs), u64::from(setting("REPEAT") != Some(1)));
    if let Some(threads) = setting("LOAD") {
        let duration = duration.expect("MARLINE_STRESS_LOAD needs MARLINE_STRESS_SECONDS");
        return thread::scope(|s| (0..threads).for_each(|_| _ = s.spawn(|| support::spin_for(duration))));
    }
    settings::check_names();
    failure::install();
    let threads = process::threads("");
    let mut rounds = Rounds::new(first, step);
    match (duration, setting("TASKS")) {
        (None, None) => (0..count).for_each(|_| rounds.run_next()),
        (duration, tasks) => soak::run(&mut rounds, &Goal { duration, tasks }),
    }
    drop(rounds);
    process::expect_threads("", threads);
}
