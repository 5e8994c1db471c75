//! One job that every idle worker may run, which is how a loop reaches many workers at once.
//!
//! Jobs in a deque go to thieves one after another, and a tree of forks takes a steal for each level. The board is one
//! cache line that all searchers watch. Its poster opens some *places*, and a worker takes one with a single
//! subtraction. The poster then closes the board, which tells it how many workers have come, and waits for those.
//! Only then may anybody post again, so a worker that has a place always reads the right job.
//!
//! Only idle workers look here, so a poster must be able to finish with no help. Model: `models::board`.

use std::ptr::{self, NonNull};

use super::job::{Job, JobRef};
use crate::shim::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::shim::atomic::{AtomicIsize, AtomicPtr, AtomicUsize};

#[derive(Default)]
pub(crate) struct Board {
    /// Null while the board is free.
    job: AtomicPtr<Job>,
    /// Workers that come too late take this below zero.
    places: AtomicIsize,
    /// Tells one posting from the next. It is only a hint.
    serial: AtomicUsize,
    /// The serial of the last job that has expected to end before help could pay. That is a hint too.
    brief: AtomicUsize,
}

/// The use of a board, which is free again when this is dropped.
pub(crate) struct Posting<'a> {
    board: &'a Board,
    places: isize,
}

impl Board {
    /// Lets `places` workers run `job`, unless the board is in use. The caller then notifies the sleepers.
    ///
    /// # Safety
    /// As for [`JobRef::new`], and many workers may run the job at once. The caller closes the posting, and keeps both
    /// it and the job until that many runs have ended.
    pub(crate) unsafe fn post(&self, job: NonNull<Job>, places: usize) -> Option<Posting<'_>> {
        let is_free = self.job.load(Relaxed).is_null();
        if !is_free || self.job.compare_exchange(ptr::null_mut(), job.as_ptr(), Acquire, Relaxed).is_err() {
            return None;
        }
        self.serial.store(self.serial.load(Relaxed).wrapping_add(1), Relaxed);
        self.places.swap(places as isize, Release);
        Some(Posting { board: self, places: places as isize })
    }

    pub(crate) fn places(&self) -> usize {
        self.places.load(Relaxed).max(0) as usize
    }

    pub(crate) fn serial(&self) -> usize {
        self.serial.load(Relaxed)
    }

    /// Tells idle workers to keep out of the posted job for a moment, since it expects to end before they could help.
    pub(crate) fn note_brief(&self) {
        self.brief.store(self.serial(), Relaxed);
    }

    pub(crate) fn is_brief(&self) -> bool {
        self.brief.load(Relaxed) == self.serial()
    }

    pub(crate) fn take_place(&self) -> Option<JobRef> {
        let has_place = self.places.fetch_sub(1, Acquire) > 0;
        let job = has_place.then(|| self.job.load(Relaxed)).and_then(NonNull::new)?;
        // SAFETY: the poster keeps the job, and the board, until this run has ended.
        Some(unsafe { JobRef::new(job) })
    }
}

impl Posting<'_> {
    /// Takes away the places that are left, and says how many workers have one. Call it once.
    pub(crate) fn close(&self) -> usize {
        (self.places - self.board.places.swap(0, Relaxed).max(0)) as usize
    }
}

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        self.board.job.store(ptr::null_mut(), Release);
    }
}
