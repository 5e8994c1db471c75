//! Lists of claimed waiters. They are linked through the waiters themselves, so a claim allocates nothing.

use std::cell::Cell;
use std::ptr::{self, NonNull};

use super::{Mailbox, Outcome, Waiter};

/// How many threads' wakes are gathered at a time, and how many for each. The second bounds how long the first of a
/// million waiters is kept waiting for the last.
const THREADS_PER_BATCH: usize = 64;
const WAKES_PER_POST: usize = 256;

/// First in, first out.
pub(super) struct WaiterList {
    head: Cell<*const Waiter>,
    tail: Cell<*const Waiter>,
}

impl WaiterList {
    #[inline(always)]
    pub(super) const fn new() -> WaiterList {
        WaiterList { head: Cell::new(ptr::null()), tail: Cell::new(ptr::null()) }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.head.get().is_null()
    }

    /// # Safety
    /// The waiter is in no other list, and lasts until it is popped.
    #[inline(always)]
    pub(super) unsafe fn push(&self, waiter: *const Waiter) {
        // SAFETY: the new waiter is alive, and so are those in the list.
        unsafe {
            (*waiter).next.set(ptr::null());
            if self.is_empty() { self.head.set(waiter) } else { (*self.tail.get()).next.set(waiter) }
        }
        self.tail.set(waiter);
    }

    #[inline(always)]
    pub(super) fn pop(&self) -> Option<NonNull<Waiter>> {
        let first = NonNull::new(self.head.get().cast_mut())?;
        // SAFETY: the waiters in the list are alive.
        self.head.set(unsafe { first.as_ref() }.next.get());
        Some(first)
    }

    /// Leaves this list empty.
    pub(super) fn take(&self) -> WaiterList {
        WaiterList { head: Cell::new(self.head.replace(ptr::null())), tail: self.tail.clone() }
    }

    /// Moves the waiters of `later` to the end of this list.
    pub(super) fn append(&self, later: &WaiterList) {
        let later = later.take();
        if later.is_empty() {
            return;
        }
        if self.is_empty() {
            self.head.set(later.head.get());
        } else {
            // SAFETY: the waiters in the list are alive.
            unsafe { &*self.tail.get() }.next.set(later.head.get());
        }
        self.tail.set(later.tail.get());
    }
}

/// Waiters that have been claimed, and are woken when this is dropped.
pub(crate) struct WakeList(WaiterList);

impl WakeList {
    #[inline(always)]
    pub(crate) const fn new() -> WakeList {
        WakeList(WaiterList::new())
    }

    /// Tries to decide `waiter`'s wait. If that succeeds, this list will wake it.
    ///
    /// # Safety
    /// If the claim succeeds, `waiter` stays valid until this list has woken it.
    #[inline(always)]
    pub(crate) unsafe fn claim(&self, waiter: &Waiter, outcome: Outcome) -> bool {
        let won = waiter.claim(outcome);
        if won {
            // SAFETY: only the winner puts a waiter in a list, and it stays until the winner wakes it.
            unsafe { self.0.push(waiter) };
        }
        won
    }
}

impl Drop for WakeList {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.is_empty() {
            return;
        }
        if self.0.head.get() != self.0.tail.get() {
            return self.wake_several();
        }
        // SAFETY: this list won the waiter's claim.
        unsafe { Waiter::wake(self.0.head.get()) };
    }
}

/// Waiters of one other thread, linked as its mailbox keeps them.
struct Chain {
    mailbox: *const Mailbox,
    latest: *const Waiter,
    earliest: *const Waiter,
    len: usize,
}

impl WakeList {
    /// Posts to each thread once for many waiters, since every post takes cache lines from that thread.
    #[inline(never)]
    fn wake_several(&self) {
        let mut chains = [const { None::<Chain> }; THREADS_PER_BATCH];
        // SAFETY: this list won the claim of every waiter in a chain.
        let post = |chain: Chain| unsafe { Waiter::post_chain(chain.mailbox, chain.latest, chain.earliest) };
        while let Some(waiter) = self.0.pop().map(|waiter| waiter.as_ptr().cast_const()) {
            // SAFETY: the waiter stays until it is woken.
            let Some(mailbox) = (unsafe { (*waiter).remote_mailbox() }) else {
                // SAFETY: this list won the claim.
                unsafe { Waiter::wake(waiter) };
                continue;
            };
            let index = chains.iter().position(|it| it.as_ref().is_none_or(|chain| chain.mailbox == mailbox));
            let slot = &mut chains[index.unwrap_or(0)];
            if let Some(chain) = slot.take_if(|chain| chain.mailbox != mailbox || chain.len == WAKES_PER_POST) {
                post(chain).unpark();
            }
            let chain = slot.get_or_insert(Chain { mailbox, latest: ptr::null(), earliest: waiter, len: 0 });
            // SAFETY: the waiter has left this list, so its link is free.
            unsafe { (*waiter).next.set(chain.latest) };
            (chain.latest, chain.len) = (waiter, chain.len + 1);
        }
        let mut sleepers = Vec::new();
        for mailbox in chains.into_iter().map_while(|chain| chain).map(post) {
            if mailbox.is_asleep() { sleepers.push(mailbox) } else { mailbox.unpark() }
        }
        Mailbox::unpark_all(sleepers);
    }
}
