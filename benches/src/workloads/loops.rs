//! Parallel loops and sorts, each as its library's users would write it: with no chunk size.
//!
//! Except in `tiny-outside`, the clock runs inside the pool, since entering one takes longer than a short loop does.

use std::convert::Infallible;
use std::hint::black_box;
use std::iter;
use std::ops::Range;
use std::time::Instant;

use crate::kernels::{SEED, churn, xorshift};
use crate::{Bench, Figure, Implementation, Pace, Sample, Sweep, Target, Workload, pools};

/// A workload whose function of the same form, generic over the library, is `$run`.
macro_rules! workload {
    ($name:literal, $about:literal, $size:expr, $run:ident $(::<$n:literal>)?, $target:literal) => {
        Workload {
            name: $name,
            about: $about,
            size: |factor| $size * factor,
            answer: |n| $run::<Serial $(, $n)?>(n as usize).answer,
            figure: Figure::Total,
            sweep: Sweep::Every,
            pace: Pace::Repeated,
            implementations: &[
                Implementation::rust("marline", |bench| in_marline(bench, $run::<Marline $(, $n)?>)),
                Implementation::rust("rayon", |bench| in_rayon(bench, $run::<Rayon $(, $n)?>)),
            ],
            targets: &[Target::ratio($target, "rayon")],
        }
    };
}

pub const FOR_EACH: Workload =
    workload!("tiny-for-each", "`for_each` changes {n} numbers in place", 2e6, for_each, 0.9);
pub const MAP: Workload = workload!("tiny-map", "`map` makes a vector from {n} numbers", 2e6, map, 0.9);
pub const REDUCE: Workload = workload!("tiny-reduce", "`reduce` sums the squares of {n} numbers", 2e6, reduce, 0.9);
pub const OUTSIDE: Workload = Workload {
    name: "tiny-outside",
    about: "`for_each` changes {n} numbers in place, called from a plain thread",
    // marline's caller works too, so beside one worker it would have twice rayon's threads.
    sweep: Sweep::TwoOrMore,
    implementations: &[
        Implementation::rust("marline", |bench| outside_marline(bench, for_each::<Marline>)),
        Implementation::rust("rayon", |bench| outside_rayon(bench, for_each::<Rayon>)),
    ],
    ..FOR_EACH
};
pub const SHORT_100: Workload =
    workload!("short-100", "{n} rounds of those three loops, over 100 numbers", 5e3, short::<100>, 0.8);
pub const SHORT_10000: Workload =
    workload!("short-10000", "{n} rounds of those three loops, over 10,000 numbers", 500.0, short::<10_000>, 0.5);
pub const NESTED: Workload = workload!(
    "short-nested",
    "A `for_each` over {n} rows, with another over the 1,000 numbers of each",
    1e3,
    nested,
    0.8
);
pub const RISING: Workload =
    workload!("uneven-rising", "A sum over {n} items, each of as many steps as its index", 3e3, rising, 1.0);
pub const TAIL: Workload =
    workload!("uneven-tail", "A sum over {n} items, of which only the last 3% take any time", 1e4, tail, 0.7);
pub const LAST: Workload =
    workload!("uneven-last", "A sum over {n} items, of which only the last 64 take any time", 1e6, last, 0.9);
pub const SORT_RANDOM: Workload = workload!("sort-random", "Sorts {n} random numbers", 2e6, sort_random, 1.1);
pub const SORT_SORTED: Workload =
    workload!("sort-sorted", "Sorts {n} numbers that are in order", 2e6, sort_sorted, 1.1);
pub const SORT_FEW: Workload = workload!("sort-few", "Sorts {n} numbers with 16 distinct values", 2e6, sort_few, 1.1);
pub const SORT_NEARLY: Workload =
    workload!("sort-nearly", "Sorts {n} numbers that are in order but for ten swaps", 2e6, sort_nearly, 1.0);
