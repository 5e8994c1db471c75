//! Choosing whom to wake when a lock or a message comes free, and any one of several waiters could take it.
//!
//! A fiber cannot change thread, so the choice is by what each waiter's thread is doing. One that is idle is best. If
//! none is, nobody can know which will be free first, so one waiter on each is told to try again. A thread that is shut
//! by `isolate` is never relied on (see `wake::ready`).
//!
//! # When a waiter has starved
//!
//! A lock or message that is handed to a fiber is stuck until its worker is free. Locks and buffered channels therefore
//! wake a waiter only to try again, and let running tasks overtake. A waiter that has been overtaken or passed over for
//! long enough is *starving*, and is served directly.
//!
//! Serving waiters in order costs a wake for each, and often a thread's too. So that a long queue does not spend all
//! its time that way, "long enough" grows with the number of contenders.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{mem, ptr};

use super::list::Entry;
use super::{QueueGuard, WaitQueue, now};
use crate::base::tuning::{PATIENCE_PER_CONTENDER, TIME_SLICE};
use crate::wake::{PendingWake, ThreadState, Waiter};

/// Counts those who are contending for one lock or channel, whether they are parked or have been woken to try again.
pub(crate) struct Fairness(AtomicU32);

/// One who has lost at least once.
pub(crate) struct Contender<'a> {
    fairness: &'a Fairness,
    since: Instant,
}

impl Fairness {
    pub(crate) const fn new() -> Fairness {
        Fairness(AtomicU32::new(0))
    }

    /// Records a loss by the caller, whose `contender` is `None` until the first. Says whether it is now starving.
    pub(crate) fn note_loss<'a>(&'a self, contender: &mut Option<Contender<'a>>) -> bool {
        if let Some(contender) = contender {
            return self.has_starved(contender.since);
        }
        self.0.fetch_add(1, Relaxed);
        *contender = Some(Contender { fairness: self, since: now() });
        false
    }

    /// Whether a waiter that has been losing `since` then is starving.
    fn has_starved(&self, since: Instant) -> bool {
        now() - since >= TIME_SLICE.max(PATIENCE_PER_CONTENDER * self.0.load(Relaxed))
    }
}

impl Drop for Contender<'_> {
    fn drop(&mut self) {
        self.fairness.0.fetch_sub(1, Relaxed);
    }
}

/// A primitive whose waiters rely on the one that has been woken.
///
/// # Safety
/// The queue is a field of this value, so that every waiter in it borrows the whole. `pass_on` neither waits nor
/// unwinds.
pub(crate) unsafe trait Contended<S, T = (), const LISTS: usize = 1> {
    fn queue(&self) -> &WaitQueue<S, T, LISTS>;

    /// Does for a waiter that cannot run what it would have done for the others. If it was handed anything, this takes
    /// that back, and changes its `payload` so that it will try again.
    ///
    /// # Safety
    /// `payload` is that of a waiter which has been notified in `list` of this queue, and has not resumed.
    unsafe fn pass_on(&self, locked: &mut QueueGuard<'_, S, T, LISTS>, list: usize, payload: &mut T);

    /// Called for each waiter that is notified through this module.
    fn on_notify(_state: &mut S, _payload: &T) {}
}

/// What a notifier wants the earliest waiter for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Choice {
    /// To try again, beside others that hold the lock or have been woken.
    Earliest,
    /// To be handed a lock, a permit or a signal.
    HandOver,
}

