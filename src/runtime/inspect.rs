//! What the diagnostics can see of a scheduler at work: its fibers and their tasks, each turn in a task's life, and the
//! loops that hold items back.
//!
//! Each worker keeps a *registry* of its fibers, which a dump can read even while the worker is stuck.
//! A [`FiberEntry`] lives on its fiber's stack. It points to the wait that the fiber is in, if any, and to the
//! [`TaskRecord`] of the task that is running on it. The owner keeps all these with plain stores, under a
//! [`BiasedLock`], so they cost almost nothing until a dump is taken.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{iter, ptr};

use crate::base::{BiasedLock, Id, IgnorePoison};
use crate::context::{self, TaskPtr, strand};
use crate::shim::asymmetric_fence;
use crate::wait::{Reason, Site, Subject, Wait};
use crate::wake::Waiter;

/// A task, or a side of a `join` that runs apart from its task, for as long as it is on a stack.
pub(crate) struct TaskRecord<'a> {
    /// What a lock that the task holds knows it by. A guard can outlast its task, so no later record has the same one.
    pub(crate) id: Id,
    /// The record of the task that is running this one in place, further up the same stack.
    outer: *const TaskRecord<'static>,
    /// `None` for a side of a `join` that was made outside any task.
    pub(crate) task: Option<TaskPtr<'a>>,
    /// The latch of the `join`, if this is a side of one.
    pub(crate) join: Option<Id>,
}

/// One stack in a registry.
#[derive(Default)]
pub(super) struct FiberEntry {
    next: AtomicPtr<FiberEntry>,
    /// Only the owner uses this.
    previous: Cell<*const FiberEntry>,
    innermost: AtomicPtr<TaskRecord<'static>>,
    /// Null unless the stack is suspended in `wait`.
    waiter: AtomicPtr<Waiter>,
    wait: AtomicPtr<Wait<'static>>,
}

type Parked<'a> = (&'a Waiter, &'a Wait<'a>);

/// A wait, as a reader saw it.
#[derive(Clone, Copy)]
pub(crate) struct ParkedWait {
    pub(crate) reason: Reason,
    pub(crate) site: Site,
    pub(crate) deadline: Option<Instant>,
    /// The wait has ended, and the fiber lacks only its thread.
    pub(crate) is_over: bool,
    /// The record of the task that holds the lock, or else the task or latch that is waited for.
    pub(crate) subject: Option<Id>,
}

/// The stack of a parked fiber, with its innermost task record and the line of its wait. A backtrace can be taken only
/// of the running stack, so the fiber's worker resumes it for just long enough to take its own (`worker::debugging`).
pub(crate) type TaskBacktrace = ((Id, Site), std::backtrace::Backtrace);

/// What the task of a record is doing.
pub(crate) enum Activity<'a> {
    Running,
    Parked(ParkedWait),
    /// It is running this other one in place.
    RunningInPlace(&'a TaskRecord<'a>),
}

impl FiberEntry {
    /// Shows the fiber as parked.
    ///
    /// # Safety
    /// Before `waiter` or `wait` ends, the owner calls `set_running` and then [`RegistryOwner::wait_for_readers`].
    pub(super) unsafe fn set_parked(&self, waiter: &Waiter, wait: &Wait<'_>) {
        self.wait.store(ptr::from_ref(wait).cast_mut().cast(), Relaxed);
        self.waiter.store(ptr::from_ref(waiter).cast_mut(), Release);
    }

    pub(super) fn set_running(&self) {
        self.waiter.store(ptr::null_mut(), Relaxed);
    }

    #[inline(always)]
    pub(super) fn is_parked(&self) -> bool {
        !self.waiter.load(Relaxed).is_null()
    }

    /// # Safety
    /// The record has just been made for this entry. Before it or its task ends, the owner calls `pop_record` and then
    /// [`RegistryOwner::wait_for_readers`].
    pub(super) unsafe fn push_record(&self, record: &TaskRecord<'_>) {
        self.innermost.store(ptr::from_ref(record).cast_mut().cast(), Release);
    }

    /// # Safety
    /// The record is this entry's innermost.
    pub(super) unsafe fn pop_record(&self, record: &TaskRecord<'_>) {
        self.innermost.store(record.outer.cast_mut(), Release);
    }

    /// The records on this stack, innermost first.
    ///
    /// # Safety
    /// None of them ends while the result is in use: the caller holds the lock, or is the owner and does not switch.
    pub(super) unsafe fn records(&self) -> impl Iterator<Item = &TaskRecord<'_>> {
        // SAFETY: the innermost record is alive, and an outer one outlives it.
        unsafe { iter::successors(self.innermost.load(Acquire).as_ref(), |record| record.outer.as_ref()) }
    }
}

