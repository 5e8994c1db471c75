//! Where items come from: ranges, slices and std's collections.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::marker::PhantomData;
use std::ops::{Range, RangeInclusive};
use std::ptr::NonNull;

use super::driver::Plan;
use super::owned::Owned;
use super::plumbing::{self, Consumer, Producer, sources};
use super::{IndexedParallelIterator, ParallelIterator};
use crate::base::impl_debug;

/// What can become a [`ParallelIterator`]. The items are those that a `for` loop would get.
///
/// That is a range of integers; a slice, array, `Vec` or `Box<[T]>`; an `Option` or `Result`; another collection of
/// std's, whose items are first gathered in a `Vec`; or a reference to one of those.
///
/// ```
/// use marline::prelude::*;
///
/// assert_eq!((1..=20u64).into_par_iter().product::<u64>(), 2_432_902_008_176_640_000);
/// ```
pub trait IntoParallelIterator {
    /// The type of the items.
    type Item: Send;
    /// The iterator that this becomes.
    type Iter: ParallelIterator<Item = Self::Item>;

    /// Makes the iterator, which does nothing until it is consumed.
    fn into_par_iter(self) -> Self::Iter;
}

/// Gives [`par_iter`](Self::par_iter) to whatever a loop can go over by reference.
pub trait IntoParallelRefIterator<'a> {
    /// The type of the items.
    type Item: Send;
    /// The iterator over them.
    type Iter: ParallelIterator<Item = Self::Item>;

    /// Short for `(&self).into_par_iter()`.
    fn par_iter(&'a self) -> Self::Iter;
}

/// Gives [`par_iter_mut`](Self::par_iter_mut) to whatever a loop can go over by mutable reference.
pub trait IntoParallelRefMutIterator<'a> {
    /// The type of the items.
    type Item: Send;
    /// The iterator over them.
    type Iter: ParallelIterator<Item = Self::Item>;

    /// Short for `(&mut self).into_par_iter()`.
    fn par_iter_mut(&'a mut self) -> Self::Iter;
}

impl<'a, C: ?Sized + 'a> IntoParallelRefIterator<'a> for C
where
    &'a C: IntoParallelIterator,
{
    type Item = <&'a C as IntoParallelIterator>::Item;
    type Iter = <&'a C as IntoParallelIterator>::Iter;

    fn par_iter(&'a self) -> Self::Iter {
        self.into_par_iter()
    }
}

impl<'a, C: ?Sized + 'a> IntoParallelRefMutIterator<'a> for C
where
    &'a mut C: IntoParallelIterator,
{
    type Item = <&'a mut C as IntoParallelIterator>::Item;
    type Iter = <&'a mut C as IntoParallelIterator>::Iter;

    fn par_iter_mut(&'a mut self) -> Self::Iter {
        self.into_par_iter()
    }
}

/// What the functions of [`parallel`](super) go over: every parallel iterator, and all that std has which is
/// [`IntoParallelIterator`]. A collection of your own may implement both.
///
/// Of the ranges that exclude their end, only `Range<usize>` is one, so that `0..n` counts in `usize` unless told
/// otherwise. Call `into_par_iter` on the others.
#[diagnostic::on_unimplemented(note = "call `into_par_iter` or `par_bridge` first, from `marline::prelude`")]
pub trait Source: IntoParallelIterator {}

/// A [`Source`] whose items have indices, which [`zip`](super::zip) and [`enumerate`](super::enumerate) need.
///
/// ```
/// fn longest<'a>(words: impl marline::parallel::Items<Item = &'a String>) -> Option<usize> {
///     marline::parallel::map_reduce(words, String::len, usize::max)
/// }
/// assert_eq!(longest(&vec!["a".to_owned(), "abc".to_owned()]), Some(3));
/// ```
pub trait Items: Source<Iter: IndexedParallelIterator> {}

impl<S: Source<Iter: IndexedParallelIterator>> Items for S {}

impl Source for Range<usize> {}

impl<T: Integer> IntoParallelIterator for Range<T> {
    type Item = T;
    type Iter = Integers<T>;

    fn into_par_iter(self) -> Integers<T> {
        Integers { first: self.start, len: self.start.steps_to(self.end) }
    }
}

