//! The programs whose system calls and steals are counted. Each runs a job on every input in a range, from a worker.

use std::ops::Range;
use std::pin::Pin;

use rayon::prelude::*;
use tokio::sync::mpsc;

use crate::job::{Job, Receipt};

pub type Round = fn(Job, Range<usize>) -> Receipt;
pub type AsyncRound = fn(Job, Range<usize>) -> Pin<Box<dyn Future<Output = Receipt> + Send>>;

pub struct Shape {
    pub marline: Round,
    pub peer: Peer,
}

/// rayon's tasks cannot wait for a message, so tokio is the peer wherever one does.
#[derive(Clone, Copy)]
pub enum Peer {
    Rayon(Round),
    Tokio(AsyncRound),
}

pub const LOOP: Shape = Shape {
    marline: |job, ids| marline::parallel::map(ids, |id| job.run(id)).into_iter().sum(),
    peer: Peer::Rayon(|job, ids| ids.into_par_iter().map(|id| job.run(id)).collect::<Vec<_>>().into_iter().sum()),
};

/// Every task but the leaves spawns its children in a scope, and waits for them.
pub const TREE: Shape = Shape { marline: marline_tree, peer: Peer::Rayon(rayon_tree) };

/// Two tasks pass one message back and forth, so all the other workers have nothing to do.
pub const PING_PONG: Shape =
    Shape { marline: marline_ping_pong, peer: Peer::Tokio(|job, ids| Box::pin(tokio_ping_pong(job, ids))) };

/// One task spawns all the others and keeps no handles. They report on a channel.
pub const DETACHED: Shape =
    Shape { marline: marline_detached, peer: Peer::Tokio(|job, ids| Box::pin(tokio_detached(job, ids))) };

const BRANCHES: usize = 4;

/// Divides `ids` among at most [`BRANCHES`] children.
fn branches(ids: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let (size, end) = (ids.len().div_ceil(BRANCHES), ids.end);
    ids.step_by(size).map(move |start| start..end.min(start + size))
}

fn marline_tree(job: Job, ids: Range<usize>) -> Receipt {
    if ids.len() == 1 {
        return job.run(ids.start);
    }
    let mut receipts = [Receipt::default(); BRANCHES];
    marline::scope(|s| {
        for (ids, receipt) in branches(ids).zip(&mut receipts) {
            s.spawn(move || *receipt = marline_tree(job, ids));
        }
    });
    receipts.into_iter().sum()
}

fn rayon_tree(job: Job, ids: Range<usize>) -> Receipt {
    if ids.len() == 1 {
        return job.run(ids.start);
    }
    let mut receipts = [Receipt::default(); BRANCHES];
    rayon::scope(|s| {
        for (ids, receipt) in branches(ids).zip(&mut receipts) {
            s.spawn(move |_| *receipt = rayon_tree(job, ids));
        }
    });
    receipts.into_iter().sum()
}

fn marline_ping_pong(job: Job, ids: Range<usize>) -> Receipt {
    let (ping, pings) = marline::channel::bounded(1);
    let (pong, pongs) = marline::channel::bounded(1);
    marline::spawn(move || {
        for id in pings {
            pong.send(job.run(id)).unwrap();
        }
    });
    let ask = |id| {
        ping.send(id).unwrap();
        pongs.recv().unwrap()
    };
    ids.map(ask).sum()
}

async fn tokio_ping_pong(job: Job, ids: Range<usize>) -> Receipt {
    let (ping, mut pings) = mpsc::channel(1);
    let (pong, mut pongs) = mpsc::channel(1);
    tokio::spawn(async move {
        while let Some(id) = pings.recv().await {
            pong.send(job.run(id)).await.unwrap();
        }
    });
    let mut receipts = Vec::new();
    for id in ids {
        ping.send(id).await.unwrap();
        receipts.push(pongs.recv().await.unwrap());
    }
    receipts.into_iter().sum()
}

fn marline_detached(job: Job, ids: Range<usize>) -> Receipt {
    let (outbox, results) = marline::channel::unbounded();
    for id in ids {
        let outbox = outbox.clone();
        marline::spawn(move || outbox.send(job.run(id)).unwrap());
    }
    drop(outbox);
    results.into_iter().sum()
}

async fn tokio_detached(job: Job, ids: Range<usize>) -> Receipt {
    let (outbox, mut results) = mpsc::unbounded_channel();
    for id in ids {
        let outbox = outbox.clone();
        tokio::spawn(async move { outbox.send(job.run(id)).unwrap() });
    }
    drop(outbox);
    let mut receipts = Vec::new();
    while let Some(receipt) = results.recv().await {
        receipts.push(receipt);
    }
    receipts.into_iter().sum()
}
