//! Where and when tasks run, and what a scheduler says about itself.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::thread;

use marline::Scheduler;
use marline::sync::{Event, WaitGroup};

use crate::common::{
    POOL_SIZES, each_pool, each_scheduler, in_child_with, panic_message, watchdog, with_pool, with_scheduler,
};
use crate::support::*;

#[test]
fn tasks_run_on_workers_only_or_else_on_the_entering_thread() {
    each_pool(|scheduler| {
        let tasks: Vec<_> = (0..500).map(|_| marline::spawn(this_thread)).collect();
        let mut threads: HashSet<_> = tasks.into_iter().map(|task| task.join().unwrap()).collect();
        threads.insert(marline::scope(|s| s.spawn(this_thread).join().unwrap()));
        match scheduler.workers() {
            0 => assert_eq!(threads, HashSet::from([this_thread()])),
            workers => assert!(!threads.contains(&this_thread()) && threads.len() <= workers),
        }
    });
}

#[test]
fn a_task_resumes_on_the_thread_that_it_left() {
    each_pool(|_| {
        let (arrived, gate) = (WaitGroup::new(200), Event::manual());
        marline::scope(|s| {
            for _ in 0..200 {
                s.spawn(|| {
                    let home = Rc::new(this_thread());
                    arrived.done();
                    gate.wait();
                    assert_eq!(this_thread(), *home);
                    marline::yield_now();
                    assert_eq!(this_thread(), *home);
                    // The sleep is a wait under test.
                    marline::sleep(BRIEF / 10);
                    assert_eq!(this_thread(), *home);
                    marline::spawn(marline::yield_now).join().unwrap();
                    assert_eq!(this_thread(), *home);
                });
            }
            arrived.wait();
            gate.signal();
        });
    });
}

#[test]
fn with_zero_workers_tasks_run_only_when_the_entering_thread_waits() {
    with_pool(0, |_| {
        let ran = Arc::new(Event::manual());
        let signal = Arc::clone(&ran);
        marline::spawn(move || signal.signal());
        // This only gives a fault the time to show.
        thread::sleep(BRIEF);
        assert!(!ran.is_signalled());
        ran.wait();
    });
}

#[test]
fn with_zero_workers_tasks_queue_until_a_thread_enters() {
    with_scheduler(0, |scheduler| {
        let task = scheduler.spawn(this_thread);
        // This only gives a fault the time to show.
        thread::sleep(BRIEF);
        assert!(!task.is_finished());
        assert_eq!(scheduler.enter(|| task.join().unwrap()), this_thread());
    });
}

#[test]
fn enter_returns_only_once_the_tasks_that_started_on_its_thread_have_finished() {
    with_scheduler(0, |scheduler| {
        let task = scheduler.enter(|| {
            // The sleep stands for slow work, which must be waited for.
            let task = marline::spawn(|| marline::sleep(BRIEF * 5));
            until(|| scheduler.metrics().parked > 0 || task.is_finished());
            task
        });
        assert!(task.is_finished());
    });
}

#[test]
fn spawning_through_a_handle_needs_no_enter() {
    each_scheduler(|scheduler| {
        let handle = (*scheduler).clone();
        let task = thread::spawn(move || handle.spawn(|| marline::scheduler::current().workers())).join().unwrap();
        scheduler.wait_for_all();
        assert_eq!(task.join().unwrap(), scheduler.workers());
    });
}

#[test]
fn several_threads_may_be_entered_at_once() {
    each_scheduler(|scheduler| {
        let (entered, ran) = (WaitGroup::new(3), Counter::new());
        let main_task = || {
            entered.done();
            entered.wait();
            marline::scope(|s| {
                for _ in 0..100 {
                    s.spawn(|| {
                        marline::yield_now();
                        ran.bump();
                    });
                }
            });
        };
        thread::scope(|s| (0..3).for_each(|_| _ = s.spawn(|| scheduler.enter(main_task))));
        assert_eq!(ran.get(), 300);
    });
}

#[test]
fn enter_inside_a_task_panics() {
    each_pool(|_| {
        let task = marline::spawn(|| panic_message(|| marline::scheduler::current().enter(|| ())));
        let message = task.join().unwrap();
        assert!(message.contains("enter"), "{message}");
    });
}

