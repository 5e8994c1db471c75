//! How other threads reach a thread that runs fibers.
//!
//! A sender publishes and then looks at `asleep`; the owner sets `asleep` and then looks for what was published.
//! Both use a read-modify-write on `asleep`, so whichever comes second sees the first. Model: `models::mailbox`.
//!
//! A sender with many sleepers to wake leaves some in the *relay* of one, and then unparks it. The owner empties its
//! relay at the end of each sleep. If it was no longer asleep, the sender takes back whatever is still there.

use std::ptr;
use std::time::Instant;

use crossbeam_utils::CachePadded;

use super::{Waiter, ready::PendingWakes};
use crate::base::tuning::WAKE_BRANCHES;
use crate::base::{BiasedLock, SpinLock};
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::shim::atomic::{AtomicBool, AtomicPtr};
use crate::shim::{self, Arc, Thread};

#[derive(Default)]
pub(crate) struct Mailbox {
    /// Woken waiters, the latest first.
    posted: AtomicPtr<Waiter>,
    asleep: AtomicBool,
    idle: AtomicBool,
    /// The system runs the owner only when a core is spare.
    is_low: bool,
    /// Whether the owner is in a list of sleepers. It is written under the lock of that list.
    pub(crate) is_listed: AtomicBool,
    /// The owner.
    pub(super) thread: SpinLock<Option<Thread>>,
    /// The sleepers that the owner wakes in its turn, once it has been woken.
    relay: SpinLock<Vec<Arc<Mailbox>>>,
    pub(super) pending: PendingWakes,
    /// The one flag that every `join` tests. Requesting it makes a task that is computing stop at its next `join` to
    /// see what is wanted: its forks, which this lock guards, or a turn for the other fibers of its thread.
    pub(crate) attention: CachePadded<BiasedLock>,
}

impl Mailbox {
    pub(crate) fn new(is_low: bool) -> Mailbox {
        Mailbox { idle: AtomicBool::new(true), is_low, ..Mailbox::default() }
    }

    /// Posts a waiter. The caller then unparks the owner.
    ///
    /// # Safety
    /// As for [`Waiter::wake`], and it belongs to this mailbox's owner.
    pub(super) unsafe fn post(&self, waiter: *const Waiter) {
        // Guessing that there is no other mail spares a read, which would move the cache line a second time.
        let mut expected = Err(ptr::null_mut());
        while let Err(before) = expected {
            // SAFETY: the waiter is alive, and its link ours, until the exchange succeeds.
            unsafe { (*waiter).next.set(before) };
            expected = self.posted.compare_exchange_weak(before, waiter.cast_mut(), Release, Relaxed);
        }
        self.attention.request();
    }

    /// Makes the owner look for work that has just been published, whether it is computing or asleep.
    pub(crate) fn alert(&self) {
        self.attention.request();
        self.unpark();
    }

    /// Ends the owner's sleep, or its attempt to begin one. Says whether there was either.
    pub(crate) fn unpark(&self) -> bool {
        let was_asleep = self.asleep.swap(false, AcqRel);
        if let Some(thread) = was_asleep.then(|| self.thread.lock().clone()).flatten() {
            thread.unpark();
        }
        was_asleep
    }

    /// Unparks the owners of all these, in a tree. Each wake is a system call, so one thread would take long over many.
    pub(super) fn unpark_all(mut sleepers: Vec<Arc<Mailbox>>) {
        let mut branches = WAKE_BRANCHES;
        while let Some(first) = sleepers.pop() {
            // A thread of low priority may be long in getting a core.
            let share = if first.is_low { 0 } else { sleepers.len() / branches };
            first.relay.lock().extend(sleepers.drain(sleepers.len() - share..));
            if first.unpark() {
                branches = (branches - 1).max(1);
            } else {
                sleepers.append(&mut first.relay.lock());
            }
        }
    }

    /// Sleeps, unless there is mail or `has_work` finds some, until someone unparks the owner or the deadline passes.
    pub(crate) fn sleep(&self, deadline: Option<Instant>, has_work: impl FnOnce() -> bool) {
        self.asleep.swap(true, AcqRel);
        if !self.has_mail() && !has_work() {
            while self.asleep.load(Acquire) {
                match deadline.map(|at| at.saturating_duration_since(shim::now())) {
                    None => shim::park(),
                    Some(left) if left.is_zero() => break,
                    Some(left) => shim::park_timeout(left),
                }
            }
        }
        self.asleep.swap(false, AcqRel);
        let relay = std::mem::take(&mut *self.relay.lock());
        Mailbox::unpark_all(relay);
    }

    #[inline(always)]
    pub(crate) fn has_mail(&self) -> bool {
        !self.posted.load(Relaxed).is_null()
    }

    /// Takes the woken waiters, and shows them to `queue`, earliest first.
    pub(super) fn take_mail(&self, queue: &dyn Fn(&Waiter)) {
        let (mut latest, mut earliest) = (self.posted.swap(ptr::null_mut(), Acquire).cast_const(), None);
        // SAFETY: a posted waiter is alive until its owner resumes it.
        let at = |waiter: *const Waiter| unsafe { waiter.as_ref() };
        while let Some(waiter) = at(latest) {
            latest = waiter.next.replace(earliest.replace(waiter).map_or(ptr::null(), ptr::from_ref));
        }
        while let Some(waiter) = earliest {
            earliest = at(waiter.next.get());
            queue(waiter);
        }
    }

    /// A hint that the owner is asleep, and that nobody has unparked it.
    pub(crate) fn is_asleep(&self) -> bool {
        self.asleep.load(Relaxed)
    }

    /// A hint that the owner has nothing to run.
    pub(crate) fn is_idle(&self) -> bool {
        self.idle.load(Relaxed)
    }

    /// A hint that the owner is under `isolate`.
    pub(crate) fn is_shut(&self) -> bool {
        self.pending.isolation.load(Relaxed) != 0
    }

    /// A hint that a fiber which is woken now would run at once. A thread of low priority may wait long for a core.
    pub(super) fn is_prompt(&self) -> bool {
        self.is_idle() && !self.is_low
    }

    pub(crate) fn set_idle(&self, idle: bool) {
        self.idle.store(idle, Relaxed);
    }
}
