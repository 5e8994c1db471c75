//! Why a graph could not be built, or a run did not finish.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt;

use super::{Index, Outputs, Shape};
use crate::base::impl_debug;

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
    pub(super) nodes: Vec<String>,
    pub(super) message: String,
}

impl CycleError {
    pub(super) fn of_cycle(shape: &Shape, cycle: &[Index]) -> CycleError {
        let (mut message, mut causes) = (format!("the graph has a cycle: {:?}", shape.name(cycle[0])), String::new());
        for (&from, &to) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
            let (earlier, later) = (shape.name(from), shape.name(to));
            message += &format!(" -> {later:?}");
            if let Some(resource) = shape.resources_for((from, to)).next() {
                causes += &format!("; {earlier:?} uses {resource:?} and was added before {later:?}");
            }
        }
        CycleError { nodes: cycle.iter().map(|&node| shape.name(node).clone()).collect(), message: message + &causes }
    }

    /// The names along one cycle. An edge leads from each to the next, and from the last to the first. For an
    /// unknown pool, this gives a node that uses it, and for a pool of zero, nothing.
    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().map(|name| &**name)
    }
}

impl fmt::Display for CycleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for CycleError {}

pub(super) type Cause = Box<dyn Error + Send + Sync>;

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
    /// By node, so that the order does not depend on timing.
    failures: BTreeMap<Index, Cause>,
    /// The node that failed first. Later failures may only be its consequences.
    earliest: Option<Index>,
}

impl RunError {
    /// `failures` come in the order in which they happened.
    pub(super) fn new(outputs: Outputs, failures: Vec<(Index, Cause)>) -> RunError {
        RunError { outputs, earliest: failures.first().map(|&(node, _)| node), failures: BTreeMap::from_iter(failures) }
    }

    /// The name and error of each node that returned one, in the order in which the nodes were added.
    pub fn failed(&self) -> impl Iterator<Item = (&str, &(dyn Error + 'static))> {
        self.failures.iter().map(|(&node, cause)| (self.name(node), &**cause as &dyn Error))
    }

    /// The names of all other unfinished nodes, which were cancelled or never started, in the same order.
    pub fn skipped(&self) -> impl Iterator<Item = &str> {
        self.outputs.unfinished().filter(|node| !self.failures.contains_key(node)).map(|node| self.name(node))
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
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let skipped = self.skipped().count();
        let (more_failed, skipped) = if let Some(node) = self.earliest {
            write!(f, "node {:?} failed: {}", self.name(node), self.failures[&node])?;
            (self.failures.len() - 1, skipped)
        } else {
            // Without a failure, only a cancellation can have stopped a node that had all its inputs.
            let inputs_of = |node| self.outputs.shape.dependencies.of(node).iter().map(|&it| self.outputs.value(it));
            let cancelled = self.outputs.unfinished().find(|&node| inputs_of(node).all(|input| input.is_some()));
            write!(f, "node {:?} was cancelled", self.name(cancelled.expect("a graph has no cycle")))?;
            (0, skipped - 1)
        };
        match (more_failed, skipped) {
            (0, 0) => Ok(()),
            (0, _) => write!(f, " ({skipped} skipped)"),
            (_, 0) => write!(f, " ({more_failed} more failed)"),
            _ => write!(f, " ({more_failed} more failed, {skipped} skipped)"),
        }
    }
}

impl_debug!([] RunError, |it| { failed: Vec::from_iter(it.failed()), skipped: Vec::from_iter(it.skipped()) } ..);

impl Error for RunError {}
