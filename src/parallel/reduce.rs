//! Combining the results of the items in an order that does not depend on how the loop was divided.
//!
//! The items form *blocks* of equal length. The results of a block are combined from left to right, which the compiler
//! can vectorise, and the blocks in a binary tree. A part of the loop combines what it can, and leaves the rest of its
//! results as they are until it is merged with the part before it.

use std::ops::ControlFlow::Continue;

use super::driver::Call;
use super::feed::{Consumer, Feed};
use super::items::PartUser;
use super::part::Part;

/// Pairs of the fewest blocks and the longest block, of which a loop follows whichever gives the longer. Each block has
/// a fixed cost. But a slow `reduce` can be shared only between blocks, and a long loop should seldom have to divide
/// one.
const BLOCK_LIMITS: [(usize, usize); 2] = [(4, 4096), (64, 32768)];
/// Up to a block of results may have to be kept, so results that are larger or own anything are not put in blocks.
const LARGEST_RESULT_IN_BLOCKS: usize = 64;

pub(super) struct MapReduce<'a, M, F>(pub(super) Call<'a>, pub(super) M, pub(super) F);

impl<Item, R: Send, M: Fn(Item) -> R + Sync, F: Fn(R, R) -> R + Sync> PartUser<Item> for MapReduce<'_, M, F> {
    type Output = Option<R>;

    #[inline]
    fn call<P: Part<Item = Item>>(self, part: P) -> Option<R> {
        let is_plain = !std::mem::needs_drop::<R>() && size_of::<R>() <= LARGEST_RESULT_IN_BLOCKS;
        let [short, long] = BLOCK_LIMITS.map(|(fewest, longest)| (part.len() / fewest).clamp(1, longest));
        let block = if is_plain { 1 << short.max(long).ilog2() } else { 1 };
        let reducer = Reducer { map: self.1, reduce: self.2, block };
        self.0.run(part, &reducer, |pieces| {
            pieces.into_iter().rev().map(|piece| piece.value).reduce(|right, left| (reducer.reduce)(left, right))
        })
    }
}

/// The combined result of a node of the tree, of the start of a block, or of one item in the middle of a block.
struct Piece<R> {
    first: usize,
    len: usize,
    value: R,
}

struct Reducer<M, F> {
    map: M,
    reduce: F,
    /// A power of two.
    block: usize,
}

impl<M, F> Reducer<M, F> {
    fn is_start_of_block<R>(&self, piece: &Piece<R>) -> bool {
        piece.first & (self.block - 1) == 0 && piece.len < self.block
    }

    /// Out of line, so that the value can stay in a register.
    #[inline(never)]
    fn continue_block<R, Item>(&self, start: Piece<R>, feed: &mut impl Feed<Item = Item>) -> Piece<R>
    where
        M: Fn(Item) -> R,
        F: Fn(R, R) -> R,
    {
        let (map, reduce) = (&self.map, &self.reduce);
        let add = move |(len, value), (), item| Continue((len + 1, reduce(value, map(item))));
        let (len, value) = feed.fold(self.block - start.len, (start.len, start.value), drop, add);
        Piece { first: start.first, len, value }
    }

    /// Adds the next piece, and combines all that can now be combined.
    #[inline]
    fn push<R>(&self, pieces: &mut Vec<Piece<R>>, mut piece: Piece<R>)
    where
        F: Fn(R, R) -> R,
    {
        let is_left_sibling = |last: &Piece<R>, len: usize| {
            last.len == len && len >= self.block && last.first.trailing_zeros() > len.ilog2()
        };
        while let Some(last) = pieces.pop_if(|last| self.is_start_of_block(last) || is_left_sibling(last, piece.len)) {
            piece =
                Piece { first: last.first, len: last.len + piece.len, value: (self.reduce)(last.value, piece.value) };
        }
        pieces.push(piece);
    }
}

impl<Item, R: Send, M: Fn(Item) -> R + Sync, F: Fn(R, R) -> R + Sync> Consumer<Item> for Reducer<M, F> {
    type Output = Vec<Piece<R>>;

    #[inline]
    fn empty(&self) -> Vec<Piece<R>> {
        Vec::new()
    }

    fn consume(&self, mut pieces: Vec<Piece<R>>, feed: &mut impl Feed<Item = Item>) -> Vec<Piece<R>> {
        while let Some(first) = feed.next_index() {
            if let Some(start) = pieces.pop_if(|last| self.is_start_of_block(last)) {
                let piece = self.continue_block(start, feed);
                self.push(&mut pieces, piece);
            } else {
                // This is either the first item of a block, or all of a block that another part has begun.
                let offset = first & (self.block - 1);
                let keep = |mut pieces, first, item| {
                    self.push(&mut pieces, Piece { first, len: 1, value: (self.map)(item) });
                    Continue(pieces)
                };
                pieces = feed.fold(if offset == 0 { 1 } else { self.block - offset }, pieces, |index| index, keep);
            }
        }
        pieces
    }

    fn merge(&self, mut left: Vec<Piece<R>>, right: Vec<Piece<R>>) -> Vec<Piece<R>> {
        right.into_iter().for_each(|piece| self.push(&mut left, piece));
        left
    }
}
