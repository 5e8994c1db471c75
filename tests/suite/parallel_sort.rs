//! The sorts.

use std::cmp::Ordering;
use std::panic::{self, AssertUnwindSafe};

use marline::parallel::{sort_unstable, sort_unstable_by};
use marline::prelude::*;
use marline::task;

use crate::common::{Rng, each_pool, with_pool};
use crate::support::{Counter, throw};

const LEN: usize = 12_000;
/// Long enough to be partitioned in parallel.
const LONG: usize = 70_001;

fn shapes(rng: &mut Rng, len: usize) -> [Vec<usize>; 11] {
    [
        Vec::from_iter((0..len).map(|_| rng.below(usize::MAX))),
        Vec::from_iter((0..len).map(|_| rng.below(3))),
        Vec::from_iter((0..len).map(|n| if n % 50 == 7 { rng.below(9) } else { 4 })),
        Vec::from_iter(0..len),
        Vec::from_iter((0..len).rev()),
        Vec::from_iter((0..len).map(|n| n.min(len - n))),
        Vec::from_iter((0..len).map(|n| n % 64)),
        Vec::from_iter((0..len).map(|n| if rng.below(3000) == 0 { rng.below(len) } else { n })),
        Vec::from_iter((0..len).map(|n| if n > len - len / 100 { rng.below(len) } else { n })),
        Vec::from_iter((0..len).map(|n| if n < len / 100 { rng.below(len) } else { len - n })),
        Vec::from_iter((0..len).map(|_| rng.below(len / 20 + 1))),
    ]
}

#[test]
fn every_shape_is_sorted_as_by_std_in_few_comparisons() {
    with_pool(2, |_| {
        for mut numbers in [0, 1, 2, 2049, LEN, LONG].into_iter().flat_map(|len| shapes(&mut Rng::new(1), len)) {
            let (mut expected, mut again, comparisons) = (numbers.clone(), numbers.clone(), Counter::new());
            expected.sort_unstable();
            sort_unstable(&mut numbers);
            sort_unstable_by(&mut again, |a, b| {
                comparisons.bump();
                a.cmp(b)
            });
            assert!(numbers == expected && again == expected);
            assert!(comparisons.get() <= 25 * expected.len());
        }
    });
}

#[test]
fn whatever_a_comparison_does_every_element_stays_in_the_slice_once() {
    let mut rng = Rng::new(2);
    each_pool(|_| {
        for (upset, is_stable) in (0..8).map(|n| (n / 2, n % 2 == 0)) {
            let len = [LEN, LONG][usize::from(rng.below(4) == 0)];
            let mut boxes = Vec::from_iter((0..len).map(Box::new));
            rng.shuffle(&mut boxes);
            let (comparisons, upset_at) = (Counter::new(), rng.below(5 * len));
            let sort = || {
                let me = task::current().unwrap();
                let compare = |a: &usize, b: &usize| {
                    let count = comparisons.bump();
                    match upset {
                        0 if count == upset_at => throw("compare"),
                        1 if count == upset_at => me.cancel(),
                        2 => return [Ordering::Less, Ordering::Greater, Ordering::Equal][count * count / 7 % 3],
                        _ if count % 5000 == 0 => task::yield_now(),
                        _ => {}
                    }
                    a.cmp(b)
                };
                if is_stable {
                    boxes.par_sort_by(|a, b| compare(a, b))
                } else {
                    sort_unstable_by(&mut boxes, |a, b| compare(a, b))
                }
            };
            let outcome = marline::scope(|s| s.spawn(|| panic::catch_unwind(AssertUnwindSafe(sort)).is_ok()).join());
            assert!(upset == 2 || outcome.unwrap_or(false) == (upset == 3));
            assert!(upset != 3 || boxes.is_sorted());
            boxes.sort_unstable();
            assert!(boxes.into_iter().map(|boxed| *boxed).eq(0..len));
        }
    });
}

#[test]
fn equal_elements_keep_their_order_or_get_the_same_one_on_every_pool() {
    let inputs =
        shapes(&mut Rng::new(3), LONG).map(|keys| Vec::from_iter(keys.into_iter().map(|key| key / 4).zip(0..)));
    let mut first_orders = Vec::new();
    for workers in [1, 5] {
        with_pool(workers, |_| {
            for (index, input) in inputs.iter().enumerate() {
                let [mut expected, mut stable, mut unstable] = [(); 3].map(|()| input.clone());
                expected.sort_by_key(|pair| pair.0);
                stable.par_sort_by_key(|pair| pair.0);
                unstable.par_sort_unstable_by_key(|pair| pair.0);
                assert!(stable == expected && unstable.is_sorted_by_key(|pair| pair.0), "shape {index}");
                first_orders.push(unstable);
                assert!(first_orders.last() == first_orders.get(index), "shape {index}");
            }
        });
    }
}

#[test]
fn the_elements_need_not_be_sync_and_a_nearly_sorted_slice_takes_few_comparisons() {
    with_pool(2, |_| {
        let mut cells = Vec::from_iter((0..LONG).chain([LONG / 3]).map(std::cell::Cell::new));
        cells.swap(100, 60_000);
        let comparisons = Counter::new();
        cells.par_sort_unstable_by(|a, b| (comparisons.bump(), a.cmp(b)).1);
        assert!(cells.is_sorted() && comparisons.get() < 2 * LONG);
    });
}
