//! Takes the nodes that are placed `Here` to the task that called `run`, since only that can spawn on its thread.
//!
//! No other node goes this way: the caller's thread may be busy for long, and must not hold up the rest of the graph.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::node::Index;
use crate::channel::{self, Receiver, Sender};

pub(super) struct HereQueue {
    /// How many nodes will come if none is skipped.
    expected: usize,
    /// `None` says that no more will come.
    sender: Sender<Option<Index>>,
    receiver: Receiver<Option<Index>>,
    /// How many could still make a node ready: the nodes in flight, and at first the caller.
    producers: AtomicUsize,
}

impl HereQueue {
    /// `None` if no node is expected. The caller counts as a producer.
    pub(super) fn new(expected: usize) -> Option<HereQueue> {
        let (sender, receiver) = (expected > 0).then(channel::unbounded)?;
        Some(HereQueue { expected, sender, receiver, producers: AtomicUsize::new(1) })
    }

    /// Only a producer may add another.
    pub(super) fn add_producer(&self) {
        self.producers.fetch_add(1, Relaxed);
    }

    pub(super) fn remove_producer(&self) {
        if self.producers.fetch_sub(1, AcqRel) == 1 {
            self.close();
        }
    }

    pub(super) fn push(&self, node: Index) {
        self.send(Some(node));
    }

    pub(super) fn close(&self) {
        self.send(None);
    }

    /// Unlike `send`, `try_send` is no cancellation point.
    fn send(&self, message: Option<Index>) {
        self.sender.try_send(message).expect("the channel is unbounded, and has a receiver");
    }

    /// The nodes as they become ready. Each step waits, and is a cancellation point.
    pub(super) fn nodes(&self) -> impl Iterator<Item = Index> {
        self.receiver.iter().take(self.expected).map_while(|node| node)
    }
}
