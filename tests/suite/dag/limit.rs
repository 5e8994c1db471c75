//! Runs with a limit on the nodes under way.

use std::time::Duration;

use marline::dag::Dag;
use marline::scheduler::Handle;
use marline::sync::{Barrier, Event, Mutex, Semaphore};
use marline::task::{self, Place};

use super::{failed, skipped};
use crate::common::{each_pool, each_scheduler, panic_message, with_pool};
use crate::support::*;

#[test]
fn as_many_nodes_as_the_limit_are_under_way_and_no_more() {
    each_pool(|_| {
        let (slots, together) = (Semaphore::new(4), Barrier::new(4));
        let mut graph = Dag::builder();
        for _ in 0..200 {
            graph.node("node", |_| {
                let _slot = slots.try_acquire().expect("the limit holds");
                together.wait();
            });
        }
        graph.limit(4);
        assert!(graph.build().unwrap().run(&()).is_ok());
    });
}

#[test]
fn the_limit_counts_within_one_run() {
    each_pool(|_| {
        let together = Barrier::new(2);
        let mut graph = Dag::builder();
        graph.node("meet", |_| _ = together.wait());
        graph.limit(1);
        let graph = graph.build().unwrap();
        assert_eq!(marline::join(|| graph.run(&()).is_ok(), || graph.run(&()).is_ok()), (true, true));
    });
}

/// The order in which nodes start. Each is a name and a cost in seconds, or 0 for no estimate.
fn start_order(limit: usize, nodes: &[(char, u64)], edges: &[(usize, usize)]) -> String {
    let order = &Mutex::new(String::new());
    let mut graph = Dag::builder();
    let mut added = Vec::new();
    for &(name, seconds) in nodes {
        let node = graph.node(name, move |_| order.lock().push(name));
        if seconds > 0 {
            graph.cost(node, Duration::from_secs(seconds));
        }
        added.push(node);
    }
    edges.iter().for_each(|&(from, to)| graph.edge(added[from], added[to]));
    graph.limit(limit);
    graph.build().unwrap().run(&()).unwrap();
    order.lock().clone()
}

#[test]
fn the_costliest_path_starts_first() {
    each_pool(|_| {
        assert_eq!(start_order(1, &[('a', 5), ('b', 1), ('c', 9), ('d', 5), ('e', 2)], &[(1, 2), (1, 4)]), "bcade");
        assert_eq!(start_order(1, &[('a', 0), ('b', 0), ('c', 0), ('d', 0)], &[(1, 2), (2, 3)]), "bcad");
        assert_eq!(start_order(1, &[('a', 9), ('b', u64::MAX), ('c', u64::MAX)], &[(1, 2)]), "bca");
    });
}

#[test]
fn the_costliest_path_starts_first_when_the_limit_exceeds_the_threads() {
    with_pool(0, |_| assert_eq!(start_order(4, &[('a', 2), ('b', 5), ('c', 1), ('d', 4), ('e', 3)], &[]), "bdeac"));
}

#[test]
fn a_node_that_is_held_back_is_no_task_and_so_has_no_stack() {
    each_pool(|scheduler| {
        let (go, started) = (Event::manual(), Counter::new());
        let mut graph = Dag::builder();
        for _ in 0..2000 {
            graph.node("node", |_| {
                started.bump();
                go.wait();
            });
        }
        graph.limit(3);
        let graph = graph.build().unwrap();
        marline::scope(|s| {
            s.spawn(|| graph.run(&()).unwrap());
            until(|| started.get() == 3);
            let metrics = scheduler.metrics();
            assert!(metrics.live <= 5, "{metrics:?}");
            go.signal();
        });
        assert_eq!(started.get(), 2000);
    });
}

#[test]
fn a_node_that_waits_for_its_thread_holds_back_no_other() {
    with_pool(2, |scheduler| {
        let busy = Mutex::new(Some(occupy(scheduler, at(Place::Worker(0)))));
        let mut graph = Dag::builder();
        let placed = graph.node("placed", |_| busy.lock().is_none());
        graph.node("free the worker", |_| drop(busy.lock().take()));
        graph.options(placed, at(Place::Worker(0)));
        graph.limit(2);
        assert!(graph.build().unwrap().run(&()).unwrap().get(placed));
    });
}

#[test]
fn a_node_that_fails_or_exits_gives_up_its_turn() {
    each_pool(|_| {
        let mut graph = Dag::builder();
        graph.try_node("fail", |_| Err::<(), _>("no"));
        graph.node::<(), _>("exit", |_| task::exit());
        graph.node("cancel", |_| (cancel_self(), task::is_cancelled()));
        let last = graph.node("last", |_| 1);
        graph.limit(1);
        let error = graph.build().unwrap().run_keep_going(&()).unwrap_err();
        assert_eq!(failed(&error), ["fail: no"]);
        assert_eq!((skipped(&error), error.outputs().get(last)), (vec!["exit", "cancel"], &1));
    });
}

#[test]
fn no_node_takes_the_turn_of_one_that_stopped_the_run() {
    each_pool(|_| {
        let ran = Flag::default();
        let mut graph = Dag::<bool>::builder();
        graph.try_node("first", |run| if *run.context() { throw("panic") } else { Err::<(), _>("error") });
        graph.node("second", |_| ran.set());
        graph.limit(1);
        let graph = graph.build().unwrap();
        assert_eq!(skipped(&graph.run(&false).unwrap_err()), ["second"]);
        assert_eq!(panic_message(|| graph.run_keep_going(&true)), "panic");
        assert!(!ran.is_set());
    });
}

#[test]
fn a_limited_graph_runs_under_isolate() {
    each_pool(|_| assert_eq!(task::isolate(|| start_order(2, &[('a', 1), ('b', 1)], &[(1, 0)])), "ba"));
}

#[test]
fn a_limit_of_zero_is_a_panic_that_names_it() {
    assert_eq!(panic_message(|| Dag::<()>::builder().limit(0)), "a graph's limit must be at least 1, but it is 0");
}

#[test]
fn a_scheduler_that_has_shut_down_refuses_every_node_without_nesting_calls() {
    each_scheduler(|scheduler| {
        let handle = Handle::clone(&scheduler);
        drop(scheduler);
        let mut graph = Dag::builder();
        (0..50_000).for_each(|_| _ = graph.node("node", |_| ()));
        graph.limit(1);
        let graph = graph.build().unwrap();
        let message = panic_message(|| handle.enter(|| graph.run(&())));
        assert!(message.contains("the scheduler's shutdown cancelled some of its tasks"), "{message}");
    });
}

#[test]
fn a_node_that_frees_a_transient_value_goes_first_unless_costs_say_otherwise() {
    let order = |cost| {
        let (order, mut graph) = (&Mutex::new(String::new()), Dag::builder());
        for _ in 0..3 {
            let load = graph.node("load", |_| order.lock().push('L'));
            let turn = graph.then(load, "turn", |()| order.lock().push('t'));
            graph.then(turn, "save", |()| order.lock().push('s'));
            [load, turn].into_iter().for_each(|node| graph.transient(node));
            graph.cost(load, cost);
        }
        graph.limit(1);
        graph.build().unwrap().run(&()).unwrap();
        order.lock().clone()
    };
    each_pool(|_| assert_eq!([Duration::ZERO, BRIEF].map(order), ["LtsLtsLts", "LLLtststs"]));
}
