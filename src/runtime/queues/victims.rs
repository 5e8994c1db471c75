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

    fn word_and_bit(&self, index: usize) -> (&AtomicU64, u64) {
        (&self.0[index / BITS], 1 << (index % BITS))
    }

    /// Adds a worker, and fences if it was not there.
    #[inline(always)]
    pub(crate) fn insert(&self, index: usize) {
        let (word, bit) = self.word_and_bit(index);
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
            fence(SeqCst);
        }
    }

    /// Removes the workers that have nothing to steal. The caller must count as a searcher.
    pub(crate) fn retain(&self, mut has_work: impl FnMut(usize) -> bool) {
        self.find_from(0, |index| {
            if !has_work(index) {
                let (word, bit) = self.word_and_bit(index);
                word.fetch_and(!bit, Relaxed);
                fence(SeqCst);
                if has_work(index) {
                    self.insert(index);
                }
            }
            None::<()>
        });
    }

    /// Tries each index from `first` upward, and then those below it.
    #[inline]
    pub(crate) fn find_from<T>(&self, first: usize, mut find: impl FnMut(usize) -> Option<T>) -> Option<T> {
        let (words, from_first) = (self.0.len(), u64::MAX << (first % BITS));
        for step in 0..=words {
            let word = first / BITS + step;
            let word = if word < words { word } else { word - words };
            let mask =
                if step == 0 { from_first } else { u64::MAX } & if step == words { !from_first } else { u64::MAX };
            let mut bits = self.0.get(word)?.load(Relaxed) & mask;
            while bits != 0 {
                if let Some(found) = find(word * BITS + bits.trailing_zeros() as usize) {
                    return Some(found);
                }
                bits &= bits - 1;
            }
        }
        None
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
                let mut tried = Vec::new();
                set.find_from(first, |index| {
                    tried.push(index);
                    None::<()>
                });
                assert_eq!(tried, Vec::from_iter((first..count).chain(0..first).filter(|it| it % 3 != 0 || *it == 0)));
            }
        }
    }
}
