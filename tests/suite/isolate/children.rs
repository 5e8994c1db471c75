//! An isolated task holds a std lock and forks. Its children may wait, though every other worker is stuck on that lock.
//!
//! A sleep with no comment is a wait under test, in which a wrong task could take the thread.

use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once};
use std::task::{Context, Waker};
use std::thread::{self, ThreadId};

use marline::channel::bounded;
use marline::sync::{Barrier, Event, Semaphore};
use marline::task::{self, Builder, Place, Task, isolate};
use marline::{JoinHandle, Scheduler, join, parallel, scope, sleep};

use crate::common::{each_pool, watchdog, with_pool, with_scheduler};
use crate::support::*;

type Child<'a> = &'a (dyn Fn() + Sync);
type Fork = fn(Child);

/// Ways to run a child twice. Each holds its thread for a moment first, so that an idle worker could steal the other.
const FORKS: [(&str, Fork); 5] = [
    ("a scope", |child| {
        scope(|s| {
            (0..2).for_each(|_| _ = s.spawn(child));
            tempt_thieves();
        })
    }),
    ("a scope whose children are joined", |child| {
        scope(|s| {
            let children = [s.spawn(child), s.spawn(child)];
            tempt_thieves();
            children.into_iter().for_each(|child| child.join().unwrap());
        })
    }),
    ("a join", |child| _ = join(|| after_tempting_thieves(child), child)),
    ("a loop", |child| parallel::for_each(0..2, |_| after_tempting_thieves(child))),
    ("a join in a scope", |child| {
        scope(|s| {
            s.spawn(|| join(|| after_tempting_thieves(child), child));
            tempt_thieves();
        })
    }),
];

fn tempt_thieves() {
    // This only gives a fault the time to show.
    thread::sleep(BRIEF / 10);
}

fn after_tempting_thieves(child: Child) {
    tempt_thieves();
    child();
}

#[derive(Clone, Copy, Debug)]
struct Trial {
    workers: usize,
    /// Whether the main task holds the lock, or a task on the first worker.
    main_holds_lock: bool,
    /// Whether the other workers get stuck before the fork, or once a child has started, perhaps on one of them.
    stuck_from_start: bool,
}

impl Trial {
    fn run(self, fork: fn(Child), wait: Child) {
        let (lock, stuck, finished) = (&Mutex::new(()), &Counter::new(), &Counter::new());
        let rivals_called = &Once::new();
        let other_workers = &(usize::from(!self.main_holds_lock)..self.workers);
        // Polling holds the thread as `lock` would, and gives up in the end where that would hang.
        let rival = move || {
            stuck.bump();
            hold_thread_until(|| lock.try_lock().is_ok());
        };
        scope(|s| {
            let call_rivals = move || {
                let call = |worker| _ = Builder::new().place(Place::Worker(worker)).spawn_scoped(s, rival);
                rivals_called.call_once(|| other_workers.clone().for_each(call));
                until(|| stuck.get() == other_workers.len());
            };
            let holder = move || {
                let _held = lock.lock().unwrap();
                if self.stuck_from_start {
                    call_rivals();
                }
                fork(&|| {
                    call_rivals();
                    wait();
                    finished.bump();
                });
            };
            if self.main_holds_lock {
                isolate(holder);
            } else {
                Builder::new().place(Place::Worker(0)).spawn_scoped(s, move || isolate(holder)).join().unwrap();
            }
        });
        assert_eq!(finished.get(), 2);
    }
}

fn assert_children_finish(wait: impl Fn() + Sync) {
    for workers in [1, 2, 4] {
        with_pool(workers, |_| {
            for (name, fork) in FORKS {
                for (main_holds_lock, stuck_from_start) in [(false, false), (false, true), (true, false), (true, true)]
                {
                    let trial = Trial { workers, main_holds_lock, stuck_from_start };
                    let _report = say_on_failure(format!("{name}: {trial:?}"));
                    trial.run(fork, &wait);
                }
            }
        });
    }
}

