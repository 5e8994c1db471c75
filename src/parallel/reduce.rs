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

const LONGEST_BLOCK: usize = 1024;
/// So that a short loop with a slow `reduce` still has something to share.
const FEWEST_BLOCKS: usize = 4;
/// Up to a block of results may have to be kept, so results that are larger or own anything are not put in blocks.
const LARGEST_RESULT_IN_BLOCKS: usize = 128;

pub(super) struct MapReduce<'a, M, F>(pub(super) Call<'a>, pub(super) M, pub(super) F);

impl<Item, R: Send, M: Fn(Item) -> R + Sync, F: Fn(R, R) -> R + Sync> PartUser<Item> for MapReduce<'_, M, F> {
    type Output = Option<R>;

    #[inline]
    fn call<P: Part<Item = Item>>(self, part: P) -> Option<R> {
        let is_plain = !std::mem::needs_drop::<R>() && size_of::<R>() <= LARGEST_RESULT_IN_BLOCKS;
        let block = if is_plain { 1 << (part.len() / FEWEST_BLOCKS).clamp(1, LONGEST_BLOCK).ilog2() } else { 1 };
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

    /// Adds the next piece, and combines all that can now be combined.
    #[inline]
    fn push<R>(&self, pieces: &mut Vec<Piece<R>>, mut piece: Piece<R>)
    where
        F: Fn(R, R) -> R,
    {
        let is_left_sibling =
            |last: &Piece<R>, len| last.len == len && len >= self.block && last.first.trailing_zeros() > len.ilog2();
        while let Some(last) = pieces.pop_if(|last| self.is_start_of_block(last) || is_left_sibling(last, piece.len)) {
            piece = Piece { first: last.first, len: last.len + piece.len, value: (self.reduce)(last.value, piece.value) };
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
        let (map, reduce) = (&self.map, &self.reduce);
        while let Some(first) = feed.next_index() {
            let piece = if let Some(Piece { first, len, value }) = pieces.pop_if(|last| self.is_start_of_block(last)) {
                let add = move |(len, value), (), item| Continue((len + 1, reduce(value, map(item))));
                let (len, value) = feed.fold(self.block - len, (len, value), drop, add);
                Some(Piece { first, len, value })
            } else {
                let value = feed.fold(1, None, drop, |_, (), item| Continue(Some(map(item))));
                value.map(|value| Piece { first, len: 1, value })
            };
            piece.into_iter().for_each(|piece| self.push(&mut pieces, piece));
        }
        pieces
    }

    fn merge(&self, mut left: Vec<Piece<R>>, right: Vec<Piece<R>>) -> Vec<Piece<R>> {
        right.into_iter().for_each(|piece| self.push(&mut left, piece));
        left
    }
}
