//! Cancelling tasks and scopes, and what may and may not be interrupted.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use marline::sync::{Event, Monitor, Mutex, RwLock, Semaphore};
use marline::task::{self, Builder, Place};
use marline::{sleep, yield_now};

use crate::common::{each_pool, each_scheduler, in_child, panic_message, with_pool};
use crate::support::*;

#[test]
fn a_task_cancelled_before_it_starts_never_runs_and_its_closure_is_dropped() {
    each_pool(|_| {
        let (ran, drops) = (Flag::default(), Counter::new());
        marline::scope(|s| {
            let (ran, owned) = (&ran, drops.bump_on_drop());
            // On this thread it cannot start before this task waits.
            let child = Builder::new().place(Place::Here).spawn_scoped(s, move || {
                let _owned = owned;
                ran.set();
            });
            child.cancel();
            assert!(child.join().unwrap_err().is_cancelled());
        });
        assert!(!ran.is_set() && drops.get() == 1);
    });
}

#[test]
fn cancelling_a_finished_task_keeps_its_result() {
    each_pool(|_| {
        let child = marline::spawn(|| 7);
        until(|| child.is_finished());
        child.cancel();
        child.cancel();
        assert_eq!(child.join().unwrap(), 7);
    });
}

#[test]
fn a_cancelled_task_releases_its_locks_and_runs_its_destructors_once() {
    each_pool(|scheduler| {
        let (mutex, rw_lock, monitor) = (Mutex::new(()), RwLock::new(()), Monitor::<()>::new());
        let (semaphore, drops) = (Semaphore::new(1), Counter::new());
        marline::scope(|s| {
            let holder = s.spawn(|| {
                let _held = (mutex.lock(), rw_lock.write(), monitor.lock(), semaphore.acquire(), drops.bump_on_drop());
                forever();
            });
            until_parked(scheduler, 1);
            holder.cancel();
            let error = holder.join().unwrap_err();
            assert!(error.is_cancelled() && !error.is_panic());
            assert!(panic_message(|| error.into_panic()).contains("was cancelled"));
        });
        assert!(!mutex.is_locked() && !rw_lock.is_locked() && monitor.try_lock().is_some());
        assert_eq!((semaphore.available_permits(), drops.get()), (1, 1));
    });
}

#[test]
fn a_cancellation_is_seen_only_at_waits_yields_and_checkpoints() {
    let points: [fn(); 6] = [
        task::checkpoint,
        yield_now,
        || sleep(Duration::ZERO),
        || sleep(AMPLE),
        || marline::scope(|_| ()),
        || _ = marline::join(|| (), || ()),
    ];
    each_pool(|_| {
        for point in points {
            let steps = Counter::new();
            let outcome = in_task(|| {
                assert!(!task::is_cancelled());
                cancel_self();
                assert!(task::is_cancelled() && !Event::auto().try_wait());
                drop(Mutex::new(()).lock());
                drop(RwLock::new(()).read());
                drop(Monitor::<()>::new().lock());
                steps.bump();
                point();
                steps.bump();
            });
            assert!(outcome.unwrap_err().is_cancelled() && steps.get() == 1);
        }
    });
}

#[test]
fn a_cancellation_that_is_caught_is_thrown_again() {
    each_pool(|_| {
        let catches = Counter::new();
        let outcome = in_task(|| {
            cancel_self();
            for _ in 0..3 {
                panic::catch_unwind(forever).unwrap_err();
                catches.bump();
            }
            yield_now();
        });
        assert!(outcome.unwrap_err().is_cancelled() && catches.get() == 3);
    });
}

#[test]
fn clean_up_code_may_wait_and_fork_while_a_cancellation_unwinds() {
    each_pool(|_| {
        let sum = Mutex::new(0);
        let outcome = in_task(|| {
            let _clean_up = OnDrop::new(|| {
                let slow = || {
                    // The sleep is a wait under test.
                    sleep(BRIEF / 5);
                    1
                };
                let (a, b) = marline::join(slow, || marline::spawn(|| 2).join().unwrap());
                sleep(BRIEF / 5);
                *sum.lock() = a + b;
            });
            cancel_self();
            forever();
        });
        assert!(outcome.unwrap_err().is_cancelled() && *sum.lock() == 3);
    });
}

