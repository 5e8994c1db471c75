//! The counts by which `placement` compares workers.
//!
//! A task becomes a *resident* of its worker when it first waits for anything but its own children, and stays one until
//! it ends. Residents are counted by kind too, which keeps two kinds that arrive in turns from each landing on their
//! own half of the workers.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use super::JobRef;
use super::habits::{Habit, SLOTS, Slot};
use super::handle::QueueHandle;
use super::job::Kind;
use crate::base::tuning::{MOST_QUEUED_IN_TURNS, TOLERANCE};

/// How far others have lost patience with a worker, since it last looked for jobs.
#[derive(Clone, Copy)]
pub(super) enum Lag {
    None,
    /// Single jobs are no longer kept for it.
    Slow,
    /// Nor are batches.
    Stuck,
}

/// One worker's counts. Only that worker changes them.
pub(super) struct Residents {
    total: AtomicU32,
    /// The tasks that are parked in a queue that is served in order.
    queued: AtomicU32,
    /// Orders the workers by when each last started a job of a kind that queues.
    pub(super) turn: AtomicU64,
    /// A [`Lag`], which others raise.
    lag: AtomicU8,
    by_kind: [AtomicU32; SLOTS],
}

impl Residents {
    pub(super) fn new() -> Residents {
        let (total, queued, turn, lag) = Default::default();
        Residents { total, queued, turn, lag, by_kind: [const { AtomicU32::new(0) }; SLOTS] }
    }

    #[inline(always)]
    pub(super) fn total(&self) -> u32 {
        self.total.load(Relaxed)
    }

    pub(super) fn add(&self, slot: Slot, change: i32) {
        for count in [&self.by_kind[slot.index()], &self.total] {
            count.store(count.load(Relaxed).wrapping_add_signed(change), Relaxed);
        }
    }

    pub(super) fn add_queued(&self, change: i32) {
        self.queued.store(self.queued.load(Relaxed).wrapping_add_signed(change), Relaxed);
    }

    /// Shows that the worker is looking for jobs again.
    pub(super) fn note_responsive(&self) {
        if self.is_at_least(Lag::Slow) {
            self.lag.store(Lag::None as u8, Relaxed);
        }
    }

    pub(super) fn is_at_least(&self, lag: Lag) -> bool {
        self.lag.load(Relaxed) >= lag as u8
    }

    pub(super) fn raise_lag(&self, lag: Lag) {
        if !self.is_at_least(lag) {
            self.lag.store(lag as u8, Relaxed);
        }
    }
}

/// A worker's load for one kind of job. The fields are compared in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Load {
    /// Both zero, except for a kind that queues.
    pub(super) queued_and_turn: (u32, u64),
    pub(super) of_kind: u32,
    total: u32,
}

impl Load {
    /// The load as the worker itself sees it, between two jobs.
    pub(super) fn own(worker: &QueueHandle, (slot, habit): (Slot, Habit)) -> Load {
        let residents = &worker.residents;
        let queued = if habit == Habit::Queues { residents.queued.load(Relaxed) } else { 0 };
        let turn = if (1..=MOST_QUEUED_IN_TURNS).contains(&queued) { residents.turn.load(Relaxed) } else { 0 };
        let of_kind = residents.by_kind[slot.index()].load(Relaxed);
        Load { queued_and_turn: (queued, turn), of_kind, total: residents.total() }
    }

    /// The load as others see it, which includes a running task. It is never less than the worker's own view, so two
    /// workers cannot each leave a job for the other.
    pub(super) fn of(worker: &QueueHandle, kind: (Slot, Habit)) -> Load {
        let (load, counters) = (Load::own(worker, kind), &worker.counters);
        let tasks = counters.fibers.get().saturating_sub(counters.parked_mid_computation.get());
        Load { total: load.total.max(tasks as u32), ..load }
    }

    /// Whether this load is clearly more than that of `other`.
    pub(super) fn exceeds(self, other: &QueueHandle, kind: (Slot, Habit)) -> bool {
        let is_clearly_more = |own: u32, other: u32| own - own / TOLERANCE > other;
        let exceeds = |load: Load| match self.of_kind == load.of_kind {
            _ if self.queued_and_turn != load.queued_and_turn => self.queued_and_turn > load.queued_and_turn,
            true => is_clearly_more(self.total, load.total),
            false => is_clearly_more(self.of_kind, load.of_kind),
        };
        // The counts of residents seldom change, so most workers are ruled out without a cache miss.
        exceeds(Load::own(other, kind)) && exceeds(Load::of(other, kind))
    }
}

/// What placement knows of the job that a fiber is running.
#[derive(Default)]
pub(in crate::runtime) struct Tenure {
    pub(super) kind: Cell<Option<Kind>>,
    /// Where it is counted, once it is a resident.
    pub(super) slot: Cell<Option<Slot>>,
}

impl Tenure {
    #[inline(always)]
    pub(in crate::runtime) fn of(job: &JobRef) -> Tenure {
        Tenure { kind: Cell::new(Some(job.kind())), slot: Cell::new(None) }
    }

    /// Copies a field at a time. One wide load of both would stall until the narrow stores before it had completed.
    #[inline(always)]
    pub(in crate::runtime) fn replace(&self, new: Tenure) -> Tenure {
        let (kind, slot) = (self.kind.replace(new.kind.get()), self.slot.replace(new.slot.get()));
        Tenure { kind: Cell::new(kind), slot: Cell::new(slot) }
    }
}
