//! The second closures of `join`s, which are put in a queue only when another worker wants them.
//!
//! Most `join`s are never stolen, and a push and a pop of a deque would be most of their cost. So a `join` only links
//! its [`Fork`] into a list that runs down its own stack, with plain stores, and then tests its worker's attention
//! flag. A fork gets from that list into a deque in one of three ways:
//!
//! 1. An idle worker *requests* forks, by setting the flag. At its next `join` the owner queues all that it has.
//! 2. The fiber waits. Its forks are queued first, since its worker is about to run something else.
//! 3. The owner makes no more `join`s, so it never sees the request. Before the idle worker goes to sleep, it *takes*
//!    the forks into its own deque. The attention flag is a [`BiasedLock`], which makes it safe to read the list.
//!
//! A sleeping worker makes no requests. So a list whose forks have been taken, or whose owner has been idle, is left in
//! the mode [`EAGER`], where the next few forks are queued at once and wake a sleeper. Where a biased lock cannot work,
//! every list stays eager.
//!

//! Model: `models::forks`.

use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use crossbeam_utils::CachePadded;

use super::job::{Job, JobOps, JobRef, Offer};
use crate::base::BiasedLock;
use crate::base::tuning::EAGER_FORKS;
use crate::context::{self, Priority, Region, region::FORK_QUEUED};
use crate::shim::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::shim::atomic::{AtomicPtr, AtomicU8};
use crate::shim::{Arc, asymmetric_fence, per_thread};
use crate::wait::Latch;
use crate::wake::Mailbox;

// The modes of a list.
/// There may be forks that are in no queue.
const PRIVATE: u8 = 0;
/// As `PRIVATE`, and an idle worker has asked for them.
const REQUESTED: u8 = 1;
/// There are none, and the next will be queued. The list enters and leaves this mode only under the lock.
const EAGER: u8 = 2;

/// Puts a fork in the caller's deque.
type Enqueue<'a> = &'a dyn Fn(JobRef, Priority);

per_thread! {
    static CURRENT: Cell<*const ForkList> = Cell::new(ptr::null());
}

/// The part of a `join` that does not depend on its closures.
#[repr(C)]
pub(crate) struct Fork {
    pub(crate) job: Job,
    /// The next older fork in the list. Null if there is none, or if the fiber has waited since that was made. If a
    /// fork has been queued, so have all older ones.
    older: *const Fork,
    /// Made when the fork is queued.
    latch: UnsafeCell<MaybeUninit<Latch>>,
    /// Made then too, if the job is optional.
    offer: UnsafeCell<MaybeUninit<std::sync::Arc<Offer>>>,
    /// The root of the first closure's strand, and the parent of the second's if that runs apart.
    pub(crate) region: Region,
}

impl Fork {
    /// A fork that is ready to be pushed on `list`, if there is one.
    #[inline(always)]
    pub(crate) fn new(ops: &'static JobOps, region: Region, list: Option<&ForkList>) -> Fork {
        Fork {
            job: Job { ops, group: None },
            older: list.map_or(ptr::null(), |list| list.owner.newest.load(Relaxed)),
            latch: UnsafeCell::new(MaybeUninit::uninit()),
            offer: UnsafeCell::new(MaybeUninit::uninit()),
            region,
        }
    }

    /// # Safety
    /// Called at most once. The `join` then waits for the latch or takes the job back, and `this` points to the whole
    /// of what the job needs.
    pub(crate) unsafe fn into_job(this: *const Fork) -> JobRef {
        // SAFETY: the fork is alive, and nobody reads the latch until the region is marked.
        unsafe {
            (*(*this).latch.get()).write(Latch::new());
            let mut job = JobRef::new(NonNull::new_unchecked(this.cast_mut()).cast());
            if (*this).job.ops.is_optional {
                let (offer, entry) = Offer::new(job);
                (*(*this).offer.get()).write(offer);
                job = entry;
            }
            (*this).region.mark_fork_queued();
            job
        }
    }

    /// Takes the job back if nobody has started it, and says whether it has. `take_entry` looks for it in a queue.
    ///
    /// # Safety
    /// The fork has been queued, and this is called once, by its `join`.
    pub(crate) unsafe fn take_back(&self, take_entry: impl FnOnce(&Job) -> Option<JobRef>) -> bool {
        if !self.job.ops.is_optional {
            return take_entry(&self.job).is_some();
        }
        // SAFETY: the offer was made when the fork was queued, and this is its only use.
        unsafe { (*self.offer.get()).assume_init_read() }.revoke(take_entry)
    }

