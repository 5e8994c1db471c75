//! The parallel loops that may be holding items back, for the report of a stall.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::base::{Id, IgnorePoison};
use crate::runtime::{Runtime, Worker};
use crate::sys::CpuClock;
use crate::wait::Site;

#[derive(Default)]
pub(crate) struct WatchedLoops(Mutex<BTreeMap<Id, Watched>>);

struct Watched(NonNull<LoopWatch<'static>>);

// SAFETY: it stands for a reference to something `Sync`.
unsafe impl Send for Watched {}

/// A loop that has items which cannot start until others end.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct HeldLoop {
    pub(crate) site: Site,
    pub(crate) limit: usize,
    /// How long the caller has computed, if it is no worker and so shows in no other way.
    pub(crate) callers_time: Option<Duration>,
}

impl WatchedLoops {
    pub(crate) fn held(&self) -> Vec<HeldLoop> {
        let held = |Watched(watch): &Watched| {
            // SAFETY: `stop` takes the lock before the watch ends.
            let watch = unsafe { watch.as_ref() };
            let callers_time = watch.callers_clock.and_then(|clock| clock.read());
            let is_held = !watch.is_drained() || watch.has_long_runs.load(Relaxed);
            is_held.then_some(HeldLoop { site: watch.site, limit: watch.limit, callers_time })
        };
        self.0.lock().ignore_poison().values().filter_map(held).collect()
    }
}

/// How far one loop has got.
pub(crate) struct LoopWatch<'a> {
    runtime: &'a Runtime,
    site: Site,
    limit: usize,
    callers_clock: Option<CpuClock>,
    is_started: AtomicBool,
    is_drained: AtomicBool,
    /// An item that waits may be holding up others of its own run.
    has_long_runs: AtomicBool,
}

impl<'a> LoopWatch<'a> {
    #[inline]
    pub(crate) fn new(runtime: &'a Runtime, site: Site, limit: usize, has_long_runs: bool) -> LoopWatch<'a> {
        let callers_clock =
            Worker::with_current(|worker| if worker.is_none() { CpuClock::of_this_thread() } else { None });
        let [is_started, is_drained, has_long_runs] = [false, false, has_long_runs].map(AtomicBool::new);
        LoopWatch { runtime, site, limit, callers_clock, is_started, is_drained, has_long_runs }
    }

    /// Lists the loop, unless it is listed.
    ///
    /// # Safety
    /// This stays where it is until a call of `stop`, which comes after every call of this.
    pub(crate) unsafe fn start(&self) {
        if !self.is_started.load(Relaxed) && !self.is_started.swap(true, Relaxed) {
            self.runtime.loops.0.lock().ignore_poison().insert(Id::of(self), Watched(NonNull::from(self).cast()));
            self.runtime.watch_for_stalls();
        }
    }

    /// Whether every block has been claimed.
    #[inline]
    pub(crate) fn is_drained(&self) -> bool {
        self.is_drained.load(Relaxed)
    }

    #[inline]
    pub(crate) fn note_drained(&self) {
        if !self.is_drained() {
            self.is_drained.store(true, Relaxed);
        }
    }

    pub(crate) fn note_long_runs(&self) {
        if !self.has_long_runs.load(Relaxed) {
            self.has_long_runs.store(true, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn stop(&self) {
        if self.is_started.load(Relaxed) {
            self.runtime.loops.0.lock().ignore_poison().remove(&Id::of(self));
        }
    }
}
