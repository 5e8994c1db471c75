//! Each form of loop against its serial twin, with waits, panics and cancellations at random items.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use marline::parallel::{self, chunks_mut, enumerate, zip};
use marline::prelude::*;
use marline::sync::Event;
use marline::task;

use crate::common::{Rng, each_pool};
use crate::support::{OnDrop, throw};

/// Counts its drops in its own place in a table.
struct Counted<'a>(usize, &'a AtomicU8);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.1.fetch_add(1, Relaxed);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Upset {
    None,
    Panic,
    Cancel,
}

/// What happens at which item of one loop.
struct Plan {
    len: usize,
    yields: usize,
    /// This item waits until the one before it has begun.
    waiter: usize,
    earlier_has_begun: Event,
    upset: (usize, Upset),
    /// This item, and no other, fails or is found.
    special: usize,
    limit: usize,
    in_flight: AtomicUsize,
    most_in_flight: AtomicUsize,
    /// For each item: how often it was dropped, how often it gave a result, and how often that was dropped.
    counts: Vec<[AtomicU8; 3]>,
}

impl Plan {
    fn new(rng: &mut Rng) -> Plan {
        let len = [rng.below(4), rng.below(70), rng.below(6000)][rng.below(3)];
        let [yields, waiter, upset_at, special] = [(); 4].map(|()| rng.below(len + len / 4 + 1));
        let upset = (upset_at, [Upset::None, Upset::None, Upset::Panic, Upset::Cancel][rng.below(4)]);
        let counts = Vec::from_iter((0..len).map(|_| Default::default()));
        let (limit, in_flight, most_in_flight) = (1 + rng.below(9), AtomicUsize::new(0), AtomicUsize::new(0));
        Plan {
            limit,
            in_flight,
            most_in_flight,
            len,
            yields,
            waiter,
            earlier_has_begun: Event::manual(),
            upset,
            special,
            counts,
        }
    }

    fn items(&self) -> Vec<Counted<'_>> {
        Vec::from_iter(self.counts.iter().enumerate().map(|(n, counts)| Counted(n, &counts[0])))
    }

    fn run(&self, n: usize, task: &task::Task) -> Counted<'_> {
        self.most_in_flight.fetch_max(self.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        let _leave = OnDrop::new(|| _ = self.in_flight.fetch_sub(1, SeqCst));
        if n + 1 == self.waiter {
            self.earlier_has_begun.signal();
        } else if n == self.waiter && n > 0 && n <= self.special {
            self.earlier_has_begun.wait();
        }
        if n % (self.yields + 1) == self.yields {
            task::yield_now();
        }
        if self.upset == (n, Upset::Panic) {
            throw(n);
        } else if self.upset == (n, Upset::Cancel) {
            task.cancel();
        }
        self.counts[n][1].fetch_add(1, Relaxed);
        Counted(n, &self.counts[n][2])
    }
}

const FORMS: usize = 20;
/// The forms from this one on have the plan's limit.
const FIRST_LIMITED: usize = 14;

fn numbers(results: Vec<Counted<'_>>) -> Vec<usize> {
    results.iter().map(|result| result.0).collect()
}

fn append<T>(mut left: Vec<T>, mut right: Vec<T>) -> Vec<T> {
    left.append(&mut right);
    left
}

