//! Where and in what order tasks start: `Place`, `spawn_local` and priorities.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use marline::sync::Mutex;
use marline::task::{Builder, Place, Priority, spawn_local};
use marline::yield_now;

use crate::common::{each_pool, each_scheduler, panic_message, with_pool, with_scheduler};
use crate::support::*;

#[test]
fn each_worker_index_means_one_thread_of_its_own() {
    each_pool(|scheduler| {
        let threads = || -> Vec<_> {
            (0..scheduler.workers()).map(|index| at(Place::Worker(index)).spawn(this_thread).join().unwrap()).collect()
        };
        let first = threads();
        assert_eq!(first, in_task(threads).unwrap());
        assert_eq!(first.iter().chain([&this_thread()]).collect::<HashSet<_>>().len(), scheduler.workers() + 1);
    });
}

#[test]
fn here_is_the_spawners_thread_and_main_the_entered_one() {
    each_pool(|_| {
        let main = this_thread();
        let test = || {
            let children: Vec<_> =
                (0..20).map(|_| [Place::Here, Place::Main].map(|it| at(it).spawn(this_thread))).collect();
            children.into_iter().for_each(|pair| assert_eq!(pair.map(|it| it.join().unwrap()), [this_thread(), main]));
            marline::scope(|s| assert_eq!(at(Place::Main).spawn_scoped(s, this_thread).join().unwrap(), main));
        };
        test();
        in_task(test).unwrap();
    });
}

#[test]
fn a_task_for_main_waits_for_a_thread_to_enter_and_takes_the_earliest() {
    each_scheduler(|scheduler| {
        let early = at(Place::Main).spawn_on(&scheduler, this_thread);
        // This only gives a fault the time to show.
        thread::sleep(BRIEF / 2);
        assert!(!early.is_finished());
        scheduler.enter(|| {
            assert_eq!(early.join().unwrap(), this_thread());
            thread::scope(|threads| {
                let later = threads.spawn(|| scheduler.enter(|| at(Place::Main).spawn(this_thread).join().unwrap()));
                until(|| later.is_finished());
                assert_eq!(later.join().unwrap(), this_thread());
            });
        });
        let last = at(Place::Main).spawn_on(&scheduler, this_thread);
        drop(scheduler);
        assert_eq!(last.join().unwrap(), this_thread());
    });
}

#[test]
fn a_place_that_does_not_exist_panics_with_the_reason_and_leaves_no_task() {
    each_scheduler(|scheduler| {
        for index in [scheduler.workers(), usize::MAX] {
            assert!(panic_message(|| at(Place::Worker(index)).spawn_on(&scheduler, || ())).contains("out of range"));
            let scoped = || marline::scope(|s| _ = at(Place::Worker(index)).spawn_scoped(s, || ()));
            assert!(scheduler.enter(|| panic_message(scoped)).contains("out of range"));
        }
        assert!(panic_message(|| at(Place::Here).spawn_on(&scheduler, || ())).contains("outside a task"));
        assert!(panic_message(|| spawn_local(|| ())).contains("outside a task"));
        assert_eq!(scheduler.metrics().live, 0);
    });
}

#[test]
fn here_on_another_scheduler_panics_with_the_reason() {
    with_scheduler(1, |other| {
        let refusal = with_pool(1, |_| panic_message(|| at(Place::Here).spawn_on(&other, || ())));
        assert!(refusal.contains("of that scheduler"));
    });
}

#[test]
fn a_local_task_shares_an_rc_with_its_spawner() {
    let test = || {
        let log = Rc::new(std::cell::RefCell::new(Vec::new()));
        let spawn = |log: Rc<std::cell::RefCell<Vec<_>>>| {
            spawn_local(move || {
                yield_now();
                log.borrow_mut().push(this_thread());
                log
            })
        };
        let children: Vec<_> = (0..10).map(|_| spawn(Rc::clone(&log))).collect();
        children.into_iter().for_each(|child| assert!(Rc::ptr_eq(&child.join().unwrap(), &log)));
        assert_eq!(*log.borrow(), [this_thread(); 10]);
    };
    each_pool(|_| {
        test();
        in_task(test).unwrap();
    });
}

#[test]
fn a_local_closure_or_result_is_dropped_on_its_own_thread_when_detached_or_cancelled_from_another() {
    each_pool(|scheduler| {
        let dropped_on = Arc::new(Mutex::new(Vec::new()));
        let spawner = || {
            let witness = || {
                let log = Arc::clone(&dropped_on);
                Rc::new(OnDrop::new(move || log.lock().push(this_thread())))
            };
            let (result, captured) = (witness(), witness());
            let tasks = [spawn_local(move || result).task(), spawn_local(move || drop(captured)).task()];
            thread::scope(|threads| _ = threads.spawn(|| tasks[1].cancel()));
            (this_thread(), tasks)
        };
        let (home, _tasks) = in_task(spawner).unwrap();
        scheduler.wait_for_all();
        assert_eq!(*dropped_on.lock(), [home; 2]);
    });
}

/// Runs `spawn` on the only thread that runs tasks, and gives the order in which those that it made logged.
fn starting_order(workers: usize, spawn: fn(&dyn Fn(Builder, Priority))) -> Vec<Priority> {
    with_pool(workers, |scheduler| {
        let log = Arc::new(Mutex::new(Vec::new()));
        let logged = Arc::clone(&log);
        marline::spawn(move || {
            spawn(&|builder, label| {
                let log = Arc::clone(&logged);
                builder.spawn(move || log.lock().push(label));
            });
        });
        scheduler.wait_for_all();
        std::mem::take(&mut *log.lock())
    })
}

#[test]
fn higher_priorities_start_first() {
    use Priority::*;
    for workers in [0, 1] {
        let order = starting_order(workers, |spawn| {
            [Normal, High, Low, Low, High, Normal].into_iter().for_each(|it| spawn(Builder::new().priority(it), it));
        });
        assert_eq!(order, [High, High, Normal, Normal, Low, Low]);
    }
}

#[test]
fn children_inherit_their_parents_priority() {
    for workers in [0, 1] {
        for (inherited, expected) in
            [(Priority::High, ["heir", "normal", "normal"]), (Priority::Low, ["normal", "normal", "heir"])]
        {
            with_pool(workers, |scheduler| {
                let log = Arc::new(Mutex::new(Vec::new()));
                let [before, heir, after] = ["normal", "heir", "normal"].map(|label| {
                    let log = Arc::clone(&log);
                    move || log.lock().push(label)
                });
                let normal = || Builder::new().priority(Priority::Normal);
                let parent = move || {
                    normal().spawn(before);
                    marline::spawn(heir);
                    normal().spawn(after);
                };
                Builder::new().priority(inherited).spawn(parent);
                scheduler.wait_for_all();
                assert_eq!(*log.lock(), expected);
            });
        }
    }
}

#[test]
fn an_endless_stream_of_high_tasks_does_not_starve_a_low_one() {
    fn stream(done: Arc<Flag>) {
        if !done.is_set() {
            Builder::new().priority(Priority::High).spawn(move || stream(done));
        }
    }
    each_pool(|scheduler| {
        let done = Arc::new(Flag::default());
        let low = Arc::clone(&done);
        marline::spawn(move || {
            stream(Arc::clone(&low));
            Builder::new().priority(Priority::Low).spawn(move || low.set());
        });
        scheduler.wait_for_all();
        assert!(done.is_set());
    });
}
