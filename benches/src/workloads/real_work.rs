//! Computation with ordinary cut-offs, where the scheduler's job is to balance uneven work and stay out of the way.

use std::iter;
use std::time::Instant;

use crate::kernels::{SEED, xorshift};
use crate::pools::{self, Fork, Marline, Rayon, in_task};
use crate::{Bench, Figure, Implementation, Pace, Sample, Sweep, Target, Workload};

pub const MANDELBROT: Workload = Workload {
    name: "mandelbrot",
    about: "The Mandelbrot set, {n} pixels square, as a parallel sum over rows",
    size: |factor| 600.0 * factor.sqrt(),
    answer: |side| (0..side as usize).map(|row| row_iterations(row, side as usize)).sum(),
    figure: Figure::Total,
    sweep: Sweep::Every,
    pace: Pace::Repeated,
    implementations: &[
        Implementation::rust("marline", marline_mandelbrot),
        Implementation::rust("rayon", rayon_mandelbrot),
    ],
    targets: &[Target::ratio(1.0, "rayon")],
};

pub const QUICKSORT: Workload = Workload {
    name: "quicksort",
    about: "Quicksort of {n} random numbers, with a `join` above 1,024",
    size: |factor| 2e6 * factor,
    answer: |n| {
        let mut numbers = random_numbers(n);
        numbers.sort_unstable();
        order_checksum(&numbers)
    },
    implementations: &[
        Implementation::rust("marline", marline_quicksort),
        Implementation::rust("rayon", rayon_quicksort),
    ],
    ..MANDELBROT
};

pub const QUEENS: Workload = Workload {
    name: "n-queens",
    about: "Every way to place {n} queens, with a `join` for each choice in the first four rows",
    // One more queen is about 5.5 times the work.
    size: |factor| (13.0 + factor.log(5.5)).clamp(8.0, 17.0),
    answer: |n| [92, 352, 724, 2680, 14_200, 73_712, 365_596, 2_279_184, 14_772_512, 95_815_104][n as usize - 8],
    implementations: &[Implementation::rust("marline", marline_queens), Implementation::rust("rayon", rayon_queens)],
    ..MANDELBROT
};

// The serial kernels are out of line so that both libraries run the same machine code.
#[inline(never)]
fn row_iterations(row: usize, side: usize) -> u64 {
    let scale = 2.5 / side as f64;
    let escape = |column| {
        let (re, im) = (column as f64 * scale - 2.0, row as f64 * scale - 1.25);
        let orbit = iter::successors(Some((0.0, 0.0)), |&(x, y)| Some((x * x - y * y + re, 2.0 * x * y + im)));
        orbit.take(200).take_while(|&(x, y): &(f64, f64)| x * x + y * y <= 4.0).count() as u64
    };
    (0..side).map(escape).sum()
}

fn marline_mandelbrot(bench: Bench) {
    use marline::prelude::*;

    let (side, scheduler) = (bench.n as usize, pools::marline(bench.workers));
    bench.wall(|| in_task(&scheduler, move || (0..side).into_par_iter().map(|row| row_iterations(row, side)).sum()));
}

fn rayon_mandelbrot(bench: Bench) {
    use rayon::prelude::*;

    let (side, pool) = (bench.n as usize, pools::rayon(bench.workers));
    bench.wall(|| pool.install(|| (0..side).into_par_iter().map(|row| row_iterations(row, side)).sum()));
}

fn random_numbers(n: u64) -> Vec<u32> {
    iter::successors(Some(SEED), |&x| Some(xorshift(x))).map(|x| (x >> 32) as u32).take(n as usize).collect()
}

fn order_checksum(numbers: &[u32]) -> u64 {
    numbers.iter().fold(0, |sum: u64, &number| sum.wrapping_mul(31).wrapping_add(number.into()))
}