pub const STABLE_RANDOM: Workload =
    workload!("stable-random", "Sorts {n} random numbers stably, by their upper halves", 2e6, stable_random, 1.1);
pub const STABLE_NEARLY: Workload =
    workload!("stable-nearly", "Sorts {n} numbers stably that are in order but for ten swaps", 2e6, stable_nearly, 1.0);
pub const BRIDGE: Workload = workload!("bridge", "`par_bridge` sums {n} items of about 1 µs", 5e4, bridge, 1.1);
pub const STREAM: Workload = Workload {
    name: "stream",
    about: "`stream` sums {n} items of about 1 µs in order, beside rayon's `par_bridge`, which keeps no order",
    implementations: &[
        Implementation::rust("marline", |bench| in_marline(bench, stream)),
        Implementation::rust("rayon", |bench| in_rayon(bench, bridge::<Rayon>)),
    ],
    targets: &[Target::ratio(2.0, "rayon")],
    ..BRIDGE
};

pub(super) fn in_marline(bench: Bench, run: impl Fn(usize) -> Sample + Sync) {
    let (n, scheduler) = (bench.n as usize, pools::marline(bench.workers));
    bench.custom(|| scheduler.run(|| run(n)));
}

pub(super) fn in_rayon(bench: Bench, run: impl Fn(usize) -> Sample + Sync) {
    let (n, pool) = (bench.n as usize, pools::rayon(bench.workers));
    bench.custom(|| pool.install(|| run(n)));
}

/// A process has one default scheduler, as it has one global pool of rayon's. So each runs once in a process.
pub(super) fn outside_marline(bench: Bench, run: impl Fn(usize) -> Sample) {
    let n = bench.n as usize;
    marline::Scheduler::builder().workers(bench.workers).build_default().expect("cannot start marline");
    bench.custom(|| run(n));
}

pub(super) fn outside_rayon(bench: Bench, run: impl Fn(usize) -> Sample) {
    let n = bench.n as usize;
    rayon::ThreadPoolBuilder::new().num_threads(bench.workers).build_global().expect("cannot start rayon");
    bench.custom(|| run(n));
}

pub(super) trait Library {
    fn for_range(ids: Range<u64>, f: impl Fn(u64) + Send + Sync);
    fn for_each<T: Send>(items: &mut [T], f: impl Fn(&mut T) + Send + Sync);
    fn map(items: &[u32], f: impl Fn(&u32) -> u32 + Send + Sync) -> Vec<u32>;
    fn sum(items: &[u32], f: impl Fn(&u32) -> u64 + Send + Sync) -> u64;
    fn sum_below(n: usize, f: impl Fn(usize) -> u64 + Send + Sync) -> u64;
    fn sum_bridged(items: impl Iterator<Item = u64> + Send, f: impl Fn(u64) -> u64 + Send + Sync) -> u64;
    fn sort(items: &mut [u32]);
    fn sort_stably(items: &mut [u32], key: impl Fn(&u32) -> u32 + Sync);
}

pub(super) struct Marline;
pub(super) struct Rayon;
/// It gives the answers that the others are checked against.
struct Serial;

