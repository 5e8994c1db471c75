//! The workers that may have jobs or forks to steal. Thieves look at no others, so a search costs no more in a large
//! pool of busy workers than in a small one.
//!
//! A worker that has made work available fences, and joins the set unless it is there. It cannot tell when thieves have
//! taken the last of that work, so they remove it: a searcher that finds it empty takes it out, fences, and looks
//! again. Of the two fences one comes first, so either the worker sees that it is out, or the searcher sees the work
//! and puts it back. Others may overlook the worker in between, which is why only a searcher does this: it will look
//! for work once more (see `idle`). Model: `models::sleepers`.

use crossbeam_utils::CachePadded;

use crate::shim::atomic::Ordering::{Relaxed, SeqCst};
use crate::shim::atomic::{AtomicU64, fence};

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
