//! The iterators that are made of other iterators.

use super::driver::{Plan, Run};
use super::merge::Needs;
use super::plumbing::{self, Batch, Consumer, Producer};
use super::{IndexedParallelIterator, IntoParallelIterator, ParallelIterator};
use crate::base::impl_debug;

/// An adaptor that only wraps each run's items in one of std's, or changes the plan.
pub trait Stage<T>: Send + Sync {
    type Item: Send;
    /// What a runner keeps from one run to the next.
    type State: Default;

    const YIELD: Yield;

    fn apply(&self, state: &mut Self::State, items: impl Iterator<Item = T>) -> impl Iterator<Item = Self::Item>;

    fn change<'a>(&self, plan: Plan<'a>) -> Plan<'a> {
        plan
    }
}

/// How many items a stage makes of one.
#[derive(Clone, Copy, Debug)]
pub enum Yield {
    One,
    AtMostOne,
    Any,
}

/// A stage whose yield is one.
pub trait KeepsIndices {}

/// A stage, with the iterator or producer that comes before it, or with the consumer that comes after it.
#[derive(Clone)]
#[must_use = "an iterator does nothing until it is consumed"]
pub struct Staged<I, S>(pub(super) I, pub(super) S);

impl<I: ParallelIterator, S: Stage<I::Item>> ParallelIterator for Staged<I, S> {
    type Item = S::Item;

    const IS_INDEXED: bool = I::IS_INDEXED && matches!(S::YIELD, Yield::One);

    fn known_len(&self) -> usize {
        self.0.known_len()
    }

    #[inline]
    fn drive<C: Consumer<S::Item>>(self, plan: Plan<'_>, consumer: &C) -> Option<C::Output> {
        self.0.drive(self.1.change(plan), &Staged(consumer, self.1))
    }
}

impl<I: IndexedParallelIterator, S: Stage<I::Item> + KeepsIndices> IndexedParallelIterator for Staged<I, S> {
    fn into_producer(self) -> impl Producer<Element = S::Item> {
        Staged(self.0.into_producer(), self.1)
    }
}

impl<P: Producer, S: Stage<P::Element> + KeepsIndices> Producer for Staged<P, S> {
    type Element = S::Item;
    type State = (P::State, S::State);

    #[inline]
    fn open(&self, plan: Plan<'_>, run_loop: &mut dyn FnMut(Plan<'_>)) {
        self.0.open(self.1.change(plan), run_loop);
    }

    #[inline]
    unsafe fn items(&self, state: &mut Self::State, start: usize, end: usize) -> impl Iterator<Item = S::Item> {
        // SAFETY: the caller's contract.
        self.1.apply(&mut state.1, unsafe { self.0.items(&mut state.0, start, end) })
    }
}

impl<T, S: Stage<T>, C: Consumer<S::Item>> Consumer<T> for Staged<&C, S> {
    type Output = C::Output;
    type State = (C::State, S::State);

    // Outputs that are kept item by item would group the several results of one item differently.
    const NEEDS: Needs = Needs {
        is_bulky: C::NEEDS.is_bulky || (C::NEEDS.fixed_grouping && matches!(S::YIELD, Yield::Any)),
        ..C::NEEDS
    };

    #[inline]
    fn consume(&self, batch: Batch<'_, Self::State, C::Output, impl Iterator<Item = T>>) -> Option<C::Output> {
        let Batch { state: (state, own_state), run, claim, before, items } = batch;
        let items = self.1.apply(own_state, items);
        if const { C::NEEDS.may_end_early && matches!(S::YIELD, Yield::Any) } {
            self.0.consume(Batch { state, run, claim, before, items: plumbing::while_wanted(run, items) })
        } else {
            self.0.consume(Batch { state, run, claim, before, items })
        }
    }

    #[inline]
    fn merge(&self, left: C::Output, right: C::Output) -> C::Output {
        self.0.merge(left, right)
    }

    #[inline]
    fn is_final(output: &C::Output) -> bool {
        C::is_final(output)
    }
}

/// Defines stages that have no state, each from what it does to an iterator.
macro_rules! stages {
    ($($name:ident<$($field:ident)?> [$($generics:tt)*] $from:ty => $yield:ident $to:ty,
        |$f:pat_param, $items:ident| $apply:expr;)*) => {$(
        #[derive(Clone, Copy)]
        pub struct $name<$($field)?>($(pub(super) $field)?);

        impl<$($generics)*> Stage<$from> for $name<$($field)?> {
            type Item = $to;
            type State = ();

            const YIELD: Yield = Yield::$yield;

            #[inline]
            fn apply(&self, (): &mut (), $items: impl Iterator<Item = $from>) -> impl Iterator<Item = $to> {
                let $f = self;
                $apply
            }
        }

        impl_debug!([$($field)?] $name<$($field)?>, |_| {} ..);
    )*};
}

