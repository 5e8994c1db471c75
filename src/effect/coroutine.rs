//! One computation, without its types, and the switches into and out of it.
//!
//! A step saves itself in `stepper` and resumes `performer`; an operation does the reverse. The performer may be on
//! the stack of a computation nested in this one. Those stay `Running`, inside this one's continuation, so an operation
//! is one switch however many lie between. The operation and its reply stay on the performer's stack throughout.
//!
//! A cancellation around a step may stop tasks inside the computation, whose root is then *shared*. So the step cancels
//! such a root for good, and a later step cannot take that work for complete.

use std::any::{Any, TypeId, type_name};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::thread;

use super::Scope;
use super::operation::refuse;

use crate::base::{Id, fatal};
use crate::context::region::SHARED;
use crate::context::switch_hooks::Hooks;
use crate::context::unwind::{self, Cancellation, Payload};
use crate::context::{self, Env, HandlerLink, Region, Seal, VarScope, cancel, spans, switch_hooks};
use crate::fiber::{Loan, StackSize, raw};
use crate::sys::{Context, StackBounds};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Suspended,
    Unstarted,
    Running,
    Finished,
}

pub(super) type Body<'s> = Box<dyn FnOnce(&Coroutine) + 's>;
pub(super) type PerformErased = fn(Box<dyn Any>) -> Box<dyn Any>;

/// What a suspended operation is to do when it has no reply.
pub(super) enum Command {
    Throw(Payload),
    Perform(Box<dyn Any>, PerformErased),
}

/// What a step passes to the performer.
const CARRY_ON: usize = 0;
const ABANDON: usize = 1;

/// What the performer passes to the step, by address.
#[repr(C)]
pub(super) struct Exchange<O, R> {
    /// First, so that a continuation need not know `O`.
    pub(super) reply: Option<R>,
    pub(super) op: ManuallyDrop<O>,
}

#[repr(C)]
pub(super) struct Coroutine {
    /// First, so that a pointer to it is a pointer to the coroutine.
    pub(super) handler: HandlerLink,
    stepper: Context,
    performer: Context,
    pub(super) state: Cell<State>,
    region: Region,
    scope: &'static Scope<'static, 'static>,
    /// Its place in the scope's list.
    index: Cell<usize>,
    pub(super) stack_size: Cell<StackSize>,
    stack: Cell<Loan>,
    body: Cell<Option<Body<'static>>>,
    pub(super) command: Cell<Option<Command>>,
    /// The box that the body has left its result in.
    pub(super) result: Cell<*mut ()>,
    pub(super) panic: Cell<Option<Payload>>,
}

impl Coroutine {
    /// # Safety
    /// The scope outlives the coroutine, and ends it. It does not move once it has been used.
    pub(super) unsafe fn new(scope: &'static Scope<'static, 'static>, body: Body<'static>) -> Coroutine {
        Coroutine {
            handler: HandlerLink::new(HandlerLink::NOTHING, ptr::null(), ptr::null()),
            stepper: Context::default(),
            performer: Context::default(),
            state: Cell::new(State::Unstarted),
            // SAFETY: the scope outlives the root. Nothing walks up from it unless it is being stepped or is anchored,
            // and it has no anchor once it has finished, so it needs no `end`.
            region: unsafe { Region::movable(scope.region, scope.region.env()) },
            scope,
            index: Cell::new(scope.coroutines.len()),
            stack_size: Cell::new(StackSize::default()),
            stack: Cell::default(),
            body: Cell::new(Some(body)),
            command: Cell::new(None),
            result: Cell::new(ptr::null_mut()),
            panic: Cell::new(None),
        }
    }

    #[inline(always)]
    pub(super) fn as_handler(&self) -> *const HandlerLink {
        ptr::from_ref(self).cast()
    }

    /// Takes the coroutine from its scope, and gives the owner that frees it.
    ///
    /// # Safety
    /// It has finished, and the caller had its handle. No pointer or reference to it outlasts the result.
    #[cold]
    pub(super) unsafe fn unlist(&self) -> Rc<Coroutine> {
        let index = self.index.get();
        self.scope.coroutines.swap_remove(index, |moved| moved.index.set(index))
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.handler.seal.get().is_some()
    }

    #[inline(always)]
    fn is_in_strand_of(&self, current: &Region) -> bool {
        self.region.is_inside_strand(current.strand_root())
    }

