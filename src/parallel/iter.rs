//! The two traits of parallel iterators.

use std::cmp::Ordering;
use std::iter::{self, Product, Sum};
use std::marker::PhantomData;

use super::adaptors::{Cloned, Filter, FilterMap, FlatMap, FlatMapIter, Fold, Map, MapInit, Staged, Tuning, Zip};
use super::consumers::{Add, Count, FindMap, ForEach, Multiply, Reduce, Try};
use super::driver::Plan;
use super::plumbing::{Consumer, Producer, keep};
use super::sources::Integers;
use super::{FromParallelIterator, IntoParallelIterator, collect};

/// Items that run in parallel, with the methods of std's `Iterator` and rayon's. The trait is sealed.
///
/// An adaptor does nothing by itself. A consumer runs the loop, as [`parallel`](super) describes: it may wait, is a
/// cancellation point, and panics if any closure of the chain does.
///
/// ```
/// use marline::prelude::*;
///
/// let lines = ["to be", "or not", "to be"];
/// let words: Vec<_> = lines.par_iter().flat_map_iter(|line| line.split(' ')).filter(|word| *word != "to").collect();
/// assert_eq!(words, ["be", "or", "not", "be"]);
/// ```
pub trait ParallelIterator: Sized + Send {
    /// The type of the items.
    type Item: Send;

    /// Whether the item with each index of `known_len` reaches the consumer in the run that has that index, unless the
    /// loop ends early.
    #[doc(hidden)]
    const IS_INDEXED: bool = false;

    /// The number of items, if `IS_INDEXED`. The producer is asked for every index below this. No unsafe code
    /// relies on either being right.
    #[doc(hidden)]
    fn known_len(&self) -> usize {
        0
    }