macro_rules! conversions {
    ($([$($generics:tt)*] $from:ty => $iter:ty, $convert:expr;)*) => {$(
        impl<$($generics)*> IntoParallelIterator for $from {
            type Item = <$iter as ParallelIterator>::Item;
            type Iter = $iter;

            fn into_par_iter(self) -> $iter {
                $convert(self)
            }
        }

        impl<$($generics)*> Source for $from {}
    )*};
}

conversions! {
    [I: ParallelIterator] I => I, std::convert::identity;
    [T: Integer] RangeInclusive<T> => Integers<T>, Integers::inclusive;
    ['a, T: Sync] &'a [T] => Iter<'a, T>, Iter;
    ['a, T: Sync] &'a Vec<T> => Iter<'a, T>, Iter;
    ['a, T: Sync] &'a Box<[T]> => Iter<'a, T>, Iter;
    ['a, T: Sync, const N: usize] &'a [T; N] => Iter<'a, T>, Iter;
    ['a, T: Send] &'a mut [T] => IterMut<'a, T>, IterMut::new;
    ['a, T: Send] &'a mut Vec<T> => IterMut<'a, T>, IterMut::<T>::new;
    ['a, T: Send] &'a mut Box<[T]> => IterMut<'a, T>, IterMut::<T>::new;
    ['a, T: Send, const N: usize] &'a mut [T; N] => IterMut<'a, T>, IterMut::<T>::new;
    [T: Send] Vec<T> => Owned<T>, Owned::new;
    [T: Send] Box<[T]> => Owned<T>, Owned::new;
    [T: Send, const N: usize] [T; N] => Owned<T>, Owned::new;
    [T: Send] VecDeque<T> => Owned<T>, Owned::new;
    ['a, T: Sync] &'a VecDeque<T> => Owned<&'a T>, Owned::new;
    ['a, T: Send] &'a mut VecDeque<T> => Owned<&'a mut T>, Owned::new;
    [T: Send] LinkedList<T> => Owned<T>, Owned::new;
    ['a, T: Sync] &'a LinkedList<T> => Owned<&'a T>, Owned::new;
    ['a, T: Send] &'a mut LinkedList<T> => Owned<&'a mut T>, Owned::new;
    [T: Send] BinaryHeap<T> => Owned<T>, Owned::new;
    ['a, T: Sync] &'a BinaryHeap<T> => Owned<&'a T>, Owned::new;
    [T: Send] BTreeSet<T> => Owned<T>, Owned::new;
    ['a, T: Sync] &'a BTreeSet<T> => Owned<&'a T>, Owned::new;
    [T: Send, S] HashSet<T, S> => Owned<T>, Owned::new;
    ['a, T: Sync, S] &'a HashSet<T, S> => Owned<&'a T>, Owned::new;
    [K: Send, V: Send] BTreeMap<K, V> => Owned<(K, V)>, Owned::new;
    ['a, K: Sync, V: Sync] &'a BTreeMap<K, V> => Owned<(&'a K, &'a V)>, Owned::new;
    ['a, K: Sync, V: Send] &'a mut BTreeMap<K, V> => Owned<(&'a K, &'a mut V)>, Owned::new;
    [K: Send, V: Send, S] HashMap<K, V, S> => Owned<(K, V)>, Owned::new;
    ['a, K: Sync, V: Sync, S] &'a HashMap<K, V, S> => Owned<(&'a K, &'a V)>, Owned::new;
    ['a, K: Sync, V: Send, S] &'a mut HashMap<K, V, S> => Owned<(&'a K, &'a mut V)>, Owned::new;
    [T: Send] Option<T> => Owned<T>, Owned::new;
    ['a, T: Sync] &'a Option<T> => Owned<&'a T>, Owned::new;
    ['a, T: Send] &'a mut Option<T> => Owned<&'a mut T>, Owned::new;
    [T: Send, E] Result<T, E> => Owned<T>, Owned::new;
}

pub trait Integer: Copy + PartialOrd + Send + Sync {
    /// Zero if `end` is not above this, and `None` if the steps are more than `usize::MAX`.
    fn steps_to(self, end: Self) -> Option<usize>;

    /// The integers that are from `start` to `end` steps above this one.
    fn steps(self, start: usize, end: usize) -> impl Iterator<Item = Self>;
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Integer for $integer {
            #[inline]
            fn steps_to(self, end: Self) -> Option<usize> {
                if self < end { end.abs_diff(self).try_into().ok() } else { Some(0) }
            }

            #[inline]
            fn steps(self, start: usize, end: usize) -> impl Iterator<Item = Self> {
                (start..end).map(move |step| self.wrapping_add(step as Self))
            }
        }
    )*};
}

integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

#[derive(Clone, Debug)]
pub struct Integers<T> {
    first: T,
    len: Option<usize>,
}

const TOO_LONG: &str = "a parallel loop has at most `usize::MAX` items, and this range has more";

impl<T: Integer> Integers<T> {
    fn inclusive(range: RangeInclusive<T>) -> Integers<T> {
        let (first, last) = (*range.start(), *range.end());
        let len = if range.is_empty() { Some(0) } else { first.steps_to(last).and_then(|steps| steps.checked_add(1)) };
        Integers { first, len }
    }
}

impl<T: Integer> Producer for Integers<T> {
    type Element = T;
    type State = ();

    #[inline]
    unsafe fn items(&self, (): &mut (), start: usize, end: usize) -> impl Iterator<Item = T> {
        self.first.steps(start, end)
    }
}

impl<T: Integer> ParallelIterator for Integers<T> {
    type Item = T;

    const IS_INDEXED: bool = true;

    fn known_len(&self) -> usize {
        self.len.expect(TOO_LONG)
    }

    /// A search may go over a range that is too long, if it succeeds in time.
    #[inline]
    fn drive<C: Consumer<T>>(self, plan: Plan<'_>, consumer: &C) -> Option<C::Output> {
        let len = self.len.or(C::NEEDS.may_end_early.then_some(usize::MAX));
        let output = plumbing::drive(Integers { len, ..self }, plan, consumer);
        assert!(len == self.len || output.as_ref().is_some_and(C::is_final) || !plan.is_wanted(), "{TOO_LONG}");
        output
    }
}

impl<T: Integer> IndexedParallelIterator for Integers<T> {
    fn into_producer(self) -> impl Producer<Element = T> {
        self
    }
}

#[derive(Debug)]
pub struct Iter<'a, T>(&'a [T]);

impl<T> Clone for Iter<'_, T> {
    fn clone(&self) -> Self {
        Iter(self.0)
    }
}

/// A `&mut [T]` of which several threads may each borrow a part.
pub struct IterMut<'a, T>(NonNull<[T]>, PhantomData<&'a mut [T]>);

// SAFETY: it stands for a `&mut [T]`.
unsafe impl<T: Send> Send for IterMut<'_, T> {}
// SAFETY: each element goes to one thread, and none is shared.
unsafe impl<T: Send> Sync for IterMut<'_, T> {}

impl<'a, T> IterMut<'a, T> {
    #[inline]
    pub(super) fn new(slice: &'a mut [T]) -> IterMut<'a, T> {
        IterMut(NonNull::from(slice), PhantomData)
    }

    #[inline]
    pub(super) fn as_ptr(&self) -> *const T {
        self.0.cast().as_ptr()
    }

    /// # Safety
    /// No element is in two results at once.
    #[inline]
    pub(super) unsafe fn part(&self, start: usize, end: usize) -> &'a mut [T] {
        assert!(start <= end && end <= self.0.len());
        // SAFETY: the part is within the slice, and this is the only reference to it.
        unsafe { std::slice::from_raw_parts_mut(self.0.cast().add(start).as_ptr(), end - start) }
    }
}

sources! {
    impl['a, T: Sync] Iter<'a, T> => &'a T {
        |it| it.0.len(),
        |start, end| it.0[start..end].iter()
    }

    impl['a, T: Send] IterMut<'a, T> => &'a mut T {
        |it| it.0.len(),
        // SAFETY: no index is asked for twice.
        |start, end| unsafe { it.part(start, end) }.iter_mut()
    }
}

impl_debug!([T] IterMut<'_, T>, |it| { len: it.0.len() } ..);
