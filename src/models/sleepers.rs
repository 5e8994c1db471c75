//! No job stays queued while a worker sleeps.
//!
//! Each worker takes one job and is then busy for good, so a job that nobody is woken for shows as a deadlock.

use std::time::Instant;

use crate::harness::{SOON, as_fiber, check, race};
use crate::runtime::idle::Sleepers;
use crate::runtime::idle::Victims;
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::Relaxed;
use crate::shim::{self, Arc};
use crate::wake::Mailbox;

struct Pool {
    sleepers: Sleepers,
    /// Stands for the queues. It is relaxed, so that all ordering has to come from the protocol.
    jobs: AtomicUsize,
    /// If there is this set, the jobs are those of its one worker, and are seen only while that is in it.
    victims: Option<Victims>,
}

impl Pool {
    fn new() -> Pool {
        Pool { sleepers: Sleepers::default(), jobs: AtomicUsize::new(0), victims: None }
    }

    fn queue_job(&self) {
        self.jobs.fetch_add(1, Relaxed);
        self.sleepers.notify(|| self.victims.iter().for_each(|victims| victims.insert(0)));
    }

    fn has_jobs(&self) -> bool {
        self.jobs.load(Relaxed) != 0
    }

    fn is_visible(&self) -> bool {
        self.victims.as_ref().is_none_or(|victims| victims.iter_from(0).next().is_some())
    }

    fn try_take_job(&self) -> bool {
        self.is_visible() && self.jobs.fetch_update(Relaxed, Relaxed, |jobs| jobs.checked_sub(1)).is_ok()
    }

    /// The calls of `Worker::wait_for_work`. Only the first sleep has the deadline.
    fn take_job(&self, load: u32, mut deadline: Option<Instant>) {
        let mailbox = Arc::new(Mailbox::new(false));

        as_fiber(&mailbox, || {
            self.sleepers.start_search();
            while !self.try_take_job() {
                self.victims.iter().for_each(|victims| victims.retain(|_| self.has_jobs()));
                self.sleepers.sleep(&mailbox, load, deadline.take(), || self.is_visible() && self.has_jobs());
            }
            self.sleepers.stop_search(|| self.is_visible() && self.has_jobs());
        });
    }
}

#[test]
fn a_job_meets_a_worker_on_its_way_to_sleep() {
    check(5, || {
        let pool = Pool::new();
        race(|| pool.take_job(0, None), &[&|| pool.queue_job()]);
        assert!(!pool.has_jobs());
    });
}

#[test]
fn a_job_meets_a_worker_whose_sleep_times_out() {
    check(4, || {
        let pool = Pool::new();
        race(|| pool.take_job(0, Some(shim::now() + SOON)), &[&|| pool.queue_job()]);
        assert!(!pool.has_jobs());
    });
}

fn race_job_and_searcher(is_victim: bool) {
    let victims = Victims::new(1);
    if is_victim {
        victims.insert(0);
    }
    let pool = Pool { victims: Some(victims), ..Pool::new() };
    race(|| pool.take_job(0, None), &[&|| pool.queue_job()]);
    assert!(!pool.has_jobs());
}

#[test]
fn a_job_is_found_while_its_worker_becomes_a_victim() {
    check(4, || race_job_and_searcher(false));
}

#[test]
fn a_job_is_found_while_its_worker_stops_being_a_victim() {
    check(4, || race_job_and_searcher(true));
}

#[test]
fn two_searchers_do_not_hide_a_victim_from_each_other() {
    check(2, || {
        let pool = Pool { victims: Some(Victims::new(1)), ..Pool::new() };
        race(|| pool.take_job(0, None), &[&|| pool.take_job(1, None), &|| (0..2).for_each(|_| pool.queue_job())]);
        assert!(!pool.has_jobs());
    });
}

/// The loads differ, so the second to sleep goes to either end of the list.
#[test]
fn the_last_searcher_wakes_a_sleeper_for_the_second_job() {
    check(2, || {
        let pool = Pool::new();
        race(|| pool.take_job(0, None), &[&|| pool.take_job(1, None), &|| (0..2).for_each(|_| pool.queue_job())]);
        assert!(!pool.has_jobs());
    });
}
