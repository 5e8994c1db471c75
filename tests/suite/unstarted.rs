//! A cancellation does not wait for a free thread to discard children that never started.

use std::time::Duration;

use marline::sync::Event;
use marline::task::{Builder, Place, Scope, ScopedJoinHandle, timeout};
use marline::{Dag, parallel, scope};

use crate::common::{panic_message, with_pool};
use crate::support::*;

const LIMIT: Duration = Duration::from_millis(2);

/// Calls `f` while tasks hold the threads of the first `count` workers.
fn with_workers_held(count: usize, f: impl FnOnce()) {
    let (held, is_over) = (Counter::new(), Flag::default());
    let hold = || {
        held.bump();
        hold_thread_until(|| is_over.is_set());
    };
    scope(|s| {
        let _release = OnDrop::new(|| is_over.set());
        (0..count).for_each(|worker| _ = Builder::new().place(Place::Worker(worker)).spawn_scoped(s, hold));
        hold_thread_until(|| held.get() == count);
        f();
    });
}

/// Spawns a child that would never end, and counts the drop of its closure.
fn child<'s>(s: &'s Scope<'s, '_>, place: Place, dropped: &'s Counter) -> ScopedJoinHandle<'s, ()> {
    let witness = dropped.bump_on_drop();
    Builder::new().place(place).spawn_scoped(s, move || {
        let _witness = witness;
        forever();
    })
}

/// A way to cancel by name, and code that spawns one [`child`] and returns once it has cancelled that.
type Row = (&'static str, fn(Place, &Counter));

const CANCELLATIONS: &[Row] = &[
    ("a timeout at the scope's end", |place, dropped| {
        timeout(LIMIT, || scope(|s| _ = child(s, place, dropped))).unwrap_err();
    }),
    ("a timeout in the scope's body", |place, dropped| {
        let body = || {
            scope(|s| {
                child(s, place, dropped);
                forever();
            })
        };
        timeout(LIMIT, body).unwrap_err();
    }),
    ("a timeout in the child's join", |place, dropped| {
        timeout(LIMIT, || scope(|s| _ = child(s, place, dropped).join())).unwrap_err();
    }),
    ("Scope::cancel", |place, dropped| {
        scope(|s| {
            child(s, place, dropped);
            s.cancel();
        })
    }),
    ("a panic in the scope's body", |place, dropped| {
        let body = || {
            scope(|s| {
                child(s, place, dropped);
                throw("body")
            })
        };
        assert_eq!(panic_message(body), "body");
    }),
    ("a cancellation of the parent", |place, dropped| {
        let has_spawned = Event::manual();
        let parent = || {
            scope(|s| {
                child(s, place, dropped);
                has_spawned.signal();
            })
        };
        scope(|s| {
            let parent = Builder::new().place(Place::Here).spawn_scoped(s, parent);
            has_spawned.wait();
            parent.cancel();
            assert!(parent.join().unwrap_err().is_cancelled());
        });
    }),
];

fn cancel_in_every_way(place: Place) {
    for (name, cancel) in CANCELLATIONS {
        let (_report, dropped) = (say_on_failure(name), Counter::new());
        cancel(place, &dropped);
        assert_eq!(dropped.get(), 1);
    }
}

fn with_every_worker_held(f: impl Fn()) {
    for workers in [1, 2, 8] {
        with_pool(workers, |_| with_workers_held(workers, &f));
    }
}

#[test]
fn a_cancelled_scope_ends_while_every_worker_is_held() {
    with_every_worker_held(|| cancel_in_every_way(Place::Any));
}

#[test]
fn a_cancelled_scope_ends_while_the_worker_that_its_child_is_placed_on_is_held() {
    with_pool(2, |_| {
        with_workers_held(1, || {
            cancel_in_every_way(Place::Worker(0));
            in_task(|| cancel_in_every_way(Place::Worker(0))).unwrap();
        })
    });
}

#[test]
fn a_cancelled_scope_ends_while_the_main_thread_that_its_child_is_placed_on_is_held() {
    with_pool(2, |_| {
        let task = marline::spawn(|| cancel_in_every_way(Place::Main));
        hold_thread_until(|| task.is_finished());
        task.join().unwrap();
    });
}

#[test]
fn a_timeout_ends_a_join_a_loop_or_a_graph_while_every_worker_is_held() {
    with_every_worker_held(|| {
        timeout(LIMIT, || marline::join(forever, forever)).unwrap_err();
        timeout(LIMIT, || marline::join(|| (), forever)).unwrap_err();
        timeout(LIMIT, || parallel::for_each(0..100, |_| forever())).unwrap_err();
        let mut graph = Dag::<()>::builder();
        (0..3).for_each(|_| _ = graph.node("never ends", |_| forever()));
        timeout(LIMIT, || _ = graph.build().unwrap().run(&())).unwrap_err();
    });
}

#[test]
fn discarding_the_children_of_one_scope_leaves_other_queued_tasks_to_run() {
    with_pool(1, |_| {
        let (ran, dropped) = (Counter::new(), Counter::new());
        scope(|outer| {
            with_workers_held(1, || {
                let interleave = || {
                    scope(|inner| {
                        for place in [Place::Any, Place::Worker(0)].repeat(50) {
                            Builder::new().place(place).spawn_scoped(outer, || ran.bump());
                            child(inner, place, &dropped);
                        }
                    })
                };
                timeout(LIMIT, interleave).unwrap_err();
                assert_eq!(dropped.get(), 100);
            })
        });
        assert_eq!(ran.get(), 100);
    });
}
