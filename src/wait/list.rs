//! An intrusive queue whose entries live on the stacks of their waiters.
//!
//! A notifier often wants a waiter whose thread is free, and there may be far more waiters than threads. So the entries
//! can also be *grouped* by thread. That is done only when a notifier asks, and once for each entry.

use std::cell::UnsafeCell;
use std::time::Instant;
use std::{iter, ptr};

use crate::context;
use crate::shim::SharedCell;
use crate::wake::{ThreadState, Waiter};

/// An entry's neighbours in one ring. `next` is null while it is not in that ring.
struct Links<T> {
    previous: SharedCell<*const Entry<T>>,
    next: SharedCell<*const Entry<T>>,
}

/// A waiter's place in one list, with what it brings to the notifier or gets from it.
///
/// A reference to an entry comes only from a borrowed [`WaitList`], since the waiter itself has an [`OwnedEntry`].
/// While that borrow lasts no entry can leave the list, so all of them are alive, and so are their waiters.
pub(crate) struct Entry<T> {
    waiter: SharedCell<*const Waiter>,
    /// Which of the waiter's entries this is, if it waits in several queues.
    pub(super) arm: SharedCell<usize>,
    /// When a waiter further back was first preferred to this one.
    pub(super) passed_over_since: SharedCell<Option<Instant>>,
    /// Belongs to the list's lock while the entry is linked, and then to whoever has claimed the waiter.
    pub(super) payload: UnsafeCell<T>,
    /// By [`Ring`].
    links: [Links<T>; 3],
}

/// An entry as its waiter has it, on its own stack.
pub(super) struct OwnedEntry<T>(Entry<T>);

#[derive(Clone, Copy)]
enum Ring {
    /// Every entry of the list, in the order of arrival.
    All,
    /// The grouped entries of one thread, in the order of arrival.
    SameThread,
    /// The earliest grouped entry of each thread.
    FirstOfThread,
}

impl<T> OwnedEntry<T> {
    pub(super) fn new(payload: T) -> OwnedEntry<T> {
        let unlinked = || Links { previous: SharedCell::new(ptr::null()), next: SharedCell::new(ptr::null()) };
        OwnedEntry(Entry {
            waiter: SharedCell::new(ptr::null()),
            arm: SharedCell::new(0),
            passed_over_since: SharedCell::new(None),
            payload: UnsafeCell::new(payload),
            links: [unlinked(), unlinked(), unlinked()],
        })
    }

    pub(super) fn as_ptr(&self) -> *const Entry<T> {
        &self.0
    }

    pub(super) fn payload_mut(&mut self) -> &mut T {
        self.0.payload.get_mut()
    }

    pub(super) fn into_payload(self) -> T {
        self.0.payload.into_inner()
    }
}

impl<T> Entry<T> {
    #[inline(always)]
    pub(super) fn waiter(&self) -> &Waiter {
        // SAFETY: a waiter outlives its linked entries, and takes the lock to unlink them.
        unsafe { &*self.waiter.get() }
    }

    pub(crate) fn payload(&self) -> &T {
        // SAFETY: nobody changes a payload until the entry has left its list.
        unsafe { &*self.payload.get() }
    }

    pub(super) fn thread_state(&self) -> ThreadState {
        // SAFETY: the entry is in a list, so its wait is under way.
        unsafe { self.waiter().thread_state() }
    }

    /// Whether the caller's own `isolate` keeps the waiter from running.
    pub(crate) fn is_shut_out_by_caller(&self) -> bool {
        context::is_isolated() && !self.waiter().is_remote() && self.thread_state() == ThreadState::Shut
    }

    #[inline(always)]
    fn links(&self, ring: Ring) -> &Links<T> {
        &self.links[ring as usize]
    }

    #[inline(always)]
    fn is_in(&self, ring: Ring) -> bool {
        !self.links(ring).next.get().is_null()
    }

    /// The entries before and after this one, if it is in the ring.
    #[inline(always)]
    fn neighbours(&self, ring: Ring) -> Option<(&Entry<T>, &Entry<T>)> {
        // SAFETY: the entries of a ring are all in one list, and so are alive.
        self.is_in(ring).then(|| unsafe { (&*self.links(ring).previous.get(), &*self.links(ring).next.get()) })
    }

    /// Joins the ring just before `next`, or starts a ring of its own.
    ///
    /// # Safety
    /// This entry is in no such ring. `next` is in one, and in the same list.
    unsafe fn link_before(&self, ring: Ring, next: Option<&Entry<T>>) {
        let previous = next.map_or(ptr::from_ref(self), |next| next.links(ring).previous.replace(self));
        // SAFETY: `previous` is in the ring, or is this entry.
        unsafe { &*previous }.links(ring).next.set(self);
        self.links(ring).previous.set(previous);
        self.links(ring).next.set(next.unwrap_or(self));
    }

    /// Leaves the ring, and gives the entry that came next in it, unless this was the only one.
    ///
    /// # Safety
    /// The entry is leaving its list, which the caller has borrowed uniquely for as long as it uses the result.
    unsafe fn unlink(&self, ring: Ring) -> Option<&Entry<T>> {
        let (previous, next) = self.neighbours(ring)?;
        previous.links(ring).next.set(next);
        next.links(ring).previous.set(previous);
        self.links(ring).next.set(ptr::null());
        (!ptr::eq(next, self)).then_some(next)
    }

    /// # Safety
    /// As for [`Entry::unlink`].
    #[cold]
    unsafe fn ungroup(&self) {
        // SAFETY: the entry is leaving its list, and its successor was not the first of its thread.
        unsafe {
            if let Some(successor) = self.unlink(Ring::SameThread).filter(|_| self.is_in(Ring::FirstOfThread)) {
                successor.link_before(Ring::FirstOfThread, Some(self));
            }
            self.unlink(Ring::FirstOfThread);
        }
    }
}