impl ParkedWait {
    pub(super) fn of((waiter, wait): Parked<'_>) -> ParkedWait {
        let &Wait { reason, site, deadline, subject, .. } = wait;
        let subject = match subject {
            Subject::Unknown => None,
            Subject::Lock(holder) => holder.get(),
            Subject::Work(id) => Some(id),
        };
        let is_over = !waiter.is_undecided() || matches!(reason, Reason::Yield | Reason::TimeSlice);
        ParkedWait { reason, site, deadline, is_over, subject }
    }
}

/// Aligned so that no two workers write the same cache line.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct FiberRegistry {
    first: AtomicPtr<FiberEntry>,
    pub(super) lock: BiasedLock,
}

impl FiberRegistry {
    /// The records of each fiber, innermost first, and the wait that it is in.
    ///
    /// # Safety
    /// As for [`FiberEntry::records`].
    pub(super) unsafe fn fibers(
        &self,
    ) -> impl Iterator<Item = (impl Iterator<Item = &TaskRecord<'_>>, Option<Parked<'_>>)> {
        // SAFETY: an entry that can be reached from the list is alive. A wait that shows in one has not ended, and nor
        // has a later wait that has replaced it.
        unsafe {
            let entries = iter::successors(self.first.load(Acquire).as_ref(), |it| it.next.load(Acquire).as_ref());
            entries.map(|it| (it.records(), it.waiter.load(Acquire).as_ref().map(|w| (w, &*it.wait.load(Relaxed)))))
        }
    }
}

/// The right to change a [`FiberRegistry`]. It is not `Sync`, so one thread has it.
pub(super) struct RegistryOwner {
    pub(super) registry: Arc<FiberRegistry>,
    always_locks: bool,
    last_id: Cell<usize>,
}

impl RegistryOwner {
    /// With `always_locks`, [`RegistryOwner::wait_for_readers`] always gives true. A worker that has an observer uses
    /// that to test for the observer and for readers with one load.
    pub(super) fn new(always_locks: bool) -> RegistryOwner {
        // Each owner counts from a place of its own, far from the others.
        static OWNERS: AtomicUsize = AtomicUsize::new(0);
        let last_id = Cell::new(OWNERS.fetch_add(1, Relaxed).reverse_bits() >> 1);
        RegistryOwner { registry: Arc::default(), always_locks, last_id }
    }

    /// A record that would go on top of those of `entry`.
    pub(super) fn new_record<'a>(
        &self,
        entry: &FiberEntry,
        task: Option<TaskPtr<'a>>,
        join: Option<Id>,
    ) -> TaskRecord<'a> {
        self.last_id.set(self.last_id.get().wrapping_add(1));
        TaskRecord { id: Id::numbered(self.last_id.get()), outer: entry.innermost.load(Relaxed), task, join }
    }

    /// # Safety
    /// The entry is in no registry, and stays where it is until `remove` has returned.
    pub(super) unsafe fn insert(&self, entry: &FiberEntry) {
        let first = self.registry.first.load(Relaxed);
        entry.next.store(first, Relaxed);
        // SAFETY: the entries in the list are alive.
        if let Some(first) = unsafe { first.as_ref() } {
            first.previous.set(entry);
        }
        self.registry.first.store(ptr::from_ref(entry).cast_mut(), Release);
    }

    /// # Safety
    /// The entry is in this registry.
    pub(super) unsafe fn remove(&self, entry: &FiberEntry) {
        let (previous, next) = (entry.previous.get(), entry.next.load(Relaxed));
        // SAFETY: the entry's neighbours are in the list, and so alive.
        unsafe {
            previous.as_ref().map_or(&self.registry.first, |previous| &previous.next).store(next, Release);
            if let Some(next) = next.as_ref() {
                next.previous.set(previous);
            }
        }
        self.wait_for_readers();
    }

    /// Returns once no reader can still be looking at what has just been unlinked. Says whether it took the lock.
    pub(super) fn wait_for_readers(&self) -> bool {
        let is_requested = self.registry.lock.is_requested();
        if is_requested {
            self.pass_through_lock();
        }
        is_requested
    }

    #[cold]
    #[inline(never)]
    fn pass_through_lock(&self) {
        // SAFETY: this is the owner.
        let mut locked = unsafe { self.registry.lock.lock_as_owner() };
        locked.set_request(self.always_locks || !asymmetric_fence::is_available());
    }
}