#[test]
fn a_shield_holds_off_a_cancellation_for_its_waits_and_scopes_until_it_ends() {
    each_pool(|scheduler| {
        let (gate, steps) = (Event::manual(), Counter::new());
        let pass = || {
            gate.wait();
            assert!(!task::is_cancelled());
            steps.bump();
        };
        marline::scope(|s| {
            let child = s.spawn(|| {
                task::shield(|| {
                    marline::scope(|inner| {
                        inner.spawn(pass);
                        pass();
                    })
                });
                task::checkpoint();
                steps.bump();
            });
            until_parked(scheduler, 2);
            child.cancel();
            // This only gives a fault the time to show.
            sleep(BRIEF / 2);
            gate.signal();
            assert!(child.join().unwrap_err().is_cancelled());
        });
        assert_eq!(steps.get(), 2);
    });
}

#[test]
fn a_cancellation_reaches_scopes_and_joins_but_not_spawned_tasks() {
    each_pool(|_| {
        let (started, drops, detached) = (Counter::new(), Counter::new(), Mutex::new(None));
        let gate = Arc::new(Event::manual());
        let leaf = || {
            let _witness = drops.bump_on_drop();
            started.bump();
            forever();
        };
        marline::scope(|s| {
            let parent = s.spawn(|| {
                let gate = Arc::clone(&gate);
                *detached.lock() = Some(marline::spawn(move || {
                    gate.wait();
                    task::is_cancelled()
                }));
                marline::scope(|inner| (0..3).for_each(|_| _ = inner.spawn(|| marline::join(leaf, leaf))));
            });
            until(|| started.get() == 6);
            parent.cancel();
            assert!(parent.join().unwrap_err().is_cancelled());
            assert_eq!(drops.get(), 6);
        });
        gate.signal();
        assert!(!detached.into_inner().unwrap().join().unwrap());
    });
}

#[test]
fn scope_cancel_stops_its_children_and_later_ones_but_not_its_body() {
    each_pool(|scheduler| {
        let ran_late = Flag::default();
        let answer = marline::scope(|s| {
            let early = s.spawn(forever);
            until_parked(scheduler, 1);
            s.spawn(|| s.cancel());
            assert!(early.join().unwrap_err().is_cancelled());
            assert!(s.spawn(|| ran_late.set()).join().unwrap_err().is_cancelled());
            // The sleep is a wait under test.
            sleep(BRIEF / 5);
            task::is_cancelled()
        });
        assert!(!answer && !ran_late.is_set());
    });
}

#[test]
fn an_unjoined_panic_cancels_the_body_and_siblings_and_one_side_of_a_join_the_other() {
    each_pool(|_| {
        let in_scope = || {
            marline::scope(|s| {
                drop(s.spawn(forever));
                drop(s.spawn(|| throw("x")));
                forever();
            })
        };
        assert_eq!(panic_message(in_scope), "x");
        assert_eq!(panic_message(|| marline::join(forever, || throw("b"))), "b");
        let started = Event::manual();
        let fail_later = || {
            started.wait();
            throw("a")
        };
        let endless = || {
            started.signal();
            forever();
        };
        assert_eq!(panic_message(|| marline::join(fail_later, endless)), "a");
        assert!(!task::is_cancelled());
    });
}

#[test]
fn exit_ends_the_whole_task_from_a_shield_a_timeout_or_a_side() {
    let exits: [fn(); 4] = [
        || task::exit(),
        || task::shield(|| task::exit()),
        || _ = task::timeout(AMPLE, || task::exit()),
        || _ = marline::join(forever, || task::exit()),
    ];
    each_pool(|_| exits.into_iter().for_each(|exit| assert!(in_task(exit).unwrap_err().is_cancelled())));
}

#[test]
fn exit_outside_a_task_panics_with_the_reason() {
    assert!(panic_message(|| task::exit()).contains("outside a task"));
}

#[test]
fn a_cancellation_does_not_reach_the_panic_hook() {
    let exit = in_child(|| with_pool(1, |_| assert!(in_task(|| task::exit()).unwrap_err().is_cancelled())));
    exit.assert_finished();
    assert!(!exit.stderr.contains("panicked"), "{}", exit.stderr);
}

#[test]
fn cancel_all_stops_parked_yielding_and_respawning_tasks_and_stays_usable() {
    fn respawn() {
        marline::spawn(respawn);
    }
    each_pool(|scheduler| {
        for _ in 0..2 {
            let started = Arc::new(Counter::new());
            let bodies: [fn(); 3] =
                [forever, || (0..u64::MAX).for_each(|_| yield_now()), || _ = marline::join(forever, forever)];
            let tasks = bodies.map(|body| {
                let started = Arc::clone(&started);
                marline::spawn(move || {
                    started.bump();
                    body();
                })
            });
            until(|| started.get() == 3);
            respawn();
            scheduler.cancel_all();
            assert!(tasks.iter().all(|task| task.is_finished()) && !task::is_cancelled());
            assert!(tasks.into_iter().all(|task| task.join().unwrap_err().is_cancelled()));
            let later = marline::spawn(|| {
                yield_now();
                7
            });
            assert_eq!(later.join().unwrap(), 7);
        }
    });
}

