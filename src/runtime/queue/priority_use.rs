//! Whether any queued job has a priority other than `Normal`. While none has, workers look only at the `Normal` queues.
//!
//! A producer queues its job, fences, and then sets the flag. A worker that wants to clear it marks it as being
//! checked, fences, and looks at the queues. So either the worker sees the job, or the producer sees the mark and
//! replaces it, which makes the clearing fail.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, fence};

const UNUSED: u8 = 0;
const USED: u8 = 1;
const BEING_CHECKED: u8 = 2;

#[derive(Default)]
pub(super) struct PriorityUse {
    state: AtomicU8,
    /// With two checks at once, the earlier could take the mark of the later for its own.
    checking: Mutex<()>,
}

impl PriorityUse {
    #[inline(always)]
    pub(super) fn is_set(&self) -> bool {
        self.state.load(Relaxed) != UNUSED
    }

    /// For a thread that has just queued such a job.
    pub(super) fn set(&self) {
        fence(SeqCst);
        if self.state.load(Relaxed) != USED {
            self.state.store(USED, Relaxed);
        }
    }

    pub(super) fn clear_unless(&self, is_any_queued: impl Fn() -> bool) {
        if !self.is_set() || is_any_queued() {
            return;
        }
        let Ok(_alone) = self.checking.try_lock() else { return };
        self.state.store(BEING_CHECKED, Relaxed);
        fence(SeqCst);
        if !is_any_queued() {
            let _ = self.state.compare_exchange(BEING_CHECKED, UNUSED, Relaxed, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_job_that_is_queued_during_the_check_keeps_the_flag_set() {
        let (flag, looks) = (PriorityUse::default(), Cell::new(0));
        flag.set();
        flag.clear_unless(|| {
            if looks.replace(looks.get() + 1) == 1 {
                flag.set();
            }
            false
        });
        assert!(flag.is_set());
        flag.clear_unless(|| false);
        assert!(!flag.is_set());
    }
}
