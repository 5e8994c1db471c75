//! Stacks that are carved from mappings, kept for reuse, and given back to the system when they go unused.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use super::{StackSize, raw};
use crate::base::IgnorePoison;
use crate::base::tuning::{FEWEST_STACKS, IDLE_PERIOD, LARGEST_SLAB, SLAB_GROWTH_DIVISOR, TRIM_BATCH};
use crate::sys::{self, Mapping, StackBounds};

/// The sole right to use one stack. Only a pool makes one, and it should go back to that pool. Code that runs on the
/// stack keeps this value, as [`raw::prepare`] requires, so whoever can give it away knows that the stack is unused.
#[must_use]
pub(crate) struct Stack {
    bounds: StackBounds,
    /// Keeps the memory mapped, whatever becomes of the pool.
    _mapping: Arc<Mapping>,
}

impl Stack {
    #[inline(always)]
    pub(crate) fn bounds(&self) -> &StackBounds {
        &self.bounds
    }

    pub(super) fn size(&self) -> StackSize {
        StackSize::of(&self.bounds)
    }
}

/// A stack with no memory behind it.
struct Vacancy {
    stack: Stack,
    guarded: bool,
}

struct Slab {
    mapping: Arc<Mapping>,
    capacity: usize,
    /// How many stacks, from the start, have ever been handed out.
    carved: usize,
    vacant: Vec<Vacancy>,
}

/// The stacks of one size.
#[derive(Default)]
struct Class {
    /// Free stacks that still hold memory, the longest unused first.
    warm: VecDeque<Stack>,
    /// How many of them have not been touched in this period.
    untouched: usize,
    /// How many were not touched in the whole of the last period.
    stale: usize,
    /// By their addresses.
    slabs: BTreeMap<usize, Slab>,
    slabs_with_room: BTreeSet<usize>,
}

struct State {
    classes: BTreeMap<StackSize, Class>,
    period_end: Option<Instant>,
}

pub(crate) struct StackPool {
    state: Mutex<State>,
    warm: AtomicUsize,
    most_warm: Option<usize>,
}

impl StackPool {
    /// A pool that never keeps more than `most_warm` free stacks. With no such limit, somebody has to call
    /// [`StackPool::trim`].
    pub(crate) const fn new(most_warm: Option<usize>) -> StackPool {
        let state = Mutex::new(State { classes: BTreeMap::new(), period_end: None });
        StackPool { state, warm: AtomicUsize::new(0), most_warm }
    }

    /// Calls `f` on a stack of its own, as part of the current region. The process aborts if `f` unwinds.
    pub(crate) fn call_on_stack(&self, size: StackSize, f: &mut dyn FnMut()) -> io::Result<()> {
        let mut stack = self.take(size)?;
        raw::call_on(&mut stack, f);
        self.put([stack]);
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().ignore_poison()
    }

    pub(crate) fn take(&self, size: StackSize) -> io::Result<Stack> {
        let mut taken = None;
        self.take_run(size, 1, |stack| taken = Some(stack))?;
        Ok(taken.expect("a run is never empty"))
    }

    /// Gives `keep` from one to `at_most` stacks, or fails part of the way. New ones are neighbours, which can later go
    /// back to the system in one call: each such call interrupts every core that the process is running on.
    pub(crate) fn take_run(&self, size: StackSize, at_most: usize, mut keep: impl FnMut(Stack)) -> io::Result<()> {
        let mut state = self.state();
        let class = state.classes.entry(size).or_default();
        if !class.warm.is_empty() {
            let left = class.warm.len().saturating_sub(at_most);
            self.warm.fetch_sub(class.warm.len() - left, Relaxed);
            class.warm.drain(left..).for_each(keep);
            (class.untouched, class.stale) = (class.untouched.min(left), class.stale.min(left));
            return Ok(());
        }
        let mut vacancies = vec![class.take_vacancy(size)?];
        vacancies.extend((1..at_most).map_while(|_| class.take_vacancy(size).ok()));
        drop(state);
        let unguarded = vacancies.iter().filter(|vacancy| !vacancy.guarded);
        // SAFETY: the stacks are ours and vacant.
        let done = unsafe { sys::guard_in_bulk(unguarded.map(|vacancy| vacancy.stack.bounds())) };
        vacancies.iter_mut().filter(|vacancy| !vacancy.guarded).take(done).for_each(|vacancy| vacancy.guarded = true);
        while let Some(vacancy) = vacancies.pop() {
            // SAFETY: the stack is ours and vacant.
            let guarded = if vacancy.guarded { Ok(()) } else { unsafe { sys::guard_stack(vacancy.stack.bounds()) } };
            if guarded.is_err() {
                self.vacate(vacancies.into_iter().chain([vacancy]));
                return guarded;
            }
            keep(vacancy.stack);
        }
        Ok(())
    }

    /// Takes back stacks that came from this pool. One from elsewhere would upset the counts, but no memory.
    pub(crate) fn put(&self, stacks: impl IntoIterator<Item = Stack>) {
        let mut state = self.state();
        for stack in stacks {
            state.classes.entry(stack.size()).or_default().warm.push_back(stack);
            self.warm.fetch_add(1, Relaxed);
        }
        drop(state);
        if let Some(most) = self.most_warm {
            self.shrink_to(most);
        }
    }

