//! Nodes that fail, panic or are cancelled.

use std::error::Error;
use std::num::ParseIntError;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, io};

use marline::dag::{Dag, Inputs, RunError};
use marline::sync::{Event, Mutex, Semaphore, TicketQueue, WaitGroup};
use marline::task;

use super::{failed, skipped};
use crate::common::{each_pool, panic_message, with_pool};

#[test]
fn errors_convert_into_either_kind_of_box() {
    fn count_words<E: From<marline::dag::CycleError> + From<RunError>>(path: PathBuf) -> Result<usize, E> {
        let mut graph = Dag::builder();
        let text = graph.try_node("read", |run: &Inputs<PathBuf>| fs::read_to_string(run.context()));
        let words = graph.node("count", move |run| run.get(text).split_whitespace().count());
        graph.edge(text, words);
        let graph = graph.build()?;
        let outputs = graph.run(&path)?;
        Ok(*outputs.get(words))
    }
    each_pool(|_| {
        let words = include_str!("failures.rs").split_whitespace().count();
        assert_eq!(count_words::<Box<dyn Error>>(file!().into()).unwrap(), words);
        let error = count_words::<Box<dyn Error + Send + Sync>>("no such file".into()).unwrap_err();
        let (name, cause) = error.downcast_ref::<RunError>().unwrap().failed().next().unwrap();
        assert_eq!((name, cause.downcast_ref::<io::Error>().unwrap().kind()), ("read", io::ErrorKind::NotFound));
    });
}

