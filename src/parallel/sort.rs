//! A merge sort and a quicksort, which leave their pieces to std's sorts.
//!
//! They only swap and rotate, so each element is in the slice once whenever a comparison panics or a part is cancelled.
//! The elements need not be `Sync`, so no two threads ever look at the same one, not even at a pivot.
#![forbid(unsafe_code)]

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::panic::Location;

use super::driver::count_workers;
use super::{IndexedParallelIterator, IntoParallelIterator, ParallelIterator, ParallelSliceMut};
use crate::base::tuning::{
    EVEN_MERGE_DIVISOR, FEWEST_PIVOTS, LONGEST_SORT_PIECE, MOST_PIVOTS, SAMPLE_LEN, SAMPLES_PER_PIVOT, SERIAL_SORT_LEN,
    SHORT_SORTED_RUN, SORT_CHUNK_LEN,
};
use crate::runtime;
use crate::task::{checkpoint, join_at};
use crate::wait::Site;

struct Sorter<'a, T, F> {
    compare: &'a F,
    /// How many elements std's stable sort gets at a time.
    piece_len: usize,
    site: Site,
    elements: PhantomData<fn(&T)>,
}

#[track_caller]
pub(super) fn stable<T: Send, F: Fn(&T, &T) -> Ordering + Sync>(slice: &mut [T], compare: &F) {
    checkpoint();
    let mut sorter = Sorter::new(compare);
    if slice.len() > SERIAL_SORT_LEN && !sorter.mostly_avoids(Ordering::Less, slice) {
        let workers = runtime::with_current(count_workers);
        sorter.piece_len = slice.len().div_ceil(2 * workers - 1).clamp(SERIAL_SORT_LEN, LONGEST_SORT_PIECE);
    }
    sorter.merge_sort(slice);
}

#[track_caller]
pub(super) fn unstable<T: Send, F: Fn(&T, &T) -> Ordering + Sync>(slice: &mut [T], compare: &F) {
    checkpoint();
    let sorter = Sorter::new(compare);
    if slice.len() > SERIAL_SORT_LEN && sorter.mostly_avoids(Ordering::Less, slice) {
        sorter.merge_sort(slice);
    } else if slice.len() > SERIAL_SORT_LEN && sorter.mostly_avoids(Ordering::Greater, slice) {
        slice.reverse();
        sorter.merge_sort(slice);
    } else {
        sorter.quicksort(slice, 2 * slice.len().max(1).ilog2());
    }
}

/// An odd stride keeps clear of patterns whose period is a power of two.
fn stride_for(len: usize, sample_len: usize) -> usize {
    (len / sample_len - 1) | 1
}

impl<'a, T: Send, F: Fn(&T, &T) -> Ordering + Sync> Sorter<'a, T, F> {
    #[track_caller]
    fn new(compare: &'a F) -> Self {
        Sorter { compare, piece_len: SERIAL_SORT_LEN, site: Location::caller(), elements: PhantomData }
    }

    #[inline]
    fn is_less(&self, a: &T, b: &T) -> bool {
        (self.compare)(a, b).is_lt()
    }

    /// Whether in a sample at most one element is in this `order` with one before it, near or far.
    fn mostly_avoids(&self, order: Ordering, slice: &[T]) -> bool {
        let stride = stride_for(slice.len(), SAMPLE_LEN);
        let pairs = (1..SAMPLE_LEN).flat_map(|at| [1, 7, stride].map(|back| (at * stride - back, at * stride)));
        pairs.filter(|&(a, b)| (self.compare)(&slice[b], &slice[a]) == order).nth(1).is_none()
    }

    fn merge_sort(&self, slice: &mut [T]) {
        if slice.len() <= self.piece_len {
            return slice.sort_by(self.compare);
        }
        let middle = slice.len() / 2;
        let (left, right) = slice.split_at_mut(middle);
        both(self.site, &mut || self.merge_sort(left), &mut || self.merge_sort(right));
        self.merge(slice, middle);
    }

