//! An operation's way to its handler, and the handlers that answer in place.

use std::any::{Any, TypeId, type_name};
use std::cell::UnsafeCell;
use std::{mem, ptr};

use super::coroutine::{Command, Coroutine};
use crate::context::{self, HandlerLink, Region, Seal, cancel};

/// One operation. A value of the type is its argument.
///
/// ```
/// struct ReadLine { prompt: String }
/// impl marline::effect::Effect for ReadLine {
///     type Reply = Option<String>;
/// }
/// ```
pub trait Effect: 'static {
    /// What [`perform`] returns.
    type Reply: 'static;
}

/// Hands `op` to the nearest handler for `E`, and returns its reply.
///
/// A handler that suspends the caller may instead unwind it from here, under a [`shield`](crate::task::shield) too.
/// This is no cancellation point.
///
/// # Panics
/// If there is no handler, with a message that names `E`. The search ends at the root of a task, of a side of a
/// [`join`](crate::join), of a [fiber](crate::fiber) and of [`isolate`](crate::task::isolate). Also if the handler
/// would suspend a stack that is unwinding: a destructor that may run then can rely only on [`provide`].
// Without optimisation, inlining would only add a kilobyte to the frame of each caller.
#[cfg_attr(not(debug_assertions), inline(always))]
#[track_caller]
pub fn perform<E: Effect>(op: E) -> E::Reply {
    match attempt(op) {
        Ok(reply) => reply,
        Err(coroutine) => follow_command::<E>(coroutine),
    }
}

/// Gives the reply, or the computation that has been resumed without one.
#[inline(always)]
#[track_caller]
fn attempt<'a, E: Effect>(op: E) -> Result<E::Reply, &'a Coroutine> {
    // SAFETY: the current region and its handlers enclose this call. One that has no clause is a running computation's.
    unsafe {
        let current = context::current();
        let mut handler = current.handlers();
        if handler.is_null() || (*handler).effect.get() != TypeId::of::<E>() {
            let seal;
            (handler, seal) = search_for(TypeId::of::<E>());
            if handler.is_null() || seal.is_some() {
                return Ok(answer_past(seal, handler, op));
            }
        }
        if (*handler).clause.is_null() {
            let coroutine = &*handler.cast::<Coroutine>();
            coroutine.suspend(current, op).ok_or(coroutine)
        } else {
            Ok(current.with_handlers((*handler).outer.get(), || call(handler, op)))
        }
    }
}

/// The nearest handler for `effect` or null, and the first seal on the way.
fn search_for(effect: TypeId) -> (*const HandlerLink, Option<Seal>) {
    search(|handler, several| {
        if handler.effect.get() != effect && several.contains(&effect) {
            handler.effect.set(effect);
        }
        handler.effect.get() == effect
    })
}

/// The nearest handler that `is_wanted` or null, and the first seal before it or with it. The test is also shown the
/// effects of a handler for several.
#[inline(always)]
pub(super) fn search(is_wanted: impl Fn(&HandlerLink, &[TypeId]) -> bool) -> (*const HandlerLink, Option<Seal>) {
    let (mut next, mut seal) = (context::with_current(Region::handlers), None);
    // SAFETY: the current region's handlers enclose this call, and a step keeps its list of effects until it returns.
    unsafe {
        while let Some(handler) = next.as_ref() {
            seal = seal.or(handler.seal.get());
            if is_wanted(handler, handler.several.get().map_or(&[], |several| several.as_ref())) {
                break;
            }
            next = handler.outer.get();
        }
    }
    (next, seal)
}

/// For a search that has failed or has passed a seal.
///
/// # Safety
/// The first two arguments are from a search for `E`.
#[cold]
#[track_caller]
unsafe fn answer_past<E: Effect>(seal: Option<Seal>, handler: *const HandlerLink, op: E) -> E::Reply {
    // SAFETY: the handlers enclose this call, and the link outlives the clause.
    unsafe {
        match (seal, handler.as_ref()) {
            (Some(seal), Some(found)) if !found.clause.is_null() => {
                let link = HandlerLink::sealing(seal, found.outer.get());
                context::current().with_handlers(&link, || call(handler, op))
            }
            (Some(seal @ Seal::Abandoned(_)), _) | (Some(seal), Some(_)) => refuse(seal, type_name::<E>()),
            _ => panic!("no handler for the effect `{}`", type_name::<E>()),
        }
    }
}

