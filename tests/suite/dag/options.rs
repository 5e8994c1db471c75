//! Nodes with a place, a priority, a stack size or a name.

use marline::Scheduler;
use marline::dag::{Builder, Dag, Node};
use marline::sync::Event;
use marline::task::{self, Place, Priority};

use super::skipped;
use crate::common::{each_pool, each_scheduler, panic_message, watchdog, with_pool};
use crate::support::*;

#[test]
fn each_node_runs_at_its_place_whichever_node_made_it_ready() {
    each_pool(|scheduler| {
        for limit in [None, Some(1), Some(3)] {
            let mut graph = Dag::builder();
            let mut places = vec![Place::Here, Place::Dedicated, Place::Here, Place::Main, Place::Any, Place::Here];
            places.extend(scheduler.workers().checked_sub(1).map(Place::Worker));
            let nodes: Vec<_> = places.iter().map(|_| graph.node("own", |_| (this_thread(), thread_name()))).collect();
            nodes.windows(2).for_each(|pair| graph.edge(pair[0], pair[1]));
            nodes.iter().zip(&places).for_each(|(&node, &place)| graph.options(node, at(place)));
            limit.into_iter().for_each(|limit| graph.limit(limit));
            let (graph, main) = (graph.build().unwrap(), this_thread());

            let check = || {
                let outputs = graph.run(&()).unwrap();
                for (&node, place) in nodes.iter().zip(&places) {
                    let (thread, name) = outputs.get(node);
                    match place {
                        Place::Here => assert_eq!(*thread, this_thread()),
                        Place::Main => assert_eq!(*thread, main),
                        Place::Dedicated => assert_eq!(name, "own"),
                        Place::Worker(index) => assert_eq!(*name, format!("marline-{index}")),
                        _ => {}
                    }
                }
            };
            check();
            marline::scope(|s| [Place::Any, Place::Dedicated].map(|place| drop(at(place).spawn_scoped(s, check))));
        }
    });
}

#[test]
fn a_node_gets_its_stack_size_and_name() {
    each_pool(|_| {
        let name = || task::current().unwrap().name().unwrap().to_owned();
        let mut graph = Dag::builder();
        let deep = graph.node("deep", |_| below(12 * MIB, name));
        let renamed = graph.then(deep, "renamed", |_| name());
        graph.options(deep, task::Builder::new().stack_size(16 * MIB));
        graph.options(renamed, task::Builder::new().name("task"));
        let outputs = graph.build().unwrap().run(&()).unwrap();
        assert_eq!([outputs.get(deep), outputs.get(renamed)], ["deep", "task"]);
    });
}

#[test]
fn a_nodes_priority_does_not_spread_to_its_dependents() {
    watchdog(|| {
        let scheduler = Scheduler::builder().workers(1).background_workers(1).build().unwrap();
        let mut graph = Dag::builder();
        let low = graph.node("low", |_| thread_name());
        let after = graph.then(low, "after", |_| thread_name());
        graph.options(low, with_priority(Priority::Low));
        let graph = graph.build().unwrap();
        let outputs = scheduler.run(|| graph.run(&()).unwrap());
        assert_ne!(outputs.get(low), "marline-0");
        assert_eq!(outputs.get(after), "marline-0");
    });
}

#[test]
fn a_node_that_hides_the_variables_does_not_hide_them_from_its_dependents() {
    marline::task_var! {
        static USER: u32;
    }
    each_pool(|_| {
        let mut graph = Dag::builder();
        let hidden = graph.node("hidden", |_| USER.get());
        let after = graph.then(hidden, "after", |_| USER.get());
        graph.options(hidden, task::Builder::new().inherit_vars(false));
        let outputs = USER.bind(7, || graph.build().unwrap().run(&()).unwrap());
        assert_eq!((outputs.get(hidden), outputs.get(after)), (&None, &Some(7)));
    });
}