    /// How many free stacks hold memory.
    pub(crate) fn warm(&self) -> usize {
        self.warm.load(Relaxed)
    }

    /// Gives back a batch of the stacks that have gone unused, and says when to call again.
    pub(crate) fn trim(&self, now: Instant) -> Option<Instant> {
        if self.warm() == 0 {
            return None;
        }
        let mut state = self.state();
        if state.period_end.is_none_or(|end| now >= end) {
            state.period_end = Some(now + IDLE_PERIOD);
            for class in state.classes.values_mut() {
                (class.stale, class.untouched) = (class.untouched, class.warm.len());
            }
        }
        let Some(class) = state.classes.values_mut().find(|class| class.stale > 0) else { return state.period_end };
        let batch = class.oldest(class.stale.min(TRIM_BATCH));
        drop(state);
        self.release(batch);
        Some(now)
    }

    /// Gives back all but `keep` of the free stacks at once.
    pub(crate) fn shrink_to(&self, keep: usize) {
        while let Some(excess @ 1..) = self.warm().checked_sub(keep) {
            let mut state = self.state();
            let fullest = state.classes.values_mut().max_by_key(|class| class.warm.len());
            let Some(class) = fullest.filter(|class| !class.warm.is_empty()) else { return };
            let batch = class.oldest(excess.min(class.warm.len()));
            drop(state);
            self.release(batch);
        }
    }

    fn release(&self, mut stacks: Vec<Stack>) {
        self.warm.fetch_sub(stacks.len(), Relaxed);
        stacks.sort_unstable_by_key(|stack| stack.bounds().guard);
        // Where guards are lost, a call cannot span two mappings either.
        let adjoin = |low: &Stack, high: &Stack| sys::DISCARD_KEEPS_GUARDS && low.bounds().top == high.bounds().guard;
        for neighbours in stacks.chunk_by(adjoin) {
            let pages = neighbours[0].bounds().guard..neighbours[neighbours.len() - 1].bounds().top;
            // SAFETY: the range holds only free stacks and their guards.
            unsafe { sys::discard_pages(pages) };
        }
        self.vacate(stacks.into_iter().map(|stack| Vacancy { stack, guarded: sys::DISCARD_KEEPS_GUARDS }));
    }

    fn vacate(&self, vacancies: impl IntoIterator<Item = Vacancy>) {
        let mut state = self.state();
        let put = |vacancy: Vacancy| state.classes.entry(vacancy.stack.size()).or_default().put_vacancy(vacancy);
        let emptied: Vec<_> = vacancies.into_iter().filter_map(put).collect();
        state.classes.retain(|_, class| !class.slabs.is_empty());
        drop(state);
        drop(emptied);
    }
}

impl Class {
    fn oldest(&mut self, count: usize) -> Vec<Stack> {
        self.stale = self.stale.saturating_sub(count);
        self.untouched = self.untouched.saturating_sub(count);
        self.warm.drain(..count).collect()
    }

    fn take_vacancy(&mut self, size: StackSize) -> io::Result<Vacancy> {
        let start = self.slabs_with_room.first().copied().map_or_else(|| self.add_slab(size), Ok)?;
        let slab = self.slabs.get_mut(&start).expect("a slab with room exists");
        let vacancy = slab.vacant.pop().unwrap_or_else(|| {
            slab.carved += 1;
            let bounds = size.bounds_at(start + (slab.carved - 1) * size.stride());
            Vacancy { stack: Stack { bounds, _mapping: Arc::clone(&slab.mapping) }, guarded: false }
        });
        if slab.vacant.is_empty() && slab.carved == slab.capacity {
            self.slabs_with_room.remove(&start);
        }
        Ok(vacancy)
    }

    /// If this empties a slab, it returns the slab, for the caller to drop outside the lock.
    fn put_vacancy(&mut self, vacancy: Vacancy) -> Option<Slab> {
        let address = vacancy.stack.bounds().guard;
        let (&start, slab) = self.slabs.range_mut(..=address).next_back().expect("the stack is from this pool");
        slab.vacant.push(vacancy);
        if slab.vacant.len() < slab.carved {
            self.slabs_with_room.insert(start);
            return None;
        }
        self.slabs_with_room.remove(&start);
        self.slabs.remove(&start)
    }

    fn add_slab(&mut self, size: StackSize) -> io::Result<usize> {
        let total: usize = self.slabs.values().map(|slab| slab.capacity).sum();
        // Rounding down makes the total pass through each power of two, which is a common number of tasks.
        let share = total.checked_ilog2().map_or(0, |log| 1 << log) / SLAB_GROWTH_DIVISOR;
        let mut capacity = share.max(FEWEST_STACKS).min(LARGEST_SLAB / size.stride()).max(1);
        // Under a cap on address space a smaller mapping may still fit.
        let mapping = loop {
            match Mapping::new(capacity * size.stride()) {
                Err(_) if capacity > 1 => capacity /= 2,
                result => break Arc::new(result?),
            }
        };
        let start = mapping.start();
        self.slabs.insert(start, Slab { mapping, capacity, carved: 0, vacant: Vec::new() });
        self.slabs_with_room.insert(start);
        Ok(start)
    }
}
