//! How a loop is shared: its bound, its blocks, and what does not depend on them.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::time::Duration;

use marline::parallel::{for_each, map_reduce};
use marline::prelude::*;
use marline::sync::Event;
use marline::{Scheduler, spawn, task};

use crate::common::{each_pool, panic_message, watchdog, with_pool};
use crate::support::{Counter, spin_for, until};

const LEN: usize = 20_000;

/// Runs a loop whose items wait until `expected` are in flight, and gives the most that ever were.
fn most_in_flight(expected: usize, run: impl FnOnce(&(dyn Fn(usize) + Sync))) -> usize {
    let (now, most, is_full) = (AtomicUsize::new(0), AtomicUsize::new(0), Event::manual());
    run(&|_| {
        let count = now.fetch_add(1, SeqCst) + 1;
        most.fetch_max(count, SeqCst);
        if count == expected {
            is_full.signal();
        }
        is_full.wait();
        task::yield_now();
        now.fetch_sub(1, SeqCst);
    });
    most.into_inner()
}

#[test]
fn exactly_the_limit_are_in_flight() {
    let check = |workers: usize| {
        for len in [200, 3000] {
            let default = len.min(4 * workers.max(1));
            assert_eq!(most_in_flight(default, |item| for_each(0..len, item)), default);
            assert_eq!(most_in_flight(default, |item| (0..len).par_bridge().for_each(item)), default);
            for limit in [1, 3, 150] {
                assert_eq!(most_in_flight(limit, |item| (0..len).into_par_iter().limit(limit).for_each(item)), limit);
                assert_eq!(most_in_flight(limit, |item| (0..len).par_bridge().limit(limit).for_each(item)), limit);
            }
        }
    };
    each_pool(|scheduler| check(scheduler.workers()));
    watchdog(|| check(marline::scheduler::current().workers()));
}

#[test]
fn a_limit_of_zero_is_named() {
    assert!(panic_message(|| drop((0..1).into_par_iter().limit(0))).contains("limit of a loop is 0"));
}

#[test]
fn a_cancellation_is_noticed_within_a_thousandth_of_a_loop_of_slow_items() {
    with_pool(1, |_| {
        for (len, place) in [(1000, 300), (LEN, 900)] {
            let ran = Counter::new();
            let item = |n| {
                spin_for(Duration::from_micros(31));
                ran.bump();
                (n == place).then(|| task::current().unwrap().cancel());
            };
            assert!(marline::scope(|s| s.spawn(|| for_each(0..len, item)).join()).unwrap_err().is_cancelled());
            assert!(ran.get() <= place + len / 1000);
        }
    });
}

#[test]
fn a_sum_of_floats_is_the_same_wherever_the_loop_is_divided() {
    for len in [7, 100, 1000, 5003, 70_001, 300_001] {
        let (mut sums, mut period) = (HashSet::new(), 0);
        each_pool(|_| {
            period += len / 23 + 1;
            let term = |n: usize| {
                (n % period == period - 1).then(task::yield_now);
                1.0 / (n as f32 + 0.3)
            };
            let terms = || (0..len).into_par_iter().map(term);
            let sums_of_each_kind = [
                map_reduce(0..len, term, |a, b| a + b).unwrap(),
                terms().sum(),
                terms().limit(3).sum(),
                terms().filter(|term| term.to_bits() % 3 > 0).sum(),
                terms().flat_map_iter(|term| [term, 0.7 * term]).sum(),
                (0..5).into_par_iter().flat_map(|_| (0..len / 5).into_par_iter().map(term)).sum(),
            ];
            sums.insert(sums_of_each_kind.map(f32::to_bits));
        });
        assert_eq!(sums.len(), 1);
    }
}

#[test]
fn a_simulation_runs_cheap_items_in_the_same_order_every_time() {
    let order = || {
        let order = std::sync::Mutex::new(Vec::new());
        let item = |n: usize| {
            if n % 1000 > 995 {
                task::yield_now();
                order.lock().unwrap().push(n);
            }
        };
        watchdog(|| Scheduler::builder().simulate(3).build().unwrap().enter(|| for_each(0..LEN, item)));
        order.into_inner().unwrap()
    };
    assert_eq!(order(), order());
}

#[test]
fn the_partial_results_of_a_reduction_do_not_pile_up() {
    struct Partial<'a>(&'a AtomicUsize);
    impl Drop for Partial<'_> {
        fn drop(&mut self) {
            self.0.fetch_sub(1, SeqCst);
        }
    }
    with_pool(2, |_| {
        let (alive, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let make = |_| {
            task::yield_now();
            most.fetch_max(alive.fetch_add(1, SeqCst), SeqCst);
            Partial(&alive)
        };
        (0..1500).into_par_iter().limit(3).map(make).reduce_with(|left, _| left);
        assert!(most.into_inner() < 100);
    });
}

#[test]
fn a_plain_thread_needs_no_worker_to_finish_a_loop() {
    let exit = crate::common::in_child(|| {
        Scheduler::builder().workers(1).build_default().unwrap();
        let (release, held) = mpsc::channel::<()>();
        let has_begun = std::sync::Arc::new(Counter::new());
        let begin = has_begun.clone();
        let holder = spawn(move || (begin.bump(), held.recv()));
        until(|| has_begun.get() == 1);
        assert_eq!((0..LEN).into_par_iter().count(), LEN);
        drop((release, holder));
    });
    exit.assert_finished();
}

#[test]
fn a_loop_that_its_bound_holds_back_is_reported() {
    let exits =
        crate::support::in_children(&[(100, false), (100, true), (LEN, false), (0, true)], |(len, is_in_task)| {
            let (report, later_has_run) =
                (std::sync::Arc::new(std::sync::OnceLock::new()), std::sync::Arc::new(Event::manual()));
            let (text, release) = (report.clone(), later_has_run.clone());
            let on_stall = move |dump: &marline::diagnostics::Dump| (text.set(dump.to_string()), release.signal()).1;
            Scheduler::builder().workers(1).on_stall(Duration::from_millis(50), on_stall).build_default().unwrap();
            // Of the long loop, one item waits for the next of its own block.
            let item = move |n| _ = (n < if len == LEN { 1 } else { 99 }).then(|| later_has_run.wait());
            let run = move || if len == 0 { (0..100).par_bridge().for_each(item) } else { for_each(0..len, item) };
            if is_in_task {
                spawn(run).join().unwrap()
            } else {
                run()
            }
            let report = report.get().unwrap();
            assert!(
                report.contains("whose limit is 4, may be holding items back") && report.contains(file!()),
                "{report}"
            );
        });
    exits.iter().for_each(crate::common::Exit::assert_finished);
}

#[test]
fn a_block_is_no_longer_than_max_len() {
    each_pool(|_| {
        let second_has_run = Event::manual();
        let item = |n| if n == 0 { second_has_run.wait() } else { second_has_run.signal() };
        (0..LEN).into_par_iter().with_max_len(1).limit(2).for_each(|n| _ = (n < 2).then(|| item(n)));
    });
}
