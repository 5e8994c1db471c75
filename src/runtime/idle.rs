//! Putting idle workers to sleep without losing work.
//!
//! An idle worker that could start any job is counted here, as *searching* or *sleeping*. One that is reserved,
//! isolated or without a stack is not counted, and neither is a guest that takes no shared work. Those sleep on their
//! mailboxes alone, so they never use up a wake that is meant for a job.
//!
//! Whoever queues a job wakes one sleeper, unless somebody is searching
//! already. That leaves the searchers a duty, which each passes on:
//!
//! - One that goes to sleep changes the counts, fences, and looks at every queue once more.
//! - The last one to find work changes the counts, fences, and wakes a sleeper if any work is left.
//!
//! The producer queues, fences, and reads the counts. Of its fence and theirs one comes first, so either it sees that
//! nobody is searching, or they see its job.
//!
//! That alone would wake a pool one worker after another. So a worker that was woken and has found a job also wakes a
//! few more, whoever is searching (`wake_another`). No job relies on those wakes.
//!
//! # Victims
//!
//! The *victims* are the workers that may have jobs or forks to steal. Thieves look at no others, so a search costs no
//! more in a large pool of busy workers than in a small one.
//!
//! A worker that has made work available fences, and joins the set unless it is there. It cannot tell when thieves have
//! taken the last of that work, so they remove it: a searcher that finds it empty takes it out, fences, and looks
//! again. Of the two fences one comes first, so either the worker sees that it is out, or the searcher sees the work
//! and puts it back. Others may overlook the worker in between, which is why only a searcher does this: it will look
//! for work once more. Model: `models::sleepers`.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::base::SpinLock;
use crate::base::tuning::{FREE_SEARCH, MOST_SAVED_SEARCH, WORK_PER_SEARCH};
use crate::shim::Arc;
use crate::shim::atomic::Ordering::{Relaxed, SeqCst};
use crate::shim::atomic::{AtomicU64, AtomicUsize, fence};
use crate::wake::Mailbox;

const SEARCHING: usize = 1;
const SLEEPING: usize = 1 << (usize::BITS / 2);

#[derive(Default)]
pub(crate) struct Sleepers {
    counts: AtomicUsize,
    /// The sleepers, each with its number of residents. The last is woken first. It has the fewest, so it is the least
    /// likely to defer the job. Among equals it went to sleep last, so its caches are the warmest.
    list: SpinLock<Vec<(u32, Arc<Mailbox>)>>,
}

impl Sleepers {
    /// Wakes a sleeper for a job that has just been queued, unless a worker is searching. `publish` runs between the
    /// fence and the reading of the counts. A worker uses it to join the set of workers that thieves look at. `publish`
    /// must fence again after anything that it writes.
    #[inline(always)]
    pub(crate) fn notify(&self, publish: impl FnOnce()) {
        fence(SeqCst);
        publish();
        if self.nobody_is_looking() {
            self.wake_if(Sleepers::nobody_is_looking);
        }
    }

    #[inline(always)]
    fn nobody_is_looking(&self) -> bool {
        let counts = self.counts.load(Relaxed);
        counts != 0 && counts.is_multiple_of(SLEEPING)
    }

    #[cold]
    fn wake_if(&self, is_needed: fn(&Sleepers) -> bool) -> bool {
        let mut list = self.list.lock();
        let Some((_, sleeper)) = list.pop_if(|_| is_needed(self)) else { return false };
        self.turn_into_searcher(&sleeper);
        drop(list);
        sleeper.unpark();
        true
    }

    /// Turns a sleeper, just taken off the list, into a searcher.
    fn turn_into_searcher(&self, sleeper: &Mailbox) {
        sleeper.is_listed.store(false, Relaxed);
        self.counts.fetch_sub(SLEEPING - SEARCHING, SeqCst);
    }

    /// Wakes a sleeper even if others are searching, for work that is spreading. False if none was asleep.
    pub(crate) fn wake_another(&self) -> bool {
        self.sleeping() > 0 && self.wake_if(|_| true)
    }

    pub(crate) fn sleeping(&self) -> usize {
        self.counts.load(Relaxed) / SLEEPING
    }

    /// How many workers are searching or sleeping.
    pub(crate) fn idle(&self) -> usize {
        let counts = self.counts.load(Relaxed);
        counts / SLEEPING + counts % SLEEPING
    }

    pub(crate) fn start_search(&self) {
        self.counts.fetch_add(SEARCHING, SeqCst);
    }

    pub(crate) fn stop_search(&self, work_is_left: impl FnOnce() -> bool) {
        self.counts.fetch_sub(SEARCHING, SeqCst);
        fence(SeqCst);
        if self.nobody_is_looking() && work_is_left() {
            self.wake_if(Sleepers::nobody_is_looking);
        }
    }

    /// Lets a searcher sleep, unless `has_work`. It is a searcher again when this returns. Its `load` is how many
    /// long-lived tasks it has.
    pub(crate) fn sleep(&self, sleeper: &Arc<Mailbox>, load: u32, until: Option<Instant>, has_work: impl Fn() -> bool) {
        let mut list = self.list.lock();
        let place = list.partition_point(|&(other, _)| other >= load);
        list.insert(place, (load, Arc::clone(sleeper)));
        sleeper.is_listed.store(true, Relaxed);
        self.counts.fetch_add(SLEEPING - SEARCHING, SeqCst);
        drop(list);
        fence(SeqCst);

        sleeper.sleep(until, || !sleeper.is_listed.load(Relaxed) || has_work());

        let mut list = self.list.lock();
        if sleeper.is_listed.load(Relaxed) {
            list.retain(|(_, other)| !Arc::ptr_eq(other, sleeper));
            self.turn_into_searcher(sleeper);
        }
    }
}

