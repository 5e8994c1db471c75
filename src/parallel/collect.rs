//! The collections that a loop can make.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::sync::Arc;

use super::consumers::Gather;
use super::driver::Plan;
use super::merge::Needs;
use super::plumbing::{Batch, Consumer, keep};
use super::{IntoParallelIterator, ParallelIterator, owned};

/// What [`collect`](ParallelIterator::collect) can make: a `String`, any of std's collections, a `Box<[T]>` or
/// `Arc<[T]>`, or a pair, `Result` or `Option` of those. The result is what std's `collect` would give, so of two equal
/// keys a map has the later value.
///
/// ```
/// use marline::prelude::*;
///
/// struct Total(u64);
///
/// impl FromParallelIterator<u64> for Total {
///     fn from_par_iter<I: IntoParallelIterator<Item = u64>>(items: I) -> Total {
///         Total(items.into_par_iter().sum())
///     }
/// }
/// let total: Option<Total> = ["1", "2"].par_iter().map(|text| text.parse().ok()).collect();
/// assert_eq!(total.unwrap().0, 3);
/// ```
pub trait FromParallelIterator<T: Send> {
    /// Runs the loop over `items`.
    #[track_caller]
    fn from_par_iter<I: IntoParallelIterator<Item = T>>(items: I) -> Self;
}

/// The items in order, with each stretch that one runner has had in a `B` of its own.
#[track_caller]
pub(super) fn gather<B: Default + Extend<I::Item> + Send, I: ParallelIterator>(items: I) -> Vec<B> {
    items.drive(Plan::new(), &Gather(PhantomData)).unwrap_or_default()
}

impl<T: Send> FromParallelIterator<T> for Vec<T> {
    fn from_par_iter<I: IntoParallelIterator<Item = T>>(items: I) -> Vec<T> {
        if I::Iter::IS_INDEXED {
            owned::collect_in_place(items.into_par_iter(), Plan::new())
        } else {
            concatenate(gather(items.into_par_iter()))
        }
    }
}

fn concatenate<T>(stretches: Vec<Vec<T>>) -> Vec<T> {
    let len: usize = stretches.iter().map(Vec::len).sum();
    let mut stretches = stretches.into_iter();
    let mut all = stretches.next().unwrap_or_default();
    all.reserve_exact(len - all.len());
    stretches.for_each(|mut stretch| all.append(&mut stretch));
    all
}

impl<T: Send> FromParallelIterator<T> for String
where
    String: Extend<T>,
{
    fn from_par_iter<I: IntoParallelIterator<Item = T>>(items: I) -> String {
        gather::<String, _>(items.into_par_iter()).concat()
    }
}

impl FromParallelIterator<()> for () {
    fn from_par_iter<I: IntoParallelIterator<Item = ()>>(items: I) {
        items.into_par_iter().for_each(drop);
    }
}

impl<A: Send, B: Send, FromA: Default + Extend<A>, FromB: Default + Extend<B>> FromParallelIterator<(A, B)>
    for (FromA, FromB)
{
    fn from_par_iter<I: IntoParallelIterator<Item = (A, B)>>(items: I) -> Self {
        items.into_par_iter().unzip()
    }
}

macro_rules! through_vec {
    ($([$($generics:tt)*] $item:ty => $collection:ty;)*) => {$(
        impl<$($generics)*> FromParallelIterator<$item> for $collection {
            fn from_par_iter<I: IntoParallelIterator<Item = $item>>(items: I) -> Self {
                Vec::from_par_iter(items).into_iter().collect()
            }
        }
    )*};
}

through_vec! {
    [T: Send] T => Box<[T]>;
    [T: Send] T => Arc<[T]>;
    [T: Send] T => VecDeque<T>;
    [T: Send] T => LinkedList<T>;
    [T: Ord + Send] T => BinaryHeap<T>;
    [T: Ord + Send] T => BTreeSet<T>;
    [K: Ord + Send, V: Send] (K, V) => BTreeMap<K, V>;
    [T: Eq + Hash + Send, S: BuildHasher + Default] T => HashSet<T, S>;
    [K: Eq + Hash + Send, V: Send, S: BuildHasher + Default] (K, V) => HashMap<K, V, S>;
}

impl<T: Send, E: Send, C: FromParallelIterator<T>> FromParallelIterator<Result<T, E>> for Result<C, E> {
    fn from_par_iter<I: IntoParallelIterator<Item = Result<T, E>>>(items: I) -> Result<C, E> {
        let mut error = None;
        let collection = C::from_par_iter(UntilError(items.into_par_iter(), &mut error));
        error.map_or(Ok(collection), Err)
    }
}

impl<T: Send, C: FromParallelIterator<T>> FromParallelIterator<Option<T>> for Option<C> {
    fn from_par_iter<I: IntoParallelIterator<Item = Option<T>>>(items: I) -> Option<C> {
        items.into_par_iter().map(|item| item.ok_or(())).collect::<Result<C, ()>>().ok()
    }
}

/// The values of some results. If there is an error, it has no output at all, and keeps the earliest error.
struct UntilError<'a, I, E>(I, &'a mut Option<E>);

impl<T: Send, E: Send, I: ParallelIterator<Item = Result<T, E>>> ParallelIterator for UntilError<'_, I, E> {
    type Item = T;

    const IS_INDEXED: bool = I::IS_INDEXED;

    fn known_len(&self) -> usize {
        self.0.known_len()
    }

    fn drive<C: Consumer<T>>(self, plan: Plan<'_>, consumer: &C) -> Option<C::Output> {
        self.0.drive(plan, &Values(consumer))?.map_err(|error| *self.1 = Some(error)).ok()
    }
}

struct Values<'a, C>(&'a C);

impl<T, E: Send, C: Consumer<T>> Consumer<Result<T, E>> for Values<'_, C> {
    type Output = Result<C::Output, E>;
    type State = C::State;

    const NEEDS: Needs = Needs { may_end_early: true, ..C::NEEDS };

    #[inline]
    fn consume(
        &self,
        batch: Batch<'_, C::State, Self::Output, impl Iterator<Item = Result<T, E>>>,
    ) -> Option<Self::Output> {
        let (before, mut error) = match batch.before.transpose() {
            Ok(before) => (before, None),
            Err(error) => return Some(Err(error)),
        };
        let items = batch.items.map_while(|item| item.map_err(|first| error = Some(first)).ok());
        let output = self.0.consume(Batch { state: batch.state, run: batch.run, claim: batch.claim, before, items });
        match error {
            Some(error) => keep(Some(Err(error)), output),
            None => output.map(Ok),
        }
    }

    fn merge(&self, left: Self::Output, right: Self::Output) -> Self::Output {
        match (left, right) {
            (left, right) if <Self as Consumer<Result<T, E>>>::is_final(&left) => keep(left, right),
            (Ok(left), Ok(right)) => Ok(self.0.merge(left, right)),
            (left, right) => keep(right, left),
        }
    }

    #[inline]
    fn is_final(output: &Self::Output) -> bool {
        output.as_ref().map_or(true, C::is_final)
    }
}