    /// Runs the loop.
    #[doc(hidden)]
    fn drive<C: Consumer<Self::Item>>(self, plan: Plan<'_>, consumer: &C) -> Option<C::Output>;

    /// Sets how many items may be in flight, in place of four for each worker: fewer to save memory or descriptors,
    /// more to overlap waits. It holds for the whole chain, wherever it stands, and blocks then start in order.
    /// Under [`flat_map`](Self::flat_map) it is divided evenly among the outer items that are in flight.
    ///
    /// ```
    /// use marline::prelude::*;
    ///
    /// let all_here = marline::sync::Barrier::new(100);
    /// (0..100).into_par_iter().limit(100).for_each(|_| _ = all_here.wait());
    /// ```
    ///
    /// # Panics
    /// If `items` is zero.
    #[track_caller]
    fn limit(self, items: usize) -> Staged<Self, Tuning> {
        assert!(items > 0, "the limit of a loop is 0, and the least is 1");
        Staged(self, Tuning(items, |plan, items| plan.limit = Some(plan.limit.unwrap_or(items).min(items))))
    }

    /// What `f` makes of each item.
    fn map<F: Fn(Self::Item) -> R + Send + Sync, R: Send>(self, f: F) -> Staged<Self, Map<F>> {
        Staged(self, Map(f))
    }

    /// As [`map`](Self::map), with a value that `init` makes once for each item that is in flight at the same time, and
    /// that later items use again.
    fn map_init<F, N, S, R: Send>(self, init: N, f: F) -> Staged<Self, MapInit<N, F>>
    where
        F: Fn(&mut S, Self::Item) -> R + Send + Sync,
        N: Fn() -> S + Send + Sync,
    {
        Staged(self, MapInit(init, f))
    }

    /// The items that `keep` accepts.
    fn filter<F: Fn(&Self::Item) -> bool + Send + Sync>(self, keep: F) -> Staged<Self, Filter<F>> {
        Staged(self, Filter(keep))
    }

    /// The results that `f` gives.
    fn filter_map<F: Fn(Self::Item) -> Option<R> + Send + Sync, R: Send>(self, f: F) -> Staged<Self, FilterMap<F>> {
        Staged(self, FilterMap(f))
    }

    /// The items of the parallel iterators that `f` gives. Each is a loop of its own inside this one, with its own
    /// four items for each worker unless there is a `limit`. So
    /// [`flat_map_iter`](Self::flat_map_iter) is faster where they are short.
    fn flat_map<F: Fn(Self::Item) -> R + Send + Sync, R: IntoParallelIterator>(self, f: F) -> FlatMap<Self, F> {
        FlatMap(self, f)
    }

    /// The items of the serial iterators that `f` gives.
    fn flat_map_iter<F, R: IntoIterator<Item: Send>>(self, f: F) -> Staged<Self, FlatMapIter<F>>
    where
        F: Fn(Self::Item) -> R + Send + Sync,
    {
        Staged(self, FlatMapIter(f))
    }

    /// A clone of what each item refers to.
    fn cloned<'a, T: Clone + Send + 'a>(self) -> Staged<Self, Cloned>
    where
        Self: ParallelIterator<Item = &'a T>,
    {
        Staged(self, Cloned())
    }

    /// A copy of what each item refers to.
    fn copied<'a, T: Copy + Send + 'a>(self) -> Staged<Self, Cloned>
    where
        Self: ParallelIterator<Item = &'a T>,
    {
        self.cloned()
    }

    /// Folds stretches of neighbouring items, and gives the accumulators in order: at least one, and another each time
    /// that a worker takes a share or an item waits. So where the stretches end differs from call to call.
    ///
    /// ```
    /// use marline::prelude::*;
    ///
    /// let digits = (0..10).into_par_iter().fold(String::new, |text, digit| format!("{text}{digit}"));
    /// assert_eq!(digits.collect::<String>(), "0123456789");
    /// ```
    fn fold<A: Send, N, F>(self, identity: N, step: F) -> Fold<Self, N, F>
    where
        N: Fn() -> A + Send + Sync,
        F: Fn(A, Self::Item) -> A + Send + Sync,
    {
        Fold { base: self, identity, step }
    }

    /// Calls `f` on each item.
    #[track_caller]
    fn for_each<F: Fn(Self::Item) + Sync>(self, f: F) {
        self.drive(Plan::new(), &ForEach(f));
    }

    /// Calls `f` on each item, with a value as in [`map_init`](Self::map_init).
    #[track_caller]
    fn for_each_init<F, N, S>(self, init: N, f: F)
    where
        F: Fn(&mut S, Self::Item) + Send + Sync,
        N: Fn() -> S + Send + Sync,
    {
        self.map_init(init, f).for_each(drop);
    }

    /// Calls `f` on each item until it gives an `Err`, a `None` or a `Break`, and gives that of the earliest item.
    #[track_caller]
    fn try_for_each<F: Fn(Self::Item) -> R + Sync, R: Try>(self, f: F) -> R {
        self.find_map_first(move |item| Some(f(item)).filter(|outcome| !outcome.is_success())).unwrap_or(R::SUCCESS)
    }

    /// The items in a collection, in order. A `Result` or an `Option` ends the loop at the earliest failure.
    #[track_caller]
    fn collect<C: FromParallelIterator<Self::Item>>(self) -> C {
        C::from_par_iter(self)
    }

    /// The two halves of each pair, in a collection each.
    #[track_caller]
    fn unzip<A: Send, B: Send, FromA, FromB>(self) -> (FromA, FromB)
    where
        Self: ParallelIterator<Item = (A, B)>,
        FromA: Default + Extend<A>,
        FromB: Default + Extend<B>,
    {
        let (mut firsts, mut seconds) = (FromA::default(), FromB::default());
        for (a, b) in collect::gather::<(Vec<A>, Vec<B>), _>(self) {
            firsts.extend(a);
            seconds.extend(b);
        }
        (firsts, seconds)
    }

    /// Combines the items, or gives `None` if there are none.
    ///
    /// `op` must be associative, and need not be commutative: its first argument always stands for the items just
    /// before those of the second. The grouping depends only on the chain and its length, so a sum of floats is the
    /// same in every run and at every number of workers, unless the chain has a `fold` or a `par_bridge`.
    #[track_caller]
    fn reduce_with<F: Fn(Self::Item, Self::Item) -> Self::Item + Sync>(self, op: F) -> Option<Self::Item> {
        self.drive(Plan::new(), &Reduce::<F, true>(op))
    }

    /// As [`reduce_with`](Self::reduce_with), and gives `identity()` if there are no items.
    #[track_caller]
    fn reduce<F, N>(self, identity: N, op: F) -> Self::Item
    where
        F: Fn(Self::Item, Self::Item) -> Self::Item + Sync,
        N: Fn() -> Self::Item,
    {
        self.reduce_with(op).unwrap_or_else(identity)
    }

    /// Adds the items, grouped as by [`reduce_with`](Self::reduce_with).
    #[track_caller]
    fn sum<S: Sum<Self::Item> + Sum + Send>(self) -> S {
        self.drive(Plan::new(), &Add(PhantomData)).unwrap_or_else(|| iter::empty::<S>().sum())
    }

    /// Multiplies the items, grouped as by [`reduce_with`](Self::reduce_with).
    #[track_caller]
    fn product<P: Product<Self::Item> + Product + Send>(self) -> P {
        self.drive(Plan::new(), &Multiply(PhantomData)).unwrap_or_else(|| iter::empty::<P>().product())
    }

    /// How many items there are.
    #[track_caller]
    fn count(self) -> usize {
        self.drive(Plan::new(), &Count).unwrap_or(0)
    }

    /// The least item, and the first of several.
    #[track_caller]
    fn min(self) -> Option<Self::Item>
    where
        Self::Item: Ord,
    {
        self.min_by(Ord::cmp)
    }

    /// As [`min`](Self::min), in the order of `compare`.
    #[track_caller]
    fn min_by<F: Fn(&Self::Item, &Self::Item) -> Ordering + Sync>(self, compare: F) -> Option<Self::Item> {
        self.drive(
            Plan::new(),
            &Reduce::<_, false>(move |a, b| if compare(&a, &b).is_le() { keep(a, b) } else { keep(b, a) }),
        )
    }

    /// As [`min`](Self::min), in the order of the keys.
    #[track_caller]
    fn min_by_key<K: Ord + Send, F: Fn(&Self::Item) -> K + Send + Sync>(self, key: F) -> Option<Self::Item> {
        self.map(move |item| (key(&item), item)).min_by(|a, b| a.0.cmp(&b.0)).map(|(key, item)| keep(item, key))
    }

    /// The greatest item, and the last of several.
    #[track_caller]
    fn max(self) -> Option<Self::Item>
    where
        Self::Item: Ord,
    {
        self.max_by(Ord::cmp)
    }

    /// As [`max`](Self::max), in the order of `compare`.
    #[track_caller]
    fn max_by<F: Fn(&Self::Item, &Self::Item) -> Ordering + Sync>(self, compare: F) -> Option<Self::Item> {
        self.drive(
            Plan::new(),
            &Reduce::<_, false>(move |a, b| if compare(&a, &b).is_gt() { keep(a, b) } else { keep(b, a) }),
        )
    }

    /// As [`max`](Self::max), in the order of the keys.
    #[track_caller]
    fn max_by_key<K: Ord + Send, F: Fn(&Self::Item) -> K + Send + Sync>(self, key: F) -> Option<Self::Item> {
        self.map(move |item| (key(&item), item)).max_by(|a, b| a.0.cmp(&b.0)).map(|(key, item)| keep(item, key))
    }

    /// The result of the earliest item for which `f` gives one. The items before it all run. Of those after it, the
    /// ones that have started finish, and the rest are skipped.
    #[track_caller]
    fn find_map_first<F: Fn(Self::Item) -> Option<R> + Sync, R: Send>(self, f: F) -> Option<R> {
        self.drive(Plan::new(), &FindMap(f))
    }

    /// Rayon's name for a search that may give any match. It is [`find_map_first`](Self::find_map_first).
    #[track_caller]
    fn find_map_any<F: Fn(Self::Item) -> Option<R> + Sync, R: Send>(self, f: F) -> Option<R> {
        self.find_map_first(f)
    }

    /// The earliest item that `accept` accepts, found as by [`find_map_first`](Self::find_map_first).
    #[track_caller]
    fn find_first<F: Fn(&Self::Item) -> bool + Sync>(self, accept: F) -> Option<Self::Item> {
        self.find_map_first(move |item| accept(&item).then_some(item))
    }

    /// Rayon's name for a search that may give any match. It is [`find_first`](Self::find_first).
    #[track_caller]
    fn find_any<F: Fn(&Self::Item) -> bool + Sync>(self, accept: F) -> Option<Self::Item> {
        self.find_first(accept)
    }

    /// Whether `test` is true of some item. It stops as a search does.
    #[track_caller]
    fn any<F: Fn(Self::Item) -> bool + Sync>(self, test: F) -> bool {
        self.find_map_first(move |item| test(item).then_some(())).is_some()
    }

    /// Whether `test` is true of every item. It stops as a search does.
    #[track_caller]
    fn all<F: Fn(Self::Item) -> bool + Sync>(self, test: F) -> bool {
        !self.any(move |item| !test(item))
    }
}

/// A [`ParallelIterator`] whose items have indices: one with no `filter`, `flat_map`, `fold` or `par_bridge`.
///
/// ```
/// use marline::prelude::*;
///
/// let (mut positions, speeds) = ([0.0, 1.0], [2.0, 3.0, 4.0]);
/// positions.par_iter_mut().zip(&speeds).for_each(|(position, speed)| *position += speed);
/// assert_eq!(positions, [2.0, 4.0]);
/// ```
#[allow(clippy::len_without_is_empty)]
pub trait IndexedParallelIterator: ParallelIterator {
    #[doc(hidden)]
    fn into_producer(self) -> impl Producer<Element = Self::Item>;

    /// How many items there are.
    fn len(&self) -> usize {
        self.known_len()
    }

    /// Each item after its index.
    fn enumerate(self) -> Zip<Integers<usize>, Self> {
        Zip((0..usize::MAX).into_par_iter(), self)
    }

    /// The items of this and `other` in pairs, as many as the shorter has.
    fn zip<O: IntoParallelIterator<Iter: IndexedParallelIterator>>(self, other: O) -> Zip<Self, O::Iter> {
        Zip(self, other.into_par_iter())
    }

    /// Makes each block, whose items run one after another, at least this long.
    fn with_min_len(self, len: usize) -> Staged<Self, Tuning> {
        Staged(self, Tuning(len, |plan, len| plan.min_len = plan.min_len.max(len)))
    }

    /// Makes each block at most this long, for a long loop whose slow items may be neighbours.
    fn with_max_len(self, len: usize) -> Staged<Self, Tuning> {
        Staged(self, Tuning(len, |plan, len| plan.max_len = plan.max_len.min(len)))
    }
}
