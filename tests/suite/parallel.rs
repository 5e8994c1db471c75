//! `for_each`, `map` and `map_reduce`.

use std::cell::Cell;
use std::collections::HashSet;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use marline::parallel::{for_each, map, map_reduce};
use marline::prelude::*;
use marline::sync::{Event, WaitGroup};
use marline::task::{self, timeout};
use marline::{scope, sleep, spawn};

use crate::common::{each_pool, panic_message, watchdog, with_pool};
use crate::support::{BRIEF, Counter, Flag, OnDrop, hold_thread_until, spin_for, this_thread, throw, until_parked};

#[test]
fn map_keeps_the_order_at_every_length() {
    let check = || {
        for len in (0..20).chain([1000, 4097]) {
            assert_eq!(map(3..3 + len, |n| n.to_string()), Vec::from_iter((3..3 + len).map(|n| n.to_string())));
        }
    };
    each_pool(|_| spawn(check).join().unwrap());
    with_pool(2, |_| check());
    watchdog(check);
}

#[test]
fn every_kind_of_collection_gives_the_items_of_a_for_loop() {
    with_pool(2, |_| {
        let (mut array, mut vector) = ([1, 2, 3], vec![1, 2, 3]);
        for_each(&mut array, |n| *n *= 10);
        for_each(&mut vector, |n| *n *= 2);
        for_each(&mut vector[1..], |n| *n += 1);
        assert_eq!(map(&array, |n| n + 1), [11, 21, 31]);
        assert_eq!(map(&vector, |n| n), [&2, &5, &7]);
        assert_eq!(map(&vector[..2], |&n| n), [2, 5]);
        assert_eq!(map(map(vector, Box::new), |boxed| *boxed), [2, 5, 7]);
        assert_eq!(map(vec![(); 9], |()| ()).len(), 9);
    });
}

#[test]
fn ranges_may_be_empty_backwards_or_at_the_limit() {
    with_pool(1, |_| {
        let (low, high) = (2, 9);
        assert_eq!(map_reduce(low..low, |n| n, usize::max), None);
        assert_eq!(map(high..low, |n| n), [0; 0]);
        assert_eq!(map(usize::MAX - 3..usize::MAX, |n| usize::MAX - n), [3, 2, 1]);
        assert!(panic_message(|| map(0..usize::MAX, |n| n)).contains("capacity overflow"));
    });
}

#[test]
fn reduce_gets_neighbours_in_order_and_always_in_the_same_groups() {
    let mut groupings = HashSet::new();
    each_pool(|_| {
        let item = |n: usize| {
            n.is_multiple_of(7).then(task::yield_now);
            format!("{n} ")
        };
        let text = map_reduce(0..500, item, |left, right| format!("({left}{right})")).unwrap();
        assert_eq!(text.replace(['(', ')'], ""), String::from_iter((0..500).map(|n| format!("{n} "))));
        groupings.insert(text);
    });
    assert_eq!(groupings.len(), 1);
}

#[test]
fn an_item_may_wait_for_any_other_if_the_limit_is_the_length() {
    each_pool(|_| {
        for len in [100, 2500] {
            for awaited in [|n, _| n + 1, |n: usize, _| n.wrapping_sub(1), |n, len| if n == 0 { len - 1 } else { len }]
            {
                let done = Vec::from_iter((0..len).map(|_| Event::manual()));
                (0..len).into_par_iter().limit(len).for_each(|n| {
                    done.get(awaited(n, len)).map(Event::wait);
                    done[n].signal();
                });
                assert!(done.iter().all(Event::is_signalled));
            }
        }
        let everyone = WaitGroup::new(4);
        for_each(0..4, |_| {
            everyone.done();
            everyone.wait();
        });
    });
}

#[test]
fn an_item_may_wait_for_an_earlier_one() {
    each_pool(|_| {
        for (len, back) in [(100, 1), (100, 7), (5000, 1), (5000, 900)] {
            let done = Vec::from_iter((0..len).map(|_| Event::manual()));
            for_each(0..len, |n| {
                done.get(n.wrapping_sub(back)).map(Event::wait);
                done[n].signal();
            });
            assert!(done.iter().all(Event::is_signalled));
        }
    });
}

#[test]
fn idle_workers_each_take_an_item() {
    with_pool(4, |_| {
        let started = Counter::new();
        let threads = map(0..4, |_| {
            started.bump();
            hold_thread_until(|| started.get() == 4);
            this_thread()
        });
        assert_eq!(HashSet::<_>::from_iter(threads).len(), 4);
    });
}

#[test]
fn a_panic_in_an_item_drops_every_item_and_result_once() {
    const LEN: usize = 60;
    each_pool(|_| {
        for culprit in [0, 1, 29, LEN - 1] {
            let [items, made, dropped] = [(); 3].map(|()| [(); LEN].map(|()| Counter::new()));
            let owned = Vec::from_iter(items.iter().map(Counter::bump_on_drop).enumerate());
            let f = |(n, _item): (usize, _)| {
                (n % 5 == 0).then(task::yield_now);
                (n == culprit).then(|| throw(n));
                made[n].bump();
                dropped[n].bump_on_drop()
            };
            let payload = panic::catch_unwind(AssertUnwindSafe(|| map(owned, f))).err().unwrap();
            assert_eq!(payload.downcast_ref(), Some(&culprit));
            assert!((0..LEN).all(|n| items[n].get() == 1 && made[n].get() == dropped[n].get()));
        }
    });
}