#[test]
fn cancel_all_works_from_a_plain_thread_and_panics_in_a_task_of_its_own() {
    each_scheduler(|scheduler| {
        let tasks: Vec<_> = (0..20).map(|_| scheduler.spawn(forever)).collect();
        scheduler.cancel_all();
        assert!(tasks.into_iter().all(|task| task.join().unwrap_err().is_cancelled()));
        let refusal = scheduler.enter(|| in_task(|| panic_message(|| marline::scheduler::current().cancel_all())));
        assert!(refusal.unwrap().contains("would wait for itself"));
    });
}

#[test]
fn a_cancelled_main_task_cancels_every_task_and_unwinds_enter() {
    each_scheduler(|scheduler| {
        let bystander = scheduler.spawn(forever);
        let main = || {
            let main = task::current().unwrap();
            marline::spawn(move || main.cancel());
            forever();
        };
        assert!(panic::catch_unwind(AssertUnwindSafe(|| scheduler.enter(main))).is_err());
        assert!(bystander.is_finished() && bystander.join().unwrap_err().is_cancelled());
        assert_eq!(scheduler.enter(|| marline::spawn(|| 7).join().unwrap()), 7);
    });
}

/// Two tasks `take`, and the first is cancelled as `give` offers one thing. It must reach exactly one of them.
fn exactly_one_gets_it<P: Sync>(new: fn() -> P, take: fn(&P), give: fn(&P), is_left: fn(&P) -> bool) {
    each_pool(|scheduler| {
        for round in 0..20 {
            let (primitive, takers) = (new(), Counter::new());
            marline::scope(|s| {
                let [first, second] = [1, 2].map(|parked| {
                    let taker = s.spawn(|| {
                        take(&primitive);
                        takers.bump();
                    });
                    until_parked(scheduler, parked);
                    taker
                });
                let doomed = first.task();
                let (cancel, offer) = (|| doomed.cancel(), || give(&primitive));
                match round % 3 {
                    0 => {
                        cancel();
                        offer();
                    }
                    1 => {
                        offer();
                        cancel();
                    }
                    _ => _ = marline::join(cancel, offer),
                }
                if first.join().is_ok() {
                    second.cancel();
                }
                _ = second.join();
            });
            assert!(takers.get() == 1 && !is_left(&primitive));
        }
    });
}

#[test]
fn one_signal_goes_to_exactly_one_waiter_when_the_first_is_cancelled_at_that_moment() {
    exactly_one_gets_it(Event::auto, Event::wait, Event::signal, Event::is_signalled);
}

#[test]
fn one_message_goes_to_exactly_one_waiter_when_the_first_is_cancelled_at_that_moment() {
    exactly_one_gets_it(Monitor::new, Monitor::subscribe, |it| it.notify(()), |it| it.try_subscribe().is_some());
}

#[test]
fn one_permit_goes_to_exactly_one_waiter_when_the_first_is_cancelled_at_that_moment() {
    let is_left = |it: &Semaphore| it.available_permits() > 0;
    exactly_one_gets_it(|| Semaphore::new(0), |it| it.acquire().forget(), |it| it.add_permits(1), is_left);
}

#[test]
fn a_cancelled_condition_wait_holds_the_lock_again_while_a_rival_wants_it() {
    each_pool(|scheduler| {
        let (mutex, changed, held_at_unwind) = (Mutex::new(()), marline::sync::Condvar::new(), Flag::default());
        marline::scope(|s| {
            let waiter = s.spawn(|| {
                let mut guard = mutex.lock();
                let _check = OnDrop::new(|| _ = mutex.is_locked().then(|| held_at_unwind.set()));
                changed.wait(&mut guard);
            });
            until_parked(scheduler, 1);
            let rival = mutex.lock();
            waiter.cancel();
            // This only gives a fault the time to show.
            sleep(BRIEF);
            assert!(!held_at_unwind.is_set() && !waiter.is_finished());
            drop(rival);
            assert!(waiter.join().unwrap_err().is_cancelled());
        });
        assert!(held_at_unwind.is_set() && !mutex.is_locked());
    });
}
