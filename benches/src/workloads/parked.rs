//! Very many tasks, all waiting at once. The event is set only when the last of them has started.

use std::panic;

use marline::sync::{Event, WaitGroup};
use tokio::sync::Semaphore;

use crate::pools::{self, Countdown, in_task, in_tokio_task, leak};
use crate::{Bench, Figure, Implementation, Pace, Sweep, Target, Workload, process, tally};

pub const PARKED: Workload = Workload {
    name: "parked",
    about: "{n} tasks wait on one event, then finish; memory includes page tables",
    size: |factor| 1e6 * factor,
    answer: |n| n,
    figure: Figure::Total,
    sweep: Sweep::Only(2),
    pace: Pace::Once,
    implementations: &[
        Implementation::rust("marline", marline),
        Implementation::rust("tokio", tokio),
        Implementation::rust("may", may),
        Implementation::GO,
    ],
    targets: &[Target::ratio(1.25, "go"), Target::MemoryEach { of: "marline", at_most: 17 << 9 }],
};

fn marline(bench: Bench) {
    let (n, scheduler) = (bench.n, pools::marline(bench.workers));
    bench.wall(|| {
        in_task(&scheduler, move || {
            let (started, release) = (WaitGroup::new(n as usize), Event::manual());
            marline::scope(|s| {
                for _ in 0..n {
                    s.spawn(|| {
                        started.done();
                        release.wait();
                        tally::hit();
                    });
                }
                started.wait();
                process::note_page_tables();
                release.signal();
            });
            tally::take()
        })
    });
}

fn tokio(bench: Bench) {
    let (n, runtime) = (bench.n, pools::tokio(bench.workers));
    bench.wall(|| {
        in_tokio_task(&runtime, async move {
            let (started, finished, release) = (Countdown::new(n), Countdown::new(n), leak(Semaphore::new(0)));
            for _ in 0..n {
                tokio::spawn(async move {
                    started.done();
                    // Closing a semaphore is tokio's manual event.
                    let _closed = release.acquire().await;
                    tally::hit();
                    finished.done();
                });
            }
            started.wait().await;
            process::note_page_tables();
            release.close();
            finished.wait().await;
            tally::take()
        })
    });
}

fn may(bench: Bench) {
    pools::configure_may(bench.workers);
    let n = bench.n;
    bench.wall(|| {
        let (started, release) = (may::sync::WaitGroup::new(), leak(may::sync::SyncFlag::new()));
        let spawn = |count| {
            let started = started.clone();
            let spawned = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                may::go!(move || {
                    drop(started);
                    release.wait();
                })
            }));
            spawned.unwrap_or_else(|_| {
                eprintln!("no stack after {count} tasks");
                std::process::exit(1)
            })
        };
        let handles: Vec<_> = (0..n).map(spawn).collect();
        started.wait();
        process::note_page_tables();
        release.fire();
        handles.into_iter().filter_map(|handle| handle.join().ok()).count() as u64
    });
}
