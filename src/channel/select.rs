//! The first of several sends and receives, for cases that are known only at run time.

use std::fmt;
use std::time::Duration;

use smallbox::space::S4;
use smallbox::{SmallBox, smallbox};
use smallvec::SmallVec;

use super::cases::{Case, Receiving, Sending, choose};
use super::{Receiver, RecvError, SendError, Sender};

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
    receives: bool,
}

// The cases are stored inline, but nothing pins them.
impl<R> Unpin for Select<'_, R> {}

impl<'a, R> Select<'a, R> {
    /// A select with no cases.
    #[inline]
    pub fn new() -> Select<'a, R> {
        Select { cases: SmallVec::new(), receives: false }
    }

    /// Adds a case that receives a message, and passes `then` what [`Receiver::recv`] would give.
    #[inline(always)]
    pub fn recv<T>(mut self, from: &'a Receiver<T>, then: impl FnOnce(Result<T, RecvError>) -> R + 'a) -> Self {
        self.receives = true;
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

    /// As [`Select::wait`], but gives `None` if `timeout` passes first. There may be no cases.
    #[inline]
    #[must_use = "`None` means that no case has happened"]
    #[track_caller]
    pub fn wait_timeout(mut self, timeout: Duration) -> Option<R> {
        choose(&mut self.cases, self.receives, Some(timeout))
    }

    /// Does a case that can go ahead now, if there is one. It waits no more than [`Receiver::try_recv`] does.
    pub fn try_wait(mut self) -> Option<R> {
        choose(&mut self.cases, self.receives, None)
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
