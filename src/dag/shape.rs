//! A graph without its closures: names and edges in flat arrays, and the proof that it has no cycle.

use std::ops::Range;
use std::sync::Arc;

use super::node::{GraphId, Index};
use super::resources::{ResourceEdge, Resources};

/// For each node, a sorted list of its neighbours in one direction.
struct Adjacency {
    /// Where each node's list starts in `neighbours`, and where the last one ends.
    starts: Box<[usize]>,
    neighbours: Box<[Index]>,
}

impl Adjacency {
    /// Each list has the order that its edges come in.
    fn new(nodes: usize, edges: impl DoubleEndedIterator<Item = (Index, Index)> + Clone) -> Adjacency {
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
    fn of(&self, node: Index) -> &[Index] {
        &self.neighbours[self.starts[node as usize]..self.starts[node as usize + 1]]
    }
}

pub(super) struct Shape {
    pub(super) id: GraphId,
    names: Box<[String]>,
    dependencies: Adjacency,
    dependents: Adjacency,
    /// The nodes that depend on nothing.
    roots: Box<[Index]>,
    /// Sorted. These are among the edges above, and are kept only to say why they exist.
    resource_edges: Box<[ResourceEdge]>,
}

impl Shape {
    /// Each edge leads from a node to one that depends on it.
    pub(super) fn new(id: GraphId, names: Vec<String>, mut edges: Vec<(Index, Index)>, resources: Resources) -> Shape {
        let resource_edges = resources.into_edges();
        edges.extend(resource_edges.iter().map(|edge| (edge.from, edge.to)));
        // Each reversal sorts the lists, and the second drops the repeats that this has brought together.
        let dependents = Adjacency::new(names.len(), edges.iter().map(|&(from, to)| (to, from))).reversed();
        let dependencies = dependents.reversed();
        let dependents =
            if dependencies.neighbours.len() == edges.len() { dependents } else { dependencies.reversed() };
        let roots = (0..names.len() as Index).filter(|&node| dependencies.of(node).is_empty()).collect();
        Shape { id, names: names.into(), dependencies, dependents, roots, resource_edges: resource_edges.into() }
    }

    #[inline]
    pub(super) fn nodes(&self) -> Range<Index> {
        0..self.names.len() as Index
    }

    pub(super) fn roots(&self) -> &[Index] {
        &self.roots
    }

    #[inline]
    pub(super) fn name(&self, node: Index) -> &String {
        &self.names[node as usize]
    }

    #[inline]
    pub(super) fn dependents(&self, node: Index) -> &[Index] {
        self.dependents.of(node)
    }

    #[inline]
    pub(super) fn dependencies(&self, node: Index) -> &[Index] {
        self.dependencies.of(node)
    }

    /// The resources that call for an edge between these nodes, in the order of their names.
    pub(super) fn resources_between(&self, from: Index, to: Index) -> impl Iterator<Item = &Arc<str>> {
        let start = self.resource_edges.partition_point(|edge| (edge.from, edge.to) < (from, to));
        let edges = self.resource_edges[start..].iter().take_while(move |edge| (edge.from, edge.to) == (from, to));
        edges.map(|edge| &edge.resource)
    }

    #[inline]
    pub(super) fn depends_on(&self, node: Index, dependency: Index) -> bool {
        self.dependencies.of(node).binary_search(&dependency).is_ok()
    }

    /// How many dependencies each node has.
    pub(super) fn dependency_counts(&self) -> impl Iterator<Item = u32> {
        self.dependencies.starts.windows(2).map(|list| (list[1] - list[0]) as u32)
    }

    /// The nodes of one cycle in the direction of its edges, starting with the one that was added first.
    pub(super) fn find_cycle(&self) -> Option<Vec<Index>> {
        let stuck = self.stuck_nodes();
        let mut node = self.nodes().find(|&node| stuck[node as usize])?;
        // Every stuck node has a stuck dependency, so a walk along those must meet itself.
        let (mut walk, mut visited) = (Vec::new(), vec![false; stuck.len()]);
        while !std::mem::replace(&mut visited[node as usize], true) {
            walk.push(node);
            let mut dependencies = self.dependencies.of(node).iter().copied();
            node = dependencies.find(|&it| stuck[it as usize]).expect("a stuck node has a stuck dependency");
        }
        let mut cycle: Vec<Index> = walk.into_iter().skip_while(|&it| it != node).collect();
        cycle.reverse();
        let earliest = (0..cycle.len()).min_by_key(|&position| cycle[position]).expect("a cycle has a node");
        cycle.rotate_left(earliest);
        Some(cycle)
    }

    /// For each node, whether a run would never reach it.
    fn stuck_nodes(&self) -> Vec<bool> {
        self.traverse(|_| ()).into_iter().map(|count| count > 0).collect()
    }

    /// The nodes, each after all its dependencies.
    pub(super) fn topological_order(&self) -> Vec<Index> {
        let mut order = Vec::with_capacity(self.names.len());
        self.traverse(|node| order.push(node));
        order
    }

    /// Visits the nodes in an order in which they could run. Gives each node's count of dependencies never visited.
    fn traverse(&self, mut visit: impl FnMut(Index)) -> Vec<u32> {
        let mut unfinished: Vec<u32> = self.dependency_counts().collect();
        let mut ready = self.roots.to_vec();
        while let Some(node) = ready.pop() {
            visit(node);
            for &dependent in self.dependents(node) {
                unfinished[dependent as usize] -= 1;
                if unfinished[dependent as usize] == 0 {
                    ready.push(dependent);
                }
            }
        }
        unfinished
    }
}
