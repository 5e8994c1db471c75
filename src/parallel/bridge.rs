//! A loop over any iterator, whose runners take turns at its `next`.

use std::iter;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::driver::{Feed, Plan, Run, count_workers};
use super::merge::Needs;
use super::plumbing::{Batch, Consumer};
use super::{IntoParallelIterator, ParallelIterator};
use crate::base::impl_debug;
use crate::base::tuning::IN_FLIGHT_PER_WORKER;
use crate::context::cancel;
use crate::runtime::{self, Worker};
use crate::sync::Mutex;
use crate::task::yield_now;

/// Gives [`par_bridge`](Self::par_bridge) to std's iterators.
pub trait ParallelBridge: Iterator<Item: Send> + Send + Sized {
    /// The items of this iterator, which may be endless, and whose `next` may wait.
    ///
    /// Items start in order, and an error or a find is the earliest item's. But other results are combined in no set
    /// order: [`stream`](super::stream) keeps it. A loop that ends early first lets a call of `next` return.
    ///
    /// ```
    /// use marline::prelude::*;
    ///
    /// assert_eq!("to be\nor not to be".lines().par_bridge().map(str::len).max(), Some(12));
    /// ```
    fn par_bridge(self) -> Bridge<Self> {
        Bridge(self)
    }
}

impl<I: Iterator<Item: Send> + Send> ParallelBridge for I {}

#[must_use = "an iterator does nothing until it is consumed"]
pub struct Bridge<I>(I);

impl_debug!([I] Bridge<I>, |_| {} ..);

impl<I: Iterator<Item: Send> + Send> ParallelIterator for Bridge<I> {
    type Item = I::Item;

    /// It runs a loop that has one item for each runner, in which that runner takes all that it can get.
    fn drive<C: Consumer<I::Item>>(self, plan: Plan<'_>, consumer: &C) -> Option<C::Output> {
        let source = Mutex::new(Source { items: self.0, taken: 0, is_open: true });
        let takers = Takers { source, queued: AtomicUsize::new(0), end: AtomicUsize::new(usize::MAX), consumer };
        let runners = plan.limit.unwrap_or_else(|| IN_FLIGHT_PER_WORKER * runtime::with_current(count_workers));
        (0..runners).into_par_iter().drive(Plan { min_len: 1, feed: Some(&takers), ..plan }, &takers)?.output
    }
}

struct Source<I> {
    items: I,
    taken: usize,
    is_open: bool,
}

struct Takers<'a, I, C> {
    /// The lock is one of ours, since `next` may wait.
    source: Mutex<Source<I>>,
    /// How many runners are waiting for that lock.
    queued: AtomicUsize,
    /// The number of the first item that is no longer wanted.
    end: AtomicUsize,
    consumer: &'a C,
}

impl<I: Iterator, C> Takers<'_, I, C> {
    /// The next item and its number, if one is left and `is_wanted`.
    #[inline]
    fn take(&self, is_wanted: impl FnOnce() -> bool) -> Option<(usize, I::Item)> {
        Worker::give_turn_if_due();
        cancel::checkpoint();
        let mut source = self.source.try_lock().unwrap_or_else(|| {
            self.queued.fetch_add(1, Relaxed);
            let source = self.source.lock();
            self.queued.fetch_sub(1, Relaxed);
            source
        });
        // It stays closed if `next` ends or unwinds.
        if !(std::mem::take(&mut source.is_open) && is_wanted()) {
            return None;
        }
        let (number, item) = (source.taken, source.items.next()?);
        (source.is_open, source.taken) = (true, (number + 1).min(usize::MAX - 1));
        Some((number, item))
    }
}

impl<I: Send, C: Sync> Feed for Takers<'_, I, C> {
    fn wait_for_demand(&self) {
        while self.source.lock().is_open && self.queued.load(Relaxed) > 0 {
            yield_now();
        }
    }

    fn is_unread(&self) -> bool {
        self.source.try_lock().is_some_and(|source| source.is_open)
    }
}

struct Taken<O> {
    output: Option<O>,
    /// The number of the item that has made the output final, or else the greatest.
    ended_at: usize,
}

impl<I: Iterator + Send, C: Consumer<I::Item>> Consumer<usize> for Takers<'_, I, C> {
    type Output = Taken<C::Output>;
    type State = C::State;

    const NEEDS: Needs = Needs { is_bulky: C::NEEDS.is_bulky, ..Needs::NONE };

    fn consume(&self, batch: Batch<'_, C::State, Self::Output, impl Iterator<Item = usize>>) -> Option<Self::Output> {
        let (state, runners) = (batch.state, batch.run);
        let (mut run, mut output, mut ended_at) = (Run { end: &self.end, ..runners.clone() }, None, usize::MAX);
        if C::NEEDS.may_end_early {
            let is_wanted = || self.end.load(Relaxed) == usize::MAX && runners.plan.is_wanted();
            while let Some((number, item)) = self.take(is_wanted) {
                run.items = number..number + 1;
                let items = iter::once(item);
                output = self.consumer.consume(Batch { state, run: &run, claim: None, before: output, items });
                if output.as_ref().is_some_and(C::is_final) {
                    run.end_loop();
                    ended_at = number;
                    break;
                }
            }
        } else {
            let items = iter::from_fn(|| Some(self.take(|| true)?.1));
            output = self.consumer.consume(Batch { state, run: &run, claim: None, before: None, items });
        }
        // No more runners are needed.
        runners.end_loop();
        self.merge_any(batch.before, Some(Taken { output, ended_at }))
    }

    fn merge(&self, left: Self::Output, right: Self::Output) -> Self::Output {
        let (left, right) = if right.ended_at < left.ended_at { (right, left) } else { (left, right) };
        Taken { output: self.consumer.merge_any(left.output, right.output), ended_at: left.ended_at }
    }
}
