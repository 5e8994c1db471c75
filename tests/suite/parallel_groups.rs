//! What a loop promises each item, once it has begun to run cheap ones in groups or to hold items back.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use marline::parallel::{for_each, map, map_reduce};
use marline::sync::{Event, Mutex, Semaphore, WaitGroup};
use marline::{Scheduler, spawn, task};

use crate::common::{each_pool, watchdog, with_pool};
use crate::support::{Counter, Flag, hold_thread_until, spin_for};

const LEN: usize = 20_000;
/// Far enough in for the items to have proved cheap, and at each kind of place in a group.
const PLACES: [usize; 4] = [4096, 9001, 9002, 15_359];

#[test]
fn an_item_among_cheap_ones_may_wait_for_the_next() {
    each_pool(|_| {
        for place in PLACES {
            let next_has_run = Event::manual();
            let item = |n| {
                if n == place {
                    next_has_run.wait();
                } else if n == place + 1 {
                    next_has_run.signal();
                }
                n
            };
            assert!(map(0..LEN, item).into_iter().eq(0..LEN));
        }
    });
}

#[test]
fn an_item_among_cheap_ones_may_yield_until_the_next_has_run() {
    each_pool(|_| {
        for place in PLACES {
            let next_has_run = Flag::default();
            let item = |n| {
                while n == place && !next_has_run.is_set() {
                    task::yield_now();
                }
                (n == place + 1).then(|| next_has_run.set());
            };
            for_each(0..LEN, item);
            assert!(next_has_run.is_set());
        }
    });
}

#[test]
fn an_item_among_cheap_ones_may_wait_for_the_next_under_isolate() {
    with_pool(2, |_| {
        for place in PLACES {
            let next_has_run = Event::manual();
            let item = |n| match n {
                _ if n == place => task::isolate(|| next_has_run.wait()),
                _ if n == place + 1 => next_has_run.signal(),
                _ => {}
            };
            for_each(0..LEN, item);
            assert!(next_has_run.is_signalled());
        }
    });
}

#[test]
fn an_item_that_blocks_its_thread_holds_up_no_more_than_its_group() {
    with_pool(2, |_| {
        for place in PLACES {
            let later_has_run = Flag::default();
            let item = |n| match n {
                _ if n == place => hold_thread_until(|| later_has_run.is_set()),
                _ if n == place + 1024 => later_has_run.set(),
                _ => {}
            };
            for_each(0..LEN, item);
            assert!(later_has_run.is_set());
        }
    });
}

#[test]
fn the_items_of_a_short_loop_may_block_on_one_another_however_brief_it_has_been() {
    with_pool(2, |_| {
        for round in 0..2000 {
            let arrived = Counter::new();
            let item = |n| {
                if round % 100 == 99 && (n == 70 || n == 71) {
                    arrived.bump();
                    hold_thread_until(|| arrived.get() == 2);
                }
            };
            for_each(0..100, item);
            assert_eq!(arrived.get(), if round % 100 == 99 { 2 } else { 0 });
        }
    });
}

#[test]
fn neighbours_among_cheap_items_have_their_own_locals() {
    marline::task_local! { static VISITS: Cell<u32> = Cell::new(0); }
    each_pool(|_| {
        let visit = |n| if n % 4000 > 3996 { VISITS.with(|it| it.replace(it.get() + 1)) } else { 0 };
        assert_eq!(map_reduce(0..LEN, visit, u32::max), Some(0));
    });
}

#[test]
fn the_items_after_one_that_cancels_its_task_are_skipped() {
    static LAST: AtomicUsize = AtomicUsize::new(0);
    with_pool(0, |_| {
        for place in PLACES {
            let item = move |n| {
                if n >= place {
                    LAST.store(n, SeqCst);
                    task::current().unwrap().cancel();
                }
            };
            assert!(spawn(move || for_each(0..LEN, item)).join().unwrap_err().is_cancelled());
            assert_eq!(LAST.load(SeqCst), place);
        }
    });
}

#[test]
fn an_item_among_cheap_ones_may_run_a_long_loop_that_waits_for_its_neighbour() {
    each_pool(|_| {
        let neighbour = Event::manual();
        let inner = |n: usize| {
            (n == 9001).then(|| neighbour.wait());
            1
        };
        let outer = |n| match n {
            9001 => map_reduce(0..LEN, inner, usize::wrapping_add).unwrap(),
            9002 => {
                neighbour.signal();
                1
            }
            _ => 1,
        };
        assert_eq!(map_reduce(0..LEN, outer, usize::wrapping_add), Some(2 * LEN - 1));
    });
}

#[test]
fn a_sum_of_floats_is_the_same_wherever_the_loop_is_divided() {
    for len in [7, 100, 1000, 70_001] {
        let (mut sums, mut period) = (HashSet::new(), 0);
        each_pool(|_| {
            period += len / 23 + 1;
            let term = |n: usize| {
                (n % period == period - 1).then(task::yield_now);
                1.0 / (n as f32 + 0.3)
            };
            sums.insert(map_reduce(0..len, term, |a, b| a + b).unwrap().to_bits());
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

/// Runs a loop whose items call `contend`, and gives the most that were in flight.
fn most_in_flight(run: impl FnOnce(&(dyn Fn() + Sync)), contend: impl Fn() + Sync) -> usize {
    let (live, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
    run(&|| {
        most.fetch_max(live.fetch_add(1, SeqCst) + 1, SeqCst);
        contend();
        live.fetch_sub(1, SeqCst);
    });
    most.into_inner()
}

/// The clock of a simulation keeps a slow machine from looking like a loop that stands still.
#[test]
fn items_that_queue_for_a_lock_do_not_all_start() {
    let (mutex, permits) = (Mutex::new(()), Semaphore::new(2));
    let hold = || marline::sleep(Duration::from_millis(1));
    let lock = || {
        let _guard = mutex.lock();
        hold();
    };
    let acquire = || {
        let _permit = permits.acquire();
        hold();
    };
    watchdog(|| {
        Scheduler::builder().simulate(1).build().unwrap().enter(|| {
            assert!(most_in_flight(|item| for_each(0..2000, |_| item()), lock) < 50);
            assert!(most_in_flight(|item| for_each(0..2000, |_| item()), acquire) < 50);
            assert!(most_in_flight(|item| for_each(0..500, |_| for_each(0..4, |_| item())), lock) < 100);
            assert!(most_in_flight(|item| for_each(0..500, |_| marline::scope(|s| drop(s.spawn(item)))), lock) < 100);
            assert_eq!(most_in_flight(|item| for_each(0..2000, |_| item()), hold), 2000);
        })
    });
}

#[test]
fn every_item_that_is_held_back_runs_in_the_end() {
    each_pool(|_| {
        let count = Mutex::new(0);
        for_each(0..1000, |_| {
            let mut count = count.lock();
            task::yield_now();
            spin_for(Duration::from_micros(5));
            *count += 1;
        });
        assert_eq!(count.into_inner(), 1000);
    });
}

#[test]
fn items_that_queue_for_a_lock_may_still_wait_for_the_last() {
    each_pool(|_| {
        let (everyone, permits) = (WaitGroup::new(200), Semaphore::new(1));
        for_each(0..200, |_| {
            everyone.done();
            let _permit = permits.acquire();
            everyone.wait();
        });
        assert_eq!(permits.available_permits(), 1);
    });
}
