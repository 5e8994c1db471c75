//! How many jobs a worker takes from another queue at a time.
//!
//! One, as a rule, which keeps the order of the shared queue and spreads large jobs. But each visit takes cache lines
//! from whoever is filling that queue, which costs both of them far more than a tiny job does. So while its jobs are
//! tiny a worker doubles its batch, and lets a few microseconds pass before it returns to a queue that it has drained.

use std::cell::Cell;
use std::time::Instant;

use crate::base::tuning::{FEW_JOBS, LARGEST_BATCH, TINY, WAKE_TIME};

pub(super) struct StealBatch {
    size: Cell<usize>,
    /// When the worker last took jobs, and how many. `None` once their time has been accounted for.
    last_taken: Cell<Option<(Instant, usize)>>,
    next_visit: Cell<Option<Instant>>,
}

impl StealBatch {
    pub(super) fn new() -> StealBatch {
        StealBatch { size: Cell::new(1), last_taken: Cell::new(None), next_visit: Cell::new(None) }
    }

    /// How many to take, for a worker whose own queue has run dry. Zero if it is too soon.
    pub(super) fn size(&self, now: impl Fn() -> Instant) -> usize {
        if let Some((at, jobs)) = self.last_taken.take() {
            let size = if now() - at < TINY * jobs as u32 { self.size.get() * 2 } else { 1 };
            self.size.set(size.min(LARGEST_BATCH));
            self.next_visit.set((size > LARGEST_BATCH && jobs < FEW_JOBS).then(|| at + WAKE_TIME));
        }
        if self.next_visit.get().is_some_and(|next| now() < next) {
            return 0;
        }
        self.next_visit.set(None);
        self.size.get()
    }

    pub(super) fn note_taken(&self, jobs: usize, now: Instant) {
        self.last_taken.set(Some((now, jobs)));
    }

    /// Notes that another thread was waiting for this worker's last jobs, so a pause would only delay the next.
    pub(super) fn note_awaited(&self) {
        self.size.set(self.size.get().min(FEW_JOBS));
        self.next_visit.set(None);
    }

    pub(super) fn is_pausing(&self, now: Instant) -> bool {
        self.next_visit.get().is_some_and(|next| now < next)
    }

    /// For a worker that has found nothing for so long that it goes to sleep.
    pub(super) fn reset(&self) {
        self.size.set(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_double_while_jobs_are_tiny_and_fall_to_one_when_they_are_not() {
        let (batch, now) = (StealBatch::new(), Instant::now());
        let after = |jobs, time| {
            batch.note_taken(jobs, now);
            batch.size(|| now + time)
        };
        let sizes: Vec<_> = (0..10).map(|_| after(FEW_JOBS, TINY)).collect();
        assert_eq!(sizes, [2, 4, 8, 16, 32, 64, 128, 256, 256, 256]);
        assert_eq!(after(FEW_JOBS - 1, TINY), 0, "a drained queue is left alone for a moment");
        assert_eq!(after(FEW_JOBS, TINY * FEW_JOBS as u32), 1);
    }
}