    /// Whether [`Coroutine::switch_in`] is all that a step from `current` takes.
    #[inline(always)]
    pub(super) fn can_resume_fast(&self, current: &Region) -> bool {
        self.state.get() == State::Suspended
            && self.is_in_strand_of(current)
            && !self.region.is_anchored()
            && current.is_known_uncancelled()
            && !thread::panicking()
            && !spans::are_tracked()
    }

    /// Runs the computation, listening for `effect` and `several`. Gives the address of an [`Exchange`], or
    /// [`Context::EXITED`].
    ///
    /// # Safety
    /// `current` is the current region, and [`Coroutine::can_resume_fast`] is true of it.
    #[inline(always)]
    pub(super) unsafe fn resume_fast(&self, current: &Region, effect: TypeId, several: Option<&[TypeId]>) -> usize {
        self.listen_for(effect, several);
        // SAFETY: the caller's contract.
        unsafe {
            self.region.move_unanchored(current);
            self.switch_in(current, CARRY_ON)
        }
    }

    /// As [`Coroutine::resume_fast`], in every other case.
    #[cold]
    #[track_caller]
    pub(super) fn resume_slowly(&self, effect: TypeId, several: Option<&[TypeId]>) -> usize {
        let in_task = context::with_current(|current| self.is_in_strand_of(current));
        assert!(in_task, "a computation was stepped outside the task that opened its `effect::scope`");
        match self.state.get() {
            State::Unstarted => {
                let (loan, stack) = Loan::take(self.stack_size.get());
                self.stack.set(loan);
                // SAFETY: the stack is unused, and the coroutine stays, with its loan, until the step that finishes it
                // has returned. `run` catches all that the body throws.
                self.performer.replace(unsafe { raw::prepare(stack, move || self.run(&stack)) });
            }
            State::Suspended => {}
            State::Running | State::Finished => panic!("a computation was stepped after its scope had unwound it"),
        }
        self.listen_for(effect, several);
        let is_panicking = thread::panicking();
        let resume = |current: &Region| {
            // SAFETY: the coroutine is ready to be resumed, and in this strand. The current region encloses the switch,
            // after which an anchored root is parked.
            unsafe { self.region.move_under(current) };
            if self.region.has(SHARED) && current.observe_latest_cancellation() {
                self.region.cancel();
            }
            // SAFETY: as above.
            let switch = || unsafe { self.switch_in(current, if self.is_abandoned() { ABANDON } else { CARRY_ON }) };
            if !is_panicking || current.handlers().is_null() {
                return switch();
            }
            // The computation is not unwinding, yet a handler outside must not suspend it together with its stepper.
            let seal = HandlerLink::sealing(Seal::Unwinding, current.handlers());
            // SAFETY: this is the current region, which has handlers and so is not the outermost. The seal outlives the
            // call.
            unsafe { current.with_handlers(&seal, switch) }
        };
        cancel::apart_from_panics(|| switch_hooks::keeping_spans(|| context::with_current(resume)))
    }

    /// # Safety
    /// The root region is under `current`, the current region, and `performer` is ready to be resumed.
    #[inline(always)]
    unsafe fn switch_in(&self, current: &Region, word: usize) -> usize {
        self.handler.outer.set(current.handlers());
        self.state.set(State::Running);
        // SAFETY: the caller's contract; `current` encloses this call.
        unsafe {
            let word = self.stepper.switch(&raw const self.performer, word);
            if self.region.is_anchored() {
                self.park(current);
            }
            context::set_current(current);
            word
        }
    }

    /// Takes the root from under `stepper`, which may end while the computation is suspended.
    ///
    /// # Safety
    /// The computation has just been suspended, and the current region is still the performer's.
    #[cold]
    unsafe fn park(&self, stepper: &Region) {
        // SAFETY: the caller's contract; the scope outlives the coroutine, and is in its strand.
        unsafe {
            self.region.drop_unneeded_anchors(context::current());
            context::set_current(stepper);
            if self.region.has(SHARED) {
                self.scope.region.mark_spawning();
            }
            self.region.move_under(self.scope.suspended_parent);
        }
        if self.region.has(SHARED) && stepper.is_cancelled_by_now() {
            self.region.cancel();
        }
    }

