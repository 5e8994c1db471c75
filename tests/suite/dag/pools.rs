//! Named bounds on some of a graph's nodes.

use marline::dag::Dag;
use marline::sync::{Barrier, Event, Semaphore};

use crate::common::{Rng, each_pool, with_pool};
use crate::support::*;

#[test]
fn no_pool_is_overfilled_and_every_node_runs() {
    each_pool(|_| {
        for seed in 0..20 {
            let (mut rng, mut graph, ran) = (Rng::new(seed), Dag::builder(), &Counter::default());
            let sizes = [1, 2, 1, 3];
            let pools = &sizes.map(Semaphore::new);
            let mut nodes = Vec::new();
            for index in 0..100 {
                let used: Vec<_> = (0..4).filter(|_| rng.below(3) == 0).collect();
                let names: Vec<_> = used.iter().map(usize::to_string).collect();
                nodes.push(graph.node("node", move |_| {
                    let _places: Vec<_> =
                        used.iter().map(|&pool| pools[pool].try_acquire().expect("it has room")).collect();
                    marline::yield_now();
                    ran.bump();
                }));
                names.iter().chain(&names).for_each(|name| graph.uses(nodes[index], name));
                if index > 0 && rng.below(3) == 0 {
                    graph.edge(nodes[rng.below(index)], nodes[index]);
                }
            }
            sizes.iter().enumerate().for_each(|(pool, &size)| graph.pool(&pool.to_string(), size));
            if seed % 2 == 0 {
                graph.limit(3);
            }
            graph.build().unwrap().run(&()).unwrap();
            assert_eq!(ran.get(), 100);
        }
    });
}

#[test]
fn a_node_that_waits_for_a_pool_holds_no_stack_no_place_under_the_limit_and_none_in_another_pool() {
    with_pool(2, |scheduler| {
        let (others_ran, mut graph) = (Event::manual(), Dag::builder());
        let first = graph.node("holds a", |_| others_ran.wait());
        graph.uses(first, "a");
        for _ in 0..100 {
            let both = graph.node("needs both", |_| ());
            ["b", "a"].iter().for_each(|pool| graph.uses(both, pool));
        }
        let last = graph.node("needs b", |_| {
            assert!(scheduler.metrics().stacks <= 3);
            others_ran.signal();
        });
        graph.uses(last, "b");
        ["a", "b"].iter().for_each(|pool| graph.pool(pool, 1));
        graph.limit(2);
        graph.build().unwrap().run(&()).unwrap();
    });
}

#[test]
fn a_pool_is_kept_full() {
    each_pool(|_| {
        let (together, mut graph) = (Barrier::new(3), Dag::builder());
        graph.pool("three", 3);
        for _ in 0..30 {
            let node = graph.node("node", |_| _ = together.wait());
            graph.uses(node, "three");
        }
        graph.build().unwrap().run(&()).unwrap();
    });
}

#[test]
fn an_unknown_pool_or_one_of_zero_is_named() {
    let error = |name, size| {
        let mut graph = Dag::<()>::builder();
        let node = graph.node("app", |_| ());
        graph.uses(node, "links");
        graph.pool(name, size);
        graph.build().unwrap_err().to_string()
    };
    assert_eq!(error("link", 1), r#"node "app" uses pool "links", which is not declared"#);
    assert_eq!(error("links", 0), r#"pool "links" has a size of 0, so no node could ever use it"#);
}
