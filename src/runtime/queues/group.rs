//! What the children of one scope share with its owner: how many are left, and what has gone wrong.
//!
//! Until the owner waits, spawns and ends on its own thread are counted in a plain tally. So a scope that nobody steals
//! from makes no atomic operation to count.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::IsolatedJobs;
use crate::base::{Id, SpinLock};
use crate::context::region::{CANCELLED_FROM_INSIDE, OWN_CANCEL_SEEN};
use crate::context::unwind::Payload;
use crate::context::{self, Region, cancel};
use crate::wait::{Latch, Reason, Site};

/// A group, as its children know it. It is valid until the last of them has been counted as finished.
pub(crate) type GroupPtr = NonNull<TaskGroup<'static>>;

/// The fields stay in this order, so that the padding keeps what every child reads off the cache line that is written.
#[repr(C)]
pub(crate) struct TaskGroup<'r> {
    latch: Latch,
    /// Used only on the owner's thread. `None` once the owner waits.
    tally: Cell<Option<isize>>,
    _padding: MaybeUninit<[u8; 64]>,
    /// Where the scope's own closure runs.
    body: &'r Region,
    /// The region between `body` and `children` that `cancel_all` cancels. It is `body` if the scope needs none.
    cancel_root: &'r Region,
    /// The parent of every child.
    pub(crate) children: &'r Region,
    /// Where the children are queued, if the scope was opened under `isolate`.
    pub(crate) isolated: Option<&'r IsolatedJobs>,
    /// Where the scope was opened.
    pub(crate) site: Site,
    owner_thread: Id,
    /// Whether siblings should start in the order of their spawning.
    pub(crate) is_ordered: AtomicBool,
    /// The first panic that no join handle will give to anybody.
    panic: SpinLock<Option<Payload>>,
    /// How many panics are still in their join handles.
    pub(crate) unclaimed_panics: AtomicUsize,
    /// A child that nobody will join was stopped by `cancel_all`.
    lost_to_cancel_all: AtomicBool,
    /// A child was spawned after the scheduler had shut down.
    pub(crate) lost_to_shutdown: AtomicBool,
}

// SAFETY: `tally` is used only after checking `owner_thread`, and everything else may be shared.
unsafe impl Sync for TaskGroup<'_> {}
// SAFETY: as above, wherever the group is.
unsafe impl Send for TaskGroup<'_> {}

/// The children of one scope that a worker has finished, and has yet to tell the scope of.
///
/// A thief usually runs many siblings in a row. The scope cannot end while the next of them runs, so the thief counts
/// them up and tells the scope once, which saves a write to a shared cache line for each.
#[derive(Default)]
pub(crate) struct FinishedChildren(Cell<Option<(GroupPtr, usize)>>);

impl FinishedChildren {
    /// Counts a child as finished: at once on its owner's thread, and otherwise at a later `report_unless`.
    ///
    /// # Safety
    /// Called once for each `add_child`, as the child's last act.
    pub(crate) unsafe fn add(&self, group: GroupPtr) {
        // SAFETY: the owner stays until this child has been counted, and cannot leave meanwhile if it is on this
        // thread.
        let scope = unsafe { group.as_ref() };
        if let Some(tally) = scope.tally() {
            return scope.tally.set(Some(tally - 1));
        }
        self.report_unless(Some(group));
        self.0.set(Some((group, self.0.get().map_or(0, |(_, count)| count) + 1)));
        // An owner on this thread must be ready before the worker chooses what to run next, since it cannot move.
        if scope.owner_thread == context::thread_id() {
            self.report_unless(None);
        }
    }

    /// Tells the scope, unless the job that runs next is another child of it.
    pub(crate) fn report_unless(&self, group_of_next_job: Option<GroupPtr>) {
        if let Some((group, count)) = self.0.get().filter(|&(group, _)| Some(group) != group_of_next_job) {
            self.0.set(None);
            // SAFETY: the owner stays until these children have been counted.
            unsafe { Latch::count_down(&raw const (*group.as_ptr()).latch, count) };
        }
    }
}

/// Why a scope cannot return as if all had gone well.
pub(crate) enum GroupFailure {
    Panic(Payload),
    /// A child panicked, and its handle was neither joined nor dropped.
    ForgottenPanic,
    CancelAll,
    Shutdown,
}

