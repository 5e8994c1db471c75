//! What a graph asks of its runs besides the order of its edges: options, a limit and pools.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::pools::Pools;
use super::{CycleError, Index, Shape};
use crate::context;
use crate::task::{self, Place, Scope};

/// What a [`Builder`](super::Builder) has been told. Only the nodes that it was told about take any room.
#[derive(Default)]
pub(super) struct Settings {
    pub(super) options: BTreeMap<Index, task::Builder>,
    pub(super) limit: Option<usize>,
    pub(super) costs: BTreeMap<Index, Duration>,
    pub(super) pool_sizes: BTreeMap<String, usize>,
    pub(super) pool_uses: BTreeMap<Index, Vec<String>>,
}

/// When and how nodes start: [`Settings`] in the form that a run needs.
pub(super) struct Rules {
    pub(super) options: Box<[task::Builder]>,
    pub(super) limit: Option<usize>,
    pub(super) pools: Pools,
    pub(super) ranks: Box<[Rank]>,
}

/// Of the nodes that are ready, the greatest starts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    merit: Index,
    pub(super) node: Index,
}

impl Rules {
    /// `None` if the settings ask for nothing. The shape must have no cycle.
    pub(super) fn new(shape: &Shape, mut settings: Settings) -> Result<Option<Box<Rules>>, CycleError> {
        let pools = Pools::new(shape, &settings)?;
        if settings.options.is_empty() && settings.limit.is_none() && settings.pool_uses.is_empty() {
            return Ok(None);
        }
        let options = shape.nodes().map(|node| settings.options.remove(&node).unwrap_or_default()).collect();
        Ok(Some(Box::new(Rules { options, limit: settings.limit, pools, ranks: ranks(shape, &settings.costs) })))
    }

    pub(super) fn is_here(&self, node: Index) -> bool {
        self.options[node as usize].place == Place::Here
    }

    /// Finds a place that cannot be had before any node has run, rather than when its node's turn comes.
    pub(super) fn check_places(&self, shape: &Shape, scope: &Scope<'_, '_>) -> Result<(), String> {
        let places = shape.nodes().zip(self.options.iter().map(|options| options.place));
        for (node, place) in places.filter(|&(_, place)| place != Place::Any) {
            let refuse = |reason| format!("node {:?} cannot run: {reason}", shape.name(node));
            place.try_check(scope.runtime).map_err(refuse)?;
            // An isolated thread runs nothing once it waits, but it may be the place, or the only thread that could run
            // the node's dependents.
            if context::is_isolated() {
                return Err(refuse(format!("Place::{place:?} was used under `isolate`")));
            }
        }
        Ok(())
    }
}

/// Each node's place in the order that [`Builder::limit`](super::Builder::limit) describes.
fn ranks(shape: &Shape, costs: &BTreeMap<Index, Duration>) -> Box<[Rank]> {
    // Every node costs at least a nanosecond here, so that without estimates the longest chain is the costliest.
    let paths = path_costs(shape, costs, 1);
    let given = (!shape.is_transient.is_empty()).then(|| path_costs(shape, costs, 0));
    let for_memory = |node: Index| {
        let given = given.as_ref()?[node as usize];
        let frees = shape.dependencies.of(node).iter().any(|&input| shape.is_transient[input as usize]);
        Some((given, frees, !shape.is_transient[node as usize]))
    };
    let mut order: Vec<_> = shape.nodes().map(|node| (for_memory(node), paths[node as usize], Reverse(node))).collect();
    order.sort_unstable();
    let mut ranks: Box<[Rank]> = shape.nodes().map(|node| Rank { merit: 0, node }).collect();
    for ((.., Reverse(node)), merit) in order.into_iter().zip(0..) {
        ranks[node as usize].merit = merit;
    }
    ranks
}

/// The nanoseconds of the costliest path that starts with each node.
fn path_costs(shape: &Shape, costs: &BTreeMap<Index, Duration>, least: u64) -> Vec<u64> {
    let mut paths = vec![least; shape.nodes().len()];
    for (&node, cost) in costs {
        paths[node as usize] = u64::try_from(cost.as_nanos()).unwrap_or(u64::MAX).max(least);
    }
    for node in shape.topological_order().0.into_iter().rev() {
        let ahead = shape.dependents.of(node).iter().map(|&dependent| paths[dependent as usize]).max();
        paths[node as usize] = paths[node as usize].saturating_add(ahead.unwrap_or(0));
    }
    paths
}
