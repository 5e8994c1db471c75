//! An intrusive queue whose entries live on the stacks of their waiters.
//!
//! A notifier often wants a waiter whose thread is free, and there may be far more waiters than threads. So the entries
//! can also be *grouped* by thread. That is done only when a notifier asks, and once for each entry.

use std::cell::UnsafeCell;
use std::time::Instant;
use std::{iter, ptr};

use crate::shim::SharedCell;
use crate::wake::Waiter;

/// An entry's neighbours in one ring. `next` is null while it is not in that ring.
struct Links<T> {
    previous: SharedCell<*const Entry<T>>,
    next: SharedCell<*const Entry<T>>,
}

/// A waiter's place in one list, with what it brings to the notifier or gets from it.
pub(super) struct Entry<T> {
    pub(super) waiter: SharedCell<*const Waiter>,
    /// Which of the waiter's entries this is, if it waits in several queues.
    pub(super) arm: SharedCell<usize>,
    /// When a waiter further back was first preferred to this one.
    pub(super) passed_over_since: SharedCell<Option<Instant>>,
    /// Belongs to the list's lock while the entry is linked, and then to whoever has claimed the waiter.
    pub(super) payload: UnsafeCell<T>,
    /// By [`Ring`].
    links: [Links<T>; 3],
}

#[derive(Clone, Copy)]
enum Ring {
    /// Every entry of the list, in the order of arrival.
    All,
    /// The grouped entries of one thread, in the order of arrival.
    SameThread,
    /// The earliest grouped entry of each thread.
    FirstOfThread,
}

impl<T> Entry<T> {
    #[inline(always)]
    pub(super) fn new(waiter: *const Waiter, payload: T) -> Entry<T> {
        let unlinked = || Links { previous: SharedCell::new(ptr::null()), next: SharedCell::new(ptr::null()) };
        Entry {
            waiter: SharedCell::new(waiter),
            arm: SharedCell::new(0),
            passed_over_since: SharedCell::new(None),
            payload: UnsafeCell::new(payload),
            links: [unlinked(), unlinked(), unlinked()],
        }
    }

    /// # Safety
    /// The entry is linked, or was when the lock that is still held was taken.
    pub(super) unsafe fn waiter(&self) -> &Waiter {
        // SAFETY: a waiter outlives its linked entries, and takes the lock to unlink them.
        unsafe { &*self.waiter.get() }
    }

    fn links(&self, ring: Ring) -> &Links<T> {
        &self.links[ring as usize]
    }

    fn is_in(&self, ring: Ring) -> bool {
        !self.links(ring).next.get().is_null()
    }

    /// This entry and the rest of its ring.
    ///
    /// # Safety
    /// The entry is in that ring, whose entries stay alive while the result is in use.
    unsafe fn around(&self, ring: Ring) -> impl Iterator<Item = &Entry<T>> {
        // SAFETY: the next entry is in the ring too.
        let next = move |entry: &&Entry<T>| unsafe { &*entry.links(ring).next.get() };
        iter::successors(Some(self), move |entry| Some(next(entry)).filter(|&next| !ptr::eq(next, self)))
    }

    /// Joins the ring just before `next`, or starts a ring of its own.
    ///
    /// # Safety
    /// This entry is in no such ring, `next` is, and the entries of that ring are alive.
    #[inline(always)]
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
    /// The entry is in that ring, whose entries are alive.
    #[inline(always)]
    unsafe fn unlink(&self, ring: Ring) -> Option<&Entry<T>> {
        let (previous, next) = (self.links(ring).previous.get(), self.links(ring).next.replace(ptr::null()));
        if ptr::eq(next, self) {
            return None;
        }
        // SAFETY: both neighbours are in the ring.
        let (previous, next) = unsafe { (&*previous, &*next) };
        previous.links(ring).next.set(next);
        next.links(ring).previous.set(previous);
        Some(next)
    }

    /// # Safety
    /// The entry is grouped, and the entries of its list are alive.
    #[cold]
    unsafe fn ungroup(&self) {
        // SAFETY: the entry is in each ring that it leaves, and its successor was not the first of its thread.
        unsafe {
            let successor = self.unlink(Ring::SameThread);
            if self.is_in(Ring::FirstOfThread) {
                successor.inspect(|successor| successor.link_before(Ring::FirstOfThread, Some(self)));
                self.unlink(Ring::FirstOfThread);
            }
        }
    }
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

    pub(super) fn first(&self) -> Option<&Entry<T>> {
        // SAFETY: linked entries are alive, and none is unlinked while the list is borrowed.
        unsafe { self.first.as_ref() }
    }