#[test]
fn a_panic_in_reduce_or_in_an_items_destructor_leaves_through_the_call() {
    each_pool(|_| {
        let dropped = Counter::new();
        let owned = Vec::from_iter((0..40).map(|_| dropped.bump_on_drop()));
        assert_eq!(panic_message(|| map_reduce(owned, |it| it, |_, _| throw("reduce"))), "reduce");
        assert_eq!(dropped.get(), 40);

        let owned = Vec::from_iter((0..40).map(|_| OnDrop::new(|| _ = (dropped.bump() == 50).then(|| throw("drop")))));
        assert_eq!(panic_message(|| for_each(owned, drop)), "drop");
        assert_eq!(dropped.get(), 80);
    });
}

#[test]
fn a_panic_cancels_the_items_that_wait() {
    each_pool(|_| {
        let never = Event::manual();
        let item = |n| if n == 31 { throw("one") } else { never.wait() };
        assert_eq!(panic_message(|| (0..50).into_par_iter().limit(50).for_each(item)), "one");
    });
}

#[test]
fn cancellation_drops_every_item_and_result_once() {
    each_pool(|_| {
        let (items, made, dropped, never) = (Counter::new(), Counter::new(), Counter::new(), Event::manual());
        let owned = Vec::from_iter((0..100).map(|n| (n, items.bump_on_drop())));
        let f = |(n, _item): (usize, _)| {
            (n % 10 == 9).then(|| never.wait());
            made.bump();
            dropped.bump_on_drop()
        };
        assert!(timeout(BRIEF, || map(owned, f)).is_err());
        assert_eq!((items.get(), dropped.get()), (100, made.get()));
    });
}

#[test]
fn a_cancelled_loop_stops_though_its_items_never_wait() {
    each_pool(|_| assert!(timeout(BRIEF, || for_each(0..100_000, |_| spin_for(Duration::from_micros(200)))).is_err()));
}

#[test]
fn a_cancellation_unwinds_a_loop_only_if_it_skips_an_item() {
    with_pool(1, |_| {
        assert!(timeout(Duration::ZERO, || for_each(0..0, drop)).is_err());
        for len in [2, 9, 900] {
            let cancel_at = |at| move |n| _ = (n == at).then(|| task::current().unwrap().cancel());
            assert!(spawn(move || map(0..len, cancel_at(0))).join().unwrap_err().is_cancelled());
            assert_eq!(spawn(move || map(0..len, cancel_at(len - 1)).len()).join().unwrap(), len);
        }
    });
}

#[test]
fn items_have_the_callers_task_and_share_locals_only_with_those_that_have_ended() {
    marline::task_local! { static IS_IN_USE: Cell<bool> = Cell::new(false); }
    each_pool(|_| {
        let (caller, set_use) = (task::current(), |yes| IS_IN_USE.with(|it| it.replace(yes)));
        let item = |n: usize| {
            let was_in_use = set_use(true);
            n.is_multiple_of(3).then(task::yield_now);
            (was_in_use, set_use(false), task::current() == caller)
        };
        set_use(true);
        for len in [1, 2, 33, 3000] {
            assert_eq!(map(0..len, item), vec![(false, true, true); len]);
        }
        assert!(set_use(false));
    });
}

#[test]
fn a_short_sleep_ends_while_its_worker_is_inside_a_long_map() {
    const LEN: usize = 50_000;
    with_pool(1, |scheduler| {
        let (mapping, woke) = (Flag::default(), Flag::default());
        let item = |_| {
            mapping.set();
            let late = woke.is_set();
            (!late).then(|| spin_for(Duration::from_micros(100)));
            late
        };
        let sleeper = || {
            while !mapping.is_set() {
                // The sleep is a wait under test.
                sleep(Duration::from_millis(2));
            }
            woke.set();
        };
        let late = scope(|s| {
            s.spawn(sleeper);
            until_parked(scheduler, 1);
            s.spawn(|| map(0..LEN, item)).join().unwrap()
        });
        assert!(late.iter().filter(|&&late| late).count() > LEN / 2);
    });
}

#[test]
fn a_panic_cancels_every_item_before_any_has_to_end() {
    each_pool(|_| {
        let (lock, started) = (marline::sync::Mutex::new(()), WaitGroup::new(4));
        let item = |n| {
            let _held = (n == 0).then(|| lock.lock());
            let _needs_lock = (n > 1).then(|| OnDrop::new(|| drop(lock.lock())));
            started.done();
            started.wait();
            // Only a cancellation ends this sleep.
            if n == 1 { throw("one") } else { sleep(Duration::MAX) }
        };
        assert_eq!(panic_message(|| for_each(0..4, item)), "one");
    });
}
