//! Shapes that only compute, beside rayon.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::{MICROSECOND, compute_for, drive, job, require, work};
use crate::Bench;
use crate::kernels::{SEED, xorshift};
use crate::pools::Fork;
use crate::workloads::loops::{Library, Rayon, in_marline, in_rayon};

pub fn joins<F: Fork>(n: u64, _workers: u64) {
    split_at_random::<F>(0..n, SEED);
}

fn split_at_random<F: Fork>(Range { start, end }: Range<u64>, random: u64) {
    if end - start == 1 {
        return work(start, MICROSECOND);
    }
    let cut = start + 1 + random % (end - start - 1);
    F::join(
        || split_at_random::<F>(start..cut, xorshift(random)),
        || split_at_random::<F>(cut..end, xorshift(random ^ cut)),
    );
}

/// Does a leaf's work, or gives the children of a branch. Their sizes are powers of ten, so that nearly every scope
/// has ten tasks at any worker count.
fn visit(ids: Range<u64>) -> Option<impl Iterator<Item = Range<u64>> + Send> {
    let len = ids.end - ids.start;
    if len == 1 {
        work(ids.start, MICROSECOND / 2);
        return None;
    }
    let (each, end) = (10_u64.pow((len - 1).ilog10()), ids.end);
    Some(ids.step_by(each as usize).map(move |first| first..end.min(first + each)))
}

pub fn marline_scopes(ids: Range<u64>) {
    let Some(children) = visit(ids) else { return };
    marline::scope(|s| children.for_each(|child| drop(s.spawn(|| marline_scopes(child)))));
}

pub fn rayon_scopes(ids: Range<u64>) {
    let Some(children) = visit(ids) else { return };
    rayon::scope(|s| children.for_each(|child| s.spawn(|_| rayon_scopes(child))));
}

pub fn rayon_spawns(n: u64, _workers: u64) {
    rayon::scope(|s| (0..n).for_each(|id| s.spawn(move |_| job(id))));
}

pub fn short_loops<L: Library>(n: u64, workers: u64) {
    loops::<L>(n, workers, 0, MICROSECOND);
}

pub fn loops_after_serial_work<L: Library>(n: u64, workers: u64) {
    loops::<L>(n, workers, 500 * MICROSECOND, 5 * MICROSECOND);
}

fn loops<L: Library>(n: u64, workers: u64, serial_steps: u64, item_steps: u64) {
    let len = 64 * workers;
    for first in (0..n).step_by(len as usize) {
        compute_for(serial_steps);
        L::for_range(first..n.min(first + len), |id| work(id, item_steps));
    }
}

fn streamed(id: u64) -> u64 {
    work(id, 50 * MICROSECOND);
    id
}

pub fn marline_stream(n: u64, workers: u64) {
    let mut expected = 0..n;
    let Ok(()) = marline::parallel::stream(0..n, 4 * workers as usize, streamed, |id| {
        require(expected.next() == Some(id));
        Ok::<(), Infallible>(())
    });
    require(expected.is_empty());
}

pub fn rayon_bridge(n: u64, _workers: u64) {
    Rayon::sum_bridged(0..n, streamed);
}

/// Each node follows the one above it and that one's right neighbour, with the layers closed into rings.
struct Layers {
    width: usize,
    nodes: Vec<Node>,
}

/// The counts go on from run to run, so that nothing has to be reset. Neighbours do not share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Node {
    runs: AtomicU64,
    arrivals: AtomicU64,
}

impl Layers {
    fn new(bench: &Bench) -> Self {
        Self { width: 4 * bench.workers, nodes: (0..bench.n).map(|_| Node::default()).collect() }
    }

    fn successors(&self, node: usize) -> impl Iterator<Item = usize> {
        let below = node + self.width;
        let left = if below.is_multiple_of(self.width) { below + self.width - 1 } else { below - 1 };
        [below, left].into_iter().filter(|&next| next < self.nodes.len())
    }

    fn run(&self, node: usize) {
        let earlier_runs = self.nodes[node].runs.fetch_add(1, Relaxed);
        work(node as u64, 10 * MICROSECOND);
        require(self.successors(node).all(|next| self.nodes[next].runs.load(Relaxed) == earlier_runs));
    }

    fn spawn_on_rayon<'a>(&'a self, scope: &rayon::Scope<'a>, node: usize) {
        scope.spawn(move |scope| {
            self.run(node);
            for next in self.successors(node) {
                if self.nodes[next].arrivals.fetch_add(1, AcqRel) % 2 == 1 {
                    self.spawn_on_rayon(scope, next);
                }
            }
        });
    }
}

pub fn marline_graph(bench: Bench) {
    let (layers, mut builder) = (Layers::new(&bench), marline::Dag::<Layers>::builder());
    let add = |node: usize| builder.node(node.to_string(), move |inputs| inputs.context().run(node));
    let nodes: Vec<_> = (0..layers.nodes.len()).map(add).collect();
    for (node, &from) in nodes.iter().enumerate() {
        for next in layers.successors(node) {
            builder.edge(from, nodes[next]);
        }
    }
    let graph = builder.build().unwrap();
    drive(in_marline, bench, |_, _| drop(graph.run(&layers).unwrap()));
}

pub fn rayon_graph(bench: Bench) {
    let layers = Layers::new(&bench);
    let roots = layers.width.min(layers.nodes.len());
    drive(in_rayon, bench, |_, _| rayon::scope(|s| (0..roots).for_each(|node| layers.spawn_on_rayon(s, node))));
}