    pub(super) fn has_several(&self) -> bool {
        self.first().is_some_and(|first| first.links(Ring::All).next.get() != self.first)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry<T>> {
        // SAFETY: linked entries are alive, and none is unlinked while the list is borrowed.
        self.first().into_iter().flat_map(|first| unsafe { first.around(Ring::All) })
    }

    /// The earliest entry of each thread, beginning with the earliest of all.
    pub(super) fn first_of_each_thread(&self) -> impl Iterator<Item = &Entry<T>> {
        self.first().into_iter().flat_map(|first| {
            // SAFETY: this is the list's first entry, which once it is grouped is the first of its thread too.
            unsafe {
                group_new_entries(first);
                first.around(Ring::FirstOfThread)
            }
        })
    }

    /// # Safety
    /// The entry is in no list, and it and its waiter stay where they are until it is removed.
    #[inline(always)]
    pub(super) unsafe fn push(&mut self, entry: &Entry<T>) {
        // SAFETY: the entry is in no ring, and linked entries are alive.
        unsafe { entry.link_before(Ring::All, self.first()) };
        if self.first.is_null() {
            self.first = entry;
        }
    }

    /// # Safety
    /// The entry is in this list or in none.
    #[inline(always)]
    pub(super) unsafe fn remove(&mut self, entry: &Entry<T>) {
        if !entry.is_in(Ring::All) {
            return;
        }
        if entry.is_in(Ring::SameThread) {
            // SAFETY: the entry is grouped, and linked entries are alive.
            unsafe { entry.ungroup() };
        }
        // SAFETY: the entry is in this list.
        let next = unsafe { entry.unlink(Ring::All) };
        if ptr::eq(self.first, entry) {
            self.first = next.map_or(ptr::null(), ptr::from_ref);
        }
    }
}

/// Groups the entries that have come since the last call.
///
/// # Safety
/// `first` is the first entry of a list that the caller has borrowed.
unsafe fn group_new_entries<T>(first: &Entry<T>) {
    // SAFETY: linked entries are alive, and so are their waiters. Each entry joins only rings that it is not in.
    unsafe {
        let previous = |entry: &Entry<T>| &*entry.links(Ring::All).previous.get();
        let from_last = iter::successors(Some(previous(first)), |&it| (!ptr::eq(it, first)).then(|| previous(it)));
        let Some(earliest_new) = from_last.take_while(|entry| !entry.is_in(Ring::SameThread)).last() else { return };
        for entry in earliest_new.around(Ring::All).take_while(|entry| !entry.is_in(Ring::SameThread)) {
            let grouped = Some(first).filter(|first| first.is_in(Ring::FirstOfThread));
            let is_neighbour = |other: &&Entry<T>| other.waiter().shares_thread_with(entry.waiter());
            let searched = grouped.filter(|_| entry.waiter().is_fiber());
            let first_of_thread = searched.and_then(|first| first.around(Ring::FirstOfThread).find(is_neighbour));
            entry.link_before(Ring::SameThread, first_of_thread);
            if first_of_thread.is_none() {
                entry.link_before(Ring::FirstOfThread, grouped);
            }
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
        let threads = [(); 3].map(|()| ReadyQueue::new(Arc::new(Mailbox::new())));
        // SAFETY: the queues outlast the waiters.
        let waiters: Vec<_> =
            (0..12).map(|index| unsafe { Waiter::for_fiber(&threads[index % 3], Default::default()) }).collect();
        let entries: Vec<_> = waiters.iter().enumerate().map(|(index, waiter)| Entry::new(waiter, index)).collect();
        // SAFETY: nothing writes a payload.
        let index_of = |entry: &Entry<usize>| unsafe { *entry.payload.get() };
        let (mut list, mut expected) = (WaitList::new(), Vec::new());
        for _ in 0..10_000 {
            let index = random_below(entries.len());
            if expected.contains(&index) {
                expected.retain(|&other| other != index);
                // SAFETY: the entry is in this list.
                unsafe { list.remove(&entries[index]) };
            } else {
                expected.push(index);
                // SAFETY: the entry is in no list, and outlives this one.
                unsafe { list.push(&entries[index]) };
            }
            assert!(list.iter().map(index_of).eq(expected.iter().copied()));
            if random_below(3) == 0 {
                let firsts = (0..3).filter_map(|thread| expected.iter().copied().find(|index| index % 3 == thread));
                assert_eq!(list.first_of_each_thread().map(index_of).collect::<BTreeSet<_>>(), firsts.collect());
            }
        }
    }
}
