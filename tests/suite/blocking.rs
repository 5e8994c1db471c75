//! `blocking` and its pool.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use marline::sync::Event;
use marline::{Scheduler, blocking, scheduler, scope, spawn, task};

use crate::common::{each_pool, panic_message, watchdog, with_pool, with_scheduler};

fn capped(threads: usize) -> Scheduler {
    Scheduler::builder().workers(2).max_blocking_threads(threads).build().unwrap()
}

#[test]
fn borrows_and_gives_a_value_or_a_panic() {
    each_pool(|pool| {
        let (mut list, here) = (vec![1], thread::current().id());
        let there = blocking(|| {
            list.push(2);
            thread::current().id()
        });
        assert_ne!(there, here);
        assert_eq!(list, [1, 2]);
        assert_eq!(panic_message(|| blocking(|| panic!("disk on fire"))), "disk on fire");
        assert_eq!(blocking(|| (scheduler::current().workers(), task::current())), (pool.workers(), None));
        assert_eq!(blocking(|| spawn(|| 5).join().unwrap() + marline::join(|| 1, || 2).1), 7);
    });
}

#[test]
fn leaves_the_worker_free() {
    with_pool(1, |_| {
        let (sender, receiver) = mpsc::channel();
        let inside = Arc::new(Event::manual());
        let entered = Arc::clone(&inside);
        let blocked = spawn(move || {
            blocking(move || {
                entered.signal();
                receiver.recv().unwrap()
            })
        });
        inside.wait();
        spawn(move || sender.send(9).unwrap());
        assert_eq!(blocked.join().unwrap(), 9);
    });
}

#[test]
fn grows_to_its_cap_and_no_further() {
    watchdog(|| {
        let (together, threads) = (Barrier::new(3), std::sync::Mutex::new(HashSet::new()));
        let call = || {
            threads.lock().unwrap().insert(thread::current().id());
            together.wait();
        };
        capped(3).enter(|| scope(|s| (0..30).for_each(|_| drop(s.spawn(|| blocking(call))))));
        assert_eq!(threads.into_inner().unwrap().len(), 3);
    });
}

/// Counts, in `ended`, the end of each thread that calls it.
fn count_thread_end(ended: &'static AtomicUsize) {
    struct Counted(&'static AtomicUsize);
    impl Drop for Counted {
        fn drop(&mut self) {
            self.0.fetch_add(1, SeqCst);
        }
    }
    thread_local!(static COUNTED: std::cell::OnceCell<Counted> = const { std::cell::OnceCell::new() });
    COUNTED.with(|cell| _ = cell.get_or_init(|| Counted(ended)));
}

#[test]
fn shrinks_when_idle_and_grows_again() {
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    with_pool(1, |_| {
        blocking(|| count_thread_end(&ENDED));
        crate::support::until(|| ENDED.load(SeqCst) > 0);
        blocking(|| count_thread_end(&ENDED));
    });
    assert_eq!(ENDED.load(SeqCst), 2, "the drop joins the second thread");
}

#[test]
fn nests_under_a_cap_of_one() {
    watchdog(|| {
        capped(1).enter(|| {
            assert_eq!(blocking(|| blocking(|| 1)), 1);
            assert_eq!(blocking(|| spawn(|| blocking(|| spawn(|| blocking(|| 2)).join())).join()).unwrap().unwrap(), 2);
        });
    });
}

#[test]
fn a_call_that_is_queued_behind_a_full_pool_is_cancelled_without_waiting_for_a_thread() {
    watchdog(|| {
        capped(1).enter(|| {
            let (inside, leave, ran) = (Event::manual(), Event::manual(), AtomicBool::new(false));
            scope(|s| {
                s.spawn(|| {
                    blocking(|| {
                        inside.signal();
                        leave.wait();
                    })
                });
                inside.wait();
                assert!(task::timeout(Duration::from_millis(5), || blocking(|| ran.store(true, SeqCst))).is_err());
                leave.signal();
            });
            assert!(!blocking(|| ran.load(SeqCst)));
        });
    });
}

#[test]
fn a_cancelled_caller_unwinds_only_after_the_closure_has_ended() {
    each_pool(|_| {
        let (inside, ended) = (Event::manual(), AtomicBool::new(false));
        scope(|s| {
            let caller = s.spawn(|| {
                blocking(|| {
                    inside.signal();
                    while !task::is_cancelled() {
                        thread::yield_now();
                    }
                    // The sleep stands for slow work, which must be waited for.
                    thread::sleep(Duration::from_millis(5));
                    ended.store(true, SeqCst);
                });
            });
            inside.wait();
            caller.cancel();
            assert!(caller.join().unwrap_err().is_cancelled());
            assert!(ended.load(SeqCst));
        });
    });
}

#[test]
fn the_drop_waits_for_a_blocked_task_and_a_closure_may_drop_the_scheduler() {
    with_scheduler(1, |scheduler| {
        // The sleep stands for slow work, which must be waited for.
        let task = scheduler.spawn(|| blocking(|| thread::sleep(Duration::from_millis(20))));
        drop(scheduler);
        assert!(task.is_finished());
    });
    with_scheduler(1, |scheduler| scheduler.handle().spawn(|| blocking(|| drop(scheduler))).join().unwrap());
}

#[test]
fn a_cap_of_zero_is_an_error() {
    let error = Scheduler::builder().max_blocking_threads(0).build().unwrap_err();
    assert!(error.to_string().contains("max_blocking_threads"), "{error}");
}

#[test]
fn a_task_locals_destructor_is_still_inside_the_call_that_made_it() {
    static FLUSHED_IN_PLACE: AtomicBool = AtomicBool::new(false);
    struct Log;
    impl Drop for Log {
        fn drop(&mut self) {
            let own = thread::current().id();
            FLUSHED_IN_PLACE.store(blocking(|| thread::current().id() == own), SeqCst);
        }
    }
    marline::task_local!(static LOG: Log = Log);
    watchdog(|| capped(1).run(|| blocking(|| LOG.with(|_| ()))));
    assert!(FLUSHED_IN_PLACE.load(SeqCst));
}
