//! The part of a task that does not depend on the types of its closure and result, and what the diagnostics see of it.

use std::mem::ManuallyDrop;
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use once_cell::race::OnceBox;

use super::state::{Finish, TaskState};
use super::{Task, TaskId, run};
use crate::base::Id;
use crate::context::{self, Priority, Region, TaskInfo, TaskPtr, strand, vars::Vars};
use crate::fiber::StackSize;
use crate::runtime::{INHERITED, Job, Moment, Observer, TaskGroup, TaskRecord, chunks};
use crate::wait::{Readiness, Site, Subject, Wait, WaitQueue};
use crate::wake::WakeList;

/// What a task is given when it is spawned. It can be kept, so that other code can spawn in its maker's stead.
pub(crate) struct SpawnOptions {
    pub(super) cold: OnceBox<ColdFields>,
    /// Null, or a name that outlasts the task.
    borrowed_name: AtomicPtr<String>,
    pub(super) priority: Priority,
    pub(super) vars: Vars,
    pub(super) site: Site,
}

impl SpawnOptions {
    /// What a task that asks for nothing inherits from the code that spawns it.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn inherited() -> SpawnOptions {
        let (priority, site) = (context::with_current(|region| region.env().priority), Location::caller());
        // The one call that may unwind comes first. The two empty fields are then written together, as they are read.
        let vars = Vars::capture();
        SpawnOptions { cold: OnceBox::new(), borrowed_name: AtomicPtr::default(), priority, vars, site }
    }

    /// Options for a task of the scope that was opened at `site`, whose name costs nothing until somebody asks for it.
    ///
    /// # Safety
    /// The name outlasts the task.
    #[inline(always)]
    pub(super) unsafe fn named(name: &String, site: Site) -> SpawnOptions {
        SpawnOptions { borrowed_name: ptr::from_ref(name).cast_mut().into(), site, ..SpawnOptions::inherited() }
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
    pub(super) cold: OnceBox<ColdFields>,
    /// Null, or a name that lasts until the task has finished. A [`Task`] may last longer, so making one copies it.
    borrowed_name: AtomicPtr<String>,
    pub(super) site: Site,
    pub(super) vars: Vars,
}

// SAFETY: `job` never changes.
unsafe impl Sync for Header {}

impl TaskInfo for Header {
    fn name(&self) -> Option<&str> {
        let own = self.cold.get().and_then(|cold| cold.name.get());
        // SAFETY: a borrowed name lasts until the task has finished, and whoever asks later has had it copied.
        own.map(Arc::as_ref).or_else(|| unsafe { self.borrowed_name.load(Relaxed).as_ref() }.map(String::as_str))
    }
}

impl Header {
    pub(super) fn new(job: Job, state: TaskState, options: SpawnOptions) -> Header {
        let SpawnOptions { cold, borrowed_name, vars, site, .. } = options;
        Header { job, state, region: AtomicPtr::default(), cold, borrowed_name, site, vars }
    }

    pub(super) fn cold(&self) -> &ColdFields {
        self.cold.get_or_init(Box::default)
    }

    /// Swaps one borrowed name for another. False if anybody may have noted the first, or the task's id.
    ///
    /// # Safety
    /// The name outlasts the task.
    #[inline(always)]
    pub(super) unsafe fn rename(&self, name: &String) -> bool {
        self.cold.get().is_none().then(|| self.borrowed_name.store(ptr::from_ref(name).cast_mut(), Relaxed)).is_some()
    }

    /// The header that `task` points to.
    pub(super) fn of(task: TaskPtr<'_>) -> &Header {
        // SAFETY: a `TaskPtr` is only ever made from a header, which is valid for as long as the pointer is used.
        unsafe { task.as_ptr().cast().as_ref() }
    }

    /// Calls `f` with the task that the running code is part of.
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
        *self.cold().id.get_or_init(|| TaskId(NEXT.fetch_add(1, Relaxed)))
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
                    drop(ManuallyDrop::into_inner(Task::borrow(this)));
                }
            }
        }
        true
    }

    fn wake_joiners(&self) {
        let mut joiners = self.cold().joiners.lock();
        joiners.finished = true;
        joiners.notify_all();
        let (waker, _standby) = (joiners.waker.take(), joiners.standby.take());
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
        assert!(self.state.origin() == crate::sys::fork::generation() as u8, "this task cannot finish: {INHERITED}");
        let joiners = &self.cold().joiners;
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
        run::tidy_if_isolated();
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
    /// Keeps a thread standing by for a scheduler that has no workers, until the task has finished.
    pub(super) standby: Option<Arc<dyn Send + Sync>>,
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
    pub(super) name: OnceLock<Arc<str>>,
    pub(super) stack_size: Option<StackSize>,
    /// Its scheduler, if it runs on a dedicated thread or a background worker, which start no ordinary tasks.
    pub(super) runs_apart_in: OnceLock<Id>,
    pub(super) joiners: WaitQueue<Joiners>,
}

/// What the diagnostics may know of a task that has a record, and so cannot finish for now. The record is no licence to
/// take a counted reference from another thread, since the task's runner may count on having the only one.
#[derive(Clone)]
pub(crate) struct TaskFacts {
    /// What a wait for this task has as its subject.
    pub(crate) subject: Id,
    pub(crate) id: TaskId,
    pub(crate) name: Option<String>,
    pub(crate) spawned_at: Site,
    pub(crate) is_main: bool,
    /// The subject of its scope's wait, and where that scope is.
    pub(crate) scope: Option<(Id, Site)>,
}

pub(crate) fn facts(record: &TaskRecord<'_>) -> Option<TaskFacts> {
    let header = Header::of(record.task?);
    // SAFETY: a task that has a record has not finished, so its scope is still open.
    let scope = unsafe { header.group() };
    Some(TaskFacts {
        subject: Id::of(header),
        id: header.id(),
        name: header.name().map(String::from),
        spawned_at: header.site,
        is_main: header.state.is_main(),
        scope: scope.map(|scope| (scope.latch_id(), scope.site)),
    })
}

/// Cancels the record's task if that is a main task.
pub(crate) fn cancel_if_main(record: &TaskRecord<'_>) {
    if let Some(main) = record.task.map(Header::of).filter(|task| task.state.is_main()) {
        main.cancel();
    }
}

/// An observer that passes `tell` the task, and whether the moment is only that of a side of one of its `join`s.
pub(crate) fn observer(tell: impl Fn(Option<&Task>, bool, Option<usize>, Moment) + Send + Sync + 'static) -> Observer {
    Observer(Arc::new(move |task, is_side, worker, moment| {
        // SAFETY: an observer is called by the task's runner, by its spawner before it is queued, or by a side of a
        // `join` that the runner is waiting for.
        let task = task.map(|task| unsafe { Task::retain(task) });
        tell(task.as_ref(), is_side, worker, moment);
    }))
}
