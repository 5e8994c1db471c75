//! What the two ends of a channel share: a buffer, and a list of waiters for each end, under one lock.
//!
//! - In a rendezvous, whoever comes second moves the message into or out of the other's [`Packet`].
//! - With a buffer, each push wakes a receiver and each pop a sender, and the wake only means "try again": a message
//!   handed to a pinned fiber would be stranded behind whatever its worker is computing. A woken waiter either does
//!   try again or passes the wake on, so nobody is left waiting beside a message, or room, that no wake is bound for.
//! - The notifier does the operation itself for a waiter that is starving (see [`Fairness`]), and for a plain thread,
//!   which nothing strands. A receiver that has had to wait does so too for a sender on its own thread, which halves
//!   the switches between the two.
//!
//! A select has nowhere to receive a message while it waits, and `select!` has no message until its arm is chosen. A
//! hand-over to or from those is a [`Deal`]: the sender leaves the message in the channel under a number, and the
//! receiver, who can no longer give up, collects it.
//!
//! Messages are only ever moved under the lock, never dropped.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::time::Duration;
use std::{mem, ptr};

use super::{RecvTimeoutError, SendError, SendTimeoutError, TryRecvError, TrySendError};
use crate::base::{Defer, tuning::ROOM_FOR_A_RUN};
use crate::context::cancel;
use crate::wait::{self, Arm, Contended, Entry, Fairness, QueueGuard, Readiness, Reason, Wait, WaitQueue};

/// A buffer that a burst has grown beyond this many bytes is freed when a receiver next has to wait.
const KEPT_BYTES: usize = 1 << 20;

/// The lists in which the two *sides* wait. These numbers also stand for the sides themselves.
pub(super) const SENDERS: usize = 0;
pub(super) const RECEIVERS: usize = 1;
/// The list of the receivers that wait for the sender of a deal to make its message.
const COLLECTORS: usize = 2;

/// A sender's right to send one message without waiting: to one receiver or, in a buffer, to a place kept for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Deal(u64);

/// What a waiter leaves in its list. It has no type parameter, so that a select can keep those of all its cases alike.
#[derive(Clone, Copy)]
pub(super) struct Packet {
    /// Null, or an `Option<T>` that a notifier who does the operation empties for a sender, or fills for a receiver.
    slot: *mut (),
    /// The notifier does the operation.
    is_served: bool,
    /// What such a notifier leaves instead if either side has no slot.
    pub(super) deal: Option<Deal>,
}

// SAFETY: the slot holds a message of the channel, whose own bounds say whether that may change threads.
unsafe impl Send for Packet {}

impl Packet {
    /// # Safety
    /// The packet goes to a channel of `T`, and the slot is left alone until that wait has ended.
    pub(super) unsafe fn new<T>(slot: &mut Option<T>, is_starving: bool) -> Packet {
        Packet { slot: ptr::from_mut(slot).cast(), ..Packet::without_slot(is_starving) }
    }

    pub(super) fn without_slot(is_starving: bool) -> Packet {
        Packet { slot: ptr::null_mut(), is_served: is_starving || wait::parks_thread(), deal: None }
    }
}

pub(super) struct State<T> {
    queue: VecDeque<T>,
    limit: usize,
    /// How many places in the buffer are kept for deals.
    reserved: usize,
    /// The deals whose senders have done their part. One that has unwound leaves `None`.
    delivered: Vec<(Deal, Option<T>)>,
    last_deal: u64,
    /// How many handles each side has. Once one has none, its lists stay empty.
    handles: [usize; 2],
}

impl<T> State<T> {
    /// Whether the buffer has room for a sender, or a message for a receiver.
    #[inline(always)]
    fn can_serve(&self, side: usize) -> bool {
        if side == SENDERS { self.queue.len() + self.reserved < self.limit } else { !self.queue.is_empty() }
    }

    #[inline(always)]
    fn is_disconnected(&self) -> bool {
        self.handles.contains(&0)
    }

    fn new_deal(&mut self) -> Deal {
        self.last_deal += 1;
        self.reserved += usize::from(self.limit > 0);
        Deal(self.last_deal)
    }

