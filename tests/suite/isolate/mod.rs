//! `task::isolate`: what it keeps off its thread, then its children, then the wakes of the fibers that it shuts out.
//!
//! Each sleep is a wait under test, in which a wrong task could take the thread.

mod children;
mod wakes;

use marline::sync::Event;
use marline::task::{self, spawn_local};
use marline::{fiber, sleep, yield_now};

use crate::common::{each_pool, panic_message, watchdog, with_pool};
use crate::support::*;

#[test]
fn nothing_unrelated_runs_on_an_isolated_thread_but_its_own_scopes_and_joins_finish() {
    let test = || {
        let neighbour = spawn_local(|| ());
        task::isolate(|| {
            yield_now();
            task::isolate(|| sleep(BRIEF / 5));
            assert!(!Event::auto().wait_timeout(BRIEF / 5));
            let ran = Counter::new();
            let child = || {
                sleep(BRIEF / 5);
                ran.bump();
            };
            marline::join(child, || marline::scope(|s| _ = s.spawn(child)));
            assert_eq!(ran.get(), 2);
            assert!(!neighbour.is_finished());
        });
        neighbour.join().unwrap();
    };
    each_pool(|_| {
        test();
        in_task(test).unwrap();
    });
}

#[test]
fn an_isolated_thread_runs_the_scoped_child_that_it_joins() {
    let test = || assert_eq!(task::isolate(|| in_task(|| 7).unwrap()), 7);
    each_pool(|_| {
        test();
        in_task(test).unwrap();
    });
}

#[test]
fn isolation_ends_with_a_timeout_or_a_panic() {
    each_pool(|_| {
        assert!(task::timeout(BRIEF / 5, || task::isolate(forever)).is_err());
        assert_eq!(panic_message(|| task::isolate(|| throw("inside"))), "inside");
        assert_eq!(spawn_local(|| 7).join().unwrap(), 7);
    });
}

/// Runs `test` on a plain thread, in a main task and in an ordinary one.
fn everywhere(test: fn()) {
    watchdog(test);
    each_pool(|_| {
        test();
        in_task(test).unwrap();
    });
}

#[test]
fn a_switch_that_would_leave_it_panics_and_switches_nothing() {
    everywhere(|| {
        let refused = |switch: &dyn Fn()| {
            let message = panic_message(|| task::isolate(switch));
            assert!(message.contains("isolate"), "{message}");
        };
        let strangers = Counter::new();
        fiber::scope(|s| {
            let stranger = s.spawn(|| _ = strangers.bump());
            refused(&|| stranger.switch_to());
            refused(&|| fiber::scope(|inner| inner.spawn(|| stranger.switch_to()).switch_to()));
            let sibling = s.spawn(move || {
                refused(&|| stranger.switch_to());
                refused(&|| s.root().switch_to());
            });
            sibling.switch_to();
            assert!(sibling.is_finished() && strangers.get() == 0);
            stranger.switch_to();
        });
        assert_eq!(strangers.get(), 1);
    });
}

#[test]
fn a_fiber_scope_opened_inside_it_switches_waits_and_is_torn_down() {
    everywhere(|| {
        let steps = Counter::new();
        task::isolate(|| {
            fiber::scope(|s| {
                let steps = &steps;
                let fiber = s.spawn(move || {
                    let _last = steps.bump_on_drop();
                    loop {
                        sleep(BRIEF / 100);
                        steps.bump();
                        s.root().switch_to();
                    }
                });
                (0..2).for_each(|_| fiber.switch_to());
            })
        });
        assert_eq!(steps.get(), 3);
    });
}

#[test]
fn with_no_workers_an_isolated_scope_runs_a_child_that_another_thread_has_spawned() {
    let test = || {
        let ran = Counter::new();
        task::isolate(|| {
            marline::scope(|s| std::thread::scope(|threads| _ = threads.spawn(|| _ = s.spawn(|| ran.bump()))));
            marline::scope(|s| marline::blocking(|| _ = s.spawn(|| ran.bump())));
        });
        assert_eq!(ran.get(), 2);
    };
    with_pool(0, |_| {
        test();
        in_task(test).unwrap();
    });
}

#[test]
fn a_child_that_isolates_itself_shuts_out_its_siblings_but_not_its_own_children() {
    everywhere(|| {
        let inside = Counter::new();
        let child = || {
            task::isolate(|| {
                let (before, both) = (inside.bump(), marline::sync::Barrier::new(2));
                marline::join(|| both.wait(), || (sleep(BRIEF / 10), both.wait()));
                assert_eq!(inside.get(), before + 1);
            })
        };
        task::isolate(|| marline::scope(|s| (0..3).for_each(|_| _ = s.spawn(child))));
        assert_eq!(inside.get(), 3);
    });
}
