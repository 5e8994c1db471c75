//! A result that is complete is delivered, by every construct and however it is cancelled. One that may not be is not.

use std::sync::Mutex;
use std::time::Duration;

use marline::sync::Event;
use marline::task::{self, on_cancel, timeout};
use marline::{Dag, Scheduler, blocking, join, scope};

use crate::common::{each_pool, watchdog, with_scheduler};
use crate::support::*;

/// The last part of a construct's work, during which the cancellation comes.
type Work<'a> = &'a (dyn Fn() -> u32 + Sync);
type Construct = fn(Work) -> u32;

const CONSTRUCTS: &[(&str, Construct)] = &[
    ("blocking", |work| blocking(work)),
    ("blocking in blocking", |work| blocking(|| blocking(work))),
    ("join", |work| {
        let has_begun = Event::manual();
        join(|| has_begun.signal(), || (has_begun.wait(), work()).1).1
    }),
    ("scope", |work| {
        let mut result = 0;
        scope(|s| _ = s.spawn(|| result = work()));
        result
    }),
    ("a scope whose other children it has cancelled", |work| {
        scope(|s| {
            s.spawn(forever);
            s.cancel();
            work()
        })
    }),
    ("a loop", |work| marline::parallel::map(0..1, |_| work())[0]),
    ("a loop whose last item ends last", |work| {
        let others = marline::sync::WaitGroup::new(99);
        marline::parallel::map_reduce(
            0..100,
            |n| if n < 99 { (others.done(), 0).1 } else { (others.wait(), work()).1 },
            u32::max,
        )
        .unwrap()
    }),
    ("a graph", |work| run_graph(work, None)),
    ("a graph with a limit", |work| run_graph(work, Some(1))),
    ("isolate", |work| task::isolate(|| join(|| (), work).1)),
    ("a timeout", |work| timeout(AMPLE, || blocking(work)).unwrap()),
];

fn run_graph(work: Work, limit: Option<usize>) -> u32 {
    let mut graph = Dag::<()>::builder();
    let first = graph.node("first", |_| ());
    let last = graph.node("last", |_| work());
    graph.edge(first, last);
    limit.into_iter().for_each(|limit| graph.limit(limit));
    *graph.build().unwrap().run(&()).unwrap().get(last)
}

/// Each runs `body` in a task, and gives it a way to cancel that. Each says whether the task went on to its end.
type Canceller = fn(&(dyn Fn(&(dyn Fn() + Sync)) + Sync)) -> bool;

const CANCELLERS: [(&str, Canceller); 4] = [
    ("a handle", |body| {
        in_task(|| {
            let me = task::current().unwrap();
            body(&|| me.cancel());
        })
        .is_ok()
    }),
    ("a scope", |body| scope(|s| s.spawn(|| body(&|| s.cancel())).join().is_ok())),
    ("the parent's handle", |body| {
        let went_on = Flag::default();
        let _ = in_task(|| {
            let parent = task::current().unwrap();
            scope(|s| _ = s.spawn(|| (body(&|| parent.cancel()), went_on.set())));
        });
        went_on.is_set()
    }),
    ("a sibling's panic", |body| {
        let (may_fail, has_failed, went_on) = (Event::manual(), Flag::default(), Flag::default());
        let fail = || {
            may_fail.wait();
            throw("sibling")
        };
        let cancel = || {
            may_fail.signal();
            task::shield(|| until(|| has_failed.is_set()));
        };
        let _ = in_task(|| {
            scope(|s| {
                at(task::Place::Dedicated).spawn_scoped(s, fail);

                let tell = OnDrop::new(|| has_failed.set());
                at(task::Place::Dedicated).spawn_scoped(s, move || (forever(), drop(tell)));
                s.spawn(|| (body(&cancel), went_on.set()));
            })
        });
        went_on.is_set()
    }),
];

#[test]
fn it_is_returned_and_the_cancellation_arrives_at_the_next_point() {
    each_pool(|_| {
        for (name, construct) in CONSTRUCTS {
            for (canceller, run) in CANCELLERS {
                let _row = say_on_failure(format!("{name}, cancelled by {canceller}"));
                let delivered = Mutex::new(None);
                let went_on = run(&|cancel| {
                    let result = construct(&|| (cancel(), 7).1);
                    *delivered.lock().unwrap() = Some(result);
                    task::checkpoint();
                });
                assert_eq!((delivered.into_inner().unwrap(), went_on), (Some(7), false));
            }
        }
    });
}

