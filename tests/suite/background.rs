//! Background workers start `Low` tasks, and nothing else.
//!
//! Those threads get little time on a busy machine, so these tests give them little to do.

use std::sync::Arc;

use marline::sync::Event;
use marline::task::Priority::{High, Low, Normal};
use marline::task::{self, Builder, Place};
use marline::{Scheduler, scope, spawn};

use crate::common::watchdog;
use crate::support::*;

fn with_background<R>(workers: usize, background: usize, test: impl FnOnce(Scheduler) -> R) -> R {
    watchdog(|| test(Scheduler::builder().workers(workers).background_workers(background).build().unwrap()))
}

fn low() -> Builder {
    with_priority(Low)
}

fn is_in_background() -> bool {
    thread_name().starts_with("marline-background-")
}

#[test]
fn only_unplaced_low_tasks_start_there() {
    for workers in [0, 2] {
        with_background(workers, 1, |scheduler| {
            assert_eq!(scheduler.workers(), workers);
            let spawn_each = || {
                let builders = [low(), with_priority(Normal), with_priority(High), low().place(Place::Main)];
                builders.map(|builder| builder.spawn(is_in_background)).map(result_of)
            };
            scheduler.enter(|| {
                for parent in [with_priority(Normal), low(), at(Place::Dedicated)] {
                    assert_eq!(result_of(parent.spawn(spawn_each)), [true, false, false, false]);
                }
                assert!(!result_of(low().place(Place::Here).spawn(is_in_background)));
            });
        });
    }
}

#[test]
fn the_children_of_a_low_task_stay_there_and_its_blocking_calls_do_not() {
    with_background(1, 2, |scheduler| {
        let parent = || {
            let (left, right) = marline::join(is_in_background, is_in_background);
            let children = [in_task(is_in_background).unwrap(), spawn(is_in_background).join().unwrap()];
            ([left, right], children, marline::blocking(is_in_background))
        };
        assert_eq!(low().spawn_on(&scheduler, parent).join().unwrap(), ([true; 2], [true; 2], false));
    });
}

#[test]
fn idle_workers_leave_a_low_task_queued_until_a_join_lends_it_a_priority() {
    for workers in [0, 1] {
        with_background(workers, 1, |scheduler| {
            let _busy = occupy(&scheduler, low());
            scheduler.enter(|| {
                let [first, second] = [(); 2].map(|()| low().spawn(is_in_background));
                // This only gives a fault the time to show.
                marline::sleep(BRIEF);
                assert!(!first.is_finished() && !second.is_finished());
                assert!(!first.join().unwrap());
                assert!(!with_priority(High).spawn(|| second.join().unwrap()).join().unwrap());
                assert!(!scope(|s| low().spawn_scoped(s, is_in_background).join().unwrap()));
            });
        });
    }
}

#[test]
fn a_free_background_worker_takes_no_other_task_from_busy_workers() {
    with_background(1, 1, |scheduler| {
        let busy = occupy(&scheduler, Builder::new());
        let normal = scheduler.spawn(is_in_background);
        // This only gives a fault the time to show.
        result_of(low().spawn_on(&scheduler, || marline::sleep(BRIEF)));
        assert!(!normal.is_finished());
        drop(busy);
        assert!(!normal.join().unwrap());
    });
}

#[test]
fn dumps_show_their_tasks_and_cancel_all_reaches_them_and_leaves_the_threads_usable() {
    with_background(1, 1, |scheduler| {
        let parked = low().name("loader").spawn_on(&scheduler, || Event::manual().wait());
        let _cancel = OnDrop::new(|| parked.cancel());
        until(|| scheduler.dump().to_string().contains("waiting for an Event"));
        assert!(scheduler.dump().to_string().contains("\"loader\""));
        assert_eq!(scheduler.metrics().live, 1);
        scheduler.cancel_all();
        assert!(parked.is_finished());
        assert!(!low().spawn_on(&scheduler, task::is_cancelled).join().unwrap());
    });
}

