//! The part of a task that does not depend on the types of its closure and result.

use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use super::state::{Finish, TaskState};
use super::{Task, TaskId, queued};
use crate::base::Id;
use crate::context::vars::Vars;
use crate::context::{self, Priority, Region, TaskInfo, TaskPtr, strand};
use crate::fiber::StackSize;
use crate::runtime::{Job, TaskGroup, chunks, refuse_foreign_origin};
use crate::wait::{Readiness, Site, Subject, Wait, WaitQueue};
use crate::wake::WakeList;

/// What a task is given when it is spawned. It can be kept, so that other code can spawn in its maker's stead.
pub(crate) struct SpawnOptions {
    pub(super) cold: ColdSlot,
    pub(super) priority: Priority,
    pub(super) vars: Vars,
    pub(super) site: Site,
}

impl SpawnOptions {
    /// What a task that asks for nothing inherits from the code that spawns it.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn inherited() -> SpawnOptions {
        SpawnOptions {
            cold: ColdSlot::default(),
            priority: context::with_current(|region| region.env().priority),
            vars: Vars::capture(),
            site: Location::caller(),
        }
    }
}

/// It is at the start of a task's allocation, and `job` is at the start of this, so one pointer stands for all three.
#[repr(C)]
pub(super) struct Header {
    pub(super) job: Job,
    pub(super) state: TaskState,
    /// The task's root region. It is written before `state` shows the task as running, and valid while it does. Until
    /// then this is the task's [home](Header::home).
    region: AtomicPtr<Region>,
    pub(super) cold: ColdSlot,
    pub(super) site: Site,
    pub(super) vars: Vars,
}

// SAFETY: `job` never changes.
unsafe impl Sync for Header {}

impl TaskInfo for Header {
    fn name(&self) -> Option<&str> {
        self.cold.name()
    }
}

impl Header {
    #[inline(always)]
    pub(super) fn new(job: Job, state: TaskState, SpawnOptions { cold, vars, site, .. }: SpawnOptions) -> Header {
        Header { job, state, region: AtomicPtr::default(), cold, site, vars }
    }

    /// The header that `task` points to.
    #[inline(always)]
    pub(super) fn of(task: TaskPtr<'_>) -> &Header {
        // SAFETY: a `TaskPtr` is only ever made from a header, which is valid for as long as the pointer is used.
        unsafe { task.as_ptr().cast().as_ref() }
    }

    /// Calls `f` with the task that the running code is part of.
    #[inline(always)]
    pub(super) fn with_current<R>(f: impl FnOnce(Option<&Header>) -> R) -> R {
        context::with_current(|region| f(region.env().task.map(Header::of)))
    }

    /// The scope that the task is a child of.
    ///
    /// # Safety
    /// The scope outlasts `'a`, as it does an unfinished child and a child's join handle.
    #[inline(always)]
    pub(super) unsafe fn group<'a>(&self) -> Option<&'a TaskGroup<'a>> {
        // SAFETY: the scope outlasts `'a`.
        self.job.group.map(|group| unsafe { group.cast().as_ref() })
    }

    /// The identity of the task's root region, for code that is part of the task.
    pub(super) fn region_id(&self) -> Option<Id> {
        Id::from_word(self.region.load(Relaxed).addr())
    }

    /// Where a task that has not been claimed is queued: the identity of its scheduler, or of the inbox that it is
    /// pinned in. If it is claimed during this call, the result is neither.
    pub(super) fn home(&self) -> Option<Id> {
        self.region_id().filter(|_| !self.state.is_claimed())
    }

    /// # Safety
    /// The task has not started. From then on this word is the pointer that a canceller follows.
    #[inline(always)]
    pub(super) unsafe fn set_home(&self, home: Id) {
        self.region.store(ptr::without_provenance_mut(Id::to_word(Some(home))), Relaxed);
    }

    pub(super) fn id(&self) -> TaskId {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        *self.cold.get().id.get_or_init(|| TaskId(NEXT.fetch_add(1, Relaxed)))
    }

    /// # Safety
    /// The caller had the last reference. The closure or result has been dropped, and the variables taken.
    #[inline(always)]
    pub(super) unsafe fn free(this: NonNull<Header>) {
        // SAFETY: nobody else can reach the task, and `cold` is all that is left to drop.
        unsafe {
            (&raw mut (*this.as_ptr()).cold).drop_in_place();
            chunks::free(this.cast(), (*this.as_ptr()).state.chunk_offset());
        }
    }

    /// Lets cancellers reach `region`, and says whether one has come already.
    ///
    /// # Safety
    /// Called once, by the runner, and the region lasts until `finish` has succeeded.
    #[inline(always)]
    pub(super) unsafe fn start(&self, region: &Region) -> bool {
        self.region.store(ptr::from_ref(region).cast_mut(), Relaxed);
        // SAFETY: the caller is the runner, and the region has been stored.
        unsafe { self.state.start() }
    }

    /// Shows the task as finished and gives up the runner's reference. If the runner `has_result` for a join handle
    /// that has since gone, this does neither and gives false.
    ///
    /// # Safety
    /// The caller is the runner, and has taken the variables. Unless it `has_result`, nothing is left in the cell.
    #[inline(always)]
    pub(super) unsafe fn finish(this: NonNull<Header>, has_result: bool) -> bool {
        // SAFETY: the runner's reference lasts for as long as each outcome says.
        unsafe {
            match this.as_ref().state.finish(has_result) {
                Finish::DropResult => return false,
                Finish::Released => {}
                Finish::Free => Header::free(this),
                Finish::WakeJoiners => {
                    this.as_ref().wake_joiners();
                    drop(Task(this));
                }
            }
        }
        true
    }

    fn wake_joiners(&self) {
        let mut joiners = self.cold.get().joiners.lock();
        joiners.finished = true;
        joiners.notify_all();
        let waker = joiners.waker.take();
        drop(joiners);
        if let Some(waker) = waker {
            strand::call_back(|| waker.wake());
        }
    }

    /// The joiners, who will be told when the task finishes. `None` if it has.
    ///
    /// # Panics
    /// If it never will, because this process has been forked from the one that runs it.
    pub(super) fn joiners(&self) -> Option<&WaitQueue<Joiners>> {
        if self.state.is_finished() {
            return None;
        }
        refuse_foreign_origin(self.state.origin());
        let joiners = &self.cold.get().joiners;
        self.state.set_awaited().then_some(joiners)
    }

    /// Waits for the task to finish. False after a timeout.
    pub(super) fn wait(&self, wait: &Wait<'_>) -> bool {
        let Some(joiners) = self.joiners().map(WaitQueue::lock) else { return true };
        if !joiners.finished
            && let Err(missed) = joiners.wait_in(0, &wait.on(Subject::Work(Id::of(self))), ())
            && !self.state.is_finished()
        {
            missed.unwind_if_cancelled();
            return false;
        }
        queued::tidy_if_isolated();
        true
    }

    pub(super) fn cancel(&self) {
        // The wakes come last, or a woken task would spin while it waits to be allowed to finish.
        let wakes = WakeList::default();
        // SAFETY: the closure is called only while the task is running and cannot finish, so its region is valid.
        self.state.cancel(|| unsafe { &*self.region.load(Relaxed) }.cancel_into(&wakes));
    }
}

