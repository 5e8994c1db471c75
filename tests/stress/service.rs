//! The work of a long-running program, on schedulers that last for the whole soak.
//!
//! Random programs are over in milliseconds. This adds what takes time to pile up: timers that are far off, time slices
//! that are superseded, and the stacks of bursts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use marline::sync::{Event, WaitGroup};
use marline::{Scheduler, channel, task};

use crate::support::{KIB, below};

const DAY: Duration = Duration::from_secs(86_400);
const YEAR: Duration = Duration::from_secs(365 * 86_400);
const FRAMES: usize = 4;
/// Each frame computes for longer than its neighbour sleeps, so the neighbour has to wait for the end of a slice.
const FRAME: Duration = Duration::from_micros(1500);
const NAP: Duration = Duration::from_micros(200);
const REQUESTS: usize = 100;

/// How the thread that has started a burst waits for its end.
#[derive(Clone, Copy, Debug)]
pub enum Awaiting {
    Enter,
    WaitForAll,
    Join,
}

pub const AWAITINGS: [Awaiting; 3] = [Awaiting::Enter, Awaiting::WaitForAll, Awaiting::Join];

pub struct Service {
    /// Its only worker always has distant timers pending, so it can never start afresh with none.
    timed: Scheduler,
    bursty: Scheduler,
}

impl Service {
    pub fn start() -> Service {
        let build = |workers| Scheduler::builder().workers(workers).build().unwrap();
        let timed = build(1);
        timed.spawn(|| marline::sleep(YEAR));
        timed.spawn(|| task::timeout(YEAR, || Event::manual().wait()));
        Service { timed, bursty: build(2) }
    }

    pub fn tasks(&self) -> u64 {
        self.timed.metrics().spawned + self.bursty.metrics().spawned
    }

    /// Runs frames and requests on the worker, and requests on an entered thread too.
    pub fn serve(&self) {
        let worker = self.timed.spawn(|| {
            (0..FRAMES).for_each(|_| frame());
            requests();
        });
        self.timed.enter(|| {
            requests();
            worker.join().unwrap();
        });
    }

    /// Parks `size` tasks on dirty stacks, calls `at_peak`, and lets them end.
    pub fn burst(&self, size: usize, awaiting: Awaiting, at_peak: impl FnOnce()) {
        let shared = Arc::new((WaitGroup::new(size), Event::manual()));
        let spawn = |_| {
            let shared = Arc::clone(&shared);
            self.bursty.spawn(move || {
                let (arrivals, release) = &*shared;
                below(8 * KIB, || arrivals.done());
                release.wait();
            })
        };
        let tasks: Vec<_> = (0..size).map(spawn).collect();
        let (arrivals, release) = &*shared;
        arrivals.wait();
        at_peak();
        let join_all = || {
            release.signal();
            tasks.into_iter().for_each(|task| task.join().unwrap());
        };
        match awaiting {
            Awaiting::Enter => self.bursty.enter(join_all),
            Awaiting::Join => join_all(),
            Awaiting::WaitForAll => {
                release.signal();
                self.bursty.wait_for_all();
            }
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.timed.cancel_all();
    }
}

fn frame() {
    let sleeper = marline::spawn(|| marline::sleep(NAP));
    marline::yield_now();
    let start = Instant::now();
    while start.elapsed() < FRAME {
        marline::join(|| (), || ());
    }
    sleeper.join().unwrap();
}

/// Each request sets two distant timers, and is answered long before they are due.
fn requests() {
    for _ in 0..REQUESTS {
        let (reply, answer) = channel::bounded(1);
        marline::spawn(move || reply.send(()));
        task::timeout(DAY, || answer.recv_timeout(DAY)).unwrap().unwrap();
    }
}
