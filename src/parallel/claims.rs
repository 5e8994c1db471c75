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
//! Model: `models::forks`.

use crate::base::{BiasedLock, SpinLock};
use crate::context::{EpochCheck, Region};
use crate::runtime::ForkList;
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::Relaxed;

pub(crate) struct Claims {
    /// The end of the owner's last claim, which may have failed.
    claimed: AtomicUsize,
    /// The first item of the fork, once that is settled.
    boundary: SpinLock<Option<usize>>,
}

/// The owner's side of the protocol. It is copied into a loop, so that its fields can stay in registers.
#[derive(Clone, Copy)]
pub(crate) struct Claimant<'a> {
    claims: &'a Claims,
    /// `None` on a thread that has no list of forks.
    attention: Option<&'a BiasedLock>,
    fork: &'a Region,
    uncancelled: EpochCheck,
}

impl<'a> Claimant<'a> {
    /// `fork` is the region of the leaf's fork, and `forks` the list that it was pushed on.
    #[inline]
    pub(crate) fn new(claims: &'a Claims, forks: Option<&'a ForkList>, fork: &'a Region) -> Claimant<'a> {
        Claimant { claims, attention: forks.map(ForkList::lock), fork, uncancelled: fork.epoch_check() }
    }

    /// Says whether the owner has the items in `start..end`, where `start` is the end of its last claim. After a false
    /// it claims no more. If it has them although its attention flag is set, `attend` is called.
    #[inline(always)]
    pub(crate) fn claim(&mut self, start: usize, end: usize, attend: impl FnOnce()) -> bool {
        self.claims.claimed.store(end, Relaxed);
        let is_undisturbed = self.attention.is_some_and(|attention| !attention.is_requested())
            && self.fork.is_untouched() & self.uncancelled.holds();
        if !is_undisturbed {
            if !confirm(self.claims, start, end, self.attention, self.fork) {
                return false;
            }
            self.uncancelled = self.fork.epoch_check();
            attend();
        }
        true
    }
}

/// Decides a claim that has met with something unusual. An owner that would rather stop has the items only if the fork
/// has already left them to it.
#[cold]
#[inline(never)]
fn confirm(claims: &Claims, start: usize, end: usize, attention: Option<&BiasedLock>, fork: &Region) -> bool {
    // Where every fork is queued, that does not show that anyone wants it, so the owner goes on until it has started.
    let is_wanted =
        |attention: &BiasedLock| BiasedLock::can_be_biased() && (attention.is_requested() || fork.is_fork_queued());
    let would_stop = fork.has_locals() || fork.is_cancelled() || attention.is_some_and(is_wanted);
    let mut boundary = claims.boundary.lock();
    if would_stop {
        boundary.get_or_insert(start);
    }
    boundary.is_none_or(|boundary| boundary == end)
}

impl Claims {
    #[inline]
    pub(crate) fn new() -> Claims {
        Claims { claimed: AtomicUsize::new(0), boundary: SpinLock::new(None) }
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