#[test]
fn a_timeout_does_not_wait_for_a_child_that_is_queued_behind_a_busy_background_worker() {
    with_background(1, 1, |scheduler| {
        let _busy = occupy(&scheduler, low());
        let parent = || scope(|s| _ = low().spawn_scoped(s, || panic!("it ran")));
        assert!(scheduler.run(|| task::timeout(BRIEF, parent)).is_err());
    });
}

#[test]
fn a_drop_finishes_their_tasks_and_what_those_spawn() {
    for workers in [0, 1] {
        with_background(workers, 1, |scheduler| {
            let (ran, handle) = (Arc::new(Counter::new()), scheduler.handle());
            let last = Arc::clone(&ran);
            low().spawn_on(&scheduler, || with_priority(Normal).spawn(|| low().spawn(move || last.bump())));
            drop(scheduler);
            assert_eq!(ran.get(), 1);
            assert!(low().spawn_on(&handle, || ()).join().unwrap_err().is_cancelled());
        });
    }
}

#[test]
fn a_message_goes_to_an_idle_worker_before_an_earlier_receiver_on_a_low_thread() {
    watchdog(|| {
        let resting = Resting::new(Scheduler::builder().workers(1).background_workers(1));
        let (sender, receiver) = marline::channel::unbounded();
        let receive = |builder: Builder, parked| {
            let receiver = receiver.clone();
            resting.after(parked, |scheduler| builder.spawn_on(scheduler, move || receiver.recv().is_ok()))
        };
        let (earlier, later) = (receive(low(), 1), receive(Builder::new(), 2));
        sender.send(()).unwrap();
        hold_thread_until(|| receiver.is_empty());
        drop(sender);
        assert_eq!([earlier, later].map(|task| task.join().unwrap()), [false, true]);
    });
}

#[test]
fn an_isolate_on_the_only_background_worker_can_wait_for_a_low_task() {
    with_background(1, 1, |scheduler| {
        let parent = || task::isolate(|| low().spawn(|| 7).join().unwrap());
        assert_eq!(low().spawn_on(&scheduler, parent).join().unwrap(), 7);
    });
}

#[test]
fn a_simulation_starts_none_and_too_many_are_an_error() {
    let simulation = Scheduler::builder().simulate(1).background_workers(1).build().unwrap();
    watchdog(move || simulation.enter(|| assert_eq!(result_of(low().spawn(this_thread)), this_thread())));
    let error = Scheduler::builder().background_workers(usize::MAX).build().unwrap_err();
    assert!(error.to_string().contains("background workers"), "{error}");
}

#[cfg(target_os = "linux")]
#[test]
fn low_threads_are_nice_and_the_threads_that_they_cause_to_start_are_not() {
    fn niceness() -> i32 {
        // SAFETY: the call takes no pointers. On Linux, id 0 is the calling thread.
        unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) }
    }
    for place in [Place::Any, Place::Dedicated] {
        with_background(1, 1, |scheduler| {
            let parent = || {
                let dedicated = |priority| at(Place::Dedicated).priority(priority).spawn(niceness).join().unwrap();
                let own = Scheduler::builder().workers(1).build().unwrap();
                let others = [dedicated(Normal), marline::blocking(niceness), own.spawn(niceness).join().unwrap()];
                ([niceness(), dedicated(Low)], others)
            };
            let seen = low().place(place).spawn_on(&scheduler, parent).join().unwrap();
            assert_eq!(seen, ([19; 2], [niceness(); 3]));
            assert_eq!(scheduler.run(niceness), niceness());
        });
    }
}

/// A thread in the idle class can hold up the exit of its process for a second on a busy machine.
#[cfg(target_os = "linux")]
#[test]
fn low_threads_stay_in_the_ordinary_scheduling_class() {
    // SAFETY: the call takes no pointers, and id 0 is the calling thread. musl's wrapper for it always fails.
    let class = || unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) };
    with_background(1, 1, |scheduler| assert_eq!(result_of(low().spawn_on(&scheduler, class)), class()));
}
