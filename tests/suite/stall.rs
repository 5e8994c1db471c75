//! `on_stall` reports what is stuck, once, and nothing that is healthy.
//!
//! The sleeps of the healthy programs are under test, or stand for computing.

use std::sync::mpsc::{self, Receiver};
use std::sync::{self, Arc};
use std::thread;
use std::time::{Duration, Instant};

use marline::sync::{Event, Mutex};
use marline::task::{self, Builder, Priority};
use marline::{Scheduler, channel, parallel};

use crate::common::watchdog;
use crate::support::*;

fn watched(workers: usize, after: Duration) -> (Scheduler, Receiver<String>) {
    let (sender, reports) = mpsc::channel();
    let builder = Scheduler::builder().workers(workers).on_stall(after, move |dump| _ = sender.send(dump.to_string()));
    (builder.build().unwrap(), reports)
}

#[test]
fn names_the_worker_that_a_std_mutex_has_stuck_and_its_parked_tasks() {
    watchdog(|| {
        let (scheduler, reports) = watched(1, BRIEF);
        let (mutex, gate) = (Arc::new(sync::Mutex::new(())), Arc::new(Event::manual()));
        let (held, awaited, give_up) = (mutex.clone(), gate.clone(), Arc::new(Flag::default()));
        Builder::new().name("holder").spawn_on(&scheduler, move || {
            let _held = held.lock();
            awaited.wait();
        });
        until_parked(&scheduler, 1);
        // As `lock` would, but the test can end it.
        let gave_up = give_up.clone();
        let lock = move || {
            gate.signal();
            hold_thread_until(|| mutex.try_lock().is_ok() || gave_up.is_set());
        };
        Builder::new().name("locker").spawn_on(&scheduler, lock);
        let report = reports.iter().find(|report| report.contains("has not switched")).unwrap();
        give_up.set();
        let headline = report.lines().next().unwrap();
        assert!(headline.starts_with("stall: worker 0 has not") && headline.ends_with("\"locker\""), "{report}");
        assert!(report.contains("ready after waiting for an Event") && report.contains("\"holder\" on worker 0"));
    });
}

#[test]
fn reports_a_cycle_once_while_other_tasks_run() {
    watchdog(|| {
        let (scheduler, reports) = watched(2, BRIEF);
        let ticker = scheduler.spawn(|| {
            while !task::is_cancelled() {
                // The sleep is a wait under test.
                marline::sleep(BRIEF / 10)
            }
        });
        let stuck = scheduler.spawn(|| {
            let mutex = Mutex::new(());
            marline::scope(|s| {
                let _held = mutex.lock();
                s.spawn(|| drop(mutex.lock())).join()
            })
        });
        let is_cycle = |report: &String| report.contains("waiting for each other");
        let report = reports.iter().find(is_cycle).unwrap();
        // This only gives a fault the time to show.
        thread::sleep(10 * BRIEF);
        let repeats = reports.try_iter().filter(is_cycle).count();
        [ticker.task(), stuck.task()].iter().for_each(task::Task::cancel);
        assert!(report.contains("deadlock: a cycle of waits") && repeats == 0, "{repeats} more after:\n{report}");
    });
}

#[test]
fn a_callback_may_panic_cancel_everything_or_drop_the_scheduler() {
    watchdog(|| {
        let owner = Arc::new(sync::Mutex::new(None::<Scheduler>));
        let (calls, (sender, called)) = (Counter::new(), mpsc::channel());
        let slot = owner.clone();
        let report = move |_: &marline::diagnostics::Dump| {
            let call = calls.bump();
            marline::scheduler::current().cancel_all();
            drop(slot.lock().unwrap().take_if(|_| call == 1));
            sender.send(call).unwrap();
            throw("from the callback");
        };
        let scheduler = Scheduler::builder().workers(1).on_stall(BRIEF, report).build().unwrap();
        let handle = owner.lock().unwrap().insert(scheduler).handle();
        for call in 0..2 {
            assert!(handle.spawn(|| Event::manual().wait()).join().unwrap_err().is_cancelled());
            assert_eq!(called.recv(), Ok(call));
        }
        until(|| handle.spawn(|| ()).join().is_err());
        drop(handle);
        assert!(called.recv().is_err(), "the callback is dropped with the scheduler");
    });
}

#[test]
fn reports_a_blocked_worker_that_has_a_task_or_a_fork_queued() {
    let programs: [fn(Receiver<()>); 2] = [
        |gate| _ = (marline::spawn(|| ()), gate.recv()),
        // The wait queues the fork, and the pinned task starts before it.
        |gate| _ = marline::join(move || task::spawn_local(move || gate.recv()).join(), || ()),
    ];
    watchdog(|| {
        for program in programs {
            let ((scheduler, reports), (release, gate)) = (watched(1, BRIEF), mpsc::channel());
            scheduler.spawn(move || program(gate));
            assert!(reports.iter().any(|report| report.contains("while tasks are queued")));
            drop(release);
        }
    });
}

