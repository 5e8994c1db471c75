//! The system refuses a thread or a stack. qemu ignores `RLIMIT_AS`, so runs under it skip this module.

use std::sync::Arc;

use marline::effect::{self, Effect, Step};
use marline::sync::{Event, WaitGroup};
use marline::{Scheduler, fiber, task};

use super::process_status;
use crate::common::{in_child_with, message, panic_message};
use crate::support::*;
use crate::unwinding::{while_unwinding, who_is_panicking};

/// Otherwise each thread's first allocation reserves address space of its own.
const ONE_HEAP: (&str, &str) = ("MALLOC_ARENA_MAX", "1");

/// Thread stacks of 256 MiB, so that a thread is what meets the limit, and small allocations never do.
const LARGE_THREADS: [(&str, &str); 3] = [ONE_HEAP, ("RUST_MIN_STACK", "268435456"), ("RUST_BACKTRACE", "0")];

fn allow_only(more_bytes: usize) {
    limit_address_space((process_status("VmSize") * KIB + more_bytes) as libc::rlim_t);
}

fn allow_all() {
    limit_address_space(libc::RLIM_INFINITY);
}

fn limit_address_space(bytes: libc::rlim_t) {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the limit is a valid `rlimit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
}

#[test]
fn a_thread_that_cannot_start_is_an_error_and_those_that_started_are_joined() {
    in_child_with(&LARGE_THREADS, || {
        let (started, stopped) = (Arc::new(Counter::new()), Arc::new(Counter::new()));
        let count = |counter: Arc<Counter>| move |_| _ = counter.bump();
        let builder =
            Scheduler::builder().on_thread_start(count(started.clone())).on_thread_stop(count(stopped.clone()));
        let threads = process_status("Threads");
        allow_only(3 * 256 * MIB + 128 * MIB);

        let error = builder.workers(16).build().unwrap_err();
        assert!(error.to_string().contains("thread"), "{error}");
        assert_eq!(started.get(), stopped.get());
        // The kernel lists a thread for a moment after it has been joined.
        hold_thread_until(|| process_status("Threads") == threads);
        assert_eq!(Scheduler::builder().workers(2).build().unwrap().spawn(|| 7).join().unwrap(), 7);
    })
    .assert_finished();
}

#[test]
fn a_fiber_that_cannot_have_a_stack_is_a_panic_that_says_so() {
    in_child_with(&[ONE_HEAP, ("RUST_BACKTRACE", "0")], || {
        allow_only(128 * MIB);
        fiber::scope(|s| {
            s.set_stack_size(256 * MIB);
            let message = panic_message(|| s.spawn(|| ()));
            assert!(message.contains("stack of 268435456 bytes"), "{message}");
        });
    })
    .assert_finished();
}

#[test]
#[ignore = "it waits for a report in real time: see scripts/checks/reports"]
fn a_deadlock_because_the_system_has_no_more_stacks_aborts_with_the_cause() {
    in_child_with(&[ONE_HEAP], || {
        static EVERYONE: WaitGroup = WaitGroup::new(100);
        let scheduler = Scheduler::builder().workers(1).stack_size(256 * MIB).build().unwrap();
        scheduler.spawn(|| ()).join().unwrap();
        allow_only(4 * 256 * MIB + 128 * MIB);
        for _ in 0..100 {
            scheduler.spawn(|| {
                EVERYONE.done();
                EVERYONE.wait();
            });
        }
    })
    .assert_aborted_with(&["marline", "stack", "os error 12"]);
}

/// Runs `body` in a child process, with a scheduler that has one stack and no room for another stack or thread.
fn with_no_room(body: impl FnOnce(Scheduler)) {
    in_child_with(&LARGE_THREADS, || {
        let scheduler = Scheduler::builder().workers(1).stack_size(256 * MIB).build().unwrap();
        scheduler.spawn(|| ()).join().unwrap();
        allow_only(128 * MIB);
        body(scheduler);
    })
    .assert_finished();
}

#[test]
fn blocking_with_no_thread_is_a_panic_that_says_so_and_works_once_there_is_one() {
    with_no_room(|scheduler| {
        let call = || scheduler.spawn(|| marline::blocking(|| 7)).join();
        let message = message(call().unwrap_err().into_panic());
        assert!(message.contains("`blocking` cannot start a thread"), "{message}");
        allow_all();
        assert_eq!(call().unwrap(), 7);
    });
}

#[test]
fn a_timeout_with_no_timer_thread_is_a_panic_that_says_so_and_sleeps_still_end() {
    in_child_with(&LARGE_THREADS, || {
        let scheduler = Scheduler::builder().workers(1).stack_size(MIB).build().unwrap();
        allow_only(128 * MIB);
        let call = || scheduler.spawn(|| task::timeout(BRIEF, forever)).join();
        let message = message(call().unwrap_err().into_panic());
        assert!(message.contains("`timeout` cannot start its timer thread"), "{message}");
        // The sleep is a wait under test.
        scheduler.spawn(|| marline::sleep(BRIEF)).join().unwrap();
        allow_all();
        assert!(call().unwrap().is_err());
    })
    .assert_finished();
}

#[test]
fn with_no_thread_to_hide_a_panic_no_cancellation_is_thrown_beside_it_and_later_ones_are_hidden() {
    in_child_with(&[ONE_HEAP], || {
        let scheduler = Scheduler::builder().workers(1).build().unwrap();
        // This leaves a free stack for the task and one for its neighbour.
        scheduler.run(|| task::spawn_local(|| ()).join().unwrap());
        allow_only(MIB);
        scheduler.run(|| {
            let neighbour = || {
                cancel_self();
                marline::yield_now();
                allow_all();
                // The panic that is on the thread is not this task's to hide.
                (std::thread::panicking(), task::spawn_local(std::thread::panicking).join().unwrap())
            };
            assert_eq!(while_unwinding(|| task::spawn_local(neighbour).join().unwrap()), (true, true));
            assert_eq!((std::thread::panicking(), who_is_panicking()), (false, (true, false)));
        });
    })
    .assert_finished();
}

#[test]
fn a_drop_by_its_own_task_with_no_thread_to_finish_it_still_returns_and_loses_no_task() {
    with_no_room(|scheduler| {
        let task = scheduler.handle().spawn(move || {
            let child = marline::spawn(|| 7);
            drop(scheduler);
            child
        });
        assert_eq!(task.join().unwrap().join().unwrap(), 7);
    });
}

#[test]
fn a_task_that_cannot_have_the_stack_it_asked_for_joins_as_a_panic_that_says_so() {
    with_no_room(|scheduler| {
        let run = || task::Builder::new().stack_size(512 * MIB).spawn_on(&scheduler, || 7).join();
        let message = message(run().unwrap_err().into_panic());
        assert!(message.contains("cannot get a stack of 536870912 bytes"), "{message}");
        allow_all();
        assert_eq!(run().unwrap(), 7);
    });
}

#[test]
fn more_sleeping_tasks_than_the_system_has_stacks_for_take_turns() {
    with_no_room(|scheduler| {
        // The sleep is a wait under test.
        let sleeper = || scheduler.spawn(|| marline::sleep(BRIEF / 10));
        let tasks: Vec<_> = (0..50).map(|_| sleeper()).collect();
        assert!(tasks.into_iter().all(|task| task.join().is_ok()));
    });
}

#[test]
fn a_computation_that_cannot_have_a_stack_is_a_panic_that_says_so() {
    struct Unused;
    impl Effect for Unused {
        type Reply = ();
    }
    in_child_with(&LARGE_THREADS, || {
        allow_only(128 * MIB);
        let dropped = Counter::new();
        effect::scope(|s| {
            let captured = dropped.bump_on_drop();
            let message = panic_message(|| s.start(|| drop(captured)).stack_size(256 * MIB).step::<Unused>());
            assert!(message.contains("stack of 268435456 bytes"), "{message}");
            assert!(matches!(s.start(|| 7).stack_size(MIB).step::<Unused>(), Step::Done(7)));
        });
        assert_eq!(dropped.get(), 1);
    })
    .assert_finished();
}

#[test]
fn a_dedicated_task_that_cannot_have_a_thread_fails_with_a_message_and_drops_its_closure() {
    in_child_with(&[ONE_HEAP, ("RUST_BACKTRACE", "0")], || {
        let (scheduler, dropped) = (Scheduler::builder().workers(1).build().unwrap(), Counter::new());
        let large = || at(task::Place::Dedicated).stack_size(256 * MIB);
        scheduler.enter(|| {
            allow_only(128 * MIB);
            let refusal = message(large().spawn(|| ()).join().unwrap_err().into_panic());
            assert!(refusal.contains("cannot start a thread for a dedicated task"), "{refusal}");
            let captured = dropped.bump_on_drop();
            assert_eq!(panic_message(|| marline::scope(|s| _ = large().spawn_scoped(s, || drop(captured)))), refusal);
            allow_all();
            assert_eq!((large().spawn(|| 7).join().unwrap(), dropped.get()), (7, 1));
        });
    })
    .assert_finished();
}

/// `on_new_thread` calls its argument, from a task, on a thread that the scheduler starts for it.
fn assert_timeouts_work_with_threads_used_up(on_new_thread: fn(fn())) {
    const CALLS: usize = 8;
    static RELEASE: Event = Event::manual();
    static STARTED: Counter = Counter::new();
    in_child_with(&LARGE_THREADS, || {
        let greedy = Scheduler::builder().workers(1).build().unwrap();
        let other = Scheduler::builder().workers(0).build().unwrap();
        let _release = OnDrop::new(|| RELEASE.signal());
        let hold_thread = || {
            STARTED.bump();
            RELEASE.wait();
        };
        for _ in 0..CALLS {
            greedy.spawn(move || on_new_thread(hold_thread));
        }
        hold_thread_until(|| STARTED.get() == CALLS);
        // No other thread of the default size can start now, as if the last one had met the limit.
        allow_only(128 * MIB);

        let times_out = || task::timeout(BRIEF, forever).is_err();
        assert!(greedy.spawn(times_out).join().unwrap());
        assert!(other.enter(times_out));
        assert!(times_out());
    })
    .assert_finished();
}

#[test]
fn timeouts_work_everywhere_when_blocking_calls_have_used_up_the_threads() {
    assert_timeouts_work_with_threads_used_up(marline::blocking);
}

#[test]
fn timeouts_work_everywhere_when_dedicated_tasks_have_used_up_the_threads() {
    assert_timeouts_work_with_threads_used_up(|f| _ = at(task::Place::Dedicated).spawn(f));
}

#[test]
fn the_default_scheduler_starts_with_fewer_workers_and_leaves_room_for_its_other_threads() {
    in_child_with(&[LARGE_THREADS.as_slice(), &[("MARLINE_WORKERS", "32")]].concat(), || {
        allow_only(6 * 256 * MIB + 128 * MIB);
        assert!(Scheduler::builder().workers(32).build_default().is_err());
        assert_eq!(Scheduler::builder().stack_size(MIB).build_default().unwrap().workers(), 3);
        for index in 0..3 {
            let name = at(task::Place::Worker(index)).spawn(thread_name).join().unwrap();
            assert_eq!(name, format!("marline-{index}"));
        }
        assert!(marline::spawn(|| task::timeout(BRIEF, forever)).join().unwrap().is_err());
        assert_eq!(marline::blocking(|| 7), 7);
    })
    .assert_finished();
}
