//! Values that are dropped during the run.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use marline::dag::{Dag, Node};
use marline::sync::Event;
use marline::task;

use super::skipped;
use crate::common::{Rng, each_pool, panic_message};
use crate::support::*;

#[test]
fn a_value_is_dropped_when_its_last_dependent_has_ended() {
    each_pool(|_| {
        let (token, go) = (Arc::new(()), Event::auto());
        let is_alive = || Arc::strong_count(&token) == 2;
        let mut graph = Dag::builder();
        let value = graph.node("value", |_| Arc::clone(&token));
        let quick = graph.then(value, "quick", |_| ());
        graph.then(quick, "after quick", |_| go.signal());
        let slow = graph.then(value, "slow", |_| {
            go.wait();
            is_alive()
        });
        let after = graph.then(slow, "after slow", |_| is_alive());
        graph.transient(value);
        let graph = graph.build().unwrap();
        for _ in 0..3 {
            let outputs = graph.run(&()).unwrap();
            assert_eq!((outputs.get(slow), outputs.get(after)), (&true, &false));
        }
    });
}

#[test]
fn a_value_goes_before_the_next_turn_if_nobody_reads_it_or_its_reader_does_not_finish() {
    each_pool(|_| {
        let token = Arc::new(());
        let mut graph = Dag::builder();
        let [unread, a, b] = ["unread", "a", "b"].map(|name| graph.node(name, |_| Arc::clone(&token)));
        graph.then::<_, (), _>(a, "exit", |_| task::exit());
        let fail = graph.try_node("fail", |_| Err::<(), _>("no"));
        graph.edge(b, fail);
        let last = graph.node("last", |_| Arc::strong_count(&token));
        [unread, a, b].into_iter().for_each(|node| graph.transient(node));
        graph.limit(1);
        assert_eq!(graph.build().unwrap().run_keep_going(&()).unwrap_err().outputs().get(last), &1);
    });
}

#[test]
fn after_the_run_the_node_counts_as_finished_and_says_why_its_value_has_gone() {
    each_pool(|_| {
        let token = Arc::new(());
        let mut graph = Dag::builder();
        let value = graph.node("value", |_| Arc::clone(&token));
        let fail = graph.try_node("fail", |_| Err::<(), _>("no"));
        let never = graph.then(value, "never", |_| ());
        graph.edge(fail, never);
        graph.transient(value);
        graph.transient(never);
        let error = graph.build().unwrap().run_keep_going(&()).unwrap_err();
        assert_eq!((skipped(&error), Arc::strong_count(&token)), (vec!["never"], 1));
        let mut outputs = error.into_outputs();
        assert_eq!((outputs.take(value), outputs.try_get(value)), (None, None));
        assert!(panic_message(|| outputs.get(value)).contains(r#"node "value" has no value: it is transient"#));
        assert!(panic_message(|| outputs.get(never)).contains("did not finish"));
        assert_eq!(format!("{outputs:?}"), "Outputs { values: 0, .. }");
    });
}

#[test]
fn a_node_that_is_no_direct_dependent_cannot_read_the_value() {
    each_pool(|_| {
        let mut graph = Dag::builder();
        let value = graph.node("value", |_| 1);
        let between = graph.then(value, "between", |_| ());
        let thief = graph.node("thief", move |run| *run.get(value));
        graph.edge(between, thief);
        graph.transient(value);
        assert!(panic_message(|| graph.build().unwrap().run(&())).contains("not one of its direct dependencies"));
    });
}

#[test]
fn a_destructor_may_wait_and_its_panic_leaves_through_the_run() {
    each_pool(|_| {
        let mut graph = Dag::builder();
        let bombs = ["first", "second"].map(|name| {
            graph.node(name, |_| {
                OnDrop::new(|| {
                    marline::yield_now();
                    throw("destructor")
                })
            })
        });
        graph.gather(bombs, "reader", |_| ());
        bombs.into_iter().for_each(|bomb| graph.transient(bomb));
        assert_eq!(panic_message(|| graph.build().unwrap().run(&())), "destructor");
    });
}

/// A value that counts its drops, in a place that outlasts it.
struct Counted(Arc<Counter>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.bump();
    }
}

#[test]
fn every_value_is_dropped_once_and_never_under_a_reader_however_the_run_ends() {
    each_pool(|_| {
        for seed in 0..60 {
            let (_label, mut rng) = (say_on_failure(format!("seed {seed}")), Rng::new(seed));
            let (made, was_early) = (&marline::sync::Mutex::new(Vec::new()), &Flag::default());
            let mut graph = Dag::builder();
            let mut nodes: Vec<Node<Counted>> = Vec::new();
            for position in 0..30 {
                let inputs: Vec<_> = (0..rng.below(4).min(position)).map(|_| nodes[rng.below(position)]).collect();
                let (read, fate) = (inputs.clone(), rng.below(60));
                let node = graph.try_node("node", move |run| {
                    let drops: Vec<_> = read.iter().map(|&input| Arc::clone(&run.get(input).0)).collect();
                    let _check = OnDrop::new(|| _ = drops.iter().any(|it| it.get() > 0).then(|| was_early.set()));
                    marline::yield_now();
                    match fate {
                        0 => return Err("no"),
                        1 => throw("panic"),
                        2 => task::exit(),
                        3 => cancel_self(),
                        _ => {}
                    }
                    let own = Arc::new(Counter::new());
                    made.lock().push(Arc::clone(&own));
                    Ok(Counted(own))
                });
                inputs.into_iter().for_each(|input| graph.edge(input, node));
                if rng.below(4) > 0 {
                    graph.transient(node);
                }
                nodes.push(node);
            }
            if seed % 2 == 1 {
                graph.limit(1 + rng.below(4));
            }
            let (graph, patience) = (graph.build().unwrap(), Duration::from_micros(rng.below(300) as u64));
            let runs: [&dyn Fn(); 3] = [&|| drop(graph.run(&())), &|| drop(graph.run_keep_going(&())), &|| {
                drop(task::timeout(patience, || graph.run(&())))
            }];
            for run in runs {
                if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(run)) {
                    assert_eq!(crate::common::message(payload), "panic");
                }
                assert!(made.lock().drain(..).all(|drops| drops.get() == 1) && !was_early.is_set());
            }
        }
    });
}
