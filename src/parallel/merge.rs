//! Putting the outputs of a loop's runs together, in order. This is compiled once for each type of output.
//!
//! A runner carries one output through neighbouring runs, and hands it in as a *piece* when it moves elsewhere.
//!
//! A sum of floats must not depend on who ran what. So there the items form *cells* of equal length, each cell is
//! folded from left to right, and the cells are merged in a fixed binary tree. A runner that begins in the middle of a
//! cell keeps the output of each item apart, until the start of the cell is at hand.

use std::ops::Range;

use super::driver::{Loop, Plan, Run, Runner};
use crate::base::SpinLock;
use crate::context::cancel;
use crate::runtime;

/// The longest cell that is more than a block. Each cell costs a call and a merge, and may have to be kept as items.
const CELL_LEN: usize = 256;
/// How many of the latest pieces are searched for one to merge with.
const PIECES_SEARCHED: usize = 256;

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

/// Adds the items of a run to the output of those just before it, if there is any.
pub(super) type Step<'a, O> = &'a mut dyn FnMut(&Run<'_>, &mut Option<O>);

/// A loop's items and their consumer, with all types erased but that of the output.
pub(super) trait Body<O>: Sync {
    /// Gives `runner` a step that has state of its own. The steps get each item at most once.
    fn with_step(&self, runner: &mut dyn FnMut(Step<'_, O>));

    fn merge(&self, left: O, right: O) -> O;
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

/// How a loop's runs are cut into the spans that go to its step.
struct Cells<'a> {
    shared: &'a Loop<'a>,
    /// The binary logarithm of the number of blocks in a cell. `None` if the grouping does not matter.
    blocks_log2: Option<u32>,
}

impl<'a> Cells<'a> {
    fn new(shared: &'a Loop<'a>, plan: &Plan<'_>, needs: Needs) -> Cells<'a> {
        // Under a limit the runners take turns at the blocks, so nearly every item would have to be kept.
        let may_keep_items = !needs.is_bulky && plan.limit.is_none() && plan.min_len == 1;
        let blocks = if may_keep_items { (CELL_LEN / shared.block_len).max(1) } else { 1 };
        Cells { shared, blocks_log2: needs.fixed_grouping.then(|| blocks.ilog2()) }
    }

    /// The span that ends with the first part of `items`, which are in the cell of `block`. It begins where `open`, the
    /// runner's last span, does if the same output is to go on. Moves `block` on when its cell ends.
    fn next_span(&self, open: Option<Span>, block: &mut usize, items: &Range<usize>) -> Span {
        let before = open.filter(|open| open.end == items.start);
        let Some(blocks_log2) = self.blocks_log2 else {
            return Span { start: before.map_or(items.start, |it| it.start), end: items.end, shape: Shape::Free };
        };
        let cell = *block >> blocks_log2;
        let [start, cell_end] = [cell, cell + 1].map(|cell| self.shared.first_item_of(cell << blocks_log2));
        let has_head = items.start == start || before.is_some_and(|it| it.shape == Shape::Head { cell });
        let end = if has_head { items.end.min(cell_end) } else { items.start + 1 };
        if end == cell_end {
            *block = (cell + 1) << blocks_log2;
        }
        match has_head {
            true if end == cell_end => Span { start, end, shape: Shape::Node { place: cell, height: 0 } },
            true => Span { start, end, shape: Shape::Head { cell } },
            false => Span { start: items.start, end, shape: Shape::Item { ends_cell: end == cell_end } },
        }
    }

    /// Does all that one runner claims, and gives the span of the output that is still open.
    fn run(&self, runner: &mut Runner<'_>, work: &mut dyn RunnerWork) -> Option<Span> {
        let mut open: Option<Span> = None;
        while let Some((mut block, mut run)) = runner.next() {
            let end = run.items.end;
            while run.items.start < end {
                let span = self.next_span(open, &mut block, &run.items);
                if let Some(last) = open.replace(span).filter(|last| last.start != span.start) {
                    work.close(last, last.end != span.start);
                }
                run.items.end = span.end;
                work.step(&run);
                run.items = span.end..end;
            }
        }
        open
    }
}

/// The part of a runner's work that depends on the type of the output.
trait RunnerWork {
    /// Adds the items of a run to the open output.
    fn step(&mut self, run: &Run<'_>);

    /// Puts the open output away, as that of `span`. `has_moved` says that the next span is not its neighbour.
    fn close(&mut self, span: Span, has_moved: bool);
}

type Piece<O> = (Span, Option<O>);

struct Merger<'a, O> {
    body: &'a dyn Body<O>,
    is_bulky: bool,
    handed_in: SpinLock<Vec<Piece<O>>>,
}

impl<O> Merger<'_, O> {
    fn merge(&self, left: Option<O>, right: Option<O>) -> Option<O> {
        match (left, right) {
            (Some(left), Some(right)) => Some(self.body.merge(left, right)),
            (left, right) => left.or(right),
        }
    }

    /// Merges into `piece` all that can be merged from the end of `earlier`.
    #[inline(never)]
    fn absorb(&self, earlier: &mut Vec<Piece<O>>, mut piece: Piece<O>) -> Piece<O> {
        while let Some(span) = earlier.last().and_then(|(last, _)| last.join(piece.0)) {
            piece = (span, self.merge(earlier.pop().and_then(|(_, output)| output), piece.1));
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
        for at in in_order(&mut pieces.iter().map(|(span, _)| span.start)) {
            let piece = self.absorb(&mut merged, (pieces[at].0, pieces[at].1.take()));
            merged.push(piece);
        }
        merged.into_iter().fold(None, |left, (_, right)| self.merge(left, right))
    }
}

/// The places of `keys`, least first. A sort is long code, which is better not compiled for each type of output.
fn in_order(keys: &mut dyn Iterator<Item = usize>) -> impl Iterator<Item = usize> + use<> {
    let mut keys: Vec<_> = keys.zip(0..).collect();
    keys.sort_unstable();
    keys.into_iter().map(|(_, at)| at)
}

struct Outputs<'a, O> {
    merger: &'a Merger<'a, O>,
    step: Step<'a, O>,
    open: Option<O>,
    closed: Vec<Piece<O>>,
}

impl<O> RunnerWork for Outputs<'_, O> {
    fn step(&mut self, run: &Run<'_>) {
        (self.step)(run, &mut self.open);
    }

    fn close(&mut self, span: Span, has_moved: bool) {
        if self.open.is_some() || span.shape != Shape::Free || self.merger.is_bulky {
            let piece = self.merger.absorb(&mut self.closed, (span, self.open.take()));
            self.closed.push(piece);
        }
        if has_moved && self.merger.is_bulky {
            self.merger.hand_in(&mut self.closed);
        }
    }
}

/// Runs a loop of `len` items, and gives their output if they have any.
#[inline(never)]
pub(super) fn run<O: Send>(plan: Plan<'_>, len: usize, needs: Needs, body: &dyn Body<O>) -> Option<O> {
    let merger = Merger { body, is_bulky: needs.is_bulky, handed_in: SpinLock::default() };
    // A loop that one runner has had alone allocates nothing.
    let whole = SpinLock::new(None);
    share(plan, len, needs, &|cells, runner| {
        body.with_step(&mut |step| {
            let mut outputs = Outputs { merger: &merger, step, open: None, closed: Vec::new() };
            match cells.run(runner, &mut outputs) {
                Some(span) if span.end - span.start == len => *whole.lock() = outputs.open,
                Some(span) => {
                    outputs.close(span, false);
                    if !outputs.closed.is_empty() {
                        merger.hand_in(&mut outputs.closed);
                    }
                }
                None => {}
            }
        });
    });
    whole.into_inner().or_else(|| merger.finish())
}

fn share(plan: Plan<'_>, len: usize, needs: Needs, work: &(dyn Fn(&Cells<'_>, &mut Runner<'_>) + Sync)) {
    cancel::checkpoint();
    if len > 0 {
        runtime::with_current(|runtime| {
            let shared = Loop::new(runtime, plan, len, needs.may_end_early);
            let cells = Cells::new(&shared, &plan, needs);
            shared.run(&|runner| work(&cells, runner));
        });
    }
}
