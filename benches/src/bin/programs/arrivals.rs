//! Long-lived tasks arrive one at a time, as connections do, and later all have work at once.
//!
//! Each finds the pool idle, so nothing forces them apart as they start. Only the work is timed.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use marline::scheduler::Handle;
use marline::sync::Event;
use marline_benches::pools;
use tokio::sync::watch;

use crate::balance::{self, Program};
use crate::job::{Job, Mode, Receipt};
use crate::measure::{Setting, tokio_builder};
use crate::table::Table;

const TASKS_PER_WORKER: usize = 8;
/// This is long enough for the workers to go to sleep between arrivals.
const GAP: Duration = Duration::from_millis(1);

pub fn from_a_thread(setting: Setting, table: &mut Table) {
    let marline = |workers, job| with_marline(&pools::marline(workers), job, thread::sleep);
    // The future of `block_on` runs on the calling thread, as the body of `#[tokio::main]` does.
    let tokio = |workers, job| tokio_builder(workers).build().unwrap().block_on(with_tokio(workers, job));
    compare(setting, table, &marline, &tokio);
}

pub fn from_a_task(setting: Setting, table: &mut Table) {
    let marline = |workers, job| {
        let accept = move || with_marline(&marline::scheduler::current(), job, marline::sleep);
        pools::in_task(&pools::marline(workers), accept)
    };
    let tokio = |workers, job| {
        let runtime = tokio_builder(workers).build().unwrap();
        runtime.block_on(runtime.spawn(with_tokio(workers, job))).unwrap()
    };
    compare(setting, table, &marline, &tokio);
}

fn compare(setting: Setting, table: &mut Table, marline: Program, tokio: Program) {
    // A simulation has hundreds of jobs, which at worst run one after another, so its jobs are shorter.
    let length = Duration::from_millis(if setting.mode == Mode::Simulation { 4 } else { 20 });
    let job = Job::new(setting.mode, length);
    balance::compare(setting, table, job, TASKS_PER_WORKER * setting.workers, marline, tokio);
}

fn with_marline(scheduler: &Handle, job: Job, sleep: fn(Duration)) -> (Duration, Receipt) {
    let go = Arc::new(Event::manual());
    let mut tasks = Vec::new();
    for id in 0..TASKS_PER_WORKER * scheduler.workers() {
        let go = go.clone();
        tasks.push(scheduler.spawn(move || {
            go.wait();
            job.run(id)
        }));
        sleep(GAP);
    }
    let start = Instant::now();
    go.signal();
    let receipt = tasks.into_iter().map(|task| task.join().unwrap()).sum();
    (start.elapsed(), receipt)
}

async fn with_tokio(workers: usize, job: Job) -> (Duration, Receipt) {
    let (go, gone) = watch::channel(false);
    let mut tasks = tokio::task::JoinSet::new();
    for id in 0..TASKS_PER_WORKER * workers {
        let mut gone = gone.clone();
        tasks.spawn(async move {
            gone.wait_for(|&go| go).await.unwrap();
            job.run(id)
        });
        tokio::time::sleep(GAP).await;
    }
    let start = Instant::now();
    go.send_replace(true);
    let receipt = tasks.join_all().await.into_iter().sum();
    (start.elapsed(), receipt)
}