#[test]
fn hooks_run_once_on_each_worker_and_threads_carry_the_prefix() {
    for workers in POOL_SIZES {
        watchdog(|| {
            let (started, stopped) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(Vec::new())));
            let record = |log: &Arc<Mutex<Vec<_>>>| {
                let log = Arc::clone(log);
                move |index: usize| {
                    let name = thread::current().name().unwrap_or_default().to_owned();
                    log.lock().unwrap().push((index, name, this_thread()));
                }
            };
            let builder = Scheduler::builder().workers(workers).thread_name("crew");
            let scheduler = builder.on_thread_start(record(&started)).on_thread_stop(record(&stopped)).build().unwrap();
            scheduler.enter(|| marline::spawn(|| ()).join().unwrap());
            assert!(stopped.lock().unwrap().is_empty());
            drop(scheduler);

            let (mut started, mut stopped) = (started.lock().unwrap(), stopped.lock().unwrap());
            started.sort_by_key(|call| call.0);
            stopped.sort_by_key(|call| call.0);
            assert_eq!(*started, *stopped);
            assert!(started.iter().map(|call| call.0).eq(0..workers));
            assert!(started.iter().all(|call| call.1.starts_with("crew")), "{started:?}");
            assert_eq!(started.iter().map(|call| call.2).collect::<HashSet<_>>().len(), workers);
        });
    }
}

#[test]
fn wait_for_all_covers_detached_tasks_and_their_descendants() {
    fn branch(depth: u32, ran: Arc<Counter>) {
        marline::spawn(move || {
            // The sleep stands for slow work, which must be waited for.
            marline::sleep(BRIEF / 10);
            if depth > 0 {
                (0..2).for_each(|_| branch(depth - 1, Arc::clone(&ran)));
            }
            ran.bump();
        });
    }
    each_pool(|scheduler| {
        let ran = Arc::new(Counter::new());
        for round in 1..=2 {
            branch(6, Arc::clone(&ran));
            scheduler.wait_for_all();
            assert_eq!(ran.get(), 127 * round);
        }
    });
}

#[test]
fn wait_for_all_from_a_task_of_the_same_scheduler_panics_with_the_reason() {
    each_pool(|_| {
        let message = marline::spawn(|| panic_message(|| marline::scheduler::current().wait_for_all())).join().unwrap();
        assert!(message.contains("wait_for_all"), "{message}");
    });
}

#[test]
fn metrics_follow_tasks_as_they_park_and_finish() {
    each_pool(|scheduler| {
        let (before, gate) = (scheduler.metrics(), Arc::new(Event::manual()));
        for _ in 0..100 {
            let gate = Arc::clone(&gate);
            marline::spawn(move || gate.wait());
        }
        until_parked(scheduler, 100);
        let during = scheduler.metrics();
        gate.signal();
        scheduler.wait_for_all();
        let after = scheduler.metrics();

        assert_eq!((during.live - before.live, during.parked, during.spawned - before.spawned), (100, 100, 100));
        assert!(during.stacks >= 100, "{during:?}");
        assert_eq!((after.live, after.parked), (before.live, 0));
        assert!(after.switches >= before.switches + 100, "{after:?}");
    });
}

#[test]
fn a_task_that_never_waits_takes_no_stack_of_its_own() {
    with_pool(1, |scheduler| {
        let before = scheduler.metrics();
        let stacks = marline::spawn(|| {
            let tasks: Vec<_> =
                (0..1000).map(|_| marline::spawn(|| marline::scheduler::current().metrics().stacks)).collect();
            tasks.into_iter().map(|task| task.join().unwrap()).max().unwrap()
        });
        let stacks = stacks.join().unwrap();
        assert!(stacks <= before.stacks + 4, "{stacks} stacks");
    });
}

#[test]
fn tasks_of_two_schedulers_and_a_plain_thread_share_a_primitive() {
    each_pool(|_| {
        let other = Scheduler::builder().workers(2).build().unwrap();
        let everyone = Arc::new(WaitGroup::new(41));
        let meet = move || {
            everyone.done();
            everyone.wait();
        };
        let thread = thread::spawn(meet.clone());
        let tasks: Vec<_> = (0..20).flat_map(|_| [marline::spawn(meet.clone()), other.spawn(meet.clone())]).collect();
        assert!(tasks.into_iter().all(|task| task.join().is_ok()));
        thread.join().unwrap();
    });
}

#[test]
fn the_default_scheduler_is_made_on_first_use_with_marline_workers() {
    in_child_with(&[("MARLINE_WORKERS", "3")], || {
        assert_ne!(marline::spawn(this_thread).join().unwrap(), this_thread());
        assert_eq!(marline::join(|| 1, || 2), (1, 2));
        assert_eq!(marline::scheduler::current().workers(), 3);
        assert_eq!(Scheduler::new().unwrap().workers(), 3);
        assert_eq!(Scheduler::builder().workers(5).build().unwrap().workers(), 5);
    })
    .assert_finished();
}

#[test]
fn a_marline_workers_of_zero_leaves_the_default_scheduler_able_to_run_tasks() {
    in_child_with(&[("MARLINE_WORKERS", "0")], || assert_eq!(marline::spawn(|| 7).join().unwrap(), 7))
        .assert_finished();
}
