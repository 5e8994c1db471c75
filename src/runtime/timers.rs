//! The deadlines of a worker's parked fibers, and the alarm that has the timer thread set its attention flag.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Instant;

use super::threads::{Alarm, AlarmKey, TimerThread};
use super::workers::WorkerShared;
use crate::base::tuning::{DISPATCHES_PER_TICK, QUICK_CALLS};
use crate::base::{TimerKey, TimerMap};
use crate::wake::{Outcome, Waiter, WakeList};

pub(super) struct Timers {
    own: Arc<WorkerShared>,
    thread: Arc<TimerThread>,
    waits: RefCell<TimerMap<*const Waiter>>,
    /// This worker's one alarm on the timer thread.
    alarm: Cell<Option<AlarmKey>>,
    /// When a call that could have waited last read the clock, and how many such calls go by before the next does.
    last_look: Cell<(Instant, u8)>,
}

impl Timers {
    pub(super) fn new(own: Arc<WorkerShared>, thread: Arc<TimerThread>, now: Instant) -> Timers {
        Timers { own, thread, waits: RefCell::default(), alarm: Cell::new(None), last_look: Cell::new((now, 1)) }
    }

    /// # Safety
    /// The waiter lasts until [`Timers::remove`] is called, and until it is woken if the timer claims it.
    pub(super) unsafe fn add(&self, deadline: Instant, waiter: &Waiter) -> TimerKey {
        // A computation that runs meanwhile has to learn of the timer.
        self.own.mailbox.attention.request();
        self.own.counters.timers.add(1);
        self.waits.borrow_mut().insert(deadline, waiter)
    }

    pub(super) fn remove(&self, key: TimerKey) {
        if self.waits.borrow_mut().remove(key).is_some() {
            self.own.counters.timers.add(-1);
        }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.own.counters.timers.get() == 0
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.waits.borrow().next_deadline()
    }

    /// Times out the waits that are due, and reads the clock only if there are any.
    pub(super) fn poll(&self) {
        if !self.is_empty() {
            self.fire(crate::wait::now());
        }
    }

    /// Times out the waits that are due by `now`.
    pub(super) fn fire(&self, now: Instant) {
        let wakes = WakeList::default();
        while let Some(waiter) = self.waits.borrow_mut().pop_due(now) {
            self.own.counters.timers.add(-1);
            // SAFETY: a waiter outlives its timer, and stays until it is woken.
            unsafe { wakes.claim(&*waiter, Outcome::TIMED_OUT) };
        }
    }

    /// Notes that a call that could have waited has read the clock, and says which later one should do so next.
    pub(super) fn note_look(&self, now: Instant) -> u8 {
        let (last, calls) = self.last_look.get();
        let calls = if now - last < QUICK_CALLS { (2 * calls).min(DISPATCHES_PER_TICK) } else { 1 };
        self.last_look.set((now, calls));
        calls
    }

    /// Sees to it that the attention flag is set again by `due`.
    pub(super) fn request_attention_by(&self, due: Instant, now: Instant) {
        if self.alarm.get().is_some_and(|(_, key)| now < key.deadline && key.deadline <= due) {
            return;
        }
        self.withdraw_alarm();
        let mailbox = Arc::clone(&self.own.mailbox);
        match self.thread.set(due, Alarm::Run(Box::new(move || mailbox.attention.request()))) {
            Ok(alarm) => self.alarm.set(Some(alarm)),
            // With no thread to watch the clock, the worker has to look at every `join`.
            Err(_) => self.own.mailbox.attention.request(),
        }
    }

    pub(super) fn withdraw_alarm(&self) {
        if let Some(alarm) = self.alarm.take() {
            self.thread.withdraw(alarm);
        }
    }
}
