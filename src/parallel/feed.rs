//! The two sides of a loop: what hands out items, and what makes something of them.

use std::ops::ControlFlow;

use crate::base::SpinLock;

/// Consecutive items, of which it may give only the first few.
///
/// # Safety
/// Among all the feeds of one loop, `slot` is called at most once with each index. Each is below the loop's length, and
/// they count up from [`Feed::next_index`].
pub(super) unsafe trait Feed {
    type Item;

    /// The place of the next item in the whole loop, or `None` if this feed will give no more.
    fn next_index(&self) -> Option<usize>;

    /// Folds up to `most` items into `state`. It may stop before any, and gives no more after a `Break`.
    ///
    /// Each step also gets what `slot` makes of the item's index, which must involve no code of the user's.
    fn fold<S, X>(
        &mut self,
        most: usize,
        state: S,
        slot: impl Fn(usize) -> X,
        step: impl Fn(S, X, Self::Item) -> ControlFlow<S, S>,
    ) -> S;
}

/// What a loop does with its items.
pub(super) trait Consumer<Item>: Sync {
    /// What it has made of some consecutive items. It is kept at each level of a recursion, so it should be small.
    type Output: Send;

    /// The output of no items.
    fn empty(&self) -> Self::Output;

    /// Adds all that `feed` gives to the output of the items just before.
    fn consume(&self, before: Self::Output, feed: &mut impl Feed<Item = Item>) -> Self::Output;

    /// Joins the outputs of neighbours.
    fn merge(&self, left: Self::Output, right: Self::Output) -> Self::Output;
}

/// The output of the first side of a `join`. If the second side begins later it adds to that, which saves a merge.
pub(super) struct Handover<'a, C: Consumer<Item>, Item> {
    consumer: &'a C,
    output: SpinLock<Option<C::Output>>,
}

impl<'a, C: Consumer<Item>, Item> Handover<'a, C, Item> {
    #[inline]
    pub(super) fn new(consumer: &'a C) -> Self {
        Handover { consumer, output: SpinLock::new(None) }
    }

    #[inline]
    pub(super) fn put(&self, output: C::Output) {
        *self.output.lock() = Some(output);
    }

    #[inline]
    pub(super) fn take(&self) -> C::Output {
        let output = self.output.lock().take();
        output.unwrap_or_else(|| self.consumer.empty())
    }

    #[inline]
    pub(super) fn merge_with(self, second: C::Output) -> C::Output {
        match self.output.into_inner() {
            Some(first) => self.consumer.merge(first, second),
            None => second,
        }
    }
}

/// The feed of one item.
pub(super) struct Lone<P> {
    index: usize,
    part: Option<P>,
}

impl<P> Lone<P> {
    /// # Safety
    /// `index` is the place of the part's one item in its loop.
    pub(super) unsafe fn new(index: usize, part: P) -> Lone<P> {
        Lone { index, part: Some(part) }
    }
}

// SAFETY: it gives its own item, once.
unsafe impl<P: super::part::Part> Feed for Lone<P> {
    type Item = P::Item;

    fn next_index(&self) -> Option<usize> {
        self.part.as_ref().map(|_| self.index)
    }

    fn fold<S, X>(
        &mut self,
        most: usize,
        state: S,
        slot: impl Fn(usize) -> X,
        step: impl Fn(S, X, P::Item) -> ControlFlow<S, S>,
    ) -> S {
        let Some(part) = self.part.take_if(|_| most > 0) else { return state };
        let (ControlFlow::Continue(state) | ControlFlow::Break(state)) =
            step(state, slot(self.index), part.into_item());
        state
    }
}
