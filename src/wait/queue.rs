//! Some state, and those who wait for it to change, under one lock. Every primitive is made of this.

use std::ops::{Deref, DerefMut};

use super::list::{Entry, OwnedEntry, WaitList};
use super::park::{new_waiter, park};
use super::{Miss, Wait};
use crate::base::{SpinGuard, SpinLock};
use crate::context::Region;
use crate::shim::const_fn;
use crate::wake::{Outcome, WakeList};

pub(super) struct Inner<S, T, const LISTS: usize> {
    state: S,
    pub(super) lists: [WaitList<T>; LISTS],
}

/// State `S`, and `LISTS` lists of waiters. Each waiter carries a `T`, its *payload*, for its notifier to read or
/// change.
pub(crate) struct WaitQueue<S, T = (), const LISTS: usize = 1>(SpinLock<Inner<S, T, LISTS>>);

/// Holds the lock. The waiters that are notified through it are woken once the lock has been released.
pub(crate) struct QueueGuard<'a, S, T = (), const LISTS: usize = 1> {
    pub(super) queue: &'a WaitQueue<S, T, LISTS>,
    // These two are dropped in this order.
    pub(super) inner: SpinGuard<'a, Inner<S, T, LISTS>>,
    wakes: WakeList,
}

/// A wait that was not notified. The lock is held again, since one waiter's leaving may let those behind it go.
pub(crate) struct Missed<'a, S, T, const LISTS: usize> {
    pub(crate) locked: QueueGuard<'a, S, T, LISTS>,
    pub(crate) payload: T,
    pub(crate) why: Miss,
}

impl<S, T, const LISTS: usize> Missed<'_, S, T, LISTS> {
    /// Unlocks, and then unwinds after a cancellation or gives the payload back after a timeout.
    #[inline(always)]
    pub(crate) fn unwind_if_cancelled(self) -> T {
        drop(self.locked);
        self.why.unwind_if_cancelled();
        self.payload
    }
}

impl<S: Default> Default for WaitQueue<S> {
    fn default() -> Self {
        WaitQueue::new(S::default())
    }
}

impl<S, T, const LISTS: usize> WaitQueue<S, T, LISTS> {
    const_fn! {
        pub(crate) fn new(state: S) -> Self {
            WaitQueue(SpinLock::new(Inner { state, lists: [const { WaitList::new() }; LISTS] }))
        }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> QueueGuard<'_, S, T, LISTS> {
        self.lock_with(|| false)
    }

    /// `is_patient` is as for [`SpinLock::lock_with`].
    #[inline(always)]
    pub(crate) fn lock_with(&self, is_patient: impl FnOnce() -> bool) -> QueueGuard<'_, S, T, LISTS> {
        QueueGuard { queue: self, inner: self.0.lock_with(is_patient), wakes: WakeList::default() }
    }
}