impl<'r> TaskGroup<'r> {
    /// A group that the calling thread owns. The regions are its `body`, `cancel_root` and `children`.
    pub(crate) fn new(regions: [&'r Region; 3], isolated: Option<&'r IsolatedJobs>, site: Site) -> Self {
        let [body, cancel_root, children] = regions;
        TaskGroup {
            latch: Latch::new(),
            tally: Cell::new(Some(0)),
            _padding: MaybeUninit::uninit(),
            body,
            cancel_root,
            children,
            isolated,
            site,
            owner_thread: context::thread_id(),
            is_ordered: AtomicBool::new(true),
            panic: SpinLock::new(None),
            unclaimed_panics: AtomicUsize::new(0),
            lost_to_cancel_all: AtomicBool::new(false),
            lost_to_shutdown: AtomicBool::new(false),
        }
    }

    pub(crate) fn as_ptr(&self) -> GroupPtr {
        NonNull::from(self).cast()
    }

    /// What the owner's wait has as its subject.
    pub(crate) fn latch_id(&self) -> Id {
        Id::of(&self.latch)
    }

    /// The tally, if the caller may use it.
    #[inline(always)]
    fn tally(&self) -> Option<isize> {
        if self.owner_thread == context::thread_id() { self.tally.get() } else { None }
    }

    /// Counts a child that is about to be queued.
    ///
    /// # Safety
    /// The owner has not begun to wait, or some child is unfinished until this has returned.
    #[inline(always)]
    pub(crate) unsafe fn add_child(&self) {
        match self.tally() {
            Some(tally) => self.tally.set(Some(tally + 1)),
            None => self.latch.add(),
        }
    }

    /// Whether the owner, who is the caller, has no child left to wait for.
    pub(crate) fn is_done(&self) -> bool {
        self.tally().is_some_and(|tally| self.latch.is_done(tally))
    }

    /// Waits for every child. Only the owner's first call does anything. If the children are cancelled meanwhile, this
    /// calls `on_cancel` and keeps its result until the end.
    #[inline(always)]
    pub(crate) fn wait<G>(&self, on_cancel: Option<impl FnOnce() -> G>) {
        if let Some(tally) = self.tally().filter(|&tally| !self.latch.is_done(tally)) {
            self.tally.set(None);
            // SAFETY: this is the owner, and with the tally gone it cannot get here again. No code runs directly in
            // `children`.
            unsafe { self.latch.wait(tally, (Reason::Scope, self.site), on_cancel.map(|f| (self.children, f))) };
        }
    }

    /// Takes the failure of a child whose handle was dropped: its panic, or `None` if it was cancelled.
    #[cold]
    pub(crate) fn note_unjoined(&self, panic: Option<Payload>) {
        if let Some(panic) = panic {
            self.unclaimed_panics.fetch_sub(1, Relaxed);
            self.report_panic(panic);
        } else if self.cancel_root.has(OWN_CANCEL_SEEN) && !self.children.is_cancelled_directly() {
            self.lost_to_cancel_all.store(true, Relaxed);
        }
    }

    /// Cancels the whole scope and makes `panic` leave through it, unless an earlier one will.
    #[cold]
    pub(crate) fn report_panic(&self, panic: Payload) {
        let mut first = self.panic.lock();
        if first.is_some() {
            drop(first);
            return cancel::discard(panic);
        }
        *first = Some(panic);
        drop(first);
        self.body.cancel();
    }

    /// For the owner, after its wait.
    #[inline(always)]
    pub(crate) fn take_failure(&self) -> Option<GroupFailure> {
        // Only `report_panic` cancels the body directly.
        if self.body.is_cancelled_directly() {
            self.panic.lock().take().map(GroupFailure::Panic)
        } else if self.unclaimed_panics.load(Relaxed) != 0 {
            Some(GroupFailure::ForgottenPanic)
        } else if self.lost_to_shutdown.load(Relaxed) {
            Some(GroupFailure::Shutdown)
        } else {
            let is_news = self.lost_to_cancel_all.load(Relaxed) && !self.cancel_root.has(CANCELLED_FROM_INSIDE);
            is_news.then_some(GroupFailure::CancelAll)
        }
    }
}
