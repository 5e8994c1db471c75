//! Constructs nested, and handles and schedulers dropped, in ways that nobody planned for.

use std::future::Future;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;
use std::{mem, thread};

use marline::sync::Event;
use marline::task::{self, Builder, Place, isolate, shield, timeout};
use marline::{Scheduler, effect, join, scope, spawn};

use crate::common::{each_pool, each_scheduler, panic_message, watchdog, with_pool, with_scheduler};
use crate::support::{BRIEF, Counter, Flag, OnDrop, forever, hold_thread_until, this_thread, throw};

#[test]
fn a_scope_that_a_generator_opens_under_isolate_ends_outside_it_or_under_another() {
    each_pool(|scheduler| {
        // The children are not those of the second call, so they need another thread.
        for ends_isolated in [false, scheduler.workers() > 0] {
            let (go, ran) = (Event::manual(), Counter::new());
            effect::scope(|effects| {
                let mut steps = effects.generate(|out| {
                    scope(|s| {
                        s.spawn(|| (go.wait(), ran.bump()));
                        out.emit(());
                        s.spawn(|| ran.bump());
                    });
                });
                assert_eq!(isolate(|| steps.next()), Some(()));
                go.signal();
                assert_eq!(if ends_isolated { isolate(|| steps.next()) } else { steps.next() }, None);
            });
            assert_eq!(ran.get(), 2);
        }
    });
}

#[test]
fn forgetting_a_generator_that_was_isolated_still_ends_its_children() {
    each_pool(|_| {
        let dropped = Counter::new();
        effect::scope(|effects| {
            let mut steps = effects.generate(|out| {
                scope(|s| {
                    for guard in [(); 3].map(|()| dropped.bump_on_drop()) {
                        s.spawn(move || (forever(), drop(guard)));
                    }
                    out.emit(());
                });
            });
            isolate(|| steps.next());
            mem::forget(steps);
        });
        assert_eq!(dropped.get(), 3);
    });
}

#[test]
fn a_cancelled_tasks_destructor_may_isolate_fork_and_time_out() {
    each_pool(|_| {
        let mut seen = None;
        let outcome = timeout(Duration::ZERO, || {
            let _clean_up = OnDrop::new(|| {
                let child = || scope(|s| s.spawn(|| 1).join().ok());
                seen = Some(isolate(|| join(child, || timeout(BRIEF, forever).is_err())));
            });
            forever();
        });
        assert_eq!((outcome.is_err(), seen), (true, Some((Some(1), true))));
    });
}

#[test]
fn a_cancellation_that_is_caught_under_isolate_spares_a_shield_and_comes_again() {
    each_pool(|_| {
        let mut seen = None;
        let outcome = timeout(Duration::ZERO, || {
            isolate(|| {
                let was_caught = catch_unwind(|| join(forever, forever)).is_err();
                seen = Some((was_caught, shield(|| join(|| 1, || spawn(|| 2).join().unwrap()))));
                scope(|s| _ = s.spawn(forever));
            });
        });
        assert_eq!((outcome.is_err(), seen), (true, Some((true, (1, 2)))));
    });
}

#[test]
fn a_scoped_handle_is_joined_by_a_plain_thread_or_another_schedulers_isolated_task() {
    for workers in [1, 2] {
        with_pool(workers, |_| {
            let other = Scheduler::builder().workers(0).build().unwrap();
            scope(|s| {
                let [first, second] = [1, 2].map(|value| s.spawn(move || (value, marline::scheduler::current())));
                let joined = thread::scope(|threads| {
                    let plain = threads.spawn(|| isolate(|| first.join()));
                    let entered = threads.spawn(|| other.enter(|| isolate(|| second.join())));
                    [plain, entered].map(|thread| thread.join().unwrap().unwrap())
                });
                assert_eq!(joined.map(|(value, ran_in)| (value, ran_in.workers())), [(1, workers), (2, workers)]);
            });
        });
    }
}

#[test]
fn a_forgotten_handles_panic_leaves_an_isolated_scope_and_the_thread_runs_others_again() {
    each_pool(|_| {
        let text = panic_message(|| isolate(|| scope(|s| mem::forget(s.spawn(|| throw(()))))));
        assert!(text.contains("its handle was forgotten"), "{text}");
        assert_eq!(task::spawn_local(this_thread).join().unwrap(), this_thread());
    });
}

