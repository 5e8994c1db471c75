//! Frames at 60 Hz, each of which needs every core for 8 ms, beside background jobs that would fill every core.
//!
//! A background job is longer than a frame, so it has to be preempted for the frame to be on time. Both figures are
//! needed, because a scheduler that ran no background jobs would never be late. All contenders are kept on as many
//! cores as marline has workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use marline::task::{self, Priority};
use marline::{Scheduler, parallel, scheduler};
use marline_benches::pools;
use marline_benches::process::thread_cpu_time;
use tokio::task::JoinSet;

use crate::job::{Job, Mode, Receipt};
use crate::measure::{Setting, cores, in_turns, median, on_cores, tokio_builder};
use crate::table::{Figure, Table, Target};

const FRAMES: usize = 300;
const MOST_LATE: usize = 3;
const PERIOD: Duration = Duration::from_nanos(1_000_000_000 / 60);
const PIECES_PER_CORE: usize = 16;
const PIECE: Duration = Duration::from_micros(8000 / PIECES_PER_CORE as u64);
const BACKGROUND_JOB: Duration = Duration::from_millis(20);

pub fn run(setting: Setting, table: &mut Table) {
    let workers = setting.workers;
    let load = Load::new(workers.min(cores()), setting.shorten(FRAMES));
    let builder = || Scheduler::builder().workers(workers);
    let plain = || on_cores(workers, || with_marline(builder(), load));
    let background = || on_cores(workers, || with_marline(with_background_workers(builder(), load.cores), load));
    let tokio = || on_cores(workers, || with_tokio(workers, load));
    let [plain, background, tokio] = in_turns(setting.repeats, [&plain, &background, &tokio]);

    let mut print = |meaning: &str, runs: &[Outcome], figure: fn(&Outcome) -> f64, decimals: usize, target| {
        let context = format!("tokio {:.decimals$}", median(&tokio, figure));
        table.figure(setting, Figure { meaning, value: median(runs, figure), decimals, target, context });
    };
    let most_late = Target::AtMost(setting.shorten(MOST_LATE) as f64);
    let variants = [
        ("plain", plain, Target::None, Target::None),
        ("background workers", background, most_late, Target::AtLeast(0.8)),
    ];
    for (variant, runs, late, share) in variants {
        print(&format!("{variant}: late frames of {}", load.frames), &runs, |it| it.late, 0, late);
        print(&format!("{variant}: Low jobs' share of the spare time"), &runs, |it| it.share, 2, share);
    }
}

fn with_background_workers(builder: scheduler::Builder, _count: usize) -> scheduler::Builder {
    // PENDING: return `builder.background_workers(count)`. Until then these rows repeat the plain ones.
    builder
}

fn with_marline(builder: scheduler::Builder, load: Load) -> Outcome {
    pools::in_task(&builder.build().unwrap(), move || {
        let is_over = Arc::new(AtomicBool::new(false));
        let spawn = |id| {
            let is_over = is_over.clone();
            task::Builder::new().priority(Priority::Low).spawn(move || load.run_background(id, &is_over))
        };
        let mut frames = Frames::start();
        let background: Vec<_> = (0..load.background_jobs()).map(spawn).collect();
        for frame in 0..load.frames {
            marline::sleep(frames.due.saturating_duration_since(Instant::now()));
            frames.present(parallel::map(load.pieces(frame), |id| Done::by(load.piece, id)));
        }
        is_over.store(true, Relaxed);
        frames.outcome(load, background.into_iter().filter_map(|job| job.join().unwrap()).collect())
    })
}

/// tokio has no priorities. Its users send long jobs to the blocking pool, which they limit to the number of cores.
fn with_tokio(workers: usize, load: Load) -> Outcome {
    let runtime = tokio_builder(workers).max_blocking_threads(workers).build().unwrap();
    let game = runtime.spawn(async move {
        let is_over = Arc::new(AtomicBool::new(false));
        let mut frames = Frames::start();
        let mut background = JoinSet::new();
        for id in 0..load.background_jobs() {
            let is_over = is_over.clone();
            background.spawn_blocking(move || load.run_background(id, &is_over));
        }
        for frame in 0..load.frames {
            tokio::time::sleep_until(frames.due.into()).await;
            let pieces: JoinSet<_> = load.pieces(frame).map(|id| async move { Done::by(load.piece, id) }).collect();
            frames.present(pieces.join_all().await);
        }
        is_over.store(true, Relaxed);
        frames.outcome(load, background.join_all().await.into_iter().flatten().collect())
    });
    runtime.block_on(game).unwrap()
}

/// The work, which is the same for every contender.
#[derive(Clone, Copy)]
struct Load {
    cores: usize,
    frames: usize,
    piece: Job,
    background: Job,
}

impl Load {
    fn new(cores: usize, frames: usize) -> Load {
        Load {
            cores,
            frames,
            piece: Job::new(Mode::Computing, PIECE),
            background: Job::new(Mode::Computing, BACKGROUND_JOB),
        }
    }

    fn pieces(self, frame: usize) -> std::ops::Range<usize> {
        let count = PIECES_PER_CORE * self.cores;
        frame * count..(frame + 1) * count
    }

    /// These would fill every core for twice as long as the frames should take.
    fn background_jobs(self) -> usize {
        (2 * PERIOD * self.frames as u32).div_duration_f64(BACKGROUND_JOB).ceil() as usize * self.cores
    }

    /// Gives nothing for a job that was not finished by the last frame, whose time was therefore not spare time.
    fn run_background(self, id: usize, is_over: &AtomicBool) -> Option<Done> {
        (!is_over.load(Relaxed)).then(|| Done::by(self.background, id)).filter(|_| !is_over.load(Relaxed))
    }
}

/// A job that has run. Its cost is in processor time, because it may have been preempted.
struct Done {
    id: usize,
    receipt: Receipt,
    cost: Duration,
}

impl Done {
    fn by(job: Job, id: usize) -> Done {
        let start = thread_cpu_time();
        let receipt = job.run(id);
        Done { id, receipt, cost: thread_cpu_time() - start }
    }
}

/// The frames so far.
struct Frames {
    start: Instant,
    end: Instant,
    /// The next frame should begin at this time, and is late if it has not ended one period later.
    due: Instant,
    late: usize,
    pieces: Vec<Done>,
}

struct Outcome {
    late: f64,
    /// The background jobs' share of the processor time that the frames left over.
    share: f64,
}

impl Frames {
    fn start() -> Frames {
        let start = Instant::now();
        Frames { start, end: start, due: start + PERIOD, late: 0, pieces: Vec::new() }
    }

    fn present(&mut self, pieces: Vec<Done>) {
        self.end = Instant::now();
        let deadline = self.due + PERIOD;
        self.late += usize::from(self.end > deadline);
        // Lost time is not made up for, or one long stall would count as a run of late frames.
        self.due = deadline.max(self.end);
        self.pieces.extend(pieces);
    }

    fn outcome(self, load: Load, background: Vec<Done>) -> Outcome {
        let receipt = |jobs: &[Done]| jobs.iter().map(|job| job.receipt).sum();
        load.piece.check((0..load.frames).flat_map(|frame| load.pieces(frame)), receipt(&self.pieces));
        load.background.check(background.iter().map(|job| job.id), receipt(&background));
        let cost = |jobs: &[Done]| jobs.iter().map(|job| job.cost).sum::<Duration>().as_secs_f64();
        let spare = (self.end - self.start).as_secs_f64() * load.cores as f64 - cost(&self.pieces);
        Outcome { late: self.late as f64, share: cost(&background) / spare }
    }
}
