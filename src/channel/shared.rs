//! What the two ends of a channel share: a buffer, and a list of waiters for each end, under one lock.
//!
//! - In a rendezvous, whoever comes second moves the message into or out of the other's [`Packet`].
//! - With a buffer, each push wakes a receiver and each pop a sender, and the wake only means "try again": a message
//!   handed to a pinned fiber would be stranded behind whatever its worker is computing. A woken waiter either does
//!   try again or passes the wake on, so nobody is left waiting beside a message, or room, that no wake is bound for.
//! - For a waiter that is starving (see [`Fairness`]), the notifier does the operation itself.
//!
//! Messages are only ever moved under the lock, never dropped.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::{RecvTimeoutError, SendTimeoutError, TryRecvError, TrySendError};
use crate::base::Defer;
use crate::context::cancel;
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::{AcqRel, Relaxed};
use crate::wait::{self, Contended, Deadline, Fairness, QueueArm, QueueGuard, Reason, Wait, WaitQueue};

/// A buffer that a burst has grown beyond this many bytes is freed when a receiver next has to wait.
const KEPT_BYTES: usize = 1 << 20;

/// One end of a channel, and the number of its queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Senders,
    Receivers,
}

/// What a waiter leaves in its queue.
pub(super) struct Packet<T> {
    /// A sender's is emptied, and a receiver's filled, if the notifier has done the operation.
    pub(super) message: Option<T>,
    pub(super) starving: bool,
}

pub(super) struct State<T> {
    queue: VecDeque<T>,
    limit: usize,
    /// One side is gone. The queues are empty from then on.
    disconnected: bool,
}

impl<T> State<T> {
    /// Whether the buffer has room for a sender, or a message for a receiver.
    #[inline(always)]
    fn can_serve(&self, side: Side) -> bool {
        match side {
            Side::Senders => self.queue.len() < self.limit,
            Side::Receivers => !self.queue.is_empty(),
        }
    }

    fn is_ready(&self, side: Side, partner_waits: impl FnOnce() -> bool) -> bool {
        self.disconnected || self.can_serve(side) || (self.limit == 0 && partner_waits())
    }
}

type Locked<'a, T> = QueueGuard<'a, State<T>, Packet<T>, 2>;
pub(super) type SelectArm<'a, T> = QueueArm<'a, State<T>, Packet<T>, 2>;

pub(super) struct Channel<T> {
    state: CachePadded<WaitQueue<State<T>, Packet<T>, 2>>,
    /// How many handles each side has.
    handles: [AtomicUsize; 2],
    pub(super) fairness: Fairness,
    pub(super) capacity: Option<usize>,
}

impl<T> Channel<T> {
    pub(super) fn new(capacity: Option<usize>) -> Channel<T> {
        let state = State { queue: VecDeque::new(), limit: capacity.unwrap_or(usize::MAX), disconnected: false };
        let handles = [AtomicUsize::new(1), AtomicUsize::new(1)];
        Channel { state: CachePadded::new(WaitQueue::new(state)), handles, fairness: Fairness::new(), capacity }
    }

    pub(super) fn len(&self) -> usize {
        self.state.lock().queue.len()
    }

