//! Suspending a fiber that is in the middle of a panic. `context::panic_hook` says why its wait may hold the thread.

use std::time::{Duration, Instant};

use super::Worker;
use super::dispatch::Next;
use super::fibers::Fiber;
use crate::context::panic_hook::{self, Hold};
use crate::context::{Priority, held_back, unwind};
use crate::wait::{self, Reason, Wait};
use crate::wake::Waiter;

/// How often a fiber that has something to throw looks whether another has left the panic hook.
const HOOK_POLL: Duration = Duration::from_millis(1);

impl Worker {
    /// As [`Worker::run_others`], on a thread that may be panicking.
    #[cold]
    #[inline(never)]
    pub(super) fn run_others_beside_panic(&self, me: &Fiber, waiter: &Waiter, wait: &Wait<'_>, first: Option<Next>) {
        let first = match (self.hold_end(wait), first) {
            (None, first) => first,
            (Some(end), first) => {
                if let Some(Next::Start(job)) = first {
                    self.stacks.unreserve();
                    self.queues.pin(job, Priority::Normal);
                }
                if self.hold_thread(waiter, wait, end) {
                    return me.entry.set_running();
                }
                None
            }
        };
        let pause = || wait::sleep(&Wait::uncancellable(Reason::Sleep).timeout(HOOK_POLL));
        panic_hook::suspend(pause, || unwind::with_unwinding_hidden(|| self.run_others(me, first)));
    }

    /// Notices what other code does without telling: it may have caught a panic, or have replaced the hook during one.
    pub(super) fn catch_up_with_panics(&self) {
        held_back::release();
        panic_hook::install();
    }

    /// Until when the wait must keep the thread, if it must.
    fn hold_end(&self, wait: &Wait<'_>) -> Option<Instant> {
        let now = Instant::now();
        match (panic_hook::hold(now)?, wait.deadline.instant()) {
            (Hold::InHook(end), _) => Some(end),
            // A hold that ends by the real clock would make a simulation unrepeatable.
            (Hold::InDoubt(_), _) if self.runtime.is_simulated() => None,
            // This may be an ordinary destructor, whose wait must not time out just because of the hold.
            (Hold::InDoubt(end), Some(deadline)) if wait.reason != Reason::Sleep => {
                Some(end.min(now + deadline.saturating_duration_since(now) / 2))
            }
            (Hold::InDoubt(end), _) => Some(end),
        }
    }

    /// Waits for the waiter's wake without running anything else. False if `end` comes first.
    fn hold_thread(&self, waiter: &Waiter, wait: &Wait<'_>, end: Instant) -> bool {
        loop {
            self.timers.poll();
            if self.ready().remove(waiter) {
                return true;
            }
            if Instant::now() >= end {
                return false;
            }
            match (self.scheduler.simulation(), wait.deadline.instant()) {
                (Some(simulation), deadline @ Some(_)) => _ = simulation.advance(deadline),
                (_, deadline) => self.shared.mailbox.sleep(deadline.into_iter().chain([end]).min(), || false),
            }
        }
    }
}
