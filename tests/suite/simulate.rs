//! One seed gives one run, time is virtual, and a deadlock fails the run.
//!
//! A sleep on the simulated clock is a wait under test.

use std::collections::HashSet;
use std::sync::{self, Arc};
use std::thread;
use std::time::{Duration, Instant};

use marline::channel::{Select, bounded, unbounded};
use marline::scheduler::Builder;
use marline::sync::*;
use marline::task::{self, Place, Priority};
use marline::{Dag, Scheduler, parallel, sleep, time, yield_now};

use crate::common::{Rng, in_child, panic_message, watchdog};
use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn simulated(seed: u64) -> Builder {
    Scheduler::builder().workers(4).simulate(seed)
}

fn run<R>(seed: u64, f: impl FnOnce() -> R) -> R {
    simulated(seed).build().unwrap().enter(f)
}

/// Four tasks use everything that can wait, and say when they got through each.
fn tour() -> Vec<(usize, &'static str, Duration)> {
    let (log, start) = (sync::Mutex::new(Vec::new()), time::now());
    let (mutex, changed, lock, permits) = (Mutex::new(0), Condvar::new(), RwLock::new(()), Semaphore::new(2));
    let (barrier, once, monitor, pool) = (Barrier::new(4), Once::new(), Monitor::new(), Pool::bounded(1, || ()));
    let (event, group, tickets) = (Event::manual(), WaitGroup::new(4), TicketQueue::new());
    let ((left, lefts), (right, rights)) = (bounded(4), unbounded());
    let visit = |me: usize| {
        let note = |what| log.lock().unwrap().push((me, what, time::now() - start));
        let pause = |what| {
            yield_now();
            note(what);
        };
        let mut arrived = mutex.lock();
        *arrived += 1;
        pause("mutex");
        changed.notify_all();
        changed.wait_while(&mut arrived, |arrived| *arrived < 4);
        drop(arrived);
        let reading = lock.read();
        pause("read");
        drop(reading);
        let writing = lock.write();
        sleep(SECOND);
        note("write");
        drop(writing);
        let permit = permits.acquire();
        sleep(SECOND);
        note("permit");
        drop(permit);
        barrier.wait();
        once.call_once(|| pause("once"));
        let loan = pool.borrow();
        pause("pool");
        drop(loan);
        monitor.with(|| pause("monitor"));
        monitor.notify(me);
        monitor.subscribe();
        let ticket = tickets.take();
        yield_now();
        ticket.wait();
        note("ticket");
        ticket.done();
        left.send(()).unwrap();
        right.send(()).unwrap();
        note(Select::new().recv(&lefts, |_| "left").recv(&rights, |_| "right").wait());
        assert!(!event.wait_timeout(SECOND) && task::timeout(SECOND, forever).is_err());
        task::isolate(|| {
            sleep(SECOND);
            marline::scope(|s| _ = s.spawn(|| note("isolated")));
        });
        marline::blocking(|| note("blocking"));
        parallel::for_each(0..3, |_| pause("parallel"));
        let mut graph = Dag::<()>::builder();
        ["one", "two", "three"].into_iter().for_each(|name| _ = graph.node(name, move |_| pause(name)));
        graph.build().unwrap().run(&()).unwrap();
        marline::block_on(task::spawn_local(yield_now)).unwrap();
        group.done();
        group.wait();
        note("end");
    };
    marline::scope(|s| {
        let places = [Place::Any, Place::Here, Place::Main, Place::Any];
        for (me, priority) in
            [Priority::Normal, Priority::Normal, Priority::High, Priority::Low].into_iter().enumerate()
        {
            task::Builder::new().place(places[me]).priority(priority).spawn_scoped(s, move || visit(me));
        }
    });
    log.into_inner().unwrap()
}

#[test]
fn one_seed_gives_one_run_and_seeds_differ() {
    watchdog(|| {
        let runs: HashSet<_> = (0..40).map(|seed| (seed, run(seed, tour))).collect();
        for (seed, first) in &runs {
            assert_eq!(first, &run(*seed, tour), "seed {seed}");
            assert_eq!(first.iter().filter(|(_, what, _)| *what == "end").count(), 4);
        }
        assert_eq!(runs.into_iter().map(|(_, log)| log).collect::<HashSet<_>>().len(), 40);
    });
}