    /// The slot of a waiter that the caller has just notified.
    #[inline(always)]
    fn slot_of<'a>(&self, packet: &'a mut Packet) -> Option<&'a mut Option<T>> {
        // SAFETY: the slot has this channel's type, and its owner leaves it alone until after the wake.
        unsafe { packet.slot.cast::<Option<T>>().as_mut() }
    }

    /// Gives a message to a receiver that the caller has just notified.
    #[inline(always)]
    fn hand_over(&mut self, receiver: &mut Packet, message: Option<T>) {
        if let Some(slot) = self.slot_of(receiver) {
            *slot = message;
            return;
        }
        self.last_deal += 1;
        self.delivered.push((*receiver.deal.insert(Deal(self.last_deal)), message));
    }

    /// Takes the message of a sender that the caller has just notified, or makes a deal with one that has none yet.
    #[inline(always)]
    fn take_over(&mut self, sender: &mut Packet) -> Result<T, Deal> {
        self.slot_of(sender).and_then(Option::take).ok_or_else(|| *sender.deal.insert(self.new_deal()))
    }
}

impl<T> Readiness for State<T> {
    fn is_ready(&self, side: usize, others_wait_in: &dyn Fn(usize) -> bool) -> bool {
        self.is_disconnected() || self.can_serve(side) || (self.limit == 0 && others_wait_in(opposite(side)))
    }
}

fn opposite(side: usize) -> usize {
    if side == SENDERS { RECEIVERS } else { SENDERS }
}

type Locked<'a, T> = QueueGuard<'a, State<T>, Packet, 3>;

/// Waits on one side of a channel, with a `slot` for a notifier to empty or fill. Gives `None` after a timeout, and
/// unwinds after a cancellation.
#[inline(always)]
fn wait_with<T>(slot: &mut Option<T>, state: Locked<'_, T>, side: usize, wait: &Wait, starves: bool) -> Option<Packet> {
    // SAFETY: the slot has this channel's type, and is borrowed until the wait has ended.
    let packet = unsafe { Packet::new(slot, starves) };
    state.wait_in(side, wait, packet).map_err(|missed| missed.unwind_if_cancelled()).ok()
}

/// Why a receiver has no message.
enum Refusal {
    Failed(TryRecvError),
    /// Its sender is making the message.
    Promised(Deal),
}

pub(super) struct Channel<T> {
    state: WaitQueue<State<T>, Packet, 3>,
    fairness: Fairness,
    pub(super) capacity: Option<usize>,
}

impl<T> Channel<T> {
    pub(super) fn new(capacity: Option<usize>) -> Channel<T> {
        let (queue, limit) = (VecDeque::new(), capacity.unwrap_or(usize::MAX));
        let state = State { queue, limit, reserved: 0, delivered: Vec::new(), last_deal: 0, handles: [1, 1] };
        Channel { state: WaitQueue::new(state), fairness: Fairness::new(), capacity }
    }

    pub(super) fn len(&self) -> usize {
        self.state.lock().queue.len()
    }

    pub(super) fn add_handle(&self, side: usize) {
        self.state.lock().handles[side] += 1;
    }

    pub(super) fn drop_handle(&self, side: usize) {
        let mut state = self.state.lock();
        state.handles[side] -= 1;
        if state.handles[side] > 0 {
            return;
        }
        state.notify_list(opposite(side));
        if side == RECEIVERS {
            let undeliverable = mem::take(&mut state.queue);
            drop(state);
            cancel::drop_each(undeliverable);
        }
    }

