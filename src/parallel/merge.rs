//! Putting the outputs of a loop's runs together, in order. This is compiled once for each type of output.
//!
//! A runner carries one output through neighbouring runs, and hands it in as a *piece* when it moves elsewhere.
//!
//! A sum of floats must not depend on who ran what. So there the items form *cells* of equal length, each cell is
//! folded from left to right, and the cells are merged in a fixed binary tree. A runner that begins in the middle of a
//! cell keeps the output of each item apart, until the start of the cell is at hand.

use super::driver::{self, Plan, Runner};
use crate::base::SpinLock;
use crate::base::tuning::PIECES_SEARCHED;

/// What a consumer needs of the loop.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// An output may make the later items pointless.
    pub(super) may_end_early: bool,
    /// The result may depend on how the outputs are grouped.
    pub(super) fixed_grouping: bool,
    /// An output may be large, or slow to merge. So outputs are merged as they come, and never kept item by item.
    pub(super) is_bulky: bool,
}

/// A loop's items and their consumer, with all types erased but that of the output.
pub(super) trait Body<O>: Sync {
    /// Calls [`Merger::work`], with a step that has state of its own.
    ///
    /// # Safety
    /// All the calls are for one loop, each with a runner as the driver has given it. So no item is in two runs.
    unsafe fn work(&self, merger: &Merger<'_, O>, runner: &mut Runner<'_>);

    fn merge(&self, left: Option<O>, right: Option<O>) -> Option<O>;
}

/// Which items an output stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Span {
    start: usize,
    end: usize,
    shape: Shape,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// Any items, where the grouping does not matter.
    Free,
    /// The first items of this cell.
    Head { cell: usize },
    /// One item in the middle of a cell, which may be its last.
    Item { ends_cell: bool },
    /// A node of the tree, with its place among those of its height. A whole cell has a height of zero.
    Node { place: usize, height: u32 },
}

impl Span {
    /// The two together, if their outputs may be merged now.
    #[inline]
    fn join(self, right: Span) -> Option<Span> {
        let shape = match (self.shape, right.shape) {
            _ if self.end != right.start => return None,
            (Shape::Free, _) | (Shape::Head { .. }, Shape::Item { ends_cell: false }) => self.shape,
            (Shape::Head { cell }, Shape::Item { ends_cell: true }) => Shape::Node { place: cell, height: 0 },
            (Shape::Node { place, height }, Shape::Node { height: other, .. }) if height == other && place % 2 == 0 => {
                Shape::Node { place: place / 2, height: height + 1 }
            }
            _ => return None,
        };
        Some(Span { start: self.start, end: right.end, shape })
    }
}

impl Runner<'_> {
    /// Prepares for the step that has the latest run, or its next item alone. `rest` is the end of a run that is being
    /// had item by item. Gives the shape that the output has if it reaches `stop`, and the one that it has otherwise.
    #[inline]
    fn begin_span(&mut self, rest: &mut usize) -> [Shape; 2] {
        let Some(cell_log2) = self.shared.cell_log2 else {
            self.stop = usize::MAX;
            return [Shape::Free; 2];
        };
        let cell = self.block >> cell_log2;
        self.stop = self.shared.first_item_of((cell + 1) << cell_log2);
        if self.block == cell << cell_log2 {
            return [Shape::Node { place: cell, height: 0 }, Shape::Head { cell }];
        }
        let next = self.run.items.start + 1;
        let ends_cell = next == self.stop;
        (*rest, self.run.items.end, self.stop) = (self.run.items.end, next, next);
        [Shape::Item { ends_cell }; 2]
    }

    /// Says whether anything is left, and leaves that as the latest run.
    #[inline]
    fn end_span(&mut self, rest: usize) -> bool {
        if self.done < rest {
            self.run.items = self.done..rest;
        } else if self.done == self.stop {
            self.claim();
        }
        !self.run.items.is_empty()
    }
}

type Piece<O> = (Span, Option<O>);

pub(super) struct Merger<'a, O> {
    body: &'a dyn Body<O>,
    len: usize,
    is_bulky: bool,
    handed_in: SpinLock<Vec<Piece<O>>>,
    /// The output of a loop that one runner has had alone, which then allocates nothing.
    whole: SpinLock<Option<Option<O>>>,
}

