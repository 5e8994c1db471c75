//! The first of several sends and receives.
//!
//! A select tries its cases in a random order while it is in no queue, and only then waits in all their queues at once.
//! So it never meets itself, and the one claim on its waiter lets at most one case happen.

use std::fmt;
use std::time::Duration;

use super::shared::{Channel, SelectArm, Side};
use super::{Receiver, RecvError, SendError, Sender, TryRecvError, TrySendError};
use crate::context::cancel;
use crate::wait::{self, Arm, Chosen, Fairness, Reason, Wait};

/// Does exactly one of several sends and receives, and gives what that case's closure makes of it.
///
/// A case can go ahead when its `send` or `recv` would not wait, so also when its channel is disconnected. If several
/// can, each is equally likely. A select that both sends and receives on a rendezvous never pairs with itself.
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
    cases: Vec<Box<dyn Case<R> + 'a>>,
    /// Like a `send` that has room, a select that only sends gives other tasks no turn.
    receives: bool,
}

impl<'a, R> Select<'a, R> {
    /// A select with no cases.
    pub fn new() -> Select<'a, R> {
        Select { cases: Vec::new(), receives: false }
    }

    /// Adds a case that receives a message, and passes `then` what [`Receiver::recv`] would give.
    pub fn recv<T>(mut self, from: &'a Receiver<T>, then: impl FnOnce(Result<T, RecvError>) -> R + 'a) -> Self {
        let channel = &*from.channel;
        self.receives = true;
        self.cases.push(Box::new(Receiving { channel, arm: channel.arm(Side::Receivers), then }));
        self
    }

    /// Adds a case that takes the message out of `message` and sends it, and passes `then` what [`Sender::send`] would
    /// give. Unless this case is the one, the message stays where it is, after a timeout or a cancellation too.
    ///
    /// If `message` is `None`, no case is added.
    pub fn send<T>(
        mut self,
        to: &'a Sender<T>,
        message: &'a mut Option<T>,
        then: impl FnOnce(Result<(), SendError<T>>) -> R + 'a,
    ) -> Self {
        if message.is_some() {
            let channel = &*to.channel;
            self.cases.push(Box::new(Sending { channel, arm: channel.arm(Side::Senders), message, then }));
        }
        self
    }

    /// Waits until a case can go ahead, and does it. A cancellation point.
    ///
    /// # Panics
    /// If there are no cases.
    #[track_caller]
    pub fn wait(self) -> R {
        assert!(!self.cases.is_empty(), "`Select::wait` has no cases, so it would wait for ever");
        self.wait_timeout(Duration::MAX).expect("a wait with no deadline does not time out")
    }

    /// As [`Select::wait`], but gives `None` if `timeout` passes first. There may be no cases.
    #[track_caller]
    pub fn wait_timeout(mut self, timeout: Duration) -> Option<R> {
        let wait = if self.receives {
            Wait::begin_sharing(Reason::Select, timeout)
        } else {
            Wait::begin(Reason::Select).timeout(timeout)
        };
        let (index, progress) = self.wait_for_case(&wait)?;
        if progress == Progress::Disconnected {
            cancel::checkpoint();
        }
        Some(self.finish(index))
    }

    /// Does a case that can go ahead now, if there is one. Never waits.
    pub fn try_wait(mut self) -> Option<R> {
        loop {
            if let Some((index, _)) = self.try_cases() {
                return Some(self.finish(index));
            }
            if self.cases.len() < 2 || !wait::is_any_ready(self.cases.iter_mut().map(|case| case.arm())) {
                return None;
            }
        }
    }

    fn try_cases(&mut self) -> Option<(usize, Progress)> {
        (0..self.cases.len()).find_map(|index| {
            let pick = index + wait::random_below(self.cases.len() - index);
            self.cases.swap(index, pick);
            Some((index, self.cases[index].attempt()?))
        })
    }

    fn wait_for_case(&mut self, wait: &Wait) -> Option<(usize, Progress)> {
        // A select has no one channel whose contenders it could count itself among.
        let fairness = Fairness::new();
        let (mut contender, mut starving) = (None, false);
        loop {
            if let Some(chosen) = self.try_cases() {
                return Some(chosen);
            }
            for case in &mut self.cases {
                case.pack(starving);
            }
            let chosen = wait::wait_any(self.cases.iter_mut().map(|case| case.arm()), wait);
            for case in &mut self.cases {
                case.unpack();
            }
            match chosen {
                // The wake was meant for this case alone, so it goes before any other.
                Ok(Chosen::Notified(index)) => match self.cases[index].resume() {
                    Some(progress) => return Some((index, progress)),
                    None => starving = fairness.note_loss(&mut contender),
                },
                Ok(Chosen::Ready) => cancel::checkpoint(),
                Err(miss) => {
                    miss.unwind_if_cancelled();
                    return None;
                }
            }
        }
    }

    fn finish(mut self, index: usize) -> R {
        let chosen = self.cases.swap_remove(index);
        drop(self);
        chosen.finish()
    }
}

