//! One thread, started on first use, for what must happen on time even while every worker computes.

use std::io;
use std::ptr::NonNull;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Chore;

use crate::base::{Defer, IgnorePoison, TimerKey, TimerMap};
use crate::context::Region;
use crate::runtime::lifecycle::HelperThreads;
use crate::wake::{Mailbox, WakeList};

enum Alarm {
    /// Makes a computing worker look at its timers and ready fibers.
    RequestAttention(Arc<Mailbox>),
    /// The region of a `timeout`, which withdraws the alarm before it ends.
    Cancel(NonNull<Region>),
    Chore(Weak<Chore>),
}

// SAFETY: regions may be shared between threads.
unsafe impl Send for Alarm {}

#[derive(Default)]
struct State {
    pending: TimerMap<Alarm>,
    thread: Option<JoinHandle<()>>,
    /// When the thread will next look without being told to.
    wakes_at: Option<Instant>,
    is_stopping: bool,
}

pub(in crate::runtime) struct TimerThread {
    state: Mutex<State>,
    changed: Condvar,
    threads: HelperThreads,
}

impl TimerThread {
    pub(in crate::runtime) fn new(threads: HelperThreads) -> Arc<TimerThread> {
        Arc::new(TimerThread { state: Mutex::default(), changed: Condvar::new(), threads })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().ignore_poison()
    }

    /// Runs `f`, and cancels `region` if that is still going on at `deadline`. An error means that `f` has not run.
    pub(in crate::runtime) fn cancelling_at<R>(
        self: &Arc<Self>,
        deadline: Instant,
        region: &Region,
        f: impl FnOnce() -> R,
    ) -> io::Result<R> {
        let key = self.set(deadline, Alarm::Cancel(region.into()))?;
        let _withdraw = Defer(|| self.withdraw(key));
        Ok(f())
    }

    pub(super) fn request_attention_at(self: &Arc<Self>, at: Instant, mailbox: Arc<Mailbox>) -> io::Result<TimerKey> {
        self.set(at, Alarm::RequestAttention(mailbox))
    }

    /// Has a step of `chore` taken after `delay`, unless one is due already. If no thread can be had, the next call
    /// tries again.
    pub(in crate::runtime) fn schedule(self: &Arc<Self>, chore: &Arc<Chore>, delay: Duration) {
        if chore.mark_scheduled() && self.set(Instant::now() + delay, Alarm::Chore(Arc::downgrade(chore))).is_err() {
            chore.mark_unscheduled();
        }
    }

    fn set(self: &Arc<Self>, at: Instant, alarm: Alarm) -> io::Result<TimerKey> {
        let mut state = self.state();
        if state.is_stopping && matches!(alarm, Alarm::Chore(_)) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if state.thread.is_none() {
            let timer = Arc::clone(self);
            state.thread = Some(self.threads.spawn(thread::Builder::new(), move || timer.serve())?);
        }
        let key = state.pending.insert(at, alarm);
        if state.wakes_at.is_none_or(|later| at < later) {
            state.wakes_at = Some(at);
            drop(state);
            self.changed.notify_one();
        }
        Ok(key)
    }

    pub(super) fn withdraw(&self, key: TimerKey) {
        let mut state = self.state();
        state.pending.remove(key);
        if state.is_stopping {
            self.changed.notify_all();
        }
    }

    fn serve(self: &Arc<Self>) {
        let mut state = self.state();
        loop {
            let now = Instant::now();
            if let Some(alarm) = state.pending.pop_due(now) {
                self.fire(alarm, state);
                state = self.state();
                continue;
            }
            state.wakes_at = state.pending.next_deadline();
            state = match state.wakes_at {
                Some(at) => self.changed.wait_timeout(state, at - now).ignore_poison().0,
                None if state.is_stopping => {
                    state.thread = None;
                    return;
                }
                None => self.changed.wait(state).ignore_poison(),
            };
        }
    }

    fn fire(self: &Arc<Self>, alarm: Alarm, state: MutexGuard<'_, State>) {
        let wakes = WakeList::new();
        match &alarm {
            Alarm::RequestAttention(mailbox) => mailbox.attention().request(),
            // SAFETY: the region takes the lock, which is still held, to withdraw its alarm before it ends.
            Alarm::Cancel(region) => unsafe { region.as_ref() }.cancel_into(&wakes),
            Alarm::Chore(_) => {}
        }
        drop(state);
        if let Alarm::Chore(chore) = alarm
            && let Some(chore) = chore.upgrade()
            && let Some(delay) = chore.step()
        {
            self.schedule(&chore, delay);
        }
    }

    pub(in crate::runtime) fn has_timeouts(&self) -> bool {
        self.state().pending.values().any(|alarm| matches!(alarm, Alarm::Cancel(_)))
    }

    /// Ends the thread: now, or after the last `timeout` of a main task that has outlived its scheduler.
    pub(in crate::runtime) fn stop(&self) {
        let mut state = self.state();
        state.is_stopping = true;
        state.pending.retain(|alarm| matches!(alarm, Alarm::Cancel(_)));
        let thread = if state.pending.next_deadline().is_none() { state.thread.take() } else { None };
        drop(state);
        self.changed.notify_all();
        if let Some(thread) = thread {
            let _ = thread.join();
        }
    }
}
