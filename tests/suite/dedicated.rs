//! A task at `Place::Dedicated` has a thread to itself, and in all else is a task.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use marline::diagnostics::{Observer, TaskEvent};
use marline::sync::Event;
use marline::task::{self, Builder, Place, Priority, spawn_local};
use marline::{Scheduler, parallel, scope, spawn};

use crate::common::{each_pool, each_scheduler, message, panic_message, watchdog, with_pool, with_scheduler};
use crate::support::*;

#[test]
fn with_no_workers_the_children_of_its_isolate_do_not_need_the_entered_thread() {
    crate::common::with_pool(0, |_| {
        let (lock, is_locked) = (std::sync::Mutex::new(()), Flag::default());
        let isolated = || {
            let _guard = lock.lock().unwrap();
            is_locked.set();
            let barrier = marline::sync::Barrier::new(3);
            marline::parallel::for_each(0..3, |_| _ = barrier.wait());
        };
        marline::scope(|s| {
            at(Place::Dedicated).spawn_scoped(s, || marline::task::isolate(isolated));
            hold_thread_until(|| is_locked.is_set());
            drop(lock.lock());
        });
    });
}

fn dedicated() -> Builder {
    at(Place::Dedicated)
}

fn in_dedicated<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    scope(|s| dedicated().spawn_scoped(s, f).join().unwrap())
}

#[test]
fn each_has_a_new_thread_that_it_may_block() {
    each_pool(|_| {
        let (barrier, mut threads) = (Barrier::new(4), [None; 4]);
        scope(|s| {
            for thread in &mut threads {
                dedicated().spawn_scoped(s, || *thread = Some((barrier.wait(), this_thread()).1));
            }
        });
        let later = [in_dedicated(this_thread), in_task(this_thread).unwrap()];
        assert_eq!(threads.into_iter().flatten().chain(later).collect::<HashSet<_>>().len(), 6);
    });
}

#[test]
fn it_needs_neither_a_free_worker_nor_an_entered_thread() {
    // The sleep is a wait under test.
    with_scheduler(0, |scheduler| result_of(dedicated().spawn_on(&scheduler, || marline::sleep(BRIEF / 10))));
    with_scheduler(1, |scheduler| {
        let _busy = occupy(&scheduler, Builder::new());
        result_of(dedicated().spawn_on(&scheduler, || marline::blocking(marline::yield_now)));
    });
}

#[test]
fn it_has_its_name_variables_and_stack_size() {
    marline::task_var!(static LEVEL: u32);
    with_pool(1, |_| {
        let identity = || (thread_name(), task::current().unwrap().name().map(str::to_owned), LEVEL.get());
        let named = |name| LEVEL.bind(3, || dedicated().name(name).spawn(identity)).join().unwrap();
        assert_eq!(named("mixer"), ("mixer".into(), Some("mixer".into()), Some(3)));
        assert_eq!(named("a\0b"), ("a b".into(), Some("a\0b".into()), Some(3)));
        assert_eq!(in_dedicated(|| below(900 * KIB, thread_name)), "marline-dedicated");
        dedicated().stack_size(8 * MIB).spawn(|| below(7 * MIB, marline::yield_now)).join().unwrap();
        dedicated().stack_size(0).spawn(|| below(32 * KIB, marline::yield_now)).join().unwrap();
    });
}

#[test]
fn its_children_go_to_the_workers_except_those_placed_here() {
    each_pool(|_| {
        let main = this_thread();
        in_dedicated(|| {
            let own = this_thread();
            assert_ne!(spawn(this_thread).join().unwrap(), own);
            assert_ne!(in_task(this_thread).unwrap(), own);
            assert_ne!(in_dedicated(this_thread), own);
            assert_eq!(at(Place::Main).spawn(this_thread).join().unwrap(), main);
            assert_eq!(scope(|s| at(Place::Here).spawn_scoped(s, this_thread).join().unwrap()), own);
            assert_eq!(spawn_local(|| spawn_local(this_thread).join().unwrap()).join().unwrap(), own);
            let large = at(Place::Here).stack_size(4 * MIB).priority(Priority::High);
            assert_eq!(large.spawn(|| below(3 * MIB, this_thread)).join().unwrap(), own);
        });
    });
}

#[test]
fn joins_loops_and_isolation_work_in_it() {
    each_pool(|_| {
        in_dedicated(|| {
            let compute = || {
                assert_eq!(marline::join(|| 1, || in_task(|| 2).unwrap()), (1, 2));
                assert_eq!(parallel::map(0..100, |n| n).into_iter().sum::<usize>(), 4950);
                assert_eq!(spawn_local(|| 3).join().unwrap(), 3);
            };
            compute();
            task::isolate(compute);
        });
    });
}

#[test]
fn a_local_child_keeps_the_thread_after_its_parent_has_ended() {
    each_scheduler(|scheduler| {
        let go = Arc::new(Event::manual());
        let told = Arc::clone(&go);
        let parent = move || (this_thread(), spawn_local(move || (told.wait(), this_thread()).1));
        let (thread, child) = dedicated().spawn_on(&scheduler, parent).join().unwrap();
        go.signal();
        assert_eq!(child.join().unwrap(), thread);
    });
}