#[inline(never)]
fn split_at_pivot(numbers: &mut [u32]) -> (&mut [u32], &mut [u32]) {
    let (pivot, mut smaller) = (numbers[numbers.len() - 1], 0);
    for index in 0..numbers.len() - 1 {
        let is_smaller = numbers[index] < pivot;
        numbers.swap(index, smaller);
        smaller += usize::from(is_smaller);
    }
    numbers.swap(smaller, numbers.len() - 1);
    let (low, high) = numbers.split_at_mut(smaller);
    (low, &mut high[1..])
}

fn quicksort<F: Fork>(numbers: &mut [u32]) {
    if numbers.len() <= 1024 {
        return numbers.sort_unstable();
    }
    let (low, high) = split_at_pivot(numbers);
    F::join(|| quicksort::<F>(low), || quicksort::<F>(high));
}

/// Times `sort` alone, without the copying before it and the checking after.
fn measure_sort(bench: Bench, sort: impl Fn(Vec<u32>) -> Vec<u32>) {
    let numbers = random_numbers(bench.n);
    bench.custom(|| {
        let unsorted = numbers.clone();
        let start = Instant::now();
        let sorted = sort(unsorted);
        let time = start.elapsed();
        Sample::new(order_checksum(&sorted), time)
    });
}

fn marline_quicksort(bench: Bench) {
    let scheduler = pools::marline(bench.workers);
    measure_sort(bench, |mut numbers| {
        in_task(&scheduler, move || {
            quicksort::<Marline>(&mut numbers);
            numbers
        })
    });
}

fn rayon_quicksort(bench: Bench) {
    let pool = pools::rayon(bench.workers);
    measure_sort(bench, |mut numbers| {
        pool.install(|| quicksort::<Rayon>(&mut numbers));
        numbers
    });
}

/// A bit per square of the next row.
#[derive(Clone, Copy)]
struct Board {
    empty_columns: u32,
    attacked_leftward: u32,
    attacked_rightward: u32,
}

impl Board {
    const PARALLEL_ROWS: u32 = 4;

    fn solve<F: Fork>(n: u64) -> u64 {
        let board = Self { empty_columns: (1 << n) - 1, attacked_leftward: 0, attacked_rightward: 0 };
        board.count_in_parallel::<F>(board.safe_squares(), Self::PARALLEL_ROWS)
    }

    fn safe_squares(self) -> u32 {
        self.empty_columns & !(self.attacked_leftward | self.attacked_rightward)
    }

    fn place(self, square: u32) -> Self {
        Self {
            empty_columns: self.empty_columns ^ square,
            attacked_leftward: (self.attacked_leftward | square) << 1,
            attacked_rightward: (self.attacked_rightward | square) >> 1,
        }
    }

    #[inline(never)]
    fn count(self) -> u64 {
        let (mut squares, mut solutions) = (self.safe_squares(), u64::from(self.empty_columns == 0));
        while squares != 0 {
            let square = squares & squares.wrapping_neg();
            solutions += self.place(square).count();
            squares ^= square;
        }
        solutions
    }

    fn count_in_parallel<F: Fork>(self, squares: u32, rows: u32) -> u64 {
        if rows == 0 {
            return self.count();
        } else if squares == 0 {
            return 0;
        }
        let square = squares & squares.wrapping_neg();
        let next = self.place(square);
        let (with, without) = F::join(
            || next.count_in_parallel::<F>(next.safe_squares(), rows - 1),
            || self.count_in_parallel::<F>(squares ^ square, rows),
        );
        with + without
    }
}

fn marline_queens(bench: Bench) {
    let (n, scheduler) = (bench.n, pools::marline(bench.workers));
    bench.wall(|| in_task(&scheduler, move || Board::solve::<Marline>(n)));
}

fn rayon_queens(bench: Bench) {
    let (n, pool) = (bench.n, pools::rayon(bench.workers));
    bench.wall(|| pool.install(|| Board::solve::<Rayon>(n)));
}