#[test]
fn children_may_sleep() {
    assert_children_finish(|| sleep(BRIEF / 20));
}

#[test]
fn children_may_make_blocking_calls() {
    assert_children_finish(|| marline::blocking(|| thread::sleep(BRIEF / 20)));
}

#[test]
fn children_may_wait_for_one_another() {
    let both = Barrier::new(2);
    assert_children_finish(|| assert!(both.wait_timeout(AMPLE).is_some(), "the other child never came"));
}

#[test]
fn children_may_wait_for_a_task_that_they_spawn() {
    assert_children_finish(|| marline::spawn(|| sleep(BRIEF / 20)).join().unwrap());
}

#[test]
fn children_stay_on_the_thread_and_may_wait_for_one_another_wherever_it_is() {
    let test = || {
        let (home, both, finished) = (this_thread(), Barrier::new(2), Counter::new());
        let child = || {
            sleep(BRIEF / 20);
            both.wait();
            assert_eq!(this_thread(), home);
            finished.bump();
        };
        FORKS.iter().for_each(|(_, fork)| isolate(|| fork(&child)));
        assert_eq!(finished.get(), 2 * FORKS.len());
    };
    watchdog(test);
    watchdog(|| Scheduler::builder().simulate(1).build().unwrap().enter(test));
    each_pool(|_| {
        test();
        in_task(test).unwrap();
        marline::blocking(test);
        scope(|s| _ = at(Place::Dedicated).spawn_scoped(s, test));
    });
}

#[test]
fn an_unstarted_task_that_it_waits_for_in_any_way_runs_on_its_thread() {
    let waits: [fn(JoinHandle<ThreadId>) -> ThreadId; 4] = [
        |task| task.join().unwrap(),
        |task| marline::block_on(task).unwrap(),
        |task| task::wait_any(&[task.task()], AMPLE).and(task.join().ok()).unwrap(),
        |task| (task::wait_all(&[task.task()], AMPLE) == 1).then(|| task.join().unwrap()).unwrap(),
    ];
    let nap = || (sleep(BRIEF / 20), this_thread()).1;
    with_pool(1, |scheduler| {
        for (wait, place) in waits.into_iter().flat_map(|wait| [(wait, Place::Any), (wait, Place::Here)]) {
            scheduler.run(|| assert_eq!(isolate(|| wait(at(place).spawn(nap))), this_thread()));
        }
    });
}

#[test]
fn a_join_of_such_a_task_can_time_out_and_the_task_goes_on_afterwards() {
    with_pool(1, |scheduler| {
        scheduler.run(|| {
            let (sender, receiver) = marline::channel::bounded(0);
            let late = marline::spawn(move || receiver.recv().unwrap());
            assert_eq!(isolate(|| task::wait_any(&[late.task()], BRIEF)), None);
            sender.send(7).unwrap();
            assert_eq!(late.join().unwrap(), 7);
        });
    });
}

#[test]
fn a_neighbour_that_is_ready_or_woken_runs_only_after_the_children_and_in_its_order() {
    with_pool(1, |scheduler| {
        scheduler.run(|| {
            let (gates, order) = ([(); 3].map(|()| Event::manual()), Mutex::new(Vec::new()));
            let note = |name| order.lock().unwrap().push(name);
            scope(|s| {
                for (gate, name) in gates.iter().zip(["before", "inside", "nested"]) {
                    s.spawn(move || (gate.wait(), note(name)));
                }
                until_parked(scheduler, 3);
                gates[0].signal();
                isolate(|| {
                    let nested = || isolate(|| join(|| gates[2].signal(), || (sleep(BRIEF / 5), note("grandchild"))));
                    join(|| (gates[1].signal(), nested()), || (sleep(BRIEF / 5), note("child")));
                });
            });
            assert_eq!(*order.lock().unwrap(), ["grandchild", "child", "before", "inside", "nested"]);
        });
    });
}

