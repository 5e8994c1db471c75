//! Folding the items into as few accumulators as the division of the loop allows.

use std::ops::ControlFlow::Continue;

use super::driver::Call;
use super::feed::{Consumer, Feed};
use super::items::PartUser;
use super::part::Part;

pub(super) struct Fold<'a, I, S, M> {
    pub(super) call: Call<'a>,
    pub(super) init: I,
    pub(super) step: S,
    pub(super) merge: M,
}

impl<Item, A: Send, I, S, M> PartUser<Item> for Fold<'_, I, S, M>
where
    I: Fn() -> A + Sync,
    S: Fn(A, Item) -> A + Sync,
    M: Fn(A, A) -> A + Sync,
{
    type Output = A;

    fn call<P: Part<Item = Item>>(self, part: P) -> A {
        self.call.run(part, &self, |all| all.map_or_else(&self.init, |all| *all))
    }
}

impl<Item, A: Send, I, S, M> Consumer<Item> for Fold<'_, I, S, M>
where
    I: Fn() -> A + Sync,
    S: Fn(A, Item) -> A + Sync,
    M: Fn(A, A) -> A + Sync,
{
    /// Boxed, since an accumulator may be a large array.
    type Output = Option<Box<A>>;

    fn empty(&self) -> Option<Box<A>> {
        None
    }

    #[inline(never)]
    fn consume(&self, before: Option<Box<A>>, feed: &mut impl Feed<Item = Item>) -> Option<Box<A>> {
        let step = &self.step;
        // The first accumulator is made as part of an item, so that one that waits holds no other item up.
        let mut boxed = before
            .or_else(|| feed.fold(1, None, drop, |_, (), item| Continue(Some(Box::new(step((self.init)(), item))))))?;
        *boxed = feed.fold(usize::MAX, *boxed, drop, move |sum, (), item| Continue(step(sum, item)));
        Some(boxed)
    }

    #[inline(never)]
    fn merge(&self, left: Option<Box<A>>, right: Option<Box<A>>) -> Option<Box<A>> {
        match (left, right) {
            (Some(mut left), Some(right)) => {
                *left = (self.merge)(*left, *right);
                Some(left)
            }
            (left, right) => left.or(right),
        }
    }
}
