//! A guard from `while_running` is held exactly while its code is on the thread.
//!
//! Each sleep is a wait under test, in which the task leaves its thread.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use marline::effect::{self, Effect, Step, perform};
use marline::task::{self, Place, while_running};
use marline::{channel, fiber, parallel, scope, sleep, yield_now};

use crate::common::{each_pool, panic_message, with_pool};
use crate::support::*;

thread_local! {
    static HELD: RefCell<String> = const { RefCell::new(String::new()) };
    static ENTRIES: Cell<usize> = const { Cell::new(0) };
}

/// The guards of this thread, outermost first.
fn held() -> String {
    HELD.with_borrow(String::clone)
}

fn guard(name: char) -> impl Drop {
    HELD.with_borrow_mut(|held| held.push(name));
    ENTRIES.set(ENTRIES.get() + 1);
    OnDrop::new(move || assert_eq!(HELD.with_borrow_mut(String::pop), Some(name)))
}

fn holding<R>(name: char, body: impl FnOnce() -> R) -> R {
    while_running(|| guard(name), body)
}

struct Pause;

impl Effect for Pause {
    type Reply = ();
}

#[test]
fn a_guard_can_be_made_by_children_that_wait_for_each_other() {
    let enter = || {
        let event = marline::sync::Event::manual();
        marline::join(|| event.wait(), || event.signal());
        guard('a')
    };
    let body = || {
        sleep(BRIEF / 10);
        held()
    };
    with_pool(1, |_| assert_eq!(in_task(|| while_running(enter, body)).unwrap(), "a"));
}

#[test]
fn tasks_that_share_a_thread_each_see_their_own_guards_over_every_kind_of_wait() {
    let waits: [fn(); 5] = [
        || sleep(BRIEF / 10),
        yield_now,
        || marline::blocking(|| assert_eq!(held(), "")),
        || in_task(|| assert_eq!(held(), "")).unwrap(),
        || parallel::for_each(0..4, |_| yield_now()),
    ];
    each_pool(|_| {
        let visit = |name: char| {
            for wait in waits {
                wait();
                assert_eq!(held(), format!("{name}+"));
            }
        };
        scope(|s| {
            ('a'..='p').for_each(|name| _ = s.spawn(move || holding(name, || holding('+', || visit(name)))));
            holding('M', || holding('+', || visit('M')));
        });
        assert_eq!(held(), "");
    });
}

#[test]
fn a_child_that_runs_in_place_or_a_side_that_runs_apart_has_no_guard() {
    each_pool(|_| {
        let children = || scope(|s| (0..3).for_each(|_| _ = s.spawn(|| assert_eq!(held(), ""))));
        let has_run = marline::sync::Event::manual();
        let second = || {
            assert_eq!(held(), "");
            has_run.signal();
        };
        let parent = || {
            children();
            task::isolate(children);
            marline::join(|| has_run.wait(), second);
            held()
        };
        assert_eq!(in_task(|| holding('a', parent)).unwrap(), "a");
    });
}

#[test]
fn a_computation_that_gives_up_its_time_slice_gives_up_its_guard() {
    with_pool(1, |_| {
        let has_run = Flag::default();
        let neighbour = || {
            assert_eq!(held(), "");
            has_run.set();
        };
        let compute = || {
            scope(|s| {
                at(Place::Here).spawn_scoped(s, neighbour);
                while !has_run.is_set() {
                    assert_eq!(marline::join(held, || ()).0, "a");
                }
            })
        };
        in_task(|| holding('a', compute)).unwrap();
    });
}

#[test]
fn a_generator_takes_its_own_guards_along_and_leaves_those_of_its_stepper() {
    effect::scope(|s| {
        let mut seen = s.generate(|out| holding('g', || (0..3).for_each(|_| out.emit(held()))));
        assert_eq!((seen.next().unwrap(), held()), ("g".into(), "".into()));
        holding('a', || {
            let entries = ENTRIES.get();
            assert_eq!((seen.next().unwrap(), held()), ("ag".into(), "a".into()));
            task::with_stack(4 * MIB, || assert_eq!(held(), "a"));
            assert_eq!(ENTRIES.get(), entries + 1);
        });
        holding('b', || drop(seen));
    });
    assert_eq!(held(), "");
}

