//! Ending a loop before its last item, and cancelling the items that are under way.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Mutex;

use crate::base::{Defer, Id, IgnorePoison};
use crate::context::{self, Region, cancel, unwind};
use crate::wake::WakeList;

/// Each part of the loop that may run beside earlier items has a region of its own. So an item that runs at the same
/// time as an earlier one is always inside a region that begins after that one.
pub(super) struct EarlyExit(Mutex<State>);

struct State {
    /// The first index that is no longer wanted.
    end: usize,
    /// The regions of the running parts, by their first index.
    parts: BTreeMap<(usize, Id), RunningPart>,
}

struct RunningPart(NonNull<Region>);

// SAFETY: it stands for a `&Region`.
unsafe impl Send for RunningPart {}

impl EarlyExit {
    pub(super) fn new() -> EarlyExit {
        EarlyExit(Mutex::new(State { end: usize::MAX, parts: BTreeMap::new() }))
    }

    /// Skips the parts that begin at `index` or later, and cancels those that have begun.
    pub(super) fn end_at(&self, index: usize) {
        let wakes = WakeList::new();
        let mut state = self.0.lock().ignore_poison();
        state.end = state.end.min(index);
        let unwanted: Vec<_> = state.parts.keys().rev().take_while(|key| key.0 >= index).copied().collect();
        for part in unwanted.iter().rev().filter_map(|key| state.parts.remove(key)) {
            // SAFETY: a part takes the lock before its region ends.
            unsafe { part.0.as_ref() }.cancel_into(&wakes);
        }
    }

    /// Runs the part that begins at `first`. Gives `None` if that is skipped or cut short.
    pub(super) fn run_part<R>(&self, first: usize, run: impl FnOnce() -> R) -> Option<R> {
        let (mut run, mut output) = (Some(run), None);
        self.run_cancellably(first, &mut || output = run.take().map(|run| run()));
        output
    }

    fn run_cancellably(&self, first: usize, run: &mut dyn FnMut()) {
        let run_in = |region: &Region, parent: &Region| {
            let (key, mut state) = ((first, Id::of(region)), self.0.lock().ignore_poison());
            if first >= state.end {
                return None;
            }
            state.parts.insert(key, RunningPart(region.into()));
            drop(state);
            let _leave = Defer(|| _ = self.0.lock().ignore_poison().parts.remove(&key));
            unwind::catch(run).err().filter(|payload| !cancel::stops_at(payload, region, parent))
        };
        let thrown =
            cancel::shield_if_unwinding(|| context::with_current(|parent| context::nest(|it| run_in(it, parent))));
        if let Some(payload) = thrown {
            unwind::resume(payload);
        }
    }
}

/// Of the values that items offer, keeps that of the earliest.
pub(super) struct Earliest<T>(Mutex<Option<(usize, T)>>);

impl<T> Earliest<T> {
    pub(super) fn new() -> Earliest<T> {
        Earliest(Mutex::new(None))
    }

    /// Gives back the value that is not kept, so that its destructor does not run under the lock.
    pub(super) fn offer(&self, index: usize, value: T) -> Option<T> {
        let mut kept = self.0.lock().ignore_poison();
        match &*kept {
            Some((earlier, _)) if *earlier < index => Some(value),
            _ => kept.replace((index, value)).map(|(_, later)| later),
        }
    }

    pub(super) fn into_inner(self) -> Option<T> {
        self.0.into_inner().ignore_poison().map(|(_, value)| value)
    }
}
