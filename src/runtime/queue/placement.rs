//! Spreading the tasks that wait over the workers, since they cannot move once they have started.
//!
//! Left alone, one worker would start a whole batch of tasks that wait at once, and later run them in series while the
//! others idle. So when a task's first wait is for anything but its own children, its worker takes that as a sign that
//! the next jobs are long-lived too. It *offloads* each to a worker with a smaller load, if there is one, until some
//! job runs to its end.
//!
//! An offloaded job is not stranded if its new worker is computing: idle workers take it back. One that is offloading
//! itself first gives the new worker a little time, or the job would just come straight back.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::handle::QueueHandle;
use crate::context::Priority;

/// How long an offloaded job is left with a busy worker.
const PATIENCE: Duration = Duration::from_millis(2);
/// How long it is left with an idle one, which has been woken and lacks only a core or a stack.
const PATIENCE_WITH_IDLE: Duration = Duration::from_millis(100);
/// The most jobs in a row that go to one worker although that unbalances the loads.
const LONGEST_RUN: usize = 16;
/// How many workers are considered for each job.
const PROBES: usize = 16;

#[derive(Default)]
pub(super) struct Placement {
    is_offloading: Cell<bool>,
    /// The worker that got the job before this one.
    last_target: Cell<Option<usize>>,
    /// When this worker first saw an offloaded job and left it where it was.
    waiting_since: Cell<Option<Instant>>,
}

/// How many tasks are running on a worker, are parked there for long, or are about to start there.
fn load(worker: &QueueHandle) -> u64 {
    let counters = &worker.counters;
    counters.fibers.get().saturating_sub(counters.parked_mid_computation.get()) + worker.offloaded.len() as u64
}

impl Placement {
    #[inline(always)]
    pub(super) fn is_offloading(&self) -> bool {
        self.is_offloading.get()
    }

    #[inline(always)]
    pub(super) fn set_offloading(&self, is_offloading: bool) {
        self.is_offloading.set(is_offloading);
    }

    /// The worker that should start the job that `own` has just taken, if any. The search begins at `first_probe`.
    pub(super) fn choose<'w>(
        &self,
        own: &QueueHandle,
        workers: &'w [Arc<QueueHandle>],
        first_probe: usize,
        priority: Priority,
        is_eligible: fn(&QueueHandle) -> bool,
    ) -> Option<&'w QueueHandle> {
        let own_load = load(own);
        let accepts = |worker: &QueueHandle, limit| {
            // A `Low` job could keep a parked `High` task from resuming.
            let delays_high = priority == Priority::Low && worker.counters.parked_high.get() != 0;
            // A worker with a long deque of its own is about to raise its load without our help.
            let has_backlog =
                || worker.stealers[priority].len() as u64 > own_load.abs_diff(load(worker)) * workers.len() as u64;
            let is_unresponsive = || worker.is_unresponsive.load(Relaxed);
            load(worker) < limit && !delays_high && !has_backlog() && !is_unresponsive() && is_eligible(worker)
        };
        // Neighbours in a queue tend to share data. While many jobs are left there is time to even out the loads later,
        // so a few neighbours in a row may go to one worker.
        let slack = (own.stealers[priority].len() / (4 * workers.len().max(1))).min(LONGEST_RUN) as u64;
        let same_as_last = self.last_target.take().filter(|&index| accepts(&workers[index], own_load + slack));
        // Loads that are even to within a sixteenth are even enough, which saves most of the offloading in a large
        // batch.
        let limit = own_load.saturating_sub(slack.min(own_load / 2).max(own_load / 16));
        let mut probes = (first_probe..workers.len()).chain(0..first_probe).take(PROBES);
        let index = same_as_last.or_else(|| probes.find(|&index| accepts(&workers[index], limit)))?;
        self.last_target.set(Some(index));
        self.waiting_since.set(None);
        Some(&workers[index])
    }

    /// Notes that there are offloaded jobs that have not started, and gives a test for whether to take a worker's.
    pub(super) fn overdue_test(&self, now: Instant) -> impl Fn(&QueueHandle) -> bool + use<> {
        let waited = if self.is_offloading() {
            let since = self.waiting_since.get().unwrap_or(now);
            self.waiting_since.set(Some(since));
            now - since
        } else {
            Duration::MAX
        };
        move |worker| {
            let patience = if worker.mailbox.is_idle() { PATIENCE_WITH_IDLE } else { PATIENCE };
            waited >= patience || worker.is_unresponsive.load(Relaxed)
        }
    }

    /// Notes that every offloaded job has started.
    pub(super) fn stop_waiting(&self) {
        self.waiting_since.set(None);
    }

    /// When a worker that goes to sleep beside offloaded jobs must look at them again.
    pub(super) fn next_look(&self, now: Instant) -> Instant {
        let end = self.waiting_since.get().map(|since| since + PATIENCE);
        end.filter(|&end| end > now).unwrap_or(now + PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::queue::QueueOwner;

    fn choice(loads: [i64; 3], prepare: impl FnOnce(&[Arc<QueueHandle>]), priority: Priority) -> Option<usize> {
        let workers = loads.map(|load| {
            let worker = QueueOwner::new().handle;
            worker.counters.fibers.add(load);
            worker
        });
        prepare(&workers);
        let chosen = Placement::default().choose(&workers[0], &workers, 0, priority, |_| true)?;
        workers.iter().position(|worker| std::ptr::eq(&**worker, chosen))
    }

    #[test]
    fn a_job_goes_only_to_a_worker_with_a_smaller_load() {
        assert_eq!(choice([2, 2, 1], |_| (), Priority::Normal), Some(2));
        assert_eq!(choice([2, 2, 3], |_| (), Priority::Normal), None);
    }

    #[test]
    fn an_unresponsive_worker_is_passed_over_and_so_is_a_high_task_by_a_low_job() {
        assert_eq!(choice([2, 0, 0], |all| all[1].is_unresponsive.store(true, Relaxed), Priority::Normal), Some(2));
        assert_eq!(choice([2, 0, 0], |all| all[1].counters.parked_high.add(1), Priority::Low), Some(2));
        assert_eq!(choice([2, 0, 0], |all| all[1].counters.parked_high.add(1), Priority::Normal), Some(1));
    }
}
