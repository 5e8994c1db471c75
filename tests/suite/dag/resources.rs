//! Nodes that declare what they read and write.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use marline::dag::Dag;
use marline::sync::Barrier;

use super::skipped;
use crate::common::{Rng, each_pool};
use crate::support::say_on_failure;

const RESOURCES: usize = 6;

/// A step whose result shows any change in the order of conflicting steps.
struct Step {
    salt: u64,
    reads: Vec<usize>,
    writes: Vec<usize>,
}

impl Step {
    fn random(rng: &mut Rng) -> Step {
        let mut some = |most: usize| (0..rng.below(most + 1)).map(|_| rng.below(RESOURCES)).collect();
        Step { reads: some(3), writes: some(2), salt: rng.next_u64() }
    }

    fn apply(&self, cells: &[AtomicU64; RESOURCES]) -> u64 {
        let mix = |sum: u64, cell: &usize| sum.rotate_left(7).wrapping_mul(31) ^ cells[*cell].load(Relaxed);
        let seen = self.reads.iter().fold(self.salt, mix);
        if self.salt.is_multiple_of(3) {
            marline::yield_now();
        }
        self.writes.iter().for_each(|cell| cells[*cell].store(mix(seen, cell), Relaxed));
        seen
    }
}

#[test]
fn a_run_with_declared_reads_and_writes_gives_the_serial_result() {
    each_pool(|_| {
        for seed in 0..40 {
            let (_label, mut rng) = (say_on_failure(format!("seed {seed}")), Rng::new(seed));
            let steps: Vec<_> = (0..rng.below(60)).map(|_| Step::random(&mut rng)).collect();
            let mut graph = Dag::<[AtomicU64; RESOURCES]>::builder();
            let nodes: Vec<_> = steps.iter().map(|step| graph.node("step", |run| step.apply(run.context()))).collect();
            let mut uses = Vec::new();
            for (step, &node) in steps.iter().zip(&nodes) {
                uses.extend(step.reads.iter().map(|cell| (node, cell, false)));
                uses.extend(step.writes.iter().map(|cell| (node, cell, true)));
            }
            rng.shuffle(&mut uses);
            for &(node, cell, writes) in &uses {
                if writes { graph.writes(node, &cell.to_string()) } else { graph.reads(node, &cell.to_string()) }
            }
            if seed % 2 == 1 {
                graph.limit(1 + rng.below(5));
            }
            let graph = graph.build().unwrap();
            assert!(graph.to_dot().matches("->").count() <= 2 * uses.len());

            let (serial, parallel) = (Default::default(), Default::default());
            let outputs = graph.run(&parallel).unwrap();
            assert!(steps.iter().zip(&nodes).all(|(step, &node)| step.apply(&serial) == *outputs.get(node)));
            assert_eq!(parallel.map(AtomicU64::into_inner), serial.map(AtomicU64::into_inner));
        }
    });
}

#[test]
fn readers_and_the_writers_of_other_resources_overlap() {
    each_pool(|_| {
        let together = Barrier::new(3);
        let mut graph = Dag::builder();
        let [first, second, other] = ["first", "second", "other"].map(|name| graph.node(name, |_| _ = together.wait()));
        graph.reads(first, "map");
        graph.reads(second, "map");
        graph.writes(other, "log");
        assert!(graph.build().unwrap().run(&()).is_ok());
    });
}

#[test]
fn edges_are_linear_in_the_uses() {
    let mut graph = Dag::<()>::builder();
    for position in 0..2001 {
        let node = graph.node("node", |_| ());
        if position % 1000 == 0 { graph.writes(node, "state") } else { graph.reads(node, "state") }
    }
    assert_eq!(graph.build().unwrap().to_dot().matches("->").count(), 2 * 1998);
}

#[test]
fn a_drawing_labels_each_edge_with_its_resources_as_text() {
    let mut graph = Dag::<()>::builder();
    let [write, read] = ["write", "read"].map(|name| graph.node(name, |_| ()));
    graph.then(read, "plain", |_| ());
    graph.edge(write, read);
    for resource in ["b", r#"a"]; \N &lt;"#] {
        graph.writes(write, resource);
        graph.reads(read, resource);
    }
    let dot = graph.build().unwrap().to_dot();
    let edges: Vec<_> = dot.lines().filter(|line| line.contains("->")).map(str::trim).collect();
    assert_eq!(edges, [r#"n0 -> n1 [label="a\"]; \\N &amp;lt;\nb"];"#, "n1 -> n2;"]);
}

#[test]
fn an_edge_against_the_order_of_a_resource_is_a_cycle_that_names_both() {
    let mut graph = Dag::<()>::builder();
    let [draw, step] = ["draw", "step"].map(|name| graph.node(name, |_| ()));
    graph.reads(draw, "world");
    graph.writes(step, "world");
    graph.edge(step, draw);
    let error = graph.build().unwrap_err();
    assert!(error.nodes().eq(["draw", "step"]));
    assert_eq!(
        error.to_string(),
        r#"the graph has a cycle: "draw" -> "step" -> "draw"; "draw" uses "world" and was added before "step""#
    );
}

#[test]
fn a_failed_writer_keeps_later_users_from_running() {
    each_pool(|_| {
        let mut graph = Dag::builder();
        let earlier = graph.node("earlier", |_| ());
        let writer = graph.try_node("writer", |_| Err::<(), _>("no"));
        let later = graph.node("later", |_| ());
        graph.reads(earlier, "file");
        graph.writes(writer, "file");
        graph.reads(later, "file");
        assert_eq!(skipped(&graph.build().unwrap().run_keep_going(&()).unwrap_err()), ["later"]);
    });
}
