//! The workers that are not asleep. Only they can have jobs or forks, so thieves look at no others.
//!
//! A worker joins the set before it queues anything, and so before the fence that follows. It leaves only once it has
//! found its own deques empty.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const BITS: usize = u64::BITS as usize;

pub(super) struct AwakeWorkers(Box<[AtomicU64]>);

impl AwakeWorkers {
    pub(super) fn all(count: usize) -> AwakeWorkers {
        let word = |first: usize| AtomicU64::new(u64::MAX >> BITS.saturating_sub(count - first));
        AwakeWorkers((0..count).step_by(BITS).map(word).collect())
    }

    pub(super) fn insert(&self, index: usize) {
        self.0[index / BITS].fetch_or(1 << (index % BITS), Relaxed);
    }

    pub(super) fn remove(&self, index: usize) {
        self.0[index / BITS].fetch_and(!(1 << (index % BITS)), Relaxed);
    }

    /// Tries each index from `first` upward, and then those below it.
    #[inline]
    pub(super) fn find_from<T>(&self, first: usize, mut find: impl FnMut(usize) -> Option<T>) -> Option<T> {
        let (words, from_first) = (self.0.len(), u64::MAX << (first % BITS));
        for step in 0..=words {
            let word = first / BITS + step;
            let word = if word < words { word } else { word - words };
            let mask = if step == 0 {
                from_first
            } else if step == words {
                !from_first
            } else {
                u64::MAX
            };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_member_is_tried_once_from_any_start() {
        for count in [1, 5, 64, 65, 200] {
            let set = AwakeWorkers::all(count);
            (0..count).step_by(3).for_each(|index| set.remove(index));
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
