//! How the items of a leaf are shared between its owner, who goes through them in order, and its fork.
//!
//! The owner *claims* items before it runs them, by storing how far it has got and then testing its worker's attention
//! flag. Whoever runs the fork gets all that is unclaimed. While nobody wants the fork, a claim is thus one store and a
//! few loads. This is the protocol of `base::biased_lock`: a thief that takes the fork sets the flag and then fences
//! all threads, so either it sees the claim or the owner sees the flag.
//!
//! An owner that sees the flag, or that its fork has been queued, cannot tell whether the thief has seen its last
//! claim. So the boundary is then settled under a lock, by whichever of the two comes first.
//!
//! Model: `models::claims`.

use crate::base::SpinLock;
use crate::context::Region;
use crate::runtime::ForkList;
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::Relaxed;

pub(crate) struct Claims {
    /// The end of the owner's last claim, which may have failed.
    claimed: AtomicUsize,
    /// The first item of the fork, once that is settled.
    boundary: SpinLock<Option<usize>>,
}

impl Claims {
    #[inline]
    pub(crate) fn new() -> Claims {
        Claims { claimed: AtomicUsize::new(0), boundary: SpinLock::new(None) }
    }

    /// Claims the items up to `end`. If this gives false, the owner must call [`Claims::confirm`] to learn the result.
    ///
    /// `fork` is the region of the leaf's fork, and `forks` the list that it was pushed on.
    #[inline(always)]
    pub(crate) fn claim(&self, end: usize, forks: Option<&ForkList>, fork: &Region) -> bool {
        self.claimed.store(end, Relaxed);
        forks.is_some_and(|forks| !forks.needs_attention()) && fork.is_untouched() && fork.is_known_uncancelled()
    }

    /// Says whether the owner has the items in `start..end`, which it has just claimed. If it would rather stop, it has
    /// them only if the fork has already left them to it. After a false, it claims no more.
    pub(crate) fn confirm(&self, start: usize, end: usize, would_stop: bool) -> bool {
        let mut boundary = self.boundary.lock();
        if would_stop {
            boundary.get_or_insert(start);
        }
        boundary.is_none_or(|boundary| boundary == end)
    }

    /// The first item of the fork. This is for whoever runs or drops the fork's closure.
    #[inline]
    pub(crate) fn settle(&self) -> usize {
        *self.boundary.lock().get_or_insert_with(|| self.claimed.load(Relaxed))
    }

    #[inline]
    pub(crate) fn last_claim(&self) -> usize {
        self.claimed.load(Relaxed)
    }
}
