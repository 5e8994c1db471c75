//! How an iterator meets its consumer. Users can name none of this, which seals the public traits.
//!
//! An adaptor wraps the consumer that comes after it, and passes that to the iterator before it, until a source starts
//! the loop. The items of a run then reach the consumer as one of std's iterators, so that the compiler sees an
//! ordinary loop. `zip` needs the items of two chains at once, so an indexed adaptor can also wrap a [`Producer`].

use super::driver::{Plan, Run};
use super::merge::{self, Body, Needs, Step};

/// Turns neighbouring items into an output, and neighbouring outputs into one.
pub trait Consumer<T>: Sync {
    type Output: Send;
    /// What a runner keeps from one run to the next.
    type State: Default;

    const NEEDS: Needs;

    /// Adds `items`, which are what has become of those of `run`, to the output of the items just before them.
    fn consume(
        &self,
        state: &mut Self::State,
        run: &Run<'_>,
        before: Option<Self::Output>,
        items: impl Iterator<Item = T>,
    ) -> Option<Self::Output>;

    /// An output that is final stays so, and ignores what comes after it.
    fn merge(&self, left: Self::Output, right: Self::Output) -> Self::Output;

    /// Whether the later items no longer matter.
    #[inline]
    fn is_final(_: &Self::Output) -> bool {
        false
    }

    #[inline]
    fn merge_any(&self, left: Option<Self::Output>, right: Option<Self::Output>) -> Option<Self::Output> {
        match (left, right) {
            (Some(left), Some(right)) => Some(self.merge(left, right)),
            (left, right) => left.or(right),
        }
    }
}

impl Needs {
    pub(super) const NONE: Needs = Needs { may_end_early: false, fixed_grouping: false, is_bulky: false };

    /// For a consumer whose output is a value of the user's.
    pub(super) const fn to_combine<T>(fixed_grouping: bool) -> Needs {
        Needs { may_end_early: false, fixed_grouping, is_bulky: std::mem::needs_drop::<T>() || size_of::<T>() > 64 }
    }
}

/// Items that can be had by their indices, from several threads at once.
pub trait Producer: Sync {
    type Element;
    /// What a runner keeps from one run to the next.
    type State: Default;

    fn length(&self) -> usize;

    /// Calls `run_loop` once, with what this asks of the loop added to `plan`.
    #[inline]
    fn open(&self, plan: Plan<'_>, run_loop: &mut dyn FnMut(Plan<'_>)) {
        run_loop(plan);
    }

    /// The items from `start` to `end`.
    ///
    /// # Safety
    /// The indices are in order and within the length, and none is asked for twice. The iterator is made and dropped
    /// during `open`.
    unsafe fn items(&self, state: &mut Self::State, start: usize, end: usize) -> impl Iterator<Item = Self::Element>;
}

/// Runs the loop over a producer's items.
#[inline]
pub(super) fn drive<P: Producer, C: Consumer<P::Element>>(
    producer: P,
    plan: Plan<'_>,
    consumer: &C,
) -> Option<C::Output> {
    let (pipeline, mut output) = (Pipeline { producer, consumer }, None);
    let len = pipeline.producer.length();
    pipeline.producer.open(plan, &mut |plan| output = merge::run(&plan, len, C::NEEDS, &pipeline));
    output
}

/// All that is compiled for each closure.
struct Pipeline<'a, P, C> {
    producer: P,
    consumer: &'a C,
}

impl<P: Producer, C: Consumer<P::Element>> Body<C::Output> for Pipeline<'_, P, C> {
    fn with_step(&self, with_runner: &mut dyn FnMut(Step<'_, C::Output>)) {
        let (mut producer_state, mut state) = Default::default();
        with_runner(&mut |runner| {
            let mut output = None;
            loop {
                let run = &runner.run;
                // SAFETY: the pipeline is in one loop, of the producer's length, which has each item in one run.
                let items = unsafe { self.producer.items(&mut producer_state, run.items.start, run.items.end) };
                if C::NEEDS.may_end_early {
                    output = self.consumer.consume(&mut state, run, output, while_wanted(run, items));
                    if output.as_ref().is_some_and(C::is_final) {
                        run.end_loop();
                    }
                } else {
                    output = self.consumer.consume(&mut state, run, output, items);
                }
                if !runner.go_on() {
                    return output;
                }
            }
        });
    }

    fn merge(&self, left: C::Output, right: C::Output) -> C::Output {
        self.consumer.merge(left, right)
    }
}

/// Looks before each item and not after it, since getting an item may run the user's closures.
#[inline]
pub(super) fn while_wanted<I: Iterator>(run: &Run<'_>, mut items: I) -> impl Iterator<Item = I::Item> {
    std::iter::from_fn(move || if run.is_wanted() { items.next() } else { None })
}

/// Makes a parallel iterator of each of these producers.
macro_rules! sources {
    ($([$($generics:tt)*] $source:ty;)*) => {$(
        impl<$($generics)*> $crate::parallel::ParallelIterator for $source {
            type Item = <Self as Producer>::Element;

            const IS_INDEXED: bool = true;

            #[inline]
            fn known_len(&self) -> usize {
                self.length()
            }

            #[inline]
            fn drive<C: Consumer<Self::Item>>(self, plan: Plan<'_>, consumer: &C) -> Option<C::Output> {
                $crate::parallel::plumbing::drive(self, plan, consumer)
            }
        }

        impl<$($generics)*> $crate::parallel::IndexedParallelIterator for $source {
            #[inline]
            fn into_producer(self) -> impl Producer<Element = Self::Item> {
                self
            }
        }
    )*};
}
pub(super) use sources;

/// Gives each of these types a `Debug` that shows its name alone, as closures have none.
macro_rules! opaque {
    ($($name:ident<$($generic:ident),*>),*) => {$(
        impl<$($generic),*> std::fmt::Debug for $name<$($generic),*> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
pub(super) use opaque;
