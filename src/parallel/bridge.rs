//! A loop over any iterator, whose runners take turns at its `next`.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::driver::{Plan, Run};
use super::merge::Needs;
use super::plumbing::{Consumer, opaque};
use super::{IntoParallelIterator, ParallelIterator};
use crate::context::cancel;
use crate::runtime::Worker;
use crate::sync::Mutex;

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

opaque!(Bridge<I>);

impl<I: Iterator<Item: Send> + Send> ParallelIterator for Bridge<I> {
    type Item = I::Item;

    /// It runs a loop that has one item for each runner, in which that runner takes all that it can get.
    fn drive<C: Consumer<I::Item>>(self, plan: Plan<'_>, consumer: &C) -> Option<C::Output> {
        let source = Mutex::new(Shared { items: self.0, taken: 0, is_open: true });
        let takers = Takers { source, has_ended: AtomicBool::new(false), consumer, run: Run::apart(&plan) };
        (0..plan.runners()).into_par_iter().drive(Plan { min_len: 1, ..plan }, &takers)?.output
    }
}

struct Shared<I> {
    items: I,
    taken: u64,
    is_open: bool,
}

struct Takers<'a, I, C> {
    /// The lock is one of ours, since `next` may wait.
    source: Mutex<Shared<I>>,
    /// A runner has stopped taking. This is outside the lock, which runners that wait in `next` may hold for long.
    has_ended: AtomicBool,
    consumer: &'a C,
    run: Run<'a>,
}

struct Taken<O> {
    output: Option<O>,
    /// The number of the item that has made the output final, or else the greatest.
    ended_at: u64,
}

impl<I: Iterator + Send, C: Consumer<I::Item>> Consumer<usize> for Takers<'_, I, C> {
    type Output = Taken<C::Output>;
    type State = C::State;

    const NEEDS: Needs = Needs { is_bulky: C::NEEDS.is_bulky, ..Needs::NONE };

    fn consume(
        &self,
        state: &mut C::State,
        run: &Run<'_>,
        before: Option<Self::Output>,
        _: impl Iterator<Item = usize>,
    ) -> Option<Self::Output> {
        let latest = Cell::new(0);
        let is_wanted = || !self.has_ended.load(Relaxed) && run.plan.is_wanted();
        let take = || {
            Worker::give_turn_if_due();
            cancel::checkpoint();
            let mut source = self.source.lock();
            // It stays closed if `next` ends or unwinds.
            if !std::mem::take(&mut source.is_open) || (C::NEEDS.may_end_early && !is_wanted()) {
                return None;
            }
            let item = source.items.next()?;
            (source.is_open, source.taken) = (true, source.taken + 1);
            latest.set(source.taken);
            Some(item)
        };
        let output = self.consumer.consume(state, &self.run, None, std::iter::from_fn(take));
        run.end_loop();
        let is_final = output.as_ref().is_some_and(C::is_final);
        self.has_ended.store(true, Relaxed);
        self.merge_any(before, Some(Taken { output, ended_at: if is_final { latest.get() } else { u64::MAX } }))
    }

    fn merge(&self, left: Self::Output, right: Self::Output) -> Self::Output {
        let (left, right) = if right.ended_at < left.ended_at { (right, left) } else { (left, right) };
        Taken { output: self.consumer.merge_any(left.output, right.output), ended_at: left.ended_at }
    }
}
