//! A meeting point for a fixed number of tasks.

use std::cell::Cell;
use std::time::Duration;

use crate::base::impl_debug;
use crate::wait::{Reason, Wait, WaitQueue};

/// Holds its waiters until there are enough of them, and then starts a new round.
///
/// A waiter that is cancelled or times out is no longer counted, so the others wait for one more.
///
/// ```
/// use marline::sync::{Barrier, Mutex};
///
/// let (halfway, ready) = (Barrier::new(8), Mutex::new(0));
/// marline::scope(|s| {
///     for _ in 0..8 {
///         s.spawn(|| {
///             *ready.lock() += 1;
///             halfway.wait();
///             assert_eq!(*ready.lock(), 8);
///         });
///     }
/// });
/// ```
pub struct Barrier {
    /// The waiters that no round has counted, with those who have given up and not yet left. Each carries whether a
    /// round has counted it.
    arrived: WaitQueue<usize, Cell<bool>>,
    parties: usize,
}

/// What a wait at a [`Barrier`] gives.
#[derive(Clone, Copy, Debug)]
pub struct BarrierWaitResult {
    is_leader: bool,
}

impl BarrierWaitResult {
    /// True for one waiter of each round: the last to arrive.
    pub fn is_leader(&self) -> bool {
        self.is_leader
    }
}

impl Barrier {
    /// A barrier for rounds of `n` waiters. With 0, as with 1, nobody waits.
    pub const fn new(n: usize) -> Barrier {
        Barrier { arrived: WaitQueue::new(0), parties: n }
    }

    /// Waits until the round is full. A cancellation point.
    #[track_caller]
    pub fn wait(&self) -> BarrierWaitResult {
        self.wait_timeout(Duration::MAX).expect("a wait with no deadline does not time out")
    }

    /// As [`wait`](Self::wait), but leaves the round and gives `None` if `timeout` passes first.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn wait_timeout(&self, timeout: Duration) -> Option<BarrierWaitResult> {
        let wait = Wait::begin_sharing(Reason::Barrier, timeout);
        let others = self.parties.saturating_sub(1);
        let mut arrived = self.arrived.lock();
        if *arrived >= others {
            let present: Vec<_> = arrived.waiting(0).collect();
            if present.len() == others {
                // One that gives up between here and its notification has been counted, so it passes all the same.
                for counted in present {
                    counted.set(true);
                }
                *arrived -= others;
                arrived.notify_list(0);
                return Some(BarrierWaitResult { is_leader: true });
            }
        }
        *arrived += 1;
        match arrived.wait_in(0, &wait, Cell::new(false)) {
            Err(mut missed) if !missed.payload.get() => {
                *missed.locked -= 1;
                missed.unwind_if_cancelled();
                None
            }
            _ => Some(BarrierWaitResult { is_leader: false }),
        }
    }
}

impl_debug!([] Barrier, |barrier| { parties: barrier.parties } ..);
