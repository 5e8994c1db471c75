//! Keeping a worker free for a `High` task that is about to resume on it.
//!
//! A job that starts on a worker may hold it for long, and the parked task cannot move. So while a `High` task waits
//! for other tasks or for a blocking call, its worker is *reserved*: it leaves jobs of a lower priority to the others.
//! So is a worker on which tasks are piling up behind initialisers that run elsewhere. Those jobs may be what the tasks
//! are waiting for, so the last worker to run out of other things to do ends its reservation.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Instant;

use super::QueueHandle;
use super::placement::Viewpoint;
use crate::base::tuning::LONGEST_RESERVATION;

#[derive(Default)]
pub(super) struct Reservation {
    end: Cell<Option<Instant>>,
    /// How many waits share it.
    waits: Cell<u32>,
    /// How many reservations this worker has had, which tells a wait whether its own has ended already.
    serial: Cell<u64>,
}

/// One wait's share in a reservation.
#[derive(Clone, Copy)]
pub(in crate::runtime) struct ReservationShare(u64);

impl Reservation {
    pub(super) fn end(&self) -> Option<Instant> {
        self.end.get()
    }

    /// Reserves the worker, unless it is the only one.
    pub(super) fn join(&self, (own, shared): Viewpoint<'_>, now: Instant) -> Option<ReservationShare> {
        if shared.workers.len() == 1 {
            return None;
        }
        if self.end().is_none() {
            shared.reserved.fetch_add(1, Relaxed);
            own.is_reserved.store(true, Relaxed);
        }
        self.end.set(Some(now + LONGEST_RESERVATION));
        self.waits.set(self.waits.get() + 1);
        Some(ReservationShare(self.serial.get()))
    }

    /// Whether every other worker is idle and reserved too. The caller has just shown itself as both, so of two workers
    /// that ask at once, one sees the other.
    pub(super) fn is_last(&self, (own, shared): Viewpoint<'_>) -> bool {
        fence(SeqCst);
        let is_standing_by =
            |it: &QueueHandle| it.is_reserved.load(Relaxed) && it.mailbox.is_idle() && !it.mailbox.has_mail();
        shared.workers.iter().all(|it| std::ptr::eq(&**it, own) || is_standing_by(it))
    }

    /// Gives up a share, and says whether it was the last.
    pub(super) fn leave(&self, share: ReservationShare) -> bool {
        share.0 == self.serial.get() && self.waits.replace(self.waits.get() - 1) == 1
    }

    /// Ends the reservation, if there is one.
    pub(super) fn cancel(&self, (own, shared): Viewpoint<'_>) {
        if self.end.take().is_some() {
            self.waits.set(0);
            self.serial.set(self.serial.get() + 1);
            own.is_reserved.store(false, Relaxed);
            shared.reserved.fetch_sub(1, Relaxed);
        }
    }
}
