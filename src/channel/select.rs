//! The first of several sends and receives: [`Select`], and the cases and the choice that it shares with `select!`.
//!
//! A select tries its cases in a random order while it is in no queue, and only then waits in all their queues at once.
//! So it never meets itself, and the one claim on its waiter lets at most one case happen.
#![allow(unsafe_code)]
#![allow(private_interfaces, missing_debug_implementations, reason = "`select!` handles a `Case`, but cannot name it")]

use std::ops::DerefMut;
use std::time::Duration;

use smallbox::space::S4;
use smallbox::{SmallBox, smallbox};
use smallvec::SmallVec;

use super::shared::{Channel, Deal, Packet, RECEIVERS, SENDERS};
use super::{Receiver, RecvError, SendError, Sender, TryRecvError, TrySendError};
use crate::base::impl_debug;
use crate::context::cancel;
use crate::wait::{self, Arm, Fairness, Miss, Reason, Wait};

/// How many cases are kept in the select itself, and how many the first allocation has room for.
const FEW: usize = 4;
const MANY: usize = 64;

/// Does exactly one of several sends and receives, and gives what that case's closure makes of it.
///
/// A case can go ahead when its `send` or `recv` would not wait, so also when its channel is disconnected. If several
/// can, each is equally likely. A select that both sends and receives on a rendezvous never pairs with itself.
///
/// For a fixed set of cases, [`select!`](crate::select) is shorter. This allocates nothing for four cases and once for
/// up to 64, and besides for each closure that captures more than two words.
///
/// ```
/// use marline::channel::{Select, bounded};
/// use std::time::Duration;
///
/// enum Step { Sent, Told(&'static str), Closed }
///
/// let (jobs, _queue) = bounded(0); // Nobody is receiving.
/// let (control, orders) = bounded(1);
/// control.send("stop").unwrap();
///
/// let mut job = Some(vec![1, 2, 3]);
/// let step = Select::new()
///     .send(&jobs, &mut job, |sent| if sent.is_ok() { Step::Sent } else { Step::Closed })
///     .recv(&orders, |order| order.map_or(Step::Closed, Step::Told))
///     .wait_timeout(Duration::from_secs(1));
/// assert!(matches!(step, Some(Step::Told("stop"))));
/// assert_eq!(job, Some(vec![1, 2, 3])); // Not sent, so still ours.
/// ```
#[must_use = "a select does nothing until it is waited for"]
pub struct Select<'a, R> {
    cases: SmallVec<[SmallBox<dyn Case<R> + 'a, S4>; FEW]>,
}

// The cases are stored inline, but nothing pins them.
impl<R> Unpin for Select<'_, R> {}

impl<'a, R> Select<'a, R> {
    /// A select with no cases.
    #[inline]
    pub fn new() -> Select<'a, R> {
        Select { cases: SmallVec::new() }
    }

    /// Adds a case that receives a message, and passes `then` what [`Receiver::recv`] would give.
    #[inline(always)]
    pub fn recv<T>(mut self, from: &'a Receiver<T>, then: impl FnOnce(Result<T, RecvError>) -> R + 'a) -> Self {
        self.add(smallbox!(Receiving(&*from.channel, Some(then))));
        self
    }

    /// Adds a case that takes the message out of `message` and sends it, and passes `then` what [`Sender::send`] would
    /// give. Unless this case is the one, the message stays where it is, after a timeout or a cancellation too.
    ///
    /// If `message` is `None`, no case is added.
    #[inline(always)]
    pub fn send<T>(
        mut self,
        to: &'a Sender<T>,
        message: &'a mut Option<T>,
        then: impl FnOnce(Result<(), SendError<T>>) -> R + 'a,
    ) -> Self {
        if message.is_some() {
            self.add(smallbox!(Sending(&*to.channel, message, Some(then))));
        }
        self
    }

    #[inline(always)]
    fn add(&mut self, case: SmallBox<dyn Case<R> + 'a, S4>) {
        if self.cases.len() == FEW {
            self.cases.grow(MANY);
        }
        self.cases.push(case);
    }

    /// Waits until a case can go ahead, and does it. A cancellation point.
    ///
    /// # Panics
    /// If there are no cases.
    #[inline]
    #[track_caller]
    pub fn wait(self) -> R {
        assert!(!self.cases.is_empty(), "`Select::wait` has no cases, so it would wait for ever");
        self.wait_timeout(Duration::MAX).expect("a wait with no deadline does not time out")
    }

    /// As [`Select::wait`], but gives `None` if `timeout` passes first. There may be no cases. A cancellation
    /// point.
    #[inline]
    #[must_use = "`None` means that no case has happened"]
    #[track_caller]
    pub fn wait_timeout(mut self, timeout: Duration) -> Option<R> {
        choose(&mut self.cases, Some(timeout))
    }

    /// Does a case that can go ahead now, if there is one. It waits no more than [`Receiver::try_recv`] does, and
    /// is no cancellation point.
    pub fn try_wait(mut self) -> Option<R> {
        choose(&mut self.cases, None)
    }
}

