//! What a graph asks of its runs besides the order of its edges: options, a limit, pools and transient values.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::CycleError;
use super::node::Index;
use super::pools::Pools;
use super::shape::Shape;
use crate::context;
use crate::task::{self, Place, Scope};

/// What a [`Builder`](super::Builder) has been told. Only the nodes that it was told about take any room.
#[derive(Default)]
pub(super) struct Settings {
    pub(super) options: BTreeMap<Index, task::Builder>,
    pub(super) limit: Option<usize>,
    pub(super) costs: BTreeMap<Index, Duration>,
    pub(super) transient: Vec<Index>,
    pub(super) pool_sizes: BTreeMap<String, usize>,
    pub(super) pool_uses: BTreeMap<Index, Vec<String>>,
}

/// [`Settings`] in the form that a run needs.
pub(super) struct Plan {
    /// `None` if every node may start as soon as it is ready, in any task.
    pub(super) rules: Option<Box<Rules>>,
    /// Empty if no node is transient.
    pub(super) is_transient: Box<[bool]>,
}

/// When and how nodes start.
pub(super) struct Rules {
    options: Box<[task::Builder]>,
    /// The nodes whose place is not `Any`.
    placed: Box<[Index]>,
    pub(super) limit: Option<usize>,
    pub(super) pools: Pools,
    merits: Box<[Index]>,
}

/// Of the nodes that are ready, the greatest starts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    merit: Index,
    pub(super) node: Index,
}

impl Plan {
    /// The shape must have no cycle.
    pub(super) fn new(shape: &Shape, settings: Settings) -> Result<Plan, CycleError> {
        let Settings { mut options, limit, costs, transient, pool_sizes, pool_uses } = settings;
        let pools =
            Pools::new(&pool_sizes, pool_uses).map_err(|(pool, node)| CycleError::of_pool(shape, pool, node))?;
        let mut is_transient = vec![false; if transient.is_empty() { 0 } else { shape.nodes().len() }];
        for node in transient {
            is_transient[node as usize] = true;
        }
        let rules = (!options.is_empty() || limit.is_some() || pools.are_used()).then(|| Rules {
            placed: options.iter().filter(|(_, it)| it.chosen_place() != Place::Any).map(|(&node, _)| node).collect(),
            options: shape.nodes().map(|node| options.remove(&node).unwrap_or_default()).collect(),
            merits: merits(shape, &costs, &is_transient),
            limit,
            pools,
        });
        Ok(Plan { rules: rules.map(Box::new), is_transient: is_transient.into() })
    }
}

impl Rules {
    pub(super) fn rank(&self, node: Index) -> Rank {
        Rank { merit: self.merits[node as usize], node }
    }

    pub(super) fn options(&self, node: Index) -> &task::Builder {
        &self.options[node as usize]
    }

    pub(super) fn is_here(&self, node: Index) -> bool {
        self.options(node).chosen_place() == Place::Here
    }

    pub(super) fn count_here(&self) -> usize {
        self.placed.iter().filter(|&&node| self.is_here(node)).count()
    }

    /// Finds a place that cannot be had before any node has run, rather than when its node's turn comes.
    pub(super) fn check_places(&self, shape: &Shape, scope: &Scope<'_, '_>) -> Result<(), String> {
        for &node in &self.placed {
            let place = self.options(node).chosen_place();
            let refuse = |reason| format!("node {:?} cannot run: {reason}", shape.name(node));
            place.check_in(scope).map_err(refuse)?;
            // An isolated thread runs nothing once it waits, but it may be the place, or the only thread that could run
            // the node's dependents.
            if context::is_isolated() {
                return Err(refuse(format!("Place::{place:?} was used under `isolate`")));
            }
        }
        Ok(())
    }
}

/// Each node's place in the order that [`Builder::limit`](super::Builder::limit) describes, last first.
fn merits(shape: &Shape, costs: &BTreeMap<Index, Duration>, is_transient: &[bool]) -> Box<[Index]> {
    // Every node costs at least a nanosecond here, so that without estimates the longest chain is the costliest.
    let paths = path_costs(shape, costs, 1);
    let given = (!is_transient.is_empty()).then(|| path_costs(shape, costs, 0));
    let for_memory = |node: Index| {
        let given = given.as_ref()?[node as usize];
        let frees = shape.dependencies(node).iter().any(|&input| is_transient[input as usize]);
        Some((given, frees, !is_transient[node as usize]))
    };
    let mut order: Vec<_> = shape.nodes().map(|node| (for_memory(node), paths[node as usize], Reverse(node))).collect();
    order.sort_unstable();
    let mut merits = vec![0; order.len()];
    for ((.., Reverse(node)), merit) in order.into_iter().zip(0..) {
        merits[node as usize] = merit;
    }
    merits.into()
}

/// The nanoseconds of the costliest path that starts with each node.
fn path_costs(shape: &Shape, costs: &BTreeMap<Index, Duration>, least: u64) -> Vec<u64> {
    let mut paths = vec![least; shape.nodes().len()];
    for (&node, cost) in costs {
        paths[node as usize] = u64::try_from(cost.as_nanos()).unwrap_or(u64::MAX).max(least);
    }
    for node in shape.topological_order().into_iter().rev() {
        let ahead = shape.dependents(node).iter().map(|&dependent| paths[dependent as usize]).max();
        paths[node as usize] = paths[node as usize].saturating_add(ahead.unwrap_or(0));
    }
    paths
}
