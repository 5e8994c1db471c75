//! Each form of loop against its serial twin, with waits, panics and cancellations at random items.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use marline::parallel::{self, Items, chunks_mut, enumerate, zip};
use marline::sync::Event;
use marline::task;

use crate::common::{Rng, each_pool};
use crate::support::throw;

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
    /// This item waits until the next has run, or has been dropped.
    waiter: usize,
    next_has_gone: Event,
    upset: (usize, Upset),
    /// This item, and no other, fails or is found.
    special: usize,
    /// For each item: how often it was dropped, how often it gave a result, and how often that was dropped.
    counts: Vec<[AtomicU8; 3]>,
}

impl Plan {
    fn new(rng: &mut Rng) -> Plan {
        let len = [rng.below(4), rng.below(70), rng.below(6000)][rng.below(3)];
        let [yields, waiter, upset_at, special] = [(); 4].map(|()| rng.below(len + len / 4 + 1));
        let upset = (upset_at, [Upset::None, Upset::None, Upset::Panic, Upset::Cancel][rng.below(4)]);
        let counts = Vec::from_iter((0..len).map(|_| Default::default()));
        Plan { len, yields, waiter, next_has_gone: Event::manual(), upset, special, counts }
    }

    fn items(&self) -> Vec<Counted<'_>> {
        Vec::from_iter(self.counts.iter().enumerate().map(|(n, counts)| Counted(n, &counts[0])))
    }

    fn run(&self, n: usize, task: &task::Task) -> Counted<'_> {
        if n == self.waiter + 1 {
            self.next_has_gone.signal();
        } else if n == self.waiter && n + 1 < self.len && n + 1 != self.special && n < self.special {
            self.next_has_gone.wait();
        }
        if n == self.yields {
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

const FORMS: usize = 10;

fn numbers(results: Vec<Counted<'_>>) -> Vec<usize> {
    results.iter().map(|result| result.0).collect()
}

fn append<T>(mut left: Vec<T>, mut right: Vec<T>) -> Vec<T> {
    left.append(&mut right);
    left
}

/// Gives the numbers that the form has made, and those that its serial twin would.
fn run_form<'a>(form: usize, plan: &'a Plan, items: impl Items<Item = Counted<'a>>) -> (Vec<usize>, Vec<usize>) {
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
        _ => {
            let mut sunk = Vec::new();
            let sink = |result: Counted<'_>| (result.0 != plan.special).then(|| sunk.push(result.0)).ok_or(());
            let outcome = parallel::stream(items.into_iter().collect::<Vec<_>>(), 2 + plan.yields % 9, f, sink);
            assert_eq!(outcome.is_ok(), special.is_empty());
            (sunk, Vec::from_iter(0..plan.len.min(plan.special)))
        }
    }
}

#[test]
fn each_form_agrees_with_its_serial_twin_and_drops_everything_once() {
    let mut seed = 0;
    each_pool(|_| {
        for form in (0..FORMS).cycle().take(12 * FORMS) {
            seed += 1;
            let plan = Plan::new(&mut Rng::new(seed));
            let (upset_at, upset) = if plan.upset.0 < plan.len { plan.upset } else { (0, Upset::None) };
            let run = || panic::catch_unwind(AssertUnwindSafe(|| run_form(form, &plan, plan.items())));
            let run = || run().inspect_err(|_| task::checkpoint());
            // A loop that ends early need not reach the item that would have upset it.
            let may_miss_upset = [5, 6, 7, 9].contains(&form) && plan.special < plan.len;
            match marline::scope(|s| s.spawn(run).join()) {
                Ok(Ok((made, expected))) => {
                    assert!(upset == Upset::None || may_miss_upset, "seed {seed}");
                    assert_eq!(made, expected, "seed {seed}");
                }
                Ok(Err(payload)) => assert_eq!((upset, payload.downcast_ref()), (Upset::Panic, Some(&upset_at))),
                Err(error) => assert!(error.is_cancelled() && upset == Upset::Cancel, "seed {seed}"),
            }
            for [dropped, made, results_dropped] in plan.counts.iter().map(|it| it.each_ref().map(|n| n.load(Relaxed)))
            {
                assert!(dropped == 1 && made <= 1 && results_dropped == made, "seed {seed}");
            }
        }
    });
}
