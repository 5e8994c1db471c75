//! Putting idle workers to sleep without losing work.
//!
//! An idle worker is *searching* or *sleeping*. Whoever queues a job wakes one sleeper, unless somebody is searching
//! already. That leaves the searchers a duty, which each passes on:
//!
//! - One that goes to sleep changes the counts, fences, and looks at every queue once more.
//! - The last one to find work changes the counts, fences, and wakes a sleeper if any work is left.
//!
//! The producer queues, fences, and reads the counts. Of its fence and theirs one comes first, so either it sees that
//! nobody is searching, or they see its job. Model: `models::sleepers`.
//!
//! That alone would wake a pool one worker after another. So a worker that was woken and has found a job also wakes a
//! few more, whoever is searching (`wake_another`). No job relies on those wakes.

use std::time::Instant;

use crate::base::SpinLock;
use crate::shim::Arc;
use crate::shim::atomic::Ordering::{Relaxed, SeqCst};
use crate::shim::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence};
use crate::wake::Mailbox;

const SEARCHING: usize = 1;
const SLEEPING: usize = 1 << (usize::BITS / 2);

/// One worker's place among the sleepers.
pub(crate) struct SleepSlot {
    mailbox: Arc<Mailbox>,
    /// Whether this is in the list. Written under the list's lock.
    is_listed: AtomicBool,
    /// How many long-lived tasks the worker has.
    load: AtomicU32,
}

impl SleepSlot {
    pub(crate) fn new(mailbox: Arc<Mailbox>) -> SleepSlot {
        SleepSlot { mailbox, is_listed: AtomicBool::new(false), load: AtomicU32::new(0) }
    }

    pub(crate) fn set_load(&self, load: u32) {
        self.load.store(load, Relaxed);
    }
}

pub(crate) struct Sleepers {
    counts: AtomicUsize,
    /// The last is woken first. It has the least load, so it may start any job, and among equals the warmest caches.
    slots: SpinLock<Vec<(u32, Arc<SleepSlot>)>>,
}

impl Sleepers {
    pub(crate) fn new() -> Sleepers {
        Sleepers { counts: AtomicUsize::new(0), slots: SpinLock::default() }
    }

    /// Sees to it that somebody will look at a job that has just been queued.
    #[inline(always)]
    pub(crate) fn notify(&self) {
        self.notify_with(|| ());
    }

    /// As [`Sleepers::notify`]. `publish` is called after the fence, and must fence again after anything that it
    /// writes.
    #[inline(always)]
    pub(crate) fn notify_with(&self, publish: impl FnOnce()) {
        fence(SeqCst);
        publish();
        if self.nobody_is_looking() {
            self.wake_one();
        }
    }

    #[inline(always)]
    fn nobody_is_looking(&self) -> bool {
        let counts = self.counts.load(Relaxed);
        counts != 0 && counts.is_multiple_of(SLEEPING)
    }

    #[cold]
    fn wake_one(&self) {
        self.wake_if(|| self.nobody_is_looking());
    }

    fn wake_if(&self, is_needed: impl FnOnce() -> bool) -> bool {
        let mut slots = self.slots.lock();
        let Some((_, slot)) = slots.pop_if(|_| is_needed()) else { return false };
        self.turn_into_searcher(&slot);
        drop(slots);
        slot.mailbox.unpark();
        true
    }

    /// Turns a sleeper, just taken off the list, into a searcher.
    fn turn_into_searcher(&self, slot: &SleepSlot) {
        slot.is_listed.store(false, Relaxed);
        self.counts.fetch_sub(SLEEPING - SEARCHING, SeqCst);
    }

    /// Wakes a sleeper even if others are searching, for work that is spreading. False if none was asleep.
    pub(crate) fn wake_another(&self) -> bool {
        self.sleeping() > 0 && self.wake_if(|| true)
    }

    pub(crate) fn sleeping(&self) -> usize {
        self.counts.load(Relaxed) / SLEEPING
    }

    /// How many workers are searching or sleeping.
    pub(crate) fn idle(&self) -> usize {
        let counts = self.counts.load(Relaxed);
        counts / SLEEPING + counts % SLEEPING
    }

    pub(crate) fn start_search(&self) {
        self.counts.fetch_add(SEARCHING, SeqCst);
    }

    pub(crate) fn stop_search(&self, work_is_left: impl FnOnce() -> bool) {
        self.counts.fetch_sub(SEARCHING, SeqCst);
        fence(SeqCst);
        if self.nobody_is_looking() && work_is_left() {
            self.wake_one();
        }
    }

    /// Lets a searcher sleep, unless `has_work`. It is a searcher again when this returns.
    pub(crate) fn sleep(&self, slot: &Arc<SleepSlot>, deadline: Option<Instant>, has_work: impl FnOnce() -> bool) {
        let (load, mut slots) = (slot.load.load(Relaxed), self.slots.lock());
        let place = slots.partition_point(|&(other, _)| other >= load);
        slots.insert(place, (load, Arc::clone(slot)));
        slot.is_listed.store(true, Relaxed);
        self.counts.fetch_add(SLEEPING - SEARCHING, SeqCst);
        drop(slots);
        fence(SeqCst);

        slot.mailbox.sleep(deadline, || !slot.is_listed.load(Relaxed) || has_work());

        let mut slots = self.slots.lock();
        if slot.is_listed.load(Relaxed) {
            slots.retain(|(_, other)| !Arc::ptr_eq(other, slot));
            self.turn_into_searcher(slot);
        }
    }
}
