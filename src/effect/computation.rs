//! The typed handles of a computation, and the shallow handler.

use std::any::{Any, TypeId};
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::rc::Rc;

use super::Effect;
use super::coroutine::{Command, Coroutine, Exchange, State};
use super::operation::command_to_perform;

use crate::base::impl_debug;
use crate::context::unwind::{self, Payload};
use crate::context::{self, cancel};
use crate::fiber::StackSize;
use crate::sys::Context;

type Invariant<T> = PhantomData<fn(T) -> T>;

/// Code that is ready to run on its own stack, from [`Scope::start`](super::Scope::start) or a [`Continuation`].
///
/// Dropping one that has started unwinds it, as for a continuation. It cannot leave its scope or its thread.
///
/// ```
/// # use marline::effect::{self, Effect, Step};
/// # struct Pause;
/// # impl Effect for Pause { type Reply = (); }
/// effect::scope(|s| {
///     let computation = s.start(|| 6 * 7).stack_size(64 << 10);
///     assert!(matches!(computation.step::<Pause>(), Step::Done(42)));
/// });
/// ```
#[must_use = "a computation runs only when it is stepped"]
pub struct Computation<'s, T> {
    coroutine: NonNull<Coroutine>,
    _types: Invariant<(&'s (), T)>,
}

/// Where a [step](Computation::step) stopped. The [module's example](super) matches on one.
#[must_use = "dropping a step unwinds its computation"]
pub enum Step<'s, E: Effect, T> {
    /// The computation returned this.
    Done(T),
    /// It performed this operation, and waits for the reply.
    Performed(E, Continuation<'s, E::Reply, T>),
}

/// The rest of a computation, suspended in [`perform`](super::perform) until it has an `R`.
///
/// Dropping it unwinds the computation there and then, innermost frame first, which waits if a destructor or a scope of
/// tasks in it does. Code that catches that unwinding meets it again at its next wait, or operation that would leave
/// it. Under `panic = "abort"` the drop aborts the process. A drop in another task leaves the unwinding to the scope.
///
/// ```
/// # use marline::effect::{self, Effect, Step, perform};
/// # use std::rc::Rc;
/// # struct Pause;
/// # impl Effect for Pause { type Reply = (); }
/// let shared = Rc::new(());
/// effect::scope(|s| {
///     let computation = s.start(|| (Rc::clone(&shared), perform(Pause)));
///     let Step::Performed(Pause, rest) = computation.step() else { unreachable!() };
///     assert_eq!(Rc::strong_count(&shared), 2);
///     drop(rest);
///     assert_eq!(Rc::strong_count(&shared), 1);
/// });
/// ```
#[must_use = "dropping a continuation unwinds its computation"]
pub struct Continuation<'s, R, T> {
    computation: Computation<'s, T>,
    /// On the performer's stack. Invariant, as a `*mut`.
    reply: *mut Option<R>,
}

/// A computation that has stopped at an operation of a type that only its stepper knows.
pub(super) struct Request<'s, T> {
    computation: Computation<'s, T>,
    exchange: usize,
}

pub(super) enum Stop<'s, T> {
    Performed(Request<'s, T>),
    Ended(Result<T, Payload>),
}

impl<'s, T> Computation<'s, T> {
    /// # Safety
    /// This is the coroutine's only handle, its scope lasts for `'s`, and its body leaves a `T`.
    #[inline(always)]
    pub(super) unsafe fn new(coroutine: NonNull<Coroutine>) -> Self {
        Computation { coroutine, _types: PhantomData }
    }

    #[inline(always)]
    fn coroutine(&self) -> &Coroutine {
        // SAFETY: a coroutine is freed only through its handle, or once no code can use that.
        unsafe { self.coroutine.as_ref() }
    }

    /// Sets how much stack the computation may use. The default is a thread's, the least 64 KiB.
    ///
    /// # Panics
    /// If the computation has started, or `bytes` is more than 1 GiB.
    #[track_caller]
    pub fn stack_size(self, bytes: usize) -> Self {
        let has_started = self.coroutine().state.get() != State::Unstarted;
        assert!(!has_started, "the stack size of a started computation cannot change");
        self.coroutine().stack_size.set(StackSize::or_panic(bytes));
        self
    }

