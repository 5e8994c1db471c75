//! Graphs of each shape run in the order of their edges.

use marline::dag::{Dag, Inputs, Node};
use marline::sync::{Mutex, WaitGroup};
use marline::task;

use super::{failed, skipped};
use crate::common::{Rng, each_pool, watchdog, with_pool};

#[test]
fn an_empty_graph_runs() {
    each_pool(|_| assert!(Dag::builder().build().unwrap().run(&()).is_ok()));
}

#[test]
fn a_chain_runs_in_the_order_of_its_edges_not_of_its_nodes() {
    each_pool(|_| {
        let order = Mutex::new(Vec::new());
        let (mut graph, order) = (Dag::builder(), &order);
        let nodes: Vec<_> = (0..100).map(|n| graph.node("link", move |_| order.lock().push(n))).collect();
        nodes.windows(2).for_each(|pair| graph.edge(pair[1], pair[0]));
        graph.build().unwrap().run(&()).unwrap();
        assert!(order.lock().iter().copied().eq((0..100).rev()));
    });
}

#[test]
fn nodes_that_fan_out_from_the_root_or_from_inside_run_together() {
    each_pool(|_| {
        for from_inside in [false, true] {
            let started = WaitGroup::new(50);
            let (mut graph, started) = (Dag::builder(), &started);
            let source = graph.node("source", |_| ());
            let meet = move |n| {
                started.done();
                started.wait();
                n
            };
            let fan: Vec<_> = (0..50).map(|n| graph.node("fan", move |_| meet(n))).collect();
            if from_inside {
                fan.iter().for_each(|&node| graph.edge(source, node));
            }
            let all = graph.gather(fan, "all", |values| values.iter().map(|&&n| n).collect::<Vec<i32>>());
            assert_eq!(graph.build().unwrap().run(&()).unwrap().take(all), Some((0..50).collect()));
        }
    });
}

fn diamond() -> (Dag<'static, u64>, Node<u64>) {
    let mut graph = Dag::<u64>::builder();
    let top = graph.node("top", |run| *run.context());
    let left = graph.then(top, "left", |top| {
        marline::yield_now();
        top * 2
    });
    let right = graph.then(top, "right", |top| top.to_string());
    let bottom = graph.node("bottom", move |run| run.get(left) + run.get(right).parse::<u64>().unwrap());
    graph.edge(left, bottom);
    graph.edge(right, bottom);
    (graph.build().unwrap(), bottom)
}

#[test]
fn a_diamond_runs_again_and_again() {
    let (graph, bottom) = diamond();
    each_pool(|_| (0..100).for_each(|n| assert_eq!(*graph.run(&n).unwrap().get(bottom), 3 * n)));
}

#[test]
fn a_graph_runs_on_the_default_scheduler_from_a_plain_thread() {
    watchdog(|| {
        let (graph, bottom) = diamond();
        assert_eq!(graph.run(&5).unwrap().get(bottom), &15);
    });
}

#[test]
fn concurrent_runs_keep_their_values_apart() {
    let (graph, bottom) = diamond();
    each_pool(|_| {
        let graph = &graph;
        marline::scope(|scope| {
            for n in 0..200 {
                scope.spawn(move || assert_eq!(*graph.run(&n).unwrap().get(bottom), 3 * n));
            }
        });
    });
}

#[test]
fn a_node_may_spawn_and_run_another_graph() {
    let (inner, bottom) = diamond();
    each_pool(|_| {
        let (mut graph, inner) = (Dag::builder(), &inner);
        let nested = |n| move |_: &Inputs| inner.run(&marline::spawn(move || n).join().unwrap());
        let runs: Vec<_> = (1..=20).map(|n| graph.try_node("nested", nested(n))).collect();
        let sum = graph.gather(runs, "sum", move |runs| runs.iter().map(|run| run.get(bottom)).sum::<u64>());
        assert_eq!(*graph.build().unwrap().run(&()).unwrap().get(sum), 3 * 210);
    });
}

#[test]
fn an_unsized_context_reaches_each_node_and_each_task_has_its_nodes_name() {
    each_pool(|_| {
        let mut graph = Dag::<str>::builder();
        let greet = |run: &Inputs<str>| format!("{} {}", run.context(), task::current().unwrap().name().unwrap());
        let nodes = ["a", "b", "c"].map(|name| graph.node(name, greet));
        graph.edge(nodes[0], nodes[1]);
        let outputs = graph.build().unwrap().run("hello").unwrap();
        assert_eq!(nodes.map(|node| outputs.get(node).as_str()), ["hello a", "hello b", "hello c"]);
    });
}

