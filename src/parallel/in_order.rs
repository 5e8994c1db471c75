//! Going through a loop in blocks that double in length, for a search that wants the earliest item.
//!
//! Halving hands out the far half first, and a worker that has begun on that may never come back to the near items. So
//! each block waits for those before it. It waits only so long, since they may be waiting for an item of its own.

use std::time::Duration;

use super::driver::Driver;
use super::feed::{Consumer, Handover};
use super::part::Part;
use crate::sync::{Event, WaitGroup};
use crate::task::join_at;

const FIRST_BLOCK: usize = 1 << 14;
const PATIENCE: Duration = Duration::from_millis(10);
/// The patience grows faster than the blocks do, so that the workers catch up with all that has been begun.
const PATIENCE_GROWTH: u32 = 4;

#[derive(Clone, Copy)]
struct Block<'a> {
    len: usize,
    /// How long the next block waits for this one.
    patience: Duration,
    /// Counts the blocks that have begun and not ended.
    unfinished: &'a WaitGroup,
}

impl<C> Driver<'_, C> {
    pub(super) fn lead_in_order<P: Part>(&self, before: C::Output, first: usize, part: P) -> C::Output
    where
        C: Consumer<P::Item>,
    {
        let block = Block { len: FIRST_BLOCK, patience: PATIENCE, unfinished: &WaitGroup::new(0) };
        self.run_blocks(before, first, part, block)
    }

    fn run_blocks<P: Part>(&self, before: C::Output, first: usize, part: P, block: Block<'_>) -> C::Output
    where
        C: Consumer<P::Item>,
    {
        if part.len() <= block.len {
            return self.lead(before, first, part);
        }
        let ((near, far), handover, has_ended) = (part.split(block.len), Handover::new(self.consumer), Event::manual());
        block.unfinished.add(1);
        let run_near = || {
            handover.put(self.run(before, first, near));
            block.unfinished.done();
            has_ended.signal();
        };
        let run_far = |this: &Self, before, first, far| {
            let mut next = Block { len: block.len.saturating_mul(2), ..block };
            if has_ended.wait_timeout(block.patience) {
                block.unfinished.wait_timeout(PATIENCE);
            } else {
                next.patience = block.patience.saturating_mul(PATIENCE_GROWTH);
            }
            this.run_blocks(before, first, far, next)
        };
        let ((), far) =
            join_at(self.call.site, run_near, || self.enter(handover.take(), first + block.len, far, run_far));
        handover.merge_with(far)
    }
}