/// Long enough that a busy machine does not look like a stall.
const AFTER: Duration = Duration::from_millis(400);

#[test]
fn reports_a_blocked_thread_that_has_a_task_placed_on_main() {
    watchdog(|| {
        let (scheduler, reports) = watched(1, Duration::from_millis(50));
        scheduler.enter(|| {
            Builder::new().place(task::Place::Main).spawn(|| ());
            let report = reports.recv().unwrap();
            assert!(report.contains("an entered thread has not switched"), "{report}");
        });
    });
}

fn for_a_while(mut step: impl FnMut()) {
    let start = Instant::now();
    while start.elapsed() < 2 * AFTER {
        step();
    }
}

#[test]
fn healthy_programs_are_not_reported() {
    let programs: [(&str, fn()); 11] = [
        ("sleeping", || marline::sleep(2 * AFTER)),
        ("blocking", || marline::blocking(|| thread::sleep(2 * AFTER))),
        ("under a timeout", || _ = task::timeout(2 * AFTER, || Event::manual().wait())),
        ("computing alone", || thread::sleep(2 * AFTER)),
        ("a long loop beside a sleeper", || {
            marline::scope(|s| {
                s.spawn(|| for_a_while(|| marline::sleep(BRIEF)));
                for_a_while(|| parallel::for_each(0..100, |_| thread::sleep(BRIEF / 10)));
            })
        }),
        ("taking turns", || {
            let take_turns = || {
                for_a_while(|| {
                    thread::sleep(BRIEF);
                    marline::yield_now();
                })
            };
            marline::scope(|s| {
                s.spawn(take_turns);
                take_turns();
            })
        }),
        ("fed by a thread", || {
            let (sender, receiver) = channel::unbounded();
            thread::spawn(move || {
                for_a_while(|| {
                    thread::sleep(BRIEF);
                    sender.send(()).unwrap();
                })
            });
            receiver.iter().for_each(drop);
        }),
        ("joining under isolate", || task::isolate(|| marline::spawn(|| marline::sleep(2 * AFTER)).join().unwrap())),
        ("joining a pinned task so", || {
            task::isolate(|| task::spawn_local(|| marline::sleep(2 * AFTER)).join().unwrap())
        }),
        ("lending a priority", || {
            let lend = || with_priority(Priority::Normal).spawn(|| thread::sleep(2 * AFTER)).join().unwrap();
            with_priority(Priority::High).spawn(lend).join().unwrap();
        }),
        ("nothing", || ()),
    ];
    watchdog(|| {
        let runs = programs.map(|(name, program)| {
            let (scheduler, reports) = watched(1, AFTER);
            scheduler.spawn(program);
            (name, scheduler, reports)
        });
        for (name, scheduler, reports) in runs {
            drop(scheduler);
            assert_eq!(reports.try_recv().ok(), None, "{name}");
        }
    });
}

#[test]
fn a_report_leaves_the_newest_children_with_their_parent() {
    watchdog(|| {
        let (scheduler, reports) = watched(1, BRIEF);
        let (reports, order) = (sync::Mutex::new(reports), sync::Mutex::new(Vec::new()));
        let note = |name| order.lock().unwrap().push(name);
        let inner = || {
            marline::scope(|inner| {
                inner.spawn(|| note("inner"));
                reports.lock().unwrap().recv().unwrap();
            })
        };
        scheduler.run(|| {
            marline::scope(|outer| {
                outer.spawn(inner);
                // Each look may move one job, and there are far more than there can be looks under the watchdog.
                (0..50_000).for_each(|_| _ = outer.spawn(|| note("outer")));
            })
        });
        let order = order.into_inner().unwrap();
        assert_ne!(order.last(), Some(&"inner"));
    });
}

#[test]
fn a_report_takes_no_child_from_the_only_stack() {
    watchdog(|| {
        let (sender, reports) = mpsc::channel();
        let builder = Scheduler::builder().workers(1).max_stacks(1).on_stall(BRIEF, move |_| _ = sender.send(()));
        let ran = Counter::new();
        builder.build().unwrap().run(|| {
            let reports = reports;
            marline::scope(|scope| {
                (0..4).for_each(|_| _ = scope.spawn(|| ran.bump()));
                reports.recv().unwrap();
            })
        });
        assert_eq!(ran.get(), 4);
    });
}

#[test]
fn the_entry_that_a_lent_priority_leaves_behind_is_no_queued_task() {
    watchdog(|| {
        let (scheduler, reports) = watched(0, AFTER);
        scheduler.enter(|| {
            with_priority(Priority::Low).spawn(|| ()).join().unwrap();
            assert_eq!(reports.recv_timeout(3 * AFTER).ok(), None);
        });
    });
}
