//! A worker's queues under a simulation, where the seed picks what runs next.

use std::cell::{Cell, RefCell};
use std::iter;
use std::ptr::NonNull;

use super::memory::WorkerStacks;
use super::queue::{JobRef, LocalQueues, PRIORITIES, PerPriority, Source};
use crate::context::Priority;
use crate::wait::Simulation;
use crate::wake::{ReadyQueue, Waiter};

/// Code that polls has to see time pass. After this many yields with no other wait, each one takes some.
const FREE_YIELDS: u32 = 10_000;

/// The real queues give only their first or last entry, so their contents are moved here, where any can be picked.
/// Pinned jobs stay in their inboxes.
#[derive(Default)]
pub(super) struct SimulatedQueues {
    ready: RefCell<Vec<NonNull<Waiter>>>,
    jobs: PerPriority<RefCell<Vec<JobRef>>>,
    yields_in_a_row: Cell<u32>,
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
        self.jobs[priority].borrow().len() + queues.count_inbox_jobs(priority)
    }

    fn take(&self, queues: &LocalQueues, priority: Priority, mut index: usize) -> Option<JobRef> {
        let in_inbox = queues.find_in_inboxes(|inbox| match index.checked_sub(inbox.count(priority)) {
            Some(rest) => {
                index = rest;
                None
            }
            None => Some(inbox.swap_remove(priority, index)),
        });
        if let Some(job) = in_inbox {
            return job;
        }
        let mut jobs = self.jobs[priority].borrow_mut();
        (index < jobs.len()).then(|| jobs.swap_remove(index))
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

    /// Counts a yield, and says whether time should pass for it.
    pub(super) fn note_yield(&self) -> bool {
        self.yields_in_a_row.set(self.yields_in_a_row.get().saturating_add(1));
        self.yields_in_a_row.get() > FREE_YIELDS
    }

    pub(super) fn note_other_wait(&self) {
        self.yields_in_a_row.set(0);
    }
}