#[test]
fn an_operation_takes_the_guards_of_the_computations_that_it_passes() {
    with_pool(0, |_| {
        effect::scope(|s| {
            let inner = |out: &effect::Emitter<String>| {
                holding('i', || {
                    perform(Pause);
                    sleep(BRIEF / 10);
                    out.emit(held());
                })
            };
            let outer = s.start(move || holding('o', || (s.generate(inner).next().unwrap(), held())));
            let Step::Performed(Pause, rest) = holding('a', || outer.step()) else { panic!() };
            assert_eq!(held(), "");
            let Step::Done(seen) = holding('b', || rest.reply(()).step::<Pause>()) else { panic!() };
            assert_eq!(seen, ("boi".into(), "bo".into()));
        })
    });
}

#[test]
fn symmetric_fibers_share_the_guards_around_their_scope_and_no_others() {
    holding('a', || {
        fiber::scope(|s| {
            let run = || {
                for _ in 0..2 {
                    assert_eq!(held(), "af");
                    s.root().switch_to();
                }
            };
            let other = s.spawn(move || holding('f', run));
            holding('r', || {
                other.switch_to();
                assert_eq!(held(), "ar");
            });
            other.switch_to();
            assert_eq!(held(), "a");
        });
        assert_eq!(held(), "a");
    });
}

#[test]
fn a_destructor_that_waits_as_the_task_is_cancelled_still_has_the_guard() {
    each_pool(|_| {
        let seen = std::sync::Mutex::new(String::new());
        let body = || {
            let _clean_up = OnDrop::new(|| {
                holding('d', || sleep(BRIEF / 10));
                *seen.lock().unwrap_or_else(|it| it.into_inner()) = held();
            });
            forever();
        };
        assert!(task::timeout(BRIEF, || holding('a', body)).is_err());
        assert_eq!((seen.into_inner().unwrap_or_else(|it| it.into_inner()), held()), ("a".into(), "".into()));
    });
}

#[test]
fn enter_and_the_drop_keep_the_thread_and_are_not_cancelled() {
    with_pool(0, |_| {
        let (has_neighbour_run, calls) = (Flag::default(), Counter::new());
        let probe = || {
            let before = has_neighbour_run.is_set();
            sleep(BRIEF / 10);
            assert_eq!((has_neighbour_run.is_set(), task::is_cancelled()), (before, false));
            calls.bump();
        };
        let enter = || {
            probe();
            OnDrop::new(probe)
        };
        scope(|s| {
            s.spawn(|| has_neighbour_run.set());
            let body = || {
                task::shield(|| sleep(BRIEF));
                forever();
            };
            assert!(task::timeout(BRIEF / 10, || while_running(enter, body)).is_err());
        });
        assert!(calls.get() >= 4 && calls.get() % 2 == 0);
    });
}

#[test]
fn a_panic_of_enter_or_the_drop_comes_after_the_wait_and_loses_no_message() {
    for failing_call in 0..4 {
        with_pool(0, |_| {
            let (calls, received, (sender, receiver)) = (Counter::new(), Cell::new(None), channel::bounded(0));
            let call = || assert!(calls.bump() != failing_call, "planned");
            let enter = || {
                call();
                OnDrop::new(call)
            };
            marline::spawn(move || sender.send(7));
            let body = || {
                received.set(receiver.recv().ok());
                task::checkpoint();
                assert_eq!(failing_call, 3);
            };
            assert_eq!(panic_message(|| while_running(enter, body)), "planned");
            assert_eq!(received.get(), (failing_call > 0).then_some(7));
            assert!(!task::is_cancelled());
        });
    }
}

#[test]
fn a_sleep_does_not_return_without_the_guard() {
    with_pool(0, |_| {
        let (calls, has_returned) = (Counter::new(), Flag::default());
        let body = || {
            sleep(BRIEF / 10);
            has_returned.set();
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| while_running(|| assert!(calls.bump() == 0), body)));
        assert!(outcome.is_err() && !has_returned.is_set());
    });
}

#[test]
fn the_guards_of_two_tokio_runtimes_cross_waits_on_one_thread() {
    let runtimes = [(); 2].map(|()| tokio::runtime::Builder::new_current_thread().build().unwrap());
    with_pool(0, |_| {
        parallel::for_each(0..8, |index| {
            let runtime = &runtimes[index % 2];
            let body = || {
                sleep(BRIEF / 10 * (index as u32 % 3 + 1));
                assert_eq!(tokio::runtime::Handle::current().id(), runtime.handle().id());
            };
            while_running(|| runtime.enter(), body);
        });
        assert!(tokio::runtime::Handle::try_current().is_err());
    });
}