    /// Staying away from a busy lock pays if its holder can go on for long: because the buffer is large, or because it
    /// has tasks of both sides. A plain thread at a small buffer would only keep its partner waiting.
    #[inline(always)]
    fn lock(&self) -> Locked<'_, T> {
        self.state.lock_with(|| self.capacity.is_none_or(|it| it >= ROOM_FOR_A_RUN) || !wait::parks_thread())
    }

    #[inline(always)]
    pub(super) fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        self.put(&mut self.lock(), message)
    }

    /// Unless it `may_deal`, it passes over a sender that has yet to make its message.
    #[inline(always)]
    #[track_caller]
    pub(super) fn try_recv(&self, may_deal: impl Fn() -> bool) -> Result<T, TryRecvError> {
        loop {
            let deal = match self.take(&mut self.lock(), false, &may_deal) {
                Ok(message) => return Ok(message),
                Err(Refusal::Failed(error)) => return Err(error),
                Err(Refusal::Promised(deal)) => deal,
            };
            if let Some(message) = self.collect(deal) {
                return Ok(message);
            }
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn send(&self, message: T, timeout: Duration) -> Result<(), SendTimeoutError<T>> {
        cancel::checkpoint();
        let mut state = self.lock();
        let Err(refused) = self.put(&mut state, message) else { return Ok(()) };
        self.wait_to_send(state, refused, timeout)
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn recv(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        wait::share_thread(timeout);
        cancel::checkpoint();
        let mut state = self.lock();
        match self.take(&mut state, false, || true) {
            Ok(message) => Ok(message),
            Err(refusal) => self.wait_to_recv(state, refusal, timeout),
        }
    }

    #[inline(never)]
    #[track_caller]
    fn wait_to_send<'a>(
        &'a self,
        mut state: Locked<'a, T>,
        mut refused: TrySendError<T>,
        timeout: Duration,
    ) -> Result<(), SendTimeoutError<T>> {
        let wait = Wait::cancellable(Reason::Send).timeout(timeout);
        let (mut contender, mut is_starving) = (None, false);
        loop {
            let TrySendError::Full(message) = refused else {
                drop(state);
                cancel::checkpoint();
                return Err(SendTimeoutError::Disconnected(refused.into_inner()));
            };
            let mut slot = Some(message);
            let has_timed_out = wait_with(&mut slot, state, SENDERS, &wait, is_starving).is_none();
            let Some(message) = slot else { return Ok(()) };
            if has_timed_out {
                return Err(SendTimeoutError::Timeout(message));
            }
            self.checkpoint_after_wake(SENDERS);
            state = self.state.lock();
            let Err(again) = self.put(&mut state, message) else { return Ok(()) };
            (refused, is_starving) = (again, self.fairness.note_loss(&mut contender));
        }
    }

    #[inline(never)]
    #[track_caller]
    fn wait_to_recv<'a>(
        &'a self,
        mut state: Locked<'a, T>,
        mut refusal: Refusal,
        timeout: Duration,
    ) -> Result<T, RecvTimeoutError> {
        let wait = Wait::cancellable(Reason::Receive).timeout(timeout);
        let (mut contender, mut is_starving, mut slot) = (None, false, None);
        loop {
            let deal = match refusal {
                Refusal::Failed(TryRecvError::Disconnected) => {
                    drop(state);
                    cancel::checkpoint();
                    return Err(RecvTimeoutError::Disconnected);
                }
                Refusal::Promised(deal) => {
                    drop(state);
                    Some(deal)
                }
                _ if state.queue.capacity() * size_of::<T>() > KEPT_BYTES => {
                    let _freed_after_unlocking = mem::take(&mut state.queue);
                    drop(state);
                    None
                }
                _ => wait_with(&mut slot, state, RECEIVERS, &wait, is_starving).ok_or(RecvTimeoutError::Timeout)?.deal,
            };
            if let Some(message) = deal.map_or_else(|| slot.take(), |deal| self.collect(deal)) {
                return Ok(message);
            }
            self.checkpoint_after_wake(RECEIVERS);
            state = self.state.lock();
            refusal = match self.take(&mut state, true, || true) {
                Ok(message) => return Ok(message),
                Err(refusal) => refusal,
            };
            is_starving = self.fairness.note_loss(&mut contender);
        }
    }

    /// A checkpoint for a waiter that has been told to try again. If it unwinds, the next waiter is told instead.
    #[inline]
    pub(super) fn checkpoint_after_wake(&self, side: usize) {
        let pass_on = Defer(|| self.notify_side(&mut self.state.lock(), side, false));
        cancel::checkpoint();
        mem::forget(pass_on);
    }

    /// What a select waits in.
    pub(super) fn arm(&self, side: usize, packet: Packet) -> Arm<'_, Packet> {
        Arm::new(&self.state, side, packet)
    }

    #[inline(always)]
    fn put(&self, state: &mut Locked<'_, T>, message: T) -> Result<(), TrySendError<T>> {
        if state.is_disconnected() {
            return Err(TrySendError::Disconnected(message));
        }
        if state.can_serve(SENDERS) {
            state.queue.push_back(message);
            if state.has_waiters(RECEIVERS) {
                self.notify_side(state, RECEIVERS, false);
            }
        } else if state.limit == 0
            && let Some((state, receiver)) = state.notify_idle(RECEIVERS, &self.fairness)
        {
            state.hand_over(receiver, Some(message));
        } else {
            return Err(TrySendError::Full(message));
        }
        Ok(())
    }

    #[inline(always)]
    fn take(&self, state: &mut Locked<'_, T>, has_waited: bool, may_deal: impl Fn() -> bool) -> Result<T, Refusal> {
        // A sender that is shut out could not make its message before this receiver had left its `isolate`.
        let can_give = |it: &Entry<Packet>| !it.payload().slot.is_null() || (!it.is_shut_out_by_caller() && may_deal());
        if let Some(message) = state.queue.pop_front() {
            if state.has_waiters(SENDERS) {
                self.notify_side(state, SENDERS, has_waited);
            }
            Ok(message)
        } else if state.limit == 0
            && let Some((state, sender)) = state.notify_earliest(SENDERS, can_give)
        {
            state.take_over(sender).map_err(Refusal::Promised)
        } else {
            Err(Refusal::Failed(if state.is_disconnected() { TryRecvError::Disconnected } else { TryRecvError::Empty }))
        }
    }

    /// Wakes one waiter of `side`, if the buffer can serve it. Doing its operation may unblock the other side in turn.
    #[inline(never)]
    fn notify_side(&self, locked: &mut Locked<'_, T>, mut side: usize, has_waited: bool) {
        while locked.can_serve(side) && locked.has_waiters(side) {
            let serve = |state: &mut State<T>, packet: &mut Packet, is_local: bool| {
                if !(packet.is_served || (has_waited && side == SENDERS && is_local && !packet.slot.is_null())) {
                    return false;
                }
                if side == RECEIVERS {
                    let message = state.queue.pop_front();
                    state.hand_over(packet, message);
                } else if let Ok(message) = state.take_over(packet) {
                    state.queue.push_back(message);
                }
                true
            };
            if !locked.notify_to_retry(self, side, &self.fairness, serve) {
                return;
            }
            side = opposite(side);
        }
    }
}

