//! The blocks of a loop that nobody has claimed, as a range for each runner that owns one.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use crate::base::tuning::CUT_PRECISION;
use crate::base::{SpinLock, back_off_until};

type Unclaimed = CachePadded<SpinLock<Range<usize>>>;

pub(super) struct Ranges {
    /// The caller's, which has every block until they are dealt.
    first: Unclaimed,
    dealt: OnceLock<Dealt>,
}

struct Dealt {
    others: Box<[Unclaimed]>,
    /// For each range, how many bits its length has. These change seldom and lie close together, so a runner that is
    /// looking for blocks reads few cache lines, and none that the others use for each claim.
    sizes: Box<[AtomicU32]>,
}

fn bits_in(len: usize) -> u32 {
    usize::BITS - len.leading_zeros()
}

/// Where to cut about `offset` blocks off the front, into parts of about `part_len`. It is a round number, so that a
/// reduction has few partial results to keep.
fn cut(blocks: &Range<usize>, offset: usize, part_len: usize) -> usize {
    let alignment = 1 << (part_len / CUT_PRECISION).max(1).ilog2();
    ((blocks.start + offset + alignment / 2) / alignment * alignment).clamp(blocks.start, blocks.end)
}

impl Ranges {
    #[inline]
    pub(super) fn new(blocks: usize) -> Ranges {
        Ranges { first: CachePadded::new(SpinLock::new(0..blocks)), dealt: OnceLock::new() }
    }

    /// Makes room for `owners` ranges, and deals what the caller has left among the first `parts` of them. One caller
    /// gives `parts`, and the others wait for that one.
    pub(super) fn deal(&self, owners: usize, parts: Option<usize>) {
        let Some(parts) = parts else { return back_off_until(|| self.dealt.get().is_some()) };
        self.dealt.get_or_init(|| {
            let mut blocks = self.first.lock();
            let (all, part_len, spare) = (blocks.clone(), blocks.len() / parts, blocks.len() % parts);
            let start_of = |part: usize| match part {
                0 => all.start,
                _ if part >= parts => all.end,
                _ => cut(&all, part * part_len + part * spare / parts, part_len),
            };
            blocks.end = start_of(1);
            drop(blocks);
            let part = |index| start_of(index)..start_of(index + 1);
            Dealt {
                others: (1..owners).map(|index| CachePadded::new(SpinLock::new(part(index)))).collect(),
                sizes: (0..owners).map(|index| AtomicU32::new(bits_in(part(index).len()))).collect(),
            }
        });
    }

    /// Any index but zero needs the ranges to have been dealt.
    #[inline]
    fn get(&self, index: usize) -> &Unclaimed {
        if index == 0 { &self.first } else { &self.dealt.wait().others[index - 1] }
    }

    /// Claims from a range up to the next multiple of `stride`, which is a power of two.
    #[inline]
    pub(super) fn take_front(&self, index: usize, stride: usize) -> Range<usize> {
        let mut blocks = self.get(index).lock();
        let end = (blocks.start | (stride - 1)).saturating_add(1).min(blocks.end);
        let taken = std::mem::replace(&mut blocks.start, end)..end;
        if taken.is_empty() || bits_in(blocks.end - end) != bits_in(blocks.end - taken.start) {
            self.note_len(index, &blocks);
        }
        taken
    }

    /// The caller holds the range's lock.
    #[inline]
    fn note_len(&self, index: usize, blocks: &Range<usize>) {
        if let Some(size) = self.dealt.get().map(|dealt| &dealt.sizes[index])
            && size.load(Relaxed) != bits_in(blocks.len())
        {
            size.store(bits_in(blocks.len()), Relaxed);
        }
    }

    /// Claims for a runner whose `own` range is empty, or that has none. Gives an empty range if nothing is left.
    #[inline(never)]
    pub(super) fn take_elsewhere(&self, own: Option<usize>, stride: usize) -> Range<usize> {
        let next_range = || own.map_or_else(|| self.earliest(), |own| self.refill(own).then_some(own));
        let mut claims = std::iter::from_fn(next_range).map(|index| self.take_front(index, stride));
        claims.find(|blocks| !blocks.is_empty()).unwrap_or_default()
    }

    /// Moves the back half of one of the longest ranges into the empty one with this index. False if there is none.
    fn refill(&self, own: usize) -> bool {
        let sizes = &self.dealt.wait().sizes;
        loop {
            // Each runner has an order of its own among equals.
            let others = (own + 1..sizes.len()).chain(0..own).map(|index| (sizes[index].load(Relaxed), index));
            let Some((size @ 1.., victim)) = others.max_by_key(|&(size, _)| size) else { return false };
            let mut blocks = self.get(victim).lock();
            // If another runner has just had the same idea, this one looks again.
            let is_as_seen = bits_in(blocks.len()) >= size;
            let middle = if is_as_seen { cut(&blocks, blocks.len() / 2, blocks.len()) } else { blocks.end };
            let half = middle..std::mem::replace(&mut blocks.end, middle);
            self.note_len(victim, &blocks);
            drop(blocks);
            if !half.is_empty() {
                let mut blocks = self.get(own).lock();
                *blocks = half;
                self.note_len(own, &blocks);
                return true;
            }
        }
    }

    /// The index of the range that has the earliest block.
    fn earliest(&self) -> Option<usize> {
        let sizes = &self.dealt.wait().sizes;
        let in_use = (0..sizes.len()).filter(|&index| sizes[index].load(Relaxed) > 0);
        in_use.min_by_key(|&index| self.get(index).lock().start)
    }
}