#[test]
fn tasks_spawned_from_outside_run_in_every_order_when_the_scheduler_is_dropped() {
    let order = |seed| {
        let (scheduler, log) = (simulated(seed).build().unwrap(), Arc::new(sync::Mutex::new(Vec::new())));
        for (index, log) in std::iter::repeat_n(log.clone(), 3).enumerate() {
            scheduler.spawn(move || log.lock().unwrap().push(index));
        }
        drop(scheduler);
        log.lock().unwrap().clone()
    };
    watchdog(|| assert_eq!((0..100).map(order).collect::<HashSet<_>>().len(), 6));
}

#[test]
fn other_tasks_may_run_during_a_blocking_call() {
    let was_overtaken = |seed| {
        let ran = Flag::default();
        run(seed, || {
            marline::scope(|s| {
                s.spawn(|| ran.set());
                marline::blocking(|| ran.is_set())
            })
        })
    };
    watchdog(|| assert_eq!((0..32).map(was_overtaken).collect::<HashSet<_>>().len(), 2));
}

#[test]
fn higher_priorities_start_first_at_every_seed() {
    let order = |seed| {
        let (log, priorities) = (&sync::Mutex::new(Vec::new()), [Priority::Low, Priority::High, Priority::Normal]);
        run(seed, || {
            marline::scope(|s| {
                for it in priorities {
                    task::Builder::new().priority(it).spawn_scoped(s, move || log.lock().unwrap().push(it));
                }
            })
        });
        log.lock().unwrap().clone()
    };
    watchdog(|| (0..20).for_each(|seed| assert_eq!(order(seed), [Priority::High, Priority::Normal, Priority::Low])));
}

#[test]
fn hours_pass_exactly_and_in_no_time() {
    let waits: [fn(); 7] = [
        || sleep(HOUR),
        || assert!(!Event::manual().wait_timeout(HOUR)),
        || assert!(task::timeout(HOUR, || in_task(forever)).is_err()),
        || task::isolate(|| sleep(HOUR)),
        || assert!(task::isolate(|| task::timeout(HOUR, forever)).is_err()),
        || marline::blocking(|| sleep(HOUR)),
        || {
            let mutex = Mutex::new(());
            let _held = mutex.lock();
            assert!(mutex.try_lock_until(time::now() + HOUR).is_none());
        },
    ];
    let began = Instant::now();
    for wait in waits {
        let timed = || {
            let start = time::now();
            wait();
            time::now() - start
        };
        assert_eq!(watchdog(|| run(1, timed)), HOUR);
    }
    assert!(time::now() - began < HOUR, "the clock outside is the real one");
}

#[test]
fn a_task_that_polls_sees_time_pass() {
    let rang = Flag::default();
    let poll = || {
        while !rang.is_set() {
            yield_now();
        }
    };
    let both = || {
        marline::scope(|s| {
            s.spawn(|| {
                sleep(SECOND);
                rang.set();
            });
            poll();
        })
    };
    watchdog(|| run(1, both));
    assert!(rang.is_set());
}

#[test]
fn max_stacks_holds_and_is_named_when_it_deadlocks() {
    watchdog(|| {
        let scheduler = simulated(5).max_stacks(2).build().unwrap();
        let nap = || {
            sleep(SECOND);
            scheduler.metrics().stacks
        };
        let most = scheduler.enter(|| marline::scope(|s| [(); 9].map(|()| s.spawn(nap)).map(|it| it.join().unwrap())));
        assert_eq!(most.into_iter().max(), Some(2));
        let barrier = Barrier::new(3);
        let meet = || marline::scope(|s| (0..3).for_each(|_| _ = s.spawn(|| barrier.wait())));
        let report = panic_message(|| scheduler.enter(meet));
        assert!(report.lines().next().unwrap().contains("max_stacks"), "{report}");
    });
}