#[test]
fn a_run_ends_when_a_node_placed_here_is_skipped() {
    let endings: [fn() -> Result<(), &'static str>; 2] = [|| Err("no"), || task::exit()];
    each_pool(|_| {
        for ending in endings {
            let mut graph = Dag::builder();
            let first = graph.try_node("first", |_| ending());
            let here = graph.then(first, "here", |_| ());
            graph.options(here, at(Place::Here));
            let graph = graph.build().unwrap();
            assert!(skipped(&graph.run(&()).unwrap_err()).contains(&"here"));
            assert!(skipped(&graph.run_keep_going(&()).unwrap_err()).contains(&"here"));
        }
    });
}

#[test]
fn a_failure_ends_the_run_while_a_placed_node_waits_for_its_thread() {
    with_pool(2, |scheduler| {
        let _busy = occupy(scheduler, at(Place::Worker(0)));
        let mut graph = Dag::builder();
        let stuck = graph.node("stuck", |_| ());
        let here = graph.then(stuck, "here", |_| ());
        graph.try_node("fail", |_| Err::<(), _>("no"));
        graph.options(stuck, at(Place::Worker(0)));
        graph.options(here, at(Place::Here));
        assert_eq!(skipped(&graph.build().unwrap().run(&()).unwrap_err()), ["stuck", "here"]);
    });
}

#[test]
fn cancelling_the_caller_ends_a_run_that_awaits_a_node_placed_here() {
    each_pool(|_| {
        let started = Event::manual();
        let mut graph = Dag::builder();
        let slow = graph.node("slow", |_| {
            started.signal();
            forever();
        });
        let here = graph.then(slow, "here", |_| ());
        graph.options(here, at(Place::Here));
        let graph = graph.build().unwrap();
        marline::scope(|s| {
            let caller = s.spawn(|| graph.run(&()));
            started.wait();
            caller.cancel();
            assert!(caller.join().unwrap_err().is_cancelled());
        });
    });
}

#[test]
fn a_place_that_cannot_be_had_is_a_panic_before_any_node_runs() {
    each_scheduler(|scheduler| {
        let ran = Flag::default();
        let run_at = |place| {
            let mut graph = Dag::builder();
            let first = graph.node("first", |_| ran.set());
            let placed = graph.then(first, "placed", |_| ());
            graph.options(placed, at(place));
            graph.build().unwrap().run(&())
        };
        for (message, reason) in [
            (scheduler.enter(|| panic_message(|| run_at(Place::Worker(64)))), "Place::Worker(64) is out of range"),
            (panic_message(|| run_at(Place::Here)), "Place::Here was used outside a task"),
            (scheduler.enter(|| panic_message(|| task::isolate(|| run_at(Place::Here)))), "under `isolate`"),
            (scheduler.enter(|| panic_message(|| task::isolate(|| run_at(Place::Main)))), "under `isolate`"),
            (scheduler.enter(|| panic_message(|| task::isolate(|| run_at(Place::Dedicated)))), "under `isolate`"),
        ] {
            assert!(message.starts_with(r#"node "placed" cannot run"#) && message.contains(reason), "{message}");
        }
        assert!(!ran.is_set());
    });
}

#[test]
fn every_setting_refuses_a_node_of_another_graph() {
    let settings: [fn(&mut Builder, Node<()>); 5] = [
        |graph, node| graph.reads(node, "file"),
        |graph, node| graph.writes(node, "file"),
        |graph, node| graph.options(node, task::Builder::new()),
        |graph, node| graph.cost(node, BRIEF),
        |graph, node| graph.transient(node),
    ];
    let foreign = Dag::<()>::builder().node("foreign", |_| ());
    for set in settings {
        assert!(panic_message(|| set(&mut Dag::builder(), foreign)).contains("a node of another graph"));
    }
}

#[test]
fn a_priority_and_a_stack_size_work_under_isolate() {
    each_pool(|_| {
        for options in [with_priority(Priority::Low), with_priority(Priority::High).stack_size(9 * MIB)] {
            let mut graph = Dag::builder();
            let first = graph.node("first", |_| 1);
            let second = graph.then(first, "second", |first| first + 1);
            graph.options(first, options);
            assert_eq!(task::isolate(|| graph.build().unwrap().run(&()).unwrap()).get(second), &2);
        }
    });
}
