//! Keeping old jobs and low priorities from starving.
//!
//! A worker goes depth first, so its oldest job might wait for ever. About once a millisecond it therefore gives
//! the oldest job of some queue a *turn*. Each turn may leave one more parent parked on its children, holding a
//! stack, so turns grow rarer as such parents pile up.
//!
//! A job that starts out of order may go on to compute beside the tasks that were there, which helps nobody. So the
//! more of those a backlog has added, the longer the next has to wait for *room*. Jobs that end or wait take none.
//!
//! A turn also *ages* work that higher priorities keep waiting: one such job starts, and such fibers get to resume.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::JobRef;
use super::local_queues::LocalQueues;
use super::local_queues::Source::{self, Deferred, Inboxes, Injector, Oldest, Steal};
use crate::base::tuning::{AGEING, CROWDING, SYSTEM_SLICES, TIME_SLICE, TURN_BACKOFF};
use crate::base::{PRIORITIES, PerPriority, Priority};
use crate::wake::ReadyQueue;

pub(super) struct Turns {
    /// How many choices are left until the next tick.
    pub(super) until_tick: Cell<u8>,
    /// When the running computation has had its share of the thread.
    pub(super) slice_end: Cell<Instant>,
    /// When the next turn is due.
    pub(super) next: Cell<Instant>,
    count: Cell<usize>,
    /// When the last job to start out of order and go on computing did so.
    last_start: Cell<Instant>,
    /// How many tasks were computing at the last look, and when a job has started out of order since.
    last_look: Cell<(u64, Option<Instant>)>,
    /// How many of them such jobs have added.
    added: Cell<u64>,
    /// How many tasks the worker had ended in the ordinary way at the last look, and since when that has been so.
    progress: Cell<(u64, Instant)>,
    /// Since when work of each priority has been waiting behind that of a higher one.
    outranked_since: PerPriority<Cell<Option<Instant>>>,
    /// The priority whose fibers come first, and until when. The time runs from the first of them to resume.
    favoured: Cell<Option<(Priority, Option<Instant>)>>,
}

impl Turns {
    pub(super) fn new(now: Instant, until_tick: u8) -> Turns {
        let (count, last_look, added, outranked_since, favoured) = Default::default();
        let [next, last_start, slice_end] = [now; 3].map(Cell::new);
        let (until_tick, progress) = (Cell::new(until_tick), Cell::new((0, now)));
        Turns { until_tick, slice_end, next, count, last_start, last_look, added, progress, outranked_since, favoured }
    }

    /// When a job may next start out of order, on a worker where this many tasks are computing.
    pub(super) fn room_at(&self, computing: u64) -> Instant {
        let (before, start) = self.last_look.replace((computing, None));
        let start = start.filter(|_| computing > before);
        self.last_start.update(|last| start.unwrap_or(last));
        let added = (self.added.get() + u64::from(start.is_some())).saturating_sub(before.saturating_sub(computing));
        self.added.set(added);
        let added = added.min(2) as u32;
        self.last_start.get() + added.checked_sub(1).map_or(Duration::ZERO, |more| AGEING * CROWDING.pow(more))
    }

    /// When a computation has to step aside for queued tasks of its own priority. It need not while its worker is
    /// getting through tasks anyway, of which it has `ended` so many.
    pub(super) fn held_up_at(&self, ended: u64, now: Instant) -> Instant {
        self.progress.update(|(before, since)| (ended, if ended == before { since } else { now }));
        self.progress.get().1 + SYSTEM_SLICES
    }

    /// Notes the tasks that have ended while a computation stood aside, which do not count as progress.
    pub(super) fn note_return(&self, ended: u64) {
        self.progress.update(|(_, since)| (ended, since));
    }

    /// Notes that a job starts out of order, beside this many tasks that are computing.
    pub(super) fn note_start(&self, now: Instant, computing: u64) {
        self.last_look.set((computing, Some(now)));
    }

    /// Sets the time of the next turn, for a worker with this many tasks parked on their children.
    pub(super) fn schedule_next(&self, now: Instant, parked_parents: u64) {
        self.next.set(now + TIME_SLICE * (1 + parked_parents.min(TURN_BACKOFF.1).pow(2) / TURN_BACKOFF.0) as u32);
    }