/// Unwinds from an operation that would have captured a sealed stack.
#[cold]
#[track_caller]
pub(super) fn refuse(seal: Seal, operation: &str) -> ! {
    match seal {
        Seal::Abandoned(root) if !std::thread::panicking() => cancel::throw_to(root),
        _ => panic!("`{operation}` cannot suspend a stack that is unwinding"),
    }
}

/// Does what the holder of the continuation asked for in place of a reply.
#[cold]
#[track_caller]
fn follow_command<E: Effect>(mut coroutine: &Coroutine) -> E::Reply {
    loop {
        let (op, perform_other) = coroutine.follow_command();
        // A loop, so that an operation can be put back any number of times.
        match op.downcast::<E>().map(|op| *op) {
            Ok(op) => match attempt(op) {
                Ok(reply) => return reply,
                Err(next) => coroutine = next,
            },
            Err(op) => return *perform_other(op).downcast().expect("both effects have one type of reply"),
        }
    }
}

/// The command to perform `op` in place of the operation that was suspended.
pub(super) fn command_to_perform<E: Effect>(op: E) -> Command {
    let perform_erased = |op: Box<dyn Any>| -> Box<dyn Any> {
        Box::new(perform::<E>(*op.downcast().expect("a command holds its own operation")))
    };
    Command::Perform(Box::new(op), perform_erased)
}

#[repr(C)]
struct Provider<F> {
    handler: HandlerLink,
    clause: UnsafeCell<F>,
}

type Clause<E> = unsafe fn(*const HandlerLink, E) -> <E as Effect>::Reply;

/// # Safety
/// The handler is a provider of `E`, and out of reach until this returns.
#[inline(always)]
unsafe fn call<E: Effect>(handler: *const HandlerLink, op: E) -> E::Reply {
    // SAFETY: `provide` erased a function of this type.
    unsafe { mem::transmute::<*const (), Clause<E>>((*handler).clause)(handler, op) }
}

/// Runs `body`, and answers each `E` that it performs by calling `clause`. It takes no stack and makes no switch,
/// and waits, is a cancellation point or panics only where `body` does.
///
/// The clause sees only the handlers outside this call. In all else it is a function called by [`perform`]: it has the
/// variables and the cancellation of that place, and its panic unwinds from there.
///
/// ```
/// use marline::effect::{Effect, perform, provide};
///
/// struct Log(&'static str);
/// impl Effect for Log {
///     type Reply = ();
/// }
///
/// let mut lines = Vec::new();
/// provide(|Log(line)| lines.push(line), || perform(Log("started")));
/// assert_eq!(lines, ["started"]);
/// ```
#[inline]
pub fn provide<E: Effect, R>(clause: impl FnMut(E) -> E::Reply, body: impl FnOnce() -> R) -> R {
    #[inline(always)]
    fn provider<E: Effect, F: FnMut(E) -> E::Reply>(clause: F, outer: *const HandlerLink) -> Provider<F> {
        // SAFETY: the handler is this provider's, and a clause cannot reach its own handler, so the borrow is the only
        // one.
        let erased: Clause<E> = |handler, op| unsafe { (*(*handler.cast::<Provider<F>>()).clause.get())(op) };
        Provider { handler: HandlerLink::new(TypeId::of::<E>(), outer, erased as *const ()), clause: clause.into() }
    }
    context::nest(|region| {
        let provider = provider(clause, region.handlers());
        // SAFETY: this is the new, current region, and the provider outlives the call.
        unsafe { region.with_handlers(ptr::from_ref(&provider).cast(), body) }
    })
}