impl<R> Default for Select<'_, R> {
    fn default() -> Self {
        Select::new()
    }
}

impl<R> fmt::Debug for Select<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Select").field("cases", &self.cases.len()).finish()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Done,
    Disconnected,
}

/// One send or receive, whatever its message.
trait Case<R> {
    /// Tries the operation without waiting.
    fn attempt(&mut self) -> Option<Progress>;

    /// Readies the packet for a wait.
    fn pack(&mut self, starving: bool);

    fn arm(&mut self) -> &mut dyn Arm;

    /// Gives an unsent message back to its owner after a wait.
    fn unpack(&mut self) {}

    /// Goes on after this case was notified: the notifier has done the operation, or else it is tried again.
    fn resume(&mut self) -> Option<Progress>;

    /// Calls the closure, once the case has made progress.
    fn finish(self: Box<Self>) -> R;
}

/// Keeps what it receives in its packet.
struct Receiving<'a, T, F> {
    channel: &'a Channel<T>,
    arm: SelectArm<'a, T>,
    then: F,
}

impl<T, R, F: FnOnce(Result<T, RecvError>) -> R> Case<R> for Receiving<'_, T, F> {
    fn attempt(&mut self) -> Option<Progress> {
        match self.channel.try_recv() {
            Ok(message) => {
                self.arm.payload().message = Some(message);
                Some(Progress::Done)
            }
            Err(TryRecvError::Disconnected) => Some(Progress::Disconnected),
            Err(TryRecvError::Empty) => None,
        }
    }

    fn pack(&mut self, starving: bool) {
        self.arm.payload().starving = starving;
    }

    fn arm(&mut self) -> &mut dyn Arm {
        &mut self.arm
    }

    fn resume(&mut self) -> Option<Progress> {
        if self.arm.payload().message.is_some() {
            return Some(Progress::Done);
        }
        self.channel.checkpoint_after_wake(Side::Receivers);
        self.attempt()
    }

    fn finish(mut self: Box<Self>) -> R {
        (self.then)(self.arm.payload().message.take().ok_or(RecvError))
    }
}

/// Its message is in its packet only during a wait, and is gone once it has been sent.
struct Sending<'a, T, F> {
    channel: &'a Channel<T>,
    arm: SelectArm<'a, T>,
    message: &'a mut Option<T>,
    then: F,
}

impl<T, R, F: FnOnce(Result<(), SendError<T>>) -> R> Case<R> for Sending<'_, T, F> {
    fn attempt(&mut self) -> Option<Progress> {
        let (unsent, progress) = match self.channel.try_send(self.message.take()?) {
            Ok(()) => (None, Some(Progress::Done)),
            Err(TrySendError::Disconnected(message)) => (Some(message), Some(Progress::Disconnected)),
            Err(TrySendError::Full(message)) => (Some(message), None),
        };
        *self.message = unsent;
        progress
    }

    fn pack(&mut self, starving: bool) {
        let packet = self.arm.payload();
        (packet.message, packet.starving) = (self.message.take(), starving);
    }

    fn arm(&mut self) -> &mut dyn Arm {
        &mut self.arm
    }

    fn unpack(&mut self) {
        *self.message = self.arm.payload().message.take();
    }

    fn resume(&mut self) -> Option<Progress> {
        if self.message.is_none() {
            return Some(Progress::Done);
        }
        self.channel.checkpoint_after_wake(Side::Senders);
        self.attempt()
    }

    fn finish(self: Box<Self>) -> R {
        (self.then)(self.message.take().map_or(Ok(()), |message| Err(SendError(message))))
    }
}
