//! Choosing among the cases of a select.
//!
//! A select tries its cases in a random order while it is in no queue, and only then waits in all their queues at once.
//! So it never meets itself, and the one claim on its waiter lets at most one case happen.
#![allow(unsafe_code)]
#![allow(private_interfaces, missing_debug_implementations, reason = "`select!` handles a `Case`, but cannot name it")]

use std::ops::DerefMut;
use std::time::Duration;

use super::shared::{Channel, Deal, Packet, Side};
use super::{RecvError, SendError, TryRecvError, TrySendError};
use crate::context::cancel;
use crate::wait::{self, Arm, Fairness, Reason, Wait};

/// Why a case is tried.
#[derive(Clone, Copy)]
pub enum Attempt {
    /// By a select that does not wait, and so is no cancellation point.
    Once,
    BeforeWait,
    /// It has been notified: the notifier has done the operation or made a deal, or else it is to try again.
    Notified(Option<Deal>),
}

impl Attempt {
    /// A cancellation comes before the disconnection that it may have caused.
    fn note_disconnection(self) {
        if !matches!(self, Attempt::Once) {
            cancel::checkpoint();
        }
    }
}

/// One send or receive, whatever its message.
pub trait Case<R> {
    /// Does the operation if that takes no wait, and gives what the case's closure makes of it.
    fn attempt(&mut self, attempt: Attempt) -> Option<R>;
    fn arm(&mut self, is_starving: bool) -> Arm<'_, Packet>;
}

pub(super) struct Receiving<'a, T, F>(pub(super) &'a Channel<T>, pub(super) Option<F>);

impl<T, R, F: FnOnce(Result<T, RecvError>) -> R> Case<R> for Receiving<'_, T, F> {
    fn attempt(&mut self, attempt: Attempt) -> Option<R> {
        let Receiving(channel, then) = self;
        if let Attempt::Notified(deal) = attempt {
            if let Some(message) = deal.and_then(|deal| channel.collect(deal)) {
                return Some(then.take()?(Ok(message)));
            }
            channel.checkpoint_after_wake(Side::Receivers);
        }
        let received = channel.try_recv(|| true);
        match received {
            Err(TryRecvError::Empty) => return None,
            Err(TryRecvError::Disconnected) => attempt.note_disconnection(),
            Ok(_) => {}
        }
        Some(then.take()?(received.map_err(|_| RecvError)))
    }

    fn arm(&mut self, is_starving: bool) -> Arm<'_, Packet> {
        self.0.arm(Side::Receivers, Packet::without_slot(is_starving))
    }
}

/// The message is gone once it has been sent.
pub(super) struct Sending<'a, T, F>(pub(super) &'a Channel<T>, pub(super) &'a mut Option<T>, pub(super) Option<F>);

impl<T, R, F: FnOnce(Result<(), SendError<T>>) -> R> Case<R> for Sending<'_, T, F> {
    fn attempt(&mut self, attempt: Attempt) -> Option<R> {
        let Sending(channel, slot, then) = self;
        if slot.is_some() && matches!(attempt, Attempt::Notified(_)) {
            channel.checkpoint_after_wake(Side::Senders);
        }
        if let Some(Err(refused)) = slot.take().map(|message| channel.try_send(message)) {
            let is_full = refused.is_full();
            **slot = Some(refused.into_inner());
            if is_full {
                return None;
            }
            attempt.note_disconnection();
        }
        Some(then.take()?(slot.take().map_or(Ok(()), |message| Err(SendError(message)))))
    }

    fn arm(&mut self, is_starving: bool) -> Arm<'_, Packet> {
        // SAFETY: the slot has the channel's type, and the arm borrows it.
        self.0.arm(Side::Senders, unsafe { Packet::new(self.1, is_starving) })
    }
}

/// A send whose message is made only once it is chosen. The closure gets the deal, or `None` after a disconnection.
pub(super) struct Offering<'a, T, F>(pub(super) &'a Channel<T>, pub(super) Option<F>);

impl<T, R, F: FnOnce(Option<Deal>) -> R> Case<R> for Offering<'_, T, F> {
    fn attempt(&mut self, attempt: Attempt) -> Option<R> {
        let Offering(channel, then) = self;
        match attempt {
            Attempt::Notified(Some(deal)) => return Some(then.take()?(Some(deal))),
            Attempt::Notified(None) => channel.checkpoint_after_wake(Side::Senders),
            _ => {}
        }
        let deal = channel.try_deal();
        match deal {
            Err(TrySendError::Full(())) => return None,
            Err(TrySendError::Disconnected(())) => attempt.note_disconnection(),
            Ok(_) => {}
        }
        Some(then.take()?(deal.ok()))
    }

    fn arm(&mut self, is_starving: bool) -> Arm<'_, Packet> {
        self.0.arm(Side::Senders, Packet::without_slot(is_starving))
    }
}

/// Does one of `cases`, which it shuffles, unless `timeout` passes first. With no timeout it does not wait.
///
/// Like a `send` that has room, a select that never `receives` gives other tasks no turn.
#[track_caller]
pub(super) fn choose<'a, R>(
    cases: &mut [impl DerefMut<Target = dyn Case<R> + 'a>],
    receives: bool,
    timeout: Option<Duration>,
) -> Option<R> {
    let Some(timeout) = timeout else {
        loop {
            let chosen = try_each(cases, Attempt::Once);
            if chosen.is_some() || cases.len() < 2 || !wait::is_any_ready(cases.iter_mut().map(|it| it.arm(false))) {
                return chosen;
            }
        }
    };
    let wait = match receives {
        true => Wait::begin_sharing(Reason::Select, timeout),
        false => Wait::begin(Reason::Select).timeout(timeout),
    };
    // A select has no one channel whose contenders it could count itself among.
    let fairness = Fairness::new();
    let (mut contender, mut is_starving) = (None, false);
    loop {
        if let Some(chosen) = try_each(cases, Attempt::BeforeWait) {
            return Some(chosen);
        }
        match wait::wait_any(cases.iter_mut().map(|case| case.arm(is_starving)), &wait) {
            // The wake was meant for this case alone, so it goes before any other.
            Ok(Some((index, packet))) => match cases[index].attempt(Attempt::Notified(packet.deal)) {
                Some(chosen) => return Some(chosen),
                None => is_starving = fairness.note_loss(&mut contender),
            },
            Ok(None) => cancel::checkpoint(),
            Err(miss) => {
                miss.unwind_if_cancelled();
                return None;
            }
        }
    }
}

#[inline]
fn try_each<'a, R>(cases: &mut [impl DerefMut<Target = dyn Case<R> + 'a>], attempt: Attempt) -> Option<R> {
    (0..cases.len()).find_map(|index| {
        if index + 1 < cases.len() {
            cases.swap(index, index + wait::random_below(cases.len() - index));
        }
        cases[index].attempt(attempt)
    })
}