#[test]
fn a_node_is_no_task_until_its_dependencies_are_done() {
    each_pool(|scheduler| {
        let before = scheduler.metrics().spawned;
        let mut graph = Dag::builder();
        let first = graph.node("first", |_| {
            // This only gives a fault the time to show.
            marline::sleep(std::time::Duration::from_millis(5));
            marline::scheduler::current().metrics().spawned - before
        });
        for _ in 0..100 {
            graph.then(first, "later", |_| ());
        }
        assert_eq!(graph.build().unwrap().run(&()).unwrap().get(first), &1);
    });
}

#[test]
fn random_graphs_with_failures_agree_with_a_serial_run() {
    each_pool(|_| {
        for seed in 0..10 {
            let (mut random, mut graph) = (Rng::new(seed), Dag::builder());
            let (mut nodes, mut expected) = (Vec::<Node<u64>>::new(), Vec::<Option<u64>>::new());
            let (mut expected_failed, mut expected_skipped) = (Vec::new(), Vec::new());
            for n in 0..200 {
                let picks: Vec<_> = (0..random.below(5).min(n)).map(|_| random.below(n)).collect();
                let fails = n == 0 || random.below(30) == 0;
                let sources: Vec<_> = picks.iter().map(|&pick| nodes[pick]).collect();
                let inputs = sources.clone();
                let node = graph.try_node(n.to_string(), move |run| {
                    if fails { Err("no") } else { Ok(n as u64 + inputs.iter().map(|&it| run.get(it)).sum::<u64>()) }
                });
                sources.into_iter().for_each(|source| graph.edge(source, node));
                nodes.push(node);

                let sum: Option<u64> = picks.iter().map(|&pick| expected[pick]).sum();
                match sum {
                    None => expected_skipped.push(n.to_string()),
                    Some(_) if fails => expected_failed.push(format!("{n}: no")),
                    Some(_) => {}
                }
                expected.push(sum.filter(|_| !fails).map(|sum| n as u64 + sum));
            }
            let error = graph.build().unwrap().run_keep_going(&()).unwrap_err();
            assert_eq!(nodes.iter().map(|&it| error.outputs().try_get(it).copied()).collect::<Vec<_>>(), expected);
            assert_eq!(failed(&error), expected_failed);
            assert_eq!(skipped(&error), expected_skipped);
        }
    });
}

#[test]
fn a_chain_of_a_million_nodes_is_built_and_run_without_recursion() {
    with_pool(1, |scheduler| {
        let mut graph = Dag::builder();
        let first = graph.node("", |_| 1);
        let last = (1..1_000_000).fold(first, |previous, _| graph.then(previous, "", |n| n + 1));
        assert_eq!(graph.build().unwrap().run(&()).unwrap().get(last), &1_000_000);
        assert!(scheduler.metrics().stacks < 10);
    });
}

#[test]
fn the_nodes_of_a_wide_fan_may_all_wait_for_each_other() {
    const WIDTH: usize = 100;
    each_pool(|_| {
        let together = marline::sync::Barrier::new(WIDTH);
        let mut graph = Dag::builder();
        let first = graph.node("first", |_| ());
        let middle: Vec<_> = (0..WIDTH).map(|_| graph.node("middle", |_| _ = together.wait())).collect();
        let last = graph.node("last", |_| 1);
        for node in middle {
            graph.edge(first, node);
            graph.edge(node, last);
        }
        assert_eq!(graph.build().unwrap().run(&()).unwrap().get(last), &1);
    });
}

#[test]
fn each_node_of_a_wide_fan_is_a_task_of_its_own_and_one_failure_skips_only_its_sink() {
    marline::task_local!(static VISITS: std::cell::Cell<u32> = std::cell::Cell::new(0));
    each_pool(|pool| {
        let mut graph = Dag::builder();
        let sinks = [graph.node("sink 0", |_| ()), graph.node("sink 1", |_| ())];
        for index in 0..2000 {
            let node = graph.try_node(index.to_string(), move |_| {
                if index % 7 == 0 {
                    assert_eq!(marline::task::current().unwrap().name(), Some(&*index.to_string()));
                }
                if index % 11 == 0 {
                    assert_eq!(VISITS.with(|visits| visits.replace(1)), 0);
                }
                if index == 1500 { Err("no") } else { Ok(()) }
            });
            graph.edge(node, sinks[index / 1000]);
        }
        let before = pool.metrics().spawned;
        let error = graph.build().unwrap().run_keep_going(&()).unwrap_err();
        assert_eq!(error.skipped().collect::<Vec<_>>(), ["sink 1"]);
        assert_eq!(pool.metrics().spawned - before, 2001);
    });
}