impl<O> Merger<'_, O> {
    /// Does all that one runner claims, and hands the output in. `step` makes an output of the runner's run, and of
    /// those that it [goes on](Runner::go_on) to.
    #[inline(never)]
    pub(super) fn work(&self, runner: &mut Runner<'_>, step: &mut dyn FnMut(&mut Runner<'_>) -> Option<O>) {
        let mut pieces = Vec::new();
        loop {
            let (start, mut rest) = (runner.run.items.start, 0);
            let [complete, partial] = runner.begin_span(&mut rest);
            let output = step(runner);
            let shape = if runner.done == runner.stop { complete } else { partial };
            let span = Span { start, end: runner.done, shape };
            let piece = if pieces.is_empty() { (span, output) } else { self.absorb(&mut pieces, (span, output)) };
            if piece.0.end - piece.0.start == self.len {
                *self.whole.lock() = Some(piece.1);
                return;
            }
            if piece.1.is_some() || span.shape != Shape::Free || self.is_bulky {
                pieces.push(piece);
            }
            let has_more = runner.end_span(rest);
            if !pieces.is_empty() && (!has_more || (self.is_bulky && runner.run.items.start != span.end)) {
                self.hand_in(&mut pieces);
            }
            if !has_more {
                return;
            }
        }
    }

    /// Merges into `piece` all that can be merged from the end of `earlier`.
    #[inline]
    fn absorb(&self, earlier: &mut Vec<Piece<O>>, mut piece: Piece<O>) -> Piece<O> {
        while let Some(span) = earlier.last().and_then(|(last, _)| last.join(piece.0)) {
            piece = (span, self.body.merge(earlier.pop().and_then(|(_, output)| output), piece.1));
        }
        piece
    }

    #[inline(never)]
    fn hand_in(&self, pieces: &mut Vec<Piece<O>>) {
        if !self.is_bulky {
            return self.handed_in.lock().append(pieces);
        }
        while let Some(piece) = pieces.pop() {
            let mut others = self.handed_in.lock();
            let is_partner = |&at: &usize| piece.0.join(others[at].0).or(others[at].0.join(piece.0)).is_some();
            let Some(at) = (0..others.len()).rev().take(PIECES_SEARCHED).find(is_partner) else {
                others.push(piece);
                continue;
            };
            let other = others.swap_remove(at);
            drop(others);
            let (left, right) = if other.0.start < piece.0.start { (other, piece) } else { (piece, other) };
            pieces.push(left);
            let merged = self.absorb(pieces, right);
            pieces.push(merged);
        }
    }

    #[inline(never)]
    fn finish(&self) -> Option<O> {
        let (mut pieces, mut merged) = (std::mem::take(&mut *self.handed_in.lock()), Vec::new());
        if pieces.len() <= 1 {
            return pieces.pop()?.1;
        }
        for at in in_order(&mut pieces.iter().map(|(span, _)| span.start)) {
            let piece = self.absorb(&mut merged, (pieces[at].0, pieces[at].1.take()));
            merged.push(piece);
        }
        merged.into_iter().fold(None, |left, (_, right)| self.body.merge(left, right))
    }
}

/// The places of `keys`, least first. A sort is long code, which is better not compiled for each type of output.
fn in_order(keys: &mut dyn Iterator<Item = usize>) -> impl Iterator<Item = usize> + use<> {
    let mut keys: Vec<_> = keys.zip(0..).collect();
    keys.sort_unstable();
    keys.into_iter().map(|(_, at)| at)
}

/// Runs a loop of `len` items, and gives their output if they have any.
///
/// # Safety
/// `body` is in no other loop, before or after.
#[inline(never)]
pub(super) unsafe fn run<O: Send>(plan: &Plan<'_>, len: usize, needs: Needs, body: &dyn Body<O>) -> Option<O> {
    let (handed_in, whole) = Default::default();
    let merger = Merger { body, len, is_bulky: needs.is_bulky, handed_in, whole };
    // SAFETY: this is the one loop.
    driver::share(plan, len, needs, &|runner| unsafe { body.work(&merger, runner) });
    let whole = merger.whole.lock().take();
    whole.unwrap_or_else(|| merger.finish())
}