/// Sending a message that is made only once it is sure to go.
impl<T> Channel<T> {
    /// Makes a deal if a send would not have to wait. The caller must then [`deliver`](Channel::deliver).
    pub(super) fn try_deal(&self) -> Result<Deal, TrySendError<()>> {
        let mut state = self.lock();
        if state.is_disconnected() {
            Err(TrySendError::Disconnected(()))
        } else if state.can_serve(SENDERS) {
            Ok(state.new_deal())
        } else if state.limit == 0
            && let Some((state, receiver)) = state.notify_idle(RECEIVERS, &self.fairness)
        {
            Ok(*receiver.deal.insert(state.new_deal()))
        } else {
            Err(TrySendError::Full(()))
        }
    }

    /// Keeps a deal or, with no message, calls it off.
    pub(super) fn deliver(&self, deal: Deal, message: Option<T>) -> Result<(), SendError<T>> {
        let mut state = self.state.lock();
        if state.limit == 0 {
            state.delivered.push((deal, message));
            state.notify_list(COLLECTORS);
            return Ok(());
        }
        state.reserved -= 1;
        let Some(message) = message else {
            self.notify_side(&mut state, SENDERS, false);
            return Ok(());
        };
        self.put(&mut state, message).map_err(|error| SendError(error.into_inner()))
    }

    /// The receiver's part of a deal. It gives `None` if the sender has called it off.
    #[cold]
    #[track_caller]
    pub(super) fn collect(&self, deal: Deal) -> Option<T> {
        loop {
            let mut state = self.state.lock();
            if let Some(index) = state.delivered.iter().position(|&(other, _)| other == deal) {
                return state.delivered.swap_remove(index).1;
            }
            _ = state.wait_in(COLLECTORS, &Wait::uncancellable(Reason::Receive), Packet::without_slot(false));
        }
    }
}

// SAFETY: the queue is a field, and passing a wake on only notifies and moves messages.
unsafe impl<T> Contended<State<T>, Packet, 3> for Channel<T> {
    fn queue(&self) -> &WaitQueue<State<T>, Packet, 3> {
        &self.state
    }

    unsafe fn pass_on(&self, locked: &mut Locked<'_, T>, side: usize, _: &mut Packet) {
        self.notify_side(locked, side, false);
    }
}
