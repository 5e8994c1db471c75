//! Work that runs in parallel, and takes turns in a fixed order.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::base::IgnorePoison;
use crate::context::cancel;
use crate::runtime::Worker;
use crate::task::Deferred;
use crate::wait::{Reason, Wait, WaitQueue};

/// Hands out [`Ticket`]s, whose turns come in the order in which they were taken.
///
/// ```
/// use marline::sync::{Mutex, TicketQueue};
///
/// let (queue, squares) = (TicketQueue::new(), Mutex::new(Vec::new()));
/// marline::scope(|s| {
///     for n in 0..5 {
///         let (ticket, squares) = (queue.take(), &squares);
///         s.spawn(move || {
///             let square = n * n; // In any order.
///             ticket.wait();
///             squares.lock().push(square); // In ticket order.
///         });
///     }
/// });
/// assert_eq!(squares.into_inner(), [0, 1, 4, 9, 16]);
/// ```
#[derive(Default)]
pub struct TicketQueue(OnceLock<Arc<Queue>>);

/// A place in a [`TicketQueue`], which it may outlive. It is done when it is dropped, ahead of its turn too.
#[must_use = "a ticket that is dropped is done"]
pub struct Ticket {
    queue: Arc<Queue>,
    number: u64,
    is_called: Arc<WaitQueue<bool>>,
}

#[derive(Default)]
struct Queue {
    outstanding: Mutex<Outstanding>,
    /// The number of the last ticket to have been called, for those that poll. It wraps round.
    called: CachePadded<AtomicUsize>,
}

#[derive(Default)]
struct Outstanding {
    taken: u64,
    /// The first one has been called.
    tickets: BTreeMap<u64, Turn>,
}

struct Turn {
    is_called: Arc<WaitQueue<bool>>,
    on_call: Option<Call>,
}

struct Call {
    task: Deferred,
    closure: Box<dyn FnOnce() + Send>,
    ticket: Ticket,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, Outstanding> {
        self.outstanding.lock().ignore_poison()
    }

    /// Removes a ticket, and calls the next if that makes it first.
    fn finish(&self, number: u64) -> Option<Call> {
        let mut outstanding = self.lock();
        outstanding.tickets.remove(&number)?;
        let mut next = outstanding.tickets.first_entry().filter(|first| *first.key() > number)?;
        let called = *next.key();
        let (is_called, call) = (Arc::clone(&next.get().is_called), next.get_mut().on_call.take());
        drop(outstanding);
        let mut is_called = is_called.lock();
        *is_called = true;
        self.called.store(called as usize, Relaxed);
        is_called.notify_all();
        call
    }
}

impl Call {
    /// Starts the task. A loop, since a long run of calls may all find their scheduler gone.
    fn start(self) {
        let mut next = Some(self);
        while let Some(Call { task, closure, ticket }) = next.take() {
            // The closure is dropped before the ticket, whether or not it has run.
            let run = |(closure, _ticket): (Box<dyn FnOnce() + Send>, Ticket)| closure();
            if let Err((closure, ticket)) = task.start((closure, ticket), run) {
                cancel::discard(closure);
                next = ticket.queue.finish(ticket.number);
            }
        }
    }
}

impl TicketQueue {
    /// A queue with no tickets.
    pub const fn new() -> TicketQueue {
        TicketQueue(OnceLock::new())
    }

    /// The next ticket. Never waits.
    pub fn take(&self) -> Ticket {
        let queue = Arc::clone(self.0.get_or_init(Arc::default));
        let mut outstanding = queue.lock();
        let (number, is_called) = (outstanding.taken, Arc::new(WaitQueue::new(outstanding.tickets.is_empty())));
        outstanding.taken += 1;
        outstanding.tickets.insert(number, Turn { is_called: Arc::clone(&is_called), on_call: None });
        drop(outstanding);
        Ticket { queue, number, is_called }
    }
}

impl Ticket {
    /// Waits until all earlier tickets are done. A cancellation point.
    #[track_caller]
    pub fn wait(&self) {
        _ = self.wait_timeout(Duration::MAX);
    }

    /// As [`wait`](Self::wait), but gives `false` if `timeout` passes first.
    #[must_use = "the wait may have timed out"]
    #[track_caller]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        let wait = Wait::begin_sharing(Reason::Ticket, timeout);
        // A worker that parked this task would start another, and hold up every later ticket until that ended.
        let ahead = || (self.number as usize).wrapping_sub(self.queue.called.load(Relaxed));
        if !timeout.is_zero() && !self.try_wait() {
            Worker::poll_for_others(ahead);
        }
        let is_called = self.is_called.lock();
        *is_called || is_called.wait(&wait)
    }

    /// Whether all earlier tickets are done. Never waits.
    pub fn try_wait(&self) -> bool {
        *self.is_called.lock()
    }

    /// Gives up the ticket, as dropping it does. Never waits.
    pub fn done(self) {}

    /// Runs `f` as a task of the current scheduler at the ticket's turn. The ticket is done when `f` ends. Never waits.
    ///
    /// Until its turn `f` holds no stack and is no task, so `wait_for_all` and the scheduler's drop do not wait for
    /// it. If the scheduler has shut down by then, `f` is dropped.
    #[track_caller]
    pub fn on_call(self, f: impl FnOnce() + Send + 'static) {
        let (queue, number) = (Arc::clone(&self.queue), self.number);
        let call = Call { task: Deferred::new(), closure: Box::new(f), ticket: self };
        let mut outstanding = queue.lock();
        let is_first = outstanding.tickets.first_key_value().is_some_and(|(first, _)| *first == number);
        match outstanding.tickets.get_mut(&number) {
            Some(turn) if !is_first => turn.on_call = Some(call),
            _ => {
                drop(outstanding);
                call.start();
            }
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(call) = self.queue.finish(self.number) {
            call.start();
        }
    }
}

impl fmt::Debug for TicketQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outstanding = self.0.get().map_or(0, |queue| queue.lock().tickets.len());
        f.debug_struct("TicketQueue").field("outstanding", &outstanding).finish()
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("number", &self.number).field("called", &self.try_wait()).finish()
    }
}
