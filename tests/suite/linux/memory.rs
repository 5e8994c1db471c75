//! What waiting tasks cost in memory and mappings.

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{fs, io, ptr, thread};

use marline::sync::{Event, WaitGroup};

use super::{process_status, resident_bytes};
use crate::common::{in_child, runner, with_pool, with_scheduler};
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
                    // The sleep only paces the loop.
                    marline::sleep(BRIEF * 5);
                    resident_bytes() < before + 25 * MIB
                });
            });
        }
    })
    .assert_finished();
}

/// Waits for the resident size to fall below `bytes`, without giving any scheduler a reason to wake.
#[track_caller]
fn assert_resident_falls_below(bytes: usize) {
    // It should take about two seconds. The rest is for a busy machine.
    let deadline = Instant::now() + AMPLE;
    while resident_bytes() >= bytes {
        assert!(Instant::now() < deadline, "{} bytes stayed, and fewer than {bytes} should", resident_bytes());
        // The sleep only paces the loop.
        thread::sleep(BRIEF * 5);
    }
}

#[test]
fn the_stacks_of_a_burst_go_back_however_it_was_awaited() {
    const TASKS: usize = 600;
    static GATE: Event = Event::manual();

    #[derive(Clone, Copy, Debug)]
    enum Awaited {
        Enter,
        WaitForAll,
        Join,
    }
    let variants = [Awaited::Enter, Awaited::WaitForAll, Awaited::Join].map(|awaited| [(awaited, 1), (awaited, 2)]);
    let exits = in_children(variants.as_flattened(), |(awaited, workers)| {
        with_scheduler(workers, |scheduler| {
            let before = resident_bytes();
            let tasks: Vec<_> = (0..TASKS).map(|_| scheduler.spawn(|| below(128 * KIB, || GATE.wait()))).collect();
            until_parked(&scheduler, TASKS);
            // Any trimming that the start of the burst set off would hide a fault. This only gives it the time to end.
            thread::sleep(Duration::from_millis(700));
            let burst = resident_bytes() - before;
            let join_all = || {
                GATE.signal();
                tasks.into_iter().for_each(|task| task.join().unwrap());
            };
            match awaited {
                Awaited::Enter => scheduler.enter(join_all),
                Awaited::Join => join_all(),
                Awaited::WaitForAll => {
                    GATE.signal();
                    scheduler.wait_for_all();
                }
            }
            assert!(burst > TASKS * 100 * KIB, "the burst took only {burst} bytes");
            assert_resident_falls_below(before + burst / 3);
        });
    });
    exits.iter().for_each(|exit| exit.assert_finished());
}

#[test]
#[cfg_attr(feature = "boost-context", ignore = "Boost's switch does not say how much of a stack is in use")]
fn a_task_that_stays_parked_gives_back_the_pages_that_an_earlier_task_dirtied() {
    const TASKS: usize = 200;
    const DIRT: usize = 256 * KIB;
    static GATE: Event = Event::manual();
    let exits = in_children(&[1, 2], |workers| {
        with_scheduler(workers, |scheduler| {
            let before = resident_bytes();
            let open = OnDrop::new(|| GATE.signal());
            let park_on_dirty_stack = |n: usize| {
                scheduler.spawn(|| below(DIRT, || ())).join().unwrap();
                scheduler.spawn(move || {
                    let in_use = std::hint::black_box([n as u8; 8 * KIB]);
                    GATE.wait();
                    assert!(std::hint::black_box(&in_use).iter().all(|&byte| byte == n as u8), "a live page went too");
                })
            };
            let tasks: Vec<_> = (0..TASKS).map(park_on_dirty_stack).collect();
            until_parked(&scheduler, TASKS);
            assert_resident_falls_below(before + TASKS * DIRT / 3);
            drop(open);
            tasks.into_iter().for_each(|task| task.join().unwrap());
        });
    });
    exits.iter().for_each(|exit| exit.assert_finished());
}

#[test]
#[cfg(target_env = "gnu")]
fn time_slices_beside_a_distant_timer_do_not_grow_the_heap() {
    fn heap_bytes() -> usize {
        // SAFETY: the call has no preconditions.
        let heap = unsafe { libc::mallinfo2() };
        heap.uordblks + heap.hblkhd
    }
    /// Computes for longer than a time slice, while a neighbour's short sleep comes to its end.
    fn compute_beside_a_sleeper() {
        let sleeper = marline::spawn(|| marline::sleep(Duration::from_micros(200)));
        marline::yield_now();
        let start = Instant::now();
        while start.elapsed() < Duration::from_micros(1500) {
            marline::join(|| (), || ());
        }
        sleeper.join().unwrap();
    }
    in_child(|| {
        with_scheduler(1, |scheduler| {
            // The sleep is a wait under test.
            let distant = scheduler.spawn(|| marline::sleep(AMPLE * 100));
            let _end = OnDrop::new(|| distant.cancel());
            let heap_after = |rounds| {
                (0..rounds).for_each(|_| compute_beside_a_sleeper());
                heap_bytes()
            };
            // The timer thread takes some of the heap when it starts, and the first rounds size the buffers.
            scheduler.run(|| marline::task::timeout(BRIEF / 10, forever)).unwrap_err();
            let (before, after) = scheduler.run(|| (heap_after(100), heap_after(300)));
            assert!(after < before + 4 * KIB, "the heap grew from {before} bytes to {after}");
        });
    })
    .assert_finished();
}

#[test]
fn wait_any_in_a_long_loop_does_not_grow() {
    // An emulator's own memory counts as resident, and grows when it will. `tests/allocations.rs` covers those targets.
    if runner().is_some() {
        return;
    }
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
                // The pages of the program's own file come in when they will, so they are left out.
                process_status("RssAnon") * KIB
            };
            // Even a word left behind on each idle event would come to 2.4 MB.
            let (before, after) = (resident_after(1000), resident_after(100_000));
            assert!(after < before + MIB, "the resident bytes grew from {before} to {after}");
        });
    })
    .assert_finished();
}

/// Under `mlockall` or strict overcommit, all that is mapped is charged to the process.
#[test]
fn little_more_is_mapped_than_the_stacks_in_use() {
    const STACK: usize = 16 * MIB;
    in_child(|| {
        marline::fiber::scope(|s| {
            s.set_stack_size(STACK);
            let before = process_status("VmSize") * KIB;
            for stacks in 1..=70 {
                s.spawn(|| s.root().switch_to()).switch_to();
                let mapped = (process_status("VmSize") * KIB).saturating_sub(before) / STACK;
                // The allocator may reserve as much as 8 of these for a new thread.
                assert!(mapped <= stacks + stacks / 8 + 4 + 8, "room for {mapped} stacks is mapped for {stacks}");
            }
        });
    })
    .assert_finished();
}
