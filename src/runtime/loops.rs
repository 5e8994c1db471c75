//! The parallel loops that may be holding items back, for the report of a stall.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use crate::base::{Id, IgnorePoison};
use crate::wait::Site;

/// A loop that may have items which cannot start until others end.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct HeldLoop {
    pub(crate) site: Site,
    pub(crate) limit: usize,
    /// How long the caller has computed, if it is no worker and so shows in no other way.
    pub(crate) callers_time: Option<Duration>,
}

pub(crate) trait WatchedLoop: Sync {
    /// It is called under a lock, and must not wait.
    fn held(&self) -> Option<HeldLoop>;
}

#[derive(Default)]
pub(crate) struct WatchedLoops(Mutex<BTreeMap<Id, &'static dyn WatchedLoop>>);

impl WatchedLoops {
    /// # Safety
    /// The loop stays where it is until it has been removed.
    pub(crate) unsafe fn add(&self, watched: &impl WatchedLoop) {
        // SAFETY: this changes only a lifetime, which the caller vouches for.
        let entry = unsafe { std::mem::transmute::<&dyn WatchedLoop, &'static dyn WatchedLoop>(watched) };
        self.0.lock().ignore_poison().insert(Id::of(watched), entry);
    }

    pub(crate) fn remove(&self, watched: &impl WatchedLoop) {
        self.0.lock().ignore_poison().remove(&Id::of(watched));
    }

    pub(crate) fn held(&self) -> Vec<HeldLoop> {
        self.0.lock().ignore_poison().values().filter_map(|entry| entry.held()).collect()
    }
}
