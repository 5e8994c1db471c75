//! With the feature `tracing`, entered spans go with their stack.
//!
//! A subscriber is global, and changes the path of every switch, so each test runs in a child process.
//!
//! Each sleep is a wait under test, in which the task leaves its thread.

use std::collections::HashMap;

use marline::effect::{self, Effect, Step, perform};
use marline::sync::Event;
use marline::task::{self, Place};
use marline::{Dag, fiber, parallel, scope, sleep, yield_now};
use tracing::{Span, info_span, span};
use tracing_subscriber::prelude::*;

use crate::common::{each_pool, in_child, with_pool};
use crate::support::*;

fn with_subscriber(test: impl FnOnce()) {
    let body = || {
        tracing_subscriber::registry().init();
        test();
    };
    in_child(body).assert_finished();
}

fn current() -> &'static str {
    Span::current().metadata().map_or("none", |it| it.name())
}

struct Pause;

impl Effect for Pause {
    type Reply = ();
}

#[test]
fn each_request_is_in_its_own_spans_after_every_kind_of_wait() {
    let waits: [fn(); 4] =
        [|| sleep(BRIEF / 10), yield_now, || marline::blocking(|| ()), || in_task(yield_now).unwrap()];
    let request = || {
        let outer = info_span!("outer").entered();
        for wait in waits {
            let inner = info_span!("inner").entered();
            wait();
            assert_eq!(Span::current().id(), inner.id());
            drop(inner);
            assert_eq!(Span::current().id(), outer.id());
        }
    };
    with_subscriber(|| {
        each_pool(|_| {
            scope(|s| {
                (0..20).for_each(|_| _ = s.spawn(request));
                request();
            });
            assert_eq!(current(), "none");
        })
    });
}

#[test]
fn scoped_work_starts_in_the_span_that_it_was_made_in_and_a_spawned_task_in_none() {
    let expect = || {
        assert_eq!(current(), "maker");
        yield_now();
        assert_eq!(current(), "maker");
    };
    let make = || {
        scope(|s| {
            for place in [Place::Any, Place::Here, Place::Dedicated] {
                info_span!("maker").in_scope(|| at(place).spawn_scoped(s, expect));
            }
            s.spawn(|| assert_eq!(current(), "outer"));
        });
        let _span = info_span!("maker").entered();
        let has_run = Event::manual();
        let second = || {
            expect();
            has_run.signal();
        };
        marline::join(|| info_span!("first").in_scope(|| has_run.wait()), second);
        marline::join(expect, expect);
        parallel::for_each(0..50, |_| {
            expect();
            info_span!("item").in_scope(yield_now);
        });
        parallel::for_each(0..2000, |index| {
            if index == 1500 {
                expect()
            }
        });
        parallel::stream(0..5, 2, |_| expect(), Ok::<(), ()>).unwrap();
        marline::blocking(expect);
        task::isolate(|| scope(|s| _ = s.spawn(expect)));
        let mut graph = Dag::builder();
        let nodes = ["a", "b", "c"].map(|name| graph.node(name, move |_| expect()));
        graph.edge(nodes[0], nodes[1]);
        graph.build().unwrap().run(&()).unwrap();
        assert_eq!(marline::spawn(current).join().unwrap(), "none");
        assert_eq!(task::isolate(|| marline::spawn(current).join().unwrap()), "none");
    };
    with_subscriber(|| each_pool(|_| in_task(|| info_span!("outer").in_scope(make)).unwrap()));
}

#[test]
fn computations_and_fibers_take_their_own_spans_along() {
    with_subscriber(|| {
        effect::scope(|s| {
            let inner = |out: &effect::Emitter<_>| {
                perform(Pause);
                out.emit(current());
                info_span!("inner").in_scope(|| (0..2).for_each(|_| out.emit(current())));
            };
            let computation = s.start(move || s.generate(inner).map(|inside| (inside, current())).collect::<Vec<_>>());
            let Step::Performed(Pause, rest) = info_span!("first").in_scope(|| computation.step()) else { panic!() };
            assert_eq!(current(), "none");
            let Step::Done(seen) = info_span!("next").in_scope(|| rest.reply(()).step::<Pause>()) else { panic!() };
            assert_eq!(seen, [("next", "next"), ("inner", "next"), ("inner", "next")]);
        });
        let _around = info_span!("around").entered();
        fiber::scope(|s| {
            let other = s.spawn(|| {
                assert_eq!(current(), "around");
                let _span = info_span!("fiber").entered();
                s.root().switch_to();
                assert_eq!(current(), "fiber");
            });
            info_span!("root").in_scope(|| {
                other.switch_to();
                assert_eq!(current(), "root");
            });
            other.switch_to();
            assert!(other.is_finished() && current() == "around");
        });
    });
}

