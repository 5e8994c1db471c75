//! What the jobs of each kind have been seen to do, which is the best guess at what the next one will.
//!
//! A job's *kind* is the type of its closure. The table is shared by a scheduler's workers, and is written only when a
//! kind changes its habit. It is a hint: a wrong entry costs balance or time, never correctness.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::job::Kind;

/// How many kinds are remembered.
pub(super) const SLOTS: usize = 256;
/// How many slots a kind may be in. If all are taken, it replaces the kind in the first.
const PROBES: usize = 4;
/// A kind is an aligned address, so a slot keeps the habit in its low bits.
const HABIT_BITS: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Habit {
    /// No job of the kind has waited or ended yet.
    Unknown,
    /// They end without waiting for anything but their own children.
    Short,
    /// Some do, and others wait.
    Mixed,
    /// They wait.
    Waits,
    /// They wait in a queue that is served strictly in order, such as a semaphore's.
    Queues,
}

/// A kind's place in the table, which is also the index of each worker's count for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot(u8);

impl Slot {
    pub(super) fn index(self) -> usize {
        self.0.into()
    }
}

pub(super) struct Habits([AtomicUsize; SLOTS]);

impl Habits {
    pub(super) fn new() -> Habits {
        Habits([const { AtomicUsize::new(0) }; SLOTS])
    }

    /// The slot that `kind` has or would get, and its habit.
    #[inline]
    pub(super) fn find(&self, kind: Kind) -> (Slot, Habit) {
        const HABITS: [Habit; 5] = [Habit::Unknown, Habit::Short, Habit::Mixed, Habit::Waits, Habit::Queues];
        let first = ((kind.address() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8;
        for slot in (0..PROBES as u8).map(|probe| Slot(first.wrapping_add(probe))) {
            let word = self.0[slot.index()].load(Relaxed);
            if word == 0 || word & !HABIT_BITS == kind.address() {
                return (slot, HABITS[word & HABIT_BITS]);
            }
        }
        (Slot(first), Habit::Unknown)
    }

    /// Replaces the habit of `kind` with what `change` makes of it.
    pub(super) fn update(&self, kind: Kind, change: impl FnOnce(Habit) -> Habit) -> Slot {
        let (slot, before) = self.find(kind);
        let after = change(before);
        if after != before {
            self.0[slot.index()].store(kind.address() | after as usize, Relaxed);
        }
        slot
    }
}
