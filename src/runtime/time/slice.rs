//! Sharing a thread with a computation that never waits.
//!
//! A fiber cannot move, so a long computation would starve the other fibers of its thread. Nothing is preempted, but
//! every `join` tests the worker's attention flag. When that is set and the computation has had its *time slice*, it
//! steps aside. The timer thread sets the flag when a slice ends or a timer of this worker is due.
//!
//! It steps aside for ready fibers, for jobs in its inboxes and for queued tasks of a higher priority. For a queued
//! task of its own priority it does so only if no worker is idle, and `queue::turns` says that the task's time has
//! come.
//!
//! A call that could have waited does the same, but it finds out by the clock, which it reads as seldom as it can.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use crate::base::tuning::{DISPATCHES_PER_TICK, QUICK_CALLS, TIME_SLICE};
use crate::runtime::threads::{AlarmKey, TimerThread};
use crate::wake::Mailbox;

pub(in crate::runtime) struct TimeSlice {
    timer: Arc<TimerThread>,
    mailbox: Arc<Mailbox>,
    end: Cell<Instant>,
    last_look: Cell<Instant>,
    calls_per_look: Cell<u8>,
    /// This worker's one alarm on the timer thread.
    alarm: Cell<Option<AlarmKey>>,
}

impl TimeSlice {
    pub(in crate::runtime) fn new(timer: Arc<TimerThread>, mailbox: Arc<Mailbox>, now: Instant) -> TimeSlice {
        let (end, last_look) = (Cell::new(now), Cell::new(now));
        TimeSlice { timer, mailbox, end, last_look, calls_per_look: Cell::new(1), alarm: Cell::new(None) }
    }

    /// Notes that a call that could have waited has read the clock, and says which later one should do so next.
    pub(in crate::runtime) fn note_look(&self, now: Instant) -> u8 {
        let is_quick = now - self.last_look.replace(now) < QUICK_CALLS;
        self.calls_per_look.set(if is_quick { (2 * self.calls_per_look.get()).min(DISPATCHES_PER_TICK) } else { 1 });
        self.calls_per_look.get()
    }

    pub(in crate::runtime) fn end(&self) -> Instant {
        self.end.get()
    }

    pub(in crate::runtime) fn restart(&self, now: Instant) {
        self.end.set(now + TIME_SLICE);
    }

    /// Sees to it that the attention flag is set again by `due`.
    pub(in crate::runtime) fn request_attention_by(&self, due: Instant, now: Instant) {
        if self.alarm.get().is_some_and(|alarm| now < alarm.timer.deadline && alarm.timer.deadline <= due) {
            return;
        }
        self.withdraw_alarm();
        match self.timer.request_attention_at(due, Arc::clone(&self.mailbox)) {
            Ok(alarm) => self.alarm.set(Some(alarm)),
            // With no thread to watch the clock, the worker has to look at every `join`.
            Err(_) => self.mailbox.attention().request(),
        }
    }

    fn withdraw_alarm(&self) {
        if let Some(alarm) = self.alarm.take() {
            self.timer.withdraw(alarm);
        }
    }
}

impl Drop for TimeSlice {
    fn drop(&mut self) {
        self.withdraw_alarm();
    }
}
