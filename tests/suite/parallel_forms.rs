//! The adaptors, and the loops that fail, search, filter or fold.

use std::time::Duration;

use marline::parallel::{
    chunks, chunks_mut, enumerate, filter_map, find_map, fold, for_each, map, try_for_each, try_map, zip,
};
use marline::prelude::*;
use marline::sync::{Event, WaitGroup};
use marline::task::{self, timeout};

use crate::common::{each_pool, panic_message, with_pool};
use crate::support::{BRIEF, Counter, OnDrop};

#[test]
fn adaptors_give_what_those_of_std_give() {
    with_pool(2, |_| {
        for (len, size) in [(0, 3), (1, 1), (10, 3), (9, 3), (5, usize::MAX), (5000, 7)] {
            let mut numbers = Vec::from_iter(0..len);
            assert_eq!(map(chunks(&numbers, size), |chunk| chunk), Vec::from_iter(numbers.chunks(size)));

            for_each(enumerate(chunks_mut(&mut numbers, size)), |(index, chunk)| chunk.fill(index));
            assert_eq!(numbers, Vec::from_iter((0..len).map(|n| n / size)));
            assert_eq!(map(zip(&numbers, 2..9), |pair| pair), Vec::from_iter(numbers.iter().zip(2..9)));
        }
        assert_eq!(
            map(chunks(&[(); usize::MAX], usize::MAX / 2 + 1), <[()]>::len),
            [usize::MAX / 2 + 1, usize::MAX / 2]
        );
    });
}

#[test]
fn zip_drops_the_items_that_have_no_partner() {
    let dropped = Counter::new();
    let owned = || Vec::from_iter((0..5).map(|_| dropped.bump_on_drop()));
    with_pool(1, |_| assert_eq!((map(zip(owned(), 0..2), drop).len(), map(zip(0..0, owned()), drop).len()), (2, 0)));
    assert_eq!(dropped.get(), 10);
}

#[test]
fn a_chunk_size_of_zero_is_named() {
    assert!(panic_message(|| drop(chunks(&[1], 0))).contains("chunk size is 0"));
    assert!(panic_message(|| drop(chunks_mut(&mut [1], 0))).contains("chunk size is 0"));
}

#[test]
fn an_error_or_a_find_lets_the_items_that_have_started_finish_and_skips_the_later_ones() {
    each_pool(|_| {
        let (later_has_started, has_failed, ended) = (Event::manual(), Event::manual(), Counter::new());
        let item = |n| {
            if n == 20 {
                later_has_started.wait();
                has_failed.signal();
                return Err(n);
            }
            if n > 20 {
                later_has_started.signal();
                has_failed.wait();
                // This only gives a fault the time to show.
                marline::sleep(Duration::from_millis(1));
            }
            ended.bump();
            Ok(())
        };
        assert_eq!((0..1000).into_par_iter().limit(1000).try_for_each(item), Err(20));
        assert!(ended.get() > 20 && !task::is_cancelled());
        let started = Counter::new();
        let found = (0..100_000).into_par_iter().limit(1).find_first(|&n| (started.bump(), n == 150).1);
        assert_eq!((found, started.get()), (Some(150), 151));
    });
}

#[test]
fn of_the_items_that_fail_the_earliest_gives_the_error() {
    each_pool(|_| {
        let (everyone, last_has_failed) = (WaitGroup::new(3), Event::manual());
        let item = |n: usize| {
            everyone.done();
            task::shield(|| everyone.wait());
            let _announce = (n == 2).then(|| OnDrop::new(|| last_has_failed.signal()));
            (n < 2).then(|| task::shield(|| last_has_failed.wait()));
            if n == 0 { Ok(()) } else { Err(n) }
        };
        assert_eq!(try_map(0..3, item), Err(1));
    });
}

#[test]
fn an_error_or_a_find_ends_an_endless_loop() {
    each_pool(|_| {
        assert_eq!(try_for_each(0..usize::MAX, |n| if n == 5000 { Err(n) } else { Ok(()) }), Err(5000));
        assert_eq!(find_map(0..usize::MAX, |n| (n >= 5000).then_some(n)), Some(5000));
    });
}

#[test]
fn a_search_of_an_endless_range_reaches_its_early_items_though_some_wait() {
    each_pool(|_| {
        // The sleep is a wait under test.
        for wait in [task::yield_now, || marline::sleep(Duration::from_micros(1)), || marline::blocking(|| ())] {
            let look = |n: usize| {
                n.is_multiple_of(1000).then(wait);
                (n == 40_000).then_some(n)
            };
            assert_eq!(find_map(0..usize::MAX, look), Some(40_000));
        }
    });
}

#[test]
fn a_timeout_passes_through_the_loops_that_end_early() {
    each_pool(|_| {
        assert!(timeout(BRIEF, || try_for_each(0..usize::MAX, |_| Ok::<(), ()>(()))).is_err());
        assert!(timeout(BRIEF, || find_map(0..usize::MAX, |_| None::<()>)).is_err());
        assert!(timeout(Duration::ZERO, || filter_map(0..0, Some)).is_err());
    });
}

#[test]
fn a_loop_can_fail_in_a_destructor_during_a_panic() {
    each_pool(|_| {
        let mut outcome = Ok(());
        panic_message(|| {
            let _guard = OnDrop::new(|| outcome = try_for_each(0..9, |n| (n != 4).then(task::yield_now).ok_or(n)));
            crate::support::throw("first")
        });
        assert_eq!(outcome, Err(4));
    });
}

#[test]
fn fold_makes_one_accumulator_while_nobody_shares_the_loop() {
    with_pool(0, |_| {
        let made = Counter::new();
        let init = || {
            made.bump();
            0
        };
        assert_eq!(fold(0..100_000, init, |sum, n| sum + n as u64, |a, b| a + b), 4_999_950_000);
        assert_eq!(made.get(), 1);
        assert_eq!(fold(0..0, || 7, |sum, _| sum, |a, b| a + b), 7);
    });
}

#[test]
fn a_large_accumulator_does_not_overflow_the_stack() {
    each_pool(|_| {
        let count = |mut counts: [u8; 16 << 10], n: usize| {
            n.is_multiple_of(2).then(task::yield_now);
            counts[n] += 1;
            counts
        };
        let add = |mut left: [u8; 16 << 10], right: [u8; 16 << 10]| {
            left.iter_mut().zip(&right[..300]).for_each(|(left, right)| *left += right);
            left
        };
        assert_eq!(fold(0..300, || [0; _], count, add)[..300], [1; 300]);
    });
}

#[test]
fn a_bare_range_counts_in_usize() {
    with_pool(1, |_| assert_eq!(map(0..1, |n| size_of_val(&n)), [size_of::<usize>()]));
}
