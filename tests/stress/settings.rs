//! The settings of a run, from the environment. The root of the test lists them.

use std::env;
use std::sync::LazyLock;

use crate::steps::STEPS;

/// What can be left out besides the steps.
const EXTRAS: [&str; 5] = ["background", "dedicated", "hook_waits", "std_lock", "timed_out_waits"];

static LEFT_OUT: LazyLock<Vec<String>> = LazyLock::new(|| {
    let list = env::var("MARLINE_STRESS_WITHOUT").unwrap_or_default();
    list.split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect()
});

/// The most tasks that a swarm has for its numbers, or 0 for no swarms.
pub static SWARM: LazyLock<usize> = LazyLock::new(|| number("SWARM").unwrap_or(0) as usize);

pub fn number(name: &str) -> Option<u64> {
    let name = format!("MARLINE_STRESS_{name}");
    let text = env::var(&name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

/// Whether programs may use the step or the extra of this name.
pub fn includes(name: &str) -> bool {
    !LEFT_OUT.iter().any(|left_out| left_out == name)
}

/// A misspelt name would otherwise leave nothing out, and so point at the wrong cause.
pub fn check_names() {
    let known: Vec<_> = STEPS.iter().map(|step| step.name).chain(EXTRAS).collect();
    for name in LEFT_OUT.iter() {
        assert!(known.contains(&name.as_str()), "MARLINE_STRESS_WITHOUT has {name:?}, which is none of {known:?}");
    }
}