#[test]
fn a_failure_cancels_running_nodes_and_starts_nothing_new() {
    each_pool(|_| {
        let (waiting, never, ran_late) = (Event::manual(), Event::manual(), AtomicBool::new(false));
        let mut graph = Dag::builder();
        let early = graph.node("early", |_| 7);
        let waiter = graph.node("waiter", |_| {
            waiting.signal();
            never.wait();
        });
        let parse = graph.try_node("parse", |_| {
            waiting.wait();
            "x".parse::<u8>()
        });
        graph.edge(early, parse);
        graph.then(waiter, "after waiter", |_| ran_late.store(true, SeqCst));
        graph.then(parse, "after parse", |_| ran_late.store(true, SeqCst));

        let error = graph.build().unwrap().run(&()).unwrap_err();
        assert!(error.failed().map(|(name, cause)| (name, cause.is::<ParseIntError>())).eq([("parse", true)]));
        assert_eq!(skipped(&error), ["waiter", "after waiter", "after parse"]);
        assert_eq!(error.to_string(), r#"node "parse" failed: invalid digit found in string (3 skipped)"#);
        assert!(panic_message(|| error.outputs().get(parse)).contains(r#"node "parse" has no value"#));
        assert_eq!(error.into_outputs().take(early), Some(7));
        assert!(!ran_late.load(SeqCst) && !task::is_cancelled());
    });
}

#[test]
fn queued_nodes_do_not_start_after_a_failure() {
    with_pool(0, |_| {
        let mut graph = Dag::builder();
        (0..100).for_each(|_| _ = graph.try_node("root", |_| Err::<(), _>("no")));
        let error = graph.build().unwrap().run(&()).unwrap_err();
        assert_eq!((error.failed().count(), error.skipped().count()), (1, 99));
    });
}

/// Returns once the running task has been cancelled, without unwinding.
fn notice_cancellation() {
    while !task::is_cancelled() {
        task::shield(marline::yield_now);
    }
}

#[test]
fn what_a_cancelled_node_returns_is_neither_a_value_nor_the_headline() {
    each_pool(|_| {
        let started = WaitGroup::new(2);
        let mut graph = Dag::builder();
        let partial = graph.node("partial", |_| {
            started.done();
            notice_cancellation();
            "half an answer"
        });
        graph.try_node("echo", |_| {
            started.done();
            notice_cancellation();
            Err::<(), _>("interrupted")
        });
        graph.try_node("cause", |_| {
            started.wait();
            Err::<(), _>("broken")
        });
        let error = graph.build().unwrap().run(&()).unwrap_err();
        assert_eq!(error.outputs().try_get(partial), None);
        assert_eq!(failed(&error), ["echo: interrupted", "cause: broken"]);
        assert_eq!(error.to_string(), r#"node "cause" failed: broken (1 more failed, 1 skipped)"#);
    });
}

#[test]
fn a_node_that_exits_or_is_cancelled_is_unfinished() {
    fn cancel_self() {
        task::current().unwrap().cancel();
    }
    let endings: [fn(); 3] = [
        || task::exit(),
        || {
            cancel_self();
            assert!(task::is_cancelled());
        },
        || {
            cancel_self();
            task::checkpoint();
        },
    ];
    each_pool(|_| {
        for ending in endings {
            let mut graph = Dag::builder();
            let dependent = graph.node("dependent", |_| ());
            let quitter = graph.node("quitter", move |_| ending());
            let other = graph.node("other", |_| 1);
            graph.edge(quitter, dependent);
            let graph = graph.build().unwrap();
            for error in [graph.run(&()).unwrap_err(), graph.run_keep_going(&()).unwrap_err()] {
                assert_eq!((error.failed().count(), skipped(&error)), (0, vec!["dependent", "quitter"]));
                assert_eq!(error.to_string(), r#"node "quitter" was cancelled (1 skipped)"#);
                assert_eq!(error.outputs().get(other), &1);
            }
        }
    });
}

#[test]
fn cancelling_the_caller_cancels_the_nodes_and_unwinds_the_run() {
    each_pool(|_| {
        let (waiting, never, returned) = (Event::manual(), Event::manual(), AtomicBool::new(false));
        let mut graph = Dag::builder();
        let first = graph.node("first", |_| ());
        graph.then(first, "waiter", |_| {
            waiting.signal();
            never.wait();
        });
        let graph = graph.build().unwrap();
        marline::scope(|scope| {
            let caller = scope.spawn(|| {
                let _ = graph.run_keep_going(&());
                returned.store(true, SeqCst);
            });
            waiting.wait();
            caller.cancel();
            assert!(caller.join().unwrap_err().is_cancelled());
        });
        assert!(!returned.load(SeqCst));
    });
}

#[test]
fn a_node_that_panics_releases_what_it_holds_and_the_graph_runs_again() {
    each_pool(|_| {
        let (lock, tickets, holders) = (Mutex::new(0), TicketQueue::new(), WaitGroup::new(0));
        let (never, permits) = (Event::manual(), Semaphore::new(1));
        let mut graph = Dag::<bool>::builder();
        let holder = graph.node("holder", |run| {
            let (ticket, _member, _permit) = (tickets.take(), holders.guard(), permits.acquire());
            ticket.wait();
            let mut runs = lock.lock();
            *runs += 1;
            assert!(!run.context(), "asked to panic");
            *runs
        });
        graph.node("bystander", |run| run.context().then(|| never.wait()));
        let graph = graph.build().unwrap();

        assert_eq!(panic_message(|| graph.run(&true)), "asked to panic");
        assert_eq!(panic_message(|| graph.run_keep_going(&true)), "asked to panic");
        holders.wait();
        assert_eq!(graph.run(&false).unwrap().get(holder), &3);
    });
}

#[test]
fn values_are_dropped_once_however_the_run_ends() {
    each_pool(|_| {
        let value = Arc::new(());
        let mut graph = Dag::<str>::builder();
        let first = graph.node("first", |_| Arc::clone(&value));
        let second = graph.try_node("second", |run| match run.context() {
            "panic" => panic!("as asked"),
            ending => ending.parse::<u8>(),
        });
        graph.edge(first, second);
        let graph = graph.build().unwrap();
        for ending in ["1", "error"] {
            let result = graph.run(ending);
            assert_eq!(Arc::strong_count(&value), 2);
            drop(result);
        }
        assert_eq!(panic_message(|| graph.run("panic")), "as asked");
        assert_eq!(Arc::strong_count(&value), 1);
    });
}