impl<S, T, const LISTS: usize> QueueGuard<'_, S, T, LISTS> {
    /// Sees to it that some waiter tries again as soon as the thread of any is free.
    ///
    /// `serve` is shown the waiters that are chosen singly, and whether each is on the calling thread. If it does the
    /// waiter's operation and gives true, nobody else is notified, and the result is true as well.
    #[inline(always)]
    pub(crate) fn notify_to_retry<C: Contended<S, T, LISTS>>(
        &mut self,
        primitive: &C,
        list: usize,
        fairness: &Fairness,
        mut serve: impl FnMut(&mut S, &mut T, bool) -> bool,
    ) -> bool {
        assert!(ptr::eq(self.queue, primitive.queue()));
        let (mut fairness, mut on_busy_thread) = (Some(fairness), None);
        while self.has_waiters(list) {
            let is_alone = !self.list(list).has_several();
            let chosen = match fairness {
                _ if is_alone && on_busy_thread.is_none() => self.list(list).first(),
                Some(fairness) => self.idle_or_earliest(list, fairness),
                None => self.earliest_where(list, |state| state == ThreadState::Idle),
            };
            let Some(entry) = chosen.map(ptr::from_ref) else {
                self.notify_each_thread::<C>(list, on_busy_thread);
                break;
            };
            // SAFETY: the entry is in the list, so it is alive and its payload belongs to the lock. Once claimed it
            // stays so until the wake, which follows the end of this borrow.
            unsafe {
                let entry = &*entry;
                if !self.notify_entry(list, entry, C::on_notify) {
                    continue;
                }
                let waiter = entry.waiter();
                if serve(self, &mut *entry.payload.get(), !waiter.is_remote()) {
                    return true;
                }
                let is_idle = || entry.thread_state() == ThreadState::Idle;
                if is_alone || (is_idle() && waiter.note_pending(Self::pending_wake(primitive, list, entry), true)) {
                    break;
                }
                (fairness, on_busy_thread) = (None, Some(waiter));
            }
        }
        false
    }

    /// Notifies the earliest waiter whose thread is not shut, unless `accepts` refuses it, and gives its payload.
    ///
    /// If every waiter's thread is shut, one waiter on each is told to try again, and the result is `None`. Whichever
    /// thread opens first then keeps the queue moving.
    #[inline(always)]
    pub(crate) fn notify_runnable<C: Contended<S, T, LISTS>>(
        &mut self,
        primitive: &C,
        list: usize,
        choice: Choice,
        accepts: impl Fn(&T) -> bool,
    ) -> Option<(&mut S, &mut T)> {
        assert!(ptr::eq(self.queue, primitive.queue()));
        loop {
            let is_relied_on = choice == Choice::HandOver || self.list(list).has_several();
            let chosen = if is_relied_on { self.earliest_runnable(list) } else { self.list(list).first() };
            let Some(entry) = chosen else {
                self.notify_each_thread::<C>(list, None);
                return None;
            };
            if !accepts(entry.payload()) && entry.waiter().is_undecided() {
                return None;
            }
            // SAFETY: the entry is in the list. Once it is claimed, its payload is ours until the wake, which follows
            // the end of this borrow.
            unsafe {
                let entry = &*ptr::from_ref(entry);
                if self.notify_entry(list, entry, C::on_notify)
                    && (!is_relied_on || entry.waiter().note_pending(Self::pending_wake(primitive, list, entry), false))
                {
                    return Some((self, &mut *entry.payload.get()));
                }
            }
        }
    }

    /// Notifies a waiter whose thread is idle, or else the first, for a notifier that completes the
    /// waiter's operation itself. Nobody else then depends on that waiter.
    pub(crate) fn notify_idle(&mut self, list: usize, fairness: &Fairness) -> Option<(&mut S, &mut T)> {
        let chosen = self.list(list).has_several().then(|| self.idle_or_earliest(list, fairness)).flatten();
        // SAFETY: the entry is in the list. Once it is claimed, its payload is ours until the wake, which follows the
        // end of this borrow.
        unsafe {
            match chosen.map(ptr::from_ref) {
                Some(entry) if self.notify_entry(list, &*entry, |_, _| ()) => {
                    Some((self, &mut *(*entry).payload.get()))
                }
                _ => self.notify_earliest(list, |_| true),
            }
        }
    }

    /// Whether anyone in the list is on a thread that is not shut.
    pub(crate) fn has_runnable_waiter(&self, list: usize) -> bool {
        self.earliest_runnable(list).is_some()
    }

    fn earliest_runnable(&self, list: usize) -> Option<&Entry<T>> {
        self.earliest_where(list, |state| state != ThreadState::Shut)
    }

    /// The first waiter if its thread is as `wanted`, and otherwise the earliest of some other such thread.
    #[inline(always)]
    fn earliest_where(&self, list: usize, wanted: impl Fn(ThreadState) -> bool) -> Option<&Entry<T>> {
        let is_wanted = |entry: &&Entry<T>| wanted(entry.thread_state());
        self.list(list).first().filter(is_wanted).or_else(|| self.list(list).first_of_each_thread().find(is_wanted))
    }

    /// A waiter whose thread is idle, unless there is none or the earliest has been passed over until it starved.
    fn idle_or_earliest(&self, list: usize, fairness: &Fairness) -> Option<&Entry<T>> {
        let earliest = self.earliest_runnable(list)?;
        let idle = self.earliest_where(list, |state| state == ThreadState::Idle);
        let Some(other) = idle.filter(|&idle| !ptr::eq(idle, earliest)) else { return Some(earliest) };
        match earliest.passed_over_since.get() {
            Some(since) if fairness.has_starved(since) => return Some(earliest),
            Some(_) => {}
            None => earliest.passed_over_since.set(Some(now())),
        }
        Some(other)
    }

    /// The record of the wake of `entry`, which the caller has just notified.
    fn pending_wake<C: Contended<S, T, LISTS>>(primitive: &C, list: usize, entry: &Entry<T>) -> PendingWake {
        // SAFETY: the waiter has not resumed, so it still borrows the primitive and has yet to look at its payload.
        // Once the lock is taken, the notifier is done with that too.
        let pass_on = |primitive: *const (), list, payload: *mut ()| unsafe {
            let primitive = &*primitive.cast::<C>();
            primitive.pass_on(&mut primitive.queue().lock(), list, &mut *payload.cast());
        };
        let (primitive, payload) = (ptr::from_ref(primitive).cast(), entry.payload.get().cast());
        PendingWake { waiter: entry.waiter(), pass_on, primitive, list, payload }
    }

    /// Notifies the earliest waiter of each thread, except of the one that has `woken`.
    #[inline]
    fn notify_each_thread<C: Contended<S, T, LISTS>>(&mut self, list: usize, woken: Option<&Waiter>) {
        let needs_wake = |entry: &&Entry<T>| woken.is_none_or(|woken| !woken.shares_thread_with(entry.waiter()));
        let mut is_wake_owed = true;
        while mem::take(&mut is_wake_owed) {
            let firsts: Vec<_> = self.list(list).first_of_each_thread().filter(needs_wake).map(ptr::from_ref).collect();
            for entry in firsts {
                // A waiter that has timed out will not try again, so its thread still needs a wake.
                // SAFETY: the entry is in the list.
                is_wake_owed |= !unsafe { self.notify_entry(list, &*entry, C::on_notify) };
            }
        }
    }
}
