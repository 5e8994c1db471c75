//! The scope that owns symmetric fibers.
//!
//! No suspended stack outlives the scope: handles are only names, and the scope unwinds every survivor before it
//! returns. A stack is freed only once its fiber has ended and left it.
//!
//! Each fiber's outermost region is the first field of its [`FiberState`], and a child of the scope's region. So the
//! current region says which fiber is running, and a switch has nothing else to keep.

use std::cell::Cell;

use std::marker::PhantomData;
use std::ops::ControlFlow::{Break, Continue};
use std::ptr;

use super::{Loan, Owned, StackSize, raw};
use crate::base::{Id, fatal, impl_debug};
use crate::context::region::{CLEANUP, ISOLATES, SWITCHES};
use crate::context::unwind::{self, Payload};
use crate::context::{self, Env, Region, cancel, spans, switch_hooks};
use crate::sys::{Context, StackBounds};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Declared,
    /// Running, suspended, or ready to start.
    Live,
    Finished,
}

type Body<'scope> = Box<dyn FnOnce() + 'scope>;

#[repr(C)]
struct FiberState {
    /// First, so that a pointer to it is a pointer to the whole.
    region: Region,
    /// The scope's region while this fiber is live and the scope is not closing, and otherwise `CLOSED`. So one
    /// comparison with the parent of the current region shows that a switch to this fiber needs no other check.
    open_under: Cell<*const Region>,
    context: Context,
    status: Cell<Status>,
    /// Until the fiber starts.
    body: Cell<Option<Body<'static>>>,
    stack: Cell<Loan>,
}

/// What a resumed stack is told: just to return, or to see whether the scope has a panic for it or is closing.
const RESUME: usize = 0;
const CHECK_SCOPE: usize = Context::EXITED;

const CLOSED: *const Region = ptr::dangling();

impl FiberState {
    fn new(region: Region) -> FiberState {
        let (context, body, stack) = Default::default();
        FiberState { region, open_under: Cell::new(CLOSED), context, status: Cell::new(Status::Declared), body, stack }
    }

    /// Whether this fiber, which is the running one, has entered a region of some kind and is still inside it.
    fn is_inside(&self, is_of_kind: fn(&Region) -> bool) -> bool {
        let find = |region: &Region| match ptr::eq(region, &self.region) {
            false if !is_of_kind(region) => Continue(()),
            is_own => Break(!is_own),
        };
        context::with_current(|current| current.walk_up(find)) == Some(true)
    }

    /// The fiber that has this region, if its parent is the region of a fiber scope. `ScopeState::open` has exposed the
    /// provenance.
    #[inline(always)]
    fn of(region: &Region) -> *const FiberState {
        ptr::with_exposed_provenance(ptr::from_ref(region).addr())
    }
}

/// The part of a scope that does not depend on what its fibers borrow.
struct ScopeState<'r> {
    root: FiberState,
    /// The parent of every fiber's region, and of no other.
    region: &'r Region,
    stack_size: Cell<StackSize>,
    /// The stack of the fiber that has ended last, which was still running on it then.
    last_stack: Cell<Loan>,
    /// It is dropped after `last_stack`, since that ends the use of spare stacks.
    fibers: Owned<FiberState>,
}

/// Makes fibers that may borrow anything that outlives the call to [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    state: ScopeState<'scope>,
    _invariant: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Names one fiber of a [`Scope`], or the scope's own code. It cannot leave the scope or the thread.
#[derive(Clone, Copy)]
pub struct Fiber<'scope> {
    scope: &'scope ScopeState<'scope>,
    fiber: &'scope FiberState,
    _invariant: PhantomData<&'scope mut &'scope ()>,
}

/// Runs `f`, which may make fibers and switch among them, and then unwinds the fibers that have not finished.
///
/// When a fiber's closure returns, the scope's own code goes on from its last `switch_to`. Inside a task a fiber may
/// wait, which parks the task. The scope itself is no cancellation point. It keeps about 200 bytes for each fiber that
/// it has made, until it ends.
///
/// # Panics
/// A fiber's panic comes out of the `switch_to` in the scope's own code. Under `panic = "abort"` nothing can be
/// unwound, so a fiber that has started and not finished when `f` returns aborts the process.
pub fn scope<'env, R>(f: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R) -> R {
    let run = |region: &Region| {
        // A fiber may leave a scope of tasks open while the scope's own code performs an effect.
        region.will_spawn();
        // SAFETY: the scope's region outlives the root's, which stays where it is once it has been entered.
        let root = FiberState::new(unsafe { Region::nested(region, region.env()) });
        let (stack_size, last_stack) = Default::default();
        let state = ScopeState { root, region, fibers: Owned::new(), stack_size, last_stack };
        let scope = Scope { state, _invariant: PhantomData };
        let state = &scope.state;
        state.open(&state.root);
        // SAFETY: the root's region is new, and no fiber is left to switch back to it afterwards.
        unsafe { state.root.region.enter_and_end(|_| state.close(unwind::catch(|| f(&scope)))) }
    };
    cancel::shield_if_unwinding(|| switch_hooks::keeping_spans(|| context::nest(run)))
        .unwrap_or_else(|payload| unwind::resume(payload))
}

