//! `select!`, and the items that its expansion names.
#![allow(missing_docs, missing_debug_implementations, reason = "only the macro uses these")]

use std::time::Duration;

use super::select::{Case, Offering, Receiving, choose};
use super::shared::{Channel, Deal};
use super::{Receiver, RecvError, SendError, Sender};
use crate::base::Defer;

/// Does exactly one of several sends and receives, and then runs its arm.
///
/// | Arm | Is chosen when |
/// |---|---|
/// | `recv(receiver) -> message => ..` | `recv` would not wait. `message` is what that would give |
/// | `send(sender, value) -> sent => ..` | `send` would not wait. `value` is evaluated only then |
/// | `default => ..` | no other can be chosen at once |
/// | `default(timeout) => ..` | no other can be chosen within `timeout` |
///
/// A disconnected channel does not wait, so its arm can be chosen. If several can, each is equally likely. An arm is
/// plain code: it may `break`, `return`, or change a variable that another arm changes. Nothing is allocated, up to 64
/// arms; several dozen may need a higher `recursion_limit`. A `select!` may wait, and is a cancellation point. With a
/// plain `default` it is no cancellation point, and waits no more than [`Receiver::try_recv`] does.
///
/// Keep a `value` quick to make. Meanwhile it holds its place in the channel and, in a rendezvous, its receiver, whom
/// no timeout or cancellation then releases. If the `select!` was waiting, that includes the time until its thread is
/// free to resume it. If a `value` unwinds or leaves early, nothing is sent.
///
/// ```
/// use marline::channel::bounded;
/// use std::time::Duration;
///
/// let ((jobs, queue), (control, orders)) = (bounded(2), bounded::<()>(1));
/// let mut next = 0;
/// loop {
///     marline::select! {
///         send(jobs, { next += 1; next }) -> sent => sent.unwrap(),
///         recv(orders) -> _ => break,
///         default(Duration::from_millis(1)) => control.send(()).unwrap(),
///     }
/// }
/// assert!(queue.try_iter().eq(1..=next));
/// ```
#[macro_export]
macro_rules! select {
    ($($arms:tt)*) => { $crate::__select!([] [] $($arms)*) };
}

/// Parses one arm at a time into the two lists in front: the cases, each with names of its own, and the default.
#[doc(hidden)]
#[macro_export]
macro_rules! __select {
    ([] []) => { ::core::compile_error!("`select!` has no arms, so it would wait for ever") };
    ([$($cases:tt)+] []) => {
        $crate::__select!([$($cases)+] [::core::option::Option::Some(::core::time::Duration::MAX), ::core::unreachable!()])
    };
    ([$(($kind:ident $end:ident $slot:ident $channel:expr, $($value:expr)?, $result:pat, $body:expr))*] [$timeout:expr, $default:expr]) => {
        // A `match` keeps the temporaries that a channel borrows from.
        match ($(&$channel,)*) {
            ($($end,)*) => {
                $(let mut $slot = ::core::option::Option::None;)*
                let timeout = $timeout;
                $crate::channel::__macro::select(&mut [$(&mut $crate::channel::__macro::$kind($end, &mut $slot)),*], timeout);
                $(if let ::core::option::Option::Some(chosen) = $slot {
                    let $result = chosen $(.permit()($value))?;
                    $body
                } else)* { $default }
            }
        }
    };
    ($cases:tt $default:tt $name:ident $(($($arguments:tt)*))? $(-> $result:pat)? => { $($body:tt)* }, $($rest:tt)*) => {
        $crate::__select!(@add $cases $default $name ($($($arguments)*)?) [$($result)?] { $($body)* }, $($rest)*)
    };
    ($cases:tt $default:tt $name:ident $(($($arguments:tt)*))? $(-> $result:pat)? => { $($body:tt)* } $($rest:tt)*) => {
        $crate::__select!(@add $cases $default $name ($($($arguments)*)?) [$($result)?] { $($body)* }, $($rest)*)
    };
    ($cases:tt $default:tt $name:ident $(($($arguments:tt)*))? $(-> $result:pat)? => $body:expr $(, $($rest:tt)*)?) => {
        $crate::__select!(@add $cases $default $name ($($($arguments)*)?) [$($result)?] $body, $($($rest)*)?)
    };
    (@add [$($cases:tt)*] $default:tt recv ($from:expr $(,)?) [$result:pat] $body:expr, $($rest:tt)*) => {
        $crate::__select!([$($cases)* (recv end slot $from, , $result, $body)] $default $($rest)*)
    };
    (@add [$($cases:tt)*] $default:tt send ($to:expr, $value:expr $(,)?) [$result:pat] $body:expr, $($rest:tt)*) => {
        $crate::__select!([$($cases)* (send end slot $to, $value, $result, $body)] $default $($rest)*)
    };
    (@add $cases:tt [] default () [] $body:expr, $($rest:tt)*) => {
        $crate::__select!($cases [::core::option::Option::None, $body] $($rest)*)
    };
    (@add $cases:tt [] default ($timeout:expr $(,)?) [] $body:expr, $($rest:tt)*) => {
        $crate::__select!($cases [::core::option::Option::Some($timeout), $body] $($rest)*)
    };
    ($($rest:tt)*) => {
        ::core::compile_error!(
            "the arms of `select!` are `recv(receiver) -> message => ..`, `send(sender, value) -> sent => ..`, and at most one `default => ..` or `default(timeout) => ..`"
        )
    };
}

#[inline]
pub fn recv<T>(from: &Receiver<T>, slot: &mut Option<Result<T, RecvError>>) -> impl Case<()> {
    Receiving(&*from.channel, Some(|received| *slot = Some(received)))
}

#[inline]
pub fn send<'a, T>(to: &'a Sender<T>, slot: &mut Option<Chosen<'a, T>>) -> impl Case<()> {
    Offering(&*to.channel, Some(|deal| *slot = Some(Chosen(&to.channel, deal))))
}

/// The arm that is chosen fills its slot.
#[inline]
#[track_caller]
pub fn select(arms: &mut [&mut dyn Case<()>], timeout: Option<Duration>) {
    choose(arms, timeout);
}

/// A chosen `send` arm, with no deal if the channel is disconnected. It has no destructor, so that an arm may move or
/// replace the sender of any other.
pub struct Chosen<'a, T>(&'a Channel<T>, Option<Deal>);

impl<T> Chosen<'_, T> {
    /// Gives the function that sends. Dropping that function uncalled, as when a value unwinds, calls the deal off.
    #[inline]
    pub fn permit(self) -> impl FnOnce(T) -> Result<(), SendError<T>> {
        let Chosen(channel, deal) = self;
        let call_off = deal.map(|deal| Defer(move || _ = channel.deliver(deal, None)));
        move |message| {
            std::mem::forget(call_off);
            let Some(deal) = deal else { return Err(SendError(message)) };
            channel.deliver(deal, Some(message))
        }
    }
}
