//! A worker's queues under a simulation, where the seed picks what runs next.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::iter;
use std::ptr::NonNull;

use super::local_queues::{LocalQueues, Source};
use super::{JobRef, stacks::WorkerStacks};
use crate::base::{PRIORITIES, PerPriority, Priority};
use crate::wait::Simulation;
use crate::wake::{ReadyQueue, Waiter};

/// The real queues give only their first or last entry, so their contents are moved here, where any can be picked.
/// Pinned jobs stay in their inboxes.
#[derive(Default)]
pub(super) struct SimulatedQueues {
    ready: RefCell<Vec<NonNull<Waiter>>>,
    jobs: PerPriority<RefCell<VecDeque<JobRef>>>,
    pub(super) yields_in_a_row: Cell<u32>,
    /// The report of a deadlock, for the call that made this thread a guest to fail with.
    pub(super) deadlock: RefCell<Option<String>>,
}

impl SimulatedQueues {
    /// Picks a job to start, or else leaves at most one fiber in `ready`. If the job needs a stack from `stacks`, it
    /// comes with one reserved.
    pub(super) fn pick(
        &self,
        simulation: &Simulation,
        (ready, queues): (&ReadyQueue, &LocalQueues),
        stacks: Option<&WorkerStacks>,
    ) -> Option<JobRef> {
        let mut fibers = self.ready.borrow_mut();
        fibers.extend(iter::from_fn(|| ready.pop()));
        for priority in PRIORITIES {
            let queued = iter::from_fn(|| queues.take(priority, &[Source::Oldest, Source::Injector, Source::Steal]));
            self.jobs[priority].borrow_mut().extend(queued);
        }
        let top = self.top_priority(queues).filter(|_| stacks.is_none_or(WorkerStacks::is_available));
        let index = simulation.random_below(fibers.len() + top.map_or(0, |top| self.count(queues, top)));
        let Some(index) = index.checked_sub(fibers.len()) else {
            // SAFETY: the waiter came out of that queue, and has not been resumed.
            unsafe { ready.push(fibers.swap_remove(index).as_ptr()) };
            return None;
        };
        let take = || self.take(queues, top?, index);
        stacks.map_or_else(take, |stacks| stacks.reserve_for(take))
    }

    /// The highest priority that has a job to pick.
    pub(super) fn top_priority(&self, queues: &LocalQueues) -> Option<Priority> {
        PRIORITIES.into_iter().find(|&priority| self.count(queues, priority) > 0)
    }

    fn count(&self, queues: &LocalQueues, priority: Priority) -> usize {
        let mut count = self.jobs[priority].borrow().len();
        queues.find_in_inboxes(|inbox| {
            count += inbox.count(priority);
            None::<()>
        });
        count
    }

    fn take(&self, queues: &LocalQueues, priority: Priority, mut index: usize) -> Option<JobRef> {
        let mut take_or_pass = |jobs: &mut VecDeque<JobRef>| {
            let len = jobs.len();
            jobs.swap_remove_back(index).or_else(|| {
                index -= len;
                None
            })
        };
        let pinned = queues.find_in_inboxes(|inbox| inbox.find_in(priority as usize, &mut take_or_pass));
        pinned.or_else(|| self.jobs[priority].borrow_mut().swap_remove_back(index))
    }

    /// Puts the jobs and fibers that have not been picked back in the real queues.
    pub(super) fn put_back(&self, (ready, queues): (&ReadyQueue, &LocalQueues)) {
        for priority in PRIORITIES {
            self.jobs[priority].take().into_iter().for_each(|job| queues.push_quietly(job, priority));
        }
        for waiter in self.ready.take() {
            // SAFETY: the waiter came out of that queue, and has not been resumed.
            unsafe { ready.push(waiter.as_ptr()) };
        }
    }
}