    /// Counts the queued job, with a tally of one. It is valid once the region is marked as having a queued fork.
    pub(crate) fn latch(&self) -> *const Latch {
        self.latch.get().cast()
    }
}

/// What the owner uses at every `join`. It has a cache line to itself, since idle workers poll the mode.
struct OwnerFields {
    newest: AtomicPtr<Fork>,
    mailbox: Arc<Mailbox>,
}

/// The forks of one worker's running fiber, newest first.
pub(crate) struct ForkList {
    owner: CachePadded<OwnerFields>,
    mode: AtomicU8,
}

impl ForkList {
    /// The list of the calling thread, if it has a deque for forks to go to. Isolated code must keep its forks out of
    /// that.
    ///
    /// # Safety
    /// The reference does not outlive the calling function.
    #[inline(always)]
    pub(crate) unsafe fn current<'a>() -> Option<&'a ForkList> {
        // SAFETY: a list lasts while it is current, and its worker outlasts every `join` that uses it.
        unsafe { CURRENT.with(Cell::get).as_ref() }.filter(|_| !context::is_isolated())
    }

    /// Has the `join`s of this thread use `list`, or with none, queue their forks at once.
    ///
    /// # Safety
    /// This thread owns the list, which lasts until another call replaces it. Until then no `join` that is using an
    /// earlier list goes on.
    pub(crate) unsafe fn set_current(list: *const ForkList) {
        CURRENT.with(|current| current.set(list));
    }

    /// Links a fork. If this gives true, the caller must see to its worker's attention flag.
    ///
    /// # Safety
    /// This is the current list, and the fork was made for it just now. The same fiber pops it before it ends or moves.
    #[inline(always)]
    #[must_use]
    pub(crate) unsafe fn push(&self, fork: *const Fork) -> bool {
        self.owner.newest.store(fork.cast_mut(), Release);
        self.lock().is_requested()
    }

    /// Unlinks the newest fork. If this gives true, a thief may still be looking at the fork, and the caller must call
    /// [`ForkOwner::answer`] first. After that the fork is marked as queued, or never will be.
    ///
    /// # Safety
    /// This is the current list, and `fork` is the last that the running fiber has pushed and not popped.
    #[inline(always)]
    #[must_use]
    pub(crate) unsafe fn pop(&self, fork: &Fork) -> bool {
        self.owner.newest.store(fork.older.cast_mut(), Release);
        self.lock().is_requested()
    }

    /// The owner's attention flag.
    #[inline(always)]
    pub(crate) fn lock(&self) -> &BiasedLock {
        &self.owner.mailbox.attention
    }

    /// Whether the owner may have forks that no other worker can see.
    pub(crate) fn may_hide_forks(&self) -> bool {
        self.mode.load(Relaxed) != EAGER
    }

    /// Asks the owner to queue its forks. False if it has been asked already, or has none.
    pub(crate) fn request(&self) -> bool {
        let is_first = self.is_private() && self.mode.compare_exchange(PRIVATE, REQUESTED, Relaxed, Relaxed).is_ok();
        if is_first {
            self.lock().request();
        }
        is_first
    }

    /// For a list that has been requested, this means that its owner has queued its forks since.
    pub(crate) fn is_private(&self) -> bool {
        self.mode.load(Relaxed) == PRIVATE
    }

    /// Takes the forks of all `lists` without their owners' help, and leaves the lists eager. Says whether there were
    /// any. It makes at most one fence, and none if another thread has just done the same.
    pub(crate) fn take_all<'a>(lists: impl IntoIterator<Item = &'a ForkList>, enqueue: Enqueue<'_>) -> bool {
        let mut lists: Vec<_> = lists.into_iter().filter(|list| list.may_hide_forks()).collect();
        // Thieves lock the lists in one order, and each list once.
        lists.sort_unstable_by_key(|&list| ptr::from_ref(list));
        lists.dedup_by_key(|list| ptr::from_ref(*list));

