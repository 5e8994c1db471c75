//! What the OS knows about this process.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, io, mem};

static PAGE_TABLES: AtomicU64 = AtomicU64::new(0);

/// The most resident memory so far, plus any page tables that a workload has noted, in bytes.
pub fn peak_memory() -> u64 {
    status_bytes("VmHWM:") + PAGE_TABLES.load(Relaxed)
}

/// The kernel keeps no high-water mark for page tables, so a workload calls this at its own peak.
pub(crate) fn note_page_tables() {
    PAGE_TABLES.fetch_max(status_bytes("VmPTE:"), Relaxed);
}

fn status_bytes(key: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").expect("cannot read /proc/self/status");
    let kib = status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok());
    kib.unwrap_or_else(|| panic!("/proc/self/status has no {key}")) * 1024
}

/// The processor time that all threads have used so far.
pub fn cpu_time() -> Duration {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// The processor time that the calling thread has used so far.
pub fn thread_cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    let status = unsafe { libc::clock_gettime(clock, &mut time) };
    assert_eq!(status, 0, "clock_gettime: {}", io::Error::last_os_error());
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Keeps the calling thread, and those it starts, on `count` cores: the worker count of a peer that has only threads.
pub fn confine_to_cores(count: usize) {
    confine_to_range(0..count);
}

/// As [`confine_to_cores`], with these positions among the cores that the thread may use.
pub fn confine_to_range(cores: Range<usize>) {
    // SAFETY: an all-zero `cpu_set_t` is the empty set, each call is given the set's true size, and every index is
    // below `CPU_SETSIZE`.
    unsafe {
        let (mut allowed, mut chosen): (libc::cpu_set_t, libc::cpu_set_t) = mem::zeroed();
        let size = size_of::<libc::cpu_set_t>();
        assert_eq!(libc::sched_getaffinity(0, size, &mut allowed), 0, "{}", io::Error::last_os_error());
        for core in (0..libc::CPU_SETSIZE as usize)
            .filter(|&core| libc::CPU_ISSET(core, &allowed))
            .take(cores.end)
            .skip(cores.start)
        {
            libc::CPU_SET(core, &mut chosen);
        }
        assert_eq!(libc::sched_setaffinity(0, size, &chosen), 0, "{}", io::Error::last_os_error());
    }
}

/// Lets the process open as many files as the system allows it.
pub fn raise_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for reading and writing.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0, "{}", io::Error::last_os_error());
        limit.rlim_cur = limit.rlim_max;
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0, "{}", io::Error::last_os_error());
    }
}
