//! What waiting tasks cost in memory and mappings.

use std::os::fd::AsRawFd;
use std::{fs, io, ptr};

use marline::sync::{Event, WaitGroup};

use super::resident_bytes;
use crate::common::{in_child, with_pool};
use crate::support::*;

/// Parks `tasks` at once, each `depth` bytes down its stack, and calls `meanwhile`.
fn while_parked<R>(tasks: usize, depth: usize, meanwhile: impl FnOnce() -> R) -> R {
    let (arrived, gate) = (WaitGroup::new(tasks), Event::manual());
    marline::scope(|s| {
        for _ in 0..tasks {
            s.spawn(|| {
                below(depth, || {
                    arrived.done();
                    gate.wait();
                })
            });
        }
        arrived.wait();
        let _open = OnDrop::new(|| gate.signal());
        meanwhile()
    })
}

/// Whether `MADV_GUARD_INSTALL` makes a page fault. It came in Linux 6.13, and qemu accepts it and does nothing.
fn guard_markers_work() -> bool {
    const MADV_GUARD_INSTALL: libc::c_int = 102;
    let (_reader, writer) = io::pipe().unwrap();
    // SAFETY: the page is new, and only the kernel reads it.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), 1, libc::PROT_READ, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        assert_ne!(page, libc::MAP_FAILED);
        libc::madvise(page, 1, MADV_GUARD_INSTALL) == 0 && libc::write(writer.as_raw_fd(), page, 1) < 0
    }
}

#[test]
fn a_hundred_thousand_tasks_park_at_once_or_ten_thousand_without_guard_markers() {
    in_child(|| {
        let (tasks, most_mappings) = if guard_markers_work() { (100_000, 1000) } else { (10_000, 21_000) };
        with_pool(2, |scheduler| {
            while_parked(tasks, 0, || {
                until_parked(scheduler, tasks);
                let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
                assert!(mappings <= most_mappings, "{mappings} mappings for {tasks} tasks");
            });
        });
    })
    .assert_finished();
}

#[test]
fn idle_stacks_go_back_to_the_system() {
    in_child(|| {
        for workers in [0, 2] {
            with_pool(workers, |_| {
                let before = resident_bytes();
                let peak = while_parked(1000, 128 * KIB, resident_bytes);
                assert!(peak > before + 100 * MIB, "{before} bytes rose to only {peak}");
                until(|| {
                    marline::sleep(BRIEF * 5);
                    resident_bytes() < before + 25 * MIB
                });
            });
        }
    })
    .assert_finished();
}

#[test]
fn wait_any_in_a_long_loop_does_not_grow() {
    in_child(|| {
        with_pool(0, |_| {
            let (never, ping, pong) = (Event::manual(), Event::auto(), Event::auto());
            let resident_after = |rounds| {
                let wait = || assert_eq!(Event::wait_any(&[&never, &never, &never, &ping]), 3);
                marline::scope(|s| {
                    s.spawn(|| {
                        for _ in 0..rounds {
                            ping.signal();
                            pong.wait();
                        }
                    });
                    s.spawn(|| {
                        for _ in 0..rounds {
                            wait();
                            pong.signal();
                        }
                    });
                });
                resident_bytes()
            };
            // Even a word left behind on each idle event would come to 2.4 MB.
            // A leak grows every time, whereas an emulator's own memory does now and then.
            let mut sizes = vec![resident_after(1000)];
            while !sizes.windows(2).any(|pair| pair[1] < pair[0] + MIB) {
                assert!(sizes.len() <= 3, "the resident bytes kept growing: {sizes:?}");
                sizes.push(resident_after(100_000));
            }
        });
    })
    .assert_finished();
}
