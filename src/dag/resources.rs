//! Turns what nodes read and write into edges.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::node::Index;

/// A write sorts first, so that it is what counts for a node that also reads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    Write,
    Read,
}

/// An edge that keeps two uses of a resource in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ResourceEdge {
    pub(super) from: Index,
    pub(super) to: Index,
    pub(super) resource: Arc<str>,
}

/// The uses of each resource, in the order in which they were declared.
#[derive(Default)]
pub(super) struct Resources(BTreeMap<Arc<str>, Vec<(Index, Access)>>);

impl Resources {
    pub(super) fn declare(&mut self, node: Index, access: Access, resource: &str) {
        match self.0.get_mut(resource) {
            Some(uses) => uses.push((node, access)),
            None => _ = self.0.insert(resource.into(), vec![(node, access)]),
        }
    }

    /// The edges, sorted. There are at most two for each use.
    ///
    /// A reader follows the last writer. A writer follows the readers since then, or with none that writer itself.
    /// Every other pair that conflicts is joined by a path of these.
    pub(super) fn into_edges(self) -> Vec<ResourceEdge> {
        let mut edges = Vec::new();
        for (resource, mut uses) in self.0 {
            uses.sort_unstable();
            uses.dedup_by_key(|&mut (node, _)| node);
            let (mut writer, mut readers) = (None, Vec::new());
            for (node, access) in uses {
                let edge_from = |from| ResourceEdge { from, to: node, resource: Arc::clone(&resource) };
                if access == Access::Read || readers.is_empty() {
                    edges.extend(writer.map(edge_from));
                }
                match access {
                    Access::Read => readers.push(node),
                    Access::Write => {
                        edges.extend(readers.drain(..).map(edge_from));
                        writer = Some(node);
                    }
                }
            }
        }
        edges.sort_unstable();
        edges
    }
}
