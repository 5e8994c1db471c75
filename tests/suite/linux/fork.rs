//! What works in a child made by `fork`, which has none of its parent's threads.

use std::panic::{AssertUnwindSafe, catch_unwind};

use marline::scheduler::{self, Scheduler};
use marline::{parallel, sleep, task};

use crate::common::{in_child, panic_message};
use crate::support::*;

/// Gives the child's status from `waitpid`, or `None` in the child, which is killed should it hang.
fn fork() -> Option<libc::c_int> {
    let mut status = 0;
    // SAFETY: the status is a local, and glibc lets a child allocate and start threads.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(AMPLE.as_secs() as u32);
                None
            }
            child => {
                assert_eq!(libc::waitpid(child, &mut status, 0), child);
                Some(status)
            }
        }
    }
}

fn exit(status: libc::c_int) -> ! {
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(status) }
}

#[track_caller]
fn passes_in_fork(test: impl FnOnce()) {
    let status = fork().unwrap_or_else(|| exit(catch_unwind(AssertUnwindSafe(test)).is_err().into()));
    assert_eq!(status, 0);
}

/// Needs the workers, the timer and the blocking pool.
fn use_everything() {
    assert_eq!(parallel::map_reduce(0..1000, |n| n, |a, b| a + b), Some(499_500));
    assert!(task::timeout(BRIEF, forever).is_err());
    assert!(marline::spawn(|| task::timeout(BRIEF, forever)).join().unwrap().is_err());
    assert_eq!(marline::blocking(|| 7), 7);
}

#[track_caller]
fn is_refused<R>(call: impl FnOnce() -> R) {
    assert!(panic_message(call).contains("inherited through `fork`"));
}

#[test]
fn the_default_scheduler_starts_afresh_with_its_settings_and_none_of_its_tasks() {
    let body = || {
        let parents = Scheduler::builder().workers(3).build_default().unwrap();
        use_everything();
        let unfinished = marline::spawn(forever);
        let afresh = || {
            assert_eq!((scheduler::current().workers(), scheduler::current().metrics().live), (3, 0));
            use_everything();
            is_refused(|| parents.spawn(|| ()));
            is_refused(|| task::wait_all(&[unfinished.task()], AMPLE));
        };
        passes_in_fork(|| {
            afresh();
            passes_in_fork(use_everything);
        });
        in_task(|| passes_in_fork(afresh)).unwrap();
        marline::blocking(|| passes_in_fork(afresh));
        use_everything();
    };
    in_child(body).assert_finished();
}

#[test]
fn a_scheduler_that_had_threads_says_why_it_cannot_be_used_and_can_be_dropped() {
    let body = || {
        for workers in [0, 2] {
            let scheduler = Scheduler::builder().workers(workers).build().unwrap();
            scheduler.enter(use_everything);
            let inside = || {
                is_refused(|| marline::spawn(|| ()));
                is_refused(|| marline::join(|| (), || ()));
                is_refused(|| marline::scope(|_| ()));
                // The sleep is a wait under test.
                sleep(BRIEF);
                Scheduler::builder().workers(1).build().unwrap().enter(use_everything);
            };
            scheduler.enter(|| passes_in_fork(inside));
            scheduler.run(|| passes_in_fork(inside));
            passes_in_fork(move || {
                is_refused(|| scheduler.spawn(|| ()));
                is_refused(|| task::Builder::new().spawn_on(&scheduler, || ()));
                is_refused(|| scheduler.enter(|| ()));
                is_refused(|| scheduler.run(|| ()));
                is_refused(|| scheduler.wait_for_all());
                is_refused(|| scheduler.cancel_all());
                is_refused(|| scheduler.dump());
                drop(scheduler);
                use_everything();
            });
        }
    };
    in_child(body).assert_finished();
}

#[test]
fn a_scheduler_with_no_workers_is_refused_too() {
    in_child(|| {
        let scheduler = Scheduler::builder().workers(0).build().unwrap();
        let task = scheduler.spawn(|| 7);
        passes_in_fork(|| {
            is_refused(|| scheduler.enter(|| ()));
            is_refused(|| task::wait_all(&[task.task()], AMPLE));
        });
        assert_eq!(task.join().unwrap(), 7);
    })
    .assert_finished();
}

#[test]
fn a_task_that_waits_as_it_unwinds_is_alone_in_that_in_the_child_too() {
    in_child(|| {
        let check = || assert_eq!(marline::spawn(crate::unwinding::who_is_panicking).join().unwrap(), (true, false));
        check();
        passes_in_fork(check);
    })
    .assert_finished();
}

#[test]
fn a_dedicated_task_cannot_be_joined_in_the_child_even_with_no_workers() {
    let body = || {
        let scheduler = Scheduler::builder().workers(0).cancel_on_drop(true).build().unwrap();
        let task = at(task::Place::Dedicated).spawn_on(&scheduler, forever);
        passes_in_fork(|| is_refused(|| task.join()));
    };
    in_child(body).assert_finished();
}

#[test]
fn a_child_that_returns_from_its_task_or_scope_is_aborted_before_it_runs_the_parents_work() {
    let body = || {
        let scheduler = Scheduler::builder().workers(1).build().unwrap();
        let fork_before_another = || {
            let parent = std::process::id();
            marline::spawn(move || (std::process::id() != parent).then(|| exit(0)));
            fork()
        };
        let in_scope = || {
            marline::scope(|s| {
                s.spawn(forever);
                fork().inspect(|_| s.cancel())
            })
        };
        let in_task = scheduler.spawn(fork_before_another).join().unwrap();
        let dedicated = at(task::Place::Dedicated).spawn_on(&scheduler, fork).join().unwrap();
        for status in [in_task, dedicated, scheduler.enter(in_scope), scheduler.enter(|| marline::blocking(fork))] {
            assert_eq!(libc::WTERMSIG(status.unwrap()), libc::SIGABRT);
        }
    };
    let exit = in_child(body);
    exit.assert_finished();
    assert_eq!(exit.stderr.matches("must exit or exec").count(), 4);
}
