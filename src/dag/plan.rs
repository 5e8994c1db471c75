//! What a graph asks of its runs besides the order of its edges: options, a limit and transient values.

use std::collections::BTreeMap;
use std::time::Duration;

use super::node::Index;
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
}

/// [`Settings`] in the form that a run needs. The slices have an entry for each node.
pub(super) struct Plan {
    options: Box<[task::Builder]>,
    /// The nodes whose place is not `Any`.
    placed: Box<[Index]>,
    pub(super) limit: Option<Limit>,
    pub(super) is_transient: Box<[bool]>,
}

pub(super) struct Limit {
    pub(super) nodes_at_once: usize,
    /// The nanoseconds of the costliest path that starts with each node.
    pub(super) path_costs: Box<[u64]>,
}

impl Plan {
    /// `None` if the settings make no difference to a run. The shape must have no cycle.
    pub(super) fn new(shape: &Shape, settings: Settings) -> Option<Box<Plan>> {
        let Settings { mut options, limit, costs, transient } = settings;
        if options.is_empty() && limit.is_none() && transient.is_empty() {
            return None;
        }
        let mut is_transient = vec![false; shape.nodes().len()];
        for node in transient {
            is_transient[node as usize] = true;
        }
        Some(Box::new(Plan {
            placed: options.iter().filter(|(_, it)| it.chosen_place() != Place::Any).map(|(&node, _)| node).collect(),
            options: shape.nodes().map(|node| options.remove(&node).unwrap_or_default()).collect(),
            limit: limit.map(|nodes_at_once| Limit { nodes_at_once, path_costs: path_costs(shape, &costs) }),
            is_transient: is_transient.into(),
        }))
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

/// Every node costs at least a nanosecond, so that without estimates the longest chain is the costliest.
fn path_costs(shape: &Shape, costs: &BTreeMap<Index, Duration>) -> Box<[u64]> {
    let mut paths = vec![1; shape.nodes().len()];
    for (&node, cost) in costs {
        paths[node as usize] = u64::try_from(cost.as_nanos()).unwrap_or(u64::MAX).max(1);
    }
    for node in shape.topological_order().into_iter().rev() {
        let ahead = shape.dependents(node).iter().map(|&dependent| paths[dependent as usize]).max();
        paths[node as usize] = paths[node as usize].saturating_add(ahead.unwrap_or(0));
    }
    paths.into()
}