#[test]
fn a_tree_of_children_needs_few_stacks_and_no_thread() {
    fn leaves(depth: u32, most_stacks: &AtomicUsize) -> usize {
        if depth == 0 {
            most_stacks.fetch_max(marline::scheduler::current().metrics().stacks, Relaxed);
            return 1;
        }
        let half = || leaves(depth - 1, most_stacks);
        let (a, b) =
            if depth.is_multiple_of(2) { join(half, half) } else { scope(|s| (s.spawn(half).join().unwrap(), half())) };
        a + b
    }
    with_pool(2, |scheduler| {
        let most_stacks = AtomicUsize::new(0);
        assert_eq!(scheduler.run(|| isolate(|| leaves(12, &most_stacks))), 1 << 12);
        // Breadth first, it would take over a thousand.
        assert!(most_stacks.into_inner() <= 100);
    });
}

#[test]
fn a_task_that_an_inner_isolation_has_started_goes_on_in_the_outer_one() {
    with_pool(1, |scheduler| {
        let start_inside = |task: Task| assert_eq!(isolate(|| task::wait_all(&[task], BRIEF)), 0);
        scheduler.run(|| {
            let semaphore = Arc::new(Semaphore::new(1));
            isolate(|| {
                let (permit, shared) = (semaphore.acquire(), semaphore.clone());
                start_inside(task::spawn_local(move || drop(shared.acquire())).task());
                drop(permit);
                drop(semaphore.acquire());
            });
            isolate(|| {
                let (sender, receiver) = bounded(1);
                let left = task::spawn_local(move || receiver.recv());
                start_inside(left.task());
                sender.send(7).unwrap();
                assert_eq!(left.join().unwrap(), Ok(7));
            });
        });
    });
}

#[test]
fn a_thread_that_is_no_worker_is_not_kept_by_a_task_that_it_has_stopped_waiting_for() {
    let waits: [fn(JoinHandle<()>); 5] = [
        |task| assert_eq!(task::wait_all(&[task.task()], BRIEF), 0),
        |task| assert_eq!(task::wait_any(&[task.task()], BRIEF), None),
        |task| assert!(task::timeout(BRIEF, || task.join()).is_err()),
        |task| assert!(task::timeout(BRIEF, || in_task(|| task.join())).is_err()),
        |mut task| {
            assert!(Pin::new(&mut task).poll(&mut Context::from_waker(Waker::noop())).is_pending());
            // This only gives a fault the time to show.
            sleep(BRIEF);
        },
    ];
    with_scheduler(1, |scheduler| {
        let _busy = occupy(&scheduler, Builder::new());
        for wait in waits {
            let stop = Arc::new(Event::manual());
            let test = || {
                let stop = stop.clone();
                isolate(|| wait(marline::spawn(move || stop.wait())));
            };
            scheduler.enter(|| (test(), marline::blocking(test)));
            stop.signal();
        }
    });
}

#[test]
fn a_generator_that_it_steps_may_keep_a_scope_open_with_a_child_that_has_started() {
    super::everywhere(|| {
        marline::effect::scope(|effects| {
            let mut numbers = effects.generate(|out| {
                let (sender, receiver) = bounded(0);
                scope(|s| {
                    s.spawn(move || (0..3).try_for_each(|number| sender.send(number)));
                    receiver.iter().for_each(|number| out.emit(number));
                });
            });
            assert_eq!(isolate(|| numbers.next()), Some(0));
            assert_eq!(Vec::from_iter(numbers), [1, 2]);
        });
    });
}

#[test]
fn its_blocking_call_may_fork_though_no_worker_is_free() {
    with_pool(1, |scheduler| {
        let finished = Counter::new();
        for (_, fork) in FORKS {
            scheduler.run(|| isolate(|| marline::blocking(|| fork(&|| _ = finished.bump()))));
        }
        assert_eq!(finished.get(), 2 * FORKS.len());
        assert_eq!(scheduler.run(|| isolate(|| marline::blocking(|| marline::spawn(|| 7).join()))).unwrap(), 7);
    });
}
