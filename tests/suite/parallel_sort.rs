//! `sort_unstable` and `sort_unstable_by`.

use std::cmp::Ordering;
use std::panic::{self, AssertUnwindSafe};

use marline::parallel::{sort_unstable, sort_unstable_by};
use marline::task;

use crate::common::{Rng, each_pool, with_pool};
use crate::support::{Counter, throw};

const LEN: usize = 12_000;

fn shapes(rng: &mut Rng, len: usize) -> [Vec<usize>; 7] {
    [
        Vec::from_iter((0..len).map(|_| rng.below(usize::MAX))),
        Vec::from_iter((0..len).map(|_| rng.below(3))),
        Vec::from_iter((0..len).map(|n| if n % 50 == 7 { rng.below(9) } else { 4 })),
        Vec::from_iter(0..len),
        Vec::from_iter((0..len).rev()),
        Vec::from_iter((0..len).map(|n| n.min(len - n))),
        Vec::from_iter((0..len).map(|n| n % 64)),
    ]
}

#[test]
fn every_shape_is_sorted_as_by_std_in_few_comparisons() {
    with_pool(2, |_| {
        for mut numbers in [0, 1, 2, 2049, LEN].into_iter().flat_map(|len| shapes(&mut Rng::new(1), len)) {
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
        for upset in 0..4 {
            let mut boxes = Vec::from_iter((0..LEN).map(Box::new));
            rng.shuffle(&mut boxes);
            let (comparisons, upset_at) = (Counter::new(), rng.below(10 * LEN));
            let sort = || {
                let me = task::current().unwrap();
                sort_unstable_by(&mut boxes, |a, b| {
                    let count = comparisons.bump();
                    match upset {
                        0 if count == upset_at => throw("compare"),
                        1 if count == upset_at => me.cancel(),
                        2 => return [Ordering::Less, Ordering::Greater, Ordering::Equal][count * count / 7 % 3],
                        _ if count % 5000 == 0 => task::yield_now(),
                        _ => {}
                    }
                    a.cmp(b)
                });
            };
            let outcome = marline::scope(|s| s.spawn(|| panic::catch_unwind(AssertUnwindSafe(sort)).is_ok()).join());
            assert!(upset == 2 || outcome.unwrap_or(false) == (upset == 3));
            assert!(upset != 3 || boxes.is_sorted());
            boxes.sort_unstable();
            assert!(boxes.into_iter().map(|boxed| *boxed).eq(0..LEN));
        }
    });
}
