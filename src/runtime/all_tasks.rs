//! Counting, awaiting and cancelling all of a scheduler's tasks, with no list of them and no counter that all workers
//! write.
//!
//! Each worker counts its own spawns and ends. A reader sums the ends first and the spawns second. A task's spawn,
//! and those of its children, come before its end, so equal sums mean that there was a moment with no task.
//!
//! Each task that is neither a main task nor shielded is below a *cancel root*. For a task from `spawn` that is a
//! region of the worker that it started on. A scope that is opened outside any ordinary task has one of its own, above
//! its children. Cancelling the roots cancels all that runs, and all that starts until the request is withdrawn.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;

use super::workers::{WorkerList, WorkerShared};
use crate::base::{Defer, Id, IgnorePoison};
use crate::context::{self, Region, region::CANCELLED_FROM_INSIDE};
use crate::wait::{Wait, WaitQueue};

/// What a scheduler is doing and has done. Main tasks and the closures of `join` do not count as tasks.
///
/// The fields are read one after another while the workers go on, so they agree only when nothing is running.
///
/// ```
/// let scheduler = marline::Scheduler::new()?;
/// scheduler.spawn(|| ());
/// scheduler.wait_for_all();
/// assert_eq!((scheduler.metrics().spawned, scheduler.metrics().live), (1, 0));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// Tasks that have been spawned and have not finished.
    pub live: usize,
    /// Stacks whose task is suspended in a wait.
    pub parked: usize,
    /// Stacks in use, by running and parked tasks.
    pub stacks: usize,
    /// Tasks spawned so far.
    pub spawned: u64,
    /// Jobs that a worker has taken from another's queue.
    pub steals: u64,
    /// Switches from one stack to another.
    pub switches: u64,
}

const CLOSED: u64 = 1 << 63;

pub(crate) struct AllTasks {
    workers: Arc<WorkerList>,
    /// How many tasks have come from threads other than pool workers, and the flag `CLOSED`.
    admitted: CachePadded<AtomicU64>,
    /// How many are waiting in `drained`.
    waiters: AtomicUsize,
    /// The state counts the guards from [`AllTasks::keep_open`].
    drained: CachePadded<WaitQueue<usize>>,
    roots: CachePadded<Mutex<Roots>>,
}

#[derive(Default)]
struct Roots {
    /// How many calls of `cancel_all` are under way.
    cancelling: usize,
    /// The root of each scope that has one, and the region of its own closure. A root is used only under the lock.
    scopes: Vec<(&'static Region, Id)>,
}

impl AllTasks {
    pub(super) fn new(workers: Arc<WorkerList>) -> AllTasks {
        let (admitted, waiters, drained, roots) = Default::default();
        AllTasks { workers, admitted, waiters, drained, roots }
    }

    pub(crate) fn metrics(&self) -> Metrics {
        let ended = self.workers.sum(|it| &it.ended);
        let spawned = self.workers.sum(|it| &it.spawned) + (self.admitted.load(Acquire) & !CLOSED);
        Metrics {
            live: (spawned - ended) as usize,
            parked: self.workers.sum(|it| &it.parked) as usize,
            stacks: self.workers.sum(|it| &it.fibers) as usize,
            spawned,
            steals: self.workers.sum(|it| &it.steals),
            switches: self.workers.sum(|it| &it.switches),
        }
    }

    /// Counts a task from a thread that is no pool worker. False after the shutdown.
    pub(crate) fn admit(&self) -> bool {
        self.admitted.fetch_update(AcqRel, Acquire, |count| (count & CLOSED == 0).then_some(count + 1)).is_ok()
    }

    /// Holds off the shutdown until the result is dropped, for work that is no task. `None` after the shutdown.
    pub(crate) fn keep_open(&self) -> Option<impl Sized + '_> {
        let mut guards = self.drained.lock();
        if self.admitted.load(Acquire) & CLOSED != 0 {
            return None;
        }
        *guards += 1;
        Some(Defer(|| {
            let mut guards = self.drained.lock();
            *guards -= 1;
            if *guards == 0 {
                guards.notify_all();
            }
        }))
    }

    /// If no task is left, the `admitted` word at a moment when that was so.
    fn drained_at(&self) -> Option<u64> {
        let retired = self.workers.sum(|it| &it.retired);
        let admitted = self.admitted.load(Acquire);
        (retired == self.workers.sum(|it| &it.spawned) + (admitted & !CLOSED)).then_some(admitted)
    }

    /// Wakes those who wait for all tasks, if none is left.
    pub(crate) fn notify_if_drained(&self) {
        // Of this fence and a waiter's, one comes first. So either this sees the waiter, or it sees the caller's
        // counts.
        fence(SeqCst);
        if self.waiters.load(Relaxed) != 0 && self.drained_at().is_some() {
            self.drained.lock().notify_all();
        }
    }

    /// Waits until `is_over`, which is given the number of guards. False if the wait times out first.
    fn wait_until(&self, wait: &Wait<'_>, is_over: impl Fn(usize) -> bool) -> bool {
        self.waiters.fetch_add(1, SeqCst);
        let _leave = Defer(|| _ = self.waiters.fetch_sub(1, SeqCst));
        fence(SeqCst);
        loop {
            let guards = self.drained.lock();
            if is_over(*guards) {
                return true;
            }
            if !guards.wait(wait) {
                return false;
            }
        }
    }