/// `first` and the rest of its ring.
fn around<T>(first: Option<&Entry<T>>, ring: Ring) -> impl Iterator<Item = &Entry<T>> {
    iter::successors(first, move |entry| {
        let (_, next) = entry.neighbours(ring)?;
        (!ptr::eq(next, first?)).then_some(next)
    })
}

/// A ring, so that a list takes one word. The grouped entries come before all the others.
pub(super) struct WaitList<T> {
    first: *const Entry<T>,
}

// SAFETY: whoever has the list may use the payloads of its entries, and nothing else in them is tied to a thread.
unsafe impl<T: Send> Send for WaitList<T> {}

impl<T> WaitList<T> {
    pub(super) const fn new() -> WaitList<T> {
        WaitList { first: ptr::null() }
    }

    #[inline(always)]
    pub(super) fn first(&self) -> Option<&Entry<T>> {
        // SAFETY: linked entries are alive, and none is unlinked while the list is borrowed.
        unsafe { self.first.as_ref() }
    }

    pub(super) fn has_several(&self) -> bool {
        self.first().is_some_and(|first| first.links(Ring::All).next.get() != self.first)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry<T>> {
        around(self.first(), Ring::All)
    }

    /// The earliest entry of each thread, beginning with the earliest of all.
    pub(super) fn first_of_each_thread(&self) -> impl Iterator<Item = &Entry<T>> {
        // The entries that have come since the last call are at the end, and are grouped now, earliest first.
        let is_new = |entry: &&Entry<T>| !entry.is_in(Ring::SameThread);
        let backwards = iter::successors(self.first(), |entry| Some(entry.neighbours(Ring::All)?.0)).skip(1);
        let earliest_new = self.first().filter(is_new).or_else(|| backwards.take_while(is_new).last());
        for entry in around(earliest_new, Ring::All).take_while(is_new) {
            // Once the list's first entry is grouped, it is the first of its thread too.
            let grouped = self.first().filter(|first| first.is_in(Ring::FirstOfThread));
            let mut searched = around(grouped.filter(|_| entry.waiter().is_fiber()), Ring::FirstOfThread);
            let first_of_thread = searched.find(|other| other.waiter().shares_thread_with(entry.waiter()));
            // SAFETY: a new entry is in neither ring, and the entries that it goes before are of this list.
            unsafe {
                entry.link_before(Ring::SameThread, first_of_thread);
                if first_of_thread.is_none() {
                    entry.link_before(Ring::FirstOfThread, grouped);
                }
            }
        }
        around(self.first(), Ring::FirstOfThread)
    }

    /// Adds an entry for `waiter`, whose outcome will be `arm` if it is notified here.
    ///
    /// # Safety
    /// The entry is in no list. It stays borrowed, and the wait under way, until it is removed and, if a notifier has
    /// claimed the waiter, until the wake.
    pub(super) unsafe fn push(&mut self, OwnedEntry(entry): &OwnedEntry<T>, waiter: &Waiter, arm: usize) {
        entry.waiter.set(waiter);
        entry.arm.set(arm);
        // SAFETY: the entry is in no ring.
        unsafe { entry.link_before(Ring::All, self.first()) };
        if self.first.is_null() {
            self.first = entry;
        }
    }

    /// # Safety
    /// The entry is in this list or in none.
    #[inline(always)]
    pub(super) unsafe fn remove(&mut self, entry: &Entry<T>) {
        if entry.is_in(Ring::SameThread) {
            // SAFETY: the entry is leaving this list.
            unsafe { entry.ungroup() };
        }
        // SAFETY: the entry is leaving this list, unless it is in no ring.
        let next = unsafe { entry.unlink(Ring::All) };
        if ptr::eq(self.first, entry) {
            self.first = next.map_or(ptr::null(), ptr::from_ref);
        }
    }
}

#[cfg(all(test, not(marline_loom)))]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;

    use super::*;
    use crate::wait::random_below;
    use crate::wake::{Mailbox, ReadyQueue};

    #[test]
    fn the_first_of_each_thread_is_found_after_any_pushes_and_removals() {
        let threads = [(); 3].map(|()| ReadyQueue::new(Arc::new(Mailbox::new(false))));
        // SAFETY: the queues outlast the waiters.
        let waiters: Vec<_> =
            (0..12).map(|index| unsafe { Waiter::for_fiber(&threads[index % 3], Default::default()) }).collect();
        let entries: Vec<_> = (0..waiters.len()).map(OwnedEntry::new).collect();
        let index_of = |entry: &Entry<usize>| *entry.payload();
        let (mut list, mut expected) = (WaitList::new(), Vec::new());
        for _ in 0..10_000 {
            let index = random_below(entries.len());
            if expected.contains(&index) {
                expected.retain(|&other| other != index);
                // SAFETY: the entry is in this list.
                unsafe { list.remove(&entries[index].0) };
            } else {
                expected.push(index);
                // SAFETY: the entry is in no list, and outlives this one.
                unsafe { list.push(&entries[index], &waiters[index], 0) };
            }
            assert!(list.iter().map(index_of).eq(expected.iter().copied()));
            if random_below(3) == 0 {
                let firsts = (0..3).filter_map(|thread| expected.iter().copied().find(|index| index % 3 == thread));
                assert_eq!(list.first_of_each_thread().map(index_of).collect::<BTreeSet<_>>(), firsts.collect());
            }
        }
    }
}
