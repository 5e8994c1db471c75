//! Running a prebuilt graph of empty nodes.
//!
//! The target is set against oneTBB's default nodes, which, like marline's, may run in parallel. `tbb-lightweight` is
//! its policy for bodies known to be tiny: it calls them in place, with no task, and so overflows its stack on the
//! chain.

use marline::Dag;
use marline::task::{Builder, Priority};

use crate::pools::{self, in_task, leak};
use crate::{Bench, tally};
use crate::{Code, Figure, Implementation, Pace, Peer, Sweep, Target, Workload};

const LIGHTWEIGHT: Implementation = Implementation { name: "tbb-lightweight", code: Code::Foreign(Peer::Tbb) };

const TARGET: Target = Target::ratio(0.8, "tbb");

pub const CHAIN: Workload = Workload {
    name: "graph-chain",
    about: "A prebuilt graph of {n} empty nodes, each after the one before",
    size: |factor| (1e5 * factor).max(3.0),
    answer: |n| n,
    figure: Figure::Per("node", |n| n),
    sweep: Sweep::Every,
    pace: Pace::Repeated,
    implementations: &[
        Implementation::rust("marline", |bench| marline(bench, chain, || ())),
        Implementation::rust("marline-after-low", |bench| marline(bench, chain, run_low_task)),
        Implementation::TBB,
    ],
    targets: &[TARGET, Target::Ratio { of: "marline-after-low", peer: "marline", at_most: 1.1 }],
};

pub const FAN: Workload = Workload {
    name: "graph-fan",
    about: "A prebuilt graph of {n} empty nodes: one first, one last, and the rest side by side",
    implementations: &[
        Implementation::rust("marline", |bench| marline(bench, fan, || ())),
        Implementation::TBB,
        LIGHTWEIGHT,
    ],
    targets: &[TARGET],
    ..CHAIN
};

pub const WAVEFRONT: Workload = Workload {
    name: "graph-wavefront",
    about: "A prebuilt grid of {n} empty nodes, each after the ones above it and to its left",
    implementations: &[
        Implementation::rust("marline", |bench| marline(bench, wavefront, || ())),
        Implementation::TBB,
        LIGHTWEIGHT,
    ],
    ..FAN
};

type Edges = Vec<(usize, usize)>;

fn chain(nodes: usize) -> Edges {
    (1..nodes).map(|node| (node - 1, node)).collect()
}

fn fan(nodes: usize) -> Edges {
    (1..nodes - 1).flat_map(|node| [(0, node), (node, nodes - 1)]).collect()
}

fn wavefront(nodes: usize) -> Edges {
    let width = nodes.isqrt();
    let left = |node| (node % width > 0).then(|| (node - 1, node));
    let above = |node| (node >= width).then(|| (node - width, node));
    (1..nodes).flat_map(|node| [left(node), above(node)]).flatten().collect()
}

/// A scheduler looks at three queues in place of one while priorities are in use, and must stop once they are not.
fn run_low_task() {
    Builder::new().priority(Priority::Low).spawn(|| ()).join().unwrap();
}

fn marline(bench: Bench, edges: fn(usize) -> Edges, prelude: fn()) {
    let mut builder = Dag::<()>::builder();
    let nodes: Vec<_> = (0..bench.n).map(|index| builder.node(index.to_string(), |_| tally::hit())).collect();
    for (from, to) in edges(nodes.len()) {
        builder.edge(nodes[from], nodes[to]);
    }
    let (graph, scheduler) = (leak(builder.build().unwrap()), pools::marline(bench.workers));
    in_task(&scheduler, prelude);
    bench.wall(|| {
        in_task(&scheduler, move || drop(graph.run(&()).unwrap()));
        tally::take()
    });
}
