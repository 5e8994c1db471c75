//! Why a graph could not be built, or a run did not finish.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use super::Outputs;
use super::node::Index;
use super::shape::Shape;

/// A graph has nodes that could never start. Its edges form a cycle, or a [pool](super::Builder::pool) is unknown or
/// has a size of zero. `Display` names the pool, or the nodes of the cycle and the resources that call for its edges.
///
/// ```
/// let mut graph = marline::Dag::<()>::builder();
/// let snake = graph.node("snake", |_| ());
/// graph.edge(snake, snake);
/// assert!(graph.build().unwrap_err().nodes().eq(["snake"]));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CycleError {
    nodes: Vec<String>,
    /// For the edge that leaves each node, a resource that calls for it.
    resources: Vec<Option<Arc<str>>>,
    /// If there is one, it is at fault, and there is no cycle.
    pool: Option<String>,
}

impl CycleError {
    pub(super) fn new(shape: &Shape, cycle: &[Index]) -> CycleError {
        let edges = cycle.iter().zip(cycle.iter().cycle().skip(1));
        CycleError {
            nodes: cycle.iter().map(|&node| shape.name(node).clone()).collect(),
            resources: edges.map(|(&from, &to)| shape.resources_between(from, to).next().cloned()).collect(),
            pool: None,
        }
    }

    /// `user` is a node that uses the pool, if that is unknown.
    pub(super) fn of_pool(shape: &Shape, pool: String, user: Option<Index>) -> CycleError {
        CycleError {
            nodes: Vec::from_iter(user.map(|node| shape.name(node).clone())),
            resources: Vec::new(),
            pool: Some(pool),
        }
    }

    /// The names along one cycle. An edge leads from each to the next, and from the last to the first. For an
    /// unknown pool, this gives a node that uses it.
    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().map(|name| &**name)
    }
}

impl fmt::Display for CycleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.pool, self.nodes.first()) {
            (Some(pool), Some(node)) => return write!(f, "node {node:?} uses pool {pool:?}, which is not declared"),
            (Some(pool), None) => return write!(f, "pool {pool:?} has a size of 0, so no node could ever use it"),
            (None, _) => f.write_str("the graph has a cycle: ")?,
        }
        self.nodes().try_for_each(|name| write!(f, "{name:?} -> "))?;
        write!(f, "{:?}", self.nodes[0])?;
        let edges = self.nodes.iter().zip(self.nodes.iter().cycle().skip(1));
        for ((from, to), resource) in edges.zip(&self.resources) {
            if let Some(resource) = resource {
                write!(f, "; {from:?} uses {resource:?} and was added before {to:?}")?;
            }
        }
        Ok(())
    }
}

impl Error for CycleError {}

pub(super) type Cause = Box<dyn Error + Send + Sync>;

pub(super) struct Failure {
    pub(super) node: Index,
    pub(super) cause: Cause,
}

/// A run in which not every node finished. `Display` gives the earliest failure, and counts the rest.
///
/// ```
/// let mut graph = marline::Dag::builder();
/// let fetch = graph.node("fetch", |_| "fn main(");
/// let compile = graph.try_node("compile", |_| Err::<(), _>("unclosed delimiter"));
/// graph.edge(fetch, compile);
/// graph.then(compile, "link", |_| ());
///
/// let error = graph.build().unwrap().run(&()).unwrap_err();
/// assert_eq!(error.to_string(), r#"node "compile" failed: unclosed delimiter (1 skipped)"#);
/// assert!(error.failed().map(|(name, _)| name).eq(["compile"]));
/// assert!(error.skipped().eq(["link"]));
/// assert_eq!(error.outputs().get(fetch), &"fn main(");
/// ```
pub struct RunError {
    outputs: Outputs,
    /// Sorted by node, so that the order does not depend on timing.
    failures: Vec<Failure>,
    /// The node that failed first. Later failures may only be its consequences.
    earliest: Option<Index>,
    skipped: Vec<Index>,
}

impl RunError {
    /// `failures` come in the order in which they happened.
    pub(super) fn new(outputs: Outputs, mut failures: Vec<Failure>) -> RunError {
        let earliest = failures.first().map(|failure| failure.node);
        failures.sort_unstable_by_key(|failure| failure.node);
        let has_failed = |node: &Index| failures.binary_search_by_key(node, |failure| failure.node).is_ok();
        let skipped = outputs.unfinished().filter(|node| !has_failed(node)).collect();
        RunError { outputs, failures, earliest, skipped }
    }

    /// The name and error of each node that returned one, in the order in which the nodes were added.
    pub fn failed(&self) -> impl Iterator<Item = (&str, &(dyn Error + 'static))> {
        self.failures.iter().map(|failure| (self.name(failure.node), &*failure.cause as &dyn Error))
    }

    /// The names of all other unfinished nodes, which were cancelled or never started, in the same order.
    pub fn skipped(&self) -> impl Iterator<Item = &str> {
        self.skipped.iter().map(|&node| self.name(node))
    }

    /// The values of the nodes that did finish.
    pub fn outputs(&self) -> &Outputs {
        &self.outputs
    }

    /// As [`outputs`](RunError::outputs), but owned, so that values can be [taken](Outputs::take).
    pub fn into_outputs(self) -> Outputs {
        self.outputs
    }

    fn name(&self, node: Index) -> &str {
        self.outputs.shape.name(node)
    }

    /// The first skipped node that had all its inputs. Without a failure, only a cancellation can have stopped it.
    fn first_cancelled(&self) -> Index {
        let shape = &self.outputs.shape;
        let mut held_back = vec![false; shape.nodes().len()];
        for &dependent in self.skipped.iter().flat_map(|&node| shape.dependents(node)) {
            held_back[dependent as usize] = true;
        }
        self.skipped.iter().copied().find(|&node| !held_back[node as usize]).expect("a graph has no cycle")
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let earliest = self.failures.iter().find(|failure| Some(failure.node) == self.earliest);
        let (more_failed, skipped) = if let Some(Failure { node, cause }) = earliest {
            write!(f, "node {:?} failed: {cause}", self.name(*node))?;
            (self.failures.len() - 1, self.skipped.len())
        } else {
            write!(f, "node {:?} was cancelled", self.name(self.first_cancelled()))?;
            (0, self.skipped.len() - 1)
        };
        match (more_failed, skipped) {
            (0, 0) => Ok(()),
            (0, _) => write!(f, " ({skipped} skipped)"),
            (_, 0) => write!(f, " ({more_failed} more failed)"),
            _ => write!(f, " ({more_failed} more failed, {skipped} skipped)"),
        }
    }
}

impl fmt::Debug for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunError")
            .field("failed", &self.failed().collect::<Vec<_>>())
            .field("skipped", &self.skipped().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}

impl Error for RunError {}