#[derive(Default)]
pub(super) struct Joiners {
    pub(super) finished: bool,
    pub(super) waker: Option<Waker>,
}

impl Readiness for Joiners {
    fn is_ready(&self, _: usize, _: &dyn Fn(usize) -> bool) -> bool {
        self.finished
    }
}

/// The parts of a task that most never need, made on first use.
#[derive(Default)]
pub(super) struct ColdFields {
    pub(super) id: OnceLock<TaskId>,
    pub(super) name: Option<Arc<str>>,
    pub(super) stack_size: Option<StackSize>,
    pub(super) joiners: WaitQueue<Joiners>,
}

/// Null, an owned [`ColdFields`], or a borrowed name that is tagged with `BORROWED`.
#[derive(Default)]
pub(super) struct ColdSlot(AtomicPtr<ColdFields>);

const BORROWED: usize = 1;

fn tagged(name: &String) -> *mut ColdFields {
    ptr::from_ref(name).cast_mut().map_addr(|address| address | BORROWED).cast()
}

impl ColdSlot {
    pub(super) fn new(name: Option<Arc<str>>, stack_size: Option<StackSize>) -> ColdSlot {
        ColdSlot(AtomicPtr::new(Box::into_raw(Box::new(ColdFields { name, stack_size, ..ColdFields::default() }))))
    }

    /// # Safety
    /// After the name has gone, the slot is only dropped, unless `get` was called in time.
    #[inline(always)]
    pub(super) unsafe fn borrowing(name: &String) -> ColdSlot {
        ColdSlot(AtomicPtr::new(tagged(name)))
    }

    /// Swaps one borrowed name for another. False if the `ColdFields` has been made.
    ///
    /// # Safety
    /// As for [`ColdSlot::borrowing`], for both names.
    #[inline(always)]
    pub(super) unsafe fn rename(&self, name: &String) -> bool {
        let word = self.0.load(Relaxed);
        word.addr() & BORROWED != 0 && self.0.compare_exchange(word, tagged(name), AcqRel, Relaxed).is_ok()
    }

    /// The word, and what it refers to.
    #[inline(always)]
    fn load(&self) -> (*mut ColdFields, Option<&ColdFields>, Option<&String>) {
        let word = self.0.load(Acquire);
        // SAFETY: once made, the fields stay until the slot is dropped. For a name, see the contract of `borrowing`.
        unsafe {
            if word.addr() & BORROWED == 0 {
                (word, word.as_ref(), None)
            } else {
                (word, None, word.byte_sub(BORROWED).cast::<String>().as_ref())
            }
        }
    }

    #[inline(always)]
    pub(super) fn stack_size(&self) -> Option<StackSize> {
        self.load().1?.stack_size
    }

    /// It does not allocate.
    pub(super) fn name(&self) -> Option<&str> {
        let (_, cold, borrowed) = self.load();
        cold.and_then(|cold| cold.name.as_deref()).or(borrowed.map(String::as_str))
    }

    /// Makes the fields if need be, with a copy of a borrowed name.
    pub(super) fn get(&self) -> &ColdFields {
        loop {
            let (word, cold, borrowed) = self.load();
            if let Some(cold) = cold {
                return cold;
            }
            let mut made = ColdSlot::new(borrowed.map(|name| name.as_str().into()), None);
            if self.0.compare_exchange(word, *made.0.get_mut(), AcqRel, Relaxed).is_ok() {
                std::mem::forget(made);
            }
        }
    }
}

impl Drop for ColdSlot {
    #[inline(always)]
    fn drop(&mut self) {
        let word = *self.0.get_mut();
        if !word.is_null() && word.addr() & BORROWED == 0 {
            // SAFETY: the slot owns the box.
            drop(unsafe { Box::from_raw(word) });
        }
    }
}
