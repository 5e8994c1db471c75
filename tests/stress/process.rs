//! What the kernel says of this process. Without `/proc` there are no readings.

use std::fs;

use crate::support::hold_thread_until;

/// How many threads have a name that starts with `prefix`.
pub fn threads(prefix: &str) -> usize {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    names.filter(|name| name.starts_with(prefix)).count()
}

/// The kernel lists a thread for a moment after it has been joined.
pub fn expect_threads(prefix: &str, most: usize) {
    hold_thread_until(|| threads(prefix) <= most);
}

/// Once large blocks have been freed, glibc lets megabytes stay at the end of each thread's arena, where `malloc_trim`
/// does not reach. They would look like a leak.
pub fn keep_arenas_trimmed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes no pointers.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 10);
    }
}

/// Resident memory, less what the allocator merely keeps at hand.
pub fn resident_kib() -> usize {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
    let status = fs::read_to_string("/proc/self/status").expect("a soak reads its memory from /proc");
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.and_then(|line| line.split_whitespace().next()?.parse().ok()).expect("the status has VmRSS")
}