#[test]
fn a_timeout_returns_it_however_late() {
    const LIMIT: Duration = Duration::from_millis(5);
    // The sleep stands for a last part that outlasts the limit. This says whether that part has run.
    let is_late = |construct: Construct, sleep: fn(Duration)| {
        let has_run = Flag::default();
        let result = timeout(LIMIT, || construct(&|| (has_run.set(), sleep(2 * LIMIT), 7).2));
        assert_eq!(result.ok(), has_run.is_set().then_some(7));
        has_run.is_set()
    };
    for &(name, construct) in CONSTRUCTS {
        let _row = say_on_failure(name);
        // A real limit may pass before the last part has begun, and skip it. A simulated one passes only during it.
        each_pool(|_| _ = is_late(construct, std::thread::sleep));
        for seed in 0..8 {
            let simulation = Scheduler::builder().simulate(seed).build().unwrap();
            let sleep = |time| task::shield(|| marline::sleep(time));
            assert!(watchdog(|| simulation.enter(|| is_late(construct, sleep))), "seed {seed}");
        }
    }
}

#[test]
fn work_that_has_asked_may_have_stopped_early_so_its_construct_unwinds() {
    each_pool(|_| {
        for (name, construct) in CONSTRUCTS {
            let _row = say_on_failure(name);
            let outcome = in_task(|| {
                let me = task::current().unwrap();
                construct(&|| (me.cancel(), u32::from(task::is_cancelled())).1)
            });
            assert!(outcome.unwrap_err().is_cancelled());
        }
    });
}

#[test]
fn so_does_work_that_a_hook_may_have_interrupted() {
    each_pool(|_| {
        for (name, construct) in CONSTRUCTS {
            let _row = say_on_failure(name);
            let (is_shut, was_used) = (Flag::default(), Flag::default());
            let outcome = in_task(|| {
                let me = task::current().unwrap();
                let read = || (me.cancel(), hold_thread_until(|| is_shut.is_set()), 0).2;
                on_cancel(|| is_shut.set(), || (construct(&read), was_used.set()));
            });
            assert!(outcome.unwrap_err().is_cancelled() && !was_used.is_set());
        }
    });
}

#[test]
fn a_cancelled_joiner_gets_the_result_of_a_task_that_has_finished() {
    each_pool(|_| {
        let outcome = in_task(|| {
            let finished = marline::spawn(|| 7);
            until(|| finished.is_finished());
            cancel_self();
            finished.join().unwrap()
        });
        assert_eq!(outcome.unwrap(), 7);
    });
}

#[test]
fn enter_and_run_return_it_and_a_cancelled_main_task_still_takes_the_others_with_it() {
    with_scheduler(1, |scheduler: Scheduler| {
        let other = scheduler.spawn(forever);
        assert_eq!(scheduler.enter(|| (cancel_self(), 7).1), 7);
        assert!(other.join().unwrap_err().is_cancelled());
        let run = || {
            let me = task::current().unwrap();
            scheduler.run(|| (me.cancel(), 7).1)
        };
        assert_eq!(scheduler.enter(run), 7);
    });
}

#[test]
fn a_cancelled_recursion_of_joins_stops_at_once() {
    fn leaves(depth: u32, reached: &Counter) {
        match depth {
            0 if reached.bump() == 100 => cancel_self(),
            0 => {}
            _ => _ = join(|| leaves(depth - 1, reached), || leaves(depth - 1, reached)),
        }
    }
    each_pool(|scheduler| {
        let reached = Counter::new();
        assert!(in_task(|| leaves(50, &reached)).unwrap_err().is_cancelled());
        // The leaf that cancels is number 101. Its sibling may follow, and the first leaf of the next `join`.
        assert!(scheduler.workers() > 1 || reached.get() <= 103, "{}", reached.get());
    });
}

/// Such a closure may be where the caller makes the guard that cleans up.
#[test]
fn the_callers_own_closure_runs_though_it_has_been_cancelled() {
    each_pool(|_| {
        let constructs: [fn(&Flag); 2] = [|ran| scope(|_| ran.set()), |ran| join(|| ran.set(), || ()).0];
        for construct in constructs {
            let ran = Flag::default();
            let outcome = in_task(|| (task::current().unwrap().cancel(), construct(&ran)));
            assert!(outcome.unwrap_err().is_cancelled() && ran.is_set());
        }
    });
}