/// Gives the numbers that the form has made, and those that its serial twin would.
fn run_form<'a>(form: usize, plan: &'a Plan, items: Vec<Counted<'a>>) -> (Vec<usize>, Vec<usize>) {
    let task = task::current().unwrap();
    let f = |item: Counted<'_>| plan.run(item.0, &task);
    let (all, special) = (Vec::from_iter(0..plan.len), Vec::from_iter((0..plan.len).find(|&n| n == plan.special)));
    let attempt = |item| Some(f(item)).filter(|result| result.0 != plan.special).ok_or(plan.special);
    let unless_failed = || if special.is_empty() { all.clone() } else { special.clone() };
    match form {
        0 => (numbers(parallel::map(items, f)), all),
        1 => (numbers(parallel::map_reduce(items, |item| vec![f(item)], append).unwrap_or_default()), all),
        2 => {
            let join =
                |(first, end), (next, last): (usize, usize)| (first, if end == next { last } else { usize::MAX });
            let (first, end) = parallel::map_reduce(items, |item| Some(f(item).0).map(|n| (n, n + 1)).unwrap(), join)
                .unwrap_or((0, 0));
            (vec![first, end], vec![0, plan.len])
        }
        3 => (numbers(parallel::fold(items, Vec::new, |all, item| append(all, vec![f(item)]), append)), all),
        4 => {
            let kept = parallel::filter_map(items, |item| Some(f(item)).filter(|result| result.0 % 3 == 0));
            (numbers(kept), all.into_iter().step_by(3).collect())
        }
        5 => (parallel::try_map(items, attempt).map_or_else(|n| vec![n], numbers), unless_failed()),
        6 => (Vec::from_iter(parallel::try_for_each(items, |item| attempt(item).map(drop)).err()), special),
        7 => {
            let found = parallel::find_map(items, |item| Some(f(item)).filter(|result| result.0 >= plan.special));
            (numbers(Vec::from_iter(found)), special)
        }
        8 => {
            let mut written = vec![0; plan.len];
            parallel::for_each(enumerate(zip(items, chunks_mut(&mut written, 1))), |(index, (item, slot))| {
                slot[0] = f(item).0 * 2 - index;
            });
            (written, all)
        }
        9 => {
            let twice = items.into_par_iter().flat_map_iter(|item| [f(item).0; 2]);
            (twice.collect(), all.into_iter().flat_map(|n| [n; 2]).collect())
        }
        10 => {
            let (left, right): (Vec<_>, Vec<_>) = items.into_par_iter().map(f).map(|it| (it.0, it)).unzip();
            (append(left, numbers(right)), all.repeat(2))
        }
        11 => {
            let sum: usize = items.into_par_iter().map_init(|| 0, |_, item| f(item).0).filter(|n| n % 2 == 1).sum();
            (vec![sum], vec![all.into_iter().filter(|n| n % 2 == 1).sum()])
        }
        12 => {
            let greatest = items.into_par_iter().with_min_len(plan.limit).map(f).max_by_key(|result| result.0 / 7);
            (numbers(Vec::from_iter(greatest)), Vec::from_iter(all.into_iter().max_by_key(|n| n / 7)))
        }
        13 => {
            let mut made = numbers(items.into_iter().par_bridge().map(f).collect());
            made.sort_unstable();
            (made, all)
        }
        14 => {
            (numbers(items.into_par_iter().limit(plan.limit).map(|item| vec![f(item)]).reduce(Vec::new, append)), all)
        }
        15 => {
            let folded = items.into_par_iter().fold(Vec::new, |all, item| append(all, vec![f(item)]));
            (numbers(folded.limit(plan.limit).flat_map_iter(|all| all).collect()), all)
        }
        16 => {
            let mut items = items.into_iter();
            let groups = Vec::from_iter((0..plan.len.div_ceil(40)).map(|_| Vec::from_iter(items.by_ref().take(40))));
            let results = groups.into_par_iter().limit(plan.limit).flat_map(|group| group).map(attempt);
            (results.collect::<Result<_, _>>().map_or_else(|n| vec![n], numbers), unless_failed())
        }
        17 => {
            let results = items.into_iter().par_bridge().limit(plan.limit).map(f);
            (numbers(Vec::from_iter(results.find_first(|result| result.0 >= plan.special))), special)
        }
        18 => (numbers(items.into_par_iter().map(f).zip(0..=u16::MAX).limit(plan.limit).map(|it| it.0).collect()), all),
        _ => {
            let mut sunk = Vec::new();
            let sink = |result: Counted<'_>| (result.0 != plan.special).then(|| sunk.push(result.0)).ok_or(());
            let outcome = parallel::stream(items, plan.limit, f, sink);
            assert_eq!(outcome.is_ok(), special.is_empty());
            (sunk, Vec::from_iter(0..plan.len.min(plan.special)))
        }
    }
}

#[test]
fn each_form_agrees_with_its_serial_twin_and_drops_everything_once() {
    let mut seed = 0;
    each_pool(|scheduler| {
        for form in (0..FORMS).cycle().take(12 * FORMS) {
            seed += 1;
            let plan = Plan::new(&mut Rng::new(seed));
            let (upset_at, upset) = if plan.upset.0 < plan.len { plan.upset } else { (0, Upset::None) };
            let run = || panic::catch_unwind(AssertUnwindSafe(|| run_form(form, &plan, plan.items())));
            let run = || run().inspect_err(|_| task::checkpoint());
            // A loop that ends early need not reach the item that would have upset it.
            let may_miss_upset = [5, 6, 7, 16, 17, 19].contains(&form) && plan.special < plan.len;
            match marline::scope(|s| s.spawn(run).join()) {
                Ok(Ok((made, expected))) => {
                    // A cancellation that skips nothing leaves the result whole.
                    assert!(upset != Upset::Panic || may_miss_upset, "seed {seed}");
                    assert_eq!(made, expected, "seed {seed}");
                }
                Ok(Err(payload)) => assert_eq!((upset, payload.downcast_ref()), (Upset::Panic, Some(&upset_at))),
                Err(error) => assert!(error.is_cancelled() && upset == Upset::Cancel, "seed {seed}"),
            }
            let limit = if form >= FIRST_LIMITED { plan.limit } else { 4 * scheduler.workers().max(1) };
            assert!(plan.most_in_flight.load(SeqCst) <= limit, "seed {seed}");
            for [dropped, made, results_dropped] in plan.counts.iter().map(|it| it.each_ref().map(|n| n.load(Relaxed)))
            {
                assert!(dropped == 1 && made <= 1 && results_dropped == made, "seed {seed}");
            }
        }
    });
}
