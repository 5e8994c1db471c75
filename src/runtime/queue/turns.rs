//! Keeping old jobs and low priorities from starving.
//!
//! A worker takes its newest job first, so the oldest might wait for ever. About once a millisecond it therefore gives
//! the oldest job of some queue a *turn*. Each turn may leave one more parent parked on its children, holding a
//! stack, so turns grow rarer as such parents pile up.
//!
//! A turn also *ages* work that higher priorities keep waiting: one such job starts, and such fibers get to resume.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::Source::{self, Deferred, Inboxes, Injector, Oldest, Steal};
use super::{JobRef, LocalQueues, PRIORITIES, PerPriority};
use crate::context::Priority;
use crate::wake::ReadyQueue;

const INTERVAL: Duration = Duration::from_millis(1);
/// How long work of a higher priority may keep that of a lower one from running.
const AGEING: Duration = Duration::from_millis(50);
/// For how long the ready fibers of a priority that has aged then come first.
const FAVOUR: Duration = Duration::from_millis(1);

pub(in crate::runtime) struct Turns {
    next: Cell<Instant>,
    count: Cell<usize>,
    /// Since when work of each priority has been waiting behind that of a higher one.
    outranked_since: PerPriority<Cell<Option<Instant>>>,
    /// The priority whose fibers come first, and until when. The time runs from the first of them to resume.
    favoured: Cell<Option<(Priority, Option<Instant>)>>,
}

impl Turns {
    pub(in crate::runtime) fn new(now: Instant) -> Turns {
        let (count, outranked_since, favoured) = Default::default();
        Turns { next: Cell::new(now), count, outranked_since, favoured }
    }

    pub(in crate::runtime) fn is_due(&self, now: Instant) -> bool {
        now >= self.next.get()
    }

    /// Sets the time of the next turn, for a worker with this many tasks parked on their children.
    pub(in crate::runtime) fn schedule_next(&self, now: Instant, parked_parents: u64) {
        self.next.set(now + INTERVAL * (1 + parked_parents.min(40).pow(2) / 16) as u32);
    }

    /// A job of the priority that has `aged`, or else the oldest of whichever queue's turn it is. That one has at least
    /// the priority `running`, which is the highest among the worker's fibers that can run.
    pub(in crate::runtime) fn take(
        &self,
        queues: &LocalQueues,
        aged: Option<Priority>,
        running: Priority,
    ) -> Option<JobRef> {
        let sources: &[Source] = match self.count.replace(self.count.get().wrapping_add(1)) % 4 {
            0 => &[Oldest, Deferred, Injector, Inboxes],
            1 => &[Deferred, Injector, Inboxes],
            2 => &[Inboxes],
            _ => &[Steal, Oldest, Injector, Inboxes],
        };
        queues.choose_new_victim();
        let take_aged = |priority| {
            let mut sources = [Oldest, Deferred, Injector, Inboxes, Steal];
            sources.rotate_left(queues.random(5));
            // A task that was lent a priority has left an entry behind, which must not use up the turn.
            loop {
                match queues.take(priority, &sources)? {
                    job if job.is_claimed() => job.release(),
                    job => break Some(job),
                }
            }
        };
        let job =
            aged.and_then(take_aged).or_else(|| match queues.top_priority().filter(|&it| !running.outranks(it)) {
                Some(near) => queues.take(near, sources),
                None => {
                    PRIORITIES.into_iter().filter(|&it| !running.outranks(it)).find_map(|it| queues.take(it, &[Steal]))
                }
            });
        if job.is_none() {
            queues.request_or_take_forks();
        }
        job
    }

    /// Finds a priority whose work has waited behind that of a higher one for too long, and favours its fibers.
    pub(in crate::runtime) fn age(
        &self,
        (queues, ready): (&LocalQueues, &ReadyQueue),
        running: Priority,
        now: Instant,
    ) -> Option<Priority> {
        let reserved = queues.reserved_until(|| now).and(Some(Priority::High));
        let top = reserved.or(queues.top_priority()).filter(|top| top.outranks(running)).unwrap_or(running);
        let shared = queues.shared();
        let has_jobs = |it| shared.priorities().contains(&it) && (queues.has_near(it) || shared.has_stealable(it));
        let mut aged = None;
        for priority in PRIORITIES {
            let (since, is_waiting) = (
                &self.outranked_since[priority],
                top.outranks(priority) && (ready.has(priority) || has_jobs(priority)),
            );
            since.set(is_waiting.then(|| since.get().unwrap_or(now)));
            aged = aged.or(since.get().filter(|&since| now - since >= AGEING).and(Some(priority)));
        }
        let priority = aged?;
        self.note_served(priority);
        self.favoured.set(ready.has(priority).then_some((priority, None)));
        queues.end_reservation();
        aged
    }

    /// Notes that work of this priority has run in its ordinary order, so it is not starving.
    pub(in crate::runtime) fn note_served(&self, priority: Priority) {
        self.outranked_since[priority].set(None);
    }

    /// The priority whose ready fibers come first for now, because they have aged.
    #[inline]
    pub(in crate::runtime) fn favoured(&self) -> Option<Priority> {
        let ((priority, end), now) = (self.favoured.get()?, Instant::now());
        let end = end.unwrap_or(now + FAVOUR);
        self.favoured.set((now < end).then_some((priority, Some(end))));
        (now < end).then_some(priority)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::queue::SharedQueues;

    #[test]
    fn a_low_job_gets_a_turn_once_it_has_aged() {
        let (mut owners, shared) = SharedQueues::with_workers(1);
        let ready = ReadyQueue::new(owners[0].mailbox().clone());
        let (queues, start) = (LocalQueues::new(owners.remove(0), shared, true, false), Instant::now());
        let (turns, (low, is_low)) = (Turns::new(start), JobRef::dummy(0));
        queues.push(low, Priority::Low);
        (1..3).for_each(|number| queues.push(JobRef::dummy(number).0, Priority::High));
        let turn = |now| turns.take(&queues, turns.age((&queues, &ready), Priority::Low, now), Priority::Low).unwrap();
        assert!(!turn(start).is(is_low));
        assert!(turn(start + AGEING).is(is_low));
    }
}
