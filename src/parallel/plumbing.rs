//! How an iterator meets its consumer. Users can name none of this, which seals the public traits.
//!
//! An adaptor wraps the consumer that comes after it, and passes that to the iterator before it, until a source starts
//! the loop. The items of a run then reach the consumer as one of std's iterators, so that the compiler sees an
//! ordinary loop. `zip` needs the items of two chains at once, so an indexed adaptor can also wrap a [`Producer`].

use std::ops::Range;
use std::sync::OnceLock;

use super::IndexedParallelIterator;
use super::driver::{Plan, Run, Runner};
use super::merge::{self, Body, Merger, Needs};
use crate::base::tuning::LARGEST_SMALL_OUTPUT;

/// What a consumer is given at one time.
#[derive(Debug)]
pub struct Batch<'a, S, O, I> {
    /// What the runner has kept for this consumer from its earlier runs.
    pub(super) state: &'a mut S,
    pub(super) run: &'a Run<'a>,
    /// Only the runs of the loop that has taken the plan's [`Indices`] have one.
    pub(super) claim: Option<Claim<'a>>,
    /// The output of the items just before these.
    pub(super) before: Option<O>,
    /// What has become of the items of the run.
    pub(super) items: I,
}

/// The indices of a consumer that must be given none twice. The first loop that has them in its plan takes them.
#[derive(Debug, Default)]
pub(super) struct Indices(OnceLock<()>);

/// The sole right to some [`Indices`]. It cannot be copied, and only this module makes one.
#[derive(Debug)]
pub(super) struct Claim<'a>(&'a Indices, Range<usize>);

/// The range of a claim to these `indices`. No two such ranges overlap.
#[inline]
pub(super) fn redeem(claim: Option<Claim<'_>>, indices: &Indices) -> Range<usize> {
    claim.filter(|claim| std::ptr::eq(claim.0, indices)).expect("an iterator is wrongly marked as indexed").1
}

/// Turns neighbouring items into an output, and neighbouring outputs into one.
pub trait Consumer<T>: Sync {
    type Output: Send;
    /// What a runner keeps from one run to the next.
    type State: Default;

    const NEEDS: Needs = Needs::NONE;

    /// Adds the items to the output of those before them.
    fn consume(&self, batch: Batch<'_, Self::State, Self::Output, impl Iterator<Item = T>>) -> Option<Self::Output>;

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
        let is_bulky = std::mem::needs_drop::<T>() || size_of::<T>() > LARGEST_SMALL_OUTPUT;
        Needs { may_end_early: false, fixed_grouping, is_bulky }
    }
}

/// Items that can be had by their indices, from several threads at once.
pub trait Producer: Sync {
    type Element;
    /// What a runner keeps from one run to the next.
    type State: Default;

    /// Calls `run_loop` once, with what this asks of the loop added to `plan`.
    #[inline]
    fn open(&self, plan: Plan<'_>, run_loop: &mut dyn FnMut(Plan<'_>)) {
        run_loop(plan);
    }

    /// The items from `start` to `end`. Indices that it does not have give a panic or wrong items, and nothing worse.
    ///
    /// # Safety
    /// No index is asked for twice. The result is made and dropped during `open`.
    unsafe fn items(&self, state: &mut Self::State, start: usize, end: usize) -> impl Iterator<Item = Self::Element>;
}

/// Runs the loop over an iterator that starts one: a source or a `zip`.
#[inline]
pub(super) fn drive<I: IndexedParallelIterator, C: Consumer<I::Item>>(
    items: I,
    plan: Plan<'_>,
    consumer: &C,
) -> Option<C::Output> {
    let (len, mut output) = (items.known_len(), None);
    let indices = plan.indices.filter(|indices| indices.0.set(()).is_ok());
    let pipeline = Pipeline { producer: items.into_producer(), consumer, indices };
    let mut once = Some(&pipeline);
    pipeline.producer.open(plan, &mut |plan| {
        // SAFETY: the pipeline is new, and can be taken only once.
        output = unsafe { merge::run(&plan, len, C::NEEDS, once.take().expect("one loop")) };
    });
    keep(output, pipeline)
}

/// Drops `unwanted`, and gives `value`. Rust leaks a value that is being returned if a local's destructor then panics.
#[inline]
pub(super) fn keep<T>(value: T, unwanted: impl Sized) -> T {
    drop(unwanted);
    value
}

/// All that is compiled for each closure.
struct Pipeline<'a, P, C> {
    producer: P,
    consumer: &'a C,
    indices: Option<&'a Indices>,
}

impl<P: Producer, C: Consumer<P::Element>> Body<C::Output> for Pipeline<'_, P, C> {
    unsafe fn work(&self, merger: &Merger<'_, C::Output>, runner: &mut Runner<'_>) {
        let (mut producer_state, mut consumer_state) = Default::default();
        merger.work(runner, &mut |runner| {
            let mut output = None;
            loop {
                let (run, state, before) = (&runner.run, &mut consumer_state, output);
                let claim = self.indices.map(|indices| Claim(indices, run.items.clone()));
                // SAFETY: the pipeline is in one loop, which has each item in one run.
                let items = unsafe { self.producer.items(&mut producer_state, run.items.start, run.items.end) };
                if C::NEEDS.may_end_early {
                    output =
                        self.consumer.consume(Batch { state, run, claim, before, items: while_wanted(run, items) });
                    if output.as_ref().is_some_and(C::is_final) {
                        run.end_loop();
                    }
                } else {
                    output = self.consumer.consume(Batch { state, run, claim, before, items });
                }
                if !runner.go_on() {
                    return output;
                }
            }
        });
    }

    fn merge(&self, left: Option<C::Output>, right: Option<C::Output>) -> Option<C::Output> {
        self.consumer.merge_any(left, right)
    }
}

/// Looks before each item and not after it, since getting an item may run the user's closures.
#[inline]
pub(super) fn while_wanted<I: Iterator>(run: &Run<'_>, mut items: I) -> impl Iterator<Item = I::Item> {
    std::iter::from_fn(move || if run.is_wanted() { items.next() } else { None })
}

/// Makes a parallel iterator of each of these types, from how many items it has and how to have a run of them. The
/// second is the body of [`Producer::items`], and may rely on that contract and on indices that are in bounds.
macro_rules! sources {
    ($(impl[$($generics:tt)*] $source:ty => $item:ty {
        |$this:ident| $len:expr, |$start:ident, $end:ident| $items:expr $(, $open:item)?
    })*) => {$(
        impl<$($generics)*> Producer for $source {
            type Element = $item;
            type State = ();

            #[inline]
            unsafe fn items(&self, (): &mut (), $start: usize, $end: usize) -> impl Iterator<Item = $item> {
                let $this = self;
                assert!($start <= $end && $end <= $len);
                $items
            }

            $($open)?
        }

        impl<$($generics)*> $crate::parallel::ParallelIterator for $source {
            type Item = $item;

            const IS_INDEXED: bool = true;

            fn known_len(&self) -> usize {
                let $this = self;
                $len
            }

            #[inline]
            fn drive<C: Consumer<$item>>(self, plan: Plan<'_>, consumer: &C) -> Option<C::Output> {
                $crate::parallel::plumbing::drive(self, plan, consumer)
            }
        }

        impl<$($generics)*> $crate::parallel::IndexedParallelIterator for $source {
            fn into_producer(self) -> impl Producer<Element = $item> {
                self
            }
        }
    )*};
}
pub(super) use sources;