impl<'scope> Scope<'scope, '_> {
    /// Makes a fiber that will run `body` when something first switches to it.
    ///
    /// # Panics
    /// If the system has no stack to give, or this thread cannot run fibers.
    #[track_caller]
    pub fn spawn(&'scope self, body: impl FnOnce() + 'scope) -> Fiber<'scope> {
        let fiber = self.declare();
        fiber.define(body);
        fiber
    }

    /// Names a fiber whose body comes later, from [`Fiber::define`], so that fibers can refer to each other.
    pub fn declare(&'scope self) -> Fiber<'scope> {
        let ScopeState { region, fibers, .. } = &self.state;
        // SAFETY: the scope's region outlives the new one, which is ended when its code returns. The list keeps the
        // fiber in place until the scope is dropped. With no handlers, no `perform` can leave the fiber.
        let fiber = unsafe {
            let fiber = fibers.push(FiberState::new(Region::nested(region, region.env()))).as_ref();
            fiber.region.set_handlers(ptr::null());
            fiber
        };
        fiber.region.mark(SWITCHES);
        Fiber { scope: &self.state, fiber, _invariant: PhantomData }
    }

    /// The scope's own code, as a fiber to switch back to.
    pub fn root(&'scope self) -> Fiber<'scope> {
        Fiber { scope: &self.state, fiber: &self.state.root, _invariant: PhantomData }
    }

    /// Sets the stack size of the fibers that are given a body from now on. The default is a thread's, the least
    /// 64 KiB.
    ///
    /// # Panics
    /// If `bytes` is more than 1 GiB.
    #[track_caller]
    pub fn set_stack_size(&self, bytes: usize) {
        self.state.stack_size.set(StackSize::or_panic(bytes));
    }
}

impl<'scope> Fiber<'scope> {
    /// Gives a fiber from [`Scope::declare`] its body.
    ///
    /// # Panics
    /// If it has one already, the system has no stack to give, or this thread cannot run fibers.
    #[track_caller]
    pub fn define(self, body: impl FnOnce() + 'scope) {
        let Fiber { scope, fiber, .. } = self;
        assert!(fiber.status.get() == Status::Declared, "this fiber already has a body");
        drop(scope.last_stack.take());
        let (loan, stack) = Loan::take(scope.stack_size.get());
        fiber.stack.set(loan);
        // SAFETY: the scope runs or drops every body before `'scope` ends. The stack is unused, and its loan lasts
        // until the fiber has left it; `run` catches all that the body throws.
        unsafe {
            fiber.body.set(Some(std::mem::transmute::<Body<'scope>, Body<'static>>(Box::new(body))));
            fiber.context.replace(raw::prepare(stack, move || scope.run(fiber, &stack)));
        }
        scope.open(fiber);
    }

    /// Suspends the caller and runs this fiber. Returns when something switches back; at once if this is the caller.
    ///
    /// Once the scope has begun to end, this unwinds the calling fiber, or returns at once if that is already
    /// unwinding. Otherwise it is no cancellation point, and waits only where the other fibers do.
    ///
    /// # Panics
    /// If the fiber has finished or has no body, if the caller is not in the task that opened the scope, or if the
    /// switch would leave an [`isolate`](crate::task::isolate).
    #[inline(always)]
    #[track_caller]
    pub fn switch_to(self) {
        let Fiber { scope, fiber, .. } = self;
        let (is_open, running) =
            context::with_current(|current| (current.is_child_of(fiber.open_under.get()), FiberState::of(current)));
        if !is_open || std::thread::panicking() || spans::are_tracked() {
            return self.switch_slowly();
        }
        // SAFETY: the current region is the running fiber's own, and whoever resumes that makes it current again. A
        // live fiber is the running one, or is suspended on this thread.
        let word = unsafe {
            context::set_current(&fiber.region);
            (*running).context.switch(&raw const fiber.context, RESUME)
        };
        if word != RESUME {
            scope.throw_if_due();
        }
    }

    #[cold]
    #[track_caller]
    fn switch_slowly(self) {
        let Fiber { scope, fiber, .. } = self;
        scope.switch((!scope.fibers.is_closing()).then_some(fiber));
        scope.throw_if_due();
    }

    /// Whether the fiber's closure has returned or been unwound.
    pub fn is_finished(self) -> bool {
        self.fiber.status.get() == Status::Finished
    }
}

impl ScopeState<'_> {
    fn open(&self, fiber: &FiberState) {
        ptr::from_ref(fiber).expose_provenance();
        fiber.status.set(Status::Live);
        fiber.open_under.set(if self.fibers.is_closing() { CLOSED } else { self.region });
    }

    /// The fiber that the caller is in. `None` in another task, or in a side of a `join`.
    fn running(&self) -> Option<&FiberState> {
        let strand = self.region.strand_root();
        let find = |region: &Region| match region.is_inside_strand(strand) {
            // SAFETY: only this scope's fibers have such regions.
            true if region.is_child_of(self.region) => Break(Some(unsafe { &*FiberState::of(region) })),
            true => Continue(()),
            false => Break(None),
        };
        context::with_current(|current| current.walk_up(find))?
    }

    /// Suspends the running fiber and resumes `to`, after checking that it may. With no `to`, or if that is the running
    /// fiber, it only checks that the caller is in this scope.
    #[track_caller]
    fn switch(&self, to: Option<&FiberState>) {
        let running = self.running().expect("`switch_to` was called outside the task that opened the fiber's scope");
        let Some(to) = to.filter(|&to| !ptr::eq(running, to)) else { return };
        assert!(to.status.get() != Status::Declared, "cannot switch to a fiber that has no body");
        assert!(to.status.get() != Status::Finished, "cannot switch to a fiber that has finished");
        let leaves_isolate = context::is_isolated() && running.is_inside(|it| it.has(ISOLATES));
        assert!(!leaves_isolate, "`switch_to` cannot leave an `isolate`, where nothing else may run");
        // SAFETY: the result is dropped at the end of this call, when this fiber is running again.
        let _absence = unsafe { switch_hooks::leave(Some(&running.region)) };
        let _hidden = unwind::hide_panics();
        // SAFETY: a live fiber that is not the running one is suspended, on this thread. The current region encloses
        // this call.
        unsafe {
            let current = context::current();
            context::set_current(&to.region);
            running.context.switch(&raw const to.context, CHECK_SCOPE);
            context::set_current(current);
        }
    }

    /// The whole life of a fiber, on its own stack.
    fn run(&self, fiber: &FiberState, stack: &StackBounds) -> *const Context {
        let body = fiber.body.take().expect("a fiber starts once");
        let env = Env { stack: Some(stack), panics_outside: 0, ..*self.region.env() };
        // SAFETY: nothing is below the region yet, and it ends before `env` does.
        unsafe { fiber.region.set_env(&env) };
        let thrown = unwind::catch(body).err();
        if let Some(panic) = thrown.filter(|payload| !cancel::stops_at(payload, &fiber.region, self.region)) {
            self.fibers.report_panic(panic);
        }
        fiber.status.set(Status::Finished);
        fiber.open_under.set(CLOSED);
        self.last_stack.set(fiber.stack.take());
        // SAFETY: the fiber has ended, and leaves its stack for the root's as soon as this returns.
        unsafe {
            context::set_current(&self.root.region);
            fiber.region.end();
        }
        &self.root.context
    }

    /// Throws into a stack that has just been resumed, or has tried to switch, if the scope has something for it: a
    /// fiber's panic for the root, or the end of the scope for any other fiber.
    #[cold]
    fn throw_if_due(&self) {
        // A construct that a destructor has opened would catch this throw only to pass it on.
        let may_throw = |fiber: &&FiberState| !unwind::is_unwinding() && !fiber.is_inside(|it| it.has(CLEANUP));
        let Some(running) = self.running().filter(may_throw) else { return };
        match (ptr::eq(running, &self.root), self.fibers.is_closing()) {
            (true, false) => self.fibers.panic.take().map_or((), |payload| unwind::resume(payload)),
            (false, true) => cancel::throw_to(Id::of(&running.region)),
            _ => {}
        }
    }

    /// Ends every fiber, after the scope's own code has given `result`.
    fn close<R>(&self, result: Result<R, Payload>) -> Result<R, Payload> {
        self.root.open_under.set(CLOSED);
        self.fibers.visit_for_closing(|fiber| {
            fiber.open_under.set(CLOSED);
            false
        });
        self.fibers.close(result, |fiber| self.end(fiber))
    }

    /// Unwinds the fiber if it is live, and says whether it was.
    fn end(&self, fiber: &FiberState) -> bool {
        if fiber.status.get() != Status::Live {
            return false;
        }
        match fiber.body.take() {
            // Never started: its stack is the place to drop it, like any other.
            Some(body) => fiber.body.set(Some(Box::new(move || cancel::shield(|| drop(body))))),
            None if cfg!(panic = "abort") => {
                fatal(format_args!("a fiber was left suspended, and cannot be unwound under panic = \"abort\""))
            }
            None => {}
        }
        fiber.region.cancel();
        self.switch(Some(fiber));
        true
    }
}

impl_debug!([] Scope<'_, '_>, |scope| { fibers: scope.state.fibers.len() } ..);
impl_debug!([] Fiber<'_>, |handle| { state: handle.fiber.status.get() } ..);
