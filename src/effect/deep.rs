//! Deep handlers: a loop around the shallow step.

use std::any::{Any, TypeId, type_name};

use super::computation::{Request, Stop};
use super::{Computation, Continuation, Effect};
use crate::base::impl_debug;
use crate::context::unwind::{self, Cancellation, Payload};

/// What a clause of a [`Handler`] or of [`multi`](super::multi) decides. Both have examples.
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub enum Next<P, C, A> {
    /// Handle this computation next, with this parameter. It is a tail resumption, and takes no stack.
    Resume(P, C),
    /// The handler is done, with this answer.
    Answer(A),
}

type Decision<'s, P, T, A> = Next<P, Computation<'s, T>, A>;
/// Takes a request for its own effect.
type Clause<'h, 's, P, T, A> = Box<dyn Fn(&Handler<'h, 's, P, T, A>, P, Request<'s, T>) -> Decision<'s, P, T, A> + 'h>;
/// Takes what a computation has ended with.
type EndClause<'h, 's, V, P, T, A> = Box<dyn Fn(P, V) -> Decision<'s, P, T, A> + 'h>;

/// A deep handler for any number of effects. It carries a parameter `P` from clause to clause, and turns a computation
/// that returns `T` into an answer `A`.
///
/// Clauses run in the caller of [`run`](Handler::run), outside the handler, so what they perform goes outward.
///
/// ```
/// use marline::effect::{self, Effect, Handler, Next, perform};
///
/// struct Get;
/// struct Put(u32);
/// impl Effect for Get { type Reply = u32; }
/// impl Effect for Put { type Reply = (); }
///
/// let outcome = effect::scope(|s| {
///     Handler::returning(|state, value| Next::Answer((value, state)))
///         .on(|_, state, Get, rest| Next::Resume(state, rest.reply(state)))
///         .on(|_, _, Put(state), rest| Next::Resume(state, rest.reply(())))
///         .run(20, s.start(|| {
///             perform(Put(perform(Get) + 1));
///             perform(Get) * 2
///         }))
/// });
/// assert_eq!(outcome, (42, 21));
/// ```
#[must_use = "a handler does nothing until it is run"]
pub struct Handler<'h, 's, P, T, A> {
    effects: Vec<TypeId>,
    /// In the order of `effects`.
    clauses: Vec<Clause<'h, 's, P, T, A>>,
    on_return: EndClause<'h, 's, T, P, T, A>,
    on_panic: Option<EndClause<'h, 's, Payload, P, T, A>>,
}

impl<P, T> Handler<'_, '_, P, T, T> {
    /// A handler whose answer is what the computation returns.
    pub fn new() -> Self {
        Handler::returning(|_, value| Next::Answer(value))
    }
}

impl<P, T> Default for Handler<'_, '_, P, T, T> {
    fn default() -> Self {
        Handler::new()
    }
}

impl<'h, 's, P, T, A> Handler<'h, 's, P, T, A> {
    /// A handler with a return clause, which is skipped if the computation unwinds or is never resumed.
    pub fn returning(clause: impl Fn(P, T) -> Next<P, Computation<'s, T>, A> + 'h) -> Self {
        Handler { effects: Vec::new(), clauses: Vec::new(), on_return: Box::new(clause), on_panic: None }
    }

    /// Adds the clause for `E`. It is given this handler, the parameter, the operation and the continuation.
    ///
    /// To go on working after a resumption, call [`run`](Handler::run) on that handler, which returns the final answer.
    /// Each such call that is under way takes some of the caller's stack.
    ///
    /// # Panics
    /// If the handler has a clause for `E` already.
    #[track_caller]
    pub fn on<E: Effect>(
        mut self,
        clause: impl Fn(&Self, P, E, Continuation<'s, E::Reply, T>) -> Next<P, Computation<'s, T>, A> + 'h,
    ) -> Self {
        assert!(!self.effects.contains(&TypeId::of::<E>()), "the handler has two clauses for `{}`", type_name::<E>());
        self.effects.push(TypeId::of::<E>());
        self.clauses.push(Box::new(move |handler, parameter, request| {
            // SAFETY: `run` gives each clause the requests for its own effect, at once.
            let (op, rest) = unsafe { request.open() };
            clause(handler, parameter, op, rest)
        }));
        self
    }

    /// Sets the exception clause. It is given a panic of the computation, or what was [thrown](Continuation::throw)
    /// into it and not caught; never a clause's panic or a cancellation.
    pub fn on_panic(mut self, clause: impl Fn(P, Box<dyn Any + Send>) -> Next<P, Computation<'s, T>, A> + 'h) -> Self {
        self.on_panic = Some(Box::new(clause));
        self
    }

    /// Handles `computation`, and whatever the clauses resume, until one of them answers.
    ///
    /// It waits and is a cancellation point only where the computation or a clause is.
    ///
    /// # Panics
    /// As [`Computation::step`] does, or if a clause does.
    #[track_caller]
    pub fn run(&self, mut parameter: P, mut computation: Computation<'s, T>) -> A {
        let first = self.effects.first().copied().unwrap_or(crate::context::HandlerLink::NOTHING);
        loop {
            let next = match computation.advance(first, Some(&self.effects)) {
                Stop::Performed(request) => {
                    let index = self.effects.iter().position(|&effect| effect == request.effect());
                    self.clauses[index.expect("a step stops only for its own effects")](self, parameter, request)
                }
                Stop::Ended(Ok(value)) => (self.on_return)(parameter, value),
                Stop::Ended(Err(payload)) => match &self.on_panic {
                    Some(clause) if !Cancellation::is(&payload) => clause(parameter, payload),
                    _ => unwind::resume(payload),
                },
            };
            (parameter, computation) = match next {
                Next::Resume(parameter, computation) => (parameter, computation),
                Next::Answer(answer) => return answer,
            };
        }
    }
}

impl_debug!([P, T, A] Handler<'_, '_, P, T, A>, |handler| { effects: handler.effects.len() } ..);