#[test]
fn a_child_that_was_joined_out_of_turn_does_not_run_again_in_a_later_scope() {
    each_pool(|_| {
        let ran = Counter::new();
        for _ in 0..100 {
            scope(|s| {
                let [_, middle, _] = [(); 3].map(|()| s.spawn(|| ran.bump()));
                isolate(|| middle.join()).unwrap();
            });
        }
        assert_eq!(ran.get(), 300);
    });
}

#[test]
fn a_handle_that_is_polled_under_isolate_and_dropped_runs_its_task_once() {
    each_pool(|scheduler| {
        let ran = Arc::new(Counter::new());
        let mut handle = spawn({
            let ran = Arc::clone(&ran);
            move || ran.bump()
        });
        isolate(|| (0..3).any(|_| Pin::new(&mut handle).poll(&mut Context::from_waker(Waker::noop())).is_ready()));
        drop(handle);
        scheduler.wait_for_all();
        assert_eq!((ran.get(), Arc::strong_count(&ran)), (1, 1));
    });
}

#[test]
fn a_scheduler_may_be_dropped_by_either_side_of_an_isolated_join_or_by_a_child() {
    let ways: [fn(Scheduler); 3] = [
        |scheduler| _ = join(|| drop(scheduler), || ()),
        |scheduler| _ = join(|| (), || drop(scheduler)),
        |scheduler| scope(|s| _ = s.spawn(|| drop(scheduler))),
    ];
    for drop_it in ways {
        each_scheduler(|scheduler| {
            let handle = scheduler.handle();
            handle.enter(|| isolate(|| drop_it(scheduler)));
            hold_thread_until(|| handle.spawn(|| ()).join().is_err());
        });
    }
}

#[test]
fn an_isolated_main_task_that_drops_its_scheduler_can_still_join_and_time_out() {
    each_scheduler(|scheduler| {
        scheduler.handle().enter(|| {
            isolate(|| {
                assert_eq!(join(|| 1, || 2), (1, 2));
                drop(scheduler);
                assert_eq!(join(|| 3, || 4), (3, 4));
                assert!(timeout(BRIEF, forever).is_err());
                assert!(catch_unwind(|| scope(|s| _ = s.spawn(|| ()))).is_err());
            });
        });
    });
}

#[test]
fn a_discarded_closure_may_own_the_scheduler() {
    with_scheduler(1, |scheduler| {
        let (handle, is_over) = (scheduler.handle(), Arc::new(Flag::default()));
        let holder = Builder::new().place(Place::Worker(0)).spawn_on(&handle, {
            let is_over = Arc::clone(&is_over);
            move || hold_thread_until(|| is_over.is_set())
        });
        handle.enter(|| {
            scope(|s| {
                s.cancel();
                s.spawn(move || drop(scheduler));
            });
        });
        is_over.set();
        holder.join().unwrap();
        hold_thread_until(|| handle.spawn(|| ()).join().is_err());
    });
}

#[test]
fn cancel_on_drop_ends_an_isolated_task_its_children_and_what_they_spawned() {
    watchdog(|| {
        for workers in [2, 3] {
            let scheduler = Scheduler::builder().workers(workers).cancel_on_drop(true).build().unwrap();
            let (started, dropped) = (Arc::new(Counter::new()), Arc::new(Counter::new()));
            let wait = {
                let (started, dropped) = (Arc::clone(&started), Arc::clone(&dropped));
                move || {
                    // The sleep is a wait under test.
                    let _clean_up = OnDrop::new(|| _ = (marline::sleep(Duration::from_micros(1)), dropped.bump()));
                    started.bump();
                    forever();
                }
            };
            let outer = scheduler.spawn(move || isolate(|| join(&wait, || (spawn(wait.clone()), wait()))));
            hold_thread_until(|| started.get() == 3);
            drop(scheduler);
            assert_eq!((outer.join().unwrap_err().is_cancelled(), dropped.get()), (true, 3));
        }
    });
}

#[test]
fn a_task_that_exits_or_panics_in_place_leaves_its_isolated_joiner_alone() {
    each_pool(|_| {
        let errors = catch_unwind(AssertUnwindSafe(|| {
            let ends: [fn(); 2] = [|| shield(|| task::exit()), || throw(())];
            isolate(|| scope(|s| ends.map(|end| s.spawn(end).join().unwrap_err())))
        }));
        assert_eq!(errors.unwrap().map(|error| error.is_panic()), [false, true]);
        assert!(!task::is_cancelled());
    });
}