impl<'a, S, T, const LISTS: usize> QueueGuard<'a, S, T, LISTS> {
    /// Joins a list, unlocks and waits. A notified wait gives the payload as the notifier left it.
    #[inline(always)]
    pub(crate) fn wait_in(self, list: usize, wait: &Wait<'_>, payload: T) -> Result<T, Missed<'a, S, T, LISTS>> {
        // SAFETY: the closure does nothing.
        unsafe { self.wait_releasing(|| (), list, (wait, None), payload) }
    }

    /// As [`QueueGuard::wait_in`], and it calls `unlock` once no notification can be missed.
    ///
    /// # Safety
    /// `unlock` neither waits nor unwinds, since the waiter may be woken while it runs. `watched` is as for [`park`].
    #[inline(always)]
    pub(crate) unsafe fn wait_releasing(
        mut self,
        unlock: impl FnOnce(),
        list: usize,
        (wait, watched): (&Wait<'_>, Option<&Region>),
        payload: T,
    ) -> Result<T, Missed<'a, S, T, LISTS>> {
        let queue = self.queue;
        if wait.is_overdue() {
            drop(self);
            unlock();
            return Err(Missed { locked: queue.lock(), payload, why: Miss::TimedOut });
        }
        let waiter = new_waiter();
        let entry = OwnedEntry::new(payload);
        // SAFETY: nothing below unwinds, and the entry is removed by its notifier or else by this function.
        unsafe { self.inner.lists[list].push(&entry, &waiter, 0) };
        drop(self);
        unlock();
        // SAFETY: the waiter is new, and the caller answers for `watched`.
        let Err(why) = (unsafe { park(&waiter, wait, watched) }) else { return Ok(entry.into_payload()) };
        let mut locked = queue.lock();
        // SAFETY: the entry was put in this list.
        unsafe { locked.inner.lists[list].remove(&*entry.as_ptr()) };
        Err(Missed { locked, payload: entry.into_payload(), why })
    }

    #[inline(always)]
    pub(super) fn list(&self, list: usize) -> &WaitList<T> {
        &self.inner.lists[list]
    }

    /// Whether the list has anyone in it, counting those who have given up and not yet left.
    #[inline(always)]
    pub(crate) fn has_waiters(&self, list: usize) -> bool {
        self.list(list).first().is_some()
    }

    /// The payloads of those who are still waiting in a list, first come first.
    pub(crate) fn waiting(&self, list: usize) -> impl Iterator<Item = &T> {
        self.list(list).iter().filter(|entry| entry.waiter().is_undecided()).map(Entry::payload)
    }

    /// Notifies the earliest waiter in a list that is `wanted`, and gives its payload to fill in or empty.
    #[inline(always)]
    pub(crate) fn notify_earliest(
        &mut self,
        list: usize,
        wanted: impl Fn(&Entry<T>) -> bool,
    ) -> Option<(&mut S, &mut T)> {
        loop {
            let entry = std::ptr::from_ref(self.list(list).iter().find(|entry| wanted(entry))?);
            // SAFETY: the entry is in the list. Once it is claimed, its payload is ours until the wake, which follows
            // the end of this borrow.
            unsafe {
                if self.notify_entry(list, &*entry, |_, _| ()) {
                    return Some((self, &mut *(*entry).payload.get()));
                }
            }
        }
    }

    /// Notifies the first waiter in a list.
    pub(crate) fn notify_first(&mut self, list: usize) -> Option<&mut T> {
        self.notify_earliest(list, |_| true).map(|(_, payload)| payload)
    }

    /// Notifies everyone in a list.
    #[inline]
    pub(crate) fn notify_list(&mut self, list: usize) {
        while self.notify_first(list).is_some() {}
    }

    /// Removes the entry, and says whether its waiter could still be claimed. If so this calls `then`, and the entry
    /// and its waiter stay until this guard is dropped.
    ///
    /// # Safety
    /// The entry is in this list.
    #[inline(always)]
    pub(super) unsafe fn notify_entry(&mut self, list: usize, entry: &Entry<T>, then: impl FnOnce(&mut S, &T)) -> bool {
        // SAFETY: the entry is in this list, whose lock is held, and a waiter in a list always parks or claims itself.
        let is_claimed = unsafe {
            self.inner.lists[list].remove(entry);
            self.wakes.claim(entry.waiter(), Outcome(entry.arm.get()))
        };
        if is_claimed {
            then(self, entry.payload());
        }
        is_claimed
    }
}

/// The short forms, for one list of waiters that carry nothing.
impl<S> QueueGuard<'_, S> {
    /// Unlocks and waits. False after a timeout; unwinds after a cancellation.
    #[inline(always)]
    pub(crate) fn wait(self, wait: &Wait<'_>) -> bool {
        let Err(missed) = self.wait_in(0, wait, ()) else { return true };
        missed.unwind_if_cancelled();
        false
    }

    pub(crate) fn notify_one(&mut self) -> bool {
        self.notify_first(0).is_some()
    }

    pub(crate) fn notify_all(&mut self) {
        self.notify_list(0);
    }
}

/// A flag that is set once.
impl WaitQueue<bool> {
    pub(crate) fn set(&self) {
        let mut is_set = self.lock();
        *is_set = true;
        is_set.notify_all();
    }

    /// False after a timeout.
    pub(crate) fn wait_until_set(&self, wait: &Wait<'_>) -> bool {
        let is_set = self.lock();
        *is_set || is_set.wait(wait)
    }
}

impl<S, T, const LISTS: usize> Deref for QueueGuard<'_, S, T, LISTS> {
    type Target = S;

    #[inline(always)]
    fn deref(&self) -> &S {
        &self.inner.state
    }
}

impl<S, T, const LISTS: usize> DerefMut for QueueGuard<'_, S, T, LISTS> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut S {
        &mut self.inner.state
    }
}
