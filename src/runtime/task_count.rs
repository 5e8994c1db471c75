//! Counting tasks without a counter that all workers write: the metrics, and knowing when nothing is left.
//!
//! Each worker counts its own spawns and ends. A reader sums the ends first and the spawns second. A task's spawn,
//! and those of its children, come before its end, so equal sums mean that there was a moment with no task.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize, fence};

use crossbeam_utils::CachePadded;

use super::workers::WorkerList;
use crate::base::Defer;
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

pub(crate) struct TaskCount {
    workers: Arc<WorkerList>,
    /// How many tasks have come from threads other than pool workers, and the flag `CLOSED`.
    admitted: CachePadded<AtomicU64>,
    /// How many are waiting in `drained`.
    waiters: AtomicUsize,
    /// The state counts the guards from [`TaskCount::keep_open`].
    drained: CachePadded<WaitQueue<usize>>,
}

impl TaskCount {
    pub(super) fn new(workers: Arc<WorkerList>) -> TaskCount {
        TaskCount { workers, admitted: Default::default(), waiters: 0.into(), drained: Default::default() }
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
        self.wait_until(wait, |guards| guards == 0 && self.drained_at().is_some_and(close))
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
        let tasks = TaskCount::new(Arc::new(WorkerList::new([Arc::clone(&worker)].into())));
        let poll = Wait::uncancellable(Reason::AllTasks).timeout(Duration::ZERO);
        assert!(tasks.admit() && !tasks.wait_until_drained(&poll));
        worker.counters.retired.add(1);
        let guard = tasks.keep_open();
        assert!(tasks.wait_until_drained(&poll) && !tasks.close(&poll));
        drop(guard);
        assert!(tasks.close(&poll));
        assert!(!tasks.admit() && tasks.keep_open().is_none());
    }
}
