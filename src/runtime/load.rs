//! What `placement` knows of kinds of job and of workers.
//!
//! A job's *kind* is the type of its closure. What earlier jobs of a kind have done is its *habit*, and the best guess
//! at what the next will do. It is only a hint: a wrong one costs balance or time, never correctness.
//!
//! A task becomes a *resident* of its worker when it first parks for anything but a time slice or the end of other
//! tasks, and stays one until it ends. Residents are counted by kind too, which keeps two kinds that arrive in turns
//! from each landing on their own half of the workers.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use super::queues::{JobRef, Kind};

/// How many slots a kind may be in. If all are taken, it replaces the kind in the first.
const PROBES: u8 = 4;
/// A kind is an aligned address, so a slot keeps the habit in its low bits.
const HABIT_BITS: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Habit {
    /// No job of the kind has waited or ended yet.
    Unknown,
    /// They end without becoming residents.
    Short,
    /// Some do, and others wait.
    Mixed,
    /// They wait.
    Waits,
    /// They wait in a queue that is served strictly in order, such as a semaphore's.
    Queues,
}

/// A kind's place in the table of habits, which is also the index of each worker's count for it.
pub(super) type Slot = u8;

/// A value for each [`Slot`], in rows short enough to have a default.
type BySlot<T> = [[T; 32]; 8];

/// The table is shared by a scheduler's workers, and is written only when a kind changes its habit.
#[derive(Default)]
pub(super) struct Habits(BySlot<AtomicUsize>);

impl Habits {
    /// The slot that `kind` has or would get, and its habit.
    pub(super) fn find(&self, Kind(address): Kind) -> (Slot, Habit) {
        const HABITS: [Habit; 5] = [Habit::Unknown, Habit::Short, Habit::Mixed, Habit::Waits, Habit::Queues];
        let first = ((address.get() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as Slot;
        for slot in (0..PROBES).map(|probe| first.wrapping_add(probe)) {
            let word = self.0.as_flattened()[usize::from(slot)].load(Relaxed);
            if word == 0 || word & !HABIT_BITS == address.get() {
                return (slot, HABITS[word & HABIT_BITS]);
            }
        }
        (first, Habit::Unknown)
    }

    /// Replaces the habit of `kind` with what `change` makes of it.
    pub(super) fn update(&self, kind: Kind, change: impl Fn(Habit) -> Habit) -> Slot {
        let (slot, before) = self.find(kind);
        if change(before) != before {
            self.0.as_flattened()[usize::from(slot)].store(kind.0.get() | change(before) as usize, Relaxed);
        }
        slot
    }
}

/// How far others have lost patience with a worker, since it last looked for jobs. Single jobs are no longer kept for a
/// slow one, and nor are batches for one that is stuck.
pub(super) const SLOW: u8 = 1;
pub(super) const STUCK: u8 = 2;

/// One worker's counts. Only that worker changes them, but for the lag.
#[derive(Default)]
pub(super) struct Residents {
    pub(super) total: AtomicU32,
    /// The tasks that are parked in a queue that is served in order.
    pub(super) queued: AtomicU32,
    /// Orders the workers by when each last started a job of a kind that queues.
    pub(super) turn: AtomicU64,
    /// Zero, [`SLOW`] or [`STUCK`].
    pub(super) lag: AtomicU8,
    by_kind: BySlot<AtomicU32>,
}

impl Residents {
    pub(super) fn of_kind(&self, slot: Slot) -> &AtomicU32 {
        &self.by_kind.as_flattened()[usize::from(slot)]
    }
}

/// A job that a worker has taken, and left for one with a smaller load.
pub(super) struct Deferred {
    pub(super) job: JobRef,
    pub(super) deferred_at: Instant,
    /// These two are kept for the oldest job of a lane: when it became the oldest, and the most jobs that the lane has
    /// had since it was last empty. So the end of a batch counts as part of it, which `curve-turns` needs.
    pub(super) first_since: Instant,
    pub(super) backlog: usize,
}