    /// Waits until no task is left. False if the wait times out first.
    pub(crate) fn wait_until_drained(&self, wait: &Wait<'_>) -> bool {
        self.wait_until(wait, |_| self.drained_at().is_some())
    }

    /// Waits until nothing is left, and refuses all work from then on. False if the wait times out first.
    pub(crate) fn close(&self, wait: &Wait<'_>) -> bool {
        let close = |word| self.admitted.compare_exchange(word, word | CLOSED, AcqRel, Acquire).is_ok();
        let is_closed = self.wait_until(wait, |guards| guards == 0 && self.drained_at().is_some_and(close));
        // The worker of the last task tells other waiters only when it goes idle, and may now be stopped before that.
        is_closed.then(|| self.notify_if_drained()).is_some()
    }

    /// Cancels every task, and those spawned later, until the result is dropped.
    pub(crate) fn cancel_all(&self) -> impl Sized + use<'_> {
        let mut roots = self.roots.lock().ignore_poison();
        roots.cancelling += 1;
        for (root, _) in roots.scopes.iter().filter(|(_, body)| context::with_current(|it| it.is_within(*body))) {
            root.mark(CANCELLED_FROM_INSIDE);
        }
        self.for_each_root(&roots, Region::cancel);
        Defer(|| {
            let mut roots = self.roots.lock().ignore_poison();
            roots.cancelling -= 1;
            if roots.cancelling == 0 {
                self.for_each_root(&roots, Region::withdraw_cancellation);
            }
        })
    }

    fn for_each_root(&self, roots: &Roots, f: fn(&Region)) {
        self.workers.all().iter().map(|it| &*it.cancel_root).chain(roots.scopes.iter().map(|it| it.0)).for_each(f);
    }

    /// Lists a thread that is no pool worker. That happens under this lock so that no `cancel_all` can miss it.
    pub(super) fn add_thread(&self, thread: Arc<WorkerShared>) {
        let roots = self.roots.lock().ignore_poison();
        if roots.cancelling > 0 {
            thread.cancel_root.cancel();
        }
        self.workers.add(thread);
    }

    /// Calls `f` with a cancel root below `body`.
    pub(crate) fn with_scope_root<R>(&self, body: &Region, f: impl FnOnce(&Region) -> R) -> R {
        body.with_child(|root| {
            let mut roots = self.roots.lock().ignore_poison();
            if roots.cancelling > 0 {
                root.cancel();
            }
            // SAFETY: only the lifetime changes, and the root is taken off the list before it ends.
            roots.scopes.push((unsafe { &*ptr::from_ref(root) }, Id::of(body)));
            drop(roots);
            let _unlist = Defer(|| {
                let scopes = &mut self.roots.lock().ignore_poison().scopes;
                scopes.swap_remove(scopes.iter().rposition(|it| ptr::eq(it.0, root)).expect("the root is listed"));
            });
            f(root)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::runtime::workers::{Role, WorkerParts};
    use crate::wait::Reason;

    #[test]
    fn it_closes_only_once_no_task_or_guard_is_left_and_then_admits_nothing() {
        let worker = WorkerParts::new(Role::Pool(0), false).shared;
        let tasks = AllTasks::new(Arc::new(WorkerList::new([Arc::clone(&worker)].into())));
        let poll = Wait::uncancellable(Reason::AllTasks).timeout(Duration::ZERO);
        assert!(tasks.admit() && !tasks.wait_until_drained(&poll));
        worker.counters.retired.add(1);
        let guard = tasks.keep_open();
        assert!(tasks.wait_until_drained(&poll) && !tasks.close(&poll));
        drop(guard);
        assert!(tasks.close(&poll));
        assert!(!tasks.admit() && tasks.keep_open().is_none());
    }

    #[test]
    fn a_scope_is_cancelled_for_as_long_as_any_cancel_all_lasts() {
        let roots = AllTasks::new(Arc::new(WorkerList::new([].into())));
        let earlier = roots.cancel_all();
        context::nest(|body| {
            roots.with_scope_root(body, |root| {
                assert!(root.is_cancelled() && !body.is_cancelled() && !root.has(CANCELLED_FROM_INSIDE));
                drop(roots.cancel_all());
                assert!(root.is_cancelled() && root.has(CANCELLED_FROM_INSIDE));
                drop(earlier);
                assert!(!root.is_cancelled());
            })
        });
    }

    #[test]
    fn closing_wakes_a_waiter_that_the_last_worker_has_not_told() {
        let worker = WorkerParts::new(Role::Pool(0), false).shared;
        let tasks = AllTasks::new(Arc::new(WorkerList::new([Arc::clone(&worker)].into())));
        let wait = || Wait::uncancellable(Reason::AllTasks).timeout(Duration::from_secs(60));
        assert!(tasks.admit());
        std::thread::scope(|threads| {
            let waiter = threads.spawn(|| tasks.wait_until_drained(&wait()));
            crate::base::back_off_until(|| tasks.drained.lock().has_waiters(0));
            worker.counters.retired.add(1);
            assert!(tasks.close(&wait()));
            assert!(waiter.join().unwrap());
        });
    }
}
