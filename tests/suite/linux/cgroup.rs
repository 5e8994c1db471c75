//! A limit on processor time, read from files that stand in for the kernel's.

use std::ffi::CStr;
use std::{fs, ptr};

use marline::Scheduler;

use crate::common::{in_child, runner};

/// Gives the calling thread mounts of its own, with each of `directories` empty. False if that is not permitted.
fn hide(directories: &[&CStr]) -> bool {
    // SAFETY: the calls only read the strings, and the first two see to it that no other process is affected.
    unsafe {
        let cover = |at: &&CStr| libc::mount(c"none".as_ptr(), at.as_ptr(), c"tmpfs".as_ptr(), 0, ptr::null()) == 0;
        libc::unshare(libc::CLONE_NEWNS) == 0
            && libc::mount(ptr::null(), c"/".as_ptr(), ptr::null(), libc::MS_REC | libc::MS_PRIVATE, ptr::null()) == 0
            && directories.iter().all(cover)
    }
}

#[test]
fn the_quota_of_a_parent_group_limits_the_number_of_workers() {
    in_child(|| {
        // qemu answers for some of `/proc` itself, and a sanitizer needs the real one.
        if runner().is_some() || cfg!(sanitizer) || !hide(&[c"/proc", c"/sys/fs/cgroup"]) {
            return;
        }
        ["/proc/self", "/sys/fs/cgroup/parent/own"].into_iter().for_each(|path| fs::create_dir_all(path).unwrap());
        for (path, text) in [
            ("/proc/self/cgroup", "0::/parent/own\n"),
            ("/proc/self/mountinfo", "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"),
            ("/sys/fs/cgroup/parent/cpu.max", "100000 100000\n"),
            ("/sys/fs/cgroup/parent/own/cpu.max", "max 100000\n"),
            ("/sys/fs/cgroup/parent/own/cgroup.controllers", "cpu\n"),
        ] {
            fs::write(path, text).unwrap();
        }
        assert_eq!(Scheduler::builder().build().unwrap().workers(), 1);
    })
    .assert_finished();
}