    /// Hands `op` to the step. Gives its reply, or `None` if there is a command to [follow](Coroutine::follow_command).
    ///
    /// # Safety
    /// `current` is the current region, this coroutine is among its handlers with no seal before it, and the step
    /// expects an `Exchange<O, R>`.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn suspend<O, R>(&self, current: &Region, op: O) -> Option<R> {
        #[cold]
        #[track_caller]
        unsafe fn with_care<O, R>(coroutine: &Coroutine, current: &Region, op: O) -> Option<R> {
            if thread::panicking() {
                refuse(Seal::Unwinding, type_name::<O>());
            }
            // SAFETY: the caller's contract. The absence ends with this call, when the computation is running again.
            unsafe {
                let _absence = switch_hooks::leave(Some(&coroutine.region));
                coroutine.switch_out(current, op)
            }
        }
        let needs_care = thread::panicking() || switch_hooks::are_in_use();
        // SAFETY: the caller's contract.
        unsafe { if needs_care { with_care(self, current, op) } else { self.switch_out(current, op) } }
    }

    #[inline(always)]
    unsafe fn switch_out<O, R>(&self, current: &Region, op: O) -> Option<R> {
        let mut exchange = Exchange { reply: None, op: ManuallyDrop::new(op) };
        self.state.set(State::Suspended);
        // SAFETY: the computation is running, so its step is suspended on this thread; `current` encloses this call.
        let word = unsafe {
            let word = self.performer.switch(&raw const self.stepper, (&raw mut exchange).expose_provenance());
            context::set_current(current);
            word
        };
        exchange.reply.filter(|_| word == CARRY_ON)
    }

    /// Unwinds the performer, unless it has been told to perform again.
    #[cold]
    pub(super) fn follow_command(&self) -> (Box<dyn Any>, PerformErased) {
        match self.command.take().filter(|_| !self.is_abandoned()) {
            Some(Command::Perform(op, perform)) => (op, perform),
            Some(Command::Throw(_)) if cfg!(panic = "abort") => {
                fatal(format_args!("`Continuation::throw` cannot unwind a computation under panic = \"abort\""))
            }
            Some(Command::Throw(payload)) => unwind::resume(payload),
            None => cancel::throw_to(Id::of(&self.region)),
        }
    }

    /// The whole life of a computation, on its own stack.
    fn run(&self, stack: &StackBounds) -> *const Context {
        let outside = self.scope.region.env();
        let (vars, hooks) = (VarScope::OfStepper(&self.region), Hooks::OfStepper(&self.region));
        let env = Env { stack: Some(stack), hooks: Some(&hooks), panics_outside: 0, vars: Some(&vars), ..*outside };
        let body = self.body.take().expect("a computation starts once");
        // SAFETY: nothing is below the region at either end of the body, and it gives `env` up in time. The stack is
        // left as soon as this returns.
        unsafe {
            self.region.set_env(&env);
            self.region.set_handlers(self.as_handler());
            context::set_current(&self.region);

            self.panic.set(unwind::catch(|| body(self)).err());

            self.region.drop_unneeded_anchors(&self.region);
            self.region.set_env(outside);
        }
        self.state.set(State::Finished);
        &self.stepper
    }

    /// Whether the payload is a cancellation that has stayed with this computation from an earlier step.
    pub(super) fn is_own_cancellation(&self, payload: &Payload) -> bool {
        Cancellation::of(payload).is_some_and(|it| it.target.is_none()) && self.region.is_cancelled_directly()
    }

    /// Whether the running code could step the computation, or end it.
    pub(super) fn can_be_ended(&self) -> bool {
        matches!(self.state.get(), State::Unstarted | State::Suspended)
            && context::with_current(|current| self.is_in_strand_of(current))
    }

    /// Ends a computation that [can be ended](Coroutine::can_be_ended), without a result. Gives the panic, if that
    /// causes one.
    pub(super) fn abandon(&self) -> Option<Payload> {
        if let Some(body) = self.body.take() {
            self.state.set(State::Finished);
            return cancel::shield(|| unwind::catch(|| drop(body)).err());
        }
        if cfg!(panic = "abort") {
            fatal(format_args!("a started computation was dropped, and cannot be unwound under panic = \"abort\""));
        }
        // No operation can pass the seal, so the computation runs to its end.
        self.handler.seal.set(Some(Seal::Abandoned(Id::of(&self.region))));
        self.region.cancel();
        cancel::shield(|| self.resume_slowly(HandlerLink::NOTHING, None));
        self.panic.take().filter(|payload| !Cancellation::is(payload))
    }

    #[inline(always)]
    fn listen_for(&self, effect: TypeId, several: Option<&[TypeId]>) {
        // A `TypeId` is written as 16 bytes, and `perform` soon reads it as two words, which stalls some processors.
        if self.handler.effect.get() != effect {
            self.handler.effect.set(effect);
        }
        self.handler.several.set(several.map(NonNull::from));
    }
}
