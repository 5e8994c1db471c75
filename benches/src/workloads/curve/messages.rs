//! Shapes whose tasks pass work to each other, beside tokio and beside threads with crossbeam's channels.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use marline::channel::{Receiver, bounded};
use tokio::sync::mpsc;

use super::{MICROSECOND, compute_for, job, on_a_task_each, on_marline, on_threads, on_tokio, tallied, work};
use crate::{Bench, Sample, pools, process, tally};

pub fn marline_pairs(bench: Bench) {
    on_marline(bench, 4, |ids| {
        let ((to_partner, inbox), (outbox, from_partner)) = (bounded(1), bounded(1));
        let partner = marline::spawn(move || inbox.iter().for_each(|id| outbox.send(echo(id)).unwrap()));
        for id in ids {
            to_partner.send(id).unwrap();
            work(from_partner.recv().unwrap(), MICROSECOND);
        }
        drop(to_partner);
        partner.join().unwrap();
    });
}

pub fn tokio_pairs(bench: Bench) {
    on_tokio(pools::tokio(bench.workers), bench, 4, |ids| async {
        let ((to_partner, mut inbox), (outbox, mut from_partner)) = (mpsc::channel(1), mpsc::channel(1));
        let partner = tokio::spawn(async move {
            while let Some(id) = inbox.recv().await {
                outbox.send(echo(id)).await.unwrap();
            }
        });
        for id in ids {
            to_partner.send(id).await.unwrap();
            work(from_partner.recv().await.unwrap(), MICROSECOND);
        }
        drop(to_partner);
        partner.await.unwrap();
    });
}

fn echo(id: u64) -> u64 {
    compute_for(MICROSECOND);
    id
}

/// It never passes, so what is measured is setting a timer and taking it back.
const TIMEOUT: Duration = Duration::from_secs(30);

fn subtask(part: u64) -> u64 {
    compute_for(4 * MICROSECOND);
    part
}

/// The halves of a request's number go through its subtasks, so that the answer needs both.
fn halves(id: u64) -> [u64; 2] {
    [id / 2, id.div_ceil(2)]
}

fn respond(id: u64) {
    work(id, 2 * MICROSECOND);
}

pub fn marline_requests(bench: Bench) {
    on_marline(bench, 4, |ids| {
        for id in ids {
            let request = || {
                let [a, b] = halves(id).map(|half| marline::spawn(move || subtask(half)));
                a.join().unwrap() + b.join().unwrap()
            };
            respond(marline::task::timeout(TIMEOUT, request).unwrap());
        }
    });
}

pub fn tokio_requests(bench: Bench) {
    on_tokio(pools::tokio_with_timers(bench.workers), bench, 4, |ids| async {
        for id in ids {
            let request = async {
                let [a, b] = halves(id).map(|half| tokio::spawn(async move { subtask(half) }));
                a.await.unwrap() + b.await.unwrap()
            };
            respond(tokio::time::timeout(TIMEOUT, request).await.unwrap());
        }
    });
}

const CONNECTIONS: usize = 64;
const BACKLOG: usize = 8;
const SETTLE: Duration = Duration::from_millis(5);

fn serve(id: u64) {
    work(id, 10 * MICROSECOND);
}

/// `connect` starts a task that serves a channel. Dropping the sender ends that task, and `join` waits for it.
fn trickle<S, H>(bench: Bench, connect: impl Fn() -> (S, H), send: impl Fn(&S, u64), join: impl Fn(H)) {
    let n = bench.n;
    bench.custom(|| {
        let (senders, tasks): (Vec<_>, Vec<_>) = (0..CONNECTIONS).map(|_| connect()).unzip();
        // Starting and ending the tasks wakes every worker, which is not what a trickle costs.
        thread::sleep(SETTLE);
        let start = process::cpu_time();
        for (id, sender) in (0..n).zip(senders.iter().cycle()) {
            send(sender, id);
            thread::sleep(Duration::from_micros(50));
        }
        let time = process::cpu_time() - start;
        drop(senders);
        tasks.into_iter().for_each(&join);
        Sample::new(tally::take(), time)
    });
}

pub fn marline_trickle(bench: Bench) {
    let scheduler = pools::marline(bench.workers);
    let connect = || {
        let (sender, receiver) = bounded(BACKLOG);
        (sender, scheduler.spawn(move || receiver.iter().for_each(serve)))
    };
    trickle(bench, connect, |sender, id| sender.send(id).unwrap(), |task| task.join().unwrap());
}

pub fn tokio_trickle(bench: Bench) {
    let runtime = pools::tokio(bench.workers);
    let connect = || {
        let (sender, mut receiver) = mpsc::channel(BACKLOG);
        let task = runtime.spawn(async move {
            while let Some(id) = receiver.recv().await {
                serve(id);
            }
        });
        (sender, task)
    };
    trickle(bench, connect, |sender, id| sender.blocking_send(id).unwrap(), |task| runtime.block_on(task).unwrap());
}

const CAPACITY: usize = 1024;

/// Both libraries give their channels the same methods.
macro_rules! queue {
    ($name:ident, $bounded:path, $on:expr) => {
        pub fn $name(bench: Bench) {
            let (sender, receiver) = $bounded(CAPACITY);
            $on(bench, |ids: Range<u64>| {
                for id in ids {
                    sender.send(id).unwrap();
                    job(receiver.recv().unwrap());
                }
            });
        }
    };
}

queue!(marline_queue, bounded, on_a_task_each);
queue!(crossbeam_queue, crossbeam_channel::bounded, on_threads);

pub fn marline_feed(bench: Bench) {
    let (n, workers, scheduler) = (bench.n, bench.workers, pools::marline(bench.workers));
    let run = || {
        let (sender, receiver) = bounded(CAPACITY);
        let consume = |receiver: Receiver<u64>| scheduler.spawn(move || receiver.iter().for_each(job));
        let consumers: Vec<_> = vec![receiver; workers].into_iter().map(consume).collect();
        (0..n).for_each(move |id| sender.send(id).unwrap());
        consumers.into_iter().for_each(|consumer| consumer.join().unwrap());
    };
    bench.custom(|| tallied(run));
}

pub fn crossbeam_feed(bench: Bench) {
    let (n, threads) = (bench.n, pools::rayon(bench.workers));
    let run = || {
        let (sender, receiver) = crossbeam_channel::bounded(CAPACITY);
        threads.in_place_scope(|s| {
            s.spawn_broadcast(|_, _| receiver.iter().for_each(job));
            (0..n).for_each(move |id| sender.send(id).unwrap());
        });
    };
    bench.custom(|| tallied(run));
}