    /// Merges the sorted runs before and after `middle`. It exchanges the end of the first with the start of the
    /// second, which leaves two merges that have nothing to do with each other.
    fn merge(&self, slice: &mut [T], middle: usize) {
        let (left, right) = slice.split_at(middle);
        let (Some(last), Some(first)) = (left.last(), right.first()) else { return };
        if !self.is_less(first, last) {
            return;
        }
        // The elements at either end that are in their places already.
        let start = left[..middle - 1].partition_point(|element| !self.is_less(first, element));
        let end = middle + 1 + right[1..].partition_point(|element| self.is_less(element, last));
        let (slice, left_len, right_len) = (&mut slice[start..end], middle - start, end - middle);
        let shorter = left_len.min(right_len);
        if shorter == 1 {
            return slice.rotate_left(left_len);
        }
        if shorter > SHORT_SORTED_RUN && slice.len() <= self.piece_len {
            return slice.sort_by(self.compare);
        }
        let (left, right) = slice.split_at_mut(left_len);
        let (stay, move_left) = if shorter >= (left_len + right_len) / EVEN_MERGE_DIVISOR {
            // Parts of equal length are swapped, which takes one pass.
            let count = count_while(shorter, |at| self.is_less(&right[at], &left[left_len - 1 - at]));
            swap_parts(vec![(&mut left[left_len - count..], &mut right[..count])]);
            (left_len - count, count)
        } else {
            let (stay, move_left) = if left_len == shorter {
                (left_len / 2, right.partition_point(|element| self.is_less(element, &left[left_len / 2])))
            } else {
                (left.partition_point(|element| !self.is_less(&right[right_len / 2], element)), right_len / 2)
            };
            slice[stay..left_len + move_left].rotate_right(move_left);
            (stay, move_left)
        };
        let (low, high) = slice.split_at_mut(stay + move_left);
        both(self.site, &mut || self.merge(low, stay), &mut || self.merge(high, left_len - stay));
    }

    /// After `depth` more levels the pivots must have been poor, and std's sort takes over to bound the work.
    fn quicksort(&self, slice: &mut [T], depth: u32) {
        if slice.len() <= SERIAL_SORT_LEN || depth == 0 {
            return slice.sort_unstable_by(self.compare);
        }
        let seam = if slice.len() >= FEWEST_PIVOTS * SORT_CHUNK_LEN { self.partition_roughly(slice) } else { None };
        let (left_end, right_start) = seam.map_or_else(|| self.partition(slice), |seam| (seam, seam));
        let (left, right) = slice.split_at_mut(right_start);
        let left = &mut left[..left_end];
        both(self.site, &mut || self.quicksort(left, depth - 1), &mut || self.quicksort(right, depth - 1));
        if let Some(seam) = seam {
            Sorter { piece_len: SORT_CHUNK_LEN, ..*self }.merge(slice, seam);
        }
    }

    /// Moves a sample to the front, and sorts it.
    fn sample<'s>(&self, slice: &'s mut [T], len: usize) -> (&'s mut [T], &'s mut [T]) {
        let stride = stride_for(slice.len(), len);
        (1..len).for_each(|index| slice.swap(index, index * stride));
        slice[..len].sort_unstable_by(self.compare);
        slice.split_at_mut(len)
    }

    /// Gives the bounds of the pivot, and of any elements that are known to equal it.
    fn partition(&self, slice: &mut [T]) -> (usize, usize) {
        let (sample, _) = self.sample(slice, SAMPLE_LEN);
        let has_repeats = !self.is_less(&sample[0], &sample[SAMPLE_LEN / 2]);
        slice.swap(0, SAMPLE_LEN / 2);
        let (pivot, rest) = slice.split_first_mut().expect("the slice is long");
        let less = self.move_less_first(rest, pivot);
        // The elements that equal the pivot need no more sorting. They are worth a pass only if there are many.
        let equal = if has_repeats { move_first(&mut rest[less..], |it| !self.is_less(pivot, it)) } else { 0 };
        slice.swap(0, less);
        (less, less + 1 + equal)
    }

    #[inline(never)]
    fn move_less_first(&self, slice: &mut [T], pivot: &T) -> usize {
        move_first(slice, |element| self.is_less(element, pivot))
    }

    /// Partitions chunks in parallel, each by a pivot of its own from the middle of a sample. So once the two sides are
    /// sorted, a few hundredths of the elements are out of order, around the seam that this gives. It does nothing
    /// more than sample if the least element is very common.
    fn partition_roughly(&self, slice: &mut [T]) -> Option<usize> {
        let chunks = (slice.len() / SORT_CHUNK_LEN).min(MOST_PIVOTS);
        let (sample, rest) = self.sample(slice, SAMPLES_PER_PIVOT * chunks);
        let (half, chunk_len) = (sample.len() / 2, rest.len().div_ceil(chunks));
        if !self.is_less(&sample[0], &sample[half - chunks / 2]) {
            return None;
        }
        let pivots = &mut sample[half - chunks / 2..][..chunks];
        let counts = partition_chunks(rest, chunk_len, pivots, &|chunk, pivot| self.move_less_first(chunk, pivot));
        Some(gather_sides([(sample, half)].into_iter().chain(rest.chunks_mut(chunk_len).zip(counts)).collect()))
    }
}

