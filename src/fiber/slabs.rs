//! The mappings that stacks of one size are carved from.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::stack::{Stack, StackSize};
use crate::sys::Mapping;

/// A new mapping adds at most one part in this many to the stacks that there are. Under `mlockall` or strict
/// overcommit the process is charged for all of it at once, however little is used.
const GROWTH_DIVISOR: usize = 8;
const FEWEST_STACKS: usize = 4;
/// Mappings grow up to this, so that a million stacks take about a thousand of them.
const LARGEST_SLAB: usize = if usize::BITS >= 64 { 1 << 30 } else { 1 << 24 };

/// A stack with no memory behind it.
pub(super) struct Vacancy {
    pub(super) stack: Stack,
    pub(super) guarded: bool,
}

struct Slab {
    mapping: Mapping,
    capacity: usize,
    /// How many stacks, from the start, have ever been handed out.
    carved: usize,
    vacant: Vec<Vacancy>,
}

#[derive(Default)]
pub(super) struct Slabs {
    by_address: BTreeMap<usize, Slab>,
    with_room: BTreeSet<usize>,
    capacity: usize,
}

impl Slabs {
    pub(super) fn take(&mut self, size: StackSize) -> io::Result<Vacancy> {
        let start = match self.with_room.first() {
            Some(&start) => start,
            None => self.grow(size)?,
        };
        let slab = self.by_address.get_mut(&start).expect("a slab with room exists");
        let vacancy = slab.vacant.pop().unwrap_or_else(|| {
            slab.carved += 1;
            Vacancy { stack: Stack::at(start + (slab.carved - 1) * size.stride(), size), guarded: false }
        });
        if slab.vacant.is_empty() && slab.carved == slab.capacity {
            self.with_room.remove(&start);
        }
        Ok(vacancy)
    }

    /// Takes a stack back. If that empties its slab, returns the mapping, for the caller to drop outside any lock.
    pub(super) fn put(&mut self, vacancy: Vacancy) -> Option<Mapping> {
        let address = vacancy.stack.bounds().guard;
        let (&start, slab) = self.by_address.range_mut(..=address).next_back().expect("the stack is from this pool");
        slab.vacant.push(vacancy);
        if slab.vacant.len() < slab.carved {
            self.with_room.insert(start);
            return None;
        }
        self.capacity -= slab.capacity;
        self.with_room.remove(&start);
        self.by_address.remove(&start).map(|slab| slab.mapping)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_address.is_empty()
    }

    fn grow(&mut self, size: StackSize) -> io::Result<usize> {
        // Rounding down makes the total pass through each power of two, which is a common number of tasks.
        let share = self.capacity.checked_ilog2().map_or(0, |log| 1 << log) / GROWTH_DIVISOR;
        let mut capacity = share.max(FEWEST_STACKS).min(LARGEST_SLAB / size.stride()).max(1);
        // Under a cap on address space a smaller mapping may still fit.
        let mapping = loop {
            match Mapping::new(capacity * size.stride()) {
                Err(_) if capacity > 1 => capacity /= 2,
                result => break result?,
            }
        };
        let start = mapping.start();
        self.by_address.insert(start, Slab { mapping, capacity, carved: 0, vacant: Vec::new() });
        self.with_room.insert(start);
        self.capacity += capacity;
        Ok(start)
    }
}