impl<R> Default for Select<'_, R> {
    fn default() -> Self {
        Select::new()
    }
}

impl_debug!([R] Select<'_, R>, |select| { cases: select.cases.len() });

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

    fn receives(&self) -> bool {
        false
    }
}

pub(super) struct Receiving<'a, T, F>(pub(super) &'a Channel<T>, pub(super) Option<F>);

impl<T, R, F: FnOnce(Result<T, RecvError>) -> R> Case<R> for Receiving<'_, T, F> {
    fn attempt(&mut self, attempt: Attempt) -> Option<R> {
        let Receiving(channel, then) = self;
        if let Attempt::Notified(deal) = attempt {
            if let Some(message) = deal.and_then(|deal| channel.collect(deal)) {
                return Some(then.take()?(Ok(message)));
            }
            channel.checkpoint_after_wake(RECEIVERS);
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
        self.0.arm(RECEIVERS, Packet::without_slot(is_starving))
    }

    fn receives(&self) -> bool {
        true
    }
}

/// The message is gone once it has been sent.
struct Sending<'a, T, F>(&'a Channel<T>, &'a mut Option<T>, Option<F>);

impl<T, R, F: FnOnce(Result<(), SendError<T>>) -> R> Case<R> for Sending<'_, T, F> {
    fn attempt(&mut self, attempt: Attempt) -> Option<R> {
        let Sending(channel, slot, then) = self;
        if slot.is_some() && matches!(attempt, Attempt::Notified(_)) {
            channel.checkpoint_after_wake(SENDERS);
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
        self.0.arm(SENDERS, unsafe { Packet::new(self.1, is_starving) })
    }
}

/// A send whose message is made only once it is chosen. The closure gets the deal, or `None` after a disconnection.
pub(super) struct Offering<'a, T, F>(pub(super) &'a Channel<T>, pub(super) Option<F>);

impl<T, R, F: FnOnce(Option<Deal>) -> R> Case<R> for Offering<'_, T, F> {
    fn attempt(&mut self, attempt: Attempt) -> Option<R> {
        let Offering(channel, then) = self;
        match attempt {
            Attempt::Notified(Some(deal)) => return Some(then.take()?(Some(deal))),
            Attempt::Notified(None) => channel.checkpoint_after_wake(SENDERS),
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
        self.0.arm(SENDERS, Packet::without_slot(is_starving))
    }
}

/// Does one of `cases`, which it shuffles, unless `timeout` passes first. With no timeout it does not wait.
///
/// Like a `send` that has room, a select that never receives gives other tasks no turn.
#[track_caller]
pub fn choose<'a, R>(cases: &mut [impl DerefMut<Target = dyn Case<R> + 'a>], timeout: Option<Duration>) -> Option<R> {
    let Some(timeout) = timeout else {
        loop {
            let chosen = try_each(cases, Attempt::Once);
            if chosen.is_some() || cases.len() < 2 || !wait::is_any_ready(cases.iter_mut().map(|it| it.arm(false))) {
                return chosen;
            }
        }
    };
    let wait = match cases.iter().any(|case| case.receives()) {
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
        let arms = cases.iter_mut().map(|case| case.arm(is_starving));
        match wait::wait_any(arms, &wait).map_err(Miss::unwind_if_cancelled).ok()? {
            // The wake was meant for this case alone, so it goes before any other.
            Some((index, packet)) => match cases[index].attempt(Attempt::Notified(packet.deal)) {
                Some(chosen) => return Some(chosen),
                None => is_starving = fairness.note_loss(&mut contender),
            },
            None => cancel::checkpoint(),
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
