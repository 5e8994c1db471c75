//! Work that runs in parallel, and takes turns in a fixed order.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::base::{IgnorePoison, impl_debug};
use crate::context::cancel;
use crate::runtime::Worker;
use crate::task::PreparedTask;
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
}

#[derive(Default)]
struct Queue {
    taken: AtomicU64,
    later: Mutex<Later>,
    /// The number of the first ticket that is not done. It changes under the lock.
    called: CachePadded<AtomicU64>,
}

/// What is known of the tickets after the called one.
#[derive(Default)]
struct Later {
    /// The start and end of each run of tickets that were done ahead of their turn. No two runs touch.
    done: BTreeMap<u64, u64>,
    awaited: BTreeMap<u64, Turn>,
}

struct Turn {
    is_called: Arc<WaitQueue<bool>>,
    on_call: Option<Call>,
}

struct Call {
    task: PreparedTask,
    closure: Box<dyn FnOnce() + Send>,
    ticket: Ticket,
}

impl Queue {
    /// How many tickets have been taken and are not done.
    fn outstanding(&self) -> u64 {
        let later = self.later.lock().ignore_poison();
        let done: u64 = later.done.iter().map(|(start, end)| end - start).sum();
        self.taken.load(Relaxed) - self.called.load(Relaxed) - done
    }

    /// Shows `f` the turn of a ticket, unless that has come.
    fn before_turn<R>(&self, number: u64, f: impl FnOnce(&mut Turn) -> R) -> Option<R> {
        let new = || Turn { is_called: Arc::new(WaitQueue::new(false)), on_call: None };
        let mut later = self.later.lock().ignore_poison();
        (self.called.load(Relaxed) != number).then(|| f(later.awaited.entry(number).or_insert_with(new)))
    }

    /// Counts a ticket as done, and calls the next if it was the called one. That one may be finished twice.
    fn finish(&self, number: u64) -> Option<Call> {
        let mut later = self.later.lock().ignore_poison();
        let ahead = number.checked_sub(self.called.load(Relaxed))?;
        let next = later.done.remove(&(number + 1)).unwrap_or(number + 1);
        if ahead > 0 {
            let run_before = later.done.range(..number).next_back().filter(|&(_, &end)| end == number);
            let start = run_before.map_or(number, |(&start, _)| start);
            later.done.insert(start, next);
            later.awaited.remove(&number);
            return None;
        }
        self.called.store(next, Release);
        let turn = later.awaited.remove(&next)?;
        drop(later);
        turn.is_called.set();
        turn.on_call
    }
}

/// Starts the task of a call, if there is one. A loop, since a long run of calls may all find their scheduler gone.
fn start(mut call: Option<Call>) {
    while let Some(Call { task, closure, ticket }) = call.take() {
        // The closure is dropped before the ticket, whether or not it has run.
        let run = |(closure, _ticket): (Box<dyn FnOnce() + Send>, Ticket)| closure();
        if let Err((closure, ticket)) = task.start((closure, ticket), run) {
            cancel::discard(closure);
            call = ticket.queue.finish(ticket.number);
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
        Ticket { number: queue.taken.fetch_add(1, Relaxed), queue }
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
        if !timeout.is_zero() && !self.try_wait() {
            // A worker that parked this task would start another, and hold up every later ticket until that ended.
            Worker::poll_for_others(|| (self.number - self.queue.called.load(Relaxed)) as usize);
        }
        let flag = || self.queue.before_turn(self.number, |turn| Arc::clone(&turn.is_called));
        self.try_wait() || flag().is_none_or(|is_called| is_called.wait_until_set(&wait))
    }

    /// Whether all earlier tickets are done. Never waits.
    pub fn try_wait(&self) -> bool {
        self.queue.called.load(Acquire) == self.number
    }

    /// Gives up the ticket, as dropping it does. Never waits.
    pub fn done(self) {}

    /// Runs `f` as a task of the current scheduler at the ticket's turn. The ticket is done when `f` ends. Never waits.
    ///
    /// Until its turn `f` holds no stack and is no task, so `wait_for_all` and the scheduler's drop do not wait for
    /// it. If the scheduler has shut down by then, `f` is dropped.
    ///
    /// # Panics
    /// If the default scheduler is needed and cannot start.
    #[track_caller]
    pub fn on_call(self, f: impl FnOnce() + Send + 'static) {
        let (queue, number) = (Arc::clone(&self.queue), self.number);
        let mut call = Some(Call { task: PreparedTask::new(), closure: Box::new(f), ticket: self });
        queue.before_turn(number, |turn| turn.on_call = call.take());
        start(call);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        start(self.queue.finish(self.number));
    }
}

impl_debug!([] TicketQueue, |queue| { outstanding: queue.0.get().map_or(0, |queue| queue.outstanding()) });

impl_debug!([] Ticket, |ticket| { number: ticket.number, called: ticket.try_wait() });