stages! {
    Map<F> [T, R: Send, F: Fn(T) -> R + Send + Sync] T => One R, |Map(f), items| items.map(f);
    Cloned<> ['a, T: Clone + Send + 'a] &'a T => One T, |_, items| items.cloned();
    Filter<F> [T: Send, F: Fn(&T) -> bool + Send + Sync] T => AtMostOne T, |Filter(f), items| items.filter(f);
    FilterMap<F> [T, R: Send, F: Fn(T) -> Option<R> + Send + Sync]
        T => AtMostOne R, |FilterMap(f), items| items.filter_map(f);
    FlatMapIter<F> [T, R: IntoIterator<Item: Send>, F: Fn(T) -> R + Send + Sync]
        T => Any R::Item, |FlatMapIter(f), items| items.flat_map(f);
}

impl<F> KeepsIndices for Map<F> {}
impl KeepsIndices for Cloned {}
impl<N, F> KeepsIndices for MapInit<N, F> {}
impl KeepsIndices for Tuning {}

#[derive(Clone)]
pub struct MapInit<N, F>(pub(super) N, pub(super) F);

impl<T, S, R: Send, N: Fn() -> S + Send + Sync, F: Fn(&mut S, T) -> R + Send + Sync> Stage<T> for MapInit<N, F> {
    type Item = R;
    type State = Option<S>;

    const YIELD: Yield = Yield::One;

    #[inline]
    fn apply(&self, state: &mut Option<S>, items: impl Iterator<Item = T>) -> impl Iterator<Item = R> {
        let state = state.get_or_insert_with(&self.0);
        items.map(move |item| self.1(state, item))
    }
}

/// A number, and the function that puts it in a loop's plan.
#[derive(Clone, Copy, Debug)]
pub struct Tuning(pub(super) usize, pub(super) fn(&mut Plan<'_>, usize));

impl<T: Send> Stage<T> for Tuning {
    type Item = T;
    type State = ();

    const YIELD: Yield = Yield::One;

    #[inline]
    fn apply(&self, (): &mut (), items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        items
    }

    fn change<'a>(&self, mut plan: Plan<'a>) -> Plan<'a> {
        self.1(&mut plan, self.0);
        plan
    }
}

/// Two iterators, or their producers.
#[derive(Clone)]
#[must_use = "an iterator does nothing until it is consumed"]
pub struct Zip<A, B>(pub(super) A, pub(super) B);

impl<A: IndexedParallelIterator, B: IndexedParallelIterator> ParallelIterator for Zip<A, B> {
    type Item = (A::Item, B::Item);

    const IS_INDEXED: bool = true;

    fn known_len(&self) -> usize {
        self.0.known_len().min(self.1.known_len())
    }

    #[inline]
    fn drive<C: Consumer<Self::Item>>(self, plan: Plan<'_>, consumer: &C) -> Option<C::Output> {
        plumbing::drive(self, plan, consumer)
    }
}

impl<A: IndexedParallelIterator, B: IndexedParallelIterator> IndexedParallelIterator for Zip<A, B> {
    fn into_producer(self) -> impl Producer<Element = Self::Item> {
        Zip(self.0.into_producer(), self.1.into_producer())
    }
}

impl<A: Producer, B: Producer> Producer for Zip<A, B> {
    type Element = (A::Element, B::Element);
    type State = (A::State, B::State);

    #[inline]
    fn open(&self, plan: Plan<'_>, run_loop: &mut dyn FnMut(Plan<'_>)) {
        self.0.open(plan, &mut |plan| self.1.open(plan, run_loop));
    }

    #[inline]
    unsafe fn items(&self, state: &mut Self::State, start: usize, end: usize) -> impl Iterator<Item = Self::Element> {
        // SAFETY: the caller's contract, and neither is shorter than the two together.
        unsafe { self.0.items(&mut state.0, start, end).zip(self.1.items(&mut state.1, start, end)) }
    }
}

/// A closure, with the iterator that comes before it or the consumer that comes after it.
#[derive(Clone)]
#[must_use = "an iterator does nothing until it is consumed"]
pub struct FlatMap<I, F>(pub(super) I, pub(super) F);

