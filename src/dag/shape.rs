//! A graph without its closures: names and edges in flat arrays, the keys to its nodes, and the search for a cycle.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use super::Index;

/// Stands for a node whose value is a `T`. Using it on another graph panics.
///
/// ```
/// use marline::dag::{Dag, Node};
///
/// let mut graph = Dag::builder();
/// let answer: Node<u8> = graph.node("answer", |_| 42);
/// assert_eq!(graph.build().unwrap().run(&()).unwrap().get(answer), &42);
/// ```
pub struct Node<T> {
    graph: u64,
    index: Index,
    /// Invariant, because a value is found by its exact type.
    value: PhantomData<fn(T) -> T>,
}

impl<T> Node<T> {
    pub(super) fn new(graph: u64, index: Index) -> Self {
        Node { graph, index, value: PhantomData }
    }

    #[track_caller]
    pub(super) fn index_in(self, graph: u64) -> Index {
        assert!(self.graph == graph, "{self:?} is a node of another graph");
        self.index
    }
}

// Deriving these would ask the same of `T`.
impl<T> Copy for Node<T> {}

impl<T> Clone for Node<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Eq for Node<T> {}

impl<T> PartialEq for Node<T> {
    fn eq(&self, other: &Self) -> bool {
        (self.graph, self.index) == (other.graph, other.index)
    }
}

impl<T> Hash for Node<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.graph, self.index).hash(state);
    }
}

impl<T> fmt::Debug for Node<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.index).finish()
    }
}

/// From a node to one that depends on it.
type Edge = (Index, Index);

/// The nodes and edges that a [`Builder`](super::Builder) has been given.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) names: Vec<String>,
    pub(super) edges: Vec<Edge>,
    pub(super) transient: Vec<Index>,
    /// The uses of each resource, in the order in which they were declared.
    resources: BTreeMap<Arc<str>, Vec<(Index, Access)>>,
}

/// A write sorts first, so that it is what counts for a node that also reads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    Write,
    Read,
}

impl Draft {
    pub(super) fn declare(&mut self, node: Index, access: Access, resource: &str) {
        match self.resources.get_mut(resource) {
            Some(uses) => uses.push((node, access)),
            None => _ = self.resources.insert(resource.into(), vec![(node, access)]),
        }
    }

    /// The edges that keep the uses of each resource in order, sorted. There are at most two for each use.
    ///
    /// A reader follows the last writer. A writer follows the readers since then, or with none that writer itself.
    /// Every other pair that conflicts is joined by a path of these.
    fn resource_edges(&mut self) -> Box<[(Edge, Arc<str>)]> {
        let mut edges = Vec::new();
        for (resource, uses) in &mut self.resources {
            uses.sort_unstable();
            uses.dedup_by_key(|&mut (node, _)| node);
            let (mut writer, mut readers) = (None, Vec::new());
            for &(node, access) in &*uses {
                let earlier = if access == Access::Read || readers.is_empty() { writer.as_slice() } else { &readers };
                edges.extend(earlier.iter().map(|&from| ((from, node), Arc::clone(resource))));
                match access {
                    Access::Read => readers.push(node),
                    Access::Write => (writer, readers) = (Some(node), Vec::new()),
                }
            }
        }
        edges.sort_unstable();
        edges.into()
    }
}

/// For each node, a sorted list of its neighbours in one direction.
pub(super) struct Adjacency {
    /// Where each node's list starts in `neighbours`, and where the last one ends.
    starts: Box<[usize]>,
    neighbours: Box<[Index]>,
}

impl Adjacency {
    /// Each list has the order that its edges come in.
    fn new(nodes: usize, edges: impl DoubleEndedIterator<Item = Edge> + Clone) -> Adjacency {
        let mut starts = vec![0; nodes + 1];
        edges.clone().for_each(|(node, _)| starts[node as usize] += 1);
        (0..nodes).for_each(|node| starts[node + 1] += starts[node]);
        let mut neighbours = vec![0; starts[nodes]];
        for (node, neighbour) in edges.rev() {
            starts[node as usize] -= 1;
            neighbours[starts[node as usize]] = neighbour;
        }
        Adjacency { starts: starts.into(), neighbours: neighbours.into() }
    }

    /// The lists for the other direction, sorted. A repeat is dropped if it follows its twin.
    fn reversed(&self) -> Adjacency {
        let nodes = self.starts.len() - 1;
        let edges_of = |node| self.of(node).chunk_by(|a, b| a == b).map(move |same| (same[0], node));
        Adjacency::new(nodes, (0..nodes as Index).flat_map(edges_of).collect::<Vec<_>>().iter().copied())
    }

