//! Sharing a thread with a computation that never waits.
//!
//! A fiber cannot move, so a long computation would starve the other fibers of its thread. Nothing is preempted, but
//! every `join` tests the worker's attention flag. When that is set and the computation has had its *time slice*, it
//! steps aside. The timer thread sets the flag when a slice ends or a timer of this worker is due.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::TimerThread;
use crate::base::TimerKey;
use crate::wake::Mailbox;

const SLICE: Duration = Duration::from_millis(1);

pub(in crate::runtime) struct TimeSlice {
    timer: Arc<TimerThread>,
    mailbox: Arc<Mailbox>,
    end: Cell<Instant>,
    /// This worker's one alarm on the timer thread.
    alarm: Cell<Option<TimerKey>>,
}

impl TimeSlice {
    pub(in crate::runtime) fn new(timer: Arc<TimerThread>, mailbox: Arc<Mailbox>, now: Instant) -> TimeSlice {
        TimeSlice { timer, mailbox, end: Cell::new(now), alarm: Cell::new(None) }
    }

    pub(in crate::runtime) fn end(&self) -> Instant {
        self.end.get()
    }

    pub(in crate::runtime) fn restart(&self, now: Instant) {
        self.end.set(now + SLICE);
    }

    /// Sees to it that the attention flag is set again by `due`.
    pub(in crate::runtime) fn request_attention_by(&self, due: Instant, now: Instant) {
        if self.alarm.get().is_some_and(|alarm| now < alarm.deadline && alarm.deadline <= due) {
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
