//! What only the kernel can confirm. Each test runs in a child process, where no other test disturbs the readings.

mod affinity;
mod cgroup;
mod exhaustion;
mod fork;
mod idle;
#[cfg(all(target_env = "gnu", target_pointer_width = "64"))]
mod loader;
mod memory;
mod sandbox;
mod signals;

use std::fs;

/// The number on one line of a `status` file in `/proc`.
fn field(status: &str, name: &str) -> usize {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.and_then(|value| value.split_whitespace().next()?.parse().ok()).unwrap_or_else(|| panic!("no {name}"))
}

fn process_status(name: &str) -> usize {
    field(&fs::read_to_string("/proc/self/status").unwrap(), name)
}

fn resident_bytes() -> usize {
    process_status("VmRSS") * 1024
}