    #[inline]
    pub(super) fn of(&self, node: Index) -> &[Index] {
        &self.neighbours[self.starts[node as usize]..self.starts[node as usize + 1]]
    }
}

pub(super) struct Shape {
    /// Tells this graph from every other that the process has made.
    pub(super) id: u64,
    names: Box<[String]>,
    pub(super) dependencies: Adjacency,
    pub(super) dependents: Adjacency,
    /// The nodes that depend on nothing.
    pub(super) roots: Box<[Index]>,
    /// Empty if no node is transient.
    pub(super) is_transient: Vec<bool>,
    /// Sorted. These are among the edges above, and are kept only to say why they exist.
    resource_edges: Box<[(Edge, Arc<str>)]>,
}

impl Shape {
    pub(super) fn new(id: u64, mut draft: Draft) -> Shape {
        let resource_edges = draft.resource_edges();
        let Draft { names, mut edges, transient, .. } = draft;
        edges.extend(resource_edges.iter().map(|&(edge, _)| edge));
        // Each reversal sorts the lists, and the second drops the repeats that this has brought together.
        let dependents = Adjacency::new(names.len(), edges.iter().map(|&(from, to)| (to, from))).reversed();
        let dependencies = dependents.reversed();
        let dependents =
            if dependencies.neighbours.len() == edges.len() { dependents } else { dependencies.reversed() };
        let roots = (0..names.len() as Index).filter(|&node| dependencies.of(node).is_empty()).collect();
        let mut is_transient = vec![false; if transient.is_empty() { 0 } else { names.len() }];
        for node in transient {
            is_transient[node as usize] = true;
        }
        Shape { id, names: names.into(), dependencies, dependents, roots, is_transient, resource_edges }
    }

    #[inline]
    pub(super) fn nodes(&self) -> Range<Index> {
        0..self.names.len() as Index
    }

    #[inline]
    pub(super) fn name(&self, node: Index) -> &String {
        &self.names[node as usize]
    }

    /// The resources that call for `edge`, in the order of their names.
    pub(super) fn resources_for(&self, edge: Edge) -> impl Iterator<Item = &str> {
        let start = self.resource_edges.partition_point(|it| it.0 < edge);
        self.resource_edges[start..].iter().take_while(move |it| it.0 == edge).map(|(_, resource)| &**resource)
    }

    /// How many dependencies each node has.
    pub(super) fn dependency_counts(&self) -> impl Iterator<Item = u32> {
        self.dependencies.starts.windows(2).map(|list| (list[1] - list[0]) as u32)
    }

    /// The nodes of one cycle in the direction of its edges, starting with the one that was added first.
    pub(super) fn find_cycle(&self) -> Option<Vec<Index>> {
        let (_, unmet) = self.topological_order();
        let is_stuck = |node: &Index| unmet[*node as usize] > 0;
        let mut node = self.nodes().find(is_stuck)?;
        // Every stuck node has a stuck dependency, so a walk along those must meet itself.
        let (mut walk, mut visited) = (Vec::new(), vec![false; unmet.len()]);
        while !std::mem::replace(&mut visited[node as usize], true) {
            walk.push(node);
            node = self.dependencies.of(node).iter().copied().find(is_stuck).expect("one dependency is stuck too");
        }
        let mut cycle: Vec<Index> = walk.into_iter().skip_while(|&it| it != node).collect();
        cycle.reverse();
        let earliest = (0..cycle.len()).min_by_key(|&position| cycle[position]).expect("a cycle has a node");
        cycle.rotate_left(earliest);
        Some(cycle)
    }

    /// The nodes that a run could reach, each after all its dependencies. With them comes each node's count of the
    /// dependencies that no run could reach, because of a cycle.
    pub(super) fn topological_order(&self) -> (Vec<Index>, Vec<u32>) {
        let mut unmet: Vec<u32> = self.dependency_counts().collect();
        let (mut order, mut ready) = (Vec::with_capacity(unmet.len()), self.roots.to_vec());
        while let Some(node) = ready.pop() {
            order.push(node);
            for &dependent in self.dependents.of(node) {
                unmet[dependent as usize] -= 1;
                if unmet[dependent as usize] == 0 {
                    ready.push(dependent);
                }
            }
        }
        (order, unmet)
    }
}
