//! rayon's indexed iterators as items, through the `plumbing` that it offers for the purpose.

use std::ops::Range;

use rayon::iter::IndexedParallelIterator;
use rayon::iter::plumbing::{Producer, ProducerCallback};

use super::items::{Items, PartUser, Sealed};
use super::part::Part;

/// The items of one of rayon's indexed iterators, and so of any crate that makes such, as ndarray does. It needs the
/// feature `rayon`.
///
/// The closures of its adaptors run as part of the items, on marline's workers, and may wait. This starts no thread of
/// rayon's, though an adaptor that runs a loop of its own does, as `skip` does. Its items are never grouped, so each
/// costs some tens of nanoseconds: where the work is smaller than that, go over rows or `par_chunks`.
///
/// ```
/// use marline::parallel::{from_rayon, map};
/// use rayon::prelude::*;
///
/// let rises = [1, 4, 9, 16].par_windows(2).map(|pair| pair[1] - pair[0]).rev();
/// assert_eq!(map(from_rayon(rises), |rise| rise * 10), [70, 50, 30]);
/// ```
///
/// # Panics
/// A loop over the result panics if the iterator has more or fewer items than it reports.
pub fn from_rayon<I: IndexedParallelIterator>(iter: I) -> impl Items<Item = I::Item> {
    FromRayon(iter)
}

struct FromRayon<I>(I);

impl<I: IndexedParallelIterator> IntoIterator for FromRayon<I> {
    type Item = I::Item;
    type IntoIter = std::vec::IntoIter<I::Item>;

    /// A producer exists only during a callback, so a serial iterator has to collect the items first.
    fn into_iter(self) -> Self::IntoIter {
        struct Collect;
        impl<T> ProducerCallback<T> for Collect {
            type Output = Vec<T>;

            fn callback<P: Producer<Item = T>>(self, producer: P) -> Vec<T> {
                producer.into_iter().collect()
            }
        }
        self.0.with_producer(Collect).into_iter()
    }
}

impl<I: IndexedParallelIterator> Sealed for FromRayon<I> {
    fn with_part<U: PartUser<I::Item>>(self, user: U) -> U::Output {
        let len = self.0.len();
        self.0.with_producer(WithProducer { len, user })
    }
}

struct WithProducer<U> {
    len: usize,
    user: U,
}

impl<T, U: PartUser<T>> ProducerCallback<T> for WithProducer<U> {
    type Output = U::Output;

    fn callback<P: Producer<Item = T>>(self, producer: P) -> U::Output {
        if self.len > 0 {
            return self.user.call(Produced { producer, len: self.len });
        }
        let (producer, excess) = producer.split_at(0);
        assert!(excess.into_iter().next().is_none(), "a rayon iterator has more items than it reports");
        self.user.call(Produced { producer, len: 0 })
    }
}

/// The length is kept apart from the producer, which is safe code and so may be wrong about it.
struct Produced<P> {
    producer: P,
    len: usize,
}

// SAFETY: a part of length one gives one item or panics, and `take` is never called.
unsafe impl<P: Producer> Part for Produced<P> {
    type Item = P::Item;

    const HAS_RANDOM_ACCESS: bool = false;

    fn len(&self) -> usize {
        self.len
    }

    unsafe fn take(&self, _: Range<usize>) -> Self {
        unreachable!("a producer has no random access")
    }

    fn into_item(self) -> P::Item {
        let mut items = self.producer.into_iter();
        let item = items.next().expect("a rayon iterator has fewer items than it reports");
        assert!(items.next().is_none(), "a rayon iterator has more items than it reports");
        item
    }

    fn split(self, at: usize) -> (Self, Self) {
        let (left, right) = self.producer.split_at(at);
        (Produced { producer: left, len: at }, Produced { producer: right, len: self.len - at })
    }
}