/// The two libraries run the same code, each with its own prelude.
macro_rules! with_prelude {
    ($library:ident, $krate:ident) => {
        const _: () = {
            use $krate::prelude::*;

            impl Library for $library {
                fn for_range(ids: Range<u64>, f: impl Fn(u64) + Send + Sync) {
                    ids.into_par_iter().for_each(f);
                }

                fn for_each<T: Send>(items: &mut [T], f: impl Fn(&mut T) + Send + Sync) {
                    items.par_iter_mut().for_each(f);
                }

                fn map(items: &[u32], f: impl Fn(&u32) -> u32 + Send + Sync) -> Vec<u32> {
                    items.par_iter().map(f).collect()
                }

                fn sum(items: &[u32], f: impl Fn(&u32) -> u64 + Send + Sync) -> u64 {
                    items.par_iter().map(f).reduce(|| 0, u64::wrapping_add)
                }

                fn sum_below(n: usize, f: impl Fn(usize) -> u64 + Send + Sync) -> u64 {
                    (0..n).into_par_iter().map(f).reduce(|| 0, u64::wrapping_add)
                }

                fn sum_bridged(items: impl Iterator<Item = u64> + Send, f: impl Fn(u64) -> u64 + Send + Sync) -> u64 {
                    items.par_bridge().map(f).reduce(|| 0, u64::wrapping_add)
                }

                fn sort(items: &mut [u32]) {
                    items.par_sort_unstable();
                }

                fn sort_stably(items: &mut [u32], key: impl Fn(&u32) -> u32 + Sync) {
                    items.par_sort_by_key(key);
                }
            }
        };
    };
}

with_prelude!(Marline, marline);
with_prelude!(Rayon, rayon);

impl Library for Serial {
    fn for_range(ids: Range<u64>, f: impl Fn(u64) + Send + Sync) {
        ids.for_each(f);
    }

    fn for_each<T: Send>(items: &mut [T], f: impl Fn(&mut T) + Send + Sync) {
        items.iter_mut().for_each(f);
    }

    fn map(items: &[u32], f: impl Fn(&u32) -> u32 + Send + Sync) -> Vec<u32> {
        items.iter().map(f).collect()
    }

    fn sum(items: &[u32], f: impl Fn(&u32) -> u64 + Send + Sync) -> u64 {
        items.iter().map(f).fold(0, u64::wrapping_add)
    }

    fn sum_below(n: usize, f: impl Fn(usize) -> u64 + Send + Sync) -> u64 {
        (0..n).map(f).fold(0, u64::wrapping_add)
    }

    fn sum_bridged(items: impl Iterator<Item = u64> + Send, f: impl Fn(u64) -> u64 + Send + Sync) -> u64 {
        items.map(f).fold(0, u64::wrapping_add)
    }

    fn sort(items: &mut [u32]) {
        items.sort_unstable();
    }

    fn sort_stably(items: &mut [u32], key: impl Fn(&u32) -> u32 + Sync) {
        items.sort_by_key(key);
    }
}

/// How many times a tiny loop runs in one sample. The first wakes the workers and fills their caches.
const PASSES: usize = 20;

fn numbers(n: usize) -> Vec<u32> {
    iter::successors(Some(SEED), |&x| Some(xorshift(x))).map(|x| (x >> 32) as u32).take(n).collect()
}

fn checksum(numbers: &[u32]) -> u64 {
    numbers.iter().fold(0, |sum: u64, &number| sum.wrapping_mul(31).wrapping_add(number.into()))
}

/// Gives the time of one of `passes` calls of `run`, and the `answer` for the last.
pub(super) fn timed<R>(passes: usize, mut run: impl FnMut() -> R, answer: impl FnOnce(R) -> u64) -> Sample {
    let start = Instant::now();
    (1..passes).for_each(|_| drop(black_box(run())));
    let last = run();
    let time = start.elapsed() / passes as u32;
    Sample::new(answer(last), time)
}

fn scramble(number: &mut u32) {
    *number = number.wrapping_mul(3).wrapping_add(1);
}

fn flip(number: &u32) -> u32 {
    number ^ 0x5555
}

fn square(&number: &u32) -> u64 {
    u64::from(number) * u64::from(number)
}

fn for_each<L: Library>(n: usize) -> Sample {
    let mut numbers = numbers(n);
    let sample = timed(PASSES, || L::for_each(&mut numbers, scramble), |()| 0);
    Sample { answer: checksum(&numbers), ..sample }
}

fn map<L: Library>(n: usize) -> Sample {
    let numbers = numbers(n);
    timed(PASSES, || L::map(&numbers, flip), |flipped| checksum(&flipped))
}