/// Has eight tasks each call `hold` a hundred times under `while_running`. `hold` gives a guard, with which the task
/// keeps its thread. That makes the others starve, so that the lock is handed to them.
fn contend_under<G>(enter: impl Fn() + Sync, hold: impl Fn() -> G + Sync) {
    let count = AtomicUsize::new(0);
    let add = || {
        let _guard = hold();
        let before = count.load(SeqCst);
        spin_for(std::time::Duration::from_micros(200));
        count.store(before + 1, SeqCst);
    };
    let task = || while_running(&enter, || (0..100).for_each(|_| add()));
    crate::common::watchdog(|| {
        let scheduler = marline::Scheduler::builder().workers(8).build().unwrap();
        scheduler.enter(|| scope(|scope| (0..8).for_each(|_| _ = scope.spawn(task))));
    });
    assert_eq!(count.into_inner(), 800);
}

#[test]
fn tasks_whose_enter_joins_do_not_pass_a_lock_round_for_ever() {
    let (mutex, permit) = (marline::sync::Mutex::new(()), marline::sync::Semaphore::new(1));
    contend_under(|| _ = marline::join(|| 1, || 2), || mutex.lock());
    contend_under(|| _ = marline::join(|| 1, || 2), || permit.acquire());
}

#[test]
fn enter_may_take_a_lock_that_its_body_is_waiting_for() {
    let (mutex, lock) = (marline::sync::Mutex::new(()), marline::sync::RwLock::new(()));
    let permit = marline::sync::Semaphore::new(1);
    contend_under(|| drop(mutex.lock()), || mutex.lock());
    contend_under(|| drop(lock.read()), || lock.write());
    contend_under(|| drop(permit.acquire()), || permit.acquire());
    let turn = marline::sync::Event::auto();
    let take_turn = || (turn.wait(), OnDrop::new(|| turn.signal()));
    turn.signal();
    contend_under(|| drop(take_turn()), take_turn);
}

/// Has 100 tasks of a simulation `wait` under `while_running`, and `release`s them. Gives how many have ended by the
/// next minute, and how often `enter` has been called. That makes a child and sleeps.
fn release_waiters(wait: impl Fn() + Sync, release: impl Fn()) -> (usize, usize) {
    let (ended, enters) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let enter = || marline::join(|| enters.fetch_add(1, SeqCst), || sleep(std::time::Duration::from_nanos(1)));
    marline::Scheduler::builder().simulate(1).build().unwrap().enter(|| {
        scope(|scope| {
            (0..100).for_each(|_| _ = scope.spawn(|| (while_running(enter, &wait), ended.fetch_add(1, SeqCst))));
            sleep(std::time::Duration::from_secs(60));
            release();
            sleep(std::time::Duration::from_secs(60));
            let counts = (ended.load(SeqCst), enters.load(SeqCst));
            scope.cancel();
            counts
        })
    })
}

#[test]
fn an_enter_that_needs_no_lock_leaves_its_task_what_it_has_been_handed() {
    let permits = marline::sync::Semaphore::new(0);
    assert_eq!(release_waiters(|| drop(permits.acquire()), || permits.add_permits(1)), (100, 200));
    let (mutex, changed) = (marline::sync::Mutex::new(()), marline::sync::Condvar::new());
    assert_eq!(release_waiters(|| changed.wait(&mut mutex.lock()), || changed.notify_one()), (1, 101));
}

#[test]
fn a_message_goes_on_to_the_holder_of_a_lock_that_enter_waits_for() {
    with_pool(2, |scheduler| {
        let (lock, (send, receive)) = (marline::sync::Mutex::new(()), channel::unbounded());
        scope(|scope| {
            let first = || while_running(|| drop(lock.lock()), || receive.recv().unwrap());
            let first = at(Place::Worker(0)).spawn_scoped(scope, first);
            until_parked(scheduler, 1);
            let holder = at(Place::Worker(1)).spawn_scoped(scope, || (lock.lock(), receive.recv().unwrap()).1);
            until_parked(scheduler, 2);
            send.send(1).unwrap();
            assert_eq!(holder.join().unwrap(), 1);
            send.send(2).unwrap();
            assert_eq!(first.join().unwrap(), 2);
        });
    });
}
