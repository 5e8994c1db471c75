//! Keeping old jobs and low priorities from starving.
//!
//! A worker takes its newest job first, so the oldest might wait for ever. About once a millisecond it therefore gives
//! the oldest job of some queue a *turn*. Each turn may leave one more parent parked on its children, holding a
//! stack, so turns grow rarer as such parents pile up.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::Source::{self, Inboxes, Injector, Oldest, Steal};
use super::{JobRef, LocalQueues};
use crate::context::Priority;

const INTERVAL: Duration = Duration::from_millis(1);
/// How long jobs of a higher priority may keep those of a lower one from starting.
const AGEING: Duration = Duration::from_millis(50);

pub(in crate::runtime) struct Turns {
    next: Cell<Instant>,
    count: Cell<usize>,
    /// Since when jobs have been waiting behind those of a higher priority.
    outranked_since: Cell<Option<Instant>>,
}

impl Turns {
    pub(in crate::runtime) fn new(now: Instant) -> Turns {
        Turns { next: Cell::new(now), count: Cell::new(0), outranked_since: Cell::new(None) }
    }

    pub(in crate::runtime) fn is_due(&self, now: Instant) -> bool {
        now >= self.next.get()
    }

    /// Sets the time of the next turn, for a worker with this many tasks parked on their children.
    pub(in crate::runtime) fn schedule_next(&self, now: Instant, parked_parents: u64) {
        self.next.set(now + INTERVAL * (1 + parked_parents.min(40).pow(2) / 16) as u32);
    }

    /// The oldest job of whichever queue's turn it is.
    pub(in crate::runtime) fn take(&self, queues: &LocalQueues, now: Instant) -> Option<JobRef> {
        let sources: &[Source] = match self.count.replace(self.count.get().wrapping_add(1)) % 4 {
            0 => &[Oldest, Injector, Inboxes],
            1 => &[Injector, Inboxes],
            2 => &[Inboxes],
            _ => &[Steal, Oldest, Injector, Inboxes],
        };
        let job = match queues.top_priority() {
            Some(top) => self.take_aged(queues, top, now).or_else(|| queues.take(top, sources)),
            None => queues.shared().priorities().iter().find_map(|&priority| queues.take(priority, &[Steal])),
        };
        if job.is_none() {
            queues.request_or_take_forks();
        }
        job
    }

    /// A job that has waited behind those of priority `top` for too long.
    fn take_aged(&self, queues: &LocalQueues, top: Priority, now: Instant) -> Option<JobRef> {
        let is_waiting = |&priority: &Priority| queues.has_near(priority) || queues.shared().has_stealable(priority);
        let lower = queues.shared().priorities().iter().copied().skip_while(|&priority| priority != top).skip(1);
        let lower: Vec<_> = lower.filter(is_waiting).collect();
        let since = self.outranked_since.take().unwrap_or(now);
        let priority = *lower.get(queues.random(lower.len()))?;
        if now - since < AGEING {
            self.outranked_since.set(Some(since));
            return None;
        }
        let mut sources = [Oldest, Injector, Inboxes, Steal];
        sources.rotate_left(queues.random(4));
        queues.take(priority, &sources)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::runtime::queue::{QueueOwner, SharedQueues};

    #[test]
    fn a_low_job_gets_a_turn_once_it_has_aged() {
        let owner = QueueOwner::new();
        let shared = Arc::new(SharedQueues::new([Arc::clone(owner.handle())], crate::runtime::idle::Sleepers::new()));
        let (queues, start) = (LocalQueues::new(owner, shared, false, false), Instant::now());
        let (turns, (low, is_low)) = (Turns::new(start), JobRef::dummy(0));
        queues.push(low, Priority::Low);
        (1..3).for_each(|number| queues.push(JobRef::dummy(number).0, Priority::High));
        assert!(!turns.take(&queues, start).unwrap().is(is_low));
        assert!(turns.take(&queues, start + AGEING).unwrap().is(is_low));
    }
}
