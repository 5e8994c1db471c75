//! Choosing whom to wake when a lock or a message comes free, and any one of several waiters could take it.
//!
//! A fiber cannot change thread, so the choice is by what each waiter's thread is doing. One that is idle is best. One
//! that is shut by `isolate` is never relied on (see `wake::pending`).

use std::ptr;

use super::list::Entry;
use super::{Fairness, QueueGuard, WaitQueue, now};
use crate::wake::{PendingWake, ThreadState};

/// A primitive whose waiters rely on the one that has been woken.
///
/// # Safety
/// The queue is a field of this value, so that every waiter in it borrows the whole. `pass_on` neither waits nor
/// unwinds.
pub(crate) unsafe trait Contended<S, T = (), const LISTS: usize = 1> {
    fn queue(&self) -> &WaitQueue<S, T, LISTS>;

    /// Does for a waiter that cannot run what it would have done for the others. If it was handed anything, this takes
    /// that back, and changes its `payload` so that it will try again.
    fn pass_on(&self, locked: &mut QueueGuard<'_, S, T, LISTS>, list: usize, payload: &mut T);

    /// Called for each waiter that [`QueueGuard::notify_runnable`] notifies.
    #[inline(always)]
    fn on_notify(_state: &mut S, _payload: &T) {}
}

/// Which waiter a notifier wants, and what for.
#[derive(Clone, Copy)]
pub(crate) enum Choice<'a> {
    /// To try again: one whose thread is idle, unless the first has been passed over until it starved.
    PreferIdle(&'a Fairness),
    /// To try again: the earliest.
    Earliest,
    /// To be handed a lock: the earliest.
    HandOver,
}

impl<S, T, const LISTS: usize> QueueGuard<'_, S, T, LISTS> {
    /// Notifies a waiter whose thread is not shut, unless `accepts` refuses it, and gives its payload.
    ///
    /// If every waiter's thread is shut, one waiter on each is told to try again, and the result is `None`. Whichever
    /// thread opens first then keeps the queue moving.
    #[inline(always)]
    pub(crate) fn notify_runnable<C: Contended<S, T, LISTS>>(
        &mut self,
        primitive: &C,
        list: usize,
        choice: Choice<'_>,
        accepts: impl Fn(&T) -> bool,
    ) -> Option<(&mut S, &mut T)> {
        assert!(self.locks(primitive.queue()));
        loop {
            let is_relied_on = matches!(choice, Choice::HandOver) || self.list(list).has_several();
            let chosen = if is_relied_on { self.choose(list, choice) } else { self.list(list).first() };
            let Some(entry) = chosen.map(ptr::from_ref) else {
                self.notify_each_thread(primitive, list);
                return None;
            };
            // SAFETY: the entry is in the list, so it is alive and its payload belongs to the lock. Once claimed it
            // stays so until the wake, which follows the end of this borrow.
            unsafe {
                let (entry, payload) = (&*entry, (*entry).payload.get());
                if !accepts(&*payload) && entry.waiter().is_undecided() {
                    return None;
                }
                if self.notify_entry(list, entry) {
                    C::on_notify(self, &*payload);
                    if !is_relied_on || note_pending(primitive, list, entry) {
                        return Some((self, &mut *payload));
                    }
                }
            }
        }
    }

    /// Notifies the waiter that [`Choice::PreferIdle`] gives, or else the first, for a notifier that completes the
    /// waiter's operation itself. Nobody else then depends on that waiter.
    pub(crate) fn notify_idle(&mut self, list: usize, fairness: &Fairness) -> Option<&mut T> {
        let chosen = self.list(list).has_several().then(|| self.choose(list, Choice::PreferIdle(fairness))).flatten();
        // SAFETY: the entry is in the list. Once it is claimed, its payload is ours until the wake, which follows the
        // end of this borrow.
        unsafe {
            match chosen.map(ptr::from_ref) {
                Some(entry) if self.notify_entry(list, &*entry) => Some(&mut *(*entry).payload.get()),
                _ => self.notify_first(list),
            }
        }
    }

    /// Whether anyone in the list is on a thread that is not shut.
    pub(crate) fn has_runnable_waiter(&self, list: usize) -> bool {
        self.choose(list, Choice::Earliest).is_some()
    }

    fn choose(&self, list: usize, choice: Choice<'_>) -> Option<&Entry<T>> {
        // SAFETY: the entry is in the list, so its wait is under way.
        let state = |entry: &Entry<T>| unsafe { entry.waiter().thread_state() };
        let (first, each_thread) = (self.list(list).first()?, || self.list(list).first_of_each_thread());
        let runnable = || each_thread().find(|entry| state(entry) != ThreadState::Shut);
        let idle = || each_thread().find(|entry| state(entry) == ThreadState::Idle);
        match (state(first), choice) {
            (ThreadState::Shut, Choice::PreferIdle(_)) => idle().or_else(runnable),
            (ThreadState::Shut, _) => runnable(),
            (ThreadState::Busy, Choice::PreferIdle(fairness)) => {
                idle().filter(|_| may_pass_over(first, fairness)).or(Some(first))
            }
            _ => Some(first),
        }
    }

    #[inline]
    fn notify_each_thread<C: Contended<S, T, LISTS>>(&mut self, primitive: &C, list: usize) {
        while self.has_waiters(list) {
            let mut has_given_up = false;
            for entry in self.list(list).first_of_each_thread().map(ptr::from_ref).collect::<Vec<_>>() {
                // SAFETY: the entry is in the list, and once it is claimed it stays until the wake.
                unsafe {
                    if self.notify_entry(list, &*entry) {
                        C::on_notify(self, &*(*entry).payload.get());
                        note_pending(primitive, list, &*entry);
                    } else {
                        has_given_up = true;
                    }
                }
            }
            // A waiter that has timed out will not try again, so its thread still needs a wake.
            if !has_given_up {
                return;
            }
        }
    }
}

/// Whether another waiter may be preferred to `first` once more.
fn may_pass_over<T>(first: &Entry<T>, fairness: &Fairness) -> bool {
    let since = first.passed_over_since.get();
    if since.is_none() {
        first.passed_over_since.set(Some(now()));
    }
    since.is_none_or(|since| !fairness.has_starved(since))
}

/// Records the wake of `entry` with its thread. False if that thread is shut.
///
/// # Safety
/// The caller holds the lock of the primitive's queue, and has just notified this entry of it.
unsafe fn note_pending<S, T, const LISTS: usize, C: Contended<S, T, LISTS>>(
    primitive: &C,
    list: usize,
    entry: &Entry<T>,
) -> bool {
    let pass_on = |primitive: *const (), list, payload: *mut ()| {
        // SAFETY: the waiter has not resumed, so it still borrows the primitive.
        let primitive = unsafe { &*primitive.cast::<C>() };
        let mut locked = primitive.queue().lock();
        // SAFETY: the notifier has unlocked and so is done with the payload, and the waiter has yet to look at it.
        primitive.pass_on(&mut locked, list, unsafe { &mut *payload.cast() });
    };
    let (primitive, payload) = (ptr::from_ref(primitive).cast(), entry.payload.get().cast());
    // SAFETY: the caller has claimed the waiter and not woken it, and `pass_on` is sound until it resumes.
    unsafe { entry.waiter().note_pending(PendingWake { waiter: entry.waiter(), pass_on, primitive, list, payload }) }
}
