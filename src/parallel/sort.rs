//! A quicksort that sorts the two sides of a partition in parallel.
//!
//! It only ever swaps elements, so each is in the slice once whenever a comparison panics or a side is cancelled.
#![forbid(unsafe_code)]

use std::cmp::Ordering;
use std::panic::Location;

use crate::task::{checkpoint, join_at};
use crate::wait::Site;

/// A slice of at most this length is left to std's sort.
const SERIAL_LEN: usize = 2048;
/// The pivot is the median of this many elements.
const SAMPLE_LEN: usize = 63;

/// Sorts in parallel, and not keeping the order of equal elements. See [`sort_unstable_by`].
///
/// ```
/// let mut words = ["task", "fiber", "thread"];
/// marline::parallel::sort_unstable(&mut words);
/// assert_eq!(words, ["fiber", "task", "thread"]);
/// ```
///
/// # Panics
/// If `cmp` does. It may if `cmp` is not a total order.
#[track_caller]
pub fn sort_unstable<T: Ord + Send>(slice: &mut [T]) {
    sort_unstable_by(slice, T::cmp);
}

/// Sorts in parallel and in place, in O(n log n) comparisons at worst. It may wait, and is a cancellation point.
///
/// Equal elements may change order, in the same way in every run. `compare` may wait, but the comparisons within 2,048
/// elements run one after another, and are not interrupted unless they wait. However the call ends, every element is in
/// the slice once.
///
/// ```
/// let mut depths = [0.5, -1.0, 2.0];
/// marline::parallel::sort_unstable_by(&mut depths, |a, b| f64::total_cmp(b, a));
/// assert_eq!(depths, [2.0, 0.5, -1.0]);
/// ```
///
/// # Panics
/// If `compare` does. It may if `compare` is not a total order.
#[track_caller]
pub fn sort_unstable_by<T: Send>(slice: &mut [T], compare: impl Fn(&T, &T) -> Ordering + Sync) {
    checkpoint();
    if slice.is_sorted_by(|a, b| compare(b, a).is_ge()) {
        // There is nothing to do.
    } else if slice.is_sorted_by(|a, b| compare(b, a).is_le()) {
        slice.reverse();
    } else {
        sort(slice, &compare, 2 * slice.len().max(1).ilog2(), Location::caller());
    }
    checkpoint();
}

/// After `depth` more levels the pivots must have been poor, and std's sort takes over to bound the work.
fn sort<T: Send>(slice: &mut [T], compare: &(impl Fn(&T, &T) -> Ordering + Sync), depth: u32, site: Site) {
    if slice.len() <= SERIAL_LEN || depth == 0 {
        return slice.sort_unstable_by(compare);
    }
    checkpoint();
    let has_repeats = move_pivot_to_front(slice, compare);
    let (pivot, rest) = slice.split_first_mut().expect("the slice is long");
    let less = partition(rest, |element| compare(element, pivot).is_lt());
    // The elements that equal the pivot need no more sorting. They are worth a pass only if there are many.
    let equal = if has_repeats { partition(&mut rest[less..], |element| compare(pivot, element).is_ge()) } else { 0 };
    slice.swap(0, less);
    let (left, right) = slice.split_at_mut(less);
    let right = &mut right[1 + equal..];
    join_at(site, || sort(left, compare, depth - 1, site), || sort(right, compare, depth - 1, site));
}

/// Says whether the pivot is so common that it fills the lower half of the sample.
fn move_pivot_to_front<T>(slice: &mut [T], compare: &impl Fn(&T, &T) -> Ordering) -> bool {
    // An odd stride keeps clear of patterns whose period is a power of two.
    let stride = (slice.len() / SAMPLE_LEN - 1) | 1;
    (1..SAMPLE_LEN).for_each(|index| slice.swap(index, index * stride));
    let (lower, pivot, _) = slice[..SAMPLE_LEN].select_nth_unstable_by(SAMPLE_LEN / 2, compare);
    let has_repeats = lower.iter().all(|element| compare(element, pivot).is_ge());
    slice.swap(0, SAMPLE_LEN / 2);
    has_repeats
}

/// Moves the elements that `goes_first` accepts to the front, and counts them. It does not branch on the answer, which
/// the processor could not predict.
fn partition<T>(slice: &mut [T], goes_first: impl Fn(&T) -> bool) -> usize {
    let mut count = 0;
    for index in 0..slice.len() {
        let is_accepted = goes_first(&slice[index]);
        slice.swap(count, index);
        count += usize::from(is_accepted);
    }
    count
}