    /// Runs the computation until it returns or performs an `E`: a shallow handler.
    ///
    /// Its other effects pass outward from this call, and it has the variables and the cancellation of this place. The
    /// step waits and is a cancellation point only where the computation is.
    ///
    /// # Panics
    /// If the computation does; if the caller is not in the task, or the side of a `join`, that opened its scope; or if
    /// the system has no stack to give.
    #[inline(always)]
    #[track_caller]
    pub fn step<E: Effect>(self) -> Step<'s, E, T> {
        match self.advance(TypeId::of::<E>(), None) {
            Stop::Performed(request) => {
                // SAFETY: only a `perform` of `E` stops at this step.
                let (op, rest) = unsafe { request.open() };
                Step::Performed(op, rest)
            }
            Stop::Ended(Ok(value)) => Step::Done(value),
            Stop::Ended(Err(payload)) => unwind::resume(payload),
        }
    }

    /// Runs the computation until it ends, or performs `effect` or one of `several`.
    #[inline(always)]
    #[track_caller]
    pub(super) fn advance(self, effect: TypeId, several: Option<&[TypeId]>) -> Stop<'s, T> {
        let pointer = ManuallyDrop::new(self).coroutine;
        // SAFETY: the current region encloses this call, which holds the coroutine's only handle. A body that has
        // returned has left a `T`.
        unsafe {
            let (coroutine, current) = (pointer.as_ref(), context::current());
            let word = if coroutine.can_resume_fast(current) {
                coroutine.resume_fast(current, effect, several)
            } else {
                Self::new(pointer).advance_slowly(effect, several)
            };
            if word == Context::EXITED {
                Stop::Ended(finish(coroutine.unlist()).map(|result| *Box::from_raw(result.cast::<T>())))
            } else {
                Stop::Performed(Request { computation: Self::new(pointer), exchange: word })
            }
        }
    }

    /// If the step panics before it begins, that drops the handle.
    #[cold]
    #[inline(never)]
    #[track_caller]
    fn advance_slowly(self, effect: TypeId, several: Option<&[TypeId]>) -> usize {
        let word = self.coroutine().resume_slowly(effect, several);
        std::mem::forget(self);
        word
    }
}

/// Frees a coroutine that has finished, and gives the box of its result or its panic.
#[cold]
#[track_caller]
fn finish(coroutine: Rc<Coroutine>) -> Result<*mut (), Payload> {
    let panic = coroutine.panic.take();
    if panic.as_ref().is_some_and(|payload| coroutine.is_own_cancellation(payload)) {
        drop(panic);
        cancel::checkpoint();
        panic!("this computation's work is incomplete: a cancellation around an earlier step reached its tasks");
    }
    panic.map_or(Ok(coroutine.result.get()), Err)
}

impl<T> Drop for Computation<'_, T> {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        unsafe fn abandon(pointer: NonNull<Coroutine>) {
            // SAFETY: the caller had the handle, and the coroutine has finished before it is freed.
            let panic = unsafe {
                // If it is running or has finished, the scope is closing and has got here first.
                let Some(coroutine) = Some(pointer.as_ref()).filter(|it| it.can_be_ended()) else { return };
                let panic = coroutine.abandon();
                drop(coroutine.unlist());
                panic
            };
            match panic {
                Some(panic) if unwind::is_unwinding() => cancel::discard(panic),
                Some(panic) => unwind::resume(panic),
                None => {}
            }
        }
        // SAFETY: this is the handle's last use.
        unsafe { abandon(self.coroutine) }
    }
}

impl<'s, T> Request<'s, T> {
    /// Which of several effects was performed.
    pub(super) fn effect(&self) -> TypeId {
        self.computation.coroutine().handler.effect.get()
    }

    /// # Safety
    /// The performer has passed an `Exchange<O, R>`, and no user code has run since.
    #[inline(always)]
    pub(super) unsafe fn open<O, R>(self) -> (O, Continuation<'s, R, T>) {
        let exchange = ptr::with_exposed_provenance_mut::<Exchange<O, R>>(self.exchange);
        // SAFETY: the caller's contract; the performer has given the operation up.
        let op = unsafe { ManuallyDrop::take(&mut (*exchange).op) };
        (op, Continuation { computation: self.computation, reply: exchange.cast() })
    }
}

impl<'s, R, T> Continuation<'s, R, T> {
    /// False once the scope has begun to unwind the computation, whose stack may then be gone.
    #[inline(always)]
    fn is_waiting(&self) -> bool {
        self.computation.coroutine().state.get() == State::Suspended
    }

    /// The computation in which `perform` returns `value`. Nothing runs until its next step.
    #[inline(always)]
    pub fn reply(self, value: R) -> Computation<'s, T> {
        if self.is_waiting() {
            // SAFETY: the performer is still suspended, with `None` here.
            unsafe { self.reply.write(Some(value)) };
        }
        self.computation
    }

    /// The computation in which `perform` unwinds with `payload`, as by `resume_unwind`. Nothing runs until its next
    /// step, which under `panic = "abort"` aborts the process.
    pub fn throw(self, payload: Box<dyn Any + Send>) -> Computation<'s, T> {
        self.command(Command::Throw(payload))
    }

    /// The computation that performs `op` in place of the suspended operation, to the handlers of its next step.
    ///
    /// Given the same operation, this undoes a step: another handler can take it, or a [`multi`](super::multi) can
    /// hold one computation still. To ask the handlers around a clause at once, write `rest.reply(perform(op))`.
    pub fn reperform<E: Effect<Reply = R>>(self, op: E) -> Computation<'s, T> {
        self.command(command_to_perform(op))
    }

    fn command(self, command: Command) -> Computation<'s, T> {
        if self.is_waiting() {
            self.computation.coroutine().command.set(Some(command));
        }
        self.computation
    }
}

impl_debug!([T] Computation<'_, T>, |computation| { state: computation.coroutine().state.get() } ..);
impl_debug!([R, T] Continuation<'_, R, T>, |_| {} ..);

impl<E: Effect + fmt::Debug, T: fmt::Debug> fmt::Debug for Step<'_, E, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Done(value) => f.debug_tuple("Done").field(value).finish(),
            Step::Performed(op, rest) => f.debug_tuple("Performed").field(op).field(rest).finish(),
        }
    }
}
