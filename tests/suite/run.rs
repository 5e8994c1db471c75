//! `Handle::run`.

use marline::task::{self, Place};
use marline::{Scheduler, scheduler};

use crate::common::{each_scheduler, panic_message, watchdog, with_scheduler};
use crate::support::*;

fn named(name: &str) -> Scheduler {
    Scheduler::builder().workers(1).thread_name(name).build().unwrap()
}

#[test]
fn it_borrows_and_runs_on_a_worker_or_with_none_on_the_caller() {
    each_scheduler(|scheduler| {
        let mut numbers = vec![1, 2];
        let thread = scheduler.run(|| {
            numbers.push(in_task(|| 3).unwrap());
            assert_eq!(scheduler::current().workers(), scheduler.workers());
            this_thread()
        });
        assert_eq!((numbers, thread == this_thread()), (vec![1, 2, 3], scheduler.workers() == 0));
    });
}

#[test]
fn on_one_of_its_own_workers_it_is_a_plain_call() {
    each_scheduler(|scheduler| {
        let identity = || (this_thread(), task::current().unwrap().id());
        scheduler.run(|| assert_eq!(scheduler.run(|| scheduler.run(identity)), identity()));
    });
}

#[test]
fn from_its_other_threads_it_goes_to_a_worker() {
    let scheduler = named("own");
    let run = || assert_eq!(scheduler.run(thread_name), "own-0");
    watchdog(|| {
        scheduler.enter(|| {
            run();
            marline::blocking(run);
            marline::scope(|s| _ = at(Place::Dedicated).spawn_scoped(s, run));
            scheduler.run(|| marline::blocking(run));
        });
    });
}

#[test]
fn it_crosses_to_another_scheduler_and_back() {
    let (home, away) = (named("home"), named("away"));
    let there = || [thread_name(), in_task(thread_name).unwrap(), home.run(thread_name)];
    watchdog(|| {
        assert_eq!(home.run(|| away.run(there)), ["away-0", "away-0", "home-0"]);
        assert_eq!(home.enter(|| away.run(there)), ["away-0", "away-0", "home-0"]);
        assert_eq!(home.run(|| task::isolate(|| away.run(thread_name))), "away-0");
    });
}

#[test]
fn a_panic_passes_through_it() {
    each_scheduler(|scheduler| {
        assert_eq!(panic_message(|| scheduler.run(|| scheduler.run(|| throw("planned")))), "planned");
        assert_eq!(scheduler.run(|| 1), 1);
    });
}

#[test]
fn a_cancellation_of_the_caller_reaches_the_closure() {
    let (home, away) = (named("home"), named("away"));
    let poll = || hold_thread_until(task::is_cancelled);
    watchdog(|| {
        for wait in [&forever as &(dyn Fn() + Sync), &poll] {
            assert!(task::timeout(BRIEF, || away.run(wait)).is_err());
            assert!(home.run(|| task::timeout(BRIEF, || away.run(wait))).is_err());
        }
    });
}

#[test]
fn it_panics_if_it_is_cut_short() {
    let other = named("other");
    with_scheduler(1, |scheduler| {
        let handle = scheduler.handle();
        let assert_cut_short = |f: &(dyn Fn() + Sync)| assert!(panic_message(|| handle.run(f)).contains("cancel"));
        assert_cut_short(&|| task::exit());
        let is_ended_by_cancel_all = || {
            let started = Flag::default();
            std::thread::scope(|threads| {
                threads.spawn(|| (until(|| started.is_set()), handle.cancel_all()));
                assert_cut_short(&|| (started.set(), forever()).1);
            });
        };
        is_ended_by_cancel_all();
        other.run(is_ended_by_cancel_all);
        drop(scheduler);
        assert!(panic_message(|| handle.run(|| ())).contains("shutdown"));
    });
}