#[test]
fn a_deadlock_unwinds_every_task_and_panics_with_the_seed_and_the_dump() {
    let exit = in_child(|| {
        let (dropped, scheduler) = (Counter::new(), simulated(77).build().unwrap());
        let stuck = || {
            let _witness = dropped.bump_on_drop();
            Event::manual().wait();
        };
        let both = || {
            marline::scope(|s| {
                task::Builder::new().name("stuck").spawn_scoped(s, stuck);
                stuck();
            })
        };
        let report = panic_message(|| scheduler.enter(both));
        assert!(report.contains("seed 77") && report.contains("\"stuck\"") && dropped.get() == 2, "{report}");
        let nap = || {
            sleep(HOUR);
            1
        };
        assert_eq!(scheduler.enter(|| in_task(nap)).unwrap(), 1);

        scheduler.spawn(|| Event::manual().wait());
        assert!(panic_message(|| scheduler.wait_for_all()).contains("seed 77"));
        scheduler.spawn(|| Event::manual().wait());
        assert!(panic_message(|| drop(scheduler)).contains("seed 77"));
    });
    exit.assert_finished();
    assert!(exit.stderr.contains("marline: deadlock in the simulation with seed 77"), "{}", exit.stderr);
}

/// The fault would be to look for work before the wake, and for other threads after they have left. A thread that is
/// preempted while it reads the metrics holds up both a thread that leaves and that second look, which widens the gap.
#[test]
fn a_thread_that_wakes_a_task_and_leaves_is_no_deadlock() {
    let round = |seed| {
        let (scheduler, mut rng) = (simulated(seed).build().unwrap(), Rng::new(seed));
        let (woken, entered, is_over) = (Event::manual(), Counter::new(), Flag::default());
        let visit = |stay: Duration, wakes: bool| {
            scheduler.enter(|| {
                entered.bump();
                hold_thread_until(|| entered.get() == 3);
                // This only varies the order of the race.
                thread::sleep(stay);
                wakes.then(|| woken.signal());
            })
        };
        let stays = [(); 2].map(|()| Duration::from_micros(rng.below(2000) as u64));
        thread::scope(|threads| {
            let _stop = OnDrop::new(|| is_over.set());
            threads.spawn(|| visit(stays[0], false));
            threads.spawn(|| visit(stays[0] + stays[1], true));
            scheduler.enter(|| {
                hold_thread_until(|| entered.get() == 2);
                for _ in 0..4 {
                    threads.spawn(|| {
                        while !is_over.is_set() {
                            _ = scheduler.metrics()
                        }
                    });
                }
                entered.bump();
                woken.wait();
            });
        });
    };
    watchdog(|| (0..80).for_each(round));
}

#[test]
fn a_deadlock_of_locks_aborts_with_the_seed_and_the_cycle() {
    let (a, b, both_hold_one) = (Mutex::new(()), Mutex::new(()), Barrier::new(2));
    let take = |first: &Mutex<()>, second: &Mutex<()>| {
        let _first = first.lock();
        both_hold_one.wait();
        let _second = second.lock();
    };
    in_child(|| _ = run(9, || marline::join(|| take(&a, &b), || take(&b, &a)))).assert_aborted_with(&[
        "seed 9",
        "a cycle of waits",
        "cannot be unwound",
    ]);
}

#[test]
fn a_deadlock_under_isolate_aborts_with_the_seed_and_the_line() {
    let (stuck, line) = (|| task::isolate(|| Event::manual().wait()), line!());
    in_child(|| run(3, stuck)).assert_aborted_with(&["seed 3", "isolate", &format!("Event at {}:{line}:", file!())]);
}

#[test]
fn a_task_that_is_awaited_from_outside_starts_though_the_simulations_thread_leaves() {
    watchdog(|| {
        let simulation = Scheduler::builder().simulate(1).build().unwrap();
        // Each of these waits has a thread stand by, which is often still leaving when the next begins.
        for round in 0..200 {
            let (isolated, timed) = (simulation.spawn(move || round), || simulation.spawn(|| ()).task());
            assert_eq!(task::isolate(|| isolated.join().unwrap()), round);
            assert_eq!(task::wait_all(&[timed()], HOUR), 1);
        }
    });
}

#[test]
fn a_wait_for_another_schedulers_task_as_well_is_no_deadlock() {
    for workers in [0, 1] {
        watchdog(|| {
            let simulation = Scheduler::builder().simulate(1).build().unwrap();
            let other = Scheduler::builder().workers(workers).build().unwrap();
            let simulated = simulation.spawn(|| ()).task();
            let late = simulated.clone();
            let real = other.spawn(move || {
                until(|| late.is_finished());
                sleep(Duration::from_millis(20));
            });
            assert_eq!(task::wait_all(&[real.task(), simulated], Duration::MAX), 2);
        });
    }
}