/// How long an idle worker searches before it sleeps.
///
/// A search that is about as short as a sleep's system calls is free. Any more has to be earned by working, so a light
/// load costs little, and workers that have shared a loop are still awake for the next. A worker that is alone saves up
/// for a whole search: its work comes from another thread, which may first have to wake. And while most of a pool
/// is busy, a whole search is free, since a worker that slept through the start of one loop would be late for the next
/// too.
pub(super) struct SpinBudget {
    saved: Cell<Duration>,
    pub(super) busy_since: Cell<Instant>,
}

impl SpinBudget {
    pub(super) fn new(now: Instant) -> SpinBudget {
        SpinBudget { saved: Cell::default(), busy_since: Cell::new(now) }
    }

    /// Adds what the worker has earned since it became busy.
    pub(super) fn note_idle(&self, now: Instant) {
        self.saved.set(MOST_SAVED_SEARCH.min(self.saved.get() + (now - self.busy_since.get()) / WORK_PER_SEARCH));
    }

    /// How long to search, given how many other workers are `busy` and how many are `sleeping`.
    pub(super) fn allowance(&self, busy: usize, sleeping: usize) -> Duration {
        let saved = if busy > sleeping.max(1) { MOST_SAVED_SEARCH } else { self.saved.get() };
        FREE_SEARCH + if busy > 0 || saved == MOST_SAVED_SEARCH { saved } else { Duration::ZERO }
    }

    pub(super) fn spend(&self, searched: Duration) {
        self.saved.set(self.saved.get().saturating_sub(searched.saturating_sub(FREE_SEARCH)));
    }
}

const BITS: usize = u64::BITS as usize;

#[derive(Default)]
pub(crate) struct Victims(Box<[CachePadded<AtomicU64>]>);

impl Victims {
    /// An empty set, for a pool of this many workers.
    pub(crate) fn new(workers: usize) -> Victims {
        Victims((0..workers.div_ceil(BITS)).map(|_| CachePadded::new(AtomicU64::new(0))).collect())
    }

    /// Adds a worker, and fences if it was not there.
    #[inline(always)]
    pub(crate) fn insert(&self, index: usize) {
        let (word, bit) = (&self.0[index / BITS], 1 << (index % BITS));
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
            fence(SeqCst);
        }
    }

    /// Removes the workers that have nothing to steal. The caller must count as a searcher.
    pub(crate) fn retain(&self, has_work: impl Fn(usize) -> bool) {
        for index in self.iter_from(0).filter(|&index| !has_work(index)) {
            self.0[index / BITS].fetch_and(!(1 << (index % BITS)), Relaxed);
            fence(SeqCst);
            if has_work(index) {
                self.insert(index);
            }
        }
    }

    /// The members from `first` upward, and then those below it.
    pub(crate) fn iter_from(&self, first: usize) -> impl Iterator<Item = usize> {
        let upward = |start| std::iter::successors(self.first_from(start), |&index| self.first_from(index + 1));
        upward(first).chain([0].into_iter().flat_map(upward).take_while(move |&index| index < first))
    }

    fn first_from(&self, index: usize) -> Option<usize> {
        let bits = |word: usize| self.0[word].load(Relaxed) & u64::MAX << index.saturating_sub(word * BITS);
        let (word, bits) = (index / BITS..self.0.len()).map(|word| (word, bits(word))).find(|&(_, bits)| bits != 0)?;
        Some(word * BITS + bits.trailing_zeros() as usize)
    }
}

#[cfg(all(test, not(marline_loom)))]
mod tests {
    use super::*;

    /// The share of its time that a worker searches, if it works for 10 µs after each gap.
    fn share_searching(gap: Duration, others_are_busy: bool) -> f64 {
        let (start, mut searched) = (Instant::now(), Duration::ZERO);
        let (budget, mut now) = (SpinBudget::new(start), start);
        for _ in 0..1000 {
            now += Duration::from_micros(10);
            budget.note_idle(now);
            let search = budget.allowance(others_are_busy.into(), 8).min(gap);
            budget.spend(search);
            (searched, now) = (searched + search, now + gap);
            budget.busy_since.set(now);
        }
        searched.div_duration_f64(now - start)
    }

    #[test]
    fn a_light_load_earns_little() {
        assert!([false, true].iter().all(|&others| share_searching(Duration::from_micros(90), others) <= 0.045));
    }

    #[test]
    fn short_gaps_are_searched_through() {
        assert_eq!(share_searching(Duration::from_micros(4), true), 4.0 / 14.0);
    }

    #[test]
    fn a_worker_that_is_alone_saves_up_for_a_whole_search() {
        let start = Instant::now();
        let budget = SpinBudget::new(start);
        budget.note_idle(start + 2 * MOST_SAVED_SEARCH);
        assert_eq!(budget.allowance(0, 0), FREE_SEARCH);
        budget.note_idle(start + 2 * MOST_SAVED_SEARCH);
        assert_eq!(budget.allowance(0, 0), FREE_SEARCH + MOST_SAVED_SEARCH);
    }

    #[test]
    fn each_member_is_tried_once_from_any_start() {
        for count in [1, 5, 64, 65, 200] {
            let set = Victims::new(count);
            (0..count).for_each(|index| set.insert(index));
            set.retain(|index| index % 3 != 0);
            set.insert(0);
            for first in 0..count {
                let tried = Vec::from_iter(set.iter_from(first));
                assert_eq!(tried, Vec::from_iter((first..count).chain(0..first).filter(|it| it % 3 != 0 || *it == 0)));
            }
        }
    }
}