fn reduce<L: Library>(n: usize) -> Sample {
    let numbers = numbers(n);
    timed(PASSES, || L::sum(&numbers, square), |sum| sum)
}

fn short<L: Library, const LEN: usize>(rounds: usize) -> Sample {
    let mut numbers = numbers(black_box(LEN));
    let mut round = |_| {
        L::for_each(&mut numbers, scramble);
        L::sum(&L::map(&numbers, flip), square)
    };
    timed(1, || (0..rounds).map(&mut round).fold(0, u64::wrapping_add), |sum| sum)
}

fn nested<L: Library>(n: usize) -> Sample {
    let mut rows = vec![numbers(black_box(1000)); n];
    let sample = timed(PASSES, || L::for_each(&mut rows, |row| L::for_each(row, scramble)), |()| 0);
    Sample { answer: checksum(&rows.concat()), ..sample }
}

fn rising<L: Library>(n: usize) -> Sample {
    timed(1, || L::sum_below(n, |index| churn(SEED, index as u64)), |sum| sum)
}

fn tail<L: Library>(n: usize) -> Sample {
    let first_slow = n - n * 3 / 100;
    let item = |index: usize| if index >= first_slow { churn(index as u64, 3000) } else { index as u64 };
    timed(PASSES, || L::sum_below(n, item), |sum| sum)
}

fn last<L: Library>(n: usize) -> Sample {
    let item = |index: usize| if index + 64 >= n { churn(index as u64, 50_000) } else { index as u64 };
    timed(1, || L::sum_below(n, item), |sum| sum)
}

fn sort<L: Library>(mut numbers: Vec<u32>) -> Sample {
    let sample = timed(1, || L::sort(&mut numbers), |()| 0);
    Sample { answer: checksum(&numbers), ..sample }
}

fn sort_random<L: Library>(n: usize) -> Sample {
    sort::<L>(numbers(n))
}

fn sort_sorted<L: Library>(n: usize) -> Sample {
    sort::<L>((0..n as u32).collect())
}

fn sort_few<L: Library>(n: usize) -> Sample {
    sort::<L>(numbers(n).into_iter().map(|number| number % 16).collect())
}

fn nearly_sorted(n: usize) -> Vec<u32> {
    let mut sorted: Vec<_> = (0..n as u32).collect();
    numbers(20).chunks(2).for_each(|pair| sorted.swap(pair[0] as usize % n, pair[1] as usize % n));
    sorted
}

fn sort_nearly<L: Library>(n: usize) -> Sample {
    sort::<L>(nearly_sorted(n))
}

fn sort_stably<L: Library>(mut numbers: Vec<u32>, key: impl Fn(&u32) -> u32 + Sync) -> Sample {
    let sample = timed(1, || L::sort_stably(&mut numbers, &key), |()| 0);
    Sample { answer: checksum(&numbers), ..sample }
}

/// Many keys are equal, so the answer shows whether the sort was stable.
fn stable_random<L: Library>(n: usize) -> Sample {
    sort_stably::<L>(numbers(n), |number| number >> 16)
}

fn stable_nearly<L: Library>(n: usize) -> Sample {
    sort_stably::<L>(nearly_sorted(n), |&number| number)
}

fn microsecond(item: u64) -> u64 {
    churn(item, 600)
}

fn bridge<L: Library>(n: usize) -> Sample {
    timed(1, || L::sum_bridged(0..n as u64, microsecond), |sum| sum)
}

fn stream(n: usize) -> Sample {
    const IN_FLIGHT: usize = 64;
    let run = || {
        let mut sum = 0u64;
        let Ok(()) = marline::parallel::stream(0..n as u64, IN_FLIGHT, microsecond, |result| {
            sum = sum.wrapping_add(result);
            Ok::<(), Infallible>(())
        });
        sum
    };
    timed(1, run, |sum| sum)
}
