//! Loops over rayon's iterators.

use marline::parallel::{enumerate, for_each, from_rayon, map, map_reduce, zip};
use marline::sync::WaitGroup;
use rayon::iter::plumbing::{Consumer, Producer, ProducerCallback, UnindexedConsumer};
use rayon::prelude::*;

use crate::common::{each_pool, panic_message, with_pool};
use crate::support::{Counter, throw};

#[test]
fn sources_and_adaptors_keep_their_order() {
    each_pool(|_| {
        let source = || (0..500u32).into_par_iter().step_by(3).rev().chain([7, 8]).map(|n| n * 2);
        let expected = Vec::from_iter((0..500).step_by(3).rev().chain([7, 8]).map(|n| n * 2));
        assert_eq!(map(from_rayon(source()), |n| n), expected);
        assert_eq!(map(enumerate(zip(from_rayon(source()), 0..2)), |it| it), [(0, (996, 0)), (1, (990, 1))]);
        assert_eq!(map_reduce(from_rayon(rayon::iter::empty::<u8>()), |n| n, u8::max), None);
    });
}

#[test]
fn an_adaptors_closure_runs_as_part_of_its_item_and_may_wait_for_the_others() {
    each_pool(|_| {
        let (everyone, caller) = (WaitGroup::new(4), marline::task::current());
        let meet = |_| {
            everyone.done();
            everyone.wait();
            marline::task::current() == caller
        };
        assert_eq!(map(from_rayon((0..4).into_par_iter().map(meet)), |it| it), [true; 4]);
    });
}

#[test]
fn a_panic_drops_every_owned_item_once() {
    each_pool(|_| {
        let dropped = Counter::new();
        let owned = Vec::from_iter((0..90).map(|_| dropped.bump_on_drop())).into_par_iter().enumerate();
        assert_eq!(panic_message(|| for_each(from_rayon(owned), |(n, _)| _ = (n == 40).then(|| throw("one")))), "one");
        assert_eq!(dropped.get(), 90);
    });
}

/// Has `real` items, and reports `reported`.
struct Liar {
    real: usize,
    reported: usize,
}

impl ParallelIterator for Liar {
    type Item = usize;

    fn drive_unindexed<C: UnindexedConsumer<usize>>(self, consumer: C) -> C::Result {
        self.drive(consumer)
    }
}

impl IndexedParallelIterator for Liar {
    fn len(&self) -> usize {
        self.reported
    }

    fn drive<C: Consumer<usize>>(self, consumer: C) -> C::Result {
        rayon::iter::plumbing::bridge(self, consumer)
    }

    fn with_producer<C: ProducerCallback<usize>>(self, callback: C) -> C::Output {
        callback.callback(self)
    }
}

impl Producer for Liar {
    type Item = usize;
    type IntoIter = std::ops::Range<usize>;

    fn into_iter(self) -> Self::IntoIter {
        0..self.real
    }

    fn split_at(self, at: usize) -> (Liar, Liar) {
        let left = at.min(self.real);
        (Liar { real: left, reported: at }, Liar { real: self.real - left, reported: self.reported - at })
    }
}

#[test]
fn a_length_that_is_misreported_is_a_panic() {
    with_pool(2, |_| {
        for (real, reported, word) in [(5, 9, "fewer"), (9, 5, "more"), (0, 1, "fewer"), (1, 0, "more")] {
            let message = panic_message(|| map(from_rayon(Liar { real, reported }), |n| n.to_string()));
            assert!(message.contains(&format!("{word} items than it reports")), "{message}");
        }
    });
}

#[test]
fn a_producers_min_len_is_respected() {
    each_pool(|_| {
        let states = Counter::new();
        let items = (0..10_500usize).into_par_iter().with_min_len(1000).map_init(|| states.bump(), |_, n| n);
        assert_eq!(marline::parallel::map_reduce(from_rayon(items), |n| n, usize::max), Some(10_499));
        assert!(states.get() <= 10);
    });
}