#[test]
fn every_kind_of_cancellation_reaches_it_and_its_children() {
    each_pool(|scheduler| {
        let (started, unwound) = (Counter::new(), Counter::new());
        let wait = || {
            let _unwound = unwound.bump_on_drop();
            started.bump();
            forever();
        };
        let parent = || scope(|s| [Place::Any, Place::Here].map(|it| at(it).spawn_scoped(s, wait).is_finished()));
        let cancel_with = |cancel: &dyn Fn(&task::Scope<'_, '_>, task::Task)| {
            let expected = started.get() + 2;
            scope(|s| {
                let task = dedicated().spawn_scoped(s, parent);
                until(|| started.get() == expected);
                cancel(s, task.task());
                assert!(task.join().unwrap_err().is_cancelled());
                assert_eq!(unwound.get(), expected);
            });
        };
        cancel_with(&|_, task| task.cancel());
        cancel_with(&|scope, _| scope.cancel());
        let detached = dedicated().spawn(forever);
        scheduler.cancel_all();
        assert!(detached.join().unwrap_err().is_cancelled());
        assert!(task::timeout(BRIEF / 2, || in_dedicated(parent)).is_err());
        assert!(in_dedicated(|| task::timeout(BRIEF / 2, parent)).is_err());
        assert_eq!(unwound.get(), started.get());
        assert!(dedicated().spawn(|| -> () { task::exit() }).join().unwrap_err().is_cancelled());
    });
}

#[test]
fn one_that_computes_sees_a_cancellation_at_its_next_checkpoint() {
    with_pool(2, |scheduler| {
        let started = Arc::new(Flag::default());
        let start = Arc::clone(&started);
        let task = dedicated().spawn(move || (start.set(), hold_thread_until(task::is_cancelled)));
        until(|| started.is_set());
        scheduler.cancel_all();
        task.join().unwrap();
        let poll = || hold_thread_until(task::is_cancelled);
        assert!(task::timeout(BRIEF, || scope(|s| _ = dedicated().spawn_scoped(s, poll))).is_err());
    });
}

#[test]
fn in_a_cancelled_scope_it_never_runs() {
    each_pool(|_| {
        scope(|s| {
            s.cancel();
            assert!(dedicated().spawn_scoped(s, || panic!("it ran")).join().unwrap_err().is_cancelled());
        });
    });
}

#[test]
fn its_panic_goes_to_its_handle_or_else_to_its_scope() {
    each_pool(|_| {
        assert_eq!(message(dedicated().spawn(|| throw("joined")).join().unwrap_err().into_panic()), "joined");
        let unjoined = || {
            scope(|s| {
                dedicated().spawn_scoped(s, forever);
                dedicated().spawn_scoped(s, || throw("unjoined"));
            });
        };
        assert_eq!(panic_message(unjoined), "unjoined");
    });
}

#[test]
fn a_dump_shows_it_and_the_metrics_count_it() {
    each_scheduler(|scheduler| {
        let task = dedicated().name("mixer").spawn_on(&scheduler, || Event::manual().wait());
        let _cancel = OnDrop::new(|| task.cancel());
        until(|| scheduler.dump().to_string().contains("waiting for an Event"));
        assert!(scheduler.dump().to_string().contains("\"mixer\""));
        assert_eq!((scheduler.metrics().live, scheduler.metrics().spawned), (1, 1));
        scheduler.cancel_all();
        assert_eq!((scheduler.metrics().live, scheduler.metrics().spawned), (0, 1));
    });
}

