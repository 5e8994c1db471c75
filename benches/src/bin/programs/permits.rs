//! Jobs queue behind a semaphore that has a permit for each worker. Each waits once under its permit, as if to read a
//! file, and then computes.
//!
//! The cores are all busy only while the holders of the permits are on different workers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use marline_benches::pools;
use tokio::task::JoinSet;

use crate::balance;
use crate::job::{Job, Receipt};
use crate::measure::{Setting, tokio_builder};
use crate::table::Table;

const JOBS: usize = 200;
const LENGTH: Duration = Duration::from_millis(5);

pub fn run(setting: Setting, table: &mut Table) {
    // Many workers have only a few jobs each. Those are longer, or the time would go to starting the blocking threads.
    let length = LENGTH * setting.workers.div_ceil(16) as u32;
    balance::compare(setting, table, Job::new(setting.mode, length), JOBS, &with_marline, &with_tokio);
}

fn with_marline(workers: usize, job: Job) -> (Duration, Receipt) {
    pools::marline(workers).enter(|| {
        let permits = &marline::sync::Semaphore::new(workers);
        let start = Instant::now();
        let receipt = marline::scope(|s| {
            let spawn = |id| {
                s.spawn(move || {
                    let _permit = permits.acquire();
                    marline::blocking(|| ());
                    job.run(id)
                })
            };
            let tasks: Vec<_> = (0..JOBS).map(spawn).collect();
            tasks.into_iter().map(|task| task.join().unwrap()).sum()
        });
        (start.elapsed(), receipt)
    })
}

fn with_tokio(workers: usize, job: Job) -> (Duration, Receipt) {
    tokio_builder(workers).build().unwrap().block_on(async {
        let permits = Arc::new(tokio::sync::Semaphore::new(workers));
        let start = Instant::now();
        let mut tasks = JoinSet::new();
        for id in 0..JOBS {
            let permits = permits.clone();
            tasks.spawn(async move {
                let _permit = permits.acquire().await.unwrap();
                tokio::task::spawn_blocking(|| ()).await.unwrap();
                job.run(id)
            });
        }
        let receipt = tasks.join_all().await.into_iter().sum();
        (start.elapsed(), receipt)
    })
}