impl<I: ParallelIterator, R: IntoParallelIterator, F: Fn(I::Item) -> R + Send + Sync> ParallelIterator
    for FlatMap<I, F>
{
    type Item = R::Item;

    fn drive<C: Consumer<R::Item>>(self, plan: Plan<'_>, consumer: &C) -> Option<C::Output> {
        self.0.drive(plan, &FlatMap(consumer, self.1))
    }
}

impl<T, R: IntoParallelIterator, F: Fn(T) -> R + Sync, C: Consumer<R::Item>> Consumer<T> for FlatMap<&C, F> {
    type Output = C::Output;
    type State = ();

    const NEEDS: Needs = C::NEEDS;

    fn consume(&self, batch: Batch<'_, (), C::Output, impl Iterator<Item = T>>) -> Option<C::Output> {
        let mut output = batch.before;
        for item in batch.items {
            output = self.0.merge_any(output, self.1(item).into_par_iter().drive(batch.run.inner_plan(), self.0));
            if output.as_ref().is_some_and(C::is_final) {
                break;
            }
        }
        output
    }

    fn merge(&self, left: C::Output, right: C::Output) -> C::Output {
        self.0.merge(left, right)
    }

    fn is_final(output: &C::Output) -> bool {
        C::is_final(output)
    }
}

#[derive(Clone)]
#[must_use = "an iterator does nothing until it is consumed"]
pub struct Fold<I, N, F> {
    pub(super) base: I,
    pub(super) identity: N,
    pub(super) step: F,
}

impl<I: ParallelIterator, A: Send, N, F> ParallelIterator for Fold<I, N, F>
where
    N: Fn() -> A + Send + Sync,
    F: Fn(A, I::Item) -> A + Send + Sync,
{
    type Item = A;

    fn drive<C: Consumer<A>>(self, plan: Plan<'_>, consumer: &C) -> Option<C::Output> {
        let folder = Fold { base: (consumer, plan), identity: self.identity, step: self.step };
        let all = self.base.drive(plan, &folder).unwrap_or_else(|| folder.begin(plan.limit));
        close(&folder.base, all)
    }
}

pub struct Folded<O, A> {
    /// What the next consumer has made of the earlier accumulators.
    before: Option<O>,
    /// It is boxed, as it may be large.
    last: Box<A>,
    /// The limit for any loop that the next consumer runs.
    inner_limit: Option<usize>,
}

impl<I, A, N: Fn() -> A, F> Fold<I, N, F> {
    #[inline(never)]
    fn begin<O>(&self, inner_limit: Option<usize>) -> Folded<O, A> {
        Folded { before: None, last: Box::new((self.identity)()), inner_limit }
    }
}

#[inline(never)]
fn close<A, C: Consumer<A>>((next, plan): &(&C, Plan<'_>), folded: Folded<C::Output, A>) -> Option<C::Output> {
    let Folded { before, last, inner_limit } = folded;
    if before.as_ref().is_some_and(C::is_final) {
        return before;
    }
    let (state, run) = (&mut Default::default(), &Run::apart(plan, inner_limit));
    next.consume(Batch { state, run, claim: None, before, items: std::iter::once(*last) })
}

impl<T, A: Send, C: Consumer<A>, N: Fn() -> A + Sync, F: Fn(A, T) -> A + Sync> Consumer<T>
    for Fold<(&C, Plan<'_>), N, F>
{
    type Output = Folded<C::Output, A>;
    type State = ();

    const NEEDS: Needs = Needs { is_bulky: true, ..Needs::NONE };

    #[inline]
    fn consume(&self, batch: Batch<'_, (), Self::Output, impl Iterator<Item = T>>) -> Option<Self::Output> {
        let mut folded = batch.before.unwrap_or_else(|| self.begin(batch.run.inner_limit));
        *folded.last = batch.items.fold(*folded.last, |accumulator, item| (self.step)(accumulator, item));
        Some(folded)
    }

    fn merge(&self, left: Self::Output, right: Self::Output) -> Self::Output {
        Folded { before: self.base.0.merge_any(close(&self.base, left), right.before), ..right }
    }
}

impl_debug!([I, S] Staged<I, S>, |_| {} ..);
impl_debug!([N, F] MapInit<N, F>, |_| {} ..);
impl_debug!([A, B] Zip<A, B>, |_| {} ..);
impl_debug!([I, F] FlatMap<I, F>, |_| {} ..);
impl_debug!([I, N, F] Fold<I, N, F>, |_| {} ..);
impl_debug!([O, A] Folded<O, A>, |_| {} ..);