/// A turn in the life of a task.
#[derive(Clone, Copy)]
pub(crate) enum Moment {
    Spawn,
    Start,
    /// With the line of the wait. With none, the task is about to run another in place.
    Park(Option<Site>),
    Resume,
    Finish,
}

/// Takes the task, whether the moment is only that of a side of one of its `join`s, and the index of the worker. Such a
/// side may be in no task.
type Callback = dyn Fn(Option<TaskPtr<'_>>, bool, Option<usize>, Moment) + Send + Sync;

#[derive(Clone)]
pub(crate) struct Observer(pub(crate) Arc<Callback>);

impl Observer {
    /// The callback is user code in the midst of a switch, so it is allowed neither to switch nor to unwind.
    ///
    /// # Safety
    /// The caller is the task's runner, its spawner before it is queued, or a side of a `join` that the runner waits
    /// for. The callback takes a reference to the task, and a runner may count on nobody else doing so.
    #[cold]
    pub(crate) unsafe fn tell(&self, task: Option<TaskPtr<'_>>, is_side: bool, worker: Option<usize>, moment: Moment) {
        thread_local!(static IS_OBSERVING: Cell<bool> = const { Cell::new(false) });
        // An observer that spawns would otherwise call itself without end, or wait for its own lock.
        if !IS_OBSERVING.replace(true) {
            context::isolate(|| strand::call_back(|| self.0(task, is_side, worker, moment)));
            IS_OBSERVING.set(false);
        }
    }
}

/// A loop that may have items which cannot start until others end.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct HeldLoop {
    pub(crate) site: Site,
    pub(crate) limit: usize,
    /// How long the caller has computed, if it is no worker and so shows in no other way.
    pub(crate) callers_time: Option<Duration>,
}

pub(crate) trait WatchedLoop: Sync {
    /// It is called under a lock, and must not wait.
    fn held(&self) -> Option<HeldLoop>;
}

#[derive(Default)]
pub(crate) struct WatchedLoops(Mutex<BTreeMap<Id, &'static dyn WatchedLoop>>);

impl WatchedLoops {
    /// # Safety
    /// The loop stays where it is until it has been removed.
    pub(crate) unsafe fn add(&self, watched: &impl WatchedLoop) {
        // SAFETY: this changes only a lifetime, which the caller vouches for.
        let entry = unsafe { std::mem::transmute::<&dyn WatchedLoop, &'static dyn WatchedLoop>(watched) };
        self.0.lock().ignore_poison().insert(Id::of(watched), entry);
    }

    pub(crate) fn remove(&self, watched: &impl WatchedLoop) {
        self.0.lock().ignore_poison().remove(&Id::of(watched));
    }

    pub(crate) fn held(&self) -> Vec<HeldLoop> {
        self.0.lock().ignore_poison().values().filter_map(|entry| entry.held()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::workers::{Role, WorkerList, WorkerParts};

    #[test]
    fn a_reader_sees_each_record_of_the_listed_fibers_and_what_it_is_doing() {
        let WorkerParts { shared, registry: owner, .. } = WorkerParts::new(Role::Pool(0), false);
        let (workers, entries) = (WorkerList::new([shared].into()), [FiberEntry::default(), FiberEntry::default()]);
        let (waiter, wait) = (Waiter::for_thread(), Wait::uncancellable(Reason::Sleep));
        let list = || {
            let mut seen = Vec::new();
            assert!(workers.visit_tasks(|_, record, activity| {
                seen.push(match activity {
                    Activity::Running => (Id::of(record), "running"),
                    Activity::Parked(wait) => (Id::of(record), wait.reason.activity()),
                    Activity::RunningInPlace(_) => (Id::of(record), "outer"),
                });
            }));
            seen
        };
        // SAFETY: everything stays in place until the end of the test, and nothing reads afterwards.
        unsafe {
            entries.iter().for_each(|entry| owner.insert(entry));
            let (parent, other) =
                (owner.new_record(&entries[0], None, None), owner.new_record(&entries[1], None, None));
            entries[0].push_record(&parent);
            entries[1].push_record(&other);
            let child = owner.new_record(&entries[0], None, None);
            entries[0].push_record(&child);
            entries[0].set_parked(&waiter, &wait);
            assert_eq!(list(), [(Id::of(&other), "running"), (Id::of(&child), "sleeping"), (Id::of(&parent), "outer")]);
            owner.remove(&entries[0]);
            assert_eq!(list(), [(Id::of(&other), "running")]);
        }
    }
}
