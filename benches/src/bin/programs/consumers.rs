//! Many consumers wait on one channel, where bursts arrive that have a job for each worker. The producer collects the
//! results of one burst before it sends the next.
//!
//! A burst takes the time of one job only if its messages go to consumers on different workers.

use std::time::{Duration, Instant};

use marline_benches::pools;

use crate::balance;
use crate::job::{Job, Receipt};
use crate::measure::{Setting, tokio_builder};
use crate::table::Table;

const CONSUMERS_PER_WORKER: usize = 16;
const BURSTS: usize = 30;
const LENGTH: Duration = Duration::from_millis(5);
/// The consumers get this long to start, which is not timed.
const TIME_TO_START: Duration = Duration::from_millis(50);

pub fn run(setting: Setting, table: &mut Table) {
    let job = Job::new(setting.mode, LENGTH);
    let bursts = setting.shorten(BURSTS);
    let marline = |workers, job| with_marline(workers, job, bursts);
    let tokio = |workers, job| with_tokio(workers, job, bursts);
    balance::compare(setting, table, job, bursts * setting.workers, &marline, &tokio);
}

fn with_marline(workers: usize, job: Job, bursts: usize) -> (Duration, Receipt) {
    pools::marline(workers).enter(|| {
        let (requests, inbox) = marline::channel::unbounded();
        let (outbox, results) = marline::channel::unbounded();
        for _ in 0..CONSUMERS_PER_WORKER * workers {
            let (inbox, outbox) = (inbox.clone(), outbox.clone());
            marline::spawn(move || {
                for id in inbox {
                    outbox.send(job.run(id)).unwrap();
                }
            });
        }
        marline::sleep(TIME_TO_START);
        let start = Instant::now();
        let mut receipts = Vec::new();
        for burst in 0..bursts {
            for id in burst * workers..(burst + 1) * workers {
                requests.send(id).unwrap();
            }
            receipts.extend(results.iter().take(workers));
        }
        (start.elapsed(), receipts.into_iter().sum())
    })
}

fn with_tokio(workers: usize, job: Job, bursts: usize) -> (Duration, Receipt) {
    tokio_builder(workers).build().unwrap().block_on(async {
        // tokio has no channel that shares its messages among receivers, and its documentation points to this one.
        let (requests, inbox) = async_channel::unbounded();
        let (outbox, mut results) = tokio::sync::mpsc::unbounded_channel();
        for _ in 0..CONSUMERS_PER_WORKER * workers {
            let (inbox, outbox) = (inbox.clone(), outbox.clone());
            tokio::spawn(async move {
                while let Ok(id) = inbox.recv().await {
                    outbox.send(job.run(id)).unwrap();
                }
            });
        }
        tokio::time::sleep(TIME_TO_START).await;
        let start = Instant::now();
        let mut receipts = Vec::new();
        for burst in 0..bursts {
            for id in burst * workers..(burst + 1) * workers {
                requests.send(id).await.unwrap();
            }
            for _ in 0..workers {
                receipts.push(results.recv().await.unwrap());
            }
        }
        (start.elapsed(), receipts.into_iter().sum())
    })
}