#[test]
fn an_observer_hears_of_its_whole_life() {
    #[derive(Default)]
    struct Log(Mutex<Vec<(&'static str, Option<usize>)>>);

    macro_rules! log {
        ($($moment:ident)*) => {$(
            fn $moment(&self, event: &TaskEvent<'_>) {
                self.0.lock().unwrap().push((stringify!($moment), event.worker()));
            }
        )*};
    }

    impl Observer for Log {
        log!(on_spawn on_start on_park on_resume on_finish);
    }

    let log = Arc::new(Log::default());
    let scheduler = Scheduler::builder().workers(1).observer(log.clone()).build().unwrap();
    let task = dedicated().spawn_on(&scheduler, forever);
    until(|| log.0.lock().unwrap().len() == 3);
    task.cancel();
    watchdog(|| drop(scheduler));
    let expected = ["on_spawn", "on_start", "on_park", "on_resume", "on_finish"];
    assert_eq!(*log.0.lock().unwrap(), expected.map(|moment| (moment, None)));
}

#[test]
fn a_drop_waits_for_it_for_what_it_spawns_and_for_its_thread() {
    thread_local!(static KEPT: Cell<Option<Box<dyn Send>>> = const { Cell::new(None) });
    each_scheduler(|scheduler| {
        let (ended, handle) = (Arc::new(Counter::new()), scheduler.handle());
        let [local, child] = [(); 2].map(|()| Arc::clone(&ended));
        dedicated().spawn_on(&scheduler, move || {
            KEPT.set(Some(Box::new(OnDrop::new(move || _ = local.bump()))));
            // The sleep stands for slow work, which must be waited for.
            thread::sleep(BRIEF / 2);
            dedicated().spawn(|| spawn(move || child.bump()));
        });
        drop(scheduler);
        assert_eq!(ended.get(), 2);
        assert!(dedicated().spawn_on(&handle, || ()).join().unwrap_err().is_cancelled());
    });
}

#[test]
#[cfg_attr(windows, ignore = "no thread can end while a thread-local's destructor runs")]
fn its_thread_locals_may_wait_for_those_of_a_pooled_thread() {
    thread_local!(static KEPT: Cell<Option<Box<dyn Send>>> = const { Cell::new(None) });
    let scheduler = Scheduler::builder().workers(1).build().unwrap();
    let ((signal, signals), (report, reports)) = (std::sync::mpsc::channel(), std::sync::mpsc::channel());
    // A pooled thread ends, and drops its thread-locals, once it has been idle for a second.
    let first = Box::new(OnDrop::new(move || _ = signal.send(())));
    scheduler.run(|| marline::blocking(|| KEPT.set(Some(first))));
    let second = Box::new(OnDrop::new(move || report.send(signals.recv_timeout(AMPLE)).unwrap()));
    dedicated().spawn_on(&scheduler, || KEPT.set(Some(second)));
    assert_eq!(reports.recv().unwrap(), Ok(()));
}

#[test]
fn it_may_drop_its_own_scheduler_but_not_wait_for_all() {
    each_scheduler(|scheduler| {
        let handle = scheduler.handle();
        let task = dedicated().spawn_on(&handle, move || {
            assert!(panic_message(|| scheduler.wait_for_all()).contains("would wait for itself"));
        });
        task.join().unwrap();
        until(|| dedicated().spawn_on(&handle, || ()).join().is_err());
    });
}

#[test]
fn under_a_simulation_it_is_an_ordinary_task() {
    let scheduler = Scheduler::builder().simulate(1).build().unwrap();
    // The sleep is a wait under test.
    let task = || (marline::sleep(AMPLE * 100), this_thread()).1;
    watchdog(move || scheduler.enter(|| assert_eq!(in_dedicated(task), this_thread())));
}

#[test]
#[ignore = "it starts 4,096 threads"]
fn past_the_limit_it_fails_with_a_message() {
    let scheduler = Scheduler::builder().workers(1).stack_size(64 * KIB).cancel_on_drop(true).build().unwrap();
    watchdog(move || {
        scheduler.enter(|| {
            let tasks: Vec<_> = (0..4096).map(|_| dedicated().spawn(forever)).collect();
            assert!(!tasks.iter().any(marline::JoinHandle::is_finished));
            let refusal = message(dedicated().spawn(|| ()).join().unwrap_err().into_panic());
            assert!(refusal.contains("dedicated task") && refusal.contains("4096"), "{refusal}");
            assert_eq!(panic_message(|| scope(|s| _ = dedicated().spawn_scoped(s, || ()))), refusal);
            tasks[0].cancel();
            until(|| dedicated().spawn(|| ()).join().is_ok());
        });
    });
}

#[test]
fn with_no_workers_and_nobody_entered_its_children_still_run() {
    let waits: [fn() -> u8; 3] = [
        || marline::spawn(|| 7).join().unwrap(),
        || marline::scope(|scope| scope.spawn(|| 7).join().unwrap()),
        || marline::join(|| 0, || 7).1,
    ];
    watchdog(|| {
        let scheduler = marline::Scheduler::builder().workers(0).build().unwrap();
        for wait in waits {
            assert_eq!(at(Place::Dedicated).spawn_on(&scheduler, wait).join().unwrap(), 7);
        }
    });
}

#[test]
fn with_no_workers_a_join_from_outside_runs_what_a_started_task_needs() {
    for builder in [at(Place::Dedicated), Builder::new().priority(Priority::Low)] {
        watchdog(|| {
            let scheduler = marline::Scheduler::builder().workers(0).background_workers(1).build().unwrap();
            let ((started, has_started), (send, receive)) = (std::sync::mpsc::channel(), marline::channel::bounded(1));
            let task = builder.spawn_on(&scheduler, move || (started.send(()), receive.recv()).1);
            has_started.recv().unwrap();
            scheduler.spawn(move || send.send(7));
            assert_eq!(task.join().unwrap(), Ok(7));
        });
    }
}

/// That thread may leave without ever waiting, and so without running them.
#[test]
fn with_no_workers_its_children_do_not_rely_on_the_entered_thread() {
    with_pool(0, |_| {
        let task = dedicated().spawn(|| scope(|s| _ = s.spawn(|| ())));
        hold_thread_until(|| task.is_finished());
        task.join().unwrap();
    });
}