    /// A job of the priority that has `aged`, or else the oldest of whichever queue's turn it is. That one has at least
    /// the priority `running`, which is the highest among the worker's fibers that can run.
    pub(super) fn take(&self, queues: &LocalQueues, aged: Option<Priority>, running: Priority) -> Option<JobRef> {
        let sources: &[Source] = match self.count.replace(self.count.get().wrapping_add(1)) % 4 {
            0 => &[Oldest, Deferred, Injector, Inboxes],
            1 => &[Deferred, Injector, Inboxes],
            2 => &[Inboxes],
            _ => &[Steal, Oldest, Injector, Inboxes],
        };
        queues.choose_new_victim();
        let take_aged = |priority| {
            let mut sources = [Oldest, Deferred, Injector, Inboxes, Steal];
            sources.rotate_left(crate::wait::random_below(5));
            // A task that was lent a priority has left an entry behind, which must not use up the turn.
            std::iter::from_fn(|| queues.take(priority, &sources)).find_map(JobRef::unless_claimed)
        };
        let job =
            aged.and_then(take_aged).or_else(|| match queues.top_priority().filter(|&it| !running.outranks(it)) {
                Some(near) => queues.take(near, sources),
                None => {
                    PRIORITIES.iter().filter(|&&it| !running.outranks(it)).find_map(|&it| queues.take(it, &[Steal]))
                }
            });
        if job.is_none() {
            queues.request_or_take_forks();
        }
        job
    }

    /// Finds a priority whose work has waited behind that of a higher one for too long, and favours its fibers.
    pub(super) fn age(
        &self,
        (queues, ready): (&LocalQueues, &ReadyQueue),
        running: Priority,
        now: Instant,
    ) -> Option<Priority> {
        let reserved = queues.reserved_until(now, false).and(Some(Priority::High));
        let top = reserved.or(queues.top_priority()).filter(|top| top.outranks(running)).unwrap_or(running);
        let may_be_queued = |priority| priority == Priority::Normal || queues.shared.uses_priorities();
        let has_jobs = |it| may_be_queued(it) && (queues.has_near(it) || queues.shared.has_stealable(it));
        let mut aged = None;
        for priority in PRIORITIES {
            let since = &self.outranked_since[priority];
            let is_waiting = top.outranks(priority) && (ready.has(priority) || has_jobs(priority));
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
    pub(super) fn note_served(&self, priority: Priority) {
        self.outranked_since[priority].set(None);
    }

    /// The priority whose ready fibers come first for now, because they have aged.
    pub(super) fn favoured(&self) -> Option<Priority> {
        let ((priority, end), now) = (self.favoured.get()?, Instant::now());
        let end = end.unwrap_or(now + TIME_SLICE);
        self.favoured.set((now < end).then_some((priority, Some(end))));
        (now < end).then_some(priority)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_jobs_that_go_on_computing_delay_the_next() {
        let start = Instant::now();
        let turns = Turns::new(start, 1);
        let delay_after_start = |before, after| {
            turns.room_at(before);
            turns.note_start(start, before);
            turns.room_at(after) - start
        };
        assert_eq!([delay_after_start(1, 1), delay_after_start(5, 5)], [Duration::ZERO; 2]);
        assert_eq!([delay_after_start(5, 6), delay_after_start(6, 7)], [AGEING, 16 * AGEING]);
        turns.note_start(start + 16 * AGEING, 7);
        assert_eq!([turns.room_at(7), turns.room_at(5)], [start + 16 * AGEING, start]);
    }

    #[test]
    fn a_low_job_gets_a_turn_once_it_has_aged() {
        let ([queues], start) = (LocalQueues::of_workers(), Instant::now());
        let ready = ReadyQueue::new(queues.own.mailbox.clone());
        let (turns, (low, is_low)) = (Turns::new(start, 1), JobRef::dummy(0));
        queues.push(low, Priority::Low, None);
        (1..3).for_each(|number| queues.push(JobRef::dummy(number).0, Priority::High, None));
        let turn = |now| turns.take(&queues, turns.age((&queues, &ready), Priority::Low, now), Priority::Low).unwrap();
        assert!(!turn(start).is(is_low));
        assert!(turn(start + AGEING).is(is_low));
    }
}