        // If the system refuses the fence, the forks stay where they are until their owner's next `join` or wait.
        let Some(_locked) = BiasedLock::lock_as_reader(lists.iter().map(|list| list.lock())) else {
            lists.iter().for_each(|list| _ = list.request());
            return false;
        };
        lists.iter().for_each(|list| list.mode.store(EAGER, Relaxed));
        // SAFETY: each lock is held as a reader.
        lists.iter().filter(|list| unsafe { list.enqueue_all(enqueue) }).count() > 0
    }

    /// Queues the forks that are not queued yet, oldest first. Says whether there were any.
    ///
    /// # Safety
    /// The caller holds the lock.
    unsafe fn enqueue_all(&self, enqueue: Enqueue<'_>) -> bool {
        // SAFETY: the owner cannot get past popping a listed fork while the lock is held.
        let unqueued = |fork: *const Fork| (!unsafe { fork.as_ref() }?.region.has(FORK_QUEUED)).then_some(fork);
        let Some(newest) = unqueued(self.owner.newest.load(Acquire)) else { return false };
        // SAFETY: as above, and the lock makes this the only call of `into_job` for each.
        unsafe {
            let older: Vec<_> = std::iter::successors(unqueued((*newest).older), |&it| unqueued((*it).older)).collect();
            for fork in older.into_iter().rev().chain([newest]) {
                let priority = (*fork).region.env().priority;
                enqueue(Fork::into_job(fork), priority);
            }
        }
        true
    }
}

/// The right to act as the owner of a [`ForkList`]. It is not `Sync`, so one thread has it.
pub(crate) struct ForkOwner {
    pub(crate) list: Arc<ForkList>,
    /// How many forks it has queued since it last became eager.
    queued_eagerly: Cell<u8>,
}

impl ForkOwner {
    /// # Safety
    /// No other `ForkOwner` is made for this mailbox, whose attention lock this one owns.
    pub(crate) unsafe fn new(mailbox: Arc<Mailbox>) -> ForkOwner {
        let owner = CachePadded::new(OwnerFields { newest: AtomicPtr::new(ptr::null_mut()), mailbox });
        ForkOwner { list: Arc::new(ForkList { owner, mode: AtomicU8::new(EAGER) }), queued_eagerly: Cell::new(0) }
    }

    /// Clears the attention flag, and queues the forks if they are wanted. Says whether it queued any.
    pub(crate) fn answer(&self, has_thieves: bool, enqueue: Enqueue<'_>) -> bool {
        // SAFETY: this is the owner.
        let mut locked = unsafe { self.list.lock().lock_as_owner() };
        locked.set_request(false);
        let may_stay_private = !has_thieves || asymmetric_fence::is_available();
        if self.list.is_private() && may_stay_private {
            return false;
        }
        // SAFETY: the lock is held.
        let queued = unsafe { self.list.enqueue_all(enqueue) };
        let eager_so_far = self.queued_eagerly.get().saturating_add(queued.into());
        let stays_eager = has_thieves && !self.list.may_hide_forks() && eager_so_far < EAGER_FORKS;
        self.queued_eagerly.set(if stays_eager { eager_so_far } else { 0 });
        if queued && may_stay_private && !stays_eager {
            self.list.mode.store(PRIVATE, Relaxed);
        } else {
            self.list.mode.store(EAGER, Relaxed);
            locked.set_request(true);
        }
        queued
    }

    /// Queues the forks of a fiber that is about to be suspended, and leaves the list empty for the next one. Says
    /// whether it queued any.
    #[inline(always)]
    pub(crate) fn flush(&self, enqueue: Enqueue<'_>) -> bool {
        #[cold]
        fn flush(list: &ForkList, enqueue: Enqueue<'_>) -> bool {
            // SAFETY: only the owner calls this, and it holds the lock while it reads the list.
            unsafe {
                let _locked = list.lock().lock_as_owner();
                let queued = list.enqueue_all(enqueue);
                list.owner.newest.store(ptr::null_mut(), Relaxed);
                queued
            }
        }
        !self.list.owner.newest.load(Relaxed).is_null() && flush(&self.list, enqueue)
    }

    /// For a worker that has no forks because it is going idle or leaving. This spares others the fence.
    pub(crate) fn become_eager(&self) {
        self.queued_eagerly.set(0);
        if self.list.may_hide_forks() {
            // SAFETY: this is the owner.
            let mut locked = unsafe { self.list.lock().lock_as_owner() };
            locked.set_request(true);
            self.list.mode.store(EAGER, Relaxed);
        }
    }
}
