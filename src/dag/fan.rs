//! A long list of nodes that several tasks work through.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::node::Index;
use crate::base::UpdateIf;

/// A stretch of a list. Clones share it, and each node is claimed once.
#[derive(Clone)]
pub(super) struct Fan<'run> {
    nodes: &'run [Index],
    /// The first unclaimed position in the low half, and the end in the high half.
    left: Arc<CachePadded<AtomicU64>>,
}

fn pack(start: u32, end: u32) -> u64 {
    u64::from(end) << 32 | u64::from(start)
}

fn unpack(left: u64) -> (u32, u32) {
    (left as u32, (left >> 32) as u32)
}

impl<'run> Fan<'run> {
    /// No list is longer than the graph, whose nodes have 32-bit numbers.
    pub(super) fn new(nodes: &'run [Index]) -> Fan<'run> {
        Fan { nodes, left: Arc::new(AtomicU64::new(pack(0, nodes.len() as u32)).into()) }
    }

    /// Claims the next node, if there is one and it is `wanted`.
    #[inline]
    pub(super) fn claim_if(&self, wanted: impl Fn(Index) -> bool) -> Option<Index> {
        let advance = |left| {
            let (start, end) = unpack(left);
            (start < end && wanted(self.nodes[start as usize])).then_some(left + 1)
        };
        self.left.update_if(Relaxed, Relaxed, advance).ok().map(|left| self.nodes[unpack(left).0 as usize])
    }

    /// Takes the later half of what is left, so that two threads need not share one count.
    pub(super) fn split(&self) -> Option<Fan<'run>> {
        let middle = |start: u32, end: u32| start + (end - start) / 2;
        let halve = |left| {
            let (start, end) = unpack(left);
            (start < end).then(|| pack(start, middle(start, end)))
        };
        let (start, end) = unpack(self.left.update_if(Relaxed, Relaxed, halve).ok()?);
        Some(Fan::new(&self.nodes[middle(start, end) as usize..end as usize]))
    }
}