    pub(super) fn add_handle(&self, side: Side) {
        self.handles[side as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn drop_handle(&self, side: Side) {
        if self.handles[side as usize].fetch_sub(1, AcqRel) == 1 {
            let mut state = self.state.lock();
            state.disconnected = true;
            state.notify_list(Side::Senders as usize);
            state.notify_list(Side::Receivers as usize);
            let undeliverable = (side == Side::Receivers).then(|| mem::take(&mut state.queue));
            drop(state);
            undeliverable.map_or((), cancel::drop_each)
        }
    }

    #[inline(always)]
    pub(super) fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        put(&mut self.state.lock_patiently(), self, message)
    }

    #[inline(always)]
    pub(super) fn try_recv(&self) -> Result<T, TryRecvError> {
        take(&mut self.state.lock_patiently(), self)
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn send(&self, message: T, timeout: Duration) -> Result<(), SendTimeoutError<T>> {
        cancel::checkpoint();
        match self.try_send(message) {
            Ok(()) => Ok(()),
            Err(refused) => self.wait_to_send(refused.into_inner(), Deadline::after(timeout)),
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn recv(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        wait::share_thread(timeout);
        cancel::checkpoint();
        match self.try_recv() {
            Ok(message) => Ok(message),
            Err(_) => self.wait_to_recv(Deadline::after(timeout)),
        }
    }

    #[inline(never)]
    #[track_caller]
    fn wait_to_send(&self, mut message: T, deadline: Deadline) -> Result<(), SendTimeoutError<T>> {
        let wait = Wait::begin(Reason::Send).until(deadline);
        let (mut contender, mut was_woken) = (None, false);
        loop {
            let mut state = self.state.lock();
            let packet = match put(&mut state, self, message) {
                Ok(()) => return Ok(()),
                Err(TrySendError::Full(message)) => {
                    Packet { message: Some(message), starving: was_woken && self.fairness.note_loss(&mut contender) }
                }
                Err(TrySendError::Disconnected(message)) => {
                    drop(state);
                    cancel::checkpoint();
                    return Err(SendTimeoutError::Disconnected(message));
                }
            };
            message = match state.wait_in(Side::Senders as usize, &wait, packet) {
                Ok(Packet { message: None, .. }) => return Ok(()),
                Ok(Packet { message: Some(message), .. }) => message,
                Err(missed) => {
                    let message =
                        missed.unwind_if_cancelled().message.expect("only a notifier takes a waiter's message");
                    return Err(SendTimeoutError::Timeout(message));
                }
            };
            self.checkpoint_after_wake(Side::Senders);
            was_woken = true;
        }
    }

    #[inline(never)]
    #[track_caller]
    fn wait_to_recv(&self, deadline: Deadline) -> Result<T, RecvTimeoutError> {
        let wait = Wait::begin(Reason::Receive).until(deadline);
        let (mut contender, mut was_woken) = (None, false);
        loop {
            let mut state = self.state.lock();
            match take(&mut state, self) {
                Ok(message) => return Ok(message),
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => {
                    drop(state);
                    cancel::checkpoint();
                    return Err(RecvTimeoutError::Disconnected);
                }
            }
            if state.queue.capacity() * size_of::<T>() > KEPT_BYTES {
                let _freed_after_unlocking = mem::take(&mut state.queue);
                drop(state);
                continue;
            }
            let starving = was_woken && self.fairness.note_loss(&mut contender);
            match state.wait_in(Side::Receivers as usize, &wait, Packet { message: None, starving }) {
                Ok(Packet { message: Some(message), .. }) => return Ok(message),
                Ok(_) => {}
                Err(missed) => {
                    missed.unwind_if_cancelled();
                    return Err(RecvTimeoutError::Timeout);
                }
            }
            self.checkpoint_after_wake(Side::Receivers);
            was_woken = true;
        }
    }

    /// A checkpoint for a waiter that has been told to try again. If it unwinds, the next waiter is told instead.
    pub(super) fn checkpoint_after_wake(&self, side: Side) {
        let pass_on = Defer(|| notify_side(&mut self.state.lock(), self, side));
        cancel::checkpoint();
        mem::forget(pass_on);
    }

    /// What a select waits in, to send or to receive.
    pub(super) fn arm(&self, side: Side) -> SelectArm<'_, T> {
        QueueArm::new(
            &self.state,
            side as usize,
            Packet { message: None, starving: false },
            match side {
                Side::Senders => |state, waits| state.is_ready(Side::Senders, || waits(Side::Receivers as usize)),
                Side::Receivers => |state, waits| state.is_ready(Side::Receivers, || waits(Side::Senders as usize)),
            },
        )
    }
}

// SAFETY: the queue is a field, and passing a wake on only notifies and moves messages.
unsafe impl<T> Contended<State<T>, Packet<T>, 2> for Channel<T> {
    fn queue(&self) -> &WaitQueue<State<T>, Packet<T>, 2> {
        &self.state
    }

    fn pass_on(&self, locked: &mut Locked<'_, T>, list: usize, _: &mut Packet<T>) {
        notify_side(locked, self, if list == Side::Senders as usize { Side::Senders } else { Side::Receivers });
    }
}

#[inline(always)]
fn put<T>(state: &mut Locked<'_, T>, channel: &Channel<T>, message: T) -> Result<(), TrySendError<T>> {
    if state.disconnected {
        return Err(TrySendError::Disconnected(message));
    }
    if state.can_serve(Side::Senders) {
        state.queue.push_back(message);
        if state.has_waiters(Side::Receivers as usize) {
            notify_side(state, channel, Side::Receivers);
        }
    } else if state.limit == 0
        && let Some(packet) = state.notify_idle(Side::Receivers as usize, &channel.fairness)
    {
        packet.message = Some(message);
    } else {
        return Err(TrySendError::Full(message));
    }
    Ok(())
}

#[inline(always)]
fn take<T>(state: &mut Locked<'_, T>, channel: &Channel<T>) -> Result<T, TryRecvError> {
    if let Some(message) = state.queue.pop_front() {
        if state.has_waiters(Side::Senders as usize) {
            notify_side(state, channel, Side::Senders);
        }
        Ok(message)
    } else if state.limit == 0
        && let Some(message) = state.notify_first(Side::Senders as usize).and_then(|packet| packet.message.take())
    {
        Ok(message)
    } else if state.disconnected {
        Err(TryRecvError::Disconnected)
    } else {
        Err(TryRecvError::Empty)
    }
}

/// Wakes one waiter of `side`, if the buffer can serve it. Serving a starving one may unblock the other side in turn.
#[inline(never)]
fn notify_side<T>(locked: &mut Locked<'_, T>, channel: &Channel<T>, mut side: Side) {
    let serve_if_starving = |side, state: &mut State<T>, packet: &mut Packet<T>| {
        match side {
            _ if !packet.starving => return false,
            Side::Senders => state.queue.extend(packet.message.take()),
            Side::Receivers => packet.message = state.queue.pop_front(),
        }
        true
    };
    while locked.can_serve(side)
        && locked.notify_to_retry(channel, side as usize, &channel.fairness, |it, packet| {
            serve_if_starving(side, it, packet)
        })
    {
        side = if side == Side::Senders { Side::Receivers } else { Side::Senders };
    }
}