#[test]
fn a_subscriber_of_one_task_crosses_waits_under_while_running() {
    let request = |_| {
        let own = tracing::Dispatch::new(tracing_subscriber::registry());
        let _global = info_span!("global").entered();
        let body = || {
            let _span = info_span!("own").entered();
            sleep(BRIEF / 10);
            assert_eq!(current(), "own");
        };
        task::while_running(|| tracing::dispatcher::set_default(&own), body);
        assert_eq!(current(), "global");
    };
    with_subscriber(|| with_pool(0, |_| parallel::for_each(0..4, request)));
}

#[test]
fn an_inherited_span_of_a_scoped_subscriber_leaves_with_its_child() {
    let body = || {
        let own = tracing::Dispatch::new(tracing_subscriber::registry());
        let under_own = |f: &dyn Fn()| task::while_running(|| tracing::dispatcher::set_default(&own), f);
        let (has_started, has_looked) = (Event::manual(), Event::manual());
        let child = || {
            has_started.signal();
            has_looked.wait();
            assert_eq!(current(), "parent");
        };
        let parent = || info_span!("parent").in_scope(|| scope(|s| _ = s.spawn(|| under_own(&child))));
        let stranger = || {
            has_started.wait();
            under_own(&|| assert_eq!(current(), "none"));
            has_looked.signal();
        };
        with_pool(0, |_| marline::join(|| under_own(&parent), stranger));
    };
    in_child(body).assert_finished();
}

/// Panics when it is asked for the current span, and has no spans.
struct Faulty;

impl tracing::Subscriber for Faulty {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn event(&self, _: &tracing::Event<'_>) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}

    fn current_span(&self) -> tracing_core::span::Current {
        panic!("planned")
    }
}

#[test]
fn a_subscriber_that_panics_in_a_switch_does_not_cut_the_wait_short() {
    let body = || {
        let scheduler = marline::Scheduler::builder().workers(1).build().unwrap();
        let wait = || {
            tracing::subscriber::set_global_default(Faulty).unwrap();
            sleep(BRIEF);
            7
        };
        assert_eq!(result_of(scheduler.spawn(move || task::while_running(|| (), wait))), 7);
    };
    in_child(body).assert_finished();
}

#[test]
fn the_slices_of_tracing_chrome_nest_on_every_thread() {
    let body = || {
        let path = std::env::temp_dir().join(format!("marline-spans-{}.json", std::process::id()));
        let (layer, flush) = tracing_chrome::ChromeLayerBuilder::new().file(&path).build();
        tracing_subscriber::registry().with(layer).init();
        let item = |_| {
            let guarded = info_span!("guarded");
            task::while_running(|| guarded.enter(), || info_span!("item").in_scope(|| sleep(BRIEF / 10)));
        };
        let request = |_| info_span!("request").in_scope(|| parallel::for_each(0..4, item));
        with_pool(2, |_| info_span!("frame").in_scope(|| parallel::for_each(0..8, request)));
        drop(flush);

        let events: Vec<serde_json::Value> = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        std::fs::remove_file(path).unwrap();
        let (mut open, mut item_slices) = (HashMap::<_, Vec<_>>::new(), 0);
        for event in &events {
            let (open, name) = (open.entry(&event["tid"]).or_default(), event["name"].as_str().unwrap());
            if event["ph"] == "E" {
                assert_eq!(open.pop(), Some(name));
            } else if event["ph"] == "B" {
                assert!(!open.contains(&name), "{name} began inside another's: {open:?}");
                open.push(name);
                item_slices += usize::from(open.ends_with(&["request", "guarded", "item"]));
            }
        }
        assert!(open.values().all(Vec::is_empty));
        assert_eq!(item_slices, 2 * 8 * 4);
    };
    in_child(body).assert_finished();
}