/// A `join` that is compiled once.
fn both(site: Site, a: &mut (dyn FnMut() + Send), b: &mut (dyn FnMut() + Send)) {
    join_at(site, a, b);
}

/// The least number up to `limit` of which `test` is false, if it is true of all below that and of none above.
fn count_while(limit: usize, test: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, limit);
    while low < high {
        let middle = low.midpoint(high);
        if test(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

/// Moves the elements that `goes_first` accepts to the front, and counts them. It does not branch on the answer, which
/// the processor could not predict.
#[inline]
fn move_first<T>(slice: &mut [T], goes_first: impl Fn(&T) -> bool) -> usize {
    let mut count = 0;
    for index in 0..slice.len() {
        let is_accepted = goes_first(&slice[index]);
        slice.swap(count, index);
        count += usize::from(is_accepted);
    }
    count
}

type Partition<'a, T> = &'a (dyn Fn(&mut [T], &T) -> usize + Sync);

fn partition_chunks<T: Send>(slice: &mut [T], len: usize, pivots: &mut [T], partition: Partition<'_, T>) -> Vec<usize> {
    slice.par_chunks_mut(len).zip(pivots).map(|(chunk, pivot)| partition(chunk, pivot)).collect()
}

/// Each of these neighbouring chunks comes with the length of its lower side. Brings the lower sides before the upper
/// ones, and gives their whole length.
fn gather_sides<T: Send>(chunks: Vec<(&mut [T], usize)>) -> usize {
    let seam = chunks.iter().map(|(_, lower)| lower).sum::<usize>();
    let (mut too_early, mut too_late, mut start) = (Vec::new(), Vec::new(), 0);
    for (chunk, lower) in chunks {
        let before_seam = seam.saturating_sub(start).min(chunk.len());
        start += chunk.len();
        let side = if lower < before_seam { &mut too_early } else { &mut too_late };
        side.push(&mut chunk[lower.min(before_seam)..lower.max(before_seam)]);
    }
    let mut pairs = Vec::new();
    while let (Some(early), Some(late)) = (too_early.last_mut(), too_late.last_mut()) {
        let len = early.len().min(late.len());
        pairs.extend(early.split_off_mut(..len).zip(late.split_off_mut(..len)));
        too_early.pop_if(|part| part.is_empty());
        too_late.pop_if(|part| part.is_empty());
    }
    swap_parts(pairs);
    seam
}

/// Swaps the two parts of each pair, which have the same length.
fn swap_parts<T: Send>(mut pairs: Vec<(&mut [T], &mut [T])>) {
    if pairs.iter().map(|(a, _)| a.len()).sum::<usize>() <= SORT_CHUNK_LEN {
        return pairs.iter_mut().for_each(|(a, b)| a.swap_with_slice(b));
    }
    let chunks = pairs.into_iter().flat_map(|(a, b)| a.chunks_mut(SORT_CHUNK_LEN).zip(b.chunks_mut(SORT_CHUNK_LEN)));
    chunks.collect::<Vec<_>>().into_par_iter().for_each(|(a, b)| a.swap_with_slice(b));
}
